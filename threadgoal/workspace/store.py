"""A thread's snapshots on disk: the latest one, the edits that led to it, and the files' content.

It is one SQLite file in the thread's folder. It needs no Git, and no setting of Git's bears on it.
"""

import os
import sqlite3
import zlib
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ..errors import Permanent
from ..local.home import private_folder
from . import snapshots
from .snapshots import Snapshot

ROOM = 1 << 30
"""The most content that one snapshot adds. Further files are compared, but cannot be put back."""
_TABLES = """
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS record (id INTEGER PRIMARY KEY, json TEXT);
    CREATE TABLE IF NOT EXISTS latest (name BLOB PRIMARY KEY, key TEXT, stamp TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS steps (id INTEGER PRIMARY KEY, kind TEXT, number INTEGER);
    CREATE TABLE IF NOT EXISTS edits (step INTEGER, name BLOB, old TEXT, new TEXT);
    CREATE TABLE IF NOT EXISTS contents (key TEXT PRIMARY KEY, content BLOB);
"""

Kind = Literal["turn", "undo", "other"]
"""What made an edit. "other" is whatever happened between turns: a person, or another goal."""


class Record(BaseModel):
    """Which goal the snapshots are of."""

    goal_id: str
    """Empty if the thread has only chatted."""
    workspace: str
    external: bool = False
    """An app runs the goal's turns, unseen. So every edit counts as the goal's."""
    protect: list[str] = []
    named: list[str] | None = None
    """The files that the check names. None if no check has asked for the start to be recorded."""
    installed: Snapshot = {}
    """The watched files of virtual environments and node_modules at the start."""
    open: int | None = None
    """The step that is under way, or that a killed process left. New edits are its own."""
    unended: list[int] = []
    """The steps whose end nobody saw. Their edits may include a person's from after the kill."""


class Step(NamedTuple):
    """An attempt of a turn, an undo, or the time between those."""

    id: int
    kind: Kind
    number: int


class Edit(NamedTuple):
    """A file's key before and after a step. None means that there was no such file."""

    step: int
    name: str
    old: str | None
    new: str | None


class Store:
    """One transaction on the file. Others wait for it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._sql = database.execute

    @staticmethod
    @contextmanager
    def open(file: Path) -> Iterator["Store"]:
        try:
            private_folder(file.parent)
            with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as database:
                database.executescript(_TABLES)
                yield Store(database)
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise Permanent(f"The workspace cannot be recorded in {file}: {error}") from None

    def record(self) -> Record | None:
        row = self._sql("SELECT json FROM record").fetchone()
        return Record.model_validate_json(row[0]) if row else None

    def save(self, record: Record) -> None:
        self._sql("REPLACE INTO record VALUES (0, ?)", [record.model_dump_json()])

    def latest(self, workspace: Path) -> Snapshot:
        if not (known := snapshots.known(workspace)):  # a new process need not read every file
            rows = self._sql("SELECT name, stamp, key FROM latest WHERE stamp != ''")
            known.update({os.fsdecode(name): (stamp, key) for name, stamp, key in rows})
        return {os.fsdecode(name): key for name, key in self._sql("SELECT name, key FROM latest")}

    def first(self, workspace: Path) -> Snapshot:
        """The snapshot at the goal's start."""
        start = {**self.latest(workspace), **{e.name: e.old for e in reversed(self.edits())}}
        return {name: key for name, key in start.items() if key}

    def steps(self) -> list[Step]:
        return [Step(*row) for row in self._sql("SELECT * FROM steps ORDER BY id")]

    def add_step(self, kind: Kind, number: int = 0) -> int:
        return self._sql("INSERT INTO steps VALUES (NULL, ?, ?)", [kind, number]).lastrowid or 0

    def edits(self) -> list[Edit]:
        rows = self._sql("SELECT * FROM edits ORDER BY rowid")
        return [Edit(step, os.fsdecode(name), old, new) for step, name, old, new in rows]

    def add_edit(self, edit: Edit) -> None:
        row = [edit.step, os.fsencode(edit.name), edit.old, edit.new]
        self._sql("INSERT INTO edits VALUES (?, ?, ?, ?)", row)

    def update(
        self, workspace: Path, last: Snapshot, now: Snapshot, first: Container[str]
    ) -> list[str]:
        """Make `now` the latest snapshot, and name the files that differ from `last`.

        The content of those among `first` is kept before the room can run out.
        """
        names, room, known = snapshots.changed(last, now), ROOM, snapshots.known(workspace)
        for name in sorted(names, key=lambda name: name not in first):
            if (key := now.get(name)) and key[0].isdigit() and room > 0 and not self.has(key):
                key, content = snapshots.read(f"{workspace}/{name}")  # it may have changed again
                if key and key[0].isdigit():
                    packed = zlib.compress(content, 1, wbits=12)
                    self._sql("INSERT OR IGNORE INTO contents VALUES (?, ?)", [key, packed])
                    room -= len(content)
            if key:
                stamp, stamped = known.get(name, ("", ""))
                row = [os.fsencode(name), key, stamp if stamped == key else ""]
                self._sql("REPLACE INTO latest VALUES (?, ?, ?)", row)
                now[name] = key
            else:
                self._sql("DELETE FROM latest WHERE name = ?", [os.fsencode(name)])
                now.pop(name, None)
        return names

    def forget_the_past(self) -> None:
        self._sql("DELETE FROM steps")
        self._sql("DELETE FROM edits")
        self._sql("DELETE FROM contents WHERE key NOT IN (SELECT key FROM latest)")

    def has(self, key: str) -> bool:
        return bool(self._sql("SELECT 1 FROM contents WHERE key = ?", [key]).fetchone())

    def content(self, key: str | None) -> bytes | None:
        """Empty for a file that did not exist, and None for one that was not kept."""
        if key is None:
            return b""
        row = self._sql("SELECT content FROM contents WHERE key = ?", [key]).fetchone()
        return zlib.decompress(row[0]) if row else None
