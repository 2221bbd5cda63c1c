"""How the usage of an ACP or exec agent is counted: by the gateway, or by its reports."""

import pytest

from tests.support.adapters import acp_agent, exec_agent
from tests.support.gateway import CHAT, client_for, provider  # noqa: F401
from tests.support.harness import state_when, until
from tests.support.model_server import Fail, Say, call
from threadgoal import Settings, TurnResult
from threadgoal.agents.outside.command import CommandAgent
from threadgoal.agents.outside.usage import Counting

# ruff: noqa: F811

pytestmark = pytest.mark.in_memory
both = pytest.mark.parametrize("adapter", [exec_agent, acp_agent])

WORK, SLOW = call("work"), Say("Slow.", delay=60)
SILENT_WORK = Say(calls=WORK.calls, usage=False)


class Routed:
    """Stands for the model in an adapter's set-up, so that the agent reads the usual variable."""

    url = "OPENAI_BASE_URL"


@both
async def test_what_the_gateway_charged_is_not_charged_again(
    adapter, provider, thread, serve, tmp_path
):
    model = provider(WORK, "Drafted.")
    async with serve(adapter(Routed, tmp_path)):
        await thread.set_goal("Ship it", cost_budget=1, max_turns=1)
        goal = await thread.wait()
    assert (goal.phase, goal.usage.requests, goal.tokens_used) == ("turn_limit", 2, model.bill)


@pytest.mark.parametrize(
    ("report", "elsewhere", "cost"),
    [
        (lambda turn, bill: (bill + 700, 0.5) if turn == 2 else (None, None), 700, 0.5),
        (lambda turn, bill: (None, 0.25), 0, 0.5),
        (lambda turn, bill: (bill, 0.5) if turn == 2 else (None, None), 0, None),
        (lambda turn, bill: (bill - 5, None) if turn == 2 else (5, None), 0, None),
    ],
    ids=["a second provider", "known only by its cost", "other prices", "a late report"],
)
async def test_only_what_reports_add_to_the_gateways_count_is_charged(
    report, elsewhere, cost, provider, thread, serve
):
    model = provider("Drafted.")

    async def agent(turn):
        async with Counting("").run(turn) as usage, client_for(usage.gateway) as http:
            await CHAT.ask(http)
            await usage.charge(*report(turn.number, model.bill))
        return TurnResult(made_progress=True)

    async with serve(agent):
        await thread.set_goal("Ship it", cost_budget=1, max_turns=2)
        goal = await thread.wait()
    assert (goal.phase, goal.tokens_used) == ("turn_limit", model.bill + elsewhere), goal.halt
    assert goal.cost_used == pytest.approx(cost) if cost else 0 < goal.cost_used < 0.01


@both
async def test_a_turn_that_ends_at_the_request_limit_keeps_its_progress(
    adapter, provider, thread, serve, tmp_path
):
    model = provider(WORK)
    async with serve(adapter(Routed, tmp_path), settings=Settings(max_requests=2)):
        await thread.set_goal("Ship it", cost_budget=1, max_turns=2)
        goal = await thread.wait()
        turns = (await thread.state()).turns
    assert (goal.phase, len(model.requests), goal.tokens_used) == ("turn_limit", 4, model.bill)
    assert [turn.made_progress for turn in turns] == [True, True]


async def test_an_outage_behind_the_gateway_is_waited_out(provider, thread, serve, tmp_path):
    provider(*[Fail(529)] * 3, "Back.")
    async with serve(exec_agent(Routed, tmp_path)):
        await thread.set_goal("Ship it", cost_budget=1)
        await thread.wait()
        assert (await thread.state()).turns[0].reply == "Back."


async def test_an_agent_that_goes_around_the_gateway_is_charged_by_its_reports(
    provider, thread, serve, tmp_path
):
    model = provider("Drafted.")
    with pytest.warns(UserWarning, match="no request through the model gateway"):
        async with serve(exec_agent(model, tmp_path)):
            await thread.set_goal("Ship it", token_budget=100_000)
            goal = await thread.wait()
    assert (goal.phase, goal.tokens_used) == ("no_progress", model.bill)


