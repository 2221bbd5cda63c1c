"""The model gateway: the providers' APIs on loopback, with each request held to the turn's budget.

`loopback` takes a request from the agent. `relay` sizes it with `anchors` and `held`, and has
`pricing` fit it to the budget and charge it. `upstream` sends it to one of the worker's
`providers`, and passes the answer back.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..errors import GoalError
from . import providers

if TYPE_CHECKING:
    from ..pricing.admission import Payer


@dataclass(frozen=True)
class Gateway:
    """Where an agent sends its model requests during one turn."""

    url: str
    token: str = field(repr=False)
    """What the agent sends as its API key. It is worth nothing once the gateway has closed."""
    used: asyncio.Event
    """Set once a model request has come."""
    failure: Callable[[], GoalError | None] = field(repr=False)
    """Gives the provider's error, if the latest model request failed."""

    @property
    def anthropic_url(self) -> str:
        return self.url + providers.ANTHROPIC.base_path

    @property
    def openai_url(self) -> str:
        return self.url + providers.OPENAI.base_path

    @property
    def gemini_url(self) -> str:
        return self.url + providers.GEMINI.base_path

    @property
    def env(self) -> dict[str, str]:
        """Variables to lay over a child's environment. They also take the place of the keys."""
        env: dict[str, str] = {}
        for provider in providers.configured():
            usual, *others = provider.key_variables
            held = [name for name in others if os.environ.get(name)]
            env |= dict.fromkeys([usual, *held], self.token)
            env[provider.url_variable] = self.url + provider.base_path
            if os.environ.get(provider.headers_variable):
                env[provider.headers_variable] = ""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if env and direct != "*":  # a proxy could not reach this machine's loopback
            hosts = ",".join(filter(None, [direct, "127.0.0.1"]))
            env |= {"no_proxy": hosts, "NO_PROXY": hosts}
        return env


@asynccontextmanager
async def serve(turn: Payer) -> AsyncIterator[Gateway]:
    """Serve until the block ends. An error that fails the turn interrupts the block."""
    from . import loopback, relay

    token = f"threadgoal-{secrets.token_hex(24)}"
    async with (
        relay.opened(turn, token) as relaying,
        loopback.serve(relaying.answer) as url,
        relaying.reading_on(),
    ):
        yield Gateway(url, token, relaying.used, lambda: relaying.failure)
