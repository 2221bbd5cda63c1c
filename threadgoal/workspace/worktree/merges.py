"""Merging commits with no folder, so that no checkout is touched."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ...errors import Permanent
from ..git import git


class Merged(NamedTuple):
    """The files of two commits together. Those that conflict have Git's markers in them."""

    tree: str
    is_clean: bool
    conflicts: list[str]


def merge_each(
    repository: Path | str, pairs: Iterable[tuple[str, str]], env: Mapping[str, str] = {}
) -> list[Merged]:
    """One Git process does them all."""
    asked = "".join(f"{ours} {theirs}\n" for ours, theirs in pairs)
    words = ("merge-tree", "--stdin", "--name-only", "--no-messages")
    try:
        fields = iter(git(repository, *words, stdin=asked, env=env).split("\0") if asked else ())
    except Permanent as error:
        if "unknown option" in str(error) or "usage:" in str(error):
            raise Permanent("Merging needs Git 2.39 or later.") from None
        raise
    return [
        Merged(next(fields), status == "1", [*takewhile(bool, fields)])
        for status in takewhile(bool, fields)
    ]


def commit_of(repository: Path | str, tree: str, message: str, *parents: str) -> str:
    options = [word for parent in parents for word in ("-p", parent)]
    return git(repository, "commit-tree", "--no-gpg-sign", *options, tree, stdin=f"{message}\n")


def has_all(repository: Path | str, tip: str) -> bool:
    """Whether HEAD has all the work that leads to `tip`, even if it was squashed or rebased."""
    if (base := git(repository, "merge-base", "HEAD", tip, check=False)) in ("", tip):
        return bool(base)
    ours, theirs, first = git(
        repository, "rev-parse", *(f"{commit}^{{tree}}" for commit in ("HEAD", tip, base))
    ).split()
    try:
        (merged,) = merge_each(repository, [("HEAD", tip)])
    except Permanent:
        return False
    if merged.is_clean:
        return merged.tree == ours and theirs != first
    # The same lines may have changed again since. Git can still find a commit with this patch.
    squashed = commit_of(repository, theirs, "Squashed", base)
    return git(repository, "cherry", "HEAD", squashed, base, check=False).startswith("-")
