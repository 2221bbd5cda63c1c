"""The gateway's side of a provider: the real key goes out, and never comes back."""

import asyncio
import re
from collections.abc import Callable
from contextlib import aclosing, suppress

import httpx2

from ..errors import GoalError, Permanent, Transient, Unusable
from ..pricing.reply import Reply
from ..provider_errors import (
    KEY_HEADERS,
    blames_content,
    is_passing,
    keys_in,
    redact,
    retry_after,
    taken_out,
)
from ..rules.text import headline
from .loopback import Exchange, Headers
from .providers import Provider

READ_ON = 10
"""Seconds of silence after which a stream that the agent hung up on is given up."""
_TOOL_RESULT = re.compile(rb'"(tool_result|tool_call_id|\w+_call_output|functionResponse)"')
_NOT_PASSED = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "alt-svc"),
    *("content-length", "transfer-encoding", "content-encoding", "accept-encoding"),
    *("cookie", "set-cookie", "proxy-authorization", "x-http-method-override", *KEY_HEADERS),
}


class Upstream:
    """The provider that one request from the agent is for."""

    def __init__(
        self, client: httpx2.AsyncClient, provider: Provider, exchange: Exchange, timeout: float
    ) -> None:
        self._client, self.provider, self._exchange = client, provider, exchange
        self._keys, self._timeout = {provider.key, *keys_in(provider.credentials())}, timeout

    async def send(
        self, path: str, body: bytes, as_asked: bool = True
    ) -> aclosing[httpx2.Response]:
        """`as_asked` is false for a call of the gateway's own, which lacks the agent's query."""
        exchange, provider = self._exchange, self.provider
        passed = {k: v for k, v in exchange.headers.items() if k not in _NOT_PASSED}
        # A compressor may hold a stream's first events back.
        headers = {**passed, **provider.credentials(), "accept-encoding": "identity"}
        outgoing = self._client.build_request(
            exchange.method,
            provider.url_for(path),
            params=exchange.query if as_asked and exchange.query else None,
            headers=[(name.encode(), value.encode("latin-1")) for name, value in headers.items()],
            content=body,
        )
        return aclosing(await self._client.send(outgoing, stream=True))

    async def fetch(
        self, path: str, body: bytes, as_asked: bool = True
    ) -> tuple[httpx2.Response, bytes]:
        """Make a call that is free, and read all of its answer."""
        async with (
            asyncio.timeout(self._timeout),
            await self.send(path, body, as_asked) as response,
        ):
            return response, await self.read(response)

    async def pass_on(
        self, response: httpx2.Response, reply: Reply, on_data: Callable[[], None]
    ) -> None:
        """Pass an answer to the agent. If that hangs up, read on, since the usage comes last."""
        exchange, loop = self._exchange, asyncio.get_running_loop()

        def wait_briefly() -> None:
            if reply.streamed and not patience.expired():
                patience.reschedule(loop.time() + READ_ON)

        async def watch() -> None:
            await exchange.hung_up()
            wait_briefly()

        async def write(data: bytes) -> None:
            if watching.done():
                wait_briefly()
            else:
                with suppress(ConnectionError):
                    await exchange.write(self.redact(data, is_error=bool(reply.error)))

        exchange.begin(response.status_code, self.headers(response))
        watching, patience = asyncio.create_task(watch()), asyncio.timeout(None)
        try:
            with suppress(TimeoutError):
                async with patience:
                    async for data in response.aiter_bytes():
                        on_data()
                        await write(reply.feed(data))
                    await write(reply.finish())
                    if not watching.done():
                        exchange.end()
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    def failure(self, response: httpx2.Response, content: bytes, sent: bytes) -> GoalError:
        """What follows from a rejection, if the agent then gives up."""
        status, text = response.status_code, headline(content.decode(errors="replace"), 500)
        said = f"{self.provider.name} answered {status}: {text}"
        if is_passing(status, said):
            return Transient(said, retry_after=retry_after(response))
        return _refused_content(status, said, sent) or Permanent(said)

    def failure_in(self, reply: Reply, sent: bytes) -> GoalError | None:
        """The same for an error inside an answer, where there is no status to go by."""
        if not reply.error:
            return None
        quoted = self.redact(reply.error.encode(errors="replace"), is_error=True)
        said = headline(quoted.decode(), 500)
        kind = Transient if is_passing(500, said) else Permanent
        return _refused_content(400, said, sent) or kind(said)

    def redact(self, content: bytes, *, is_error: bool) -> bytes:
        return redact(content, self._keys, is_error=is_error)

    def headers(self, response: httpx2.Response) -> Headers:
        return [
            (name, self.redact(value, is_error=False))
            for name, value in response.headers.raw
            if name.decode().lower() not in _NOT_PASSED
        ]

    async def read(self, response: httpx2.Response) -> bytes:
        return self.redact(await response.aread(), is_error=not response.is_success)

    async def page(self, response: httpx2.Response) -> str:
        text = headline((await self.read(response)).decode(errors="replace"), 200)
        return f"{self.provider.name} sent a page in place of an answer: {text}"

    def no_answer(self, error: Exception) -> str:
        return f"{self.provider.name} did not answer ({type(error).__name__})."


def _refused_content(status: int, said: str, sent: bytes) -> Unusable | None:
    is_from_tool = blames_content(status, said) and _TOOL_RESULT.search(sent)
    return Unusable(taken_out(said)) if is_from_tool else None
