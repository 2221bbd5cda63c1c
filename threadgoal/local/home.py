"""Where threadgoal keeps its data."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    chosen = os.environ.get("THREADGOAL_HOME")
    return (Path(chosen).expanduser() if chosen else user_data_path("threadgoal")).resolve()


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
