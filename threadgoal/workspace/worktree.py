"""A thread's own branch and folder, so that the user's checkout stays as it is."""

import re
import shlex
from pathlib import Path

from ..errors import Permanent, Refused
from ..local.checkout import PLAN, PREFIX, Checkout, git
from ..local.home import home, thread_path
from ..rules.text import digest

_NO_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|[^/]{80}")


class Worktree(Checkout):
    """It is planned when its goal is set, and created when the goal is about to start."""

    @classmethod
    def plan(cls, thread_id: str, source: Path, base: str = "HEAD") -> "Worktree":
        """`base` is a revision, or another thread's branch as it will be at `create()`."""
        source = source.resolve()
        if (known := cls.of(thread_id)) and known.start:
            if source.is_relative_to(known.repository) or source.is_relative_to(known.root):
                return known
            raise Refused(
                "not_allowed",
                f"Thread {thread_id} has a worktree of {known.repository}. Use another --thread.",
            )
        if not (top := git(source, "rev-parse", "--show-toplevel", check=False)):
            raise Refused("invalid", f"A worktree needs a Git repository, and {source} is in none.")
        if not base.startswith(PREFIX):
            asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{base}^{{commit}}")
            if not (commit := git(top, *asked, check=False)):
                lacks = "no commit yet. Make one first" if base == "HEAD" else f"no commit {base}"
                raise Refused("invalid", f"A worktree starts from a commit, and {top} has {lacks}.")
            base = commit
        planned = cls(thread_id, top, str(source.relative_to(top)), PREFIX + thread_id, base)
        planned._choose_branch()
        planned.save()
        return planned

    @classmethod
    def around(cls, folder: Path | None) -> "Worktree | None":
        """The worktree that a folder is in, or is a copy of."""
        runs = home() / "runs"
        if not (folder and runs in folder.parents):
            return None
        return cls.load(runs / folder.relative_to(runs).parts[0] / PLAN)

    @property
    def workspace(self) -> Path:
        return self.root / self.subfolder

    def _choose_branch(self) -> None:
        """An id that Git cannot take as a name, here or at all, is spelt plainly with a hash."""
        listed = git(self.repository, "for-each-ref", "--format=%(refname)", "refs/heads")
        taken = [ref.removeprefix("refs/heads/") for ref in listed.split("\n")]
        name = f"{self.branch}/".casefold()
        others = (f"{other}/".casefold() for other in taken if other != self.branch)
        if _NO_REF.search(self.branch) or any(
            name.startswith(other) or other.startswith(name) for other in others
        ):
            plain = re.sub(r"[^\w-]+", "-", self.thread_id).strip("-")[:40]
            self.branch = f"{PREFIX}{plain}-{digest(self.thread_id, 6)}"
        for branch in {self.branch, PREFIX.rstrip("/")}.intersection(taken):
            raise Refused(
                "not_allowed",
                f"Thread {self.thread_id} needs the branch {self.branch}, but the repository has "
                f"a branch {branch} that is not this thread's. Rename or delete that one.",
            )

    def create(self) -> None:
        """Make the branch and the folder, or whatever is missing of them."""
        from . import borrowing

        if not Path(self.repository, ".git").exists():
            raise Permanent(f"The repository {self.repository} is gone.")
        with self.lock():
            vars(self).update(vars(self.of(self.thread_id) or self))
            if not (self.ready and self.root.is_dir()):
                self._check_out()
            elif not (self.root / ".git").exists():
                git(self.repository, "worktree", "repair", check=False)
            self.workspace.mkdir(parents=True, exist_ok=True)
            borrowing.furnish(self)
            self.ready = True
            self.save()

    def _check_out(self) -> None:
        with self.lock(repository=True):
            if not self.start:
                self._choose_branch()
                self.start = self._resolve_base()
            self.ready = False
            self.save()
            self.unregister()
            if not self.tip():
                git(self.repository, "branch", "--no-track", self.branch, self.start)
            git(self.repository, "worktree", "add", "--no-checkout", str(self.root), self.branch)
        git(self.root, "reset", "--hard", "--quiet", "--no-recurse-submodules")

    def _resolve_base(self) -> str:
        """A thread that never started passes on its own base. A merged one may have no branch."""
        if not self.base.startswith(PREFIX):
            return self.base
        if tip := self.tip(self.base):
            return tip
        for other in filter(None, map(self.load, home().glob(f"runs/*/{PLAN}"))):
            named = self.base in (other.branch, PREFIX + other.thread_id)
            if named and other.repository == self.repository and other != self:
                if not other.start:
                    return other._resolve_base()  # noqa: SLF001
                if tip := other.tip():
                    return tip
        return git(self.repository, "rev-parse", "HEAD")

    def end_if_merged(self) -> None:
        """Make way for the thread's next goal, which would otherwise start from an old commit."""
        self.commit("Keep what was uncommitted")
        if not self.merge_command():
            self.remove()
            (thread_path(self.thread_id) / PLAN).unlink()

    def merge_command(self) -> str | None:
        """The shell command that brings the work into the user's checkout, if any is not there."""
        unmerged = ("rev-list", "-1", f"refs/heads/{self.branch}", "--not", "HEAD", str(self.start))
        if not (self.start and git(self.repository, *unmerged, "--", check=False)):
            return None
        there = [] if Path.cwd().is_relative_to(self.repository) else ["-C", self.repository]
        return shlex.join(["git", *there, "merge", self.branch])

    @staticmethod
    def has_uncommitted(source: Path, but: Path | None = None) -> bool:
        """Whether the user's checkout holds work that a worktree would lack."""
        top = git(source, "rev-parse", "--show-toplevel", check=False)
        inside = top and but and but.resolve().is_relative_to(top)
        which = [":/", f":(exclude,literal){but.resolve()}"] if but and inside else []
        return bool(git(source, "status", "--porcelain", "-uall", "--", *which, check=False))
