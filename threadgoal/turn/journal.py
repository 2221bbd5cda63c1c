"""One turn's part of a journal: where its attempts write, one after the other."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..journal import Entry, Journal
from ..journal.tally import Tally
from ..rules.refusal import GoalError
from ..rules.text import encodable, mark
from ..rules.tools import TOOLS, GoalGet
from .stopper import Feed

# An intent is on disk before its effect begins. Any other entry waits this long for the next
# intent, so that a step costs one commit and not two.
_INTENTS = ("request", "tool")
LINGER = 0.02
MOST_UNSAVED = 50


class Superseded(GoalError):
    """A later attempt has taken over the turn, so this one can write no more."""

    def __init__(self) -> None:
        super().__init__("A later attempt has taken over this turn's journal.")


class TurnJournal(Tally):
    """An attempt's writer. It also knows all that the turn's earlier attempts wrote."""

    def __init__(self, store: Journal, feed: Feed, on_entry: Callable[[Entry], None]) -> None:
        super().__init__()
        self._store, self._brief, self._now, self._on_entry = store, feed.brief, feed.now, on_entry
        self.id, self.last_message = feed.brief.journal.id, feed.brief.journal.last_message
        self.position = self.saved = feed.brief.turn.journal_start
        self.saved_usage = self.usage
        self.marks: list[str] = []
        """One for each tool call that may count as progress."""
        self.acted = False
        """A tool call that is new in this turn was made since the model's last reminder."""
        self.repeats = 0
        """How many of the model's responses in a row have only repeated calls of this turn."""
        self._seen: set[str] = set()
        self._compared_at = 0
        self._lock = asyncio.Lock()
        self._unsaved: list[Entry] = []
        self._lingering: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Read what earlier attempts did, and shut them out."""
        brief, fresh = self._brief, self._brief.journal.fresh
        claim: dict[str, Any] = {"kind": "attempt", "numbers": {"turn": brief.turn.number}}
        if brief.turn.attempt == 1 and self._store.ends.get(self.id) == self.position and not fresh:
            await self.write(**claim)  # this process wrote the last entry, so there is none to read
            return None
        while True:
            after = max(self.position - 1, 0)  # the entry at the position proves that it is there
            entries = await self._store.read(self.id, after=after)
            lost = (entries[-1].seq if entries else 0) < brief.journal.position
            if lost and not fresh:
                raise self._store.missing(brief.thread_id)
            for entry in entries:
                if entry.fence >= brief.journal.fence:
                    raise Superseded
                if entry.seq > self.position:
                    self.add(entry)
            self.position = max(self.position, brief.journal.position)
            # This fails if the earlier attempt has written once more meanwhile.
            if await self._store.append(self.id, entry := self._next(**claim), after_gap=lost):
                self.add(entry)
                self.saved, self.saved_usage = self.position, self.usage
                return await self.settle()

    async def write(self, **fields: Any) -> Entry:
        self.add(entry := self._next(**fields))
        self._unsaved.append(entry)
        if entry.kind in _INTENTS or len(self._unsaved) >= MOST_UNSAVED:
            await self.save()
        elif not self._lingering:
            self._lingering = asyncio.get_running_loop().call_later(LINGER, self._save_soon)
        self._on_entry(entry)
        return entry

    def _next(self, text: str = "", **fields: Any) -> Entry:
        turn, fence, seq = self._brief.turn.id, self._brief.journal.fence, self.position + 1
        return Entry(
            seq=seq, turn=turn, fence=fence, at=self._now(), text=encodable(text), **fields
        )

    def _save_soon(self) -> None:
        self._lingering, self._saving = None, asyncio.create_task(self._save())
        # On a failure the entries stay, and the next save raises to its caller.
        self._saving.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def save(self) -> None:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
        if self._unsaved:  # shielded, as a write that is cut off would leave its fate unknown
            await asyncio.shield(self._save())

    async def _save(self) -> None:
        async with self._lock:
            entries, usage = self._unsaved[:], self.usage
            if entries:
                if not await self._store.append(self.id, *entries):
                    raise Superseded
                del self._unsaved[: len(entries)]
                self.saved, self.saved_usage = entries[-1].seq, usage

    async def read(self, **which: Any) -> list[Entry]:
        if any(entry.kind != "attempt" for entry in self._unsaved):
            await self.save()
        return await self._store.read(self.id, **which)

    async def settle(self) -> None:
        """Charge each request that was sent and never answered, at its estimate, and save."""
        for ref, request in list(self.unanswered.items()):
            cut = "Cut off in flight, and charged at its estimate."
            await self.write(kind="response", ref=ref, text=cut, failed=True, usage=request.usage)
        await self.save()

    def add(self, entry: Entry) -> None:
        self.position, turn = entry.seq, self._brief.turn
        since_reminder = entry.seq > turn.reminded_at
        if entry.turn != turn.id or (entry.kind == "reply" and not since_reminder):
            return
        if entry.kind == "message":
            self.last_message = max(self.last_message, entry.message_seq)
        elif entry.kind == "result" and (intent := self.calls.get(entry.ref)):
            self._compare(intent, entry, since_reminder)
        super().add(entry)

    def _compare(self, intent: Entry, result: Entry, since_reminder: bool) -> None:
        # How a call fails is no news, and neither is what is left of the budget.
        telling = not result.failed and result.name != GoalGet.name
        seen = mark(f"{result.name} {intent.text}", (result.data or result.text) if telling else "")
        if seen not in self._seen:
            self.repeats, self.acted = 0, self.acted or since_reminder
        elif self._compared_at != self.usage.requests:
            self.repeats += 1
        self._compared_at = self.usage.requests
        self._seen.add(seen)
        if not result.failed and result.name not in TOOLS:
            self.marks.append(seen)
