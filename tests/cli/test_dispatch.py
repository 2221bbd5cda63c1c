"""Goals that share a folder take turns in it."""

import asyncio
import shlex

import pytest
from temporalio.worker import Worker

from tests.support.agents import finisher
from tests.support.harness import THREADGOAL, cli, finished, started, state_when, until
from threadgoal import GoalPlugin

CLAIM = shlex.quote('{"evidence": "The file is there."}')


async def test_one_turn_runs_at_a_time_and_one_that_waits_can_be_paused(goals, tmp_path):
    at_work, log, go = set(), [], asyncio.Event()

    async def agent(turn):
        at_work.add(turn.thread_id)
        log.append((turn.goal.objective, len(at_work)))
        await go.wait()
        result = await finisher(turn)
        at_work.remove(turn.thread_id)
        return result

    plugin = GoalPlugin(agent, workspace=tmp_path)
    a, b, c = (goals.thread(f"{goals.task_queue}/{name}") for name in "abc")
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]):
        for thread in (a, b, c):
            await thread.set_goal(thread.id[-1])
            await state_when(thread, lambda state: state.turn)
            await until(lambda: log)
        await b.pause()
        go.set()
        assert [(await thread.wait()).phase for thread in (a, c)] == ["complete"] * 2
        assert (await state_when(b, lambda state: not state.turn)).goal.tokens_used == 0
    assert log == [("a", 1), ("c", 1)]


@pytest.mark.parametrize("first_ends", ["by itself", "by kill -9"])
async def test_two_commands_take_turns_in_one_folder(server, tmp_path, first_ends):
    """If they did not, the second goal's file would count as the first's, and go with its undo."""
    (folder := tmp_path / "project").mkdir()
    (tmp_path / "link").symlink_to(folder)
    slow, quick = (f"{tmp_path.name}-{name}" for name in ("slow", "quick"))

    def running(name, work, workspace):
        agent = ("--exec", f"{work}; threadgoal tool goal_complete {CLAIM}")
        return started(THREADGOAL, "run", name, "--thread", name, *agent, "--workspace", workspace)

    held = "touch slow.txt; until [ -e ../go ]; do sleep 0.05; done"
    async with running(slow, held, folder) as first:
        await until((folder / "slow.txt").exists)
        async with running(quick, "touch quick.txt", tmp_path / "link") as second:
            async with asyncio.timeout(30):
                await second.stderr.readuntil(b"waits for its turn")
            assert not (folder / "quick.txt").exists()
            if first_ends == "by kill -9":
                first.kill()
            (tmp_path / "go").touch()
            assert (await finished(second)).code == 0
        await finished(first)
    assert "slow.txt" not in (await cli("diff", "--thread", quick)).out
    if first_ends == "by itself":
        assert (await cli("undo", "--thread", slow, "--yes")).code == 0
        assert [file.name for file in folder.iterdir()] == ["quick.txt"]
