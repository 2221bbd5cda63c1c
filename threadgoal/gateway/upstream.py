"""The gateway's side of a provider: the real key goes out, and never comes back."""

from contextlib import aclosing

import httpx2

from .loopback import Exchange, Headers
from .providers import Provider

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
SHORTEST_SECRET = 20
"""A shorter key may be a word, such as `ollama`, that a model has every right to write."""
_NOT_PASSED = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "alt-svc"),
    *("content-length", "transfer-encoding", "content-encoding", "accept-encoding"),
    *("cookie", "set-cookie", "proxy-authorization", "x-http-method-override", *KEY_HEADERS),
}


class Upstream:
    """The provider that one request from the agent is for."""

    def __init__(self, client: httpx2.AsyncClient, provider: Provider, exchange: Exchange) -> None:
        self._client, self.provider, self._exchange = client, provider, exchange
        self._key = provider.key.encode()

    async def send(self, path: str, body: bytes) -> aclosing[httpx2.Response]:
        exchange, provider = self._exchange, self.provider
        passed = {k: v for k, v in exchange.headers.items() if k not in _NOT_PASSED}
        # A compressor may hold a stream's first events back.
        headers = {**passed, **provider.credentials(), "accept-encoding": "identity"}
        outgoing = self._client.build_request(
            exchange.method,
            provider.url_for(path),
            params=exchange.query or None,
            headers=[(name.encode(), value.encode("latin-1")) for name, value in headers.items()],
            content=body,
        )
        return aclosing(await self._client.send(outgoing, stream=True))

    def redact(self, content: bytes, *, is_error: bool) -> bytes:
        """A server may quote the key, above all in an error."""
        is_secret = is_error or len(self._key) >= SHORTEST_SECRET
        return content.replace(self._key, b"[key]") if is_secret else content

    def headers(self, response: httpx2.Response) -> Headers:
        return [
            (name, self.redact(value, is_error=False))
            for name, value in response.headers.raw
            if name.decode().lower() not in _NOT_PASSED
        ]

    async def read(self, response: httpx2.Response) -> bytes:
        return self.redact(await response.aread(), is_error=not response.is_success)

    def no_answer(self, error: Exception) -> str:
        return f"{self.provider.name} did not answer ({type(error).__name__})."
