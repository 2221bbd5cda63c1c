"""What a model is told about a workspace's files, and which of them are off limits."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ..errors import Permanent
from ..local.home import home
from ..rules.text import KB, clip, headline
from . import git
from .folders import SECRET_FILES, is_gits, is_secret, walk

LISTED = 30
SETTINGS = "threadgoal.toml"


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
    """The names of the files, for a prompt. The top folders take turns, and hidden ones wait."""
    names, taken = sorted(work(folder), key=lambda name: (name.count("/"), name)), Counter[str]()
    ranks = {}
    for name in names:
        top = name.partition("/")[0] if "/" in name else ""
        ranks[name] = (name.startswith("."), taken[top])
        taken[top] += 1
    chosen = set(sorted(names, key=ranks.__getitem__)[:LISTED])
    shown = [headline(name, 60) for name in names if name in chosen]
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
    is_fixed = is_gits(inside.lower()) or real.name.lower() == SETTINGS
    if ours or is_secret(inside) or (write and is_fixed):
        return f"Refused: {path} is protected."
    return None


class Survey:
    """What one walk through a project finds for a command."""

    def __init__(self, workspace: Path) -> None:
        root = repository(workspace)
        self.root = workspace if Path.home().is_relative_to(root) else root
        # As one text, since searching that is many times faster than looking at each name.
        self._names = "\0".join(["", *walk(self.root, disposable=True), ""])
        self.environments = [self.root / name for name in self._with("/\0")]
        """The folders of installed packages, and the caches."""
        self.bytecode = self._with("__pycache__\0")
        self.repositories = [(self.root / name).parent for name in self._with("/.git/config\0")]
        """The Git folders of the repositories inside the project's."""

    def secrets(self, earlier: Iterable[str] = ()) -> list[Path]:
        """What a sandbox hides. A file that Git tracks is in its history anyway.

        `earlier` are those that were found before, in folders that the walk may now pass over.
        """
        parts = {max(pattern.split("*"), key=len) for pattern in SECRET_FILES}
        names = [name for name in self._with(*parts) if is_secret(name) and not is_gits(name)]
        names = sorted({*names, *(name for name in earlier if (self.root / name).exists())})
        tracked = set(git.tracked(self.root)) if _was_repository(self.root) and names else set()
        for path in git.submodules(self.root) if tracked else ():
            tracked.update(f"{path}/{name}" for name in git.tracked(self.root / path))
        paths = (self.root / name for name in names if name not in tracked)
        return [path for path in paths if not path.is_symlink()]

    def _with(self, *parts: str) -> list[str]:
        """The names that hold one of these texts, in any case."""
        names = os.fsencode(self._names)
        lowered, found = names.lower(), set()
        for part in map(os.fsencode, parts):
            end = 0
            while (at := lowered.find(part, end)) > 0:
                end = names.index(0, at)
                found.add(os.fsdecode(names[names.rindex(0, 0, at) + 1 : end]))
        return sorted(found)


@cache
def _was_repository(root: Path) -> bool:
    """In any other folder, the model could make one, and have it track a secret file."""
    return (root / ".git").exists()
