"""What a workspace holds at one moment. Progress, protected tests, diff and undo all rest on it."""

import hashlib
import os
import stat
import time
from collections.abc import Container, Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ..errors import Permanent
from ..local.folders import is_gits, walk
from ..rules.text import digest
from . import files

Snapshot = dict[str, str]
"""For each file's name, a key that changes when the file does.

A key is the mode in octal and a hash of the content. For a file that is not read, it is `IGNORED`
or `UNREAD`, and then the size and time. An empty folder's is `FOLDER`.
"""
IGNORED, UNREAD, FOLDER = "ignored", "unread", "folder"

LARGEST_FILE = 10 << 20
"""A larger file is neither read nor kept."""
MOST_FILES = 500_000
# A file that changed this lately could change again, and keep the same time.
_SETTLED_NS = 2 * 10**9


def look(workspace: Path, last: Snapshot, wanted: Container[str] = ()) -> Snapshot:
    """Every file. What Git ignores is not read, unless it is `wanted` or `last` has read it.

    So a change to .gitignore makes no file seem created or deleted.
    """
    files.require_present(workspace)
    names = [name for name in islice(walk(workspace, empty=True), MOST_FILES) if not is_gits(name)]
    if len(names) >= MOST_FILES - 1:
        raise Permanent(f"{workspace} has over {MOST_FILES:,} files, too many to compare.")
    installed = tuple(name for name in names if name.endswith("/"))
    # A folder of work may have been made to look like an environment.
    names += [name for name in last if name.startswith(installed)]
    skipped = {
        name
        for name in files.ignored(workspace, names)
        if last.get(name, IGNORED).startswith(IGNORED) and name not in wanted
    }
    unread = {name: key for name, key in last.items() if key.startswith(IGNORED)}
    found = snapshot(workspace, (name for name in names if name not in skipped), unread)
    for name in skipped:
        if about := _about(f"{workspace}/{name}"):
            found[name] = _by_time(IGNORED, about)
    return found | dict.fromkeys(installed, IGNORED)


def snapshot(workspace: Path, names: Iterable[str], ignored: Snapshot | None = None) -> Snapshot:
    """These files. One that has not been touched since it was `ignored` keeps that key."""
    found, seen, root, settled = {}, known(workspace), str(workspace), time.time_ns() - _SETTLED_NS
    for name in names:
        if not (about := _about(path := f"{root}/{name}")):
            continue
        stamp = f"{about.st_ino} {about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"
        if ignored and name in ignored and ignored[name] == _by_time(IGNORED, about):
            found[name] = ignored[name]
        elif (before := seen.get(name)) and before[0] == stamp:
            found[name] = before[1]
        else:
            found[name] = _read(path, about)[0]
            seen[name] = (stamp if about.st_ctime_ns < settled else "", found[name])
    return found


@lru_cache(32)
def known(workspace: Path) -> dict[str, tuple[str, str]]:
    """Each file's size and times when it was read, and its key. An untouched one is read once."""
    return {}


def read(path: Path | str) -> tuple[str | None, bytes]:
    """A file's key, or None if it is missing, and its content. A link's content is its target."""
    return _read(str(path), about) if (about := _about(str(path))) else (None, b"")


def _read(path: str, about: os.stat_result) -> tuple[str, bytes]:
    if stat.S_ISDIR(about.st_mode):
        return FOLDER, b""
    try:
        if stat.S_ISLNK(about.st_mode):
            content = os.fsencode(os.readlink(path))
        elif stat.S_ISREG(about.st_mode) and about.st_size <= LARGEST_FILE:
            with open(path, "rb", buffering=0) as file:
                content = file.read()
        else:
            return _by_time(UNREAD, about), b""
    except OSError:
        return _by_time(UNREAD, about), b""
    return f"{about.st_mode:o}-{hashlib.sha256(content).hexdigest()[:32]}", content


def _about(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _by_time(kind: str, about: os.stat_result) -> str:
    return FOLDER if stat.S_ISDIR(about.st_mode) else f"{kind}-{about.st_size}-{about.st_mtime_ns}"


def mode(key: str) -> int:
    return int(key.partition("-")[0], 8)


def is_work(key: str | None) -> bool:
    return key is not None and not key.startswith((IGNORED, FOLDER))


def fingerprint(workspace: Path) -> str:
    """A short name for all the work in a workspace. Writing the same file again changes nothing."""
    return digest(str(snapshot(workspace, sorted(files.files(workspace)))))


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    touched = [name for name, key in after.items() if before.get(name) != key]
    return sorted([*touched, *(name for name in before if name not in after)])
