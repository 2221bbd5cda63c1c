"""The differences between versions of files, as Git works them out in a scratch repository."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .git import git, split
from .snapshots import Version

# No setting of the user's may change what a patch says.
_PLAIN = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
}
_DIFF = ("diff-tree", "-r", "--no-renames", "old", "new")


class Difference(NamedTuple):
    """Two versions of one file."""

    name: str
    old: Version
    new: Version


def patch(differences: Sequence[Difference], *, binary: bool = True, context: int = 3) -> bytes:
    """What `git apply` takes. Without `binary`, a binary file is only said to differ."""
    options = ["--patch", f"--unified={context}", *["--binary"] * binary]
    texts = []
    for batch in _batches(differences):
        with _compared(batch) as scratch:
            texts.append(git(scratch, *_DIFF, *options, env=_PLAIN))
    return os.fsencode("".join(f"{text}\n" for text in texts if text))


def count(pairs: Sequence[tuple[Version, Version]]) -> list[tuple[int, int] | None]:
    """The lines added and removed in each pair of versions, or None if it is binary."""
    numbered = [Difference(str(number), *pair) for number, pair in enumerate(pairs)]
    counts: list[tuple[int, int] | None] = [(0, 0)] * len(pairs)
    with _compared(numbered) as scratch:
        for row in split(git(scratch, *_DIFF, "--numstat", "-z", env=_PLAIN)):
            added, removed, number = row.split("\t")
            counts[int(number)] = None if added == "-" else (int(added), int(removed))
    return counts


def _batches(differences: Sequence[Difference]) -> list[list[Difference]]:
    """A tree has each name once, so a file's second difference goes in a second batch."""
    batches: dict[int, list[Difference]] = {}
    seen: dict[str, int] = {}
    for difference in differences:
        seen[difference.name] = seen.get(difference.name, 0) + 1
        batches.setdefault(seen[difference.name], []).append(difference)
    return list(batches.values())


@contextmanager
def _compared(differences: Sequence[Difference]) -> Iterator[str]:
    """A repository with the old versions on the branch "old", and the new on "new"."""
    stream = []
    for side in ("old", "new"):
        stream.append(f"commit refs/heads/{side}\ncommitter - <> 0 +0000\ndata 0\n".encode())
        for difference in differences:
            if (version := getattr(difference, side)).mode:
                name = b"".join(b"\\%03o" % byte for byte in os.fsencode(difference.name))
                head = b'M %o inline "%s"\n' % (git_mode(version.mode), name)
                stream += [head, b"data %d\n" % len(version.content), version.content, b"\n"]
    with TemporaryDirectory(prefix="threadgoal-") as scratch:
        git(scratch, "init", "--bare", "--template=", env=_PLAIN)
        fast = ("-c", "pack.compression=0", "-c", "fastimport.unpackLimit=0")
        git(scratch, *fast, "fast-import", "--depth=0", stdin=b"".join(stream), env=_PLAIN)
        yield scratch


def git_mode(mode: int) -> int:
    """Git knows only links, programs and plain files."""
    if stat.S_ISLNK(mode):
        return stat.S_IFLNK
    return mode and (0o100755 if mode & stat.S_IXUSR else 0o100644)
