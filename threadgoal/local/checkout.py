"""A Git worktree in a thread's folder, and the commits on its branch."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..errors import Permanent
from ..rules.text import digest, encodable, headline
from .folders import TEST_KEY, is_secret, work
from .home import home, private_folder, thread_path, write_private

if TYPE_CHECKING:
    from filelock import BaseFileLock

PLAN = "worktree.json"
PREFIX = "threadgoal/"
_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "threadgoal"), ("EMAIL", "threadgoal@localhost"))
}
# A Git hook or alias that starts threadgoal sets these, for the user's own checkout.
ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def git(folder: Path | str, *words: str, stdin: str = "", check: bool = True) -> str:
    """What Git prints. Without `check`, that is empty if it fails."""
    env = {name: value for name, value in os.environ.items() if name not in ELSEWHERE}
    try:
        ran = subprocess.run(
            ["git", "--no-optional-locks", *_NO_HOOKS, "-C", str(folder), *words],
            input=os.fsencode(stdin),
            capture_output=True,
            env=env | _IDENTITY,
            start_new_session=True,  # so that Ctrl-C does not leave a step half done
        )
    except FileNotFoundError:
        raise Permanent("A worktree needs Git, which is not installed.") from None
    if ran.returncode and check:
        raise Permanent(f"Git failed in {folder}: {headline(os.fsdecode(ran.stderr), 400)}")
    return "" if ran.returncode else os.fsdecode(ran.stdout).removesuffix("\n")


@dataclass
class Checkout:
    """What is saved of a thread's worktree."""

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

    @classmethod
    def of(cls, thread_id: str) -> Self | None:
        return cls.load(thread_path(thread_id) / PLAN)

    @classmethod
    def load(cls, file: Path) -> Self | None:
        try:
            return cls(**json.loads(file.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def save(self) -> None:
        write_private(thread_path(self.thread_id) / PLAN, json.dumps(vars(self)))

    @property
    def root(self) -> Path:
        """The worktree's top folder. It has the repository's name, which some tools go by."""
        return thread_path(self.thread_id) / "worktree" / Path(self.repository).name

    def lock(self, *, repository: bool = False) -> "BaseFileLock":
        """For this worktree, or for adding and removing any, which Git cannot do two at a time."""
        from filelock import FileLock

        if repository:
            return FileLock(private_folder(home() / "locks") / digest(self.repository))
        return FileLock(thread_path(self.thread_id) / "worktree.lock")

    def tip(self, branch: str | None = None) -> str:
        """The branch's commit, or "" if there is no such branch."""
        ref = f"refs/heads/{branch or self.branch}"
        return git(self.repository, "rev-parse", "--verify", "--quiet", ref, check=False)

    def _git(self, *words: str, stdin: str = "", check: bool = True) -> str:
        # Named outright, or without its .git file Git would find some repository further up.
        return git(self.root, "--git-dir=.git", "--work-tree=.", *words, stdin=stdin, check=check)

    def commit(self, message: str) -> None:
        """Put the work on the branch, if any is new. An agent may have committed, or switched."""
        if not (self.ready and self.root.is_dir()):
            return
        with self.lock():
            ref = f"refs/heads/{self.branch}"
            head = self._git("rev-parse", "--verify", "--quiet", "HEAD", check=False)
            if not (heads := [commit for commit in (head, self.tip()) if commit]):
                heads = [str(self.start)]
            # An agent that was cut off in the middle of a Git command leaves its lock behind.
            Path(self.root, self._git("rev-parse", "--git-path", "index.lock")).unlink(True)
            self._git("reset", "--quiet", heads[0], "--")  # it may have staged what must stay out
            names = "".join(f"{name}\0" for name in self._uncommitted())
            self._git(
                "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=names
            )
            tree = self._git("write-tree")
            parents = self._git("merge-base", "--independent", *heads).split()
            if parents[1:] or tree != self._git("rev-parse", f"{parents[0]}^{{tree}}"):
                options = [word for parent in parents for word in ("-p", parent)]
                text = encodable(message).replace("\0", "").strip() + "\n"
                parents = [self._git("commit-tree", "--no-gpg-sign", *options, tree, stdin=text)]
            self._git("update-ref", ref, parents[0])
            self._git("symbolic-ref", "HEAD", ref)

    def _uncommitted(self) -> list[str]:
        modified = self._git("ls-files", "-z", "--modified").split("\0")[:-1]
        others = set(self._git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])
        nested = tuple(name for name in others if name.endswith("/"))  # repositories of their own
        found = work(self.root) if others else ()
        new = [name for name in found if name in others or name.startswith(nested)]
        return [
            name
            for name in (*modified, *new)
            if not is_secret(name) or TEST_KEY.search(name) or not (self.root / name).exists()
        ]

    def unregister(self) -> None:
        """Remove the folder, and the repository's note of it. Other worktrees' notes stay."""
        shutil.rmtree(self.root, ignore_errors=True)
        git(self.repository, "worktree", "remove", "-f", "-f", str(self.root), check=False)

    def remove(self) -> None:
        """The branch goes too, unless it has commits that no branch of the user's has."""
        if not (self.start and Path(self.repository, ".git").exists()):
            return
        try:
            self.commit("Keep what was uncommitted when the thread was deleted")
        except Permanent as error:
            raise Permanent(f"{self.root} is kept, as it may hold work. {error}") from None
        with self.lock(repository=True):
            self.unregister()
        if tip := self.tip():
            theirs = ("--not", self.start, f"--exclude={PREFIX}*", "--branches")
            if not git(self.repository, "rev-list", "-1", tip, *theirs, "--"):
                git(self.repository, "branch", "-D", self.branch, check=False)
