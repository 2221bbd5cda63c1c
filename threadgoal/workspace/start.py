"""A workspace as it was when its goal began, kept so that the work can be compared with it."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import Permanent
from ..local.home import private_folder, thread_folder, write_private
from ..rules.goal import Goal
from ..rules.text import KB, clip, digest
from . import files, goalposts, snapshots
from .goalposts import TEST, Goalposts
from .snapshots import Copies, Snapshot

MOST_FILES = 500_000
# Of the installed packages, these are watched: what loads by itself, and the test runners.
_SELF_LOADING = re.compile(r"\.pth$|/(site|user)customize\b")
_RUNNERS = re.compile(r"/(\.?bin|_?pytest\w*|pluggy|@?(jest|vitest)[\w-]*|mocha|chai|expect)/")


@dataclass
class Record:
    """What is stored beside the copies."""

    goal_id: str
    workspace: str
    named: list[str]
    files: Snapshot
    installed: Snapshot
    """The watched files of virtual environments and node_modules, which are not copied."""


@dataclass(frozen=True)
class Moved:
    """The files that a check rests on and that differ from the start."""

    names: list[str]
    restorable: bool
    diff: str
    """For a person to read. It differs whenever the changes do."""


class Start:
    """The record for one goal. A goal that the model sets shares that of the one before it."""

    def __init__(self, goal: Goal, workspace: Path, protect: Sequence[str] = ()) -> None:
        self._goal, self._workspace, self._protect = goal, workspace, protect
        self._id = goal.inherits or goal.goal_id
        self._copies = Copies(thread_folder(goal.thread_id) / "start")
        self._file = self._copies.folder / "record.json"

    def _load(self) -> Record | None:
        record = Record(**json.loads(self._file.read_text())) if self._file.exists() else None
        ours = record and (record.goal_id, record.workspace) == (self._id, str(self._workspace))
        return record if ours else None

    def record(self, command: str = "") -> None:
        """Take note of the workspace, unless that is done. Another command adds what it names."""
        files.require_present(self._workspace)
        named = goalposts.named_by(command, self._workspace, self._goal.objective)
        try:
            if not (record := self._load()):
                shutil.rmtree(self._copies.folder, ignore_errors=True)
                private_folder(self._copies.folder)
                found, installed = self._look(Goalposts(list(named), self._protect))
                self._copies.keep(self._workspace, found)
                record = Record(self._id, str(self._workspace), [], found, installed)
            record.named = sorted({*record.named, *named})
            write_private(self._file, json.dumps(vars(record)))
        except OSError as error:
            raise Permanent(f"The workspace cannot be recorded before the work: {error}") from None

    def _look(self, posts: Goalposts, *, installed: bool = True) -> tuple[Snapshot, Snapshot]:
        """The goalposts come first, ignored or not, so that there is room for their copies."""
        workspace, names = self._workspace, list(islice(files.walk(self._workspace), MOST_FILES))
        if len(names) == MOST_FILES:
            raise Permanent(f"{workspace} has over {MOST_FILES:,} files, too many to compare.")
        first = [name for name in names if name in posts and not name.endswith("/")]
        packages = (
            folder + name
            for folder in names
            if installed and folder.endswith("/")
            for name in files.walk(workspace / folder, into_environments=True)
        )
        watched = (name for name in packages if _RUNNERS.search(name) or _SELF_LOADING.search(name))
        found = snapshots.snapshot(
            workspace, dict.fromkeys([*first, *sorted(files.files(workspace))])
        )
        return found, snapshots.snapshot(workspace, watched)

    def summary(self) -> str:
        if not (record := self._load()):
            return "What changed is unknown, as the goal's start was not recorded."
        now, _ = self._look(Goalposts(record.named, self._protect), installed=False)
        now |= snapshots.snapshot(self._workspace, record.files.keys() - now.keys())
        return snapshots.summary(self._workspace, record.files, now, self._copies)

    def moved(self) -> Moved | None:
        if not (record := self._load()):
            lost = (
                "The record of the goal's start is lost, so the tests cannot be compared with it."
            )
            return Moved([], False, lost)
        posts, workspace = Goalposts(record.named, self._protect), self._workspace
        now, installed = self._look(posts)
        now |= snapshots.snapshot(workspace, record.files.keys() - now.keys())
        names = [name for name in snapshots.changed(record.files, now) if name in posts]
        # In a project with no tests, new ones weaken nothing, and may be all that the check runs.
        had_tests = any(TEST.search(name) for name in record.files)
        names = [
            name
            for name in names
            if (had_tests or name in record.files or name in record.named)
            and not self._only_dependencies(name, record)
        ]
        tampered = [
            name
            for name in snapshots.changed(record.installed, installed)
            if name in record.installed or _SELF_LOADING.search(name)
        ]
        # pytest passes over a folder that looks like an environment.
        hidden = tuple(f"{folder}/" for folder in files.environments(workspace))
        tampered += [name for name in record.files if name.startswith(hidden) and name in posts]
        if not (names or tampered):
            return None
        kept = all(self._copies.has(record.files[name]) for name in names if name in record.files)
        keys = [(now | installed).get(name) for name in names + tampered]
        lines = [line for name in names[:20] for line in self._diff(name, record)]
        lines += [f"{name} has changed." for name in (names[20:] + tampered)[:20]]
        diff = clip("\n".join(lines), 3 * KB)
        return Moved(names + tampered, kept and not tampered, f"{diff}\n#{digest(str(keys))}")

    def _only_dependencies(self, name: str, record: Record) -> bool:
        old = self._copies.folder / record.files.get(name, "none")
        return goalposts.only_dependencies_differ(name, old, self._workspace / name)

    def _diff(self, name: str, record: Record) -> list[str]:
        diff = None
        if not files.is_secret(name):
            diff = self._copies.diff(self._workspace, name, record.files.get(name))
        return diff or [f"{name} has changed."]

    @contextmanager
    def restored(self, names: list[str], *, sandboxed: bool) -> Iterator[Path]:
        """A copy of the workspace with these files as they were. The workspace is not touched."""
        record, workspace = self._load(), self._workspace
        assert record
        for stale in self._copies.folder.glob("restored-*"):  # left by a worker that was killed
            shutil.rmtree(stale, ignore_errors=True)
        with TemporaryDirectory(
            prefix="restored-", dir=self._copies.folder, ignore_cleanup_errors=True
        ) as folder:
            copy = Path(folder, workspace.name)
            sources = {
                name: workspace / name for name in files.walk(workspace) if name not in names
            }
            sources |= {
                n: self._copies.folder / record.files[n] for n in names if n in record.files
            }
            for name, source in sources.items():
                if not name.endswith(".git/config"):
                    _place(source, copy / name, link=not sandboxed)
            if not sandboxed and (workspace / ".git").is_dir():
                (copy / ".git").symlink_to(workspace / ".git")
            yield copy


def _place(source: Path, target: Path, *, link: bool) -> None:
    """Copy a file. What is too large for that is linked, or left for a sandbox to mount."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or (
        source.is_file() and source.stat().st_size <= snapshots.LARGEST_COPY
    ):
        shutil.copy2(source, target, follow_symlinks=False)
    elif link:
        target.symlink_to(source)
    elif source.is_dir():
        target.mkdir()
    else:
        target.touch()
