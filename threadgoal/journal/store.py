"""Reading and appending entries, on either database."""

import copy
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    PayloadCodec,
    WithSerializationContext,
    WorkflowSerializationContext,
)

from .. import protocol
from ..errors import JournalMissing
from . import usage
from .database import Database, Statement, Transaction
from .entry import Entry, Kind
from .ledger import Account, Ledger, Reservation
from .live import Drafts, Lookout
from .owners import Owner, Owners
from .shared_budget import SharedBudget
from .sqlite import SQLite
from .tally import Tally

# Entries land all or none, and only right after their predecessor. That is the fence: once a new
# attempt has taken the next place, or the thread is deleted, the old attempt finds no place.
_APPEND = """
INSERT INTO threadgoal_entries_v1 SELECT * FROM (VALUES {rows}) AS new
WHERE (? OR EXISTS (SELECT 1 FROM threadgoal_entries_v1 WHERE journal = ? AND seq = ?))
"""
_BOUND = "threadgoal-context"  # marks an entry whose codec was told the workflow
# Bytes of JSON. A shorter entry gains little, and a longer one would hold up the event loop.
_COMPRESSED = range(512, 1 << 20)


@dataclass(frozen=True)
class Recorded:
    """What became of entries that the shared budgets have a say in."""

    admitted: bool
    """False if the intent was left out, as its reservation did not fit."""
    budgets: list[SharedBudget] | None
    """Those that hold for the thread. None if they were not read, as only an intent needs them."""


OPENED: set[str] = set()
"""The journals that this process has opened, which a sandbox keeps out of reach."""


def default_location() -> str | None:
    return os.environ.get("THREADGOAL_JOURNAL") or None


def is_local(server: str) -> bool:
    return urlsplit(f"//{server}").hostname in ("127.0.0.1", "localhost", "::1")


def require_named(location: str | Path | None, server: str) -> None:
    """The default journal is a file on this machine, which a remote server's workers never see."""
    if not (is_local(server) or location or default_location()):
        raise ValueError(
            f"The server at {server} is remote, so name the journal that all its workers "
            "share: a postgresql:// URL, or a file if they are all on this machine. "
            "Use journal= or THREADGOAL_JOURNAL."
        )


