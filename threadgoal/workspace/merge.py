"""Putting goals' branches together away from the user's checkout, and then moving their branch.

Until `Merge.deliver`, all that changes is a worktree of the merge's own. So a merge that is killed
leaves nothing to repair, and the next one begins again from the user's branch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import Permanent, Refused
from ..local.home import home, private_folder
from ..rules.text import digest, inert, listed
from .git import git, split
from .history import History
from .new_start import move_start
from .runners import Report
from .workspace import Workspace
from .worktree import Worktree, making, markers
from .worktree.merges import Merged, commit_of, merge_each
from .worktree.worktree import PREFIX


class Merge:
    """The work that has passed so far, on top of the branch that the user's checkout is on."""

    def __init__(self, repository: str) -> None:
        self.repository = repository
        self.branch = self._checked_out()
        if not self.branch:
            raise Refused("not_allowed", f"{repository} is on no branch. Check out one first.")
        self.start = self.head = git(repository, "rev-parse", "HEAD")
        folder = home() / "merging" / digest(repository)
        name = f"merging-{folder.name[:6]}"
        self._own = Worktree(folder, name, repository, ".", PREFIX + name, self.start, self.start)

    def _checked_out(self) -> str:
        ref = git(self.repository, "symbolic-ref", "--quiet", "HEAD", check=False)
        return ref.removeprefix("refs/heads/")

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """A repository has one merge at a time."""
        try:
            lock = FileLock(private_folder(self._own.folder) / "lock", timeout=0).acquire()
        except Timeout:
            raise Refused(
                "not_allowed", f"Another merge is running in {self.repository}."
            ) from None
        with lock:
            self._clear_away()
            try:
                yield
            finally:
                self._clear_away()

    def _clear_away(self) -> None:
        self._own.reload()
        with self._own.lock(repository=True):
            making.clear_away(self._own)
        git(self.repository, "update-ref", "-d", f"refs/heads/{self._own.branch}")

    def require_room(self, tips: list[str]) -> None:
        """Refuse before anything is spent if one of these would change an uncommitted file."""
        status = ("status", "--porcelain", "-z", "-uall", "--no-renames")
        if not (dirty := {entry[3:] for entry in split(git(self.repository, *status))}):
            return
        names = ("diff", "--name-only", "--no-renames", "-z")
        changed = (n for tip in tips for n in split(git(self.repository, *names, f"HEAD...{tip}")))
        if both := sorted(dirty.intersection(changed)):
            cause = "Nothing was merged. Commit or stash your changes to these files first:"
            raise Refused("not_allowed", listed(cause, both))

    def add(self, tip: str) -> Merged:
        """What the work so far and this commit come to. Nothing is changed."""
        return merge_each(self.repository, [(self.head, tip)])[0]

    def adds_nothing(self, merged: Merged) -> bool:
        return merged.tree == git(self.repository, "rev-parse", f"{self.head}^{{tree}}")

    def commit(self, merged: Merged, tip: str, title: str) -> str:
        return commit_of(self.repository, merged.tree, f"Merge: {inert(title)}", self.head, tip)

    def lacks(self, worktree: Worktree) -> list[str]:
        """The threads whose unmerged work this one's branch began with, and would bring along."""

        def commits(start: str | None, end: str | None) -> set[str]:
            return set(git(self.repository, "rev-list", f"{start}..{end}", "--").split())

        if not (beneath := commits(self.head, worktree.start)):
            return []
        waiting = (each for each in worktree.others() if each.start and each.has_work_to_merge())
        return sorted(one.thread_id for one in waiting if beneath & commits(one.start, one.tip()))

    def check_out(self, commit: str) -> None:
        """Have the merge's worktree be as this commit is, for the checks to run in."""
        if not self._own.ready:
            self._own.start = commit
            self._own.save()
            making.create(self._own)
            return
        repo = self._own.linked()
        repo.git("reset", "--hard", "--quiet", "--no-recurse-submodules", commit)
        repo.git("clean", "--force", "-d", "--quiet")
        _move_submodules(self._own)

    def workspace(self, subfolder: str) -> Workspace:
        return Workspace(self._own.root / subfolder, self._own)

    def bring_into(self, history: History, counts: dict[str, Report]) -> str:
        """Merge the work so far into a goal's worktree, with markers where the two conflict.

        `counts` are what its check reports on that work. Returns the note on other conflicts.
        """
        worktree = history.workspace.worktree
        assert worktree
        making.create(worktree)
        with history.opened() as (store, record):
            history.catch_up(store, record)
        history.workspace.commit("Keep what was uncommitted")
        (merged,) = merge_each(self.repository, [(tip := worktree.tip(), self.head)])
        note = markers.note_of(worktree, merged, self.head)
        tree = markers.with_note(worktree, merged.tree, note) if note else merged.tree
        both = commit_of(self.repository, tree, f"Merge {self.branch}", tip, self.head)
        worktree.linked().git("reset", "--hard", "--quiet", "--no-recurse-submodules", both)
        _move_submodules(worktree)
        worktree.start, worktree.has_others_work = self.head, True
        worktree.save()
        move_start(history, counts)
        return note

    def deliver(self) -> None:
        """Move the user's branch, in one step of Git's that overwrites no uncommitted file."""
        if (self._checked_out(), git(self.repository, "rev-parse", "HEAD")) != (
            self.branch,
            self.start,
        ):
            cause = f"Nothing was merged, as your checkout is no longer where {self.branch} was."
            raise Refused("not_allowed", f"{cause} Merge again.")
        carefully = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash")
        try:
            git(self.repository, "merge", "--quiet", *carefully, self.head)
        except Permanent as error:
            raise Permanent(f"Nothing was merged. {error}") from None


def _move_submodules(worktree: Worktree) -> None:
    """Put each at the commit that the folder around it names."""
    for name in worktree.submodules:
        outer = max((each for each in ("", *worktree.submodules) if _holds(each, name)), key=len)
        inner = f"HEAD:{Path(name).relative_to(outer)}"
        if commit := worktree.linked(outer).git("rev-parse", "--verify", inner, check=False):
            worktree.linked(name).git("checkout", "--quiet", "--detach", commit)


def _holds(outer: str, name: str) -> bool:
    return Path(outer) in Path(name).parents
