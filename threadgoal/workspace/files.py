"""What a model is told about a workspace's files, and which of them are off limits."""

from functools import cache
from pathlib import Path

from ..errors import Permanent
from ..local.home import home
from ..rules.text import KB, clip, headline
from . import git
from .folders import TEST_KEY, is_gits, is_secret, walk

LISTED = 30


def require_present(folder: Path | None) -> None:
    if folder and not folder.is_dir():
        raise Permanent(f"The workspace {folder} is gone.")


def repository(folder: Path) -> Path:
    """The root of the Git repository that the folder is in, or else the folder."""
    folders = (folder, *folder.parents)
    tops = (p for p in folders if (p / ".git").is_file() or (p / ".git/HEAD").exists())
    return next(tops, folder)


def work(folder: Path) -> list[str]:
    """The files that count as work: not caches, installed packages, or what Git ignores."""
    ignored = git.Names(git.ignored(folder))
    return [n for n in walk(folder) if not (n.endswith("/") or is_gits(n) or n in ignored)]


def listing(folder: Path) -> str:
    """The names of the files, for a prompt. Those nearest the top come first."""
    names = sorted(work(folder), key=lambda name: (name.count("/"), name))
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


def refusal(folder: Path, path: str, *, write: bool) -> str | None:
    """Why a path is off limits to the file tools, if it is. Links are followed."""
    real = (folder / Path(path).expanduser()).resolve()
    if not real.is_relative_to(folder):
        return f"Refused: {path} is outside the workspace."
    inside = real.relative_to(folder).as_posix()
    ours = real.is_relative_to(home()) and home().is_relative_to(folder)
    if ours or is_secret(inside) or (write and is_gits(inside.lower())):
        return f"Refused: {path} is protected."
    return None


def environments(folder: Path) -> list[str]:
    """The folders of installed packages, and the caches."""
    return [name.rstrip("/") for name in walk(folder) if name.endswith("/")]


def secrets(root: Path) -> list[Path]:
    """What a sandbox hides. Keys that are committed among the tests are only fixtures."""
    names = [name for name in walk(root) if is_secret(name) and not (root / name).is_symlink()]
    keys = {name for name in names if TEST_KEY.search(name)}
    fixtures = keys and keys & _committed_at_first(root)
    return [root / name for name in names if name not in fixtures]


@cache
def _committed_at_first(root: Path) -> set[str]:
    return set(git.tracked(root))
