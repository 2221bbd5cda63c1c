"""What a provider's error means: whether it was billed, and whether trying again can help."""

import re

from pydantic_ai import exceptions

from ...errors import Permanent, Transient
from ...provider_errors import blames_content, is_passing, is_rejection

# Pydantic AI knows most wordings. These are llama.cpp's, vLLM's, and that of a rate limit which
# this one request exceeds, so that waiting cannot help.
_OVERFLOW = re.compile(
    r"exceeds the available context size|maximum context length is|Request too large .* tokens per"
)
_LIMIT = re.compile(r"(?:\bLimit:?|maximum context length is|n_ctx['\"]?:|tokens >) (\d{4,})")
_CAP = re.compile(r"max_(completion_|output_)?tokens|in the completion|output tokens")


def never_ran(error: Exception, seconds: float) -> bool:
    if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
        return True
    if isinstance(error, exceptions.ModelHTTPError):
        return not error.in_stream and is_rejection(error.status_code, seconds)
    return isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError)


def cap_too_low(error: Exception) -> bool:
    """The agent's own thinking budget needs a higher output cap."""
    return _is_about_cap(error) and "thinking" in str(error)


def cap_too_high(error: Exception, cap: int, input_tokens: int) -> bool:
    """Whether the provider refused our output cap. It did not if the input is larger still."""
    crowded = is_overflow(error) and cap < input_tokens
    return _is_about_cap(error) and not (crowded or cap_too_low(error))


def _is_about_cap(error: BaseException) -> bool:
    invalid = getattr(error, "status_code", None) in (400, 422) or is_overflow(error)
    return invalid and bool(_CAP.search(str(error)))


def is_overflow(error: BaseException) -> bool:
    if isinstance(error, ExceptionGroup):  # one model of a fallback chain may take a summary
        return any(map(is_overflow, error.exceptions))
    return isinstance(error, exceptions.ModelContextWindowExceededError) or (
        isinstance(error, exceptions.ModelHTTPError)
        and (error.status_code == 413 or bool(_OVERFLOW.search(str(error))))
    )


def may_be_about_content(error: BaseException) -> bool:
    """Whether the provider refused the request, and not for its key, its model or its credit."""
    if isinstance(error, ExceptionGroup):
        return any(map(may_be_about_content, error.exceptions))
    if isinstance(error, exceptions.ModelAuthenticationError | exceptions.ModelQuotaExceededError):
        return False
    if isinstance(error, exceptions.UserError):  # Pydantic AI cannot send this kind of file
        return blames_content(400, str(error))
    if getattr(error, "status_code", None) in (400, 415, 422):
        return not (_is_about_cap(error) or isinstance(error, exceptions.ModelNotFoundError))
    if isinstance(error, exceptions.ModelAPIError) and error.in_stream:
        return blames_content(400, str(error))
    return isinstance(error, exceptions.ContentFilterError)


def stated_limit(overflow: Exception) -> int | None:
    """The most tokens that the provider says it takes."""
    found = _LIMIT.search(str(overflow))
    return int(found[1]) if found else None


def is_too_many_bytes(overflow: Exception) -> bool:
    """Images make a request too large long before they fill the window."""
    return getattr(overflow, "status_code", None) == 413 and "token" not in str(overflow)


def translate(error: Exception) -> Exception:
    if isinstance(error, ExceptionGroup):  # every model of a fallback chain failed
        causes = [translate(cause) for cause in error.exceptions]
        return next((cause for cause in causes if isinstance(cause, Transient)), causes[0])
    final = exceptions.ModelRequestRejectedError | exceptions.ModelQuotaExceededError
    if isinstance(error, final | exceptions.UserError | exceptions.ContentFilterError):
        return Permanent(str(error))
    if isinstance(error, exceptions.ModelAPIError):
        status = getattr(error, "status_code", 500)
        if status >= 400 and not is_passing(status, str(error)):
            return Permanent(str(error))
        return Transient(str(error), retry_after=error.retry_after)
    return error
