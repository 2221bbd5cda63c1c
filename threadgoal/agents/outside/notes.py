"""Finding what an adapter wrote in the journal for its later attempts."""

from collections.abc import Callable

from ...journal import Entry, Kind
from ...turn.turn import Turn


async def newest(turn: Turn, wanted: Callable[[Entry], bool], *kinds: Kind) -> Entry | None:
    """The thread's newest entry of these kinds that is `wanted`."""
    limit = 8
    while True:
        entries = await turn.latest(*kinds, limit=limit)
        found = max(filter(wanted, entries), key=lambda entry: entry.seq, default=None)
        if found or len(entries) < limit:
            return found
        limit *= 8
