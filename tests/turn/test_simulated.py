"""`threadgoal.testing`, as a user's own test would use it."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.agents import finisher
from threadgoal import GoalPlugin, Transient, TurnResult
from threadgoal.testing import SimulatedThread


async def test_the_test_decides_how_much_time_passes():
    async def patient(turn):
        if "is over" in turn.prompt:
            return await finisher(turn)
        await turn.call("goal_wait", {"seconds": 3600})
        return TurnResult()

    thread, told = SimulatedThread(skip_time=False), []
    began = thread.now
    async with thread.worker(GoalPlugin(patient, check=lambda goal: True, on_change=told.append)):
        await thread.set_goal("Ship it")
        assert (await thread.advance(3599)).goal.phase == "waiting"
        assert (await thread.advance(1)).goal.verified_by == "check"
    assert (thread.now - began).total_seconds() == 3600
    assert [change.reason for change in told] == [None, None, "complete"]


async def test_an_hour_of_retries_is_skipped():
    async def down(turn):
        raise Transient("The provider is down.")

    thread = SimulatedThread()
    began = thread.now
    async with thread.worker(GoalPlugin(down)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).phase == "error"
    assert (thread.now - began).total_seconds() >= 3600


async def test_a_pause_cuts_a_turn_and_another_worker_carries_on():
    async def slow(turn):
        async with turn.request(100):
            sent.set()
            await asyncio.Event().wait()

    thread, sent = SimulatedThread(), asyncio.Event()
    async with thread.worker(GoalPlugin(slow)):
        await thread.set_goal("Ship it")
        await sent.wait()
        await thread.pause()
        assert (await thread.advance()).turns[-1].ending == "interrupted"
        await thread.resume()
    async with thread.worker(GoalPlugin(finisher)):
        assert (await thread.wait()).tokens_used >= 410


@pytest.mark.parametrize("per", ["day", "month"])
async def test_a_goal_goes_on_when_the_period_of_its_shared_budget_turns(per):
    async def spender(turn):
        return TurnResult(tokens=500, made_progress=True)

    thread, second = SimulatedThread("acme/report"), timedelta(seconds=1)
    renews_at = (await thread.set_budget("acme/", token_budget=1000, per=per)).renews_at
    assert renews_at.hour == renews_at.minute == 0 and (per == "day" or renews_at.day == 1)
    async with thread.worker(GoalPlugin(spender)):
        await thread.set_goal("Ship it")
        goal = (await thread.advance((renews_at - second - thread.now).total_seconds())).goal
        assert (goal.phase, goal.tokens_used) == ("budget_limited", 1000)
        assert f"renews on {renews_at:%Y-%m-%d}" in goal.shared_limit.detail
        goal = (await thread.advance(1)).goal
        assert (goal.phase, goal.tokens_used) == ("budget_limited", 2000)
        assert (await thread.budgets())[0].tokens_used == 1000
        assert (await thread.set_budget("acme/", token_budget=2500, per=None)).tokens_used == 2000
        assert (await thread.wait()).tokens_used == 2500


async def test_a_failed_assertion_in_on_change_fails_the_test():
    def on_change(change):
        raise AssertionError("Wrong.")

    thread = SimulatedThread()
    with pytest.raises(AssertionError, match="Wrong"):
        async with thread.worker(GoalPlugin(finisher, on_change=on_change)):
            await thread.set_goal("Ship it")
            await thread.wait()
