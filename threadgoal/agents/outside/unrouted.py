"""What an agent spent beside the gateway, as with a second provider.

Its reports cover all of its requests, so the part that the gateway has not charged went elsewhere.
A report may come a turn late, so what the gateway charged beyond the reports is carried forward.
"""

from ...rules.usage import Usage
from ...turn.turn import Turn
from .notes import newest

CARRIED = {"carried": 1}
"""The numbers on the note that holds what is carried forward."""


async def charge(turn: Turn, reported: Usage, *, tokens_are_whole: bool) -> None:
    """Charge what one run's reports add to the gateway's count."""
    last = await newest(turn, lambda entry: entry.numbers == CARRIED, "memory")
    charged = Usage.model_validate_json(last.data) if last else Usage()
    for entry in await turn.history("response", after=last.seq if last else 0):
        if entry.ref and entry.usage:  # a request, and not a report
            charged += entry.usage
    beyond = reported.since(charged)
    # If the gateway saw every token, a higher cost only means that the agent has other prices.
    saw_all = tokens_are_whole and reported.tokens and not beyond.tokens
    if (beyond.tokens or beyond.cost) and not saw_all:
        await turn.charge(beyond.tokens, beyond.cost, final=True)
    carried = charged.since(reported).model_dump_json(include={"tokens", "cost"})
    await turn.remember(carried, numbers=CARRIED)
