"""A scripted model on loopback that speaks the OpenAI and Anthropic formats, and keeps a bill."""

import json
import socket
import sys
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from itertools import count

from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.histories import complaint
from tests.support.loopback import LoopbackServer


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    """Names with arguments. Arguments that are a string are sent as they are."""
    thinking: str = ""
    hidden: str = ""
    """Thinking that is billed and never shown."""
    cut: bool = False
    """It ends at the output limit."""
    refuses: bool = False
    """Anthropic's model declines to answer."""
    delay: float = 0
    usage: bool = True
    broken_off: bool = False
    """The stream ends without its closing events."""
    lacks: int = 0
    """The stream's body ends cleanly, without this many of its last events."""
    stalls: float = 0
    """The stream waits this long before its closing events."""
    pings: int = 0
    """The stream sends this many comments, 0.3 s apart, before its closing events."""


@dataclass
class Fail:
    status: int
    message: str = "Scripted failure."
    code: str | None = None
    headers: dict = field(default_factory=dict)


class Overloaded:
    """Open an Anthropic stream, and send an error as its first event."""


class Drop:
    """Close the connection without an answer."""


def call(name, **args):
    return Say(calls=[(name, args)])


def in_order(*steps):
    """A script that plays these steps, then repeats the last. A step may be a function."""
    left = list(steps)

    def script(request):
        step = left.pop(0) if len(left) > 1 else left[0]
        return step(request) if callable(step) else step

    return script


def _text(content):
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict):
        used = f"{content['name']} {json.dumps(content['input'])}" if "input" in content else ""
        return used or _text(content.get("text") or content.get("content"))
    return content or ""


@dataclass
class Request:
    body: dict
    headers: dict = field(default_factory=dict)
    at: float = field(default_factory=time.monotonic)
    billed: int = 0

    @property
    def texts(self):
        """Each message as text."""
        return [
            _text(message.get("content"))
            + "".join(
                f"{made['function']['name']} {made['function']['arguments']}"
                for made in message.get("tool_calls") or []
            )
            for message in self.body["messages"]
        ]

    @property
    def text(self):
        return "\n".join([_text(self.body.get("system")), *self.texts])

    @property
    def tail(self):
        """What is new since the model last spoke."""
        roles = [message["role"] for message in self.body["messages"]]
        start = max((i + 1 for i, role in enumerate(roles) if role == "assistant"), default=0)
        return "\n".join(self.texts[start:])

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def max_output(self):
        return self.body.get("max_completion_tokens") or self.body.get("max_tokens")


