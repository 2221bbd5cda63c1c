"""A stand-in for a user's folder in which some files are different. The folder is not changed."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from ..local.home import home
from . import snapshots
from .folders import DISPOSABLE, is_installed, parents
from .snapshots import LARGEST_FILE, Version


@dataclass
class Shadow:
    """A folder that stands in for the workspace."""

    folder: Path
    borrowed: list[str] = field(default_factory=list)
    """The entries that a sandbox has to mount from the workspace."""


@contextmanager
def shadow(
    workspace: Path, scratch: Path, swaps: Mapping[str, Version], *, mounted: bool
) -> Iterator[Shadow]:
    """A sandbox can mount each folder that has no swap in it, so those are not copied for it."""
    for stale in scratch.glob("restored-*"):  # left by a worker that was killed
        shutil.rmtree(stale, ignore_errors=True)
    with TemporaryDirectory(prefix="restored-", dir=scratch, ignore_cleanup_errors=True) as top:
        made = Shadow(Path(top, workspace.name))
        made.folder.mkdir()
        _fill(made, workspace, swaps, mounted)
        for name, version in swaps.items():
            if version.mode:
                snapshots.write(made.folder / name, version)
        yield made


def _fill(made: Shadow, workspace: Path, swaps: Mapping[str, Version], mounted: bool) -> None:
    on_the_way = {parent for name in swaps for parent in parents(name)}
    holding = {
        parent for name, version in swaps.items() if version.mode for parent in parents(name)
    }
    waiting, ours = [""], str(home())
    while waiting:
        prefix = waiting.pop()
        for entry in os.scandir(workspace / prefix):
            name, about = prefix + entry.name, entry.stat(follow_symlinks=False)
            target, is_folder = f"{made.folder}/{name}", stat.S_ISDIR(about.st_mode)
            if name in swaps or entry.name in DISPOSABLE or entry.path == ours:
                continue
            if is_folder and (name in on_the_way or not (mounted or _is_bulky(entry))):
                os.mkdir(target)
                waiting.append(f"{name}/")
            elif name in holding:
                continue  # a file or a link now stands where the swapped file's folder was
            elif entry.is_symlink() or (entry.is_file() and about.st_size <= LARGEST_FILE):
                shutil.copy2(entry.path, target, follow_symlinks=False)
            elif mounted:
                made.borrowed.append(name)
            else:
                os.symlink(entry.path, target)


def _is_bulky(folder: os.DirEntry[str]) -> bool:
    if not os.access(folder, os.R_OK):
        return True
    return folder.name == ".git" or is_installed(folder.path, os.listdir(folder))