class Journal:
    """The store for every thread's journal: a SQLite file, or PostgreSQL by URL."""

    def __init__(self, location: str | Path | None = None, codec: PayloadCodec | None = None):
        place = str(location or default_location() or _in_data_folder())
        OPENED.add(place)
        self._codec = self._unbound_codec = codec
        self._database: Database
        if place.startswith(("postgresql://", "postgres://")):
            from .postgres import Postgres

            self._database = Postgres(place)
        elif "://" in place:
            scheme = place.partition("://")[0]
            raise ValueError(f"A journal is a file path or a postgresql:// URL, not {scheme}://")
        else:
            self._database = SQLite(Path(place).expanduser())
        self.ledger, self.usage = Ledger(self._database), usage.UsageLedger(self._database)
        self.drafts, self.lookout = Drafts(self._database), Lookout(self._database)
        self.owners = Owners(self._database)
        self.owner = Owner("", "")

    def of(self, namespace: str, owner: Owner) -> Self:
        """For one thread, since a codec may choose its key by the workflow."""
        bound = copy.copy(self)
        bound.owner = owner
        if isinstance(self._unbound_codec, WithSerializationContext):
            workflow_id = protocol.PREFIX + owner.thread_id
            context = WorkflowSerializationContext(namespace=namespace, workflow_id=workflow_id)
            bound._codec = self._unbound_codec.with_context(context)  # noqa: SLF001
        return bound

    def missing(self, thread_id: str) -> JournalMissing:
        return JournalMissing(
            f"The journal at {self._database.name} lacks the conversation of thread {thread_id}. "
            "Name the one it was written to, with journal= or THREADGOAL_JOURNAL. If that is lost, "
            "go on with threadgoal resume --fresh, or delete the thread --without-journal."
        )

    async def append(self, journal: str, *entries: Entry, after_gap: bool = False) -> bool:
        """Consecutive entries, on disk when this returns. False if their place is taken."""
        insertion = await self._insertion(journal, entries, after_gap)
        if entries[0].kind == "attempt":
            noted = self.owner.note(journal, entries[0].at)
            return bool(await self._database.transact(_begin(insertion, noted)))
        return await self._database.insert(*insertion)

    async def record(
        self,
        journal: str,
        entries: Sequence[Entry],
        intent: tuple[Entry, Reservation] | None,
        *,
        thread_id: str,
        now: datetime,
    ) -> Recorded | None:
        """Append entries, and charge them to the usage ledger and shared budgets, in one commit.

        A request's `intent` follows them if its reservation fits. The result is None if the
        entries' place is taken.
        """
        last = [intent[0]] if intent else []
        insertions = [await self._insertion(journal, part) for part in (entries, last) if part]
        steps = _record(Account(journal, thread_id, now), thread_id, entries, insertions, intent)
        return await self._database.transact(steps)

    async def _insertion(
        self, journal: str, entries: Sequence[Entry], after_gap: bool = False
    ) -> Statement:
        values: list[object] = []
        for entry in entries:
            values += (journal, entry.seq, entry.kind, *await self._encode(entry))
        sql = _APPEND.format(rows=", ".join(["(?, ?, ?, ?, ?)"] * len(entries)))
        before = entries[0].seq - 1
        return sql, (*values, after_gap or not before, journal, before)

    async def read(
        self,
        journal: str,
        *,
        after: int = 0,
        kinds: Sequence[Kind] = (),
        until: int = 2**62,
        limit: int | None = None,
        newest: bool = False,
    ) -> list[Entry]:
        """Entries past `after`, in order: the first `limit` of them, or the newest."""
        only = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        rows = await self._database.execute(
            "SELECT encoded, body FROM threadgoal_entries_v1 WHERE journal = ? AND seq > ? "
            f"AND seq <= ? {only} ORDER BY seq {'DESC' if newest else 'ASC'} LIMIT ?",
            (journal, after, until, *kinds, 2**62 if limit is None else limit),
        )
        return [await self._decode(*row) for row in (reversed(rows) if newest else rows)]

    def draft(self, journal: str, piece: Entry) -> None:
        """Add to the text of the next entry, in the background."""
        self.drafts.add(journal, piece, self._encode)

    async def read_draft(self, journal: str, seq: int, said: int) -> list[Entry]:
        """The pieces of that entry's text which reach past its first `said` characters."""
        rows = await self._database.execute(
            "SELECT encoded, body FROM threadgoal_drafts_v1 "
            "WHERE journal = ? AND seq = ? AND stop > ? ORDER BY stop",
            (journal, seq, said),
        )
        return [await self._decode(*row) for row in rows]

    async def _encode(self, entry: Entry) -> tuple[bool, bytes]:
        json = entry.model_dump_json(exclude_defaults=True).encode()
        return (True, await _encode(self._codec, json)) if self._codec else (False, _compress(json))

    async def _decode(self, encoded: bool, body: bytes) -> Entry:
        if encoded:
            payload = Payload.FromString(body)
            codec = self._codec if payload.metadata.pop(_BOUND, None) else self._unbound_codec
            if not codec:
                raise JournalMissing("The journal was written with a payload codec. Use it here.")
            body = (await codec.decode([payload]))[0].data
        elif not body.startswith(b"{"):
            body = zlib.decompress(body)
        return Entry.model_validate_json(body)

    async def has(self, journal: str) -> bool:
        sql = "SELECT 1 FROM threadgoal_entries_v1 WHERE journal = ? LIMIT 1"
        return bool(await self._database.execute(sql, (journal,)))

    async def erase(self, journal: str) -> None:
        """What the thread spent stays in the usage ledger and the shared budgets."""
        await self.empty(journal)
        await self.owners.forget(self.owner, journal)

    async def empty(self, journal: str) -> None:
        """Erase the entries, but keep the note of whose they were."""
        with suppress(JournalMissing):  # without its codec, the entries cannot be read
            await self._charge_unanswered(journal)
        await self.ledger.abandon(journal)
        for table in ("entries", "drafts"):
            sql = f"DELETE FROM threadgoal_{table}_v1 WHERE journal = ?"
            await self._database.erase(sql, (journal,))

    async def _charge_unanswered(self, journal: str) -> None:
        """Close the requests of a worker that died, since no later attempt will."""
        while last := await self.read(journal, kinds=["attempt"], limit=2, newest=True):
            tally = Tally()
            for entry in await self.read(journal, after=last[0].seq - 1):
                tally.add(entry)
            now, cut = datetime.now(UTC), tally.cut_off()
            responses = [Entry(seq=entry.seq + n, at=now, **r) for n, r in enumerate(cut, 1)]
            whose = self.owner.thread_id
            if not cut or await self.record(journal, responses, None, thread_id=whose, now=now):
                return

    async def close(self) -> None:
        await self.drafts.close()
        await self._database.close()


def _begin(insertion: Statement, then: Transaction[None]) -> Transaction[bool]:
    if landed := bool((yield insertion)):
        yield from then
    return landed


def _record(
    account: Account,
    thread_id: str,
    entries: Sequence[Entry],
    insertions: Sequence[Statement],
    intent: tuple[Entry, Reservation] | None,
) -> Transaction[Recorded | None]:
    """The first insertion is that of the entries, and the last that of the intent."""
    yield from account.lock()
    if entries and not (yield insertions[0]):
        return None
    yield from account.charge(entries)
    yield from usage.charge(thread_id, entries)
    if not intent:
        return Recorded(True, None)
    budgets = yield from account.read()
    entry, reservation = intent
    if not all(map(reservation.fits, budgets)):
        return Recorded(False, budgets)
    if not (yield insertions[-1]):
        return None
    yield from account.reserve(entry.seq, reservation)
    return Recorded(True, budgets)


def _in_data_folder() -> Path:
    from ..local.home import home, private_folder

    return private_folder(home() / "journal") / "journal.db"


def _compress(json: bytes) -> bytes:
    """Not for a codec's entries, as it is the app's choice whether to compress what it encrypts."""
    return zlib.compress(json, level=1) if len(json) in _COMPRESSED else json


async def _encode(codec: PayloadCodec, body: bytes) -> bytes:
    payload = (await codec.encode([protocol.payload(body)]))[0]
    payload.metadata[_BOUND] = b"1"
    return payload.SerializeToString()
