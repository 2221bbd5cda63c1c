"""Nothing spends without bound: not chat, not late reports, and not a model that repeats itself."""

import asyncio

import pytest
from pydantic_ai import Agent
from pypdf import PdfWriter

from tests.support.agents import DONE, working
from tests.support.model_server import Drop, Overloaded, Say, call
from threadgoal import Price, Settings, Unanswered, command_check
from threadgoal.agents.outside.command import CommandAgent
from threadgoal.agents.pydantic import PydanticAgent
from threadgoal.agents.pydantic.builtin import builtin_agent
from threadgoal.display import words

pytestmark = pytest.mark.in_memory


async def test_chat_after_completion_is_held_to_the_goals_budget(goals, thread, serve, scripted):
    model = scripted(DONE, "Done.", "word " * 200)
    async with serve(Agent(model.anthropic())):
        await thread.set_goal("Ship it", cost_budget=0.03)
        done = await thread.wait()
        with pytest.raises(Unanswered, match=r"cost budget.*Raise it with amend"):
            for _ in range(12):
                await thread.say("And now?")
        state = await thread.state()
        goal, since = state.goal, state.goal.since_completion
        assert goal.status == "complete" and done.cost_used < goal.cost_used <= 0.03
        assert goal.tokens_used == model.bill == done.tokens_used + since.tokens
        assert f"{since.tokens:,} tokens" in (await thread.listing()).remarks
        await thread.amend(cost_budget=1)
        assert (await thread.say("And now?", id=state.messages[0].id)).startswith("word")


async def test_a_charge_past_the_budget_ends_the_turn_there(thread, serve):
    started = []

    async def agent(turn):
        async def work():
            started.append(1)
            return "worked"

        while True:
            await turn.charge(600)
            await turn.tool("work", {}, work)

    async with serve(agent):
        await thread.set_goal("Ship it", token_budget=1000)
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used, len(started)) == ("budget_limited", 1200, 1)


async def test_a_request_that_times_out_is_charged_for_its_cap(thread, serve):
    caps = []

    async def agent(turn):
        async with turn.request(100, price=Price(3, 15)) as request:
            caps.append(request.max_output)
            await asyncio.Event().wait()

    async with serve(agent, settings=Settings(request_timeout=0.05)):
        await thread.set_goal("Ship it", cost_budget=0.5)
        goal = await thread.wait()
    assert goal.status == "budget_limited" and goal.cost_used <= 0.5
    assert goal.usage.output_tokens == sum(caps)


async def test_a_budget_that_dropped_connections_used_up_says_so(thread, serve, scripted):
    async with serve(Agent(scripted(Drop()).anthropic())):
        await thread.set_goal("Ship it", cost_budget=0.1)
        goal = await thread.wait()
    assert f"{goal.tokens_used:,} tokens are estimates, as the network failed" in words.why(goal)


@pytest.mark.parametrize("exec_", [False, True])
async def test_claims_alone_halt_however_the_output_differs(
    thread, serve, scripted, tmp_path, exec_
):
    model = scripted(lambda request: "Ok." if "Claim recorded" in request.tail else DONE)
    # A command's turn is a claim only once the goal has changed a file, which takes a turn.
    agent = CommandAgent("touch a", tmp_path) if exec_ else builtin_agent(model.openai(), tmp_path)
    async with serve(agent, check=command_check("mktemp -u; false", tmp_path)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used) == ("no_progress", 3 if exec_ else 2)


@pytest.mark.parametrize(
    "step",
    [
        call("run_command", command="date +%N; exit 1"),
        call("run_command", command="date +%N"),
        call("list_directory"),
        Say(calls=[("list_directory", {}), ("goal_get", {})]),
    ],
)
async def test_the_same_call_again_and_again_is_warned_of_and_then_halted(
    thread, serve, scripted, tmp_path, step
):
    model = scripted(step)
    async with serve(builtin_agent(model.openai(), tmp_path, allow_shell=True)):
        await thread.set_goal("Ship it", token_budget=10**7)
        goal = await thread.wait()
    assert goal.phase == "no_progress" and "repeating" in goal.halt.detail
    assert len(model.requests) <= 20 and "You keep repeating" in model.requests[4].tail


@pytest.mark.slow
async def test_a_long_loop_of_edits_and_failing_tests_goes_on(thread, serve, scripted, tmp_path):
    edits = [call("run_command", command=f"echo {n} > n; false") for n in range(40)]
    test = call("run_command", command="false")
    model = scripted(*(step for edit in edits for step in (edit, test)), DONE, "Done.")
    async with serve(builtin_agent(model.openai(), tmp_path, allow_shell=True)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).status == "complete"
    assert "You keep repeating" not in model.requests[-1].text


async def test_honest_polling_goes_on(thread, serve, scripted):
    poll = [call("work"), call("goal_wait", seconds=60), "Waiting."]
    model = scripted(*poll * 15, DONE, "Done.")
    async with serve(working(model.openai(), lambda n: "pending")):
        await thread.set_goal("Wait for the deploy")
        assert (await thread.wait()).status == "complete"


async def test_a_pdf_is_estimated_by_its_pages(thread, serve, scripted, tmp_path):
    writer = PdfWriter()
    for _ in range(90):
        writer.add_blank_page(595, 842)
    writer.write(tmp_path / "long.pdf")
    model = scripted(call("read_file", path="long.pdf"), DONE, "Done.")
    async with serve(builtin_agent(model.anthropic(), tmp_path)):
        await thread.set_goal("Read it", cost_budget=0.1)
        assert (await thread.wait()).status == "budget_limited"
    assert len(model.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_an_overload_as_a_streams_first_event_is_free(thread, serve, scripted, stream):
    model = scripted(*[Overloaded()] * 5, DONE, "Done.")
    async with serve(PydanticAgent(Agent(model.anthropic()), stream=stream)):
        await thread.set_goal("Ship it", cost_budget=5)
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used) == ("complete", model.bill)
