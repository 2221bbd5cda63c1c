"""What a model provider's error means, whichever client or agent met it."""

import re
from collections.abc import Iterator

from .errors import GoalError, Permanent, Transient
from .rules.text import headline

TAKEN_OUT = "The provider refused the conversation over a tool's output, so that was taken out."
FINAL = (401, 402, 403, 404, 429)
"""The statuses of a bad key, an unknown model, and an account with no credit."""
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


def never_ran(error: BaseException) -> bool:
    """Whether a client's error shows that the request was turned away, or never sent."""
    return bool(_status(error) or _kinds(error) & _NOT_CONNECTED)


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
