"""The folders outside a workspace that its commands need to read: interpreters and packages."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import files

# Where version managers and package managers keep programs. None of these holds credentials.
_IN_HOME = """
    .pyenv .nvm .volta .asdf .rbenv .sdkman .bun .deno .rustup .virtualenvs go/bin go/pkg
    .cargo/bin .cargo/registry .cargo/git .m2/repository .local/bin .local/lib .local/pipx
    .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/mise
    .local/share/pnpm .local/share/fnm .local/share/virtualenvs .cache/pypoetry/virtualenvs
    .cache/ms-playwright
"""
_VARIABLES = ("PYTHONPATH", "NODE_PATH", "GOROOT", "GOMODCACHE", "JAVA_HOME", "RUSTUP_HOME")


def find(workspace: Path, command: str, borrowed: Sequence[Path] = ()) -> set[Path]:
    """What the environment and the user's command name, and the Pythons behind those."""
    typed = (
        Path(os.path.expanduser(word))
        for word in re.findall(r"(?<![\w.])[~/][^\s;&|()<>'\"]+", command)
    )
    named = [path for path in typed if len(path.parts) > 2 and os.path.exists(path)]
    on_path = [Path(folder) for folder in os.get_exec_path()]
    listed = (os.environ.get(name, "").split(os.pathsep) for name in _VARIABLES)
    found = {Path(folder) for folders in listed for folder in folders} | {*named, *on_path}
    found.update(borrowed)
    found |= {Path.home() / name for name in _IN_HOME.split()}
    for folder in {*on_path, *(path.parent for path in named)}:
        # An installation has a lib beside its bin. ~/.local does too, and holds much else.
        if (folder.parent / "lib").is_dir() and folder.parent != Path.home() / ".local":
            found.add(folder.parent)
    found = {path for path in found if path.is_absolute() and not _is_special(path)}
    found = {path for path in found if not path.is_relative_to(workspace)}
    outside = [path for path in found if (path / "pyvenv.cfg").is_file()]
    for environment in (*outside, *(workspace / name for name in files.environments(workspace))):
        found.update(_base_python(environment))
    # The model can write to an environment in the workspace, so only the others are believed here.
    found.update(source for environment in outside for source in _editable_sources(environment))
    return found | {path.resolve() for path in found}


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
