"""The agents that ship here are shown the check, and may run it."""

import pytest
from pydantic_ai import Agent

from tests.support.adapters import acp_agent, exec_agent
from tests.support.agents import DONE
from tests.support.model_server import call
from threadgoal import command_check
from threadgoal.agents.outside.command import CommandAgent
from threadgoal.agents.pydantic.builtin import builtin_agent

WRITE = call("write_file", path="notes.md", content="v2")


def builtin(model, workspace):
    return builtin_agent(model.openai(), workspace)


@pytest.fixture
def play(thread, serve, tmp_path):
    async def play(agent, check="cat notes.md", objective="Write the notes", **terms):
        async with serve(agent, check=command_check(check, tmp_path)):
            await thread.set_goal(objective, **terms)
            await thread.wait()
            return await thread.state()

    return play


@pytest.mark.parametrize("adapter", [builtin, exec_agent, acp_agent])
async def test_the_first_prompt_shows_the_check_and_the_model_can_run_it(
    play, scripted, tmp_path, adapter
):
    def look(request):
        (tmp_path / "notes.md").write_text("The word is heron.")
        return call("run_check")

    (tmp_path / "README.md").touch()
    model = scripted(look, call("goal_blocked", reason="Enough."), "Bye.")
    state = await play(adapter(model, tmp_path))
    for words in ("<check>\ncat notes.md", "No such file", "README.md", "run_check"):
        assert words in model.requests[0].text
    assert "heron" in model.requests[1].tail and state.goal.phase == "blocked"
    assert not state.goal.baseline.passed and state.goal.turns_used == 1


async def test_an_apps_check_is_not_run_early(thread, serve, scripted, tmp_path):
    calls, model = [], scripted("Hm.")
    for agent, check in [
        (builtin(model, tmp_path), calls.append),
        (Agent(model.openai()), f"touch {tmp_path}/ran"),
    ]:
        async with serve(agent, check=check):
            await thread.set_goal("Ship it")
            assert (await thread.wait()).phase == "no_progress"
    assert not calls and not (tmp_path / "ran").exists()
    assert not any("run_check" in request.tools for request in model.requests)


@pytest.mark.parametrize(
    "check", ["pytset -q", "true && ./chekc.sh | cat -n && false", "python -m pytset", "./plain"]
)
async def test_a_check_that_cannot_start_is_refused_before_any_spend(
    play, scripted, tmp_path, check
):
    (tmp_path / "plain").touch()
    model = scripted(DONE)
    goal = (await play(builtin(model, tmp_path), check)).goal
    assert goal.phase == "error" and "cannot start" in goal.halt.detail and not model.requests


@pytest.mark.parametrize("check", ["python hello.py", "sh inner.sh"])
async def test_what_the_agent_is_to_create_may_be_missing(play, scripted, tmp_path, check):
    (tmp_path / "inner.sh").write_text("greet")
    model = scripted(call("goal_blocked", reason="Enough."), "Bye.")
    state = await play(builtin(model, tmp_path), check, "Write hello.py")
    assert state.goal.phase == "blocked"


async def test_a_slow_check_before_the_work_costs_no_time(play, scripted, tmp_path):
    agent = builtin(scripted(DONE, "Done."), tmp_path)
    state = await play(agent, "test -e ran || { touch ran; sleep 4; }", time_budget_seconds=3.5)
    assert state.goal.status == "complete"


async def test_finished_work_completes_without_a_claim(play, scripted, tmp_path):
    goal = (await play(builtin(scripted(WRITE, "Fixed."), tmp_path))).goal
    assert (goal.status, goal.verified_by) == ("complete", "check")
    assert "failed before the work and passes now" in goal.evidence


async def test_finished_work_with_open_todos_halts_and_says_so(play, scripted, tmp_path):
    model = scripted(call("todo", todos=["Announce it"]), WRITE, "Fixed.")
    goal = (await play(builtin(model, tmp_path))).goal
    assert goal.phase == "no_progress"
    assert "The check passes. These todos are still open: 'Announce it'" in goal.halt.detail


@pytest.mark.parametrize("exec_", [False, True])
async def test_a_check_that_passed_from_the_start_needs_a_claim(play, scripted, tmp_path, exec_):
    model = scripted(WRITE, "Fixed.")
    agent = CommandAgent("touch a", tmp_path) if exec_ else builtin(model, tmp_path)
    goal = (await play(agent, "true")).goal
    assert goal.phase == "no_progress" and "passed before the work" in goal.halt.detail


@pytest.mark.parametrize("exec_", [False, True])
async def test_a_flaky_check_completes_no_goal_that_changed_nothing(
    play, scripted, tmp_path, exec_
):
    agent = CommandAgent("echo No.", tmp_path) if exec_ else builtin(scripted("No."), tmp_path)
    flaky = f"test -e {tmp_path}.ran || ! touch {tmp_path}.ran"
    goal = (await play(agent, flaky)).goal
    assert (goal.baseline.passed, goal.phase) == (False, "no_progress")


@pytest.mark.parametrize(("work", "verifier"), [([], None), ([WRITE], "check")])
async def test_a_check_that_passed_already_verifies_only_a_change(
    play, scripted, tmp_path, work, verifier
):
    goal = (await play(builtin(scripted(*work, DONE, "Done."), tmp_path), "true")).goal
    assert (goal.phase, goal.verified_by) == ("complete", verifier)
