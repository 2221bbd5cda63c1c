"""Finding the Temporal server."""

import asyncio
from dataclasses import dataclass
from urllib.parse import quote

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from . import wire
from .embedded import EmbeddedServer
from .errors import NoServer

CONNECT_WITHIN = 5


@dataclass(frozen=True)
class Server:
    client: Client
    embedded: EmbeddedServer | None = None

    @property
    def name(self) -> str:
        address = self.client.service_client.config.target_host
        kind = "embedded" if self.embedded else f"namespace {self.client.namespace}"
        return f"{address} ({kind})"

    def link(self, thread_id: str) -> str | None:
        """The thread's page in the web UI, whose address is known only for the embedded server."""
        if not self.embedded:
            return None
        page = quote(wire.PREFIX + thread_id, safe=":")
        return f"{self.embedded.record().ui}/namespaces/default/workflows/{page}"


def configured_address() -> str | None:
    try:
        return ClientConfig.load_client_connect_config().get("target_host")
    except RuntimeError as error:
        raise NoServer(f"The Temporal client settings cannot be read: {error}") from None


async def connect() -> Server:
    """The server that TEMPORAL_ADDRESS or a profile names, or else the embedded one."""
    if address := configured_address():
        embedded, config = None, ClientConfig.load_client_connect_config()
    else:
        embedded = EmbeddedServer()
        address = (await embedded.ensure()).address
        config = {"target_host": address}
    try:
        return Server(await asyncio.wait_for(Client.connect(**config), CONNECT_WITHIN), embedded)
    except (RuntimeError, TimeoutError, ValueError) as error:
        fix = "Run threadgoal server stop, then try again." if embedded else "Check that it is up."
        cause = "it refused the connection" if "refused" in str(error).lower() else str(error)
        raise NoServer(
            f"Cannot reach the Temporal server at {address}: {cause or 'no answer'}. {fix}"
        ) from None
