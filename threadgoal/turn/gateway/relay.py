"""One request's way through the gateway: who may send it, where it goes, and what it is charged."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

import httpx2
from pydantic_core import from_json, to_json

from ...errors import GoalError, Permanent, Transient, Unusable
from ...rules.text import headline
from ..allowance import SAFE_OUTPUT_CAP, Request
from . import estimates, prices
from .formats import FORMATS, FREE, Json, Prompt
from .loopback import Exchange, Headers, Refusal
from .prices import Tariff
from .providers import PROVIDERS, Provider
from .reply import Reply

if TYPE_CHECKING:
    from ..turn import Turn

CONNECT_WITHIN = 30
LONG_WINDOW, LONG_OUTPUT_CAP = 200_000, 32_000
"""Models with a long window write, and think, at length."""

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_NOT_PASSED = {
    *("host", "connection", "keep-alive", "te", "trailer", "upgrade", "expect", "alt-svc"),
    *("content-length", "transfer-encoding", "content-encoding", "accept-encoding"),
    *("cookie", "set-cookie", "proxy-authorization", "x-http-method-override", *_KEY_HEADERS),
}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_CACHED_FOR_AN_HOUR = re.compile(rb'"ttl":\s*"1h"')


class Relay:
    """Passes one turn's requests to the providers."""

    def __init__(self, turn: "Turn", token: str, client: httpx2.AsyncClient) -> None:
        self._turn, self._token, self._client = turn, token, client
        self.used = asyncio.Event()
        self.failure: Transient | Permanent | None = None
        """Why the latest model request failed, if it did."""

    async def answer(self, exchange: Exchange) -> None:
        self._require_token(exchange)
        provider, path = _route(exchange)
        if FREE[provider].fullmatch(f"{exchange.method} {path}"):
            return await self._pass_free(exchange, provider, path)
        for api in FORMATS:
            found = api.provider is provider and api.path.fullmatch(path)
            if found and exchange.method == "POST":
                body = await _decoded(exchange)
                return await self._pass_paid(exchange, api(_parse(body), found), path, body)
        raise Refusal(403, f"{exchange.method} /{path} cannot be metered, so it is refused.")

    def _require_token(self, exchange: Exchange) -> None:
        offered = [exchange.query.pop("key", "")]
        offered += [exchange.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
        if not any(hmac.compare_digest(one.encode(), self._token.encode()) for one in offered):
            raise Refusal(
                401,
                "The gateway takes only this turn's token. Have the agent read its API key from "
                "the environment. To use its own sign-in, start the worker without that key.",
            )

    async def _pass_free(self, exchange: Exchange, provider: Provider, path: str) -> None:
        body = await _decoded(exchange)
        try:
            async with (
                asyncio.timeout(self._turn.settings.request_timeout),
                await self._send(exchange, provider, path, body) as response,
            ):
                content = await _without_key(response, provider)
        except (httpx2.HTTPError, TimeoutError) as error:
            raise Refusal(502, _no_answer(provider, error)) from None
        await exchange.respond(response.status_code, _headers(response), content)

    async def _pass_paid(self, exchange: Exchange, prompt: Prompt, path: str, body: bytes) -> None:
        self.used.set()
        turn, provider = self._turn, prompt.provider
        tariff = Tariff(
            provider.prices, provider.url, **Tariff.terms(prompt.body) | {"model": prompt.model}
        )
        window = turn.settings.context_window or tariff.window or prompt.usual_window
        anchors = estimates.anchors(turn.journal_id, prompt.model)
        size = anchors.size(prompt.body, window or LONG_WINDOW)
        price = tariff.most(size.tokens, cached_for_an_hour=bool(_CACHED_FOR_AN_HOUR.search(body)))
        wanted = prompt.max_output * prompt.answers if prompt.max_output else None
        async with turn.request(
            size.tokens, price=price, max_output=wanted, safe_cap=_safe_cap(window)
        ) as request:
            if request.max_output and request.max_output != wanted:
                if (cap := request.max_output // prompt.answers) < prompt.least_output:
                    request.rejected()
                    await turn.fall_short(request)
                prompt.cap(cap)
                prompt.changed = True
            body = to_json(prompt.body) if prompt.changed else body
            async with await self._ask(exchange, provider, path, body, request) as response:
                if not response.is_success:
                    return await self._pass_rejection(exchange, provider, response, request)
                streamed = "event-stream" in response.headers.get("content-type", "")
                reply = Reply(prompt, tariff, streamed=streamed)
                try:
                    await _pass_reply(exchange, response, reply)
                finally:
                    if reply.charge(request) and (used := request.usage):
                        anchors.learn(size, used.input_tokens, used.output_tokens, reply.id)
                    request.text = headline(reply.problem.replace(provider.key, "[key]"), 500)
                    self.failure = Transient(request.text) if reply.problem else None
        return None

    async def _ask(
        self, exchange: Exchange, provider: Provider, path: str, body: bytes, request: Request
    ) -> aclosing[httpx2.Response]:
        try:
            return await self._send(exchange, provider, path, body)
        except httpx2.HTTPError as error:
            if isinstance(error, _NEVER_SENT):
                request.rejected()
            self.failure = Transient(_no_answer(provider, error))
            raise Refusal(502, str(self.failure)) from None

    async def _send(
        self, exchange: Exchange, provider: Provider, path: str, body: bytes
    ) -> aclosing[httpx2.Response]:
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

    async def _pass_rejection(
        self, exchange: Exchange, provider: Provider, response: httpx2.Response, request: Request
    ) -> None:
        request.rejected()
        status, content = response.status_code, b""
        with suppress(httpx2.HTTPError):
            content = await _without_key(response, provider)
        said = headline(content.decode(errors="replace"), 500)
        request.text = f"{provider.name} answered {status}: {said}"
        if status >= 500 or status in (408, 409, 425, 429):
            wait = response.headers.get("retry-after", "")
            self.failure = Transient(
                request.text, retry_after=int(wait) if wait.isdecimal() else None
            )
        else:
            self.failure = Permanent(request.text)
        await exchange.respond(status, _headers(response), content)


@asynccontextmanager
async def opened(turn: "Turn", token: str) -> AsyncIterator[Relay]:
    """If the agent fails just after the provider did, the provider's error decides on a retry."""
    await asyncio.to_thread(prices.load)
    timeout = httpx2.Timeout(None, connect=CONNECT_WITHIN)  # the turn limits each request's time
    async with httpx2.AsyncClient(timeout=timeout) as client:
        relay = Relay(turn, token, client)
        try:
            yield relay
        except Exception as error:
            if isinstance(error, Transient) and isinstance(relay.failure, Transient):
                error.retry_after = error.retry_after or relay.failure.retry_after
            if not relay.failure or isinstance(error, Permanent | Transient | Unusable):
                raise
            if isinstance(error, GoalError):
                relay.failure.args = (f"{relay.failure}\n{error}",)
            raise relay.failure from error


async def _pass_reply(exchange: Exchange, response: httpx2.Response, reply: Reply) -> None:
    """An agent that hangs up ends a stream. Any other answer is written already, so it is read."""
    exchange.begin(response.status_code, _headers(response))
    try:
        async with exchange.while_connected() if reply.streamed else nullcontext():
            async for data in response.aiter_bytes():
                with nullcontext() if reply.streamed else suppress(ConnectionError):
                    await exchange.write(reply.feed(data))
    except httpx2.HTTPError:
        reply.break_off()
    except ConnectionError:
        if not reply.final:  # some agents hang up as soon as they have read the last event
            raise
    else:
        await exchange.write(reply.finish())
        exchange.end()


def _route(exchange: Exchange) -> tuple[Provider, str]:
    """The provider that the request is for, and the rest of its path."""
    if exchange.headers.get("upgrade", "").lower() == "websocket":
        raise Refusal(426, "A WebSocket cannot be metered. Use HTTP.")
    for provider in PROVIDERS:
        if exchange.path.startswith(base := f"{provider.base_path}/"):
            if not provider.key:
                raise Refusal(403, f"The worker has no {provider.key_variables[0]}.")
            return provider, exchange.path.removeprefix(base)
    raise Refusal(404, f"There is no API at {exchange.path}.")


async def _decoded(exchange: Exchange) -> bytes:
    body = await exchange.body()
    if not (encoding := exchange.headers.get("content-encoding")):
        return body
    try:  # the client library's decoders are reached only through a response
        return httpx2.Response(200, headers={"content-encoding": encoding}, content=body).content
    except httpx2.DecodingError:
        raise Refusal(400, f"The body is not valid {encoding}.") from None


def _parse(body: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(parsed := from_json(body, allow_inf_nan=False), dict):
            return parsed
    raise Refusal(400, "The body must be a JSON object, plain or compressed with gzip or deflate.")


def _safe_cap(window: int | None) -> int:
    """The cap on an answer that the agent left uncapped, once the budget needs one."""
    if not window:
        return SAFE_OUTPUT_CAP
    return LONG_OUTPUT_CAP if window >= LONG_WINDOW else min(SAFE_OUTPUT_CAP, window // 4)


def _headers(response: httpx2.Response) -> Headers:
    return [pair for pair in response.headers.raw if pair[0].decode().lower() not in _NOT_PASSED]


async def _without_key(response: httpx2.Response, provider: Provider) -> bytes:
    """The whole body. A server may quote the key in an error."""
    content = await response.aread()
    return content if response.is_success else content.replace(provider.key.encode(), b"[key]")


def _no_answer(provider: Provider, error: Exception) -> str:
    return f"{provider.name} did not answer ({type(error).__name__})."
