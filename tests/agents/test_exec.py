"""A shell command as the agent."""

import sys
import time

import pytest

from tests.support.harness import THREADGOAL, alive, cli, started, state_when, until
from threadgoal import command_check
from threadgoal.agents.outside.command import CommandAgent


@pytest.fixture
def play(thread, serve, tmp_path):
    """Runs a goal with the command as its agent, and returns the last state."""

    async def play(command, check=None, **limits):
        agent = CommandAgent(command, tmp_path)
        async with serve(agent, check=check and command_check(check, tmp_path)):
            await thread.set_goal("Ship the v2 release", **limits)
            await thread.wait()
            return await thread.state()

    return play


async def test_a_turn_that_changes_nothing_is_a_claim(play):
    state = await play("grep 'v2 release' > notes", check="test -s notes")
    assert [turn.ending for turn in state.turns] == ["done", "verified"]


async def test_a_failed_claim_is_shown_and_halts_when_it_repeats(play):
    state = await play("touch other; cat", check="ls notes")
    assert [turn.ending for turn in state.turns] == ["done", "rejected", "rejected"]
    assert (
        state.goal.phase == "no_progress" and "claim of completion failed" in state.turns[2].reply
    )


async def test_giving_up_is_not_turned_into_a_claim(play):
    state = await play("""threadgoal tool goal_blocked '{"reason": "No key."}'""", check="true")
    assert (state.goal.phase, state.goal.halt.detail) == ("blocked", "No key.")


async def test_going_back_and_forth_is_not_progress(play):
    state = await play("rm flag || touch flag")
    assert (state.goal.phase, state.goal.turns_used) == ("no_progress", 3)


async def test_a_new_todo_is_progress(play):
    state = await play("""threadgoal tool todo '{"todos": ["Tag it"]}'""")
    assert [turn.made_progress for turn in state.turns] == [True, False]


@pytest.mark.in_memory
@pytest.mark.parametrize(
    ("command", "cause"),
    [("echo Out of credit; exit 3", "3. Out of credit"), ("no-such-agent", "not found")],
)
async def test_a_failing_command_halts_and_claims_nothing(play, command, cause):
    goal = (await play(command, check="true")).goal
    assert goal.phase == "error" and cause in goal.halt.detail


@pytest.mark.parametrize(
    ("budget", "command"),
    [("token", "echo >> work"), ("cost", "echo >> work; threadgoal usage --tokens 5")],
)
async def test_a_budget_that_is_not_measured_halts(play, budget, command):
    goal = (await play(command, **{f"{budget}_budget": 100})).goal
    assert (goal.phase, goal.turns_used) == ("error", 1)
    assert f"no {budget} usage" in goal.halt.detail and "threadgoal usage" in goal.halt.detail


async def test_a_cost_budget_is_kept(play):
    goal = (await play("echo >> work; threadgoal usage --cost 0.6", cost_budget=1)).goal
    assert (goal.status, goal.cost_used) == ("budget_limited", 1.2)


async def test_it_has_a_token_for_the_key_and_only_the_models_rights(play, thread, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted-key")
    monkeypatch.setenv("OTHER_API_KEY", "its-own")
    monkeypatch.setenv("TEMPORAL_API_KEY", "the-hosts")
    with pytest.warns(UserWarning, match="no request through the model gateway"):
        state = await play(f"""
            threadgoal complete --thread {thread.id}; echo "host $?"
            threadgoal tool goal_clear; echo "tool $?"
            echo "keys $OPENAI_API_KEY,$OTHER_API_KEY,$TEMPORAL_API_KEY,$THREADGOAL_HOME."
        """)
    reply = state.turns[0].reply
    assert "model's rights only" in reply and "host 1" in reply
    assert "no tool 'goal_clear'" in reply and "tool 1" in reply
    assert "keys threadgoal-" in reply and ",its-own,,." in reply and "scripted-key" not in reply
    assert state.goal.phase == "no_progress"


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["tool", "goal_get"], {}, "inside a turn"),
        (["usage"], {}, "Give a number"),
        (["usage", "--tokens", "1"], {"THREADGOAL_TURN": "gone"}, "is over"),
    ],
)
async def test_the_commands_explain_a_mistake(args, env, cause, tmp_path):
    ran = await cli(*args, env=env, cwd=tmp_path)
    assert ran.code == 1 and cause in ran.err and "Traceback" not in ran.err


async def test_a_pause_ends_the_process_tree(thread, serve, tmp_path):
    pid = tmp_path / "pid"
    detach = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(300)"
    command = f"{sys.executable} -c '{detach}' > pid; echo never"
    async with serve(CommandAgent(command, tmp_path)):
        await thread.set_goal("Ship it")
        child = int(await until(lambda: pid.exists() and pid.read_text()))
        await thread.pause()
        paused = time.monotonic()
        await until(lambda: not alive(child))
        assert time.monotonic() - paused < 1.5


@pytest.mark.slow
async def test_a_killed_worker_leaves_no_command_beside_the_retry(thread, goals, tmp_path):
    pid = tmp_path / "pid"
    command = "test -s pid || { threadgoal tool goal_get; echo $$ > pid; exec sleep 300; }"
    check = f"test -s pid && touch ../{thread.id}"
    worker = [THREADGOAL, "worker", "--exec", command, "--check", check]
    worker += ["--workspace", ".", "--task-queue", goals.task_queue]
    await cli("set", "Ship it", "--thread", thread.id, "--task-queue", goals.task_queue)
    async with started(*worker, cwd=tmp_path):
        child = int(await until(lambda: pid.exists() and pid.read_text()))
    await until(lambda: not alive(child))
    async with started(*worker, cwd=tmp_path):
        await until(lambda: (tmp_path.parent / thread.id).exists(), 60)
        state = await state_when(thread, lambda s: s.goal.stopped)
    assert [turn.ending for turn in state.turns] == ["done", "verified"]
