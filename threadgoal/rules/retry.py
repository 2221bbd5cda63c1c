"""How long to wait after a failed attempt, and when to give up."""

from .brief import Failure
from .state import RunningTurn

LONGEST_BACKOFF = 60
LONGEST_RETRY_AFTER = 7 * 24 * 3600
UNKNOWN_TRIES = 3
CRASH_TRIES = 10


def delay(turn: RunningTurn, failure: Failure, crashed: bool) -> float | None:
    """Count the failure. Return the seconds until the next attempt, or None to give up."""
    if failure.kind == "transient" and turn.usage.requests > turn.requests_at_failure:
        turn.failures, turn.backed_off = 0, 0  # the provider answered since, so this is a new blip
    turn.failures += 1
    turn.requests_at_failure = turn.usage.requests
    if crashed:  # the heartbeat timeout has been a wait already
        return 0 if turn.failures < CRASH_TRIES else None
    if failure.kind == "permanent" or turn.backed_off >= failure.retry_for:
        return None
    if failure.kind == "unknown" and turn.failures >= UNKNOWN_TRIES:
        return None
    backoff: float = min(0.5 * 2 ** min(turn.failures - 1, 10), LONGEST_BACKOFF)
    turn.backed_off += backoff  # a reset that the provider names does not use up our patience
    return max(backoff, min(failure.retry_after or 0, LONGEST_RETRY_AFTER))
