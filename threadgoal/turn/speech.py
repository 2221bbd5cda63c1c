"""What the agent says as it says it: kept for the next entry, and passed on to readers."""

from collections.abc import Callable
from typing import Any

from ..journal import Entry, Journal
from ..journal.events import Cursor, Event, Narrator
from ..rules.brief import Brief


class Speech:
    """An attempt's side of the stream. Readers get nothing before the entries ahead of it."""

    def __init__(self, store: Journal, brief: Brief, on_event: Callable[[Event], None] | None):
        self._store, self._journal, self._on_event = store, brief.journal.id, on_event
        self._narrator = Narrator(brief.thread_id, Cursor.within(brief.journal, 0))
        self.pieces: list[str] = []
        """What has been streamed since the last entry."""
        self._passed_on = self._length = 0
        self._heard: list[str] = []

    def attach(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields of the next entry, with what was said since the last one."""
        said, text = "".join(self.pieces), fields["text"]
        self.drop(len(self.pieces))
        if not said and fields["kind"] == "reply":
            said = "" if "".join(self._heard).rstrip().endswith(text.rstrip()) else text
        return fields | ({"aloud": True} if said and said == text else {"said": said})

    def drop(self, count: int) -> None:
        """An entry has taken this many pieces."""
        self.pieces, self._passed_on, self._length = self.pieces[count:], 0, 0

    def hear(self, entry: Entry) -> None:
        """Note an entry of this turn, so that a reply which repeats its text is not said again."""
        self._heard.append(entry.spoken)

    def pass_on(self, make: Callable[..., Entry]) -> None:
        """Give the new pieces to readers. Call this only while every entry is saved."""
        if text := "".join(self.pieces[self._passed_on :]):
            piece = make(kind="text", text=text, numbers={"start": self._length})
            self._passed_on, self._length = len(self.pieces), self._length + len(text)
            self._store.draft(self._journal, piece)
            self._tell(piece)

    def saved(self, *entries: Entry) -> None:
        self._store.drafts.finish(self._journal)
        for entry in entries:
            self._tell(entry)

    def _tell(self, entry: Entry) -> None:
        if self._on_event:
            for event in self._narrator.tell(entry):
                self._on_event(event)
