"""Swapping some of a worktree's files for the time of a check, in a way that outlasts a kill.

The files that make way are moved to a folder beside the worktree, with a plan that names them.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ...local.home import write_private
from .. import snapshots
from ..folders import parents
from ..snapshots import Version
from .worktree import Worktree


def _plan(worktree: Worktree) -> Path:
    return worktree.folder / "aside/plan.json"


def is_in_use(worktree: Worktree) -> bool:
    return _plan(worktree).exists()


@contextmanager
def swapped(worktree: Worktree, swaps: Mapping[str, Version]) -> Iterator[None]:
    root, plan = worktree.root, _plan(worktree)
    # A file or a link that stands where a swapped file's folder was has to make way too.
    folders = {parent for name in swaps for parent in parents(name)}
    ordered = sorted(
        ({n: Version() for n in folders if _is_no_folder(root / n)} | dict(swaps)).items()
    )
    discard(worktree)
    write_private(plan, json.dumps([(name, version.key) for name, version in ordered]))
    try:
        for number, (name, version) in enumerate(ordered):
            if os.path.lexists(root / name):
                (root / name).rename(plan.with_name(str(number)))
            if version.mode:
                snapshots.write(root / name, version)
    except OSError:
        put_back(worktree, after_kill=True)
        raise
    try:
        yield
    finally:
        put_back(worktree, after_kill=False)


def put_back(worktree: Worktree, *, after_kill: bool) -> None:
    """After a kill, a person may have edited the files, so one that has changed since stays."""
    if not is_in_use(worktree):
        return
    root, plan = worktree.root, _plan(worktree)
    for number, (name, key) in reversed(list(enumerate(json.loads(plan.read_bytes())))):
        path, saved = root / name, plan.with_name(str(number))
        # The check may have put a link in the way, to have these files land somewhere else.
        blocked = next((root / p for p in parents(name) if _is_no_folder(root / p)), None)
        if blocked and not os.path.lexists(saved):
            continue
        if blocked:
            blocked.unlink()
        if not after_kill or (key and _key(path) == key):
            _remove(path)
        _remove(path.with_name(snapshots.DRAFT))
        if os.path.lexists(saved):
            _move_back(saved, path)
    plan.unlink()
    discard(worktree)


def discard(worktree: Worktree) -> None:
    shutil.rmtree(_plan(worktree).parent, ignore_errors=True)


def _move_back(saved: Path, path: Path) -> None:
    """Whatever is at the path already stays."""
    if _is_folder(path) and _is_folder(saved):
        for inner in list(saved.iterdir()):
            _move_back(inner, path / inner.name)
        return
    with suppress(OSError):
        path.rmdir()
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        saved.rename(path)
        os.utime(path, follow_symlinks=False)  # or what was built meanwhile would seem newer


def _key(path: Path) -> str | None:
    is_large = path.is_file() and path.stat().st_size > snapshots.LARGEST_FILE
    return (
        Version(path.stat().st_mode, path.read_bytes()).key if is_large else snapshots.read(path)[0]
    )


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not _is_folder(path)
