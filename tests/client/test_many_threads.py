"""Lists, ticks and being told."""

import asyncio
import urllib.request

import pytest
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import Worker

from tests.support.agents import busy, finisher
from tests.support.harness import free_port, state_when, until
from threadgoal import GoalPlugin, Goals, Permanent, Refused
from threadgoal.client.listing import is_indexed
from threadgoal.local.embedded import EmbeddedServer
from threadgoal.local.queues import Queue


async def listed(goals, count, **filters):
    """The list is the server's, and follows a change by a moment."""

    async def rows():
        found = [row async for row in goals.threads(**filters)]
        return len(found) == count and not any(row.busy for row in found) and found

    return await until(rows)


async def test_a_list_filters_by_phase_and_takes_any_prefix_as_text(goals, serve):
    base = goals.task_queue
    names = [f"{base}/a_b", f"{base}/axb", f"{base}/' OR WorkflowId != '", f"{base}/%\\"]
    async with serve(finisher):
        for name in names:
            await goals.thread(name).set_goal("Ship it", drive="scheduled")
        await goals.thread(names[0]).tick()
        await goals.thread(names[0]).wait()
    (done,) = await listed(goals, 1, prefix=base, phase="complete")
    assert (done.thread_id, done.tokens_used, done.turns_used) == (names[0], 10, 1)
    await listed(goals, 3, prefix=base, phase="working")
    for name in names:
        assert (await listed(goals, 1, prefix=name))[0].thread_id == name
    with pytest.raises(Refused, match="did you mean blocked"):
        await anext(goals.threads(phase="block"))


async def test_everything_but_the_uis_filter_works_where_the_attribute_cannot_be_added(
    client, server, goals
):
    request = RegisterNamespaceRequest(namespace=goals.task_queue)
    request.workflow_execution_retention_period.FromSeconds(86400)
    await client.workflow_service.register_namespace(request)
    own = await Client.connect(server.address, namespace=goals.task_queue)

    async def fill_every_slot():
        taken = {f"Taken{n}": 2 for n in range(10)}
        try:
            return await own.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=own.namespace, search_attributes=taken)
            )
        except RPCError:  # a new namespace takes a moment to be known
            return None

    await until(fill_every_slot)
    async with Worker(own, task_queue="threadgoal", plugins=[GoalPlugin(finisher)]):
        thread = Goals(own).thread("release")
        await thread.set_goal("Ship it")
        await thread.wait()
    await listed(Goals(own), 1, phase="complete")
    assert not await is_indexed(own)


async def test_a_tick_pass_takes_idle_scheduled_goals_oldest_first_up_to_its_cap(goals, serve):
    threads = {name: goals.thread(f"{goals.task_queue}/{name}") for name in "cabpx"}
    async with serve(busy):
        for name, thread in threads.items():
            drive = "external" if name == "x" else "scheduled"
            await thread.set_goal("Ship it", drive=drive, max_turns=1 if name == "c" else 9)
        await threads["p"].pause()
        await listed(goals, 4, prefix=goals.task_queue, phase="working")
        assert (await goals.tick(idle=3600)).ticked == []
        assert [name[-1] for name in (await goals.tick(max_per_tick=2)).ticked] == ["c", "a"]
        assert (await threads["c"].wait()).phase == "turn_limit"

        async def a_is_idle_again():
            rows = await listed(goals, 3, prefix=goals.task_queue, phase="working")
            return any(row.turns_used for row in rows)

        await until(a_is_idle_again)
        assert [name[-1] for name in (await goals.tick()).ticked] == ["b", "a"]
        await state_when(threads["a"], lambda s: s.goal.turns_used == 2)
        await state_when(threads["b"], lambda s: s.goal.turns_used == 1)


@pytest.mark.slow
async def test_one_failing_goal_does_not_stop_a_tick_pass(goals, serve):
    async def agent(turn):
        if turn.thread_id.endswith("bad"):
            raise Permanent("broken")
        return await finisher(turn)

    Queue(EmbeddedServer(), goals.task_queue).reserved.touch()  # so that the standby keeps off
    bad, full, good = (goals.thread(f"{goals.task_queue}/{n}") for n in ("bad", "full", "good"))
    async with serve(agent):
        for thread in (bad, full, good):
            await thread.set_goal("Ship it", drive="scheduled")
    for _ in range(14):  # with no worker, this one can take no more commands
        await goals.client.get_workflow_handle(f"thread:{full.id}").signal("x", "x" * 1_900_000)
    await listed(goals, 3, prefix=goals.task_queue, phase="working")
    report = await goals.tick()
    assert "not sent" in report.failed[full.id] and "is stored" in report.failed[good.id]
    async with serve(agent):
        assert [(await t.wait()).phase for t in (bad, good)] == ["error", "complete"]


async def test_the_tick_workflow_runs_a_pass_and_refuses_bad_options(goals, thread, serve):
    def tick(*args):
        where = {"id": f"tick-{thread.id}", "task_queue": goals.task_queue}
        return goals.client.execute_workflow("GoalTick", args=args, **where)

    async with serve(finisher):
        await thread.set_goal("Ship it", drive="scheduled")
        await listed(goals, 1, prefix=thread.id, phase="working")
        with pytest.raises(WorkflowFailureError) as failure:
            await tick({"idel": 5})
        assert "did you mean idle" in str(failure.value.cause)
        assert await tick() == {"ticked": [thread.id], "failed": {}}
        assert (await thread.wait()).status == "complete"


async def test_on_change_hears_each_turn_and_stop_in_order_despite_failures(thread, serve):
    heard, failed = [], []

    def on_change(change):
        if not failed:
            failed.append(change.id)
            raise ConnectionError
        heard.append(change)

    async with serve(busy, on_change=on_change):
        await thread.set_goal("Ship it", max_turns=45, metadata={"tenant": 7})
        await until(lambda: len(heard) == 46)
    assert heard[0].id == failed[0] and len({change.turn_id for change in heard[:45]}) == 45
    assert [change.usage.tokens for change in heard] == [10] * 45 + [450]
    assert (heard[-1].reason, heard[-1].goal.metadata) == ("turn_limit", {"tenant": 7})


async def test_without_a_hook_a_turn_adds_six_events_to_history(goals, thread, serve):
    handle, lengths = goals.client.get_workflow_handle(f"thread:{thread.id}"), []
    async with serve(busy):
        for turns in (1, 10, 30):
            await thread.set_goal("Ship it", max_turns=turns)
            await thread.wait()
            lengths.append((await handle.describe()).history_length)
    assert (lengths[2] - lengths[1]) - (lengths[1] - lengths[0]) == pytest.approx(6 * 20, abs=6)


async def test_metrics_count_turns_tokens_cost_and_stops(goals, server, thread):
    address = f"127.0.0.1:{free_port()}"
    runtime = Runtime(telemetry=TelemetryConfig(metrics=PrometheusConfig(bind_address=address)))
    client = await Client.connect(server.address, runtime=runtime)
    async with Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(finisher)]):
        await thread.set_goal("Ship it")
        await thread.wait()
    page = await asyncio.to_thread(urllib.request.urlopen, f"http://{address}/metrics")
    ours = [line for line in page.read().decode().splitlines() if line.startswith("threadgoal_")]
    values = {line.partition("{")[0].removeprefix("threadgoal_"): line.split()[-1] for line in ours}
    assert values == {"turns": "1", "tokens": "10", "cost_microusd": "250000", "stops": "1"}
    assert any('reason="complete"' in line for line in ours)
