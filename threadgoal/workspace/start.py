"""The files that a check rests on, compared with the snapshot at the goal's start."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ..local.folders import is_secret, walk
from ..rules.goal import Goal
from ..rules.text import KB, clip, digest
from . import files, goalposts, patches, snapshots
from .goalposts import TEST, Goalposts
from .history import PYTEST, SELF_LOADING, History, is_of, watched
from .snapshots import FOLDER, LARGEST_FILE, Snapshot
from .store import Store
from .undo import place

_LOST = "The record of the goal's start is lost, so the tests cannot be compared with it."


@dataclass(frozen=True)
class Moved:
    """The files that a check rests on and that differ from the start."""

    names: list[str]
    restorable: bool
    diff: str
    """For a person to read. It differs whenever the changes do."""


class Start:
    """The start of one goal. A goal that the model sets shares that of the one before it."""

    def __init__(self, goal: Goal, workspace: Path, protect: Sequence[str] = ()) -> None:
        self._goal, self._workspace, self._protect = goal, workspace, protect
        self._history = History(goal.thread_id)

    def record(self, command: str) -> None:
        """Take note of the workspace, unless that is done. Another command adds what it names."""
        files.require_present(self._workspace)
        named = goalposts.named_by(command, self._workspace, self._goal.objective)
        self._history.start(self._workspace, self._goal, named, self._protect)

    def moved(self) -> Moved | None:
        workspace = self._workspace
        with Store.open(self._history.file) as store:
            record = store.record()
            # A start that no check asked for was taken in place of a lost one, after some work.
            if not (record and is_of(record, workspace, self._goal)) or record.named is None:
                return Moved([], False, _LOST)
            posts, first = Goalposts(record.named, self._protect), store.first(workspace)
            now = snapshots.look(workspace, first, posts)
            installed = watched(workspace, now)
            # pytest passes over a folder that looks like an environment.
            hidden = tuple(name for name in now if name.endswith("/"))
            first, now = _only_files(first), _only_files(now)
            # In a project with no tests, new ones weaken nothing, and may be all that there is.
            had_tests = any(TEST.search(name) for name in first)
            names = [
                name
                for name in snapshots.changed(first, now)
                if name in posts
                and (had_tests or name in first or name in record.named)
                and not self._only_dependencies(name, store.content(first.get(name)))
            ]
            tampered = [
                name
                for name in snapshots.changed(record.installed, installed)
                if SELF_LOADING.search(name)
                or name in record.installed
                # In a worktree's environment, a new pytest would hide the one that it borrows.
                or PYTEST.sub("/bin/pytest", name) in record.installed
            ]
            tampered += [name for name in first if name.startswith(hidden) and name in posts]
            if not (names or tampered):
                return None
            kept = all(store.has(first[name]) for name in names if name in first)
            lines = [self._diff(name, store.content(first.get(name))) for name in names[:20]]
        keys = list(map((now | installed).get, names + tampered))
        lines += [f"{name} has changed." for name in (names[20:] + tampered)[:20]]
        diff = clip("\n".join(lines), 3 * KB)
        return Moved(names + tampered, kept and not tampered, f"{diff}\n#{digest(str(keys))}")

    def _only_dependencies(self, name: str, old: bytes | None) -> bool:
        key, new = snapshots.read(self._workspace / name)
        return bool(old and key and goalposts.only_dependencies_differ(name, old, new))

    def _diff(self, name: str, old: bytes | None) -> str:
        key, new = snapshots.read(self._workspace / name)
        unread = key and key.startswith(snapshots.UNREAD)
        if old is None or old == new or unread or is_secret(name) or patches.is_binary(old, new):
            return f"{name} has changed."
        hunks = b"".join(patches.hunks(old, new, 1)).decode(errors="replace").rstrip("\n")
        return f"--- {name}\n+++ {name}\n{hunks}"

    @contextmanager
    def restored(self, names: list[str], *, sandboxed: bool) -> Iterator[Path]:
        """A copy of the workspace with these files as they were. The workspace is not touched."""
        workspace, ours, moved = self._workspace, self._history.file.parent, set(names)
        for stale in ours.glob("restored-*"):  # left by a worker that was killed
            shutil.rmtree(stale, ignore_errors=True)
        with TemporaryDirectory(prefix="restored-", dir=ours, ignore_cleanup_errors=True) as folder:
            (copy := Path(folder, workspace.name)).mkdir()
            with Store.open(self._history.file) as store:
                for name, key in store.first(workspace).items():
                    if name in moved:
                        place(copy / name, key, store.content(key) or b"")
            rest = [n.rstrip("/") for n in walk(workspace) if not n.endswith(".git/config")]
            rest = [name for name in rest if name not in moved]
            for parent in {os.path.dirname(name) for name in rest}:
                (copy / parent).mkdir(parents=True, exist_ok=True)
            for name in rest:
                _copy(f"{workspace}/{name}", f"{copy}/{name}", link=not sandboxed)
            if not sandboxed and (workspace / ".git").is_dir():
                (copy / ".git").symlink_to(workspace / ".git")
            yield copy


def _only_files(snapshot: Snapshot) -> Snapshot:
    return {name: key for name, key in snapshot.items() if key != FOLDER and name[-1] != "/"}


def _copy(source: str, target: str, *, link: bool) -> None:
    """Copy a file. What is too large for that is linked, or left for a sandbox to mount."""
    about = os.lstat(source)
    if stat.S_ISLNK(about.st_mode) or (
        stat.S_ISREG(about.st_mode) and about.st_size <= LARGEST_FILE
    ):
        shutil.copy2(source, target, follow_symlinks=False)
    elif link:
        os.symlink(source, target)
    elif stat.S_ISDIR(about.st_mode):
        os.makedirs(target, exist_ok=True)
    else:
        Path(target).touch()
