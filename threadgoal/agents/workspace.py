"""The folder that an agent works in: what is off limits, and whether it changed."""

import hashlib
import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ..home import home
from ..rules.text import KB, clip, headline

SECRET_FILES = (".env", ".env.local", ".envrc")
READ_ONLY = (".git", ".env.*", "*.pem", "*.key", "secrets*")
LISTED = 30

# Running the tests rewrites these, and that is not work.
SKIPPED = {".git", ".venv", "node_modules", "__pycache__"}
SKIPPED |= {".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def fingerprint(workspace: Path) -> str:
    """By content, so that writing the same file again is no change."""
    total, ours = hashlib.sha256(), home()
    # Our own data changes on every turn, and may be kept in the workspace.
    inside = ours.is_relative_to(workspace)
    for path in sorted(_files(workspace)):
        if inside and path.is_relative_to(ours):
            continue
        with suppress(OSError):  # deleted, or not ours to read
            about = path.lstat()
            content = _content(path, about.st_mode, about.st_size, about.st_ctime_ns)
            total.update(b"%s\0%d\0%s" % (bytes(path), about.st_mode, content))
    return total.hexdigest()


def listing(workspace: Path) -> str:
    """The names of the files, for a prompt. Those nearest the top come first."""
    ours = home() if home().is_relative_to(workspace) else None
    paths = (p for p in islice(_files(workspace), 50_000) if not (ours and p.is_relative_to(ours)))
    names = sorted((p.relative_to(workspace) for p in paths), key=lambda p: (len(p.parts), p))
    shown = [headline(str(name), 60) for name in names[:LISTED]]
    return "\n".join(shown + ([f"and {len(names) - LISTED} more"] if names[LISTED:] else []))


def project_instructions(workspace: Path) -> str:
    """AGENTS.md, or else CLAUDE.md, of each folder from the repository's root to the workspace."""
    folders = [workspace, *workspace.parents]
    root = next((folder for folder in folders if (folder / ".git").exists()), workspace)
    texts = []
    for folder in reversed(folders[: folders.index(root) + 1]):
        for file in (folder / "AGENTS.md", folder / "CLAUDE.md"):
            if file.is_file() and not refusal(root, str(file), write=False):
                text = file.read_text(encoding="utf-8-sig", errors="replace")
                texts.append(f"The project's {file.name}:\n{clip(text, 32 * KB)}")
                break
    return "\n\n".join(texts)


def refusal(workspace: Path, path: str, *, write: bool) -> str | None:
    """Why a file tool may not touch this path, if it may not. Links are followed."""
    real = (workspace / Path(path).expanduser()).resolve()
    if not real.is_relative_to(workspace):
        return f"Refused: {path} is outside the workspace."
    closed, parts = SECRET_FILES + READ_ONLY * write, real.relative_to(workspace).parts
    ours = real.is_relative_to(home()) and home().is_relative_to(workspace)
    if ours or any(fnmatch(part.lower(), name) for part in parts for name in closed):
        return f"Refused: {path} is protected."
    return None


def _files(workspace: Path) -> Iterator[Path]:
    for root in _not_ignored(workspace) or [workspace]:
        if root.is_symlink() or not root.is_dir():
            yield root
            continue
        for folder, folders, names in os.walk(root):
            folders[:] = set(folders) - SKIPPED
            yield from (Path(folder, name) for name in names)


def _not_ignored(workspace: Path) -> list[Path]:
    """Empty outside a Git repository."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=workspace, capture_output=True).stdout
    except OSError:
        return []
    names = {Path(os.fsdecode(name)) for name in listed.split(b"\0") if name}
    return [workspace / name for name in names if SKIPPED.isdisjoint(name.parts)]


@lru_cache(100_000)
def _content(path: Path, mode: int, size: int, changed_at: int) -> bytes:
    """The size and time are here for the cache: a file is read again only if it was touched."""
    if not stat.S_ISREG(mode):
        return bytes(path.readlink()) if stat.S_ISLNK(mode) else b""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
