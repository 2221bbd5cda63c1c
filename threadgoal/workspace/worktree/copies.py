"""Giving a worktree the files that Git ignores in the user's checkout, which tests may need."""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...local.home import write_private
from .. import git
from ..folders import is_secret, walk_with_caches
from ..snapshots import DRAFT, LARGEST_FILE, ROOM
from .worktree import Worktree

INCLUDE = ".worktreeinclude"
_COPIED = "copied.json"
# What an editable install builds beside the sources, and cannot be imported without.
_BUILT = re.compile(r"\.(so|dylib)$")
_TIES_ITS_FOLDER = re.compile(r"(?<=/)(CMakeCache\.txt|meson-private/.*)$")
_TIED = re.compile(r"(^|/)(\.pdm-python|CMakeCache\.txt)$")


@dataclass
class Choice:
    """Which of a checkout's ignored files a worktree gets, and which it does not."""

    copied: list[str] = field(default_factory=list)
    secret: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    tied: list[str] = field(default_factory=list)
    """Build folders that name the checkout, and so would build its sources."""


def choose(checkout: Path) -> Choice:
    """What `INCLUDE` lists is copied whatever it is. Of the rest, small files come first."""
    ignored, choice, room = git.Names(git.ignored(checkout)), Choice(), ROOM
    included = git.Names(git.matching(checkout, f"--exclude-from={INCLUDE}"))
    sizes = {}
    for name in walk_with_caches(checkout):
        if name in included and not name.endswith("/"):
            choice.copied.append(name)
        elif name in ignored and not (name.endswith("/") or "/.cache/" in f"/{name}"):
            with suppress(OSError):
                sizes[name] = (checkout / name).lstat().st_size
    folders = (name[: found.start()] for name in sizes if (found := _TIES_ITS_FOLDER.search(name)))
    choice.tied = sorted(set(folders))
    tied = git.Names([*choice.tied, *filter(_TIED.search, sizes)])
    for name in sorted((name for name in sizes if name not in tied), key=sizes.__getitem__):
        if is_secret(name):
            choice.secret.append(name)
        elif _BUILT.search(name) or sizes[name] <= min(LARGEST_FILE, room):
            choice.copied.append(name)
            room -= sizes[name]
        else:
            choice.too_large.append(name)
    return choice


def copy_once(worktree: Worktree) -> None:
    """No file of the worktree is replaced, and one that the goal deletes later stays deleted."""
    if (worktree.folder / _COPIED).exists():
        return
    checkout, stamps = Path(worktree.repository), {}
    for name in choose(checkout).copied:
        source, target = checkout / name, worktree.root / name
        if target.parent.resolve() != target.parent:
            continue
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            is_new = not os.path.lexists(target)
            if is_new:
                _copy(source, target, checkout)
            stamps[name] = stamp(target) if is_new else ""
    write_private(worktree.folder / _COPIED, json.dumps(stamps))


def _copy(source: Path, target: Path, checkout: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        meant = Path(os.path.normpath(source.parent / os.readlink(source)))
        inside = meant.is_relative_to(checkout)
        target.symlink_to(os.path.relpath(meant, source.parent) if inside else meant)
    elif source.is_dir():
        target.mkdir()
    elif source.is_file():
        shutil.copy2(source, target.with_name(DRAFT))
        target.with_name(DRAFT).replace(target)


def copied(worktree: Worktree) -> dict[str, str]:
    """The files that were copied, each with its `stamp` at that time."""
    with suppress(FileNotFoundError):
        return dict(json.loads((worktree.folder / _COPIED).read_bytes()))
    return {}


def stamp(path: Path) -> str:
    """What changes when a file is written."""
    about = path.lstat()
    return f"{about.st_size} {about.st_mtime_ns} {about.st_mode:o}"


def forget(worktree: Worktree) -> None:
    (worktree.folder / _COPIED).unlink(missing_ok=True)
