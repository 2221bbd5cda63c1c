"""A sandbox for commands that run the model's code, made with bubblewrap.

A command sees the system's programs, the user's toolchains and the workspace, and nothing else of
the machine. It can write only to the workspace and to folders of its own.
"""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..errors import GoalError, Permanent
from ..local import conda
from ..local.home import home, private_folder
from ..rules.text import digest
from . import files, toolchains
from .shadow import Shadow
from .worktree import Worktree, packages

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "etc", "opt", "nix", "snap", "sys")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_ISOLATED = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*:[^/\s]*@")
_NO_NETWORK = re.compile(
    r"network is unreachable|name resolution|could not resolve|name or service not known"
    r"|connection refused|no such host|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED",
    re.IGNORECASE,
)


class NoSandbox(Permanent):
    """This machine cannot make a sandbox."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"There is no sandbox here for the model's code: {cause} "
            "To run that code as you, with your files and network, use --no-sandbox."
        )


@dataclass(frozen=True)
class Sandbox:
    """What a project needs beyond its folder: the network, and variables that look like secrets."""

    network: bool = False
    env: Sequence[str] = ()

    async def launcher(
        self,
        workspace: Path,
        worktree: Worktree | None = None,
        named: str = "",
        stand_in: Shadow | None = None,
    ) -> list[str]:
        """The words to put before a command, to run it in the sandbox.

        Paths in `named`, which is the user's own text, are readable. `stand_in` is shown in place
        of the workspace.
        """
        mounts = await asyncio.to_thread(list, self._mounts(workspace, worktree, named, stand_in))
        words = [await program(), *_ISOLATED, *["--share-net"] * self.network]
        return [
            *words,
            *(str(word) for mount in mounts for word in mount),
            "--chdir",
            str(workspace),
        ]

    def _mounts(
        self, workspace: Path, worktree: Worktree | None, named: str, stand_in: Shadow | None
    ) -> Iterator[Sequence[object]]:
        """In order, as each one covers what came before."""
        user, root = Path.home(), files.repository(workspace)
        if user.is_relative_to(workspace):
            raise NoSandbox("the workspace holds your whole home folder. Work in a project's.")
        yield from (("--ro-bind-try", f"/{name}", f"/{name}") for name in _SYSTEM)
        yield "--dev", "/dev", "--proc", "/proc"
        yield from (("--tmpfs", folder) for folder in ("/tmp", "/var/tmp", user))
        # Compilers are slow without their cache, so each workspace keeps one of its own.
        caches = (worktree.folder if worktree else home()) / "caches"
        yield "--bind", private_folder(caches / digest(str(workspace))), user / ".cache"
        borrowed = packages.borrowed(worktree) if worktree else []
        readable = toolchains.find(workspace, named, borrowed)
        readable |= {root, Path("/etc/resolv.conf").resolve()}
        readable = {path for path in readable if not user.is_relative_to(path)}
        covered = readable | {Path("/", name) for name in _SYSTEM}
        for path in sorted(path for path in readable if covered.isdisjoint(path.parents)):
            yield "--ro-bind-try", path, path
        if worktree:  # it lies in the data folder, and the user's checkout must not stand in for it
            hidden = [Path(worktree.repository), home()]
            yield from (("--tmpfs", path) for path in hidden if not user.is_relative_to(path))
            yield from (("--ro-bind-try", path, path.resolve()) for path in (*borrowed, root))
            yield from (("--symlink", p.resolve(), p) for p in borrowed if p.is_symlink())
        yield "--bind", stand_in.folder if stand_in else workspace, workspace
        for name in stand_in.borrowed if stand_in else ():
            yield "--bind-try", workspace / name, workspace / name
        ours = [Path(sys.prefix).resolve(), Path(__file__).resolve().parents[1]]
        fixed = [path for path in ours if path.is_relative_to(workspace) and path != workspace]
        secrets = files.secrets(workspace if user.is_relative_to(root) else root)
        fixed += [path.parent for path in secrets if path.parent.name == ".git"]  # nested ones too
        yield from (("--ro-bind-try", path, path) for path in {workspace / ".git", *fixed})
        secrets += packages.git_settings(worktree) if worktree else [home()]
        for path in (*map(Path, _SYSTEM_SECRETS), *secrets):
            if path.is_dir():
                yield "--tmpfs", path
            elif path.is_file():
                yield "--ro-bind", _empty_file(), path

    def environment(self, allowed: Mapping[str, str]) -> dict[str, str]:
        """What a command would get anyway, less what points out of the sandbox, plus `env`."""
        kept = {
            name: value
            for name, value in allowed.items()
            if not (name.startswith("XDG_") or _URL_WITH_PASSWORD.search(value))
        }
        asked = {name: os.environ[name] for name in self.env if name in os.environ}
        return kept | {"TMPDIR": "/tmp"} | asked

    def explain(self, output: str, given: Mapping[str, str]) -> str:
        """What a command that failed may have lacked, going by its output."""
        words = set(re.findall(r"\b[A-Z][A-Z0-9_]{3,}\b", output))
        hints = [
            f"The sandbox withholds {name}. The user can pass it with --env {name}."
            for name in sorted(words & os.environ.keys() - given.keys())
        ]
        if not self.network and _NO_NETWORK.search(output):
            hints.append("The sandbox has no network. The user can open it with --allow-network.")
        if "Read-only file system" in output:
            hints.append(
                "In the sandbox, only the workspace and /tmp can be written, and not .git."
            )
        return "\n".join(hints)


@cache
def _empty_file() -> Path:
    (file := private_folder(home() / "caches") / "empty").touch()
    return file


async def program() -> str:
    """bubblewrap, from the system or else from conda-forge, once it has been seen to work."""
    if sys.platform != "linux":
        raise NoSandbox("it needs Linux.")
    if not (found := shutil.which("bwrap")):
        try:
            found = str(await conda.install("bubblewrap", home() / "programs/bubblewrap") / "bwrap")
        except GoalError as error:
            raise NoSandbox(f"bubblewrap is not installed. {error}") from None
    if complaint := await asyncio.to_thread(_try, found):
        raise NoSandbox(f"the system does not allow one. {complaint}")
    return found


@cache
def _try(bwrap: str) -> str | None:
    command = [bwrap, *_ISOLATED, *shlex.split("--ro-bind / / --proc /proc --dev /dev true")]
    ran = subprocess.run(command, capture_output=True, text=True)
    return (ran.stderr.strip() or f"It exited with {ran.returncode}.") if ran.returncode else None
