"""One worker with several agents."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from tests.support.agents import finisher
from tests.support.harness import until
from threadgoal import GoalError, Kind, Settings, TurnResult
from threadgoal.agents.pydantic.adapter import PydanticAgent, Setup


def named(name, worked):
    async def agent(turn):
        worked.append((name, turn.settings.max_requests))
        return TurnResult(reply=name) if turn.messages else await finisher(turn)

    return agent


async def test_each_kind_has_its_own_agent_check_workspace_and_settings(
    goals, thread, serve, tmp_path
):
    worked, other = [], goals.thread(f"{thread.id}-other")
    research = Kind(
        named("research", worked),
        check=lambda goal: goal.kind == "research",
        workspace=tmp_path,
        settings=Settings(max_requests=3),
    )
    async with serve(named("own", worked), kinds={"research": research}):
        await thread.set_goal("Rank the suppliers", kind="research")
        assert (await thread.wait()).verified_by == "check"
        await other.set_goal("Anything")
        assert (await other.wait()).verified_by is None
        assert await thread.say("Who are you?") == "research"
    assert worked == [("research", 3), ("own", 50), ("research", 3)]
    assert (await thread.folder()).exists() and not (await other.folder()).exists()


@pytest.mark.in_memory
@pytest.mark.parametrize(
    ("kind", "cause"),
    [("reserch", "no kind 'reserch'; did you mean research?"), (None, "names no kind")],
)
async def test_an_unknown_kind_halts_before_any_spend(thread, serve, kind, cause):
    worked = []
    async with serve(kinds={"research": Kind(named("research", worked))}):
        await thread.set_goal("Rank the suppliers", kind=kind)
        goal = await thread.wait()
        assert (goal.phase, goal.tokens_used, worked) == ("error", 0, [])
        assert cause in goal.halt.detail
        await thread.amend(kind="research")
        await thread.resume()
        assert (await thread.wait()).phase == "complete"


@pytest.mark.in_memory
async def test_a_function_can_find_the_kind(thread, serve):
    async def find(wanted):
        if wanted.kind != "paid":
            raise GoalError(f"{wanted.thread_id} has no plan.")
        return Kind(finisher)

    async with serve(kinds=find):
        await thread.set_goal("One")
        assert (await thread.wait()).halt.detail == "test has no plan."
        await thread.set_goal("Two", kind="paid")
        assert (await thread.wait()).phase == "complete"


@pytest.mark.in_memory
async def test_a_wrapped_pydantic_agent_still_streams_and_is_prepared(thread, serve):
    events, model = [], TestModel(call_tools=[], custom_output_text="Hello there")
    wrapped = PydanticAgent(Agent(), compact_at=50_000)
    async with serve(wrapped, prepare=lambda turn: Setup(model=model), on_event=events.append):
        assert await thread.say("Hi") == "Hello there"
        await until(lambda: any(event.kind == "text" for event in events))
