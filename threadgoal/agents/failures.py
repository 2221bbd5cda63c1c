"""What a provider's error means: whether it was billed, and whether trying again can help."""

import re

from pydantic_ai import exceptions

from ..errors import Permanent, Transient

# Pydantic AI knows the other providers' wordings. This one is llama.cpp's.
_OVERFLOW = "exceeds the available context size"
_CAP = re.compile(r"max_(completion_|output_)?tokens|in the completion")


def never_ran(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
        return True
    if isinstance(error, exceptions.ModelHTTPError):
        return not error.in_stream
    return isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError)


def cap_too_low(error: Exception) -> bool:
    """The agent's own thinking budget needs a higher output cap."""
    return _is_about_cap(error) and "thinking" in str(error)


def cap_too_high(error: Exception, cap: int, input_tokens: int) -> bool:
    """A cap that is the smaller part of an overflow is not its cause."""
    crowded = is_overflow(error) and cap < input_tokens
    return _is_about_cap(error) and not (crowded or cap_too_low(error))


def _is_about_cap(error: Exception) -> bool:
    invalid = getattr(error, "status_code", None) in (400, 422)
    return invalid and bool(_CAP.search(str(error)))


def is_overflow(error: BaseException) -> bool:
    if isinstance(error, ExceptionGroup):  # one model of a fallback chain may take a summary
        return any(map(is_overflow, error.exceptions))
    return isinstance(error, exceptions.ModelContextWindowExceededError) or (
        isinstance(error, exceptions.ModelHTTPError) and _OVERFLOW in str(error)
    )


def translate(error: Exception) -> Exception:
    if isinstance(error, ExceptionGroup):  # every model of a fallback chain failed
        causes = [translate(cause) for cause in error.exceptions]
        return next((cause for cause in causes if isinstance(cause, Transient)), causes[0])
    final = exceptions.ModelRequestRejectedError | exceptions.ModelQuotaExceededError
    if isinstance(error, final | exceptions.UserError | exceptions.ContentFilterError):
        return Permanent(str(error))
    if isinstance(error, exceptions.ModelAPIError):
        status = getattr(error, "status_code", 500)
        if 400 <= status < 500 and status not in (408, 409, 425, 429):
            return Permanent(str(error))
        return Transient(str(error), retry_after=error.retry_after)
    return error
