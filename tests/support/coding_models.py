"""The scripted model in two more formats: OpenAI's Responses and Google's Gemini."""

import json
import time
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler

from tests.support.model_server import Fail, ModelServer, Request, Say


@dataclass
class Detailed(Fail):
    """A failure whose error has more fields, in either of these two formats."""

    more: dict = field(default_factory=dict)


class AnyFormatServer(ModelServer):
    """Scripts see each request in the Chat Completions shape, whichever format it came in."""

    def __init__(self, script):
        super().__init__(script)
        self.RequestHandlerClass = type("Handler", (_Other, self.RequestHandlerClass), {})
        self.paths = []

    @property
    def env(self):
        return super().env | {"GEMINI_API_KEY": "scripted-key", "GOOGLE_GEMINI_BASE_URL": self.url}


class _Other(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self._send(200, json.dumps({"data": [], "models": []}))

    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        server.paths.append(self.path)
        if path.endswith(("/chat/completions", "/messages")):
            return super().do_POST()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if path.endswith(("count_tokens", "countTokens", "input_tokens")):
            return self._send(200, json.dumps({"input_tokens": 7, "totalTokens": 7}))
        if "/conversations" in path:
            return self._send(200, json.dumps({"id": f"conv_{next(server.ids)}"}))
        hear, speak = _FORMATS["contents" in body]
        server.requests.append(request := Request({**hear(body), "sent": body}, self.headers))
        step = server.script(request)
        if isinstance(step, Fail):
            error = json.dumps({"error": {"message": step.message, **getattr(step, "more", {})}})
            return self._send(step.status, error, step.headers)
        step = Say(step) if isinstance(step, str) else step
        written = server.tokens(step.thinking + step.text + json.dumps(step.calls))
        if request.max_output and written > request.max_output:
            text = step.text[: len(step.text) * request.max_output // written]
            step, written = replace(step, text=text, calls=[], cut=True), request.max_output
        usage = server.input_tokens(request), written
        request.billed = sum(usage)
        time.sleep(step.delay)
        whole, events = speak(step, *usage, server.ids)
        if not (body.get("stream") or "alt=sse" in self.path):
            return self._send(200, json.dumps(events if "streamGenerate" in path else whole))
        events = events[:-1] if step.broken_off else events
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self._send(200, stream, {"content-type": "text/event-stream"})


def _hear_gemini(body):
    messages = [
        {
            "role": "assistant" if content["role"] == "model" else "user",
            "content": [part.get("text") or json.dumps(part) for part in content["parts"]],
        }
        for content in body["contents"]
    ]
    tools = [one for tool in body.get("tools", []) for one in tool.get("functionDeclarations", [])]
    system = body.get("systemInstruction", {}).get("parts")
    cap = body.get("generationConfig", {}).get("maxOutputTokens")
    return {"system": system, "messages": messages, "tools": tools, "max_tokens": cap}


def _speak_gemini(step, read, written, ids):
    parts = [{"text": step.text}] if step.text else []
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in step.calls]
    end = {"finishReason": "MAX_TOKENS" if step.cut else "STOP"}
    # This format counts thoughts apart from the answer, so a client that forgets them is caught.
    thoughts = len(step.thinking) // 4
    usage = {"promptTokenCount": read, "candidatesTokenCount": written - thoughts}
    usage |= {"thoughtsTokenCount": thoughts}

    def event(parts, usage, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "usageMetadata": usage}

    events = [event(parts, {"promptTokenCount": read}), event([{"text": ""}], usage, **end)]
    return event(parts, usage, **end), events


def _hear_responses(body):
    messages = [
        {
            "role": "assistant"
            if item.get("type") == "function_call"
            else item.get("role", "tool"),
            "content": item.get("content") or json.dumps(item),
        }
        for item in body["input"]
    ]
    tools = [
        {**inner, "name": f"{tool['name']}/{inner['name']}"} if inner is not tool else tool
        for tool in body.get("tools", [])
        if "name" in tool
        for inner in tool.get("tools", [tool])
    ]
    system, cap = body.get("instructions"), body.get("max_output_tokens")
    return {"system": system, "messages": messages, "tools": tools, "max_tokens": cap}


def _speak_responses(step, read, written, ids):
    items = []
    if step.text:
        content = [{"type": "output_text", "text": step.text}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for path, args in step.calls:
        namespace, _, name = path.rpartition("/")
        made = {"call_id": f"call_{next(ids)}", "name": name, "arguments": json.dumps(args)}
        items.append({"type": "function_call", "namespace": namespace or None, **made})
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    events = [{"type": "response.created", "response": {"id": "scripted"}}]
    for item in items:
        item["id"] = f"item_{next(ids)}"
        if item["type"] == "message":
            events.append({"type": "response.output_item.added", "item": {**item, "content": []}})
            events.append({"type": "response.output_text.delta", "delta": step.text})
        events.append({"type": "response.output_item.done", "item": item})
    whole = {"id": "scripted", "status": "completed", "output": items, "usage": usage}
    if step.cut:
        whole |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return whole, [*events, {"type": f"response.{whole['status']}", "response": whole}]


_FORMATS = {True: (_hear_gemini, _speak_gemini), False: (_hear_responses, _speak_responses)}
