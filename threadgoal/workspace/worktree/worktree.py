"""What is saved of a thread's worktree, and what Git says of its branch."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ...local.home import home, private_folder, write_private
from ...rules.text import digest
from .. import files
from ..git import git
from .linked import Linked
from .merges import has_all

if TYPE_CHECKING:
    from filelock import BaseFileLock

PLAN = "worktree.json"
PREFIX = "threadgoal/"


@dataclass
class Worktree:
    """It is planned when its goal is set, and created when the goal is about to start."""

    folder: Path
    """The thread's folder, which holds the worktree."""
    thread_id: str
    repository: str
    """The top folder of the user's own checkout."""
    subfolder: str
    branch: str
    base: str
    start: str | None = None
    """The commit that the branch starts at. Once this is set, the branch is this thread's."""
    ready: bool = False
    """The folder is complete, and may hold work."""
    made_at: int = 0
    """A file that has not changed since this time, in nanoseconds, is as Git checked it out."""
    submodules: list[str] = field(default_factory=list)
    moved_from: list[str] = field(default_factory=list)
    """Where the user's checkout was before, oldest first."""
    environment: str | None = None
    """The virtual environment that Poetry or Pipenv keeps for the checkout."""
    held_back: str | None = None
    """A Git tree that differs from the branch only by what a passing check left behind."""
    has_others_work: bool = False
    """A merge has brought other work into the branch, and `start` is now that work's commit."""

    @staticmethod
    def of(thread_folder: Path) -> Worktree | None:
        if worktree := Worktree.load(thread_folder):
            worktree.follow_checkout()
        return worktree

    @staticmethod
    def load(thread_folder: Path) -> Worktree | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return Worktree(thread_folder, **json.loads((thread_folder / PLAN).read_bytes()))
        return None

    @staticmethod
    def all_of(checkout: Path) -> list[Worktree]:
        """The threads' worktrees that a repository knows of."""
        pointers = checkout.glob(".git/worktrees/*/gitdir")
        roots = (Path(os.fsdecode(pointer.read_bytes())).parent for pointer in pointers)
        found = (Worktree.of(root.parent.parent) for root in roots if home() in root.parents)
        return [each for each in found if each and each.repository == str(checkout)]

    def others(self) -> list[Worktree]:
        """The other threads' worktrees of the same checkout."""
        plans = (Worktree.load(plan.parent) for plan in self.folder.parent.glob(f"*/{PLAN}"))
        return [
            other
            for other in plans
            if other and other.folder != self.folder
            if self.repository in (other.repository, *other.moved_from)
        ]

    def save(self) -> None:
        fields = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_private(self.folder / PLAN, json.dumps(fields))

    def reload(self) -> None:
        """Another process may have changed it."""
        vars(self).update(vars(Worktree.of(self.folder) or self))

    @property
    def root(self) -> Path:
        """The worktree's top folder. It has the repository's name, which some tools go by."""
        return self.folder / "worktree" / Path([*self.moved_from, self.repository][0]).name

    @property
    def kept(self) -> Path:
        """Where its files go that would otherwise be lost. That folder outlives the thread."""
        return home() / "kept" / f"{self.root.name}-{self.folder.name}-{self.made_at:x}"

    def linked(self, submodule: str = "") -> Linked:
        return Linked(Path(self.repository, submodule), self.root / submodule)

    def lock(self, *, repository: bool = False) -> BaseFileLock:
        """For this worktree, or for adding and removing any, which Git cannot do two at a time."""
        from filelock import FileLock

        if repository:
            return FileLock(private_folder(home() / "locks") / digest(self.repository))
        return FileLock(self.folder / "worktree.lock")

    def tip(self, branch: str | None = None) -> str:
        """The branch's commit, or "" if there is no such branch."""
        ref = f"refs/heads/{branch or self.branch}"
        return git(self.repository, "rev-parse", "--verify", "--quiet", ref, check=False)

    def is_in_checkout(self) -> bool:
        """Whether Git shows that the user's checkout is on a branch that has all this work."""
        is_on_a_branch = git(self.repository, "symbolic-ref", "--quiet", "HEAD", check=False)
        return bool(is_on_a_branch and (tip := self.tip())) and has_all(self.repository, tip)

    def is_merged(self) -> bool:
        if not self.start:
            return was_merged(self.folder)
        return self.tip() not in ("", self.start) and self.is_in_checkout()

    def note_if_merged(self) -> bool:
        """Before the branch goes. The note outlives the thread, so that its item stays done."""
        if merged := self.is_merged():
            write_private(_merge_note(self.folder), "")
            self.base, self.has_others_work = "HEAD", False
        return merged

    def was_merged_before(self, other: Worktree) -> bool:
        """Whether it is known to have been merged before the other's work began."""
        note = _merge_note(self.folder)
        return not self.start and note.exists() and note.stat().st_mtime_ns < other.made_at

    def has_work_to_merge(self) -> bool:
        return self.tip() not in ("", self.start) and not self.is_in_checkout()

    def moved(self, path: Path) -> Path:
        """Where a path is now, if it was in the checkout before that was moved."""
        for old in self.moved_from:
            if path.is_relative_to(old):
                return self.repository / path.relative_to(old)
        return path

    def follow_checkout(self) -> None:
        """If the checkout has been moved, look for it in the current folder and beside the old."""
        if Path(self.repository, ".git").exists() or not (found := self._moved_checkout()):
            return
        self.moved_from.append(self.repository)
        self.repository = str(found)
        for repo in map(self.linked, ("", *self.submodules)):
            if repo.root.is_dir() and repo.find_git_dir():
                repo.repair()
        self.save()

    def _moved_checkout(self) -> Path | None:
        if not self.root.is_dir():  # Git knows nothing of it yet, but may know of another thread
            begun = (Worktree.of(other.folder) for other in self.others() if other.root.is_dir())
            places = {Path(other.repository) for other in begun if other} - {Path(self.repository)}
            return places.pop() if len(places) == 1 else None
        here = files.repository(Path.cwd().resolve())
        beside = [git.parent for git in Path(self.repository).parent.glob("*/.git") if git.is_dir()]
        for places in ({here} if home() not in here.parents else set(), set(beside)):
            found = [place for place in places if _has_worktree(place, self.root)]
            if len(found) == 1:
                return found[0]
        return None


def was_merged(thread_folder: Path) -> bool:
    """Whether a branch of this thread was removed because the user's branch had its work."""
    return _merge_note(thread_folder).exists()


def _merge_note(thread_folder: Path) -> Path:
    return home() / "merged" / thread_folder.name


def _has_worktree(checkout: Path, root: Path) -> bool:
    is_repository = git(checkout, "rev-parse", "--git-dir", check=False)
    return bool(is_repository and Linked(checkout, root).find_git_dir())
