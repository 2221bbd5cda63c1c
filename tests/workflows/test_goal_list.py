"""A list of goals, as an app starts one."""

import asyncio

import pytest
from temporalio.client import WorkflowFailureError

from tests.support.agents import finisher
from tests.support.harness import state_when, until
from threadgoal import Refused, TurnResult


class Crowd:
    """An agent that notes who works when. "Ask" blocks once, and "Hold" works until it may go."""

    def __init__(self):
        self.began, self.at_work, self.most, self.go = [], 0, 0, asyncio.Event()

    async def __call__(self, turn):
        self.began.append(name := turn.goal.objective)
        self.at_work += 1
        self.most = max(self.most, self.at_work)
        try:
            await (self.go.wait() if name.startswith("Hold") else asyncio.sleep(0.05))
            if name == "Ask" and not turn.messages:
                await turn.call("goal_blocked", {"reason": "Which?"})
                return TurnResult()
            return await finisher(turn)
        finally:
            self.at_work -= 1


@pytest.fixture
def crowd():
    return Crowd()


@pytest.fixture
def night(goals):
    return goals.goal_list(goals.task_queue)


async def threads_of(goals, night):
    return [goals.thread(name) for name in await until(night.thread_ids)]


async def test_plain_json_starts_a_list_that_returns_its_goals(goals, serve, crowd):
    given = {"goals": ["Hold 1", "Hold 2", {"objective": "C", "token_budget": 9000}], "parallel": 2}
    async with serve(crowd):
        ids = {"id": f"list:{goals.task_queue}", "task_queue": goals.task_queue}
        handle = await goals.client.start_workflow("GoalList", given, **ids)
        await until(lambda: crowd.at_work == 2)
        crowd.go.set()
        result = await handle.result()
        assert (await goals.thread(result["goals"][2]["thread_id"]).goal()).token_budget == 9000
    assert [row["phase"] for row in result["goals"]] == ["complete"] * 3
    assert (crowd.most, crowd.began[2]) == (2, "C")


async def test_an_answered_goal_waits_for_a_place_and_goes_before_the_queue(
    goals, night, serve, crowd
):
    async with serve(crowd):
        await night.set(["Ask", "Hold", "Last"])
        await until(lambda: "Hold" in crowd.began)
        asking, *_ = await threads_of(goals, night)
        await asking.user_turn("This one")
        assert not (await asking.state()).turn
        await anext(v async for v in night.watch() if "a place" in v.goals[0].detail)
        crowd.go.set()
        assert (await night.wait()).over
    assert (crowd.most, crowd.began) == (1, ["Ask", "Hold", "Ask", "Last"])


async def test_goals_in_order_wait_behind_one_that_asks(goals, night, serve, crowd):
    async with serve(crowd):
        await night.set(["Ask", "Next"], in_order=True, parallel=2)
        assert [row.phase for row in (await night.wait()).goals] == ["blocked", "waiting"]
        await (await threads_of(goals, night))[0].user_turn("This one")
        await anext(view async for view in night.watch() if view.over)
        await night.set(["Ask", "Next"], in_order=True)
        assert (await night.wait()).over
    assert crowd.began == ["Ask", "Ask", "Next"]


async def test_no_goal_begins_while_a_shared_budget_holds_one(goals, night, serve):
    async def spender(turn):
        async with turn.request(2000) as request:
            request.used(2000, 10)
        await turn.call("goal_complete", {"evidence": "Done."})
        return TurnResult()

    await goals.set_budget(prefix := f"{night.name}/", token_budget=4000)
    async with serve(spender):
        await night.set(["A", "B", "C"])
        rows = (await night.wait()).goals
        assert [row.phase for row in rows] == ["complete", "budget_limited", "waiting"]
        await goals.set_budget(prefix, token_budget=None)
        await anext(view async for view in night.watch() if view.over)


@pytest.mark.parametrize("end", ["delete", "terminate"])
async def test_the_place_of_a_thread_that_is_gone_goes_to_the_next(goals, night, serve, crowd, end):
    async with serve(crowd):
        await night.set(["Hold", "Next"])
        await until(lambda: crowd.began)
        first, _ = await threads_of(goals, night)
        await (first.delete() if end == "delete" else first._rpc.handle.terminate())
        assert [row.phase for row in (await night.wait()).goals] == [None, "complete"]


async def test_a_queued_goal_hears_that_the_one_before_was_terminated(goals, night, serve, crowd):
    async with serve(crowd):
        await night.set(["Hold", "Next"], in_order=True)
        await until(lambda: crowd.began)
        first, second = await threads_of(goals, night)
        await first._rpc.handle.terminate()
        goal = await second.wait()
    assert goal.phase == "error" and f"{first.id} was deleted or closed" in goal.halt.detail
    assert crowd.began == ["Hold"]


async def test_a_wait_straight_after_a_budget_is_raised_lasts_until_the_end(goals, night, serve):
    async def spender(turn):
        await turn.charge(1, 1, final=True)
        return await finisher(turn)

    async with serve(spender):
        await goals.set_budget(f"{night.name}/", cost_budget=0.5)
        await night.set(["A", "B", "C"])
        assert "budget_limited" in [row.phase for row in (await night.wait()).goals]
        await goals.set_budget(f"{night.name}/", cost_budget=9)
        assert (await night.wait()).over


async def test_a_list_keeps_its_places_through_a_rollover(goals, night, serve, crowd):
    async with serve(crowd):
        await night.set(["Hold", "Next"])
        await until(lambda: crowd.began)
        first = (await night._rpc.describe()).run_id
        while (await night._rpc.describe()).run_id == first:
            await night._rpc.handle.signal("filler", "x" * 1_000_000)
            await night.state()
        assert crowd.began == ["Hold"] and len(await until(night.thread_ids)) == 2
        crowd.go.set()
        assert (await night.wait()).over


async def test_a_goal_goes_on_by_itself_if_its_list_is_terminated(goals, night, serve, crowd):
    async with serve(crowd):
        await night.set(["Hold", "Next"])
        await until(lambda: crowd.began)
        _, second = await threads_of(goals, night)
        await second.resume()
        await night._rpc.handle.terminate()
        await state_when(second, lambda state: state.goal.phase == "complete")


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (["A", "A"], "twice"),
        ([{}], "an objective or a thread"),
        ([{"objective": "A", "after": "b"}, {"objective": "B", "thread": "b"}], "not before it"),
        ([{"objective": "A", "token_budget": "many"}], "must be a number"),
    ],
)
async def test_a_bad_list_is_refused_with_its_cause(goals, night, serve, items, cause):
    with pytest.raises(Refused, match=cause):
        await night.set(items)
    ids = {"id": f"list:{night.name}", "task_queue": goals.task_queue}
    async with serve():
        with pytest.raises(WorkflowFailureError) as failed:
            await goals.client.execute_workflow("GoalList", {"goals": items}, **ids)
    assert cause in str(failed.value.cause)