class ModelServer(LoopbackServer):
    request_queue_size = 1024

    def __init__(self, script, tokens=lambda text: len(text.encode(errors="replace")) // 4):
        super().__init__(_Handler)
        self.script, self.tokens = script, tokens
        self.requests, self.complaints, self.ids = [], [], count(1)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a killed worker hangs up
            super().handle_error(request, client_address)

    @property
    def bill(self):
        return sum(request.billed for request in self.requests)

    @property
    def env(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "scripted-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "scripted-key",
        }

    def openai(self, name="scripted"):
        return OpenAIChatModel(name, provider=OpenAIProvider(f"{self.url}/v1", "scripted-key"))

    def anthropic(self, name="claude-sonnet-4-6"):
        provider = AnthropicProvider(base_url=self.url, api_key="scripted-key")
        return AnthropicModel(name, provider=provider)

    def input_tokens(self, request):
        tools = json.dumps(request.body["tools"]) if request.body.get("tools") else ""
        pieces = [_text(request.body.get("system")), tools, *request.texts]
        return sum(self.tokens(piece) + 4 for piece in pieces)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.requests.append(request := Request(body, self.headers))
        if refused := complaint(self.path, body):
            server.complaints.append(refused)
        step = Fail(400, refused) if refused else server.script(request)
        if isinstance(step, Drop):
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        if isinstance(step, Overloaded):
            error = {
                "type": "error",
                "error": {"type": "overloaded_error", "message": "Overloaded"},
            }
            event = f"event: error\ndata: {json.dumps(error)}\n\n"
            return self._send(200, event, {"content-type": "text/event-stream"})
        if isinstance(step, Fail):
            error = {"message": step.message, "type": "error", "code": step.code}
            return self._send(step.status, json.dumps({"error": error}), step.headers)
        step = Say(step) if isinstance(step, str) else step
        text, calls = step.text, [(f"call_{next(server.ids)}", *made) for made in step.calls]
        output = server.tokens(step.thinking + text + (json.dumps(step.calls) if calls else "")) + 1
        output += server.tokens(step.hidden) if step.hidden else 0
        if cut := bool(request.max_output and output > request.max_output):
            text, calls = (
                "" if step.thinking else text[: len(text) * request.max_output // output],
                [],
            )
            output = request.max_output
        usage = (server.input_tokens(request), output)
        request.billed = sum(usage)
        time.sleep(step.delay)
        speak = _anthropic if "/messages" in self.path else _openai
        whole, events = speak(
            body["model"],
            step.thinking,
            text,
            calls,
            usage if step.usage else None,
            cut or step.cut,
        )
        if step.refuses:
            whole["stop_reason"] = "refusal"
            events = [event.replace("end_turn", "refusal") for event in events]
        if request.body.get("stream"):
            headers = {"content-type": "text/event-stream"}
            if step.pings:
                return self._send_slowly(events, step.pings, headers)
            headers |= {"content-length": len("".join(events).encode())} if step.stalls else {}
            events = events[:-2] if step.broken_off or step.stalls else events
            self._send(200, "".join(events[: len(events) - step.lacks]), headers)
            return time.sleep(step.stalls)
        tier = {"service_tier": body["service_tier"]} if body.get("service_tier") else {}
        return self._send(200, json.dumps(whole | tier))

    def _send_slowly(self, events, pings, headers):
        later = [": ping\n\n"] * pings + ["".join(events[-2:])]
        length = len("".join(events[:-2] + later).encode())
        self._send(200, "".join(events[:-2]), headers | {"content-length": length})
        for piece in later:
            time.sleep(0.3)
            self.wfile.write(piece.encode())

    def _send(self, status, text, headers=None):
        body = text.encode()
        self.send_response(status)
        sent = {"content-type": "application/json", "content-length": len(body), **(headers or {})}
        for name, value in sent.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _arguments(args):
    return args if isinstance(args, str) else json.dumps(args)


def _openai(model, thinking, text, calls, usage, cut):
    made = [
        {
            "index": i,
            "id": id_,
            "type": "function",
            "function": {"name": n, "arguments": _arguments(a)},
        }
        for i, (id_, n, a) in enumerate(calls)
    ]
    end = "length" if cut else "tool_calls" if calls else "stop"
    base = {"id": "scripted", "created": 1, "model": model}
    billed = usage and {
        "prompt_tokens": usage[0],
        "completion_tokens": usage[1],
        "total_tokens": sum(usage),
    }
    message = {"role": "assistant", "content": text or None, "tool_calls": made or None}
    reasoning = {"reasoning_content": thinking} if thinking else {}
    choice = {"index": 0, "message": message | reasoning, "finish_reason": end}
    deltas = [{"role": "assistant", **reasoning}, *({"content": half} for half in _halves(text))]
    deltas += [{"tool_calls": [one]} for one in made]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": end}]}]
    chunks += [{"choices": [], "usage": billed}]
    base_chunk = {**base, "object": "chat.completion.chunk"}
    events = [f"data: {json.dumps(base_chunk | chunk)}\n\n" for chunk in chunks]
    whole = {**base, "object": "chat.completion", "choices": [choice], "usage": billed}
    return whole, [*events, "data: [DONE]\n\n"]


def _anthropic(model, thinking, text, calls, usage, cut):
    blocks = [{"type": "thinking", "thinking": thinking, "signature": "s"}] if thinking else []
    blocks += [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": id_, "name": n, "input": a} for id_, n, a in calls]
    end = "max_tokens" if cut else "tool_use" if calls else "end_turn"
    # This format leaves cached tokens out of input_tokens, so a client that forgets them is caught.
    cached = usage[0] // 2
    read = {"input_tokens": usage[0] - cached, "cache_read_input_tokens": cached}
    base = {"id": "scripted", "type": "message", "role": "assistant", "model": model}
    start = {**base, "content": [], "usage": {**read, "output_tokens": 1}}
    events = [("message_start", {"message": start})]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(text)]
        elif block["type"] == "thinking":
            empty, deltas = block, []
        else:
            empty, halves = {**block, "input": {}}, _halves(_arguments(block["input"]))
            if isinstance(block["input"], str):  # only a stream can carry what is no object
                block["input"] = {}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        events.append(("content_block_start", {"index": index, "content_block": empty}))
        events += [("content_block_delta", {"index": index, "delta": d}) for d in deltas]
        events.append(("content_block_stop", {"index": index}))
    written = {"output_tokens": usage[1]}
    events.append(("message_delta", {"delta": {"stop_reason": end}, "usage": written}))
    events.append(("message_stop", {}))
    whole = {**base, "content": blocks, "stop_reason": end, "usage": read | written}
    return whole, [f"event: {k}\ndata: {json.dumps({'type': k, **v})}\n\n" for k, v in events]
