"""The scripted model in two more formats: OpenAI's Responses and Google's Gemini."""

import json
import time
from http.server import BaseHTTPRequestHandler

from tests.support.model_server import ModelServer, Request, Say


class AnyFormatServer(ModelServer):
    """Scripts see each request in the Chat Completions shape, whichever format it came in."""

    def __init__(self, script):
        super().__init__(script)
        self.RequestHandlerClass = type("Handler", (_Other, self.RequestHandlerClass), {})


class _Other(BaseHTTPRequestHandler):
    def do_POST(self):
        if "/chat/completions" in self.path:
            return super().do_POST()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        hear, speak = _FORMATS["contents" in body]
        server, request = self.server, Request(hear(body))
        server.requests.append(request)
        step = server.script(request)
        step = Say(step) if isinstance(step, str) else step
        usage = server.input_tokens(request), server.tokens(step.text + json.dumps(step.calls))
        request.billed = sum(usage)
        time.sleep(step.delay)
        events = speak(step, *usage, server.ids)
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
    return {"messages": messages, "tools": tools}


def _speak_gemini(step, read, written, ids):
    parts = [{"text": step.text}] if step.text else []
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in step.calls]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    usage = {"promptTokenCount": read, "candidatesTokenCount": written}
    return [{"candidates": [candidate], "usageMetadata": usage}]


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
    return {"messages": messages, "tools": tools}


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
    return [*events, {"type": "response.completed", "response": {"id": "scripted", "usage": usage}}]


_FORMATS = {True: (_hear_gemini, _speak_gemini), False: (_hear_responses, _speak_responses)}
