"""Git's own folders as a sandbox shows them.

Commands can read the history, and have an index of their own, so `git restore` works. The objects
and the branches are read-only, so a commit or a stash fails at once, and is not lost later.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..git import git, tracked
from . import tool_settings
from .layout import Layout

_SETTINGS = ("config", "config.worktree")


def show(layout: Layout, own: Path, common: Path) -> None:
    """`common` holds the history. A linked worktree has its index in `own`, another folder."""
    for folder in dict.fromkeys([common, own]):
        stand_in = layout.blank(folder)
        for entry in os.scandir(folder):
            path = Path(entry.path)
            if entry.is_symlink():  # it is not followed here, as the model may have made it
                (stand_in / entry.name).symlink_to(os.readlink(path))
            elif entry.name in _SETTINGS:
                layout.write(path, tool_settings.of_git(path))
            elif entry.name == "lfs":  # it writes there even to compare a file
                layout.overlay(path)
            elif entry.is_dir() and entry.name not in ("hooks", "worktrees"):
                layout.mount("--ro-bind", path)
            elif entry.is_file() and not entry.name.endswith(".lock"):
                with suppress(FileNotFoundError):
                    layout.write(path, path)
    for parent, folders, names in os.walk(own / "modules"):
        if "HEAD" in names:
            folders[:] = {"modules"}.intersection(folders)
            clean_settings(layout, Path(parent))


@cache
def hooks(root: Path) -> list[Path]:
    """The folder of Git's hooks, if the project has it among files that no diff shows."""
    chosen = git(root, "config", "--local", "--path", "core.hooksPath", check=False)
    folder = (root / chosen).resolve()
    is_here = chosen and root in folder.parents and folder.is_dir()
    return [folder] if is_here and not tracked(folder) else []


def show_read_only(layout: Layout, folder: Path) -> None:
    """For a submodule, or a repository inside the project's."""
    layout.mount("--ro-bind", folder)
    clean_settings(layout, folder)


def clean_settings(layout: Layout, folder: Path) -> None:
    for file in (folder / name for name in _SETTINGS):
        if file.is_file() and file.resolve() == file:
            layout.write(file, tool_settings.of_git(file))


def locate(root: Path) -> tuple[Path, Path] | None:
    """The two folders of the user's checkout, which may be a linked worktree or a submodule.

    The model can leave a .git file in a folder that had none, so the other end has to agree.
    """
    if (pointer := root / ".git").is_symlink() or not pointer.exists():
        return None
    if pointer.is_dir():
        return pointer, pointer
    with suppress(OSError):
        own = _named_in(pointer)
        if any(own.is_relative_to(above / ".git/modules") for above in root.parents):
            return own, own
        if _named_in(own / "gitdir") == pointer and not own.is_relative_to(root):
            return own, _named_in(own / "commondir")
    return None


def _named_in(file: Path) -> Path:
    named = os.fsdecode(file.read_bytes()).removeprefix("gitdir:").strip()
    return (file.parent / named).resolve()