async def test_a_worker_with_no_key_says_that_budgets_rest_on_reports(thread, serve, tmp_path):
    with pytest.warns(UserWarning, match="own sign-in") as warned:
        async with serve(CommandAgent('touch a; echo "[$ANTHROPIC_BASE_URL]"', tmp_path)):
            await thread.set_goal("Ship it")
            await thread.wait()
            assert [turn.reply for turn in (await thread.state()).turns] == ["[]", "[]"]
    assert sum("own sign-in" in str(warning.message) for warning in warned) == 1


@pytest.mark.parametrize(
    ("budget", "ending"), [("cost", "sleep 60"), ("token", "echo Out of credit; exit 3")]
)
async def test_an_uncounted_command_runs_once_however_it_ends(
    budget, ending, thread, serve, tmp_path
):
    agent, runs = CommandAgent(f"echo >> runs; {ending}", tmp_path), tmp_path / "runs"
    async with serve(agent, settings=Settings(turn_timeout=1, fresh_context=True)):
        await thread.set_goal("Ship it", **{f"{budget}_budget": 1000})
        goal = await thread.wait()
        assert goal.phase == "error" and f"no {budget} usage" in goal.halt.detail
        assert ("Out of credit" in goal.halt.detail) == ("exit" in ending)
        assert "exit" not in ending or "remove that budget" not in goal.halt.detail
        assert runs.read_text() == "\n"
        await thread.resume()
        assert (await thread.wait()).phase == "error" and runs.read_text() == "\n\n"


async def test_an_uncounted_acp_agent_that_fails_runs_once(thread, serve, scripted, tmp_path):
    model = scripted(SILENT_WORK, Fail(500))
    async with serve(acp_agent(model, tmp_path, reports="final")):
        await thread.set_goal("Ship it", cost_budget=1)
        goal = await thread.wait()
    assert goal.phase == "error" and "no cost usage" in goal.halt.detail
    assert len(model.requests) == 2


async def test_an_uncounted_acp_agent_that_is_cut_off_runs_once(thread, serve, scripted, tmp_path):
    model = scripted(SILENT_WORK, SLOW)
    async with serve(acp_agent(model, tmp_path)):
        await thread.set_goal("Ship it", cost_budget=1)
        await until(lambda: len(model.requests) == 2)
    async with serve(acp_agent(model, tmp_path)):
        goal = await thread.wait()
    assert goal.phase == "error" and "no cost usage" in goal.halt.detail
    assert len(model.requests) == 2
    advice = (await thread.goal()).halt.detail
    assert advice.startswith("A run was cut off") and advice.endswith(f"--thread {thread.id}")


async def test_chat_under_a_complete_goals_budget_is_held_to_the_same(thread, serve, tmp_path):
    async with serve(CommandAgent("echo >> runs; exit 3", tmp_path)):
        await thread.set_goal("Ship it", cost_budget=1, drive="scheduled")
        await thread.complete()
        await thread.user_turn("Thanks.")
        state = await state_when(thread, lambda s: s.turns and not s.turn)
    assert "no cost usage" in state.turns[-1].error and (tmp_path / "runs").read_text() == "\n"


async def test_a_pause_before_the_report_does_not_halt_the_goal(thread, serve, tmp_path):
    command = "test -e ran || { touch ran; sleep 60; }; threadgoal usage --cost 0.25"
    async with serve(CommandAgent(command, tmp_path)):
        await thread.set_goal("Ship it", cost_budget=1)
        await until((tmp_path / "ran").exists)
        await thread.pause()
        await state_when(thread, lambda s: not s.turn)
        await thread.resume()
        goal = await thread.wait()
    assert (goal.phase, goal.cost_used) == ("no_progress", 0.25)
