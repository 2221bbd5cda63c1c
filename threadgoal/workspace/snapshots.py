"""What a workspace holds at one moment. Progress, protected tests, diff and undo all rest on it."""

import hashlib
import os
import stat
import time
from collections.abc import Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import Permanent
from . import files, git
from .folders import is_gits, walk

Snapshot = dict[str, str]
"""For each file's name, a key that changes when the file does.

A key is the mode in octal and a hash of the content. For a file that is not read, it is `UNREAD`
with the size and time. For a cache or a folder of installed packages, it is `INSTALLED` with the
number of files and the time of the last change. An empty folder's key is `FOLDER`.
"""
INSTALLED, UNREAD, FOLDER = "installed", "unread", "folder"

LARGEST_FILE = 10 << 20
"""A larger file is neither read nor kept."""
ROOM = 1 << 30
"""The most content that one snapshot reads."""
MOST_FILES = 500_000
DRAFT = ".threadgoal-draft"
# A file that changed this lately could change again, and keep the same time.
_SETTLED_NS = 2 * 10**9


class Version(NamedTuple):
    """A file's mode, which is 0 if there is no such file, and its content or a link's target."""

    mode: int = 0
    content: bytes = b""

    @property
    def key(self) -> str | None:
        hashed = hashlib.sha256(self.content).hexdigest()[:32]
        return f"{self.mode:o}-{hashed}" if self.mode else None


class Scanner:
    """Takes the snapshots of one folder. It reads a file again only if that has been touched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.known: dict[str, tuple[str, str]] = {}
        """Each file's size and times when it was read, and its key."""

    def look(self, first: Container[str] = ()) -> Snapshot:
        """Every file. If the room is too small for all, those among `first` are read first."""
        folder = self._folder
        files.require_present(folder)
        with ThreadPoolExecutor(1) as beside:
            tracked = beside.submit(git.tracked, folder)
            walked = islice(walk(folder, everything=True), MOST_FILES + 1)
            names = [name for name in walked if name not in (".git", ".git/config")]
        if len(names) >= MOST_FILES:
            raise Permanent(f"{folder} has over {MOST_FILES:,} files, too many to compare.")
        installed = tuple(name for name in names if name.endswith("/"))
        # What was once read stays in view, as a folder of work can be made to look installed.
        inside = {*tracked.result(), *self.known} if installed else set()
        inside = {name for name in inside if name.startswith(installed) and name[-1] != "/"}
        found = self.keys([*(name for name in names if name[-1] != "/"), *inside], first)
        self.known = {name: self.known[name] for name in found if name in self.known}
        if os.path.lexists(folder / ".git"):  # only its coming and going is recorded
            found[".git"] = UNREAD
        return found | {name: _summary(folder, name, inside) for name in installed}

    def keys(self, names: Iterable[str], first: Container[str] = ()) -> Snapshot:
        """The snapshot of these files alone."""
        found, touched, known, root = {}, {}, self.known, str(self._folder)
        for name in names:
            if not (about := _about(f"{root}/{name}")):
                continue
            stamp, key = known.get(name, ("", ""))
            if stamp == _stamp(about) or (key.startswith(UNREAD) and key == _unread(about)):
                found[name] = key
            else:
                touched[name] = about
        room, settled = ROOM, time.time_ns() - _SETTLED_NS
        for name in self._by_worth(touched, first):
            about = touched[name]
            fits = about.st_size <= room
            found[name] = _read(f"{root}/{name}", about)[0] if fits else _unread(about)
            room -= about.st_size * is_read(found[name])
            known[name] = (_stamp(about) if about.st_ctime_ns < settled else "", found[name])
        return found

    def _by_worth(self, touched: dict[str, os.stat_result], first: Container[str]) -> list[str]:
        """Tests come before other work, that before ignored files, and small files before large."""
        if sum(about.st_size for about in touched.values()) <= ROOM:
            return list(touched)
        ignored = git.Names(git.ignored(self._folder))
        return sorted(
            touched, key=lambda n: (is_gits(n), n in ignored, n not in first, touched[n].st_size)
        )


def _summary(root: Path, folder: str, but: Container[str]) -> str:
    """The key of a folder whose files are not read. Its own caches and locks do not count."""
    names = (folder + name for name in walk(root / folder, into_installed=True))
    counted = (n for n in names if n not in but and not n.endswith("/.lock"))
    stats = (
        _about(f"{root}/{name}") for name in counted if "/.cache/" not in name[len(folder) - 1 :]
    )
    times = [about.st_ctime_ns for about in stats if about]
    return f"{INSTALLED}-{len(times)}-{max(times, default=0)}"


def written_since(folder: Path, snapshot: Snapshot, time_ns: int) -> list[str]:
    """The entries that were written at or after a time, even if only with the same content."""

    def last_written(name: str, key: str) -> int:
        if key.startswith(INSTALLED):
            return int(key.rpartition("-")[2])
        return about.st_ctime_ns if (about := _about(f"{folder}/{name}")) else 0

    return [name for name, key in snapshot.items() if last_written(name, key) >= time_ns]


def read(path: Path | str) -> tuple[str | None, Version]:
    """A file's key, or None if it is missing, and the file itself if it can be read."""
    return _read(str(path), about) if (about := _about(str(path))) else (None, Version())


def whole(path: Path) -> Version:
    """A file or a link, however large it is. Anything else counts as no file."""
    if path.is_symlink():
        return Version(path.lstat().st_mode, os.fsencode(os.readlink(path)))
    return Version(path.stat().st_mode, path.read_bytes()) if path.is_file() else Version()


def _read(path: str, about: os.stat_result) -> tuple[str, Version]:
    try:
        if stat.S_ISLNK(about.st_mode):
            content = os.fsencode(os.readlink(path))
        elif stat.S_ISREG(about.st_mode) and about.st_size <= LARGEST_FILE:
            with open(path, "rb", buffering=0) as file:
                content = file.read()
        else:
            return _unread(about), Version()
    except OSError:
        return _unread(about), Version()
    version = Version(about.st_mode, content)
    return str(version.key), version


def write(path: Path, version: Version) -> None:
    """Put a file in place in one step, and never through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(DRAFT)).unlink(missing_ok=True)
    try:
        if stat.S_ISLNK(version.mode):
            draft.symlink_to(os.fsdecode(version.content))
        else:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(version.content)
            draft.chmod(stat.S_IMODE(version.mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _about(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _stamp(about: os.stat_result) -> str:
    return f"{about.st_ino} {about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}"


def _unread(about: os.stat_result) -> str:
    is_folder = stat.S_ISDIR(about.st_mode)
    return FOLDER if is_folder else f"{UNREAD}-{about.st_size}-{about.st_mtime_ns}"


def is_read(key: str | None) -> bool:
    """Whether the key is that of a file's content."""
    return key is not None and key[0].isdigit()


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    touched = [name for name, key in after.items() if before.get(name) != key]
    return sorted([*touched, *(name for name in before if name not in after)])
