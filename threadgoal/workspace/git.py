"""Running Git, with no hook and no setting of the caller's repository."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import Permanent
from ..local import programs
from ..rules.text import headline

_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "threadgoal"), ("EMAIL", "threadgoal@localhost"))
}
# A Git hook or alias that starts threadgoal sets these, for the user's own checkout.
ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def git(
    folder: Path | str,
    *words: str,
    stdin: str | bytes = "",
    check: bool = True,
    env: Mapping[str, str] = {},
) -> str:
    """What Git prints, less the last line end. Without `check`, that is empty if it fails."""
    inherited = {name: value for name, value in os.environ.items() if name not in ELSEWHERE}
    try:
        ran = subprocess.run(
            [
                programs.find("git") or "/usr/bin/git",
                "--no-optional-locks",
                *_NO_HOOKS,
                "-C",
                str(folder),
                *words,
            ],
            input=os.fsencode(stdin),
            capture_output=True,
            env={**inherited, **_IDENTITY, **env},
            start_new_session=True,  # so that Ctrl-C does not leave a step half done
        )
    except FileNotFoundError:
        if not check:
            return ""
        raise Permanent("Worktrees and diffs need Git, which is not installed.") from None
    if ran.returncode and check:
        raise Permanent(f"Git failed in {folder}: {headline(os.fsdecode(ran.stderr), 600)}")
    return "" if ran.returncode else os.fsdecode(ran.stdout).removesuffix("\n")


def split(listing: str) -> list[str]:
    """The entries that Git printed with -z."""
    return listing.split("\0")[:-1]


def joined(names: Iterable[str]) -> str:
    """Names for Git to read with -z."""
    return "".join(f"{name}\0" for name in names)


def tracked(folder: Path) -> list[str]:
    """The files in Git's index. There are none outside a repository."""
    return split(git(folder, "ls-files", "-z", "--cached", check=False))


def matching(folder: Path, patterns: str) -> list[str]:
    """The untracked files that these patterns match. A whole folder comes as "its/name/"."""
    words = ("ls-files", "-z", "--others", "--ignored", "--directory", patterns)
    return split(git(folder, *words, check=False))


def ignored(folder: Path) -> list[str]:
    """What Git ignores, in the folder and in its submodules."""
    names = matching(folder, "--exclude-standard")
    for path in submodules(folder):
        names += [f"{path}/{name}" for name in ignored(folder / path)]
    return names


def submodules(folder: Path) -> list[str]:
    """The submodules that are checked out directly in this repository."""
    if not (folder / ".gitmodules").is_file():
        return []
    entries = split(git(folder, "ls-files", "-z", "--stage", check=False))
    paths = (entry.partition("\t")[2] for entry in entries if entry.startswith("160000"))
    return [path for path in paths if (folder / path / ".git").exists()]


class Names:
    """A set of paths, in which "a/folder/" stands for everything in it too."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._folders = {"": "./" in self._names}

    def __contains__(self, name: object) -> bool:
        return name in self._names or self._covers(str(name).rpartition("/")[0])

    def _covers(self, folder: str) -> bool:
        if folder not in self._folders:
            parent = folder.rpartition("/")[0]
            self._folders[folder] = f"{folder}/" in self._names or self._covers(parent)
        return self._folders[folder]
