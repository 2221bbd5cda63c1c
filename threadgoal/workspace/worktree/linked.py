"""A folder that Git links to a checkout of the user's, with `git worktree`."""

import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...errors import Permanent
from ..git import ELSEWHERE, git, split

GITLINK = "160000"


@dataclass
class Linked:
    """A worktree of the project, or of one of its submodules."""

    source: Path
    root: Path

    @cached_property
    def common_dir(self) -> Path:
        """The Git folder that the checkout and its worktrees share."""
        return (self.source / git(self.source, "rev-parse", "--git-common-dir")).resolve()

    def find_git_dir(self) -> Path | None:
        """The model can rewrite the .git file in the folder, so the repository is asked."""
        if (self.source / ".git").exists():
            for pointer in self.common_dir.glob("worktrees/*/gitdir"):
                named = pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")
                if os.path.normpath(named) == str(self.root / ".git"):
                    return pointer.parent
        return None

    @cached_property
    def git_dir(self) -> Path:
        if not (found := self.find_git_dir()):
            raise Permanent(
                f"The repository {self.source} is gone, or no longer has the worktree {self.root}. "
                "If you have moved the project, run the command again in its new folder."
            )
        return found

    @cached_property
    def _filters(self) -> list[str]:
        """Options that run each clean and smudge filter from the user's checkout.

        Its script or key may be only there, and the model can change a script in the worktree.
        Git LFS knows about worktrees, and looks at the file that it is told of.
        """
        asked = ("config", "-z", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$")
        entries = (entry.partition("\n") for entry in split(git(self.source, *asked, check=False)))
        folder = shlex.quote(str(self.source)).replace("%", "%%")
        there = f"cd {folder} || exit; unset {' '.join(ELSEWHERE)};"
        return [
            word
            for name, _, command in entries
            if command and not name.startswith("filter.lfs.")
            for word in ("-c", f"{name}={there} {command}")
        ]

    def git(
        self, *words: str, stdin: str = "", check: bool = True, env: Mapping[str, str] = {}
    ) -> str:
        here = (f"--git-dir={self.git_dir}", "--work-tree=.", "-c", "core.ignoreStat=false")
        return git(self.root, *here, *self._filters, *words, stdin=stdin, check=check, env=env)

    def head(self) -> str:
        return self.git("rev-parse", "--verify", "--quiet", "HEAD", check=False)

    def tree(self, commit: str) -> dict[str, str]:
        """A commit's files. The value is a submodule's commit, and is empty for any other."""
        entries = (row.split("\t", 1) for row in split(git(self.source, "ls-tree", "-rz", commit)))
        return {name: about.split()[2] if about[:6] == GITLINK else "" for about, name in entries}

    def add(self, *what: str) -> None:
        """Have the repository note the folder, with this branch or commit, and no files yet."""
        git(self.source, "worktree", "add", "--no-checkout", str(self.root), *what)

    def fill(self) -> None:
        self.git("reset", "--hard", "--quiet", "--no-recurse-submodules")

    def repair(self) -> None:
        """Point the folder's .git file at the repository again."""
        pointer, wanted = self.root / ".git", b"gitdir: %s\n" % bytes(self.git_dir)
        if not (pointer.is_file() and pointer.read_bytes() == wanted):
            pointer.unlink(missing_ok=True)
            pointer.write_bytes(wanted)

    def remove(self) -> None:
        """Remove the folder, and the repository's note of it. Other worktrees' notes stay."""
        shutil.rmtree(self.root, ignore_errors=True)
        if git_dir := self.find_git_dir():
            shutil.rmtree(git_dir)
        vars(self).pop("git_dir", None)
