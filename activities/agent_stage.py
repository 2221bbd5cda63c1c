"""The agent's stage of a turn."""

from threadgoal.errors import Permanent, Unusable
from threadgoal.journal import Entry
from threadgoal.rules import prompt
from threadgoal.rules.brief import Outcome
from threadgoal.rules.text import KB, clip
from threadgoal.turn.turn import Agent, TurnResult

from .attempt import Attempt

REPLY_IN_STATE = 2 * KB


async def run_agent(agent: Agent | None, attempt: Attempt) -> Outcome:
    try:
        # The reply is there already if an earlier attempt finished and the server never heard.
        reply = attempt.journal.latest.get("reply") or await _ask(agent, attempt)
    except Unusable as problem:
        return _done(attempt, remindable=True, unusable=clip(str(problem), KB))
    outcome = Outcome.model_validate_json(reply.data)
    outcome.reply = clip(reply.text, REPLY_IN_STATE)
    outcome.reply_at = None if outcome.reply == reply.text else reply.seq
    return outcome


async def _ask(agent: Agent | None, attempt: Attempt) -> Entry:
    if agent is None:
        raise Permanent("This worker has no agent. Start one that has, on the same task queue.")
    turn = attempt.turn
    await turn.require_room()
    if turn.settings.fresh_context:
        since = turn.goal.created_at if turn.goal else None
        earlier = [entry for entry in await turn.latest("reply") if not since or entry.at >= since]
        attempt.background += [prompt.last_reply(entry.text) for entry in earlier]
    await turn.news(opening=True)
    result = await agent(turn)
    if not isinstance(result, TurnResult):
        raise Permanent(f"The agent returned {type(result).__name__}, not a TurnResult.")
    if result.tokens or result.cost:
        await turn.charge(result.tokens, result.cost, final=True)
    outcome = _done(attempt, made_progress=result.made_progress, remindable=result.remind)
    return await attempt.keep_reply(outcome, result.reply)


def _done(attempt: Attempt, **fields: object) -> Outcome:
    known = {"heard": attempt.turn.heard, "shortfall": attempt.allowance.shortfall}
    return Outcome.model_validate({"end": "done", **known, **fields})
