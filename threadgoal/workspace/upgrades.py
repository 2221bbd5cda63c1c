"""Reading what earlier releases recorded of a workspace."""

import json
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from . import files, snapshots
from .folders import is_gits, parents
from .git import git, split
from .snapshots import Snapshot, Version

CHANGES = "changes.json"
_IGNORED = "ignored"  # how the key of an ignored file began in 0.2.0, which did not read those


def goal_ids(folder: Path) -> list[str]:
    """The goals that an earlier release kept this thread's folder for."""
    ids = [goal_id for goal_ids, _ in _saved_changes(folder) for goal_id in goal_ids]
    with suppress(FileNotFoundError):
        ids.append(json.loads((folder / "setup.json").read_bytes()).get("goal_id"))
    return list(filter(None, ids))


def _saved_changes(folder: Path) -> list[tuple[list[str], list[list[object]]]]:
    with suppress(FileNotFoundError):
        return list(json.loads((folder / CHANGES).read_bytes()))
    return []


def fill_new_tables(database: sqlite3.Connection, folder: Path) -> None:
    """In 0.2.0, an undo was only a step, and a goal's changes had a file of their own."""
    unread = f"(coalesce({{}}, '{_IGNORED}') LIKE '{_IGNORED}%')"
    database.execute(
        f"UPDATE edits SET ignored = {unread.format('old')} AND {unread.format('new')}"
    )
    for (record,) in database.execute("SELECT json FROM record").fetchall():
        fields = json.loads(record)
        database.execute(
            "INSERT INTO undone SELECT number, ?, name, old, new FROM edits "
            "JOIN steps ON step = id WHERE kind = 'undo'",
            [os.fsencode(fields["workspace"])],
        )
        undos = [row[0] for row in database.execute("SELECT id FROM steps WHERE kind = 'undo'")]
        if fields.get("open") in undos:  # it was killed, and what has changed since is not its own
            database.execute("UPDATE record SET json = ?", [json.dumps(fields | {"open": None})])
    for ids, rows in _saved_changes(folder)[:1]:
        changed = [dict(zip(("name", "added", "removed"), row, strict=True)) for row in rows]
        changes = {"goal_ids": ids, "files": changed, "untouched": not rows}
        database.execute("INSERT INTO changes VALUES (0, ?)", [json.dumps(changes)])


def newly_covered(folder: Path, last: Snapshot, now: Snapshot) -> list[str]:
    """The entries that differ from a snapshot of 0.2.0 only because that did not read them."""

    def is_untouched(name: str) -> bool:
        if name not in last:
            unseen = any(f"{p}/" in last or p.endswith(".cache") for p in parents(name))
            return unseen or is_gits(name) or now[name] == snapshots.FOLDER
        if not last[name].startswith(_IGNORED):
            return False
        about = (folder / name).lstat()
        return last[name] in (_IGNORED, f"{_IGNORED}-{about.st_size}-{about.st_mtime_ns}")

    return [name for name in now if is_untouched(name)]


def start_of_first_release(thread_folder: Path, workspace: Path) -> dict[str, Version]:
    """The files that have changed since the Git tree that 0.1.0 made at a goal's start, as then."""
    saved, top = thread_folder / "git", files.repository(workspace)
    if not ((saved / "start").exists() and (top / ".git").exists()):
        return {}
    start, prefix = (saved / "start").read_text(), workspace.relative_to(top)
    with TemporaryDirectory(prefix="threadgoal-") as scratch:
        env = {
            "GIT_INDEX_FILE": f"{scratch}/index",
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(saved / "objects"),
        }
        git(top, "read-tree", start, env=env)
        which = ("--modified", "--others", "--exclude-standard")
        names = split(git(workspace, "ls-files", "-z", *which, env=env))
        git(top, "checkout-index", "--all", f"--prefix={scratch}/start/", env=env)
        return {name: snapshots.read(Path(scratch, "start", prefix, name))[1] for name in names}
