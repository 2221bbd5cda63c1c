"""Record a new folder: `python -m tests.recorded.record v6`."""

import asyncio
import gzip
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pydantic_ai import Agent, Tool
from temporalio.client import Client
from temporalio.worker import Worker

from tests.recorded import several
from tests.support.agents import DONE
from tests.support.harness import new_server, roll_over, state_when, until
from tests.support.model_server import Fail, ModelServer, Say, call, in_order
from threadgoal import GoalPlugin, Goals


async def work() -> str:
    return "The word is heron." + " It is long enough to be compressed." * 20


async def deploy() -> str:
    return "deployed"


def agent(model):
    return Agent(model.openai(), tools=[work, Tool(deploy, requires_approval=True)])


async def mid_turn(thread, model, handle):
    model.script = in_order(call("todo", todos=["a"]), call("work"), Say("slow", delay=600))
    await thread.set_goal("Ship it", token_budget=10**6)
    await state_when(thread, lambda s: s.goal.usage.requests == 2)


async def paused(thread, model, handle):
    model.script = in_order(call("work"), DONE, "Done?", Fail(503), Say("slow", delay=600))
    seen = len(model.requests)
    await thread.set_goal("Ship it", metadata={"tenant": 7})
    await until(lambda: len(model.requests) == seen + 5)
    await thread.pause("lunch", hold=True)
    await thread.user_turn("later")
    await state_when(thread, lambda s: not s.turn)


async def waiting(thread, model, handle):
    stumbles = [call("nope"), Say(), "Hm."]
    wait = call("goal_wait", seconds=86400)
    model.script = in_order(*stumbles, call("deploy"), call("work"), wait, "zzz")
    await thread.set_goal("Ship it")
    await thread.wait()
    await thread.resume(fresh=True)
    await thread.wait()
    await thread.approve((await thread.state()).approvals[0].call_id)
    await state_when(thread, lambda s: s.goal.phase == "waiting")


async def rolled_over(thread, model, handle):
    model.script = in_order(call("work"), "Hello.", call("goal_blocked", reason="Why?"), "Asked.")
    await thread.say("hi")
    await thread.set_goal("Old", drive="scheduled")
    await thread.set_goal("Ship it")
    await thread.wait()
    await roll_over(handle)
    await thread.set_todos(["after the rollover"])


async def ordered(thread, model, handle):
    limit = Fail(429, headers={"retry-after": "1"})
    model.script = in_order(limit, call("work"), call("goal_blocked", reason="Why?"), "Asked.")
    await thread.set_goal("Ship it", queued=True)
    await thread.notice("The server is back.")
    await thread.resume()
    await thread.wait()
    await thread.amend(after=["paused"])
    await thread.resume()
    await state_when(thread, lambda s: s.goal.held_up_by)


async def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as home, ModelServer(None) as model:
        server, journal = new_server(Path(home)), Path(home) / "journal.db"
        try:
            client = await Client.connect((await server.ensure()).address, identity="recorder")
            options = {"check": lambda goal: False, "on_change": lambda change: None}
            plugin = GoalPlugin(agent(model), journal=journal, **options)
            await several.record(client, journal, folder / "several")
            async with Worker(client, task_queue="threadgoal", plugins=[plugin]):
                for scene in (paused, waiting, rolled_over, ordered, mid_turn):
                    name = scene.__name__
                    thread = Goals(client).thread(name)
                    handle = client.get_workflow_handle(f"thread:{name}")
                    await scene(thread, model, handle)
                    await state_when(thread, lambda s: not s.undelivered_changes)
                    first = (await handle.describe()).raw_info.first_run_id
                    for label, run in {name: None, f"{name}.first": first}.items():
                        if run is None or scene is rolled_over:
                            run_handle = client.get_workflow_handle(handle.id, run_id=run)
                            history = (await run_handle.fetch_history()).to_json().encode()
                            (folder / f"{label}.json.gz").write_bytes(gzip.compress(history))
                    state = (await thread.state()).model_dump_json(indent=1)
                    (folder / f"{name}.state.json").write_text(state + "\n")
                # While the last turn still runs, so that both stores look as after a crash.
                for source in (journal, server.folder / "temporal.db"):
                    _snapshot(source, folder / f"{source.name}.gz", Path(home) / "copy")
        finally:
            await server.stop()


def _snapshot(source, target, scratch):
    with closing(sqlite3.connect(source)) as database:
        database.execute("VACUUM INTO ?", (str(scratch),))
    target.write_bytes(gzip.compress(scratch.read_bytes()))
    scratch.unlink()


if __name__ == "__main__":
    asyncio.run(main(Path(__file__).parent / sys.argv[1]))
