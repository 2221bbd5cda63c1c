"""Finding the programs that threadgoal runs as the user, in no folder that a model can write to.

A project's own environment is often first on PATH, and a model could put a `git` in it.
"""

import os
import shutil
import sys
from pathlib import Path

_workspaces: set[Path] = set()


def distrust(folder: Path) -> None:
    """Take no program from this folder, unless it holds the home folder and so is no project."""
    if not Path.home().resolve().is_relative_to(folder):
        _workspaces.add(folder)


def find(name: str) -> str | None:
    """The program on PATH, outside the workspaces and the current folder's repository."""
    here = Path.cwd()
    for top in (top for top in (here, *here.parents) if (top / ".git").exists()):
        distrust(top)
    folders = (folder for folder in os.get_exec_path() if os.path.isabs(folder))
    found = (shutil.which(name, path=folder) for folder in folders)
    return next((program for program in found if program and not _is_writable(program)), None)


def import_nothing_from_workspaces() -> None:
    """An editable install or PYTHONPATH may lead there. The sandbox protects our own code."""
    ours = (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
    sys.path[:] = [
        entry
        for entry in sys.path
        if not _is_writable(entry) or any(map(Path(entry).resolve().is_relative_to, ours))
    ]


def _is_writable(path: str) -> bool:
    places = (Path(path).absolute(), Path(path).resolve())
    return any(not _workspaces.isdisjoint([place, *place.parents]) for place in places)
