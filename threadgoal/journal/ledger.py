"""One turn's part of a journal: where an attempt writes, and what all its attempts add up to."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..rules.brief import Brief
from ..rules.refusal import GoalError
from ..rules.text import mark
from ..rules.tools import TOOLS
from ..rules.usage import Usage
from .entry import Entry
from .store import Journal

# An intent is on disk before its effect begins. Any other entry waits this long for the next
# intent, so that a step costs one commit and not two.
_INTENTS = ("request", "tool")
LINGER = 0.02
MOST_UNSAVED = 50


class Superseded(GoalError):
    def __init__(self) -> None:
        super().__init__("A later attempt has taken over this turn's journal.")


class Ledger:
    def __init__(self, journal: Journal, brief: Brief, on_entry: Callable[[Entry], None]) -> None:
        self.journal, self.id = journal, brief.journal.id
        self.position = self.saved = brief.turn.journal_start
        self.last_message = brief.journal.last_message
        self.usage = self.saved_usage = Usage()
        self.unanswered: dict[str, Entry] = {}
        self.calls: dict[str, Entry] = {}
        """For each tool call, its result, or its intent if it has none."""
        self.tools: Counter[str] = Counter()
        self.marks: list[str] = []
        self.endings: dict[str, Entry] = {}
        self.acted = False
        """A tool call that is new in this turn was made since the model's last reminder."""
        self._seen: set[str] = set()
        self._brief, self._on_entry = brief, on_entry
        self._lock = asyncio.Lock()
        self._unsaved: list[Entry] = []
        self._lingering: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Read what earlier attempts did, and shut them out."""
        brief = self._brief
        claim = Entry(kind="attempt", numbers={"turn": brief.turn.number})
        fresh = brief.journal.fresh  # so entries that are lost will not be missed
        if (
            brief.turn.attempt == 1
            and self.journal.ends.get(self.id) == self.position
            and not fresh
        ):
            await self.write(claim)  # this process wrote the last entry, so there is none to read
            return None
        while True:
            after = max(self.position - 1, 0)  # the entry at the position proves it is there
            entries = await self.journal.read(self.id, after=after)
            lost = (entries[-1].seq if entries else 0) < brief.journal.position
            if lost and not fresh:
                raise self.journal.missing(brief.thread_id)
            for entry in entries:
                if entry.fence >= brief.journal.fence:
                    raise Superseded
                if entry.seq > self.position:
                    self._add(entry)
            # This fails if the old attempt got one more in.
            self.position = max(self.position, brief.journal.position)
            if await self.journal.append(self.id, self._placed(claim), after_gap=lost):
                self._add(claim)
                self.saved, self.saved_usage = self.position, self.usage
                return await self.settle()

    async def write(self, entry: Entry) -> Entry:
        self._add(self._placed(entry))
        self._unsaved.append(entry)
        if entry.kind in _INTENTS or len(self._unsaved) >= MOST_UNSAVED:
            await self.save()
        elif not self._lingering:
            self._lingering = asyncio.get_running_loop().call_later(LINGER, self._save_soon)
        self._on_entry(entry)
        return entry

    def _placed(self, entry: Entry) -> Entry:
        entry.seq, entry.turn = self.position + 1, self._brief.turn.id
        entry.fence = self._brief.journal.fence
        return entry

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
                if not await self.journal.append(self.id, *entries):
                    raise Superseded
                del self._unsaved[: len(entries)]
                self.saved, self.saved_usage = entries[-1].seq, usage

    async def read(self, **which: Any) -> list[Entry]:
        if any(entry.kind != "attempt" for entry in self._unsaved):
            await self.save()
        return await self.journal.read(self.id, **which)

    async def settle(self) -> None:
        """Charge each request that was sent and never answered, at its estimate, and save."""
        for ref, request in list(self.unanswered.items()):
            cut = "Cut off in flight, and charged at its estimate."
            await self.write(
                Entry(kind="response", ref=ref, text=cut, failed=True, usage=request.usage)
            )
        await self.save()

    def _add(self, entry: Entry) -> None:
        self.position = entry.seq
        if entry.turn != self._brief.turn.id:
            return
        if entry.usage and entry.kind != "request":
            self.usage += entry.usage
        match entry.kind:
            case "message":
                self.last_message = max(self.last_message, entry.numbers["seq"])
            case "request":
                self.unanswered[str(entry.seq)] = entry
            case "response":
                self.unanswered.pop(entry.ref, None)
            case "tool":
                self.calls[entry.ref] = entry
                known = entry.name in self.tools or len(self.tools) < 12
                self.tools[entry.name[:40] if known else "other"] += 1
            case "result":
                intent, self.calls[entry.ref] = self.calls.get(entry.ref), entry
                if intent:
                    self._mark(intent, entry)
            case "reply" if entry.seq <= self._brief.turn.reminded_at:
                pass  # the model was told to go on
            case "fresh" | "check" | "reply":
                self.endings[entry.kind] = entry

    def _mark(self, intent: Entry, result: Entry) -> None:
        # What is left of the budget changes with every reading of the goal.
        seen = mark(
            f"{intent.name} {intent.text}", "" if intent.name == "goal_get" else result.text
        )
        self.acted |= seen not in self._seen and result.seq > self._brief.turn.reminded_at
        self._seen.add(seen)
        if not result.failed and intent.name not in TOOLS:
            self.marks.append(seen)
