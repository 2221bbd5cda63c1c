"""Goals that come after others, queued goals, and notices for the model."""

import pytest

from tests.support.harness import state_when
from threadgoal import NoThread, Refused, TurnResult, Unanswered
from threadgoal.display import words


@pytest.fixture
def threads(goals):
    return [goals.thread(f"{goals.task_queue}/{name}") for name in "abc"]


@pytest.fixture
def worked():
    return []


@pytest.fixture
def agent(worked):
    async def agent(turn):
        worked.append(turn.thread_id[-1])
        if turn.goal.objective == "Ask first" and not turn.messages:
            await turn.call("goal_blocked", {"reason": "Which region?"})
        else:
            await turn.call("goal_complete", {"evidence": turn.prompt})
        return TurnResult(tokens=10)

    return agent


async def test_a_goal_waits_for_all_before_it_and_names_one_that_stops(
    threads, serve, agent, worked
):
    a, b, c = threads
    async with serve(agent):
        await a.set_goal("Ask first")
        await b.set_goal("Build")
        goal = await c.set_goal("Ship", after=[a.id, f" {b.id} "])
        assert goal.phase == "waiting" and f"after {a.id}, {b.id}." in words.why(goal)
        state = await state_when(c, lambda s: s.goal.held_up_by and s.goal.after == [a.id])
        assert f"{a.id} has stopped (blocked). Which region?" in words.why(state.goal)
        assert (await c.resume()).phase == "waiting"
        with pytest.raises(Unanswered, match="It starts after"):
            await c.say("Any news?")
        assert "c" not in worked and (await c.goal()).tokens_used == 0
        await a.user_turn("eu")
        assert (await c.wait()).status == "complete"
    assert worked[-2:] == ["a", "c"]


async def test_a_cycle_or_a_misspelt_thread_is_refused_and_changes_nothing(threads, serve, agent):
    a, b, c = threads
    async with serve(agent):
        await a.set_goal("First", queued=True)
        await b.set_goal("Second", after=a.id)
        await c.set_goal("Third", after=[b.id])
        with pytest.raises(Refused, match=f"cycle.*{a.id} waits for {c.id} waits for {b.id}"):
            await a.amend(after=[c.id])
        with pytest.raises(Refused, match="cycle"):
            await a.set_goal("Other", after=[a.id])
        with pytest.raises(NoThread, match="nowhere"):
            await a.amend(after=["nowhere"])
        assert ((await a.goal()).objective, (await a.goal()).after) == ("First", [])
        assert (await c.amend(after=None)).phase == "working"
        assert (await c.wait()).status == "complete"


async def test_a_cycle_made_by_raw_signals_halts_with_its_cause(threads, serve, agent, worked):
    a, b, _ = threads
    async with serve(agent):
        await a.set_goal("First", queued=True)
        await b.set_goal("Second", after=[a.id])
        await a._rpc.handle.signal("set_goal", {"objective": "First", "after": [b.id]})
        goal = await a.wait()
        assert goal.phase == "error" and "The order is a cycle" in goal.halt.detail
    assert worked == []


async def test_a_deleted_predecessor_is_named(threads, serve, agent):
    a, b, _ = threads
    async with serve(agent):
        await a.set_goal("First", queued=True)
        await b.set_goal("Second", after=[a.id])
        await a._rpc.handle.terminate()
        state = await state_when(b, lambda s: s.goal.held_up_by)
    assert state.goal.phase == "error" and f"{a.id} was deleted or closed" in state.goal.halt.detail


@pytest.mark.in_memory
async def test_a_simulated_goal_waits_until_its_order_is_amended(thread, serve, agent):
    async with serve(agent):
        await thread.set_goal("Ship", after=["build"])
        assert (await thread.advance(3600)).goal.phase == "waiting"
        await thread.amend(after=None)
        assert (await thread.wait()).phase == "complete"


@pytest.mark.in_memory
async def test_a_queued_goal_keeps_its_place_through_a_pause(thread, serve, agent, worked):
    async with serve(agent):
        assert (await thread.set_goal("Build", queued=True)).phase == "waiting"
        assert (await thread.model_call("goal_complete", {"evidence": "Sure."})).failed
        await thread.pause()
        assert (await thread.resume()).queued
        await thread.notice("The server is back.")
        assert (await thread.advance(3600)).goal.phase == "waiting" and not worked
        await thread.resume()
        goal = await thread.wait()
    assert "The server is back." in goal.evidence and "resumed" not in goal.evidence
