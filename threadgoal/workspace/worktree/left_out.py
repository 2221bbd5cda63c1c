"""How a worktree differs from a clone of its branch that has the user's ignored files."""

import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from ...local.home import home
from ..folders import parents, walk_with_caches
from ..git import joined
from ..patches import git_mode
from ..snapshots import Version, whole
from . import copies
from .worktree import Worktree


@dataclass
class LeftOut:
    """What the commit leaves out. Installed packages are not looked at."""

    files: list[str] = field(default_factory=list)
    line_ends: list[str] = field(default_factory=list)
    """The committed files that a clone would get with other line ends."""
    outputs: set[str] = field(default_factory=set)
    """The files that the check itself writes, once they have been taken out of `files`."""
    swaps: dict[str, Version] = field(default_factory=dict)
    """What to put in place of each file or folder, so that the worktree is as the commit is."""


def find(worktree: Worktree) -> LeftOut:
    root, copied = worktree.root, copies.copied(worktree)
    committed: set[str] = set()
    swaps = dict(_differing(worktree, "", worktree.tip(), committed))
    line_ends = {name for name, cloned in swaps.items() if _only_line_ends(root / name, cloned)}
    for name in copied.keys() - committed:
        original = Path(worktree.repository, name)
        if not name.endswith("/.") and not _is_copy(root / name, copied[name], original):
            swaps[name] = whole(original)
    present = list(walk_with_caches(root))
    installed = (name.rstrip("/") for name in present if name.endswith("/"))
    staying = {*committed, *copied, *installed, worktree.subfolder}
    folders = {name.rpartition("/")[0] for name in staying}
    needed = staying | folders | {parent for name in folders for parent in parents(name)}
    extra = [name for name in present if name.removesuffix("/.").rstrip("/") not in staying]
    files = sorted(
        [*swaps.keys() - line_ends, *(name for name in extra if not name.endswith("/."))]
    )
    for name in extra:  # a folder with nothing of the commit in it goes as a whole
        paths = (*parents(name), name)
        if not (outermost := next(p for p in paths if p not in needed or p == name)).endswith("/."):
            swaps[outermost] = Version()
    return LeftOut(files, sorted(line_ends), swaps=swaps)


def _differing(
    worktree: Worktree, submodule: str, commit: str, committed: set[str]
) -> Iterator[tuple[str, Version]]:
    """The committed files that a clone would have otherwise, as through a filter or line ends.

    Every name in the commit and in its submodules is added to `committed`.
    """
    repo, prefix = worktree.linked(submodule), f"{submodule}/".removeprefix("/")
    tree = repo.tree(commit)
    committed.update(prefix + name for name in tree)
    for name, inner in tree.items():
        if inner and prefix + name in worktree.submodules and (repo.root / name).is_dir():
            yield from _differing(worktree, prefix + name, inner, committed)
    # In a sparse checkout, a file may be missing by design.
    is_sparse = repo.git("config", "--bool", "core.sparseCheckout", check=False) == "true"
    times = {name: _changed_at(f"{repo.root}/{name}") for name, inner in tree.items() if not inner}
    there = [name for name, at in times.items() if at or not is_sparse]
    touched = [name for name in there if not 0 < times[name] < worktree.made_at]
    if any(os.path.basename(name) == ".gitattributes" for name in touched):
        touched = there
    with TemporaryDirectory(prefix="clone-", dir=worktree.folder) as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        repo.git("-c", "core.sparseCheckout=false", "read-tree", commit, env=env)
        words = ("checkout-index", f"--prefix={scratch}/files/", "-z", "--stdin")
        repo.git(*words, stdin=joined(touched), env=env)
        for name in touched:
            if _leads_into_data(repo.root / name, worktree.root):
                yield prefix + name, Version()
            elif not _is_same(repo.root / name, cloned := Path(scratch, "files", name)):
                yield prefix + name, whole(cloned)


def _leads_into_data(path: Path, root: Path) -> bool:
    """Whether this is a link that works only as long as the worktree is where it is."""
    if not path.is_symlink():
        return False
    target = Path(os.path.normpath(path.parent / (written := path.readlink())))
    is_portable = target.is_relative_to(root) and not written.is_absolute()
    return target.is_relative_to(home()) and not is_portable


def _only_line_ends(path: Path, cloned: Version) -> bool:
    here = whole(path)
    is_same = here.content.replace(b"\r\n", b"\n") == cloned.content.replace(b"\r\n", b"\n")
    return is_same and git_mode(here.mode) == git_mode(cloned.mode)


def _changed_at(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0


def _is_copy(path: Path, stamp: str, original: Path) -> bool:
    return (os.path.lexists(path) and copies.stamp(path) == stamp) or _is_same(path, original)


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink() or not (one.is_file() and other.is_file()):
        return whole(one) == whole(other)
    filecmp.clear_cache()
    same_mode = git_mode(one.stat().st_mode) == git_mode(other.stat().st_mode)
    return same_mode and filecmp.cmp(one, other, shallow=False)
