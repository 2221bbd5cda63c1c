"""On a server with no standby, commands that read or undo still need no worker."""

import json

import pytest
from temporalio.client import Client
from temporalio.worker import Worker

from tests.support.agents import finisher
from tests.support.harness import cli, roll_over
from threadgoal import GoalPlugin, Goals

CLAIM = """threadgoal tool goal_complete '{"evidence": "Done."}'"""


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_commands_read_and_undo_with_no_worker(own_server, tmp_path):
    address = (await own_server.ensure()).address
    (folder := tmp_path / "project").mkdir()
    goals = Goals(await Client.connect(address), task_queue="app")

    async def shown(*args):
        ran = await cli(*args, cwd=folder, env={"TEMPORAL_ADDRESS": address})
        assert ran.code == 0, ran.err
        return ran.out

    await shown("run", "Write it", "--exec", f"echo 1 >new; {CLAIM}")
    assert "Phase: complete" in await shown("status") and "+1" in await shown("diff")
    await shown("undo", "--yes")
    assert not (folder / "new").exists()

    async def writer(turn):
        (folder / "apps").write_text("1")
        return await finisher(turn)

    thread = goals.thread("apps")
    plugins = [GoalPlugin(writer, workspace=folder)]
    async with Worker(goals.client, task_queue="app", plugins=plugins):
        await thread.set_todos([])
        await roll_over(thread._rpc.handle)
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    await thread.post("set_todos", todos=["No worker has seen this"])
    state = json.loads(await shown("status", "apps", "--json"))
    assert goal.model_dump(mode="json", exclude={"updated_at"}).items() <= state["goal"].items()
    assert "No worker has seen this" in await shown("todos", "--thread", "apps")
    assert "Turn 1" in await shown("log", "apps")
    await shown("undo", "apps", "--yes")
    assert not (folder / "apps").exists()

    await goals.thread("new").post("set_goal", objective="Never begun")
    assert "Never begun" in await shown("status", "new")
