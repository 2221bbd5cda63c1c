"""Histories, carried-over state, journals and server databases of each release still open."""

import gzip
import json
from pathlib import Path
from urllib.parse import unquote

import pytest
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Replayer, Worker

from tests.recorded.record import agent
from threadgoal import GoalPlugin, Goals
from threadgoal.cli.replayed import replay
from threadgoal.rules.views import thread_state
from threadgoal.workflows import VERSIONED, ThreadGoal

RECORDED = Path(__file__).parents[1] / "recorded"


def contains(now, then):
    """A later release may add fields, but not lose or change one."""
    if isinstance(then, dict):
        return all(key in now and contains(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(contains, now, then, strict=True))
    return now == then


@pytest.mark.parametrize("file", sorted(RECORDED.glob("v*/*.json.gz")), ids=lambda file: file.name)
async def test_a_recorded_history_replays(file):
    name = file.name.partition(".")[0]
    history = WorkflowHistory.from_json(
        f"thread:{name}", gzip.decompress(file.read_bytes()).decode()
    )
    assert (await Replayer(workflows=[ThreadGoal]).replay_workflow(history)).replay_failure is None


@pytest.mark.parametrize("file", sorted(RECORDED.glob("v*/several/*")), ids=lambda file: file.name)
async def test_a_history_of_workflows_that_work_together_replays(file):
    events = gzip.decompress(file.read_bytes()).decode()
    history = WorkflowHistory.from_json(unquote(file.name.removesuffix(".json.gz")), events)
    replayer = Replayer(workflows=list(VERSIONED))
    assert (await replayer.replay_workflow(history)).replay_failure is None


@pytest.mark.parametrize("folder", sorted(RECORDED.glob("v*")), ids=lambda folder: folder.name)
async def test_recorded_threads_open_whole_and_carry_on(folder, own_server, scripted):
    journal = own_server.root / "journal.db"
    for target in (journal, own_server.folder / "temporal.db"):
        target.write_bytes(gzip.decompress((folder / f"{target.name}.gz").read_bytes()))
    goals = Goals(await Client.connect((await own_server.ensure()).address), journal=journal)
    model = scripted("I remember.")
    plugin = GoalPlugin(agent(model), journal=journal)
    async with Worker(goals.client, task_queue="threadgoal", plugins=[plugin]):
        for name in ("paused", "rolled_over"):  # the others move on with the clock
            then = json.loads((folder / f"{name}.state.json").read_text())
            assert contains((await goals.thread(name).state()).model_dump(mode="json"), then)
        for name in ("paused", "waiting", "rolled_over", "mid_turn"):
            thread = goals.thread(name)
            await thread.resume()
            assert await thread.say(f"Which word, {name}?") == "I remember."
            asked = next(r for r in model.requests if f"Which word, {name}?" in r.text)
            assert "The word is heron." in asked.text
    await goals.journal.close()


@pytest.mark.parametrize(
    "file", sorted(RECORDED.glob("first-rules/*.json.gz")), ids=lambda file: file.name
)
async def test_a_history_of_the_first_rules_replays_to_the_same_state(file):
    name = file.name.partition(".")[0]
    events = gzip.decompress(file.read_bytes()).decode()
    state = await replay(WorkflowHistory.from_json(f"thread:{name}", events))
    then = json.loads(file.with_name(f"{name}.state.json").read_text())
    (then["goal"]["halt"] or {}).pop("detail", None)  # its wording is no rule
    assert contains(thread_state(state).model_dump(mode="json"), then)
    goal = state.goal  # these fields are of later rules, and so the old state lacks them
    assert not (goal.inherits or goal.outdated or goal.since_completion.tokens or state.idle_waits)
