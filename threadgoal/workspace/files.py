"""A workspace's files: which there are, and which are off limits."""

import os
import subprocess
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from ..errors import Permanent
from ..local.home import home
from ..rules.text import KB, clip, headline

SECRET_FILES = (".env", ".env.local", ".envrc")
READ_ONLY = (".git", ".env.*", "*.pem", "*.key", "secrets*")
LISTED = 30

# Running the tests rewrites these, and that is not work.
SKIPPED = {".git", ".venv", "node_modules", "__pycache__"}
SKIPPED |= {".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def require_present(workspace: Path | None) -> None:
    if workspace and not workspace.is_dir():
        raise Permanent(f"The workspace {workspace} is gone.")


def listing(workspace: Path) -> str:
    """The names of the files, for a prompt. Those nearest the top come first."""
    names = sorted(files(workspace), key=lambda name: (name.count("/"), name))
    shown = [headline(name, 60) for name in names[:LISTED]]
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


def files(workspace: Path) -> Iterator[str]:
    """The files that count as work: not caches, what Git ignores, or threadgoal's own data."""
    ours = f"{home().relative_to(workspace)}/" if home().is_relative_to(workspace) else "/"
    for root in _not_ignored(workspace) or ["."]:
        if (path := workspace / root).is_symlink() or not path.is_dir():
            names = [root]
        else:
            names = []
            for folder, folders, found in os.walk(path):
                folders[:] = set(folders) - SKIPPED
                names += (os.path.relpath(f"{folder}/{name}", workspace) for name in found)
        yield from (name for name in names if not name.startswith(ours))


def _not_ignored(workspace: Path) -> set[str]:
    """Empty outside a Git repository."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(command, cwd=workspace, capture_output=True).stdout
    except OSError:
        return set()
    names = os.fsdecode(listed).split("\0")
    return {name for name in names if name and SKIPPED.isdisjoint(name.split("/"))}
