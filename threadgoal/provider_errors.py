"""What a model provider's error means, whichever client or agent met it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from .errors import GoalError, Permanent, Transient
from .rules.text import headline

TAKEN_OUT = "The provider refused the conversation over a tool's output, so that was taken out."
FINAL = (401, 402, 403, 404, 429)
"""The statuses of a bad key, an unknown model, and an account with no credit."""
TIMEOUTS = (408, 499, 504, 524, 598, 599)
"""The statuses of a proxy or a provider that gave up waiting, while the model may have worked."""
LOST = (502, 520)
"""The statuses of a proxy that lost its connection to the provider, or could make none."""
AT_ONCE = 5
"""An error that comes within this many seconds was not held up by a model's work."""
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
SHORTEST_SECRET = 20
"""A shorter key may be a word, such as `ollama`, that a model has every right to write."""
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET)$|BEARER")
_TIMEOUT = re.compile(rf"time[d _-]*out|deadline|^({'|'.join(map(str, TIMEOUTS))})\b", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low")
_CONTENT = re.compile(
    r"image|pdf|document|audio|video|media.?type|mime|(invalid|unsupported|corrupt\w*) file"
    r"|content.(policy|filter|management|exists risk)|flagged|usage polic|surrogate"
    r"|too (long|large)|context.(length|window)|exceeds the maximum number of tokens",
    re.I,
)
# The providers' clients use one of several HTTP libraries, which agree on these names.
_NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "gaierror"}
_NOT_CONNECTED |= {"ConnectionRefusedError"}
_NETWORK = _NOT_CONNECTED | {"NetworkError", "TimeoutException", "RemoteProtocolError"}


def is_passing(status: int, said: str = "") -> bool:
    """Whether a later try can succeed where this HTTP status was given."""
    return (status >= 500 or status in (408, 409, 425, 429)) and not _NO_CREDIT.search(said)


def retry_after(response: object) -> int | None:
    wait = str(getattr(response, "headers", {}).get("retry-after", ""))
    return int(wait) if wait.isdecimal() else None


def blames_content(status: int, said: str) -> bool:
    """Whether the provider refused something in the conversation, and not a key or a setting."""
    return status == 413 or (status in (400, 415, 422) and bool(_CONTENT.search(said)))


def taken_out(said: str) -> str:
    """What the model is told in place of a tool's output that the provider refused."""
    advice = "Do not bring the same thing in again. Get what you need in another way."
    return f"{TAKEN_OUT} {advice} The provider said: {headline(said, 300)}"


def is_timeout(said: str) -> bool:
    """Whether an error inside an answer says that somebody gave up waiting."""
    return bool(_TIMEOUT.search(said))


def is_rejection(status: int, seconds: float) -> bool:
    """Whether a status that came after so long shows that no model ran. If not, it was cut off."""
    return status not in TIMEOUTS and (status not in LOST or seconds < AT_ONCE)


def never_ran(error: BaseException, seconds: float = 0) -> bool:
    """Whether a client's error shows that the request was turned away, or never sent."""
    if status := _status(error):
        return is_rejection(status, seconds)
    return bool(_kinds(error) & _NOT_CONNECTED)


def keys_in(headers: Mapping[str, str]) -> list[str]:
    """The keys that a request carries."""
    return [key for name in KEY_HEADERS if (key := headers.get(name, "").rpartition(" ")[2])]


def redact(content: bytes, keys: Iterable[str], *, is_error: bool) -> bytes:
    """A server may quote the key, above all in an error."""
    for key in keys:
        if is_error or len(key) >= SHORTEST_SECRET:
            content = content.replace(key.encode(errors="replace"), b"[key]")
    return content


def without_keys(said: str) -> str:
    """An error's text without the keys in the environment, which any agent's client may use."""
    keys = (value.strip() for name, value in os.environ.items() if _KEY_VARIABLE.search(name))
    return redact(said.encode(errors="replace"), keys, is_error=False).decode()


def translate(error: BaseException) -> GoalError | None:
    """What a client's error means for the goal, if it is about an outage, a key or a model."""
    said, status = f"{type(error).__name__}: {error}", _status(error)
    if status and is_passing(status, said):
        return Transient(said, retry_after=retry_after(getattr(error, "response", None)))
    if status in FINAL:
        return Permanent(said)
    return Transient(said) if _kinds(error) & _NETWORK else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):  # a chain of causes may be a circle
        if error:
            yield error
            error = error.__cause__


def _status(error: BaseException) -> int | None:
    for cause in _causes(error):
        for holder in (cause, getattr(cause, "response", None)):
            status = getattr(holder, "status_code", None)
            if isinstance(status, int) and status >= 400 and not getattr(cause, "in_stream", False):
                return status
            if status:
                return None
    return None


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
