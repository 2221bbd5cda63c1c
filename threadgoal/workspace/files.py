"""A workspace's files: which there are, and which are off limits."""

import os
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ..errors import Permanent
from ..local.folders import TEST_KEY, is_secret, walk, work
from ..local.home import home
from ..rules.text import KB, clip, headline

LISTED = 30


def require_present(workspace: Path | None) -> None:
    if workspace and not workspace.is_dir():
        raise Permanent(f"The workspace {workspace} is gone.")


def repository(workspace: Path) -> Path:
    """The root of the Git repository that the workspace is in, or else the workspace."""
    folders = (workspace, *workspace.parents)
    tops = (p for p in folders if (p / ".git").is_file() or (p / ".git/HEAD").exists())
    return next(tops, workspace)


def listing(workspace: Path) -> str:
    """The names of the files, for a prompt. Those nearest the top come first."""
    names = sorted(files(workspace), key=lambda name: (name.count("/"), name))
    shown = [headline(name, 60) for name in names[:LISTED]]
    return "\n".join(shown + ([f"and {len(names) - LISTED} more"] if names[LISTED:] else []))


def project_instructions(workspace: Path) -> str:
    """AGENTS.md, or else CLAUDE.md, of each folder from the repository's root to the workspace."""
    root, texts = repository(workspace), []
    for folder in (p for p in (*reversed(workspace.parents), workspace) if p.is_relative_to(root)):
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
    inside = real.relative_to(workspace).as_posix()
    ours = real.is_relative_to(home()) and home().is_relative_to(workspace)
    if ours or is_secret(inside) or (write and ".git" in inside.lower().split("/")):
        return f"Refused: {path} is protected."
    return None


def environments(workspace: Path) -> list[str]:
    return [name.rstrip("/") for name in walk(workspace) if name.endswith("/")]


def files(workspace: Path) -> set[str]:
    """The files that count as work: not caches, installed packages, or what Git ignores."""
    return (names := work(workspace)) - ignored(workspace, names)


def ignored(workspace: Path, names: Iterable[str]) -> set[str]:
    """Those of the names that Git ignores."""
    listed = _git_files(workspace, "--others", "--ignored", "--exclude-standard", "--directory")
    folders = tuple(name for name in listed if name.endswith("/"))
    return {name for name in names if name in listed or name.startswith(folders)}


def secrets(root: Path) -> list[Path]:
    """What a sandbox hides. Keys that are committed among the tests are only fixtures."""
    names = [name for name in walk(root) if is_secret(name) and not (root / name).is_symlink()]
    keys = {name for name in names if TEST_KEY.search(name)}
    fixtures = keys and keys & _committed_at_first(root)
    return [root / name for name in names if name not in fixtures]


@cache
def _committed_at_first(root: Path) -> set[str]:
    return _git_files(root, "--cached")


def _git_files(workspace: Path, *which: str) -> set[str]:
    """Empty outside a Git repository. The model may have made one, so its hook must not run."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", *which]
    try:
        listed = subprocess.run(command, cwd=workspace, capture_output=True).stdout
    except OSError:
        return set()
    return set(os.fsdecode(listed).split("\0")) - {""}
