"""Where threadgoal keeps its data."""

import os
import shutil
from pathlib import Path

from platformdirs import user_data_path

from ..rules.text import digest


def home() -> Path:
    chosen = os.environ.get("THREADGOAL_HOME")
    return (Path(chosen).expanduser() if chosen else user_data_path("threadgoal")).resolve()


def thread_path(thread_id: str) -> Path:
    """Where this machine keeps a thread's files beside its journal. It may not exist."""
    return home() / "runs" / digest(thread_id)


def thread_folder(thread_id: str) -> Path:
    return private_folder(thread_path(thread_id))


def erase_thread_folder(thread_id: str) -> None:
    """A worktree's commits outlive it, on its branch."""
    from .checkout import Checkout

    if checkout := Checkout.of(thread_id):
        checkout.remove()
    shutil.rmtree(thread_path(thread_id), ignore_errors=True)


def private_folder(path: Path) -> Path:
    for folder in (path.parent, path):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner only."""
    draft = private_folder(path.parent) / f"{path.name}.{os.getpid()}"
    draft.touch(mode=0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
