"""What a workspace held at some moment, and what has changed since."""

import difflib
import hashlib
import re
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..rules.text import counted
from .files import files

Snapshot = dict[str, str]
"""Each file's mode and the hash of its content, by its name."""

LARGEST_COPY = 1 << 20
SHOWN_FILES = 20
TEST_FILE = re.compile(
    r"(^|/)(tests?/|__tests__/|specs?/|test_[^/]*$|conftest\.py$|pytest\.ini$)"
    r"|[._](test|spec)\.\w+$"
)


def snapshot(workspace: Path, copies: Path | None = None) -> Snapshot:
    """The workspace now. Files that are not large are also copied, by hash, into `copies`."""
    found = {}
    for name in sorted(files(workspace)):
        with suppress(OSError):  # deleted, or not ours to read
            about = (path := workspace / name).lstat()
            found[name] = key = _key(path, about.st_mode, about.st_size, about.st_ctime_ns)
            small = stat.S_ISREG(about.st_mode) and about.st_size <= LARGEST_COPY
            if copies and small and not (copies / key).exists():
                (copies / key).write_bytes(path.read_bytes())
    return found


@lru_cache(100_000)
def _key(path: Path, mode: int, size: int, changed_at: int) -> str:
    """The size and time are here for the cache: a file is read again only if it was touched."""
    if not stat.S_ISREG(mode):
        target = bytes(path.readlink()) if stat.S_ISLNK(mode) else b""
        return f"{mode}-{hashlib.sha256(target).hexdigest()}"
    with path.open("rb") as file:
        return f"{mode}-{hashlib.file_digest(file, 'sha256').hexdigest()}"


def summary(before: Snapshot, after: Snapshot, copies: Path) -> str:
    names = sorted(name for name in before | after if before.get(name) != after.get(name))
    if not names:
        return "No file changed."
    lines = [f"{counted(len(names), 'file')} changed:"]
    lines += [f"  {n}  {_size(before.get(n), after.get(n), copies)}" for n in names[:SHOWN_FILES]]
    if names[SHOWN_FILES:]:
        lines.append(f"  and {len(names) - SHOWN_FILES} more")
    if tests := [name for name in names if TEST_FILE.search(name)]:
        lines.append(f"Test files changed, so review them: {', '.join(tests[:SHOWN_FILES])}")
    return "\n".join(lines)


def _size(old: str | None, new: str | None, copies: Path) -> str:
    try:
        texts = [(copies / key).read_text("utf-8") if key else "" for key in (old, new)]
    except (OSError, UnicodeDecodeError):
        return "binary or large"
    diff = difflib.unified_diff(texts[0].splitlines(), texts[1].splitlines(), n=0)
    signs = [line[0] for line in diff][2:]
    return f"+{signs.count('+')} -{signs.count('-')}"
