"""Where threadgoal keeps its data."""

import os
import shutil
from pathlib import Path

from platformdirs import user_data_path

from ..rules.text import digest


def home() -> Path:
    chosen = os.environ.get("THREADGOAL_HOME")
    return (Path(chosen).expanduser() if chosen else user_data_path("threadgoal")).resolve()


def thread_folder(thread_id: str) -> Path:
    """What this machine keeps for a thread beside its journal."""
    return private_folder(home() / "runs" / digest(thread_id))


def erase_thread_folder(thread_id: str) -> None:
    shutil.rmtree(home() / "runs" / digest(thread_id), ignore_errors=True)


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
