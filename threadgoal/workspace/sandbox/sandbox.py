"""The user's choices for a sandbox, and the making of one for a command."""

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ...display.sandbox_halt import sandbox_halt
from .. import files
from ..worktree import Worktree
from . import guarded, network, offline, programs
from .lacks import Lack, Limits
from .layout import Layout
from .mounts import Mounts, own_folder
from .mounts import Needs as Needs
from .secrets import Secrets

_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*:[^/\s]*@")
_POINTS_OUT = re.compile(r"XDG_(?!(CACHE|CONFIG|DATA|STATE)_HOME)|DBUS_|SSH_AUTH_SOCK")
_COUNTERS = Path("/run/packets")


@contextmanager
def _never_made(file: Path) -> Iterator[None]:
    """No mount can keep a command from making a file, so one that it makes is renamed."""
    was_there = file.is_file()
    try:
        yield
    finally:
        if file.is_file() and not was_there:
            file.replace(file.with_name(f"{file.name}.refused"))


@dataclass(frozen=True)
class Entered:
    """A sandbox that is ready for one command."""

    launcher: list[str]
    """The words to put before the command."""
    limits: Limits


@dataclass(frozen=True)
class Sandbox:
    """What a project needs beyond its folder: the network, secret variables and other paths."""

    network: bool = False
    env: Sequence[str] = ()
    paths: Sequence[str | Path] = ()
    fixed: Sequence[Path] = ()
    """Files in the workspace that are run outside the sandbox, and so may not be changed."""

    async def require(self, workspace: Path, *, internet: bool = False) -> None:
        """Raise NoSandbox unless one can be made here, and Refused if it cannot open a path."""
        guarded.refuse(self.paths)
        await self._programs(internet)
        Mounts.require_project(workspace)

    def environment(self, allowed: Mapping[str, str]) -> dict[str, str]:
        """What a command would get anyway, less what points out of the sandbox, plus `env`."""
        kept = {
            name: value
            for name, value in allowed.items()
            if not (_POINTS_OUT.match(name) or _URL_WITH_PASSWORD.search(value))
        }
        asked = {name: os.environ[name] for name in self.env if name in os.environ}
        # A cache and the workspace are different mounts, so uv could not link between them.
        return kept | {"TMPDIR": "/tmp", "UV_LINK_MODE": "copy"} | asked

    def refusal(self, lacks: Sequence[Lack]) -> str:
        """Why a check cannot pass. An option that is given again replaces its saved values."""
        options = [lack.option for lack in lacks]
        for flag, values in (("--env", self.env), ("--allow-path", self.paths)):
            if any(option.startswith(flag) for option in options):
                options += [shlex.join([flag, str(value)]) for value in values]
        return sandbox_halt(" ".join(lack.cause for lack in lacks), " ".join(options))

    @asynccontextmanager
    async def entered(
        self,
        workspace: Path,
        worktree: Worktree | None,
        survey: files.Survey,
        env: Mapping[str, str],
        needs: Needs,
    ) -> AsyncIterator[Entered]:
        bwrap, pasta = await self._programs(needs.internet)
        known = Secrets(own_folder(workspace, worktree, "-secrets"))
        allowed = [Path(path).expanduser().resolve() for path in self.paths]
        settings_file = survey.root / files.SETTINGS
        fixed = [*self.fixed, *([settings_file.resolve()] if settings_file.is_file() else [])]

        def prepare(scratch: Path) -> Entered:
            layout, words = Layout(bwrap, scratch), [bwrap, *programs.ISOLATED]
            mounts = Mounts(layout, workspace, worktree)
            secrets = mounts.fill(survey, needs, allowed, known.hidden(survey), fixed)
            if needs.internet and os.getuid() == 0:  # or Codex could not make its own sandbox
                words += ["--cap-add", "CAP_SETFCAP"]
            counters = None if pasta else scratch / "counters"
            if counters:
                counters.touch()
                added = offline.variables(workspace).items()
                words += [w for pair in added if pair[0] not in env for w in ("--setenv", *pair)]
                layout.mount("--bind", _COUNTERS, counters)
            if pasta:
                ports, rules = network.plan(needs.ports, whole=self.network)
                words = [*network.launcher(pasta, ports, rules), *words, "--share-net"]
                if settings := network.resolver_settings():
                    layout.write(network.RESOLVER_SETTINGS.resolve(), settings)
            words += [*layout.words(), "--chdir", str(workspace)]
            words += network.counting(_COUNTERS) if counters else []
            return Entered(words, Limits(layout, env, secrets, self.network, counters))

        with TemporaryDirectory(prefix="threadgoal-", ignore_cleanup_errors=True) as scratch:
            entered = await asyncio.to_thread(prepare, Path(scratch))
            with _never_made(settings_file):
                async with known.during_command():
                    yield entered

    async def _programs(self, internet: bool) -> tuple[str, str | None]:
        bwrap = await programs.bubblewrap()
        if not (self.network or internet):
            return bwrap, None
        pasta = await programs.pasta()
        await programs.require(*network.launcher(pasta, rules=[network.Rule("127.0.0.1")]))
        return bwrap, pasta
