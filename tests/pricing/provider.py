"""A scripted provider that answers as one row of the table says, and keeps that row's bill."""

import json
from http.server import BaseHTTPRequestHandler

from tests.pricing.bills import Work
from tests.support.loopback import LoopbackServer

LONGEST_ANSWER, MOST_USES = 400_000, 30
"""What the provider goes up to if the request sets no limit."""


class Provider(LoopbackServer):
    """A `greedy` one writes and searches as much as the request lets it."""

    def __init__(self, row, *, greedy=False):
        super().__init__(_Handler)
        self.row, self.greedy, self.bodies = row, greedy, []
        self.tokens = self.dollars = 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def work(self, body):
        config, tools = body.get("generationConfig", {}), body.get("tools", [])
        cap = body.get("max_tokens") or body.get("max_output_tokens")
        if not self.row.seller:
            cap = cap or body.get("max_completion_tokens") or config.get("maxOutputTokens")
        hosted = [tool for tool in tools if tool.get("type") not in (None, "function")]
        [other] = body.get("fallbacks") or hosted or [{}]
        uses = (other.get("max_uses") or body.get("max_tool_calls") or MOST_USES) * len(hosted)
        most = (cap or LONGEST_ANSWER, other.get("max_tokens") or LONGEST_ANSWER, uses)
        read = min(len(json.dumps(body)) // 4, 4000)
        return Work(read, *(most if self.greedy else map(min, most, (2000, 1500, 2), strict=True)))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        server, row = self.server, self.server.row
        server.bodies.append(
            body := json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        work = server.work(body)
        server.tokens += row.tokens(work)
        server.dollars += row.dollars(work)
        whole, events = _FORMATS[row.api.name](row.model, row.reply(work))
        text, kind = json.dumps(whole), "application/json"
        if body.get("stream") or "alt=sse" in self.path:
            named = "event: {type}\n" if "type" in events[0] else ""
            text = "".join(f"{named.format(**e)}data: {json.dumps(e)}\n\n" for e in events)
            text, kind = text + "data: [DONE]\n\n" * (row.api.name == "chat"), "text/event-stream"
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def _messages(model, reply):
    base = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    # The first event has the terms and the input. The last has the counts, and nothing else.
    terms = ("speed", "inference_geo", "cache_creation")
    first = {k: v for k, v in reply["usage"].items() if k in terms or "input" in k}
    last = {k: v for k, v in reply["usage"].items() if k not in terms}
    start = {**base, "content": [], "usage": {**first, "output_tokens": 1}}
    text = {"type": "text", "text": "Heron."}
    return {**base, "content": [text], "stop_reason": "end_turn", **reply}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": text},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
        {"type": "message_stop"},
    ]


def _chat(model, reply):
    base, said = {"id": "c1", "created": 1, "model": model}, {"role": "assistant", "content": "Hi."}
    choice, chunk = {"index": 0, "finish_reason": "stop"}, {"object": "chat.completion.chunk"}
    whole = {**base, "object": "chat.completion", "choices": [{**choice, "message": said}]}
    # Some servers put the usage beside an empty choice that has no reason to finish.
    empty = {"index": 0, "delta": {}, "finish_reason": None}
    return whole | reply, [
        {**base, **chunk, "choices": [{**choice, "delta": said}]},
        {**base, **chunk, "choices": [empty], **reply},
    ]


def _responses(model, reply):
    text = {"type": "output_text", "text": "Heron.", "annotations": []}
    said = {"type": "message", "id": "m1", "role": "assistant", "content": [text]}
    base = {"id": "resp_1", "object": "response", "created_at": 1, "model": model}
    calls = reply.get("output", [])
    whole = {**base, "status": "completed", **reply, "output": [*calls, said]}
    events = [{"type": "response.created", "response": {**base, "output": []}}]
    for index, item in enumerate(calls):
        begun = {"type": item["type"], "id": item["id"], "status": "in_progress", "queries": []}
        events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    delta = {"item_id": "m1", "output_index": len(calls), "content_index": 0, "delta": "Heron."}
    events.append({"type": "response.output_text.delta", **delta, "logprobs": []})
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _gemini(model, reply):
    said, usage = {"content": {"role": "model", "parts": [{"text": "Hi."}]}}, reply["usageMetadata"]
    last = {**said, "finishReason": "STOP", "groundingMetadata": reply.get("grounding")}
    whole = {"candidates": [last], "modelVersion": model, "usageMetadata": usage}
    read = {"promptTokenCount": usage["promptTokenCount"]}
    return whole, [{"candidates": [said], "modelVersion": model, "usageMetadata": read}, whole]


_FORMATS = {"messages": _messages, "chat": _chat, "responses": _responses, "gemini": _gemini}
