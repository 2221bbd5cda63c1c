"""What real providers refuse in a conversation, so that the scripted server refuses it too."""

import json


def complaint(path, body):
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return "The body has a lone surrogate."
    if "/chat/completions" in path:
        return _openai(body["messages"])
    return _anthropic(body["messages"]) if "/messages" in path else None


def _openai(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A tool message answers no call."
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            return "A tool call has no answer."
        calls = message.get("tool_calls") or []
        if message["role"] == "assistant" and not (calls or message.get("content")):
            return "An assistant message needs content or tool calls."
        for made in calls:
            try:
                json.loads(made["function"]["arguments"])
            except ValueError:
                return "The arguments of a tool call are not JSON."
        waiting = {made["id"] for made in calls}
    return "A tool call has no answer." if waiting else None


def _anthropic(messages):
    waiting = set()
    for message in messages:
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
            return "Messages and text blocks must not be empty."
        if blocks[-1]["type"] == "thinking":
            return "The final block in an assistant message cannot be thinking."
        if {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"} != waiting:
            return "Each tool_use needs a tool_result in the next message, and the reverse."
        if any(not isinstance(b["input"], dict) for b in blocks if b["type"] == "tool_use"):
            return "The input of a tool_use must be an object."
        waiting = {b["id"] for b in blocks if b["type"] == "tool_use"}
    return None if messages[-1]["role"] != "assistant" else "The last message must be the user's."
