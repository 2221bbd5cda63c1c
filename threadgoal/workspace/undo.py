"""Taking back what a goal did to its workspace. Files that only others changed are left alone."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import Refused
from . import edits, snapshots
from .folders import is_behind_a_link, is_gits
from .history import History
from .snapshots import FOLDER, Version
from .store import Keys, Record, Store

BEFORE_UNDO = "before-undo-"


@dataclass(frozen=True)
class Undo:
    """What an undo would do."""

    to: str
    workspace: Path
    number: int
    files: dict[str, Keys]
    """Each file's key now, and the one that it gets."""
    shared: list[str]
    """Those of the files that somebody else has changed too, or may have after a kill."""
    uncovered: list[str]
    """What the goal changed, but cannot be put back."""

    @property
    def names(self) -> list[str]:
        return [name for name, keys in self.files.items() if set(keys) - {None, FOLDER}]

    @property
    def point(self) -> str:
        if self.to.startswith(BEFORE_UNDO):
            return f"before undo {self.to.removeprefix(BEFORE_UNDO)}"
        return f"after turn {self.to}" if int(self.to) else "at the goal's start"


def plan(history: History, to: str) -> Undo:
    """`to` is a turn's number, 0 for the start, or `BEFORE_UNDO` and an undo's number."""
    history.workspace.mend()
    with history.opened() as (store, record):
        return _plan(history, store, record, to)


def _plan(history: History, store: Store, record: Record, to: str) -> Undo:
    if history.workspace.folder.is_dir() or not to.startswith(BEFORE_UNDO):
        history.catch_up(store, record)
    folder, wanted, shared = _wanted(history, store, record, to)
    latest = store.latest() if folder == history.workspace.folder else {}
    keys = {name: (latest.get(name) or _key(folder, name), old) for name, old in wanted.items()}
    keys = {name: keys[name] for name in sorted(keys) if keys[name][0] != keys[name][1]}
    # A file whose present content cannot be kept stays, as that could not be undone in its turn.
    files = {
        name: (now, old)
        for name, (now, old) in keys.items()
        if store.has(old) and (store.has(now) or (snapshots.is_read(now) and name not in latest))
        if not is_gits(name) or to.startswith(BEFORE_UNDO) or _comes_or_goes(name, keys)
    }
    both = sorted(name for name in shared & files.keys() if FOLDER not in files[name])
    staying = map(edits.shown_name, keys.keys() - files.keys())
    uncovered = sorted({*staying, *store.changes().outside})
    return Undo(to, folder, store.undos() + 1, files, both, uncovered)


def _wanted(
    history: History, store: Store, record: Record, to: str
) -> tuple[Path, dict[str, str | None], set[str]]:
    """The folder, the key that each file had at that point, and the files that others changed."""
    folder, own = history.workspace.folder, edits.own_steps(store)
    undos = {f"{BEFORE_UNDO}{number}": number for number in range(1, store.undos() + 1)}
    wanted: dict[str, str | None] = {}
    shared = set()
    if to in undos:
        folder, undone = store.undone(undos[to])
        wanted = {name: old for name, (old, _) in undone.items()}
        steps = [step.id for step in store.steps() if step[1:] == ("undo", undos[to])]
        if not steps:  # it was an earlier goal's, so only the files that it changed go back
            return folder, wanted, {n for n in undone if _key(folder, n) != undone[n][1]}
        after = steps[0] - 1
    elif to.isdecimal():
        after = max(edits.steps_of_turn(store, int(to))) if int(to) else 0
    else:
        choices = ", ".join(["a turn's number", "0 for the start", *list(undos)[-3:]])
        raise Refused("invalid", f"Cannot go back to {to!r}. --to takes {choices}.")
    for edit in (edit for edit in store.edits() if edit.step > after):
        if edit.step in own:
            wanted.setdefault(edit.name, edit.old)
        if edit.name in wanted and (edit.step not in own or edit.step in record.unended):
            shared.add(edit.name)
    return folder, wanted, shared


def _key(folder: Path, name: str) -> str | None:
    """A folder that is not empty is no entry of a snapshot, and neither is what a link leads to."""
    if is_behind_a_link(folder, name):
        return None
    key = snapshots.read(folder / name)[0]
    return None if key == FOLDER and (name[-2:] != "/." or os.listdir(folder / name)) else key


def _comes_or_goes(name: str, keys: dict[str, Keys]) -> bool:
    """Whether the nested repository of this file is to be made or removed as a whole.

    One that is there before and after is left alone, as a part of its past would corrupt it.
    """
    repository = edits.shown_name(name)
    return repository == name or None in keys.get(f"{repository}HEAD", ())


def carry_out(history: History, undo: Undo) -> dict[str, str]:
    """Apply a plan, unless the files have changed since it was made."""
    with history.opened() as (store, record):
        if _plan(history, store, record, undo.to).files != undo.files:
            raise Refused("not_allowed", "The files changed meanwhile. Nothing was undone.")
    return apply(history, undo)


def apply(history: History, undo: Undo) -> dict[str, str]:
    """Returns why, for each file that could not be put back."""
    is_here = undo.workspace == history.workspace.folder
    # What the files hold now is on disk before any of them changes.
    with history.opened() as (store, record):
        for name in (name for name, (now, _) in undo.files.items() if not store.has(now)):
            store.keep(snapshots.read(undo.workspace / name)[1])
        store.add_undo(undo.number, undo.workspace, undo.files)
        if is_here:
            store.add_step("undo", undo.number)
            record.open, record.undoing = None, undo.number
    failed = {}
    with history.opened() as (store, record):
        # What goes is removed first, as it may stand where a folder was.
        for name, (now, key) in sorted(undo.files.items(), key=lambda item: bool(item[1][1])):
            try:
                _put_back(undo.workspace, name, now, key, store.version(key) or Version())
            except OSError as error:
                failed[name] = error.strerror or str(error)
        if is_here:
            history.catch_up(store, record)
            record.undoing = None
    return failed


def _put_back(root: Path, name: str, now: str | None, key: str | None, version: Version) -> None:
    path, folder = root / name, root / os.path.dirname(name)
    if folder.resolve() != folder:
        raise OSError("Its folder is now a link")
    if snapshots.read(path)[0] not in (now, None, FOLDER):
        raise OSError("It has changed since the last snapshot")
    if key == FOLDER:
        path.mkdir(parents=True, exist_ok=True)
    elif key:
        snapshots.write(path, version)
    else:
        if path != folder:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it stops at the first folder that holds something
            while folder != root:
                folder.rmdir()
                folder = folder.parent
