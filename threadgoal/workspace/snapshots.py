"""What a workspace held at some moment, and what has changed since."""

import difflib
import hashlib
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..rules.text import counted, digest
from .files import files

Snapshot = dict[str, str]
"""For each file's name, a key that changes when its mode or its content does."""

LARGEST_COPY = 2 << 20
"""A larger file is neither read nor copied. It is known by its size and time."""
ALL_COPIES = 100 << 20
SHOWN_FILES = 20


def snapshot(workspace: Path, names: Iterable[str]) -> Snapshot:
    found = {}
    for name in names:
        with suppress(OSError):  # deleted, or not ours to read
            about = (path := workspace / name).lstat()
            facts = (about.st_mode, about.st_size, about.st_mtime_ns)
            if about.st_size <= LARGEST_COPY:
                found[name] = _key(path, *facts, about.st_ctime_ns)
            else:
                found[name] = "-".join(map(str, facts))
    return found


@lru_cache(100_000)
def _key(path: Path, mode: int, *size_and_times: int) -> str:
    """The size and times are here for the cache: a file is read again only if it was touched."""
    target = bytes(path.readlink()) if stat.S_ISLNK(mode) else b""
    return (
        f"{mode}-{hashlib.sha256(path.read_bytes() if stat.S_ISREG(mode) else target).hexdigest()}"
    )


def fingerprint(workspace: Path) -> str:
    """A short name for all the work in a workspace. Writing the same file again changes nothing."""
    return digest(str(snapshot(workspace, sorted(files(workspace)))))


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    return sorted(name for name in before | after if before.get(name) != after.get(name))


@dataclass(frozen=True)
class Copies:
    """The content of a snapshot's files, each under its key, in a folder of threadgoal's."""

    folder: Path

    def keep(self, workspace: Path, wanted: Snapshot) -> None:
        """Copy the files that are not large, in their order, until the room for copies is used."""
        room = ALL_COPIES
        for name, key in wanted.items():
            about = (workspace / name).lstat()
            if about.st_size <= min(LARGEST_COPY, room) and not (self.folder / key).exists():
                if stat.S_ISREG(about.st_mode) or stat.S_ISLNK(about.st_mode):
                    with suppress(FileExistsError):  # a second link to the same place
                        shutil.copy2(workspace / name, self.folder / key, follow_symlinks=False)
                room -= about.st_size

    def has(self, key: str) -> bool:
        return (self.folder / key).is_symlink() or (self.folder / key).exists()

    def diff(self, workspace: Path, name: str, old_key: str | None) -> list[str] | None:
        """From the file as it was to the file as it is. None if it is no text, or is large."""
        texts = []
        for path in (self.folder / old_key if old_key else None, workspace / name):
            try:
                if path is None or (path.is_relative_to(workspace) and not path.exists()):
                    texts.append("")
                elif path.is_symlink() or not path.is_file() or path.stat().st_size > LARGEST_COPY:
                    return None
                else:
                    texts.append(path.read_text("utf-8"))
            except UnicodeDecodeError:
                return None
        before, after = (text.splitlines() for text in texts)
        return list(difflib.unified_diff(before, after, name, name, n=1, lineterm=""))


def summary(workspace: Path, before: Snapshot, after: Snapshot, copies: Copies) -> str:
    if not (names := changed(before, after)):
        return "No file changed."
    lines = [f"{counted(len(names), 'file')} changed:"]
    for name in names[:SHOWN_FILES]:
        diff = copies.diff(workspace, name, before.get(name))
        signs = [line[0] for line in (diff or [])[2:]]
        size = "binary or large" if diff is None else f"+{signs.count('+')} -{signs.count('-')}"
        lines.append(f"  {name}  {size}")
    if names[SHOWN_FILES:]:
        lines.append(f"  and {len(names) - SHOWN_FILES} more")
    return "\n".join(lines)
