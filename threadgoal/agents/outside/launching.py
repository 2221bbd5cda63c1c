"""Making an outside agent's command ready for one turn, in the sandbox if there is one."""

import os
import re
import sys
import sysconfig
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

from ...gateway import Gateway
from ...workspace import process
from ...workspace.prepared import Prepared
from ...workspace.sandbox import Needs, Sandbox
from ...workspace.shadow import Shadow
from ...workspace.workspace import Workspace
from . import homes, routing
from .sign_in import exchanging
from .turn_socket import TURN

_OURS = re.compile(r"^(TEMPORAL|THREADGOAL)_")


@asynccontextmanager
async def prepared(
    command: str,
    workspace: Workspace,
    sandbox: Sandbox | None,
    socket: Path | None,
    gateway: Gateway | None,
    more: Mapping[str, str] = {},
    stand_in: Shadow | None = None,
) -> AsyncIterator[Prepared]:
    """It reaches its turn through `socket`, and the gateway stands in for the providers."""
    # Last, so that the child finds threadgoal and still runs its own Python.
    scripts = sysconfig.get_path("scripts")
    given = {"PATH": os.pathsep.join([*os.get_exec_path(), scripts]), **more}
    given |= {TURN: str(socket)} if socket else {}
    given |= routing.variables(gateway) if gateway else {}
    if not sandbox:
        env, needs = process.without(_OURS) | given, Needs(stand_in=stand_in)
        async with workspace.prepared(command, env, None, needs) as ready:
            yield ready
        return
    known, sockets = homes.named_in(command), [socket.parent] if socket else []
    env = sandbox.environment(process.without())
    for home in known:
        env |= home.env()
    needs = Needs(
        named=command,
        stand_in=stand_in,
        internet=True,
        ports=[port] if gateway and (port := urlsplit(gateway.url).port) else [],
        readable=[*sockets, *(path for home in known for path in home.readable())],
        always=_threadgoal(),
        copied=[path for home in known for path in home.copied()],
        kept={path: ours for home in known for path, ours in home.kept(workspace).items()},
    )
    async with (
        exchanging([each for home in known for each in home.sign_ins(workspace)]),
        workspace.prepared(command, env | given, sandbox, needs) as ready,
    ):
        yield ready


def _threadgoal() -> list[Path]:
    """What `threadgoal tool` and `threadgoal mcp` run on."""
    package = Path(__file__).parents[2]
    installed = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    script = Path(sysconfig.get_path("scripts"), "threadgoal")
    return [package, script, Path(sys.prefix), Path(sys.base_prefix), *installed]
