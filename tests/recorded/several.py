"""Histories of workflows that work together: a list, a call, a family and expiry."""

import gzip
from urllib.parse import quote

from temporalio.worker import Worker

from tests.support.agents import finisher
from tests.support.harness import state_when, until
from threadgoal import GoalPlugin, Goals, Settings, TurnResult

QUEUE = "several"


async def agent(turn):
    if turn.goal.objective == "Split":
        if not turn.inbox and turn.number == 1:
            for part in ("One", "Two"):
                await turn.spawn(part)
        elif not any(each.kind == "event" for each in turn.inbox):
            await turn.call("goal_wait", {"event": "quote"})
        else:
            await turn.call("goal_complete", {"evidence": "Done.", "result": [1250]})
        return TurnResult(tokens=10)
    return await finisher(turn)


async def record(client, journal, folder):
    goals, settings = Goals(client, task_queue=QUEUE), Settings(erase_after=86400)
    plugin = GoalPlugin(agent, journal=journal, settings=settings)
    async with Worker(client, task_queue=QUEUE, plugins=[plugin]):
        night = goals.goal_list("night")
        await night.set(["First", "Second"], in_order=True)
        await night.wait()

        terms = {"objective": "Split", "token_budget": 10**6, "result_schema": {"type": "array"}}
        given = {"thread": "family", "events": ["quote"], **terms}
        call = await client.start_workflow("RunGoal", given, id="call", task_queue=QUEUE)
        family = goals.thread("family")
        await until(family.exists)
        await state_when(family, lambda s: len(s.turns) == 2 and not s.turn)
        await family.emit("quote", {"price": 1250})
        assert (await call.result())["result"] == [1250]
        children = [f"family/{each.name}" for each in (await family.state()).sub_goals]

        own = goals.thread("own")
        await own.set_goal("Mine", drive="external")
        await own.account_usage(tokens=5, made_progress=True)
        await state_when(own, lambda s: not s.unbilled_reports)

    threads = [*await night.thread_ids(), "family", *children, "own"]
    folder.mkdir()
    for name in ("list:night", "call", f"expiry:{QUEUE}", *(f"thread:{t}" for t in threads)):
        history = (await client.get_workflow_handle(name).fetch_history()).to_json().encode()
        (folder / f"{quote(name, safe='')}.json.gz").write_bytes(gzip.compress(history))
