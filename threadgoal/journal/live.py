"""Getting text to other processes while it is being written.

A draft is the text so far of an entry that does not exist yet. Its pieces are rows in a table of
their own, which are deleted once the entry has the whole text. Neither SQLite nor PgBouncer can
notify another process, so readers look for news. Each process writes all its drafts with one
statement and looks with one query, however many threads and readers it has.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from .database import Database
from .entry import Entry

WRITE_EVERY, LOOK_EVERY = 0.03, 0.02
AT_ONCE = 1000
Encode = Callable[[Entry], Awaitable[tuple[bool, bytes]]]

# A piece lands only while its entry is the next one, so none outlasts a takeover or an erasure.
_WRITE = """
INSERT INTO threadgoal_drafts_v1 SELECT * FROM (VALUES {rows}) AS new
WHERE column2 = (SELECT MAX(seq) + 1 FROM threadgoal_entries_v1 WHERE journal = column1)
ON CONFLICT DO NOTHING
"""
_CLEAR = """
DELETE FROM threadgoal_drafts_v1 AS draft WHERE journal IN ({journals}) AND seq !=
    COALESCE((SELECT MAX(seq) + 1 FROM threadgoal_entries_v1 WHERE journal = draft.journal), 0)
"""
_LOOK = """
SELECT column1, (SELECT MAX(seq) FROM threadgoal_entries_v1 WHERE journal = column1),
    (SELECT SUM(seq + stop) FROM threadgoal_drafts_v1 WHERE journal = column1)
FROM (VALUES {rows}) AS watched
"""


class Drafts:
    """Writes drafts in the background, so that no turn waits for them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: dict[str, tuple[Entry, Encode]] = {}
        self._written: set[str] = set()
        self._outdated: set[str] = set()
        self._writing: asyncio.Task[None] | None = None

    def add(self, journal: str, piece: Entry, encode: Encode) -> None:
        if (earlier := self._unwritten.get(journal)) and earlier[0].seq == piece.seq:
            piece = earlier[0].model_copy(update={"text": earlier[0].text + piece.text})
        self._unwritten[journal] = piece, encode
        self._write_soon()

    def finish(self, journal: str, *, inherited: bool = False) -> None:
        """The journal has a new entry. With `inherited`, another process may have left a draft."""
        self._unwritten.pop(journal, None)
        if inherited or journal in self._written:
            self._written.discard(journal)
            self._outdated.add(journal)
            self._write_soon()

    def _write_soon(self) -> None:
        if not self._writing or self._writing.done():
            self._writing = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while self._unwritten or self._outdated:
            await asyncio.sleep(WRITE_EVERY)
            pieces, outdated = self._unwritten, self._outdated
            self._unwritten, self._outdated = {}, set()
            self._written.update(pieces)
            try:
                await self._write(pieces, outdated)
            except Exception as error:  # nothing is lost, as the entry will have the whole text
                logging.getLogger("threadgoal").debug("A draft was not written: %s", error)

    async def _write(self, pieces: dict[str, tuple[Entry, Encode]], outdated: set[str]) -> None:
        rows = [
            (journal, piece.seq, piece.numbers["start"] + len(piece.text), *await encode(piece))
            for journal, (piece, encode) in pieces.items()
        ]
        for some in itertools.batched(rows, AT_ONCE, strict=False):
            sql = _WRITE.format(rows=", ".join(["(?, ?, ?, ?, ?)"] * len(some)))
            await self._database.insert(sql, [value for row in some for value in row])
        for journals in itertools.batched(outdated, AT_ONCE, strict=False):
            sql = _CLEAR.format(journals=", ".join("?" * len(journals)))
            await self._database.insert(sql, journals)

    async def close(self) -> None:
        self._unwritten.clear()
        if self._writing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._writing, 5)


class Lookout:
    """Tells readers when a journal or its draft has grown."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._watchers: dict[Callable[[], None], str] = {}
        self._looking: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, journal: str, grown: Callable[[], None]) -> Iterator[None]:
        """`grown` is also called once at the start, and whenever a look fails."""
        self._watchers[grown] = journal
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())
        try:
            yield
        finally:
            del self._watchers[grown]

    async def _look(self) -> None:
        told: dict[Callable[[], None], object] = {}
        while watchers := dict(self._watchers):
            ends = await self._ends(set(watchers.values()))
            for grown, journal in watchers.items():
                if journal not in ends or told.get(grown) != ends[journal]:
                    grown()
            told = {grown: ends.get(journal) for grown, journal in watchers.items()}
            await asyncio.sleep(LOOK_EVERY if ends else 1)

    async def _ends(self, journals: set[str]) -> dict[str, object]:
        ends: dict[str, object] = {}
        with suppress(Exception):  # the readers meet the error themselves, and raise it
            for some in itertools.batched(journals, AT_ONCE, strict=False):
                sql = _LOOK.format(rows=", ".join(["(?)"] * len(some)))
                ends |= {row[0]: row for row in await self._database.execute(sql, some)}
        return ends
