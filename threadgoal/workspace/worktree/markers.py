"""The marks of the conflicts that an agent is sent, which it removes as it resolves them.

Git marks only a conflict between lines. Of any other, such as in a binary or a deleted file, it
leaves one side in place, which would pass for resolved. So those are written down in a file.
"""

import re
from pathlib import PurePosixPath
from tempfile import TemporaryDirectory

from ..git import git, split
from .merges import Merged
from .worktree import Worktree

NOTE = "UNRESOLVED-CONFLICTS.txt"
_MARKER = re.compile(r"(?m)^\+(<{7,}|>{7,}) [0-9a-f]{40}")
_HOW = (
    "Some conflicts have no markers, and only one side's version is in place. Keep what both "
    f"sides meant, and then delete {NOTE}. If you cannot, call goal_blocked."
)


def has_markers(repository: str, start: str, end: str, *names: str) -> bool:
    words = ("--literal-pathspecs", "diff-tree", "-p", "-U0", "--text", start, end, "--", *names)
    return bool(_MARKER.search(git(repository, *words)))


def unresolved(repository: str, start: str, end: str) -> str | None:
    """What is left of a conflict in the changes between two commits, in a sentence."""
    new = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", start, end)
    if any(PurePosixPath(name).name == NOTE for name in split(git(repository, *new))):
        return f"The conflicts in {NOTE} are not resolved, as that file is still there."
    if has_markers(repository, start, end):
        return "Conflict markers, which begin with <<<<<<< and >>>>>>>, are still in its files."
    return None


def note_of(worktree: Worktree, merged: Merged, other: str) -> str:
    """Git's account of merging `other` into the branch, if markers do not show every conflict."""
    repository, own = worktree.repository, worktree.tip()
    marked = [has_markers(repository, other, merged.tree, name) for name in merged.conflicts]
    if merged.is_clean or (marked and all(marked)):
        return ""
    fields = git(repository, "merge-tree", "--stdin", "--messages", stdin=f"{own} {other}\n")
    # Each message follows its type, and only a message ends its line.
    said = "".join(re.findall(r"\0CONFLICT[^\0\n]*\0([^\0]*\n)", fields))
    said = said.replace(own, "your work").replace(other, f"the other work ({other[:12]})")
    return f"{_HOW}\n\n{said}"


def with_note(worktree: Worktree, tree: str, note: str) -> str:
    """The tree, with the note in the goal's own folder."""
    repository, name = worktree.repository, str(PurePosixPath(worktree.subfolder, NOTE))
    blob = git(repository, "hash-object", "-w", "--stdin", stdin=note)
    with TemporaryDirectory() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(repository, "read-tree", tree, env=env)
        git(repository, "update-index", "--add", "--cacheinfo", "100644", blob, name, env=env)
        return git(repository, "write-tree", env=env)
