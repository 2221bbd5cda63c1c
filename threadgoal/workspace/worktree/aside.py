"""Swapping some of a worktree's files for the time of a check, in a way that outlasts a kill.

The files that make way are moved to a folder beside the worktree, with a plan that names them.
"""

import itertools
import json
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...local.home import private_folder, write_private
from .. import snapshots
from ..folders import parents
from ..snapshots import Version
from . import packages
from .worktree import Worktree

LENT_AGAIN = Version(stat.S_IFDIR)
"""In place of a folder of installed packages, this gives a new stand-in for the user's."""


def _plan(worktree: Worktree) -> Path:
    return worktree.folder / "aside/plan.json"


def is_in_use(worktree: Worktree) -> bool:
    return _plan(worktree).exists()


@contextmanager
def swapped(
    worktree: Worktree, swaps: Mapping[str, Version], outputs: Collection[str]
) -> Iterator[None]:
    """`outputs` are the files that the check writes again, so no second version of them is kept."""
    root, plan = worktree.root, _plan(worktree)
    # A file or a link that stands where a swapped file's folder was has to make way too.
    folders = {parent for name in swaps for parent in parents(name)}
    in_the_way = {name: Version() for name in folders if _is_no_folder(root / name)}
    ordered = sorted({**in_the_way, **swaps}.items())
    discard(worktree)
    keys = [(name, version.key) for name, version in ordered]
    write_private(plan, json.dumps({"swaps": keys, "outputs": list(outputs)}))
    try:
        for number, (name, version) in enumerate(ordered):
            if os.path.lexists(root / name):
                (root / name).rename(plan.with_name(str(number)))
            if version == LENT_AGAIN:
                packages.lend(worktree)
            elif version.mode:
                snapshots.write(root / name, version)
        yield
    finally:
        put_back(worktree)


def put_back(worktree: Worktree) -> None:
    """If a swapped file has been written meanwhile, that version goes to the `kept` folder."""
    if not is_in_use(worktree):
        return
    root, plan = worktree.root, json.loads(_plan(worktree).read_bytes())
    outputs = set(plan["outputs"])
    for number, (name, key) in reversed(list(enumerate(plan["swaps"]))):
        path, saved = root / name, _plan(worktree).with_name(str(number))
        was_moved = os.path.lexists(saved)
        # The check may have put a link in the way, to have these files land somewhere else.
        if blocked := next((p for p in parents(name) if _is_no_folder(root / p)), None):
            if not was_moved:
                continue
            _keep(worktree, blocked)
        if key == LENT_AGAIN.key and was_moved and _is_folder(path):
            shutil.rmtree(path)
        elif key and snapshots.whole(path).key == key:
            path.unlink()
        path.with_name(snapshots.DRAFT).unlink(missing_ok=True)
        if was_moved:
            _move_back(worktree, saved, name, outputs)
    _plan(worktree).unlink()
    discard(worktree)


def discard(worktree: Worktree) -> None:
    shutil.rmtree(_plan(worktree).parent, ignore_errors=True)


def _move_back(worktree: Worktree, saved: Path, name: str, outputs: set[str]) -> None:
    path = worktree.root / name
    if _is_folder(path) and _is_folder(saved):
        for inner in os.listdir(saved):
            _move_back(worktree, saved / inner, f"{name}/{inner}", outputs)
        return
    if _is_folder(path) and not os.listdir(path):
        path.rmdir()
    elif _is_no_folder(path) and (name in outputs or _is_same(path, saved)):
        path.unlink()
    elif os.path.lexists(path):
        _keep(worktree, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    saved.rename(path)
    os.utime(path, follow_symlinks=False)  # or what was built meanwhile would seem newer


def _keep(worktree: Worktree, name: str) -> None:
    targets = (private_folder(worktree.kept) / f"{name}.{n}" for n in itertools.count(1))
    target = next(target for target in targets if not os.path.lexists(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    (worktree.root / name).rename(target)


def _is_same(one: Path, other: Path) -> bool:
    return snapshots.whole(one) == snapshots.whole(other)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not _is_folder(path)
