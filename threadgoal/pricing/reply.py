"""Reading a provider's answer as it passes, to learn what it is billed at."""

import json
import time
from contextlib import suppress
from typing import Any

from ..provider_errors import AT_ONCE, is_timeout
from ..rules.usage import Usage
from .prompt import Call, Json, Prompt, part, stated_cost
from .sizes import weigh

_ANSWER_BEGINS = (b"{", b"[", b":", b"data:", b"event:")


class Reply:
    """What has arrived of one answer."""

    def __init__(self, prompt: Prompt, content_type: str) -> None:
        self.prompt, self.streamed = prompt, "event-stream" in content_type
        self.answer: Json = {}
        """The answer's fields, each as the latest event had it."""
        self.calls: set[Call] = set()
        self.error = ""
        self.whole = False
        """The answer came to its end, with or without its usage."""
        self._ended, self._counted_since = 0, False
        self._written: list[object] = []
        self._unread = bytearray()
        self._opened_at, self._failed_at_once = time.monotonic(), False

    @property
    def final(self) -> bool:
        """Whether the provider will add nothing to the usage."""
        return self.whole or self._counted_since

    @property
    def id(self) -> str:
        return str(self.answer.get("id") or "")

    def bill(self) -> Usage | None:
        """By the provider's figures so far. Until they are `final`, the output is too low."""
        listed = self.prompt.bill(self.answer, self.calls)
        return listed and listed.model_copy(update={"cost": max(listed.cost, self._stated_cost())})

    def markup(self) -> float:
        """How many times the listed price the provider says that it charged, if that is more."""
        listed = (stated := self._stated_cost()) and self.prompt.bill(self.answer, self.calls)
        return max(stated / listed.cost, 1) if listed and listed.cost else 1

    def _stated_cost(self) -> float:
        return stated_cost(part(self.answer, self.prompt.usage_field))

    @property
    def stopped(self) -> bool:
        """Whether the provider said that it gave up. A timeout may be a proxy's, so it does not."""
        return bool(self.error) and not is_timeout(self.error)

    def is_refusal(self) -> bool:
        """Whether the answer began with an error, before any sign that a model had run."""
        return self.stopped and self._failed_at_once and not (self.arrived() or self.bill())

    def arrived(self) -> int:
        """An estimate of the output that was shown. It is zero if the model has not begun."""
        text = "".join(_strings(self._written))
        return weigh(text) if text else 0

    def feed(self, data: bytes) -> bytes:
        """Read the next bytes. Return the whole lines of a stream that the agent is to get."""
        self._unread += data
        if not self.streamed:
            return b""
        whole = self._unread.rfind(b"\n") + 1
        lines = bytes(self._unread[:whole]).splitlines(keepends=True)
        del self._unread[:whole]
        return b"".join(line for line in lines if self._read_line(line))

    def finish(self) -> bytes:
        """The provider has sent all that it will. Return the last bytes for the agent."""
        rest, self._unread = bytes(self._unread), bytearray()
        if self.streamed:
            rest = rest if self._read_line(rest) else b""
            self.whole |= self._ended >= self.prompt.answers
            return rest
        body = _parse(rest)
        # Gemini's other kind of stream is one JSON array.
        for event in body if isinstance(body, list) else [body]:
            if isinstance(event, dict):
                self._read(event)
        self.whole = body is not None
        if self.whole and not self.error:
            self._written = [body]
        return rest

    def _read_line(self, line: bytes) -> bool:
        """Read one line of a stream, and say whether the agent is to get it."""
        data = line.removeprefix(b"data:").strip() if line.startswith(b"data:") else b""
        self.whole |= data == b"[DONE]" and not self.error
        if not (data and isinstance(event := _parse(data), dict)):
            return True
        self._read(event)
        return not (self.prompt.hides_usage and event.get("usage") and not event.get("choices"))

    def _read(self, event: Json) -> None:
        prompt, field = self.prompt, self.prompt.usage_field
        answer = part(event, "message") or part(event, "response") or event
        if error := answer.get("error") or (event.get("type") == "error" and event):
            fields = error if isinstance(error, dict) else {}
            told = [fields.get("code") or fields.get("type"), fields.get("message")]
            self._failed_at_once = time.monotonic() - self._opened_at < AT_ONCE
            self.error = ": ".join(map(str, filter(None, told))) or str(error)
        usage = part(self.answer, field) | _stated(counts := prompt.usage(answer))
        self.answer |= _stated(answer) | {field: usage}
        self._ended += prompt.ended(event)
        self._counted_since |= self._ended >= prompt.answers and bool(counts)
        self.calls.update(prompt.calls(event))
        self._written.append(prompt.written(event))


async def is_page(response: Any) -> bool:
    """Whether a successful HTTP response is a page for people, such as a notice of maintenance."""
    content_type = response.headers.get("content-type", "")
    if not content_type.startswith("text/") or "event-stream" in content_type:
        return False
    with suppress(Exception):  # if the body breaks off, whoever reads it next is told so
        return not (await response.aread()).lstrip().startswith(_ANSWER_BEGINS)
    return False


def _stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "")}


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
