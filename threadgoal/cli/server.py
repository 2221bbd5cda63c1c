"""The command for the embedded server."""

from typing import Annotated, Literal

from typer import Argument

from . import options as o
from .app import SET_UP, command
from .terminal import tell, tell_json, warn


@command(SET_UP, "server stop")
async def _server(
    action: Annotated[Literal["status", "start", "stop"], Argument()] = "status",
    shared: Annotated[bool, o.flag("shared", "Start although others are logged in.")] = False,
    json: o.Json = False,
) -> int:
    """Show, start or stop the embedded Temporal server."""
    from ..local.embedded import EmbeddedServer
    from ..local.server import configured_address

    embedded = EmbeddedServer()
    if address := configured_address():
        warn(f"Commands use the server at {address}, not the embedded one.")
    if action == "stop":
        tell("Stopped the embedded server." if await embedded.stop() else "It was not running.")
        return 0
    if shared:
        embedded.save(embedded.record().model_copy(update={"shared": True}))
    if action == "start":
        await embedded.ensure()
        await embedded.ensure_standby()
    record = embedded.record()
    running = record.process() is not None
    where = {"address": record.address, "ui": record.ui, "pid": record.pid} if running else {}
    if json:
        tell_json({"running": running, **where, "data": str(embedded.root)})
    elif running:
        tell(f"Running at {record.address}, process {record.pid}\nWeb UI: {record.ui}")
        tell(f"Data: {embedded.root}")
    else:
        tell("The embedded server is not running. The next command that needs it starts it.")
    return 0 if running else 5
