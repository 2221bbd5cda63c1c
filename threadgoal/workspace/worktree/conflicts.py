"""Which of the branches that wait to be merged conflict with each other."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from tempfile import TemporaryDirectory

from ...errors import Permanent
from ..git import git, split
from .merges import merge_each
from .worktree import Worktree

YOURS = "your branch"


def conflicts(worktrees: Iterable[Worktree]) -> dict[str, dict[str, list[str]]]:
    """For each thread, the threads that it conflicts with, or `YOURS`, and in which files."""
    by_repository = defaultdict(list)
    for worktree in worktrees:
        by_repository[worktree.repository].append(worktree)
    found: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for repository, group in by_repository.items():
        with suppress(Permanent):  # an old Git cannot tell, and `merge` then says so
            for (one, other), files in _in_repository(repository, group).items():
                found[one][other] = found[other][one] = files
    return found


def _in_repository(repository: str, group: list[Worktree]) -> dict[tuple[str, str], list[str]]:
    """Only branches that change the same file are tried together."""
    refs = {each.thread_id: f"refs/heads/{each.branch}" for each in group}
    pairs, by_file = {(name, YOURS) for name in refs}, defaultdict(list)
    for name, ref in refs.items():
        words = ("diff", "--name-only", "--no-renames", "-z", f"HEAD...{ref}", "--")
        for file in split(git(repository, *words)):
            by_file[file].append(name)
    for names in {tuple(names) for names in by_file.values()}:
        pairs.update(combinations(names, 2))
    objects = git(repository, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    with TemporaryDirectory() as scratch:  # for the merged files, which nobody needs
        env = {
            "GIT_OBJECT_DIRECTORY": scratch,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": json.dumps(objects, ensure_ascii=False),
        }
        ordered = sorted(pairs)
        merged = merge_each(repository, ((refs[a], refs.get(b, "HEAD")) for a, b in ordered), env)
    tried = zip(ordered, merged, strict=True)
    return {pair: result.conflicts for pair, result in tried if not result.is_clean}
