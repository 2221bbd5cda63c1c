"""One turn's part of a journal: where an attempt writes, and what all its attempts add up to."""

import asyncio
from collections import Counter
from collections.abc import Callable

from ..rules.brief import Brief
from ..rules.refusal import GoalError
from ..rules.text import mark
from ..rules.tools import TOOLS
from ..rules.usage import Usage
from .entry import Entry
from .store import Journal


class Superseded(GoalError):
    """A later attempt owns the journal."""


class Ledger:
    def __init__(self, journal: Journal, brief: Brief, on_entry: Callable[[Entry], None]) -> None:
        self.journal, self.id = journal, brief.journal.id
        self.position = brief.turn.journal_start
        self.last_message = brief.journal.last_message
        self.usage = Usage()
        self.unanswered: dict[str, Entry] = {}
        self.calls: dict[str, Entry] = {}
        """For each tool call, its result, or its intent if it has none."""
        self.tools: Counter[str] = Counter()
        self.marks: list[str] = []
        self.endings: dict[str, Entry] = {}
        self._brief, self._on_entry = brief, on_entry
        self._lock = asyncio.Lock()

    async def open(self) -> None:
        """Read what earlier attempts did, and shut them out."""
        brief = self._brief
        while True:
            after = max(self.position - 1, 0)  # the entry at the position proves it is there
            entries = await self.journal.read(self.id, after=after)
            if (entries[-1].seq if entries else 0) < brief.journal.position:
                raise self.journal.missing(brief.thread_id)
            for entry in entries:
                if entry.fence >= brief.journal.fence:
                    raise Superseded("A later attempt has taken over this turn.")
                if entry.seq > self.position:
                    self._add(entry)
            try:
                await self.write(Entry(kind="attempt", numbers={"turn": brief.turn.number}))
            except Superseded:
                continue  # the old attempt got one more in
            return await self.settle()

    async def write(self, entry: Entry) -> Entry:
        # Shielded: a write that is cut off would leave us unsure of the next place.
        return await asyncio.shield(self._write(entry))

    async def _write(self, entry: Entry) -> Entry:
        async with self._lock:
            entry.seq, entry.turn = self.position + 1, self._brief.turn.id
            entry.fence = self._brief.journal.fence
            if not await self.journal.append(self.id, entry):
                raise Superseded("A later attempt has taken over this turn.")
            self._add(entry)
        self._on_entry(entry)
        return entry

    async def settle(self) -> None:
        """Charge each request that was sent and never answered, at its estimate."""
        async with self._lock:
            lost = list(self.unanswered.items())
        for ref, request in lost:
            cut = "Cut off in flight, and charged at its estimate."
            await self.write(
                Entry(kind="response", ref=ref, text=cut, failed=True, usage=request.usage)
            )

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
                if intent and not entry.failed and entry.name not in TOOLS:
                    self.marks.append(mark(f"{entry.name} {intent.text}", entry.text))
            case "check" | "reply":
                self.endings[entry.kind] = entry
