"""Taking back what a goal did to its workspace. Files that only others changed are left alone."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import Refused
from . import snapshots
from .history import History, own_steps, steps_of_turn
from .snapshots import FOLDER
from .store import Record, Store

BEFORE_UNDO = "before-undo-"


@dataclass(frozen=True)
class Undo:
    """What an undo would do."""

    to: str
    workspace: Path
    number: int
    files: dict[str, tuple[str | None, str | None]]
    """Each file's key now, and the one that it gets."""
    shared: list[str]
    """Those of the files that somebody else has changed too, or may have after a kill."""
    uncovered: list[str]
    """What the goal changed, but the snapshots do not hold."""

    @property
    def names(self) -> list[str]:
        return [name for name, keys in self.files.items() if FOLDER not in keys]

    @property
    def point(self) -> str:
        if self.to.startswith(BEFORE_UNDO):
            return f"before undo {self.to.removeprefix(BEFORE_UNDO)}"
        return f"after turn {self.to}" if int(self.to) else "at the goal's start"


def plan(history: History, to: str) -> Undo:
    """`to` is a turn's number, 0 for the start, or `BEFORE_UNDO` and an undo's number."""
    with history.reading() as (store, record):
        return _plan(history, store, record, to)


def _plan(history: History, store: Store, record: Record, to: str) -> Undo:
    undos = {f"{BEFORE_UNDO}{s.number}": s.id for s in store.steps() if s.kind == "undo"}
    if to in undos:
        after = undos[to] - 1
    elif to.isdecimal():
        after = max(steps_of_turn(store, int(to))) if int(to) else 0
    else:
        choices = ", ".join(["a turn's number", "0 for the start", *list(undos)[-3:]])
        raise Refused("invalid", f"Cannot go back to {to!r}. --to takes {choices}.")
    now, own = history.catch_up(store, record), own_steps(store)
    wanted: dict[str, str | None] = {}
    shared = set()
    for edit in (edit for edit in store.edits() if edit.step > after):
        if edit.step in own:
            wanted.setdefault(edit.name, edit.old)
        if edit.name in wanted and (edit.step not in own or edit.step in record.unended):
            shared.add(edit.name)
    keys = {name: (now.get(name), old) for name, old in wanted.items() if now.get(name) != old}
    # A file whose present content is not kept stays, as that could not be undone in its turn.
    files = {
        name: keys[name]
        for name in sorted(keys)
        if all(key in (None, FOLDER) or store.has(str(key)) for key in keys[name])
    }
    both = sorted(name for name in shared & files.keys() if FOLDER not in files[name])
    uncovered = sorted(keys.keys() - files.keys())
    return Undo(to, Path(record.workspace), len(undos) + 1, files, both, uncovered)


def carry_out(history: History, undo: Undo) -> dict[str, str]:
    """Returns why, for each file that could not be put back. Closing the history is left to do."""
    with history.reading() as (store, record):
        if _plan(history, store, record, undo.to).files != undo.files:
            raise Refused("not_allowed", "The files changed meanwhile. Nothing was undone.")
        record.open = store.add_step("undo", undo.number)
        store.save(record)
    failed = {}
    with history.reading() as (store, _):
        # What goes is removed first, as it may stand where a folder was.
        for name, (now, key) in sorted(undo.files.items(), key=lambda item: bool(item[1][1])):
            try:
                _put_back(undo.workspace, name, now, key, store)
            except OSError as error:
                failed[name] = error.strerror or str(error)
    return failed


def _put_back(workspace: Path, name: str, now: str | None, key: str | None, store: Store) -> None:
    path, folder = workspace / name, workspace / os.path.dirname(name)
    if folder.resolve() != folder:
        raise OSError("Its folder is now a link")
    if snapshots.read(path)[0] not in (now, None, FOLDER):
        raise OSError("It has changed since the last snapshot")
    if key == FOLDER:
        folder.mkdir(parents=True, exist_ok=True)
    elif key:
        place(path, key, store.content(key) or b"")
    else:
        if path != folder:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it stops at the first folder that holds something
            while folder != workspace:
                folder.rmdir()
                folder = folder.parent


def place(path: Path, key: str, content: bytes) -> None:
    """Write a kept file in one step, and never through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".threadgoal-{os.getpid()}")
    try:
        if stat.S_ISLNK(mode := snapshots.mode(key)):
            draft.symlink_to(os.fsdecode(content))
        else:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(content)
            draft.chmod(stat.S_IMODE(mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
