"""Finding the Temporal server."""

import asyncio
import re
from dataclasses import dataclass
from urllib.parse import quote

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from .. import protocol
from ..errors import NoServer
from .embedded import EmbeddedServer

CONNECT_WITHIN = 5
_TLS_FAULT = re.compile(r"\w*(Certificate|PrivateKey|InvalidMessage|AlertReceived)\w*(\(\w+\))?")


@dataclass(frozen=True)
class Server:
    """A connection to the server that commands use."""

    client: Client
    embedded: EmbeddedServer | None = None

    @property
    def name(self) -> str:
        address = self.client.service_client.config.target_host
        kind = "embedded" if self.embedded else f"namespace {self.client.namespace}"
        return f"{address} ({kind})"

    def link(self, name: str, prefix: str = protocol.PREFIX) -> str | None:
        """A thread's or a list's page in the web UI. Only the embedded server's is known."""
        if not self.embedded:
            return None
        page = quote(prefix + name, safe=":")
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
        await embedded.ensure_standby()
        config = {"target_host": address}
    try:
        return Server(await asyncio.wait_for(Client.connect(**config), CONNECT_WITHIN), embedded)
    except (RuntimeError, TimeoutError, ValueError) as error:
        cause = f"{str(error) or 'no answer'}. Check that it is up."
        if embedded:
            cause = "no answer. Run threadgoal server stop, then try again."
        elif "refused" in str(error).lower():
            cause = "it refused the connection. Check that it is up."
        elif config.get("tls") and (found := _TLS_FAULT.search(str(error))):
            cause = f"TLS failed with {found[0]}. Check the TEMPORAL_TLS_* settings."
        raise NoServer(f"Cannot reach the Temporal server at {address}: {cause}") from None
