"""The agent's stage of a turn."""

from threadgoal.errors import Permanent, Unusable
from threadgoal.journal import Entry
from threadgoal.rules import prompt
from threadgoal.rules.brief import Outcome
from threadgoal.rules.text import KB, clip, encodable
from threadgoal.turn import Agent, Turn, TurnResult

REPLY_IN_STATE = 2 * KB


async def run_agent(agent: Agent | None, turn: Turn) -> Outcome:
    guard = turn.guard
    # The reply is there already if an earlier attempt finished and the server never heard.
    try:
        reply = guard.ledger.endings.get("reply") or await _ask(agent, turn)
    except Unusable as problem:
        return Outcome(
            end="done",
            remindable=True,
            unusable=clip(str(problem), KB),
            heard=turn.heard,
            shortfall=guard.shortfall,
        )
    outcome = Outcome.model_validate_json(reply.data)
    outcome.reply = clip(reply.text, REPLY_IN_STATE)
    outcome.reply_at = None if outcome.reply == reply.text else reply.seq
    return outcome


async def _ask(agent: Agent | None, turn: Turn) -> Entry:
    if agent is None:
        raise Permanent("This worker has no agent. Start one that has, on the same task queue.")
    guard = turn.guard
    await guard.require_room()
    await turn.news()
    if turn.settings.fresh_context:
        since = turn.goal.created_at if turn.goal else None
        earlier = [e for e in await turn.latest("reply") if not since or e.at >= since]
        turn.background += [prompt.last_reply(entry.text) for entry in earlier]
    result = await agent(turn)
    if not isinstance(result, TurnResult):
        raise Permanent(f"The agent returned {type(result).__name__}, not a TurnResult.")
    if result.tokens or result.cost:
        await turn.charge(result.tokens, result.cost)
    outcome = Outcome(
        end="done",
        made_progress=result.made_progress,
        remindable=result.remind,
        heard=turn.heard,
        shortfall=guard.shortfall,
    )
    return await keep_reply(turn, outcome, result.reply)


async def keep_reply(turn: Turn, outcome: Outcome, text: str) -> Entry:
    data = outcome.model_dump_json(exclude_defaults=True)
    return await turn.guard.ledger.write(Entry(kind="reply", text=encodable(text), data=data))
