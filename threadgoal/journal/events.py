"""The events that a reader is given, and how entries turn into them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter

from ..errors import Refused
from ..rules.state import JournalRef
from ..rules.todos import Todo
from ..rules.usage import Usage
from .entry import Entry, Kind

EventKind = Literal[Kind, "abandoned", "goal", "phase", "question", "outcome"]
TODOS = TypeAdapter(list[Todo])
_UNTOLD = ("memory", "cut")


class Event(BaseModel):
    """One thing that happened in a thread."""

    model_config = ConfigDict(frozen=True)

    cursor: str
    """Pass this as `after` to go on with the next event."""
    thread_id: str
    kind: EventKind
    at: datetime
    turn: str = ""
    id: str = ""
    """The message, request, tool call or goal that it is about."""
    name: str = ""
    """The tool, the model or the phase."""
    text: str = ""
    failed: bool = False
    usage: Usage | None = None
    """What a `response` was charged."""
    todos: list[Todo] | None = None
    result: JsonValue = None
    """Of an `outcome`: what the goal returned."""


@dataclass(frozen=True)
class Cursor:
    """A place in a thread's stream."""

    journal: str
    """The end of the journal's id, as a deleted thread's id can be used again."""
    entry: int = 0
    said: int = 0
    """How many characters have been told of the text that comes with the next entry."""
    moment: int = 0

    @classmethod
    def start(cls, journal: str, entry: int = 0, moment: int = 0) -> Cursor:
        return cls(journal[-8:], entry, 0, moment)

    @classmethod
    def within(cls, journal: JournalRef, entry: int) -> Cursor:
        """After this entry, and after all that the workflow did before its latest attempt."""
        return cls.start(journal.id, entry, journal.fence * 1000 + 999)

    @classmethod
    def parse(cls, text: str) -> Cursor:
        if not (found := re.fullmatch(r"([\w-]{1,8})\.(\d{1,15})\.(\d{1,9})\.(\d{1,18})", text)):
            raise Refused("invalid", f"{text[:60]!r} is not the cursor of an event.")
        return cls(found[1], *map(int, found.groups()[1:]))

    def __str__(self) -> str:
        return f"{self.journal}.{self.entry}.{self.said}.{self.moment}"


class Narrator:
    """Turns entries into events, from a cursor on. The cursor moves with each event."""

    def __init__(self, thread_id: str, cursor: Cursor) -> None:
        self._thread_id, self.cursor = thread_id, cursor

    def event(self, cursor: Cursor, **fields: Any) -> Event:
        self.cursor = cursor
        return Event(cursor=str(cursor), thread_id=self._thread_id, **fields)

    def tell(self, entry: Entry) -> Iterator[Event]:
        """An entry, or a piece of a draft. What the agent said comes first."""
        if entry.seq <= self.cursor.entry:
            return
        common: dict[str, Any] = {"at": entry.at, "turn": entry.turn, "id": f"text-{entry.seq}"}
        start, said = entry.numbers.get("start", 0) if entry.kind == "text" else 0, entry.spoken
        if start <= self.cursor.said < (end := start + len(said)):
            rest = said[self.cursor.said - start :]
            yield self.event(replace(self.cursor, said=end), kind="text", text=rest, **common)
        if entry.kind == "text":
            return
        if entry.kind == "attempt" and self.cursor.said:  # it took the place of that text's entry
            yield self.event(replace(self.cursor, said=0), kind="abandoned", **common)
        elif entry.cuts_text and self.cursor.said == end:
            yield self.event(replace(self.cursor, said=end + 1), kind="abandoned", **common)
        self.cursor = replace(self.cursor, entry=entry.seq, said=0)
        if entry.kind not in _UNTOLD:
            yield self.event(self.cursor, **common | _fields(entry))


def _fields(entry: Entry) -> dict[str, Any]:
    """The agent's own record, in `data`, is left out."""
    return {
        "kind": entry.kind,
        "id": str(entry.seq) if entry.kind == "request" else entry.ref,
        "name": entry.name,
        "text": entry.text,
        "failed": entry.failed,
        "usage": entry.usage if entry.kind == "response" else None,
        "todos": TODOS.validate_json(entry.data) if entry.kind == "todos" else None,
    }
