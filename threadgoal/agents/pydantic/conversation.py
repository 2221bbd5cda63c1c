"""A Pydantic AI conversation, rebuilt from the journal."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cachetools import LRUCache
from pydantic import BaseModel, ValidationError
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
)
from pydantic_core import from_json, to_json

from ...journal import Entry, Kind
from ...provider_errors import TAKEN_OUT
from ...rules.prompt import NOT_RUN, UNKNOWN_OUTCOME
from ...rules.tools import TOOLS, RunCheck
from ...turn.turn import Turn
from .estimates import Anchor, new_messages
from .responses import flaw

CACHED_BYTES = 64 << 20
IN_RESULT = "\0result"
"""In an entry's data, this stands for a tool's output that the call's `result` entry holds."""


class Stamp(BaseModel):
    """The numbers on this adapter's entries. Their data is a list of Pydantic AI messages."""

    pydantic_ai: int = 1
    heard: int = 0
    responses: int = 0
    context: int | None = None
    preamble: int = 0
    window: int = 0
    unusable: int = 0
    """If set, the data instead says why the response before it came to nothing."""
    taken_out: int = 0
    """If set, the data instead is what stands for the newest tool results, which were refused."""

    @property
    def numbers(self) -> dict[str, int]:
        return self.model_dump(exclude_defaults=True) | {"pydantic_ai": 1}


def dump(messages: list[ModelMessage]) -> str:
    return ModelMessagesTypeAdapter.dump_json(messages).decode()


def without_outputs(request: ModelRequest, results: Mapping[str, str]) -> ModelRequest:
    """The request as it is journaled. `results` has the text of each call's `result` entry."""
    parts = [
        _without_output(part, results) if isinstance(part, ToolReturnPart) else part
        for part in request.parts
    ]
    return replace(request, parts=parts)


def _without_output(part: ToolReturnPart, results: Mapping[str, str]) -> ToolReturnPart:
    same = isinstance(part.content, str) and part.content == results.get(part.tool_call_id)
    return replace(part, content=IN_RESULT) if same else part


def _load(data: str) -> list[ModelMessage]:
    try:
        return ModelMessagesTypeAdapter.validate_json(data)
    except ValidationError:  # the first release left out the content of a tool that returned None
        messages = from_json(data)
        for part in (part for message in messages for part in message["parts"]):
            if part["part_kind"].endswith("tool-return"):
                part.setdefault("content", None)
        return ModelMessagesTypeAdapter.validate_json(to_json(messages))


