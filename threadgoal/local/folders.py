"""Going through a folder's files, and telling work from secrets, caches and installed packages."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from .home import home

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

CACHES = {".git", "__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
CACHES |= {".hypothesis", ".vite", ".vite-temp"}
# A folder with one of these holds installed packages, or what Cargo built.
_MARKERS = {"pyvenv.cfg", "conda-meta", ".rustc_info.json"}


def is_secret(name: str) -> bool:
    """Whether a path in the workspace looks as if it holds credentials. A template does not."""
    found = _SECRET.search(name)
    return found is not None and not _TEMPLATE.search(found[0].rstrip("/"))


def walk(root: Path, *, into_environments: bool = False, empty: bool = False) -> Iterator[str]:
    """Every file, less caches and threadgoal's own data. An environment comes as "its/name/".

    With `empty`, an empty folder comes as "its/name/.".
    """
    ours, waiting = str(home()), [(str(root), "")]
    while waiting:
        folder, prefix = waiting.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:  # deleted, or not ours to read
            continue
        installed = folder.endswith("/node_modules") or not _MARKERS.isdisjoint(entries)
        if prefix and installed and not into_environments:
            yield prefix
            continue
        if empty and prefix and not entries:
            yield f"{prefix}."
        for name, entry in entries.items():
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + name
            elif name == ".git" and os.path.exists(f"{entry.path}/config"):
                yield f"{prefix}.git/config"
            elif name not in CACHES and entry.path != ours:
                waiting.append((entry.path, f"{prefix}{name}/"))


def is_gits(name: str) -> bool:
    """Whether a name from `walk` is a repository's settings, or a worktree's pointer to them."""
    return name in (".git", ".git/config") or name.endswith(("/.git", "/.git/config"))


def work(root: Path) -> set[str]:
    """The files that are not Git's own, caches or installed packages."""
    return {name for name in walk(root) if not (name.endswith("/") or is_gits(name))}
