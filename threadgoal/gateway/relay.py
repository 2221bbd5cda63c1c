"""One request's way through the gateway: who may send it, where it goes, and what it is charged."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx2
from pydantic_core import from_json, to_json

from ..errors import GoalError, Permanent, Transient, Unusable
from ..pricing import apis, tariff
from ..pricing.admission import Admitted, Payer, admit
from ..pricing.prompt import Invalid, Json, Prompt
from ..pricing.reply import Reply, is_page
from ..pricing.request import LONG_WINDOW, safe_cap
from ..provider_errors import KEY_HEADERS, is_rejection, never_ran
from .anchors import anchors
from .held import Held
from .loopback import Exchange, HttpError
from .providers import PROVIDERS, Provider
from .upstream import Upstream

CONNECT_WITHIN = 30
READ_ON_AT_CLOSE = 60
"""Seconds that a closing gateway waits for the bills of the requests that the agent left behind."""


class Relay:
    """Passes one turn's requests to the providers."""

    def __init__(self, turn: Payer, token: str, client: httpx2.AsyncClient) -> None:
        self._turn, self._token, self._client = turn, token, client
        self.used = asyncio.Event()
        self.failure: GoalError | None = None
        """Why the latest model request failed, if it did."""
        self._in_flight: set[asyncio.Future[None]] = set()
        self._closing, self._held = False, Held(turn.journal_id)

    @asynccontextmanager
    async def reading_on(self) -> AsyncIterator[None]:
        """After the block, wait for the answers that are still coming, unless the turn was cut."""
        try:
            yield
        except Exception:
            await self._await_answers()
            raise
        await self._await_answers()

    async def _await_answers(self) -> None:
        self._closing = True
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=READ_ON_AT_CLOSE)

    async def answer(self, exchange: Exchange) -> None:
        self._require_token(exchange)
        provider, path = _route(exchange)
        upstream = Upstream(self._client, provider, exchange, self._turn.settings.request_timeout)
        if provider.free.fullmatch(f"{exchange.method} {path}"):
            return await self._pass_free(exchange, upstream, path)
        api, model = apis.find(path) or (None, "")
        if not (api and api.provider == provider.prices and exchange.method == "POST"):
            raise HttpError(403, f"{exchange.method} /{path} cannot be metered, so it is refused.")
        body = await _decoded(exchange)
        prompt = api(_parse(body), tariff.Tariff(provider.prices, provider.url, model), body)
        if prompt.body.get("background"):
            raise HttpError(403, "A background response cannot be metered. Turn background off.")
        self._in_flight.add(landed := asyncio.get_running_loop().create_future())
        try:
            return await self._pass_paid(exchange, upstream, prompt, path, body)
        except Invalid as error:
            raise HttpError(400, str(error)) from None
        except Transient:
            if not self._closing:  # otherwise nobody was waiting for the answer that timed out
                raise
        finally:
            self._in_flight.remove(landed)
            landed.set_result(None)

    def _require_token(self, exchange: Exchange) -> None:
        offered = [exchange.query.pop("key", "")]
        offered += [exchange.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
        is_right = any(hmac.compare_digest(one.encode(), self._token.encode()) for one in offered)
        if self._closing or not is_right:
            raise HttpError(
                401,
                "The gateway takes only this turn's token. Have the agent read its API key from "
                "the environment. To use its own sign-in, start the worker without that key.",
            )

    async def _pass_free(self, exchange: Exchange, upstream: Upstream, path: str) -> None:
        body = await _decoded(exchange)
        try:
            response, content = await upstream.fetch(path, body)
        except (httpx2.HTTPError, TimeoutError) as error:
            raise HttpError(502, upstream.no_answer(error)) from None
        if response.is_success and exchange.method == "POST" and path.startswith("conversations"):
            self._held.add_items(path, body, content)
        await exchange.respond(response.status_code, upstream.headers(response), content)

    async def _pass_paid(
        self, exchange: Exchange, upstream: Upstream, prompt: Prompt, path: str, body: bytes
    ) -> None:
        self.used.set()
        turn, held = self._turn, None
        window = turn.settings.context_window or prompt.tariff.window or prompt.usual_window
        if prompt.held and (held := await self._held.size(prompt, upstream)) is None:
            held = window or LONG_WINDOW
        named = await self._held.named(prompt, upstream, window or LONG_WINDOW)
        earlier = anchors(turn.journal_id, prompt.tariff.model)
        size = earlier.size(prompt.body, held, named)
        prompt.ask_for_usage()
        async with admit(turn, prompt, size.tokens, safe_cap(window)) as admitted:
            admitted.limit(prompt)
            body = to_json(prompt.body) if prompt.changed else body
            reply = await self._ask(exchange, upstream, admitted, prompt, path, body)
        used = admitted.request.usage
        if reply and used and used.tokens and not used.estimated_tokens:
            # The bill of a provider's own tool loop adds up several contexts.
            if not (reply.calls or reply.answer[prompt.usage_field].get("iterations")):
                earlier.learn(size, used.input_tokens)
            for context in (prompt.held, reply.id):
                self._held.learn(context, used.tokens)
            self._held.learn_items(reply, used.output_tokens)

    async def _ask(
        self,
        exchange: Exchange,
        upstream: Upstream,
        admitted: Admitted,
        prompt: Prompt,
        path: str,
        body: bytes,
    ) -> Reply | None:
        request = admitted.request
        try:
            sent = await upstream.send(path, body)
        except httpx2.HTTPError as error:
            if never_ran(error):
                request.rejected()
            self.failure = Transient(upstream.no_answer(error))
            raise HttpError(502, str(self.failure)) from None
        async with sent as response:
            if not response.is_success:
                if is_rejection(response.status_code, request.seconds):
                    request.rejected()
                else:
                    admitted.charge(Reply(prompt, ""))
                content = b""
                with suppress(httpx2.HTTPError):
                    content = await upstream.read(response)
                self.failure = upstream.failure(response, content, body)
                request.text = str(self.failure)
                await exchange.respond(response.status_code, upstream.headers(response), content)
                return None
            if await is_page(response):
                request.rejected()
                self.failure = Transient(await upstream.page(response))
                raise HttpError(503, str(self.failure))
            reply = Reply(prompt, response.headers.get("content-type", ""))
            broken = None
            try:
                await upstream.pass_on(response, reply, request.alive)
            except httpx2.HTTPError, httpx2.StreamError:
                broken = None if reply.final else Transient("The model's answer broke off.")
            finally:
                admitted.charge(reply)
                self.failure = upstream.failure_in(reply, body) or broken
                request.text = str(self.failure or "")
            return reply


@asynccontextmanager
async def opened(turn: Payer, token: str) -> AsyncIterator[Relay]:
    """If the agent fails just after the provider did, the provider's error decides on a retry."""
    await asyncio.to_thread(tariff.load)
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


def _route(exchange: Exchange) -> tuple[Provider, str]:
    """The provider that the request is for, and the rest of its path."""
    if exchange.headers.get("upgrade", "").lower() == "websocket":
        raise HttpError(426, "A WebSocket cannot be metered. Use HTTP.")
    for provider in PROVIDERS:
        if exchange.path.startswith(base := f"{provider.base_path}/"):
            if not provider.key:
                raise HttpError(403, f"The worker has no {provider.key_variables[0]}.")
            return provider, exchange.path.removeprefix(base)
    raise HttpError(404, f"There is no API at {exchange.path}.")


async def _decoded(exchange: Exchange) -> bytes:
    body = await exchange.body()
    if not (encoding := exchange.headers.get("content-encoding")):
        return body
    try:  # the client library's decoders are reached only through a response
        return httpx2.Response(200, headers={"content-encoding": encoding}, content=body).content
    except httpx2.DecodingError:
        raise HttpError(400, f"The body is not valid {encoding}.") from None


def _parse(body: bytes) -> Json:
    with suppress(ValueError):
        if isinstance(parsed := from_json(body, allow_inf_nan=False), dict):
            return parsed
    raise HttpError(
        400, "The body must be a JSON object, plain or compressed with gzip or deflate."
    )