@dataclass
class Conversation:
    """A thread's messages. One entry holds what was new in a request, and its response."""

    position: int | None = None
    messages: list[ModelMessage] = field(default_factory=list)
    anchor: Anchor = field(default_factory=Anchor)
    heard: int = 0
    """Where `Turn.heard` stood at the last response."""
    turn: str = ""
    """The last turn whose prompt the model has read."""
    responses: int = 0
    calls: dict[str, Entry] = field(default_factory=dict)
    """The tool calls made since the last response."""
    window: int | None = None
    """A size that the provider has shown to be safe, where it would not name one."""
    size: int = 0
    unusable: str | None = None
    """What was wrong with the last response, if it has been left out."""
    idle: int = 0
    """How many of this turn's responses in a row have led to no tool call."""
    _anchor_before: Anchor = field(default_factory=Anchor)

    async def catch_up(self, turn: Turn) -> None:
        kinds: tuple[Kind, ...] = ("response", "memory", "summary", "fresh", "tool", "result")
        for entry in await turn.history(*kinds, after=self.position):
            self._add(entry)
            self.position = entry.seq

    def _add(self, entry: Entry) -> None:
        if entry.kind in ("tool", "result"):
            self.calls[entry.ref], self.idle = entry, 0
        elif entry.kind == "fresh":
            self._empty()
        elif "pydantic_ai" in entry.numbers:
            self._add_ours(entry, Stamp.model_validate(entry.numbers))

    def _add_ours(self, entry: Entry, stamp: Stamp) -> None:
        if stamp.unusable:
            return self._leave_out(entry.data)
        if stamp.taken_out:
            return self._take_out(entry.data)
        new = _load(entry.data)
        self._restore_outputs(new)
        if entry.kind == "summary":
            self._empty()
            self.window, self.responses = stamp.window or None, stamp.responses
        if entry.kind == "response" and entry.usage:
            self._anchor_before, self.unusable = self.anchor, None
            self.idle = self.idle + 1 if entry.turn == self.turn else 1
            self.anchor = Anchor(stamp.context or entry.usage.tokens, stamp.preamble)
            self.heard, self.turn, self.responses = stamp.heard, entry.turn, stamp.responses
        last = self.last_response()
        if isinstance(new[0], ModelRequest):
            self.drop_suspended()
        elif last and last.state != "suspended":
            self.messages.pop()  # the agent turned that one down, and asked a fallback model
        self.messages += new
        self.calls = {}
        self.size += len(entry.data)
        why = entry.kind == "response" and (last := self.last_response()) and flaw(last)
        return self._leave_out(why) if why else None

    def _restore_outputs(self, new: list[ModelMessage]) -> None:
        for part in (part for message in new for part in message.parts):
            if isinstance(part, ToolReturnPart) and part.content == IN_RESULT:
                result = self.calls.get(call_key(self.responses, part.tool_call_id))
                part.content = text = result.text if result else UNKNOWN_OUTCOME
                self.size += len(text)

    def _empty(self) -> None:
        self.messages, self.anchor, self.calls, self.unusable = [], Anchor(), {}, None
        self.heard, self.turn, self.size = 0, "", 0

    def _leave_out(self, why: str) -> None:
        """Providers reject some such responses for good, and models imitate the rest."""
        if self.last_response() and not self.calls:
            self.messages.pop()
            self.anchor, self.unusable = self._anchor_before, why

    def _newest_results(self) -> tuple[list[Entry], list[ToolReturnPart]]:
        """What tools have brought in since the model last spoke: unsent, and sent but refused."""
        last = self.last_response()
        said = (
            self.messages[:-1] if last and last.finish_reason == "content_filter" else self.messages
        )
        parts = (part for message in new_messages(said) for part in message.parts)
        return (
            [e for e in self.calls.values() if e.kind == "result" and _is_foreign(e.name, e.text)],
            [
                p
                for p in parts
                if isinstance(p, ToolReturnPart) and _is_foreign(p.tool_name, p.content)
            ],
        )

    @property
    def has_new_results(self) -> bool:
        return any(self._newest_results())

    @property
    def is_unanswered(self) -> bool:
        """Whether it ends with tool results that were taken out after the model refused them."""
        last = self.messages[-1].parts if self.messages and not self.unusable else ()
        return any(isinstance(p, ToolReturnPart) and _is_notice(p.content) for p in last)

    @property
    def has_files(self) -> bool:
        parts = (part for message in self.messages for part in message.parts)
        return any(isinstance(part, ToolReturnPart) and part.files for part in parts)

    def _take_out(self, notice: str) -> None:
        entries, parts = self._newest_results()
        for entry in entries:
            self.calls[entry.ref] = entry.model_copy(update={"text": notice, "failed": True})
        for part in parts:
            part.content, part.outcome = notice, "failed"
        if parts:
            self._leave_out("")
            self.unusable = None

    def last_response(self) -> ModelResponse | None:
        """The last message, if it is the model's."""
        last = self.messages[-1] if self.messages else None
        return last if isinstance(last, ModelResponse) else None

    def drop_suspended(self) -> None:
        """An answer that the provider suspended cannot be taken up after a new prompt."""
        while (last := self.last_response()) and last.state == "suspended":
            self.messages.pop()

    def closed(self) -> list[ModelMessage]:
        """An answer for each call that an interrupted turn left open. None is run now."""
        returns, last = [], self.last_response()
        for call in last.tool_calls if last else ():
            entry = self.calls.get(call_key(self.responses, call.tool_call_id))
            part = ToolReturnPart(call.tool_name, NOT_RUN, call.tool_call_id, outcome="interrupted")
            if entry and entry.kind == "result":
                part.content, part.outcome = entry.text, "failed" if entry.failed else "success"
            elif entry:
                part.content = UNKNOWN_OUTCOME
            returns.append(part)
        return [ModelRequest(returns)] if returns else []


def _is_foreign(tool: str, output: object) -> bool:
    """Whether a tool's output may hold anything, and is still in the conversation."""
    is_ours = tool in TOOLS and tool != RunCheck.name
    return not (is_ours or _is_notice(output))


def _is_notice(output: object) -> bool:
    return isinstance(output, str) and output.startswith(TAKEN_OUT)


def call_key(responses: int, call_id: str) -> str:
    """Some providers number their calls from zero in every response."""
    return f"{responses}:{call_id}"


class Conversations:
    """Keeps recent conversations, so that a turn reads only what the one before it added."""

    def __init__(self) -> None:
        self._recent = LRUCache[str, Conversation](CACHED_BYTES, lambda kept: kept.size + 1000)

    async def take(self, turn: Turn) -> Conversation:
        conversation = self._recent.pop(turn.journal_id, None) or Conversation()
        await conversation.catch_up(turn)
        return conversation

    def keep(self, turn: Turn, conversation: Conversation) -> None:
        if conversation.size < CACHED_BYTES // 2:
            self._recent[turn.journal_id] = conversation
