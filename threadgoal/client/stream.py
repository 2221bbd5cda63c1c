"""A thread's one stream of events: its journal and its timeline, merged.

A reader has nothing but its cursor, and reads at its own pace. The readers of one thread in a
process share a `Tail`, so that a hundred of them cost the server and the database as much as one.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace

from cachetools import LRUCache
from pydantic_core import from_json

from ..errors import NoThread, Refused
from ..journal import Entry, Journal
from ..journal.events import Cursor, Event, Narrator
from ..journal.live import Lookout
from .timeline import Moment, Timeline

PAGE = 200
HISTORY_WITHIN = 1
"""Seconds that an attempt's entries wait for the moments that came before it."""

_tails: dict[tuple[Lookout, str], Tail] = {}


class Tail:
    """Knows when a thread has news, and reads each piece of it once."""

    def __init__(self, journal: Journal, journal_id: str, timeline: Timeline) -> None:
        self.journal, self.journal_id, self.timeline = journal, journal_id, timeline
        self.readers, self.changed = 0, asyncio.Event()
        self._reads = LRUCache[tuple[int, int], asyncio.Task[list[Entry]]](4)
        self._watching, self._is_watching = ExitStack(), False
        self.following = asyncio.create_task(timeline.follow(self._timeline_changed))
        self.following.add_done_callback(self._ended)

    def _wake(self) -> None:
        self._reads.clear()
        self.changed.set()
        self.changed = asyncio.Event()

    def _timeline_changed(self) -> None:
        """The journal is looked at only while an attempt runs, so an idle thread costs nothing."""
        if self.timeline.busy and not self._is_watching:
            self._watching.enter_context(self.journal.lookout.watching(self.journal_id, self._wake))
        elif not self.timeline.busy:
            self._watching.close()
        self._is_watching = self.timeline.busy
        self._wake()

    def _ended(self, following: asyncio.Task[None]) -> None:
        self._watching.close()
        self._wake()
        _retrieve(following)

    async def reach(self, time: int) -> None:
        """Wait until the timeline is known up to this time."""
        while self.timeline.horizon < time and not self.following.done():
            await self.changed.wait()

    async def read(self, cursor: Cursor) -> list[Entry]:
        """A page of entries. If it is the last, the draft of the next entry follows them."""
        if (place := (cursor.entry, cursor.said)) not in self._reads:
            self._reads[place] = asyncio.create_task(self._read(*place))
            self._reads[place].add_done_callback(_retrieve)
        return await asyncio.shield(self._reads[place])

    async def _read(self, after: int, said: int) -> list[Entry]:
        entries = await self.journal.read(self.journal_id, after=after, limit=PAGE)
        if len(entries) == PAGE:
            return entries
        if entries:
            after, said = entries[-1].seq, 0
        return entries + await self.journal.read_draft(self.journal_id, after + 1, said)


def _retrieve(task: asyncio.Task[object]) -> None:
    """Its readers raise its error. If they have all left, there is nothing to report."""
    if not task.cancelled():
        task.exception()


@asynccontextmanager
async def _tail(
    journal: Journal, journal_id: str, timeline: Callable[[], Timeline]
) -> AsyncIterator[Tail]:
    key = (journal.lookout, journal_id)
    if key not in _tails or _tails[key].following.done():
        _tails[key] = Tail(journal, journal_id, timeline())
    tail = _tails[key]
    tail.readers += 1
    try:
        await tail.reach(0)
        yield tail
    finally:
        tail.readers -= 1
        if not tail.readers:
            tail.following.cancel()
            if _tails.get(key) is tail:
                del _tails[key]


async def events(
    thread_id: str,
    journal: Journal,
    journal_id: str,
    timeline: Callable[[], Timeline],
    after: str | None,
    until: str | None,
) -> AsyncGenerator[Event]:
    if until not in (None, "now", "stop"):
        raise Refused("invalid", f'until is "now" or "stop", not {until!r}.')
    cursor = Cursor.start(journal_id)
    if after and after != "now" and (given := Cursor.parse(after)).journal == cursor.journal:
        cursor = given
    async with _tail(journal, journal_id, timeline) as tail:
        if after == "now":
            last = await journal.read(journal_id, limit=1, newest=True)
            cursor = Cursor.start(journal_id, last[0].seq if last else 0, tail.timeline.latest)
        else:
            await tail.timeline.reach_back(cursor.moment)
        reader = _Reader(thread_id, cursor, tail)
        while True:
            changed, is_over = tail.changed, tail.following.done()
            if is_over:
                tail.following.result()
            is_over |= until == "now" or (until == "stop" and tail.timeline.at_rest)
            async for event in reader.catch_up():
                yield event
            if is_over:
                if reader.cursor.entry and not await journal.has(journal_id):
                    raise NoThread(thread_id, "It was deleted.")  # while this reader was behind
                return
            await changed.wait()


class _Reader(Narrator):
    """Puts each moment in its place among the entries."""

    def __init__(self, thread_id: str, cursor: Cursor, tail: Tail) -> None:
        super().__init__(thread_id, cursor)
        self._tail, self._timeline = tail, tail.timeline

    async def catch_up(self) -> AsyncIterator[Event]:
        # A turn's entries are saved before the workflow hears of it, so none is ahead of these.
        known, is_last = self._timeline.latest, False
        while not is_last:
            entries = await self._tail.read(self.cursor)
            is_last = len(entries) < PAGE or entries[-1].kind == "text"
            for entry in entries:
                if entry.kind == "attempt" and self._timeline.horizon < entry.fence:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._tail.reach(entry.fence), HISTORY_WITHIN)
                for moment in self._moments(lambda moment: _is_before(moment, entry)):  # noqa: B023
                    yield await self._tell_moment(moment)
                for event in self.tell(entry):
                    yield event
        for moment in self._moments(lambda moment: moment.key <= known):
            yield await self._tell_moment(moment)

    def _moments(self, is_due: Callable[[Moment], bool]) -> Iterator[Moment]:
        while (moment := self._timeline.after(self.cursor.moment)) and is_due(moment):
            yield moment

    async def _tell_moment(self, moment: Moment) -> Event:
        fields = moment.fields
        if fields["kind"] == "outcome" and "text" not in fields:
            tail, last = self._tail, self.cursor.entry
            for claim in await tail.journal.read(
                tail.journal_id, until=last, kinds=["claim"], limit=1, newest=True
            ):
                result = from_json(claim.data or "null")
                fields = fields | {"text": claim.text, "turn": claim.turn, "result": result}
        return self.event(replace(self.cursor, moment=moment.key), **fields)


def _is_before(moment: Moment, entry: Entry) -> bool:
    """Two clocks are compared only where the host and the model edit the todos in one attempt."""
    is_edit = moment.fields["kind"] == "todos" == entry.kind
    return moment.precedes(entry.fence) or (is_edit and moment.fields["at"] < entry.at)
