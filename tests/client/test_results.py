"""A goal returns a typed result, and an approver sees the whole call."""

import json

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool

from tests.support.agents import DONE, finisher
from tests.support.harness import cli, roll_over
from tests.support.model_server import call
from threadgoal import NoResult, Refused, TurnResult
from threadgoal.rules.tools import GoalComplete


class Supplier(BaseModel):
    name: str
    price: int


class Ranking(BaseModel):
    suppliers: list[Supplier]


GOOD = {"suppliers": [{"name": "Acme", "price": 12}]}


def claim(result):
    return call("goal_complete", evidence="Ranked.", result=result)


async def outcomes(thread):
    return [e.result async for e in thread.events(until="stop") if e.kind == "outcome"]


async def test_a_result_that_does_not_fit_is_a_tool_error_that_says_why(thread, serve, scripted):
    bad = {"suppliers": [{"name": "Acme", "price": "low"}]}
    model, seen = scripted(DONE, claim(bad), claim(json.dumps(GOOD)), "Done."), []

    def check(goal):
        seen.append(goal.result)
        return True

    async with serve(Agent(model.openai()), check=check):
        await thread.set_goal("Rank them", result_type=Ranking)
        assert await thread.result(Ranking) == Ranking(**GOOD)
        assert seen == await outcomes(thread) == [GOOD]
        with pytest.raises(NoResult, match="another type"):
            await thread.result(Supplier)
    tools = {t["function"]["name"]: t["function"] for t in model.requests[0].body["tools"]}
    assert "price" in json.dumps(tools["goal_complete"])
    assert "result is missing" in model.requests[1].tail
    assert "does not fit its schema. result.suppliers.0.price:" in model.requests[2].tail


def test_a_goal_with_no_type_is_shown_no_result():
    assert [*GoalComplete.parameters()["properties"]] == ["evidence"]


async def test_a_large_result_is_kept_whole_through_a_rollover(goals, thread, serve):
    async def agent(turn):
        for size in (270_000, 262_000):
            answer = await turn.call("goal_complete", {"evidence": "Yes.", "result": "x" * size})
            assert answer.failed == ("256 KB" in answer.text) == (size == 270_000)
        return TurnResult()

    async with serve(agent):
        await thread.set_goal("Write", result_schema={"type": "string"})
        await thread.wait()
        await roll_over(handle := goals.client.get_workflow_handle(f"thread:{thread.id}"))
        assert (await handle.query("goal"))["result"] == "x" * 262_000


@pytest.mark.in_memory
async def test_a_goal_that_stops_in_another_way_has_no_result(thread, serve):
    async with serve(finisher):
        await thread.set_goal("Rank them", result_type=Ranking)
        with pytest.raises(NoResult, match="no_progress"):
            await thread.result(Ranking)
        with pytest.raises(Refused, match="result is missing"):
            await thread.complete()
        await thread.complete("By hand.", result=Ranking(**GOOD))
        assert await thread.result() == GOOD and await outcomes(thread) == [GOOD]
        await thread.set_goal("Say hello")
        with pytest.raises(NoResult, match="complete with no result"):
            await thread.result()


@pytest.mark.in_memory
@pytest.mark.parametrize("schema", [{"type": "strin"}, {"$ref": "#/x"}, {"$ref": "other.json"}])
async def test_a_schema_that_cannot_be_used_is_refused(thread, schema):
    with pytest.raises(Refused, match="result_schema: is not a JSON Schema"):
        await thread.set_goal("Rank them", result_schema=schema)


@pytest.mark.in_memory
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [DONE, "I ranked them, and Acme is best."],
        [call("final_result", suppliers=[])],
        [call("goal_wait", seconds=60)],
        [
            call("todo", todos=["Rank"]),
            call("final_result", **GOOD),
            call("todo", todos=[{"content": "Rank", "status": "done"}]),
        ],
    ],
    ids=["no claim", "claim and prose", "its validator objects", "a wait", "open todos"],
)
async def test_an_agents_output_is_its_claim_and_its_result(thread, serve, scripted, steps):
    model = scripted(*steps, call("final_result", **GOOD))
    agent = Agent(model.openai(), output_type=Ranking)

    @agent.output_validator
    def not_empty(ranking: Ranking) -> Ranking:
        if not ranking.suppliers:
            raise ModelRetry("Name one.")
        return ranking

    async with serve(agent):
        await thread.set_goal("Rank them")
        assert await thread.result(Ranking) == Ranking(**GOOD)
    assert len(model.requests) == len(steps) + 1 and not model.complaints


@pytest.mark.in_memory
async def test_the_judge_sees_the_result(thread, serve, scripted):
    judge = scripted("1. MET: It is there.")
    async with serve(Agent(scripted(claim(GOOD), "Done.").openai()), judge=judge.openai()):
        await thread.set_goal("Rank them", result_type=Ranking, criteria=["Acme is ranked"])
        assert (await thread.wait()).verified_by == "criteria"
    assert '"name":"Acme"' in judge.requests[0].text


@pytest.mark.in_memory
async def test_an_approver_gets_the_whole_call_and_can_say_why_not(thread, serve, scripted):
    body = "Dear customer. " * 600
    model = scripted(call("email", body="x" * 210_000), call("email", body=body), DONE, "Done.")
    email = Tool(lambda body: "Sent.", name="email", requires_approval=True)
    async with serve(Agent(model.openai(), tools=[email], output_type=[str, DeferredToolRequests])):
        await thread.set_goal("Write to them")
        assert (await thread.wait()).phase == "approval"
        (asked,) = (await thread.state()).approvals
        assert json.loads(asked.args) == {"body": body}
        await thread.approve(asked.call_id, False, "It is too long.")
        assert (await thread.wait()).phase == "complete"
    assert "Ask for less" in model.requests[1].tail
    assert "The call was denied. It is too long." in model.requests[2].tail


@pytest.mark.in_memory
@pytest.mark.parametrize("output_type", [Ranking, str])
async def test_results_that_keep_missing_the_schema_halt_the_goal(
    thread, serve, scripted, output_type
):
    tries = [{"suppliers": [{"name": "Acme", "price": price}]} for price in range(20)]
    steps = [claim(t) if output_type is str else call("final_result", **t) for t in tries]
    model = scripted(*steps)
    async with serve(Agent(model.openai(), output_type=output_type)):
        await thread.set_goal("Rank them", result_type=list[int])
        goal = await thread.wait()
    assert (goal.phase, len(model.requests)) == ("error", 5)
    assert "output_type" in goal.halt.detail and 'not of type "array"' in goal.halt.detail


async def test_the_complete_command_takes_a_result(thread, serve, tmp_path):
    async with serve(finisher):
        await thread.set_goal("Rank them", result_type=Ranking)
        await thread.wait()
        for text, error in [("{", "not JSON"), ("[]", "does not fit"), (json.dumps(GOOD), "")]:
            (file := tmp_path / "result.json").write_text(text)
            ran = await cli("complete", thread.id, "--result", str(file))
            assert ran.code == bool(error) and error in ran.err
        assert await thread.result() == GOOD
