"""A thread's snapshots on disk: the latest one, the edits that led to it, and the files' content.

It is one SQLite file in the thread's folder. It needs no Git, and no setting of Git's bears on it.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ..errors import Permanent
from ..local.home import private_folder
from . import snapshots, upgrades
from .changes import Changes
from .folders import parents
from .runners import Report
from .snapshots import Scanner, Snapshot, Version

FILE = "snapshots.db"
_VERSION = 1
_TABLES = """
    CREATE TABLE IF NOT EXISTS record (id INTEGER PRIMARY KEY, json TEXT);
    CREATE TABLE IF NOT EXISTS latest (name BLOB PRIMARY KEY, key TEXT, stamp TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS steps (id INTEGER PRIMARY KEY, kind TEXT, number INTEGER);
    CREATE TABLE IF NOT EXISTS edits (step INTEGER, name BLOB, old TEXT, new TEXT);
    CREATE TABLE IF NOT EXISTS contents (key TEXT PRIMARY KEY, content BLOB);
    ALTER TABLE edits ADD COLUMN ignored INTEGER;
    CREATE TABLE undone (number INTEGER, workspace BLOB, name BLOB, old TEXT, new TEXT);
    CREATE TABLE counts (old TEXT, new TEXT, added INTEGER, removed INTEGER);
    CREATE TABLE changes (id INTEGER PRIMARY KEY, json TEXT)
"""

Kind = Literal["turn", "undo", "other"]
"""What made an edit. "other" is whatever happened between turns: a person, or another goal."""
Keys = tuple[str | None, str | None]
"""A file's key before and after a change. None means that there was no such file."""


class Record(BaseModel):
    """Which goal the snapshots are of, and what was known of the workspace at its start."""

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
    outputs: list[str] = []
    """What the check wrote in its first run."""
    reports: dict[str, Report] = {}
    """By the check's command, what its runners reported in its first run."""
    ignored_at_start: list[str] = []
    ignored: list[str] | None = None
    """What Git ignored at the latest snapshot. None if that did not cover ignored files."""
    open: int | None = None
    """The attempt that is under way, or that a killed process left. New edits are its own."""
    unended: list[int] = []
    """The steps whose end nobody saw. Their edits may include a person's from after the kill."""
    undoing: int | None = None
    """The number of the undo that is under way, or that a killed process left."""

    def is_output(self, name: str, *, is_new: bool) -> bool:
        """Whether the check wrote this file in its first run, or its folder if it is new."""
        return name in self._outputs or (is_new and bool(self.output_folder(name)))

    def output_folder(self, name: str) -> str | None:
        """The wholly ignored folder that this file is in, if the check writes into that."""
        folders = (f"{parent}/" for parent in parents(name))
        return next((folder for folder in folders if folder in self._output_folders), None)

    @cached_property
    def _outputs(self) -> set[str]:
        return set(self.outputs)

    @cached_property
    def _output_folders(self) -> set[str]:
        written = {f"{parent}/" for name in self.outputs for parent in parents(name)}
        return written.intersection(self.ignored_at_start)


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
    ignored: bool
    """It is not part of the work: Git ignores it, or it is installed, or it is Git's own."""


class Store:
    """One transaction on the file. Others wait for it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._sql = database.execute

    @staticmethod
    @contextmanager
    def open(folder: Path, *, writing: bool = True) -> Iterator[Store]:
        try:
            file = private_folder(folder) / FILE
            with closing(sqlite3.connect(file, timeout=600, isolation_level=None)) as database:
                _bring_up_to_date(database, folder)
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield Store(database)
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise Permanent(f"The workspace cannot be recorded in {folder}: {error}") from None

    def record(self) -> Record | None:
        row = self._sql("SELECT json FROM record").fetchone()
        return Record.model_validate(json.loads(row[0])) if row else None

    def changes(self) -> Changes:
        row = self._sql("SELECT json FROM changes").fetchone()
        return Changes.model_validate(json.loads(row[0])) if row else Changes()

    def save(self, what: Record | Changes) -> None:
        """Python's own JSON is used, as it carries file names that are not UTF-8."""
        table = "record" if isinstance(what, Record) else "changes"
        self._sql(f"REPLACE INTO {table} VALUES (0, ?)", [json.dumps(what.model_dump())])

    def latest(self, scanner: Scanner | None = None) -> Snapshot:
        """The scanner is told what is known, so that a new process need not read every file."""
        rows = self._sql("SELECT name, stamp, key FROM latest")
        stored = {os.fsdecode(name): (stamp, key) for name, stamp, key in rows}
        if scanner:
            scanner.known = stored | scanner.known
        return {name: key for name, (_, key) in stored.items()}

    def first(self, latest: Snapshot) -> Snapshot:
        """The snapshot at the goal's start."""
        start = {**latest, **{edit.name: edit.old for edit in reversed(self.edits())}}
        return {name: key for name, key in start.items() if key}

    def steps(self) -> list[Step]:
        return [Step(*row) for row in self._sql("SELECT * FROM steps ORDER BY id")]

    def add_step(self, kind: Kind, number: int = 0) -> int:
        return self._sql("INSERT INTO steps VALUES (NULL, ?, ?)", [kind, number]).lastrowid or 0

    def edits(self) -> list[Edit]:
        rows = self._sql("SELECT * FROM edits ORDER BY rowid")
        return [Edit(step, os.fsdecode(name), *rest) for step, name, *rest in rows]

    def add_edit(self, edit: Edit) -> None:
        row = edit._replace(name=os.fsencode(edit.name))  # type: ignore[arg-type]
        self._sql("INSERT INTO edits VALUES (?, ?, ?, ?, ?)", row)

    def forget_edits(self, name: str) -> None:
        self._sql("DELETE FROM edits WHERE name = ?", [os.fsencode(name)])

    def undos(self) -> int:
        """How many undos the thread has had, over all its goals."""
        return self._sql("SELECT max(number) FROM undone").fetchone()[0] or 0

    def undone(self, number: int) -> tuple[Path, dict[str, Keys]]:
        """The workspace of an undo, and the files that it set out to change."""
        rows = self._sql("SELECT * FROM undone WHERE number = ?", [number]).fetchall()
        files = {os.fsdecode(name): (old, new) for _, _, name, old, new in rows}
        return Path(os.fsdecode(rows[0][1]) if rows else ""), files

    def add_undo(self, number: int, workspace: Path, files: dict[str, Keys]) -> None:
        for name, keys in files.items():
            row = [number, bytes(workspace), os.fsencode(name), *keys]
            self._sql("INSERT INTO undone VALUES (?, ?, ?, ?, ?)", row)

    def follow(self, old: str, new: Path) -> None:
        """The workspace has been moved."""
        moved = [bytes(new), os.fsencode(old)]
        self._sql("UPDATE undone SET workspace = ? WHERE workspace = ?", moved)

    def counts(self) -> dict[Keys, tuple[int, int] | None]:
        """The lines added and removed, for each change that has been counted."""
        rows = self._sql("SELECT * FROM counts")
        return {(old, new): None if more is None else (more, less) for old, new, more, less in rows}

    def add_count(self, keys: Keys, lines: tuple[int, int] | None) -> None:
        self._sql("INSERT INTO counts VALUES (?, ?, ?, ?)", [*keys, *(lines or (None, None))])

    def update(self, folder: Path, scanner: Scanner, names: Iterable[str], now: Snapshot) -> None:
        """Bring these files of the latest snapshot up to `now`, and keep their content."""
        for name in names:
            if snapshots.is_read(key := now.get(name)) and not self.has(key):
                key, version = snapshots.read(f"{folder}/{name}")  # it may have changed again
                self.keep(version)
            if key:
                stamp, stamped = scanner.known.get(name, ("", ""))
                row = [os.fsencode(name), key, stamp if stamped == key else ""]
                self._sql("REPLACE INTO latest VALUES (?, ?, ?)", row)
                now[name] = key
            else:
                self._sql("DELETE FROM latest WHERE name = ?", [os.fsencode(name)])
                now.pop(name, None)

    def forget_the_past(self) -> None:
        """Keep only the latest snapshot, and what it takes to reverse each undo."""
        for table in ("steps", "edits", "counts"):
            self._sql(f"DELETE FROM {table}")
        needed = "SELECT key FROM latest UNION SELECT old FROM undone WHERE old IS NOT NULL"
        self._sql(f"DELETE FROM contents WHERE key NOT IN ({needed})")

    def keep(self, version: Version) -> None:
        if version.mode:
            packed = zlib.compress(version.content, 1, wbits=12)
            self._sql("INSERT OR IGNORE INTO contents VALUES (?, ?)", [version.key, packed])

    def has(self, key: str | None) -> bool:
        """Whether a file can be made to have this key."""
        found = self._sql("SELECT 1 FROM contents WHERE key = ?", [key]).fetchone()
        return bool(found) or key in (None, snapshots.FOLDER)

    def version(self, key: str | None) -> Version | None:
        """The file that has this key, or None if it was not kept."""
        if key in (None, snapshots.FOLDER):
            return Version()
        row = self._sql("SELECT content FROM contents WHERE key = ?", [key]).fetchone()
        return row and Version(int(str(key).partition("-")[0], 8), zlib.decompress(row[0]))


def _bring_up_to_date(database: sqlite3.Connection, folder: Path) -> None:
    """Make the tables, or add to those of release 0.2.0."""

    def is_current() -> bool:
        return bool(database.execute("PRAGMA user_version").fetchone()[0] >= _VERSION)

    if is_current():
        return
    database.executescript("PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE")
    if not is_current():
        for statement in _TABLES.split(";"):
            database.execute(statement)
        upgrades.fill_new_tables(database, folder)
        database.execute(f"PRAGMA user_version = {_VERSION}")
    database.execute("COMMIT")
    (folder / upgrades.CHANGES).unlink(missing_ok=True)
