"""The folders outside a workspace that its commands need to read: interpreters and packages."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

# Where version managers and package managers keep programs. None of these holds credentials.
_PROGRAMS = """
    .pyenv .nvm .volta .asdf .rbenv .sdkman .bun .deno .rustup go/bin .cargo/bin .local/bin
    .local/lib .local/pipx .local/share/uv/python .local/share/uv/tools .local/share/pipx
    .local/share/mise .local/share/fnm .local/share/pypoetry .local/share/gem .gem/ruby
    .cache/ms-playwright .cache/puppeteer .cache/Cypress .nix-profile
"""
# Their caches and environments, in which they write even if they change nothing.
_CACHES = """
    .cache/uv .cache/pip .cache/pypoetry .cache/pdm .cache/pre-commit .cache/rattler
    .cache/virtualenv .local/share/virtualenv .local/share/virtualenvs .virtualenvs
    .local/share/hatch .local/share/pdm .conda/envs .conda/pkgs micromamba .local/share/mamba
    .npm/_cacache .npm/_npx .cache/node .cache/yarn .yarn/berry .cache/pnpm .local/share/pnpm
    .bun/install/cache .cache/deno go/pkg .cargo/registry .cargo/git .m2/repository .m2/wrapper
    .gradle/caches .gradle/wrapper .nuget/packages
"""
_PROGRAM_VARIABLES = "PYTHONPATH NODE_PATH GOROOT JAVA_HOME RUSTUP_HOME PYENV_ROOT VIRTUAL_ENV"
_CACHE_VARIABLES = """
    GOMODCACHE UV_CACHE_DIR PIP_CACHE_DIR POETRY_CACHE_DIR POETRY_VIRTUALENVS_PATH WORKON_HOME
    MAMBA_ROOT_PREFIX CONDA_ENVS_PATH
"""
# What tools are told to read: certificates, and folders of packages.
_FILE_VARIABLES = re.compile(r"(_CA_BUNDLE|_CA_CERTS|SSL_CERT_FILE|SSL_CERT_DIR|_FIND_LINKS)$")
_MOVED_BY = {
    ".cache": "XDG_CACHE_HOME",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
    ".cargo": "CARGO_HOME",
    ".claude": "CLAUDE_CONFIG_DIR",
    ".codex": "CODEX_HOME",
    "go": "GOPATH",
}


def in_home(name: str) -> Path:
    """A path in the home folder, or wherever the user's variables have moved it."""
    for folder, variable in _MOVED_BY.items():
        moved = os.environ.get(variable, "").partition(os.pathsep)[0]
        if Path(name).is_relative_to(folder) and os.path.isabs(moved):
            return moved / Path(name).relative_to(folder)
    return Path.home() / name


def caches() -> set[Path]:
    found = {*map(in_home, _CACHES.split()), *_listed(_CACHE_VARIABLES.split())}
    return {path for path in found if os.path.isdir(path) and not _is_special(path)}


def find(workspace: Path, command: str, environments: Iterable[Path]) -> set[Path]:
    """What the variables and the user's command name, and the Pythons behind those."""
    typed = (
        Path(os.path.expanduser(word))
        for word in re.findall(r"(?<![\w.])[~/][^\s;&|()<>'\"]+", command)
    )
    named = [path for path in typed if len(path.parts) > 2 and not _is_special(path)]
    on_path = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    on_path = [folder for folder in on_path if not folder.is_relative_to(workspace)]
    programs = [*named, *_found_on(on_path, command)]
    programs = [p for p in programs if os.path.exists(p) and not p.is_relative_to(workspace)]
    programs += [path.resolve() for path in programs]
    variables = [*_PROGRAM_VARIABLES.split(), *filter(_FILE_VARIABLES.search, os.environ)]
    found = {*programs, *on_path, *_listed(variables), *map(in_home, _PROGRAMS.split())}
    found.update(_conda_environments())
    for folder in {*on_path, *(path.parent for path in programs)}:
        found.update(_installation(folder))
    found = {path for path in found if len(path.parts) > 1 and not path.is_relative_to(workspace)}
    # The model can write to an environment in the workspace, so only the others are believed.
    own = set(environments)
    outside = [path for path in found | own if not path.is_relative_to(workspace)]
    outside = [path for path in outside if os.path.isfile(path / "pyvenv.cfg")]
    found.update(python for each in (*outside, *own) for python in _base_python(each))
    found.update(source for each in outside for source in _editable_sources(each))
    found = {path for path in found if os.path.exists(path)}
    return found | {path.resolve() for path in found}


def _listed(variables: Iterable[str]) -> set[Path]:
    values = (os.environ.get(name, "").split(os.pathsep) for name in variables)
    return {Path(path) for paths in values for path in paths if os.path.isabs(path)}


def _found_on(path: list[Path], command: str) -> Iterator[Path]:
    """The programs that a command names. One on PATH is often a link to where it is installed."""
    for word in set(re.findall(r"(?<![\w./-])\w[\w.+-]*", command)):
        if program := shutil.which(word, path=os.pathsep.join(map(str, path))):
            yield Path(program)


def _installation(folder: Path) -> Iterator[Path]:
    """What the programs in a folder belong to."""
    yield from (path for path in folder.parents if path.name == "node_modules")
    # An installation has a lib beside its bin. ~/.local does too, and holds much else.
    is_bin = folder.name in ("bin", "sbin", "condabin")
    if is_bin and os.path.isdir(folder.parent / "lib") and folder.parent != in_home(".local"):
        yield folder.parent


def _conda_environments() -> Iterator[Path]:
    with suppress(OSError):
        listed = in_home(".conda/environments.txt").read_text(errors="replace").splitlines()
        yield from (Path(line) for line in listed if os.path.isdir(f"{line}/conda-meta"))


def _is_special(path: Path) -> bool:
    return len(path.parts) < 2 or path.parts[1] in ("dev", "proc", "run")


def _base_python(environment: Path) -> Iterator[Path]:
    with suppress(OSError):
        config = (environment / "pyvenv.cfg").read_text(errors="replace")
        for programs in re.findall(r"(?m)^home = (/.*)$", config):
            if any(Path(programs).parent.glob("lib/python3*/os.py")):
                yield Path(programs).parent


def _editable_sources(environment: Path) -> Iterator[Path]:
    for record in environment.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError):
            if (about := json.loads(record.read_bytes())).get("dir_info", {}).get("editable"):
                yield Path(unquote(urlsplit(about["url"]).path))
