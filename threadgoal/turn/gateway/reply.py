"""Reading a provider's answer as it passes, to learn what it is billed at."""

import json
from contextlib import suppress
from dataclasses import replace

from genai_prices import Usage, extract_usage

from ..allowance import USUAL_OUTPUT, Request
from .estimates import weigh
from .formats import Json, Prompt
from .prices import Tariff


class Reply:
    """What has arrived of one answer."""

    def __init__(self, prompt: Prompt, tariff: Tariff, *, streamed: bool) -> None:
        self._prompt, self.streamed = prompt, streamed
        self._asked = self._given = tariff
        self.id = ""
        self._error = ""
        self._broken = self.final = False
        self._usage: Json = {}
        self._written: list[object] = []
        self._unread = bytearray()

    @property
    def problem(self) -> str:
        return self._error or ("The model's answer broke off." if self._broken else "")

    def feed(self, data: bytes) -> bytes:
        """Read the next bytes, and return those that the agent is to get now."""
        self._unread += data
        if not self.streamed:
            return data
        whole = self._unread.rfind(b"\n") + 1
        lines = bytes(self._unread[:whole]).splitlines(keepends=True)
        del self._unread[:whole]
        return b"".join(line for line in lines if self._read_line(line))

    def finish(self) -> bytes:
        """The answer has ended. Return the last bytes for the agent."""
        rest, self._unread = bytes(self._unread), bytearray()
        if self.streamed:
            return rest if self._read_line(rest) else b""
        whole = _parse(rest)
        # Gemini's other kind of stream is one JSON array.
        for event in whole if isinstance(whole, list) else [whole]:
            if isinstance(event, dict):
                self._read(event)
        if not self._error:
            self._written, self.final = [whole], True
        return b""

    def break_off(self) -> None:
        """The provider's connection was lost before the answer ended."""
        self._broken = not self.final

    def _read_line(self, line: bytes) -> bool:
        """Read one line of a stream, and say whether the agent is to get it."""
        event = _parse(line.removeprefix(b"data:")) if line.startswith(b"data:") else None
        if not isinstance(event, dict):
            return True
        self._read(event)
        return not (self._prompt.hides_usage and event.get("usage") and not event.get("choices"))

    def _read(self, event: Json) -> None:
        inner = event.get("message") or event.get("response")
        answer = inner if isinstance(inner, dict) else event
        self.id = str(answer.get("id") or self.id)
        if error := answer.get("error") or (event.get("type") == "error" and event):
            self._error = str(error.get("message", error) if isinstance(error, dict) else error)
        if isinstance(usage := answer.get(self._prompt.usage_field), dict):
            self._usage |= {name: value for name, value in usage.items() if value is not None}
            self._given = replace(self._given, **Tariff.terms(answer) | Tariff.terms(usage))
        self.final |= self._prompt.is_final(event)
        self._written.append(self._prompt.written(event))

    def charge(self, request: Request) -> bool:
        """Tell the request what it used. Return whether those are the provider's own figures."""
        counted = self._counted()
        if counted and self.final:
            read, written = int(counted.input_tokens), int(counted.output_tokens)
            cached = int(counted.reported_value("cache_read_tokens"))
            request.used(read, written, cached_tokens=cached, cost=self._cost(counted))
            return True
        text = "".join(_strings(self._written))
        if self._error and not text:
            request.rejected()  # the same error before the stream opens is free too
            return False
        # Until the provider's last word, its count of the output is not to be trusted.
        said = int(counted.reported_value("output_tokens")) if counted else 0
        arrived = max(weigh(text), len(self._unread) // 3, said, USUAL_OUTPUT)
        read = int(counted.input_tokens) if counted else request.input_tokens
        usage = replace(request, input_tokens=read).estimate(arrived)
        cost = None
        if counted:
            cost = self._cost(counted + Usage(output_tokens=max(usage.output_tokens - said, 0)))
        known = {"cost": usage.cost if cost is None else cost, "requests": int(bool(text))}
        request.usage = usage.model_copy(update=known)
        return False

    def _counted(self) -> Usage | None:
        """The provider's figures so far. A count of no input means that it did not count."""
        # Anthropic leaves the tokens of a compaction out of its totals.
        steps = self._usage.get("iterations") or []
        parts = [self._usage, *(step for step in steps if step.get("type") == "compaction")]
        with suppress(ValueError):
            total = sum(map(self._extract, parts), Usage(output_tokens=0))
            return total if total.input_tokens else None
        return None

    def _extract(self, usage: Json) -> Usage:
        api = self._prompt
        answer = {api.usage_field: usage}
        return extract_usage(answer, provider_id=api.provider.prices, api_flavor=api.flavor).usage

    def _cost(self, usage: Usage) -> float | None:
        """By the model and tier that answered, or else by those that were asked for."""
        cost = self._given.cost(usage)
        return self._asked.cost(usage) if cost is None else cost


def _parse(data: bytes) -> object:
    try:
        return json.loads(data)
    except ValueError:
        return None


def _strings(value: object) -> list[str]:
    """The text in a JSON value, without the labels that each event of a stream repeats."""
    if isinstance(value, dict):
        value = [inner for name, inner in value.items() if name not in ("type", "role")]
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []
