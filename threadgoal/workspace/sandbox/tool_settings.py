"""The user's settings for Git and for package managers, less any credentials in them."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ..git import git, split
from ..process import SECRET
from .toolchains import in_home

_FILES = """
    .config/uv/uv.toml .config/pip/pip.conf .pip/pip.conf .config/pypoetry/config.toml
    .config/pdm/config.toml .config/hatch/config.toml .condarc .mambarc .conda/environments.txt
    .npmrc .yarnrc .yarnrc.yml .config/pnpm/rc .config/pnpm/config.yaml .cargo/config.toml
    .config/go/env .bundle/config .tool-versions .python-version .config/mise/config.toml
    .config/git/ignore .config/git/attributes
"""
_SETTING = re.compile(r"([\w.-]+)[\"']?\s*[=:]")
_CREDENTIAL = re.compile(r"auth|user|email|^BUNDLE_\w+__(?:COM|ORG|IO|NET|DEV)$", re.IGNORECASE)
_IN_URL = re.compile(r"(?<=://)[^/\s]*@|(?<=/t/)[\w-]{16,}/|(?<=[?&])\w+=[^\s\"']+")
_OF_GIT = re.compile(
    r"core\.(?!askpass|sshcommand|gitproxy|fsmonitor|hookspath|editor|pager)\w+"
    r"|(extensions|filter|diff|merge|index|feature|init|safe|status|branch|submodule)\..+"
    r"|user\.(name|email)|remote\..+\.(url|fetch|promisor|partialclonefilter)"
    r"|lfs\.repositoryformatversion"
)


def harmless() -> Iterator[tuple[Path, str]]:
    """Each file of settings that the user has, with the text that a sandbox is to show."""
    for file in map(in_home, _FILES.split()):
        if os.path.isfile(file) and os.access(file, os.R_OK):
            yield file, without_credentials(file.read_text(errors="replace"))
    files = (in_home(".config/git/config"), in_home(".gitconfig"))
    yield files[-1], "".join(of_git(file, "--includes") for file in files)


def without_credentials(text: str) -> str:
    """A comment goes too, as it may hold a setting that has been turned off."""

    def is_harmless(line: str) -> bool:
        names = _SETTING.findall(line)
        is_secret = any(SECRET.search(name) or _CREDENTIAL.search(name) for name in names)
        return not (is_secret or line.lstrip().startswith(("#", ";")))

    return "".join(filter(is_harmless, _IN_URL.sub("", text).splitlines(keepends=True)))


def of_git(file: Path, includes: str = "--no-includes") -> str:
    """The settings that say how Git reads a repository and its files."""
    return _of_git(file, includes, file.read_bytes()) if file.is_file() else ""


@lru_cache(1000)
def _of_git(file: Path, includes: str, content: bytes) -> str:
    lines = []
    for entry in split(git("/", "config", "-z", includes, "-lf", str(file), check=False)):
        key, has_value, value = entry.partition("\n")
        if _OF_GIT.fullmatch(key):
            section, *middle, name = key.split(".")
            header = f"{section} {_quoted('.'.join(middle))}" if middle else section
            lines.append(f"[{header}]\n{name} = {_quoted(value) if has_value else 'true'}\n")
    return "".join(lines)


def _quoted(text: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", _IN_URL.sub("", text)).replace("\n", r"\n")
    return f'"{escaped}"'
