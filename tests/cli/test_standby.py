"""On the embedded server something always answers, and the commands tell the truth."""

import asyncio
import json
import threading

import pytest
from temporalio.client import Client
from temporalio.worker import Worker

from tests.support.agents import DONE, busy, finisher, working
from tests.support.harness import THREADGOAL, alive, cli, roll_over, started, until
from tests.support.model_server import Say, call
from threadgoal import GoalPlugin, Goals
from threadgoal.local import embedded

MODEL = ("--model", "openai-chat:scripted")


@pytest.mark.unforked
@pytest.mark.slow
async def test_the_standby_answers_idles_is_replaced_and_ends(own_server, monkeypatch):
    env = {"THREADGOAL_HOME": str(own_server.root)}
    await cli("set", "Ship it", "--thread", "a", "--task-queue", "any", env=env)
    client = await Client.connect(own_server.record().address)
    thread, first = Goals(client).thread("a"), own_server.standby().process()
    await client.get_workflow_handle("thread:a").signal("pause", "lunch")
    goal = await thread.goal()
    assert (goal.pause_reason, goal.turns_used) == ("lunch", 0)

    async def idles():
        before = sum(first.cpu_times()[:2])
        await asyncio.sleep(1)
        return sum(first.cpu_times()[:2]) - before <= 0.011

    await until(idles)
    monkeypatch.setattr(embedded, "_code_stamp", lambda: "a later release")
    await own_server.ensure_standby()
    second = own_server.standby()
    await until(lambda: second.process() and not alive(first.pid))
    assert (await thread.resume()).phase == "working"
    await cli("server", "stop", env=env)
    await until(lambda: not second.process())


@pytest.mark.slow
async def test_the_standby_takes_no_task_while_a_worker_lives(goals, thread, server):
    await cli("set", "Ship it", "--thread", thread.id, "--task-queue", goals.task_queue)
    handle = goals.client.get_workflow_handle(f"thread:{thread.id}")
    client = await Client.connect(server.address, identity="the app")
    async with Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(busy)]):
        await thread.wait()
        seen = len((await handle.fetch_history()).events)
        await thread.resume()
        await thread.wait()
        events = (await handle.fetch_history()).events[seen:]
    assert {e.workflow_task_started_event_attributes.identity for e in events} == {"", "the app"}
    assert (await thread.complete()).status == "complete"  # and it is back once that has left


@pytest.mark.parametrize("blow", ["terminate", "cancel"])
async def test_status_says_that_a_thread_was_ended_and_its_step_works(goals, thread, blow):
    await cli("set", "Ship it", "--thread", thread.id, "--task-queue", goals.task_queue)
    handle = goals.client.get_workflow_handle(f"thread:{thread.id}")
    await getattr(handle, blow)()

    async def shown():
        out = (await cli("status", thread.id)).out
        return f"Phase: {blow.rstrip('e')}" in out and out

    assert f"Next: threadgoal delete --thread {thread.id}\n" in await until(shown)
    assert "No thread matches" in (await cli("list", "--prefix", thread.id)).err


async def test_a_closed_terminal_shows_as_no_worker(server, scripted, tmp_path):
    model = scripted(Say("slow", delay=60))
    async with started(THREADGOAL, "run", "fix it", *MODEL, cwd=tmp_path, env=model.env):
        await until(lambda: model.requests)
        assert "Phase: working" in (await cli("status", cwd=tmp_path)).out
    shown = (await cli("status", cwd=tmp_path)).out
    assert "Phase: no worker" in shown and "Next: threadgoal run\n" in shown
    assert "no worker" in (await cli("list", "--prefix", shown.split()[1])).out


async def test_a_filter_finds_only_the_live_run_and_list_prints_it(goals, thread, serve):
    async def blocked(turn):
        await turn.call("goal_blocked", {"reason": "Why?"})
        return await busy(turn)

    async def found(query):
        query = f'WorkflowId="thread:{thread.id}" AND {query}'
        return [run.status.name async for run in goals.client.list_workflows(query)]

    async def only_the_live_run():
        closed = await found('ExecutionStatus="ContinuedAsNew"')
        return closed and await found('GoalPhase="blocked"') == ["RUNNING"]

    handle = goals.client.get_workflow_handle(f"thread:{thread.id}")
    async with serve(blocked):
        await thread.set_goal("Ship it")
        await thread.wait()
        await roll_over(handle)
        await until(only_the_live_run)
    assert (await cli("list", "--prefix", thread.id)).err == "1 thread\n"


async def test_a_worker_prints_a_line_for_each_stop(goals, scripted):
    model = scripted(call("goal_blocked", reason="Which region?"), "Asked.", DONE, "Done.")
    command = (THREADGOAL, "worker", *MODEL, "--task-queue", goals.task_queue)
    async with started(*command, env=model.env) as worker:
        await worker.stderr.readuntil(b"Running the goals")
        for n, words in enumerate(["blocked. Which region?", "complete. Not verified"]):
            await goals.thread(name := f"{goals.task_queue}-{n}").set_goal("Ship it")
            assert f"{name}: {words}" in (await worker.stdout.readline()).decode()


async def test_say_during_a_long_turn_prints_the_answer_and_not_the_summary(
    thread, serve, scripted
):
    answered = threading.Event()

    def script(request):
        if "The user says" in request.tail:
            return Say("I am on the parser.", calls=[("work", {})])
        return "A summary." if answered.is_set() else Say(calls=[("work", {})], delay=0.3)

    async with serve(working((model := scripted(script)).openai())):
        await thread.set_goal("Ship it")
        await until(lambda: model.requests)
        said = await cli("say", "Where are you?", "--thread", thread.id)
        assert (await thread.state()).turn
        answered.set()
    assert said.out == "I am on the parser.\n"


async def test_the_history_alone_tells_a_setback_and_a_stop_from_success(goals, thread, serve):
    results = iter([False, True])
    async with serve(finisher, check=lambda goal: next(results)):
        await thread.set_goal("Ship it")
        await thread.wait()
    events = (await goals.client.get_workflow_handle(f"thread:{thread.id}").fetch_history()).events
    lines = []
    for event in events:
        for result in event.activity_task_completed_event_attributes.result.payloads:
            lines.append(next(iter(json.loads(result.data).values())))
        lines += filter(None, [event.activity_task_failed_event_attributes.failure.message])
    assert lines == [
        *("The agent is done. Done.", "The claim failed. The check failed."),
        *("The agent is done. Done.", "The claim is verified by check."),
    ]
    labels = [event.user_metadata.summary.data for event in events]
    assert b'"Complete. Verified by check."' in labels
