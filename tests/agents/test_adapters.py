"""The same rules hold whatever kind of agent takes the turn."""

import pytest

from tests.support.adapters import ADAPTERS, acp_agent, pydantic_agent
from tests.support.harness import state_when, until
from tests.support.model_server import Say, call

pytestmark = pytest.mark.parametrize("adapter", ADAPTERS)

WORK, SLOW = call("work"), Say("Slow.", delay=60)


async def test_a_claim_that_passes_the_check_completes(adapter, thread, serve, scripted, tmp_path):
    todos = {"todos": [{"content": "Write it", "status": "completed"}]}
    finish = Say(calls=[("todo", todos), ("goal_complete", {"evidence": "It is there."})])
    model = scripted(WORK, "Drafted.", finish, "Done.")
    async with serve(adapter(model, tmp_path), check=f"ls {tmp_path}/work-*"):
        await thread.set_goal("Write the file", token_budget=100_000)
        goal = await thread.wait()
        state = await thread.state()
    assert (goal.status, goal.verified_by, goal.evidence) == ("complete", "check", "It is there.")
    assert [turn.reply for turn in state.turns] == ["Drafted.", "Done."]
    assert state.todos.markdown == "- [x] Write it"
    assert "Write the file" in model.requests[0].text
    assert goal.tokens_used == model.bill


async def test_a_spent_budget_stops_it_in_mid_turn(adapter, thread, serve, scripted, tmp_path):
    wordy = Say("word " * 1600, calls=WORK.calls)
    model = scripted(wordy, wordy, SLOW)
    async with serve(adapter(model, tmp_path)):
        await thread.set_goal("Ship it", token_budget=3500)
        goal = await thread.wait()
    assert (goal.status, goal.turns_used) == ("budget_limited", 1)
    assert goal.tokens_used == sum(request.billed for request in model.requests[:2])


async def test_text_alone_halts_it(adapter, thread, serve, scripted, tmp_path):
    model = scripted("Continuing.")
    async with serve(adapter(model, tmp_path)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    reminders = 2 if adapter in (pydantic_agent, acp_agent) else 0
    assert (goal.phase, goal.turns_used, len(model.requests)) == ("no_progress", 1, 1 + reminders)


async def test_a_pause_cuts_the_turn_and_charges_it(adapter, thread, serve, scripted, tmp_path):
    model = scripted(WORK, SLOW)
    async with serve(adapter(model, tmp_path)):
        await thread.set_goal("Ship it")
        await until(lambda: len(model.requests) == 2)
        await thread.pause()
        state = await state_when(thread, lambda s: not s.turn)
    goal = state.goal
    assert (goal.status, state.turns[-1].ending) == ("paused", "interrupted")
    assert goal.tokens_used - goal.usage.estimated_tokens == model.requests[0].billed
    assert len(model.requests) == 2


async def test_a_turn_outlives_its_worker(adapter, thread, serve, scripted, tmp_path):
    model = scripted(WORK, SLOW, "Back.")
    async with serve(adapter(model, tmp_path)):
        await thread.set_goal("Ship it", max_turns=1)
        await until(lambda: len(model.requests) == 2)
    async with serve(adapter(model, tmp_path)):
        goal = await thread.wait()
        [turn] = (await thread.state()).turns
    assert (goal.phase, turn.reply, turn.made_progress) == ("turn_limit", "Back.", True)
    answered = model.bill - model.requests[1].billed
    assert goal.tokens_used - goal.usage.estimated_tokens == answered
