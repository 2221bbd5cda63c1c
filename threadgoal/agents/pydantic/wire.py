"""Seeing a Pydantic AI model's requests and answers as the provider does.

Pydantic AI leaves parts of a bill out of its responses, and has no setting for some limits. So two
hooks on the provider's HTTP client pass each body through `pricing`, as the gateway does. They do
nothing for a request that is not a turn's.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai.models import Model
from pydantic_core import from_json, to_json

from ...pricing import apis
from ...pricing.admission import Admitted
from ...pricing.prompt import Prompt
from ...pricing.reply import Reply, is_page
from ...provider_errors import keys_in, redact
from .estimates import seller

_current: ContextVar[Wire | None] = ContextVar("wire", default=None)


class Wire:
    """One request's traffic. Both fields stay None for a model that speaks another API."""

    def __init__(self, admitted: Admitted, model: Model) -> None:
        self._admitted, self._model = admitted, model
        self.prompt: Prompt | None = None
        self.reply: Reply | None = None

    @contextmanager
    def tapping(self) -> Iterator[None]:
        """Wrap the sending of the request."""
        hooks = getattr(_http_client(self._model), "event_hooks", None)
        if hooks and _on_request not in hooks["request"]:
            hooks["request"].append(_on_request)
            hooks["response"].append(_on_response)
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def limit(self, request: Any) -> None:
        self.prompt, steps = None, request.url.path.split("/")
        found = apis.find(steps[-1]) or apis.find("/".join(steps[-2:]))
        if not found or request.method != "POST" or "content-encoding" in request.headers:
            return
        body = request.content
        self.prompt = prompt = found[0](from_json(body), seller(self._model), body)
        # A ChatGPT plan refuses a request that has limits, and AWS has signed the body already.
        refused = dict(self._model.profile).get("openai_unsupported_model_settings")
        is_signed = request.headers.get("authorization", "").startswith("AWS4")
        if not (is_signed or "max_tokens" in str(refused)):
            self._admitted.limit(prompt)
        if prompt.changed:
            headers = [pair for pair in request.headers.raw if pair[0].lower() != b"content-length"]
            same = {"headers": headers, "extensions": request.extensions}
            # A hook cannot return another request, so this one is made anew.
            request.__init__("POST", request.url, content=to_json(prompt.body), **same)

    async def follow(self, response: Any) -> None:
        """Read the answer as the client does, and keep the key out of what the client gets."""
        if self.prompt and response.is_success and await is_page(response):
            response.status_code = 503
        keys = keys_in(response.request.headers)
        if self.prompt and response.is_success:
            self.reply = Reply(self.prompt, response.headers.get("content-type", ""))
        elif not response.is_error:
            return

        async def read(*args: Any, **options: Any) -> AsyncIterator[bytes]:
            del response.aiter_bytes  # a body that has been read may be gone through again
            body = response.aiter_bytes(*args, **options)
            if response.is_error or not (reply := self.reply):
                yield redact(b"".join([data async for data in body]), keys, is_error=True)
                return
            async for data in body:
                self._admitted.request.alive()
                lines = reply.feed(data)  # a key is never split between whole lines
                yield redact(lines if reply.streamed else data, keys, is_error=bool(reply.error))
            if (rest := reply.finish()) and reply.streamed:
                yield redact(rest, keys, is_error=bool(reply.error))

        response.aiter_bytes = read  # every way to read a decoded body goes through this


def _http_client(model: Model) -> object:
    """Where the clients of OpenAI, Anthropic and Google keep theirs."""
    client = getattr(model.provider, "client", None)
    google = getattr(getattr(client, "_api_client", None), "_async_httpx_client", None)
    return google or getattr(client, "_client", None)


async def _on_request(request: Any) -> None:
    if wire := _current.get():
        wire.limit(request)


async def _on_response(response: Any) -> None:
    if wire := _current.get():
        await wire.follow(response)
