"""Going through a folder's files, and telling work from secrets, caches and installed packages."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..local.home import home

SECRET_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", "*.key", "*.pem", "*.p12", "*.pfx", "*.tfstate"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".aws", ".ssh", ".gnupg"),
    *("id_rsa", "id_ecdsa", "id_ed25519", "credentials.json", ".git/config"),
    *("secrets.json", "secrets.yaml", "secrets.yml", "secrets.toml", ".env-*", ".dev.vars"),
    *("*.tfvars", "*.tfstate.backup", "*.jks", "*.keystore", "kubeconfig", ".kube"),
    *("service-account*.json", "client_secret*.json"),
)
_ANY_SECRET = "|".join(re.escape(name).replace(r"\*", "[^/]*") for name in SECRET_FILES)
_SECRET = re.compile(rf"(?:^|/)(?:{_ANY_SECRET})(?:/|$)", re.IGNORECASE)
_TEMPLATE = re.compile(r"(?:^|[/._-])(?:example|sample|template|dist)(?:\.env)?$", re.IGNORECASE)
TEST_KEY = re.compile(
    r"(?:^|/)(?:tests?|testdata|fixtures)/.*\.(?:key|pem|p12|pfx|jks|keystore|tfvars)$"
)

DISPOSABLE = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"}
DISPOSABLE |= {".vite", ".vite-temp"}
"""Folders that tools fill from the sources alone, so nothing is lost with them."""
# A folder with one of these holds installed packages, or what Cargo built.
_MARKERS = {"pyvenv.cfg", "conda-meta", ".rustc_info.json"}


def is_secret(name: str) -> bool:
    """Whether a path in the workspace looks as if it holds credentials. A template does not."""
    found = _SECRET.search(name)
    return found is not None and not _TEMPLATE.search(found[0].rstrip("/"))


def is_installed(folder: str, entries: Iterable[str]) -> bool:
    """Whether a folder with these entries holds installed packages, or is a cache."""
    return folder.endswith(("/node_modules", "/.cache")) or not _MARKERS.isdisjoint(entries)


def walk(
    root: Path, *, into_installed: bool = False, everything: bool = False, disposable: bool = False
) -> Iterator[str]:
    """The files in a folder, less threadgoal's own data.

    A cache or a folder of installed packages comes as "its/name/", and a repository as its
    ".git/config". `everything` adds empty folders, as "its/name/.", and all the files of nested
    repositories. `disposable` adds the disposable folders, by their names alone.
    """
    ours, waiting = str(home()), [(str(root), "")]
    while waiting:
        folder, prefix = waiting.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:  # deleted, or not ours to read
            continue
        if prefix and not into_installed and is_installed(folder, entries):
            yield prefix
            continue
        if everything and prefix and DISPOSABLE.issuperset(entries):
            yield f"{prefix}."
        for name, entry in entries.items():
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + name
            elif name == ".git" and not (everything and prefix):
                yield f"{prefix}.git/config"
            elif name in DISPOSABLE:
                yield from [prefix + name] * disposable
            elif entry.path != ours:
                waiting.append((entry.path, f"{prefix}{name}/"))


def walk_with_caches(root: Path) -> Iterator[str]:
    """The files and empty folders, with those in caches but none of Git's own."""
    for name in walk(root, everything=True):
        if f"/{name}".endswith("/.cache/"):
            inner = walk(root / name, into_installed=True)
            yield from (name + each for each in inner if not is_gits(each))
        elif not is_gits(name):
            yield name


def is_gits(name: str) -> bool:
    """Whether a path is in a repository's .git folder, or is a worktree's pointer to one."""
    return ".git" in name and "/.git/" in f"/{name}/"


def parents(name: str) -> list[str]:
    """The folders that a path is in, from the outermost."""
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def is_behind_a_link(root: Path, name: str) -> bool:
    return any((root / parent).is_symlink() for parent in parents(name))
