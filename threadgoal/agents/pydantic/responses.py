"""What can be wrong with a model's response, in words that tell the model what to do instead."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pydantic_ai import messages as m
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from ...rules import prompt
from ...rules.text import clip, digest, encodable

CUT_CALL = (
    "It was cut off at the output limit, so no call in it was run. Make one call at a time. "
    "Write a large file in smaller pieces: first its start, then edits that add to it."
)
CUT_THOUGHT = "It reached the output limit before it said anything. Think less, and call a tool."
WRITTEN_CALL = "It had a tool call as text, which runs nothing. Make the call itself, and no more."
# The forms in which models type a call, as JSON, as a tag, as code, or as a name before JSON.
_WRITTEN_CALL = re.compile(
    r"""["']?\b(?:name|tool|tool_name|function|action)["']?\s*[:=]\s*["']([\w-]+)["']
      | <(?:function=)?([\w-]+)[\s>/]
      | ^[ \t>*`\[-]*(?:[\w.]+[.:]\s*)?([\w-]+)`?
        (?:\(\s*(?:\w+\s*=|["'{)])|:?\s*(?:```\w*\s*)?\{\s*["'}])
      | \{\s*"([\w-]+)":\s*\{""",
    re.VERBOSE | re.MULTILINE,
)
ECHO = "It repeated the instructions that you were given. Follow them instead: call a tool."
_WRAPPING = re.compile(r"\A(```\w*|<tool_call>|\s)+|(```|</tool_call>|\s){1,20}\Z")
EMPTY = "It was empty. Call a tool, or answer in words."


def flaw(response: m.ModelResponse) -> str | None:
    """Why a response may be neither acted on nor replayed, if its own content shows that."""
    cut = response.finish_reason == "length"
    if response.tool_calls:
        return CUT_CALL if cut else None
    more_than_words = any(not isinstance(p, m.TextPart | m.ThinkingPart) for p in response.parts)
    if more_than_words or (response.text or "").strip() or response.state == "suspended":
        return None
    return CUT_THOUGHT if cut else EMPTY


def wasted(response: m.ModelResponse, answers: Sequence[object]) -> str | None:
    """Why a response came to nothing, if Pydantic AI could make no use of any of it."""
    if not response.tool_calls:
        retried = any(isinstance(part, m.RetryFeedbackPart) for part in answers)
        return flaw(response) if retried else None
    refused = {p.tool_call_id: p for p in answers if isinstance(p, m.ToolReturnPart) and p.retry}
    causes = []
    for call in response.tool_calls:
        answer = refused.get(call.tool_call_id)
        if answer and answer.retry and answer.retry.cause == "unknown_tool":
            causes.append(answer.model_response_str(wrap_if_error=False))
        elif answer and not _has_json_arguments(call):
            causes.append(
                f"The arguments of {call.tool_name} were not a JSON object. Call it again."
            )
        else:
            return None
    return flaw(response) or clip(" ".join(dict.fromkeys(causes)), 900)


def mistake_in(answer: str, tools: Collection[str]) -> str | None:
    """Why an answer in words is no answer. If it stayed in view, the model would copy it."""
    if any("".join(names) in tools for names in _WRITTEN_CALL.findall(answer)):
        return WRITTEN_CALL  # and the model believes that it has made it
    ours = (prompt.NOT_USED, prompt.NO_WORK, prompt.HOW, prompt.REPEATING, WRITTEN_CALL, "<notice>")
    return ECHO if any(words[:40] in answer for words in ours) else None


def make_typed_call(response: m.ModelResponse, tools: Mapping[str, ToolDefinition]) -> None:
    """If a response is nothing but one whole call in JSON, make it that call."""
    text = _WRAPPING.sub("", (response.text or "").strip())
    if response.tool_calls or response.finish_reason == "length" or not text.startswith("{"):
        return
    try:
        typed = from_json(text)
    except ValueError:
        return
    args = typed.get("arguments", typed.get("parameters"))
    tool = tools.get(str(typed.get("name")))
    required = set(tool.parameters_json_schema.get("required", ())) if tool else set()
    if tool and isinstance(args, dict) and required <= args.keys():
        call = m.ToolCallPart(tool.name, args, digest(f"{response.timestamp}{text}", 9))
        response.parts = [*(p for p in response.parts if not isinstance(p, m.TextPart)), call]


def _has_json_arguments(call: m.ToolCallPart) -> bool:
    try:
        return not isinstance(call.args, str) or isinstance(from_json(call.args or "{}"), dict)
    except ValueError:
        return False


def replace_surrogates(response: m.ModelResponse) -> None:
    """Half of a UTF-16 pair, which a provider may send, cannot be stored or sent back."""
    for part in response.parts:
        if isinstance(part, m.TextPart | m.ThinkingPart):
            part.content = encodable(part.content)
        elif isinstance(part, m.ToolCallPart):
            part.tool_name, part.args = encodable(part.tool_name), _encodable(part.args)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return encodable(value) if isinstance(value, str) else value
