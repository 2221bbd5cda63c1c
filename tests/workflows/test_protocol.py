"""The wire contract, as clients in any language see it."""

import asyncio
import json
from functools import partial

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import get_current_span
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.worker import Worker

from tests.support.agents import echo, finisher
from tests.support.harness import roll_over, run, state_when, until
from threadgoal import GoalPlugin, Goals, ThreadClosed, TurnResult


def handle_of(goals, thread):
    return goals.client.get_workflow_handle(f"thread:{thread.id}")


def raw(data, encoding=b"json/plain"):
    return RawValue(Payload(metadata={"encoding": encoding}, data=data))


async def test_the_temporal_command_alone_drives_a_goal(goals, thread, serve, server):
    async def temporal(action, *args):
        where = ("--address", server.address, "--workflow-id", f"thread:{thread.id}", "-o", "json")
        ran = await run(server.process().exe(), "workflow", action, *where, *args)
        assert ran.code == 0, ran.err
        return ran.out

    async def signal(name, payload=None):
        await temporal("signal", "--name", name, *(("--input", payload) if payload else ()))

    async def query(name, *args):
        return json.loads(await temporal("query", "--name", name, *args))["queryResult"][0]

    async def halted():
        return (await query("goal"))["phase"] == "no_progress"

    async with serve(echo):
        start = ("--type", "ThreadGoal", "--task-queue", goals.task_queue)
        goal = '{"objective": "Ship it", "token_budget": 500, "id": "first"}'
        await temporal(
            "signal-with-start", *start, "--signal-name", "set_goal", "--signal-input", goal
        )
        await until(halted)
        receipt = await query("receipt", "--input", '"first"')
        assert receipt == {"ok": True, "changed": True, "code": None, "message": ""}
        await signal("pause", '"lunch"')
        assert (await query("goal"))["status"] == "paused"
        await signal("resume")
        await signal("user_turn", '{"message": "hello", "id": "m"}')
        await until(halted)
        await signal("set_todos", '[{"content": "Tag it", "status": "done"}, "Announce it"]')
        assert (await query("todos"))["markdown"] == "- [x] Tag it\n- [ ] Announce it"
        await signal("complete", '{"evidence": "live"}')
        state = await query("state")
    assert [turn["reply"] for turn in state["turns"] if turn["answers"] == ["m"]] == ["hello"]
    assert (state["goal"]["status"], state["goal"]["evidence"]) == ("complete", "live")
    assert state["goal"]["tokens_used"] == state["lifetime"]["tokens"] >= 9
    assert not state["refusals"]


async def test_malformed_signals_leave_the_workflow_answering(goals, thread, serve):
    deep = b'{"objective":"a","metadata":' + b'{"k":' * 300 + b"1" + b"}" * 301
    signals = [
        ("set_goal", [5], "one JSON object, not int"),
        ("set_goal", [], "objective: Field required"),
        ("pause", ["a", "b"], "not 2 arguments"),
        ("no_such_signal", [1, 2, 3], "not 3 arguments"),
        ("set-goal", [], "did you mean set_goal?"),
        ("user_turn", ["x" * 1_500_000], "100 KB"),
        ("pause", [raw(b"{not json")], "not JSON"),
        ("pause", [raw(b"\xff\xfe")], "not JSON"),
        ("pause", [raw(b"[" * 100_000)], "not JSON"),
        ("pause", [raw(b"x", b"no/such-encoding")], "Unknown payload encoding"),
        ("pause", [b"bytes"], "not bytes"),
        ("user_turn", [raw(rb'{"message": "\ud800", "id": "\ud800"}')], "not valid JSON"),
        ("set_goal", [raw(deep)], "nested"),
    ]
    async with serve():
        before = await thread.set_goal("Ship it", drive="external")
        for name, args, words in signals:
            await handle_of(goals, thread).signal(name, args=args)
            state = await thread.state()
            assert words in state.refusals[-1].message
    assert state.goal == before and len(state.refusals) == len(signals)


@pytest.mark.timeout(300)
@pytest.mark.slow
async def test_2000_signals_from_20_senders_apply_exactly_once_across_rollovers(
    goals, thread, serve
):
    handle, heard = handle_of(goals, thread), []

    async def listener(turn):
        heard.extend(message.id for message in turn.messages)
        return TurnResult()

    async def sender(number):
        for index in range(100):
            name, fields = "account_usage", {"tokens": 1 + number * 100 + index}
            if index % 10 == 0:
                name, fields = "user_turn", {"message": "hi"}
            # Padding that JSON ignores, so that the history fills several times over.
            data = json.dumps({"id": f"{number}-{index}", **fields}).encode().ljust(8000)
            for _ in range(2 if index % 7 == 0 else 1):
                await handle.signal(name, raw(data))
            if index % 10 == 0:  # under a flood with no pause, the server itself runs no task
                assert (await until(partial(thread.receipt, f"{number}-{index}"))).ok

    async with serve(listener):
        await thread.set_todos([])
        await asyncio.gather(*map(sender, range(20)))
        state = await state_when(thread, lambda s: not (s.messages or s.turn))
    counted = [1 + n * 100 + i for n in range(20) for i in range(100) if i % 10]
    assert state.lifetime.tokens == sum(counted) and state.refusals == []
    journaled = [entry.ref for entry in await thread.messages(kinds=["message"], limit=1000)]
    assert journaled == list(dict.fromkeys(heard)) and len(journaled) == 200
    for number in range(20):
        own = [ref for ref in journaled if ref.startswith(f"{number}-")]
        assert own == [f"{number}-{index}" for index in range(0, 100, 10)]
    runs = f"WorkflowId = '{handle.id}'"

    async def rolled_several_times():
        return (await goals.client.count_workflows(runs)).count >= 4

    await until(rolled_several_times)


@pytest.mark.parametrize("takes_steps", [True, False])
async def test_a_long_turn_goes_on_across_a_rollover_under_the_same_id(
    goals, thread, serve, takes_steps
):
    handle, attempts, release = handle_of(goals, thread), [], asyncio.Event()

    async def long(turn):
        attempts.append(turn.id)
        if len(attempts) == 1:
            await turn.charge(5)
        while not release.is_set():
            await asyncio.sleep(0.02)
            if takes_steps:
                await turn.news()
        return TurnResult(made_progress=True)

    async with serve(long):
        await thread.set_goal("Ship it", max_turns=1)
        await until(lambda: attempts)
        sent = await roll_over(handle)
        await until(lambda: len(attempts) == 2)
        release.set()
        goal = await thread.wait()
    assert attempts[0] == attempts[1] and (sent < 16) == takes_steps
    assert (goal.turns_used, goal.tokens_used, goal.phase) == (1, 5, "turn_limit")


async def test_cancelling_the_workflow_cuts_the_turn_and_leaves_it_readable(goals, thread, serve):
    started = asyncio.Event()

    async def endless(turn):
        await turn.charge(7)
        started.set()
        await asyncio.Event().wait()

    async with serve(endless):
        await thread.set_goal("Ship it")
        await started.wait()
        await handle_of(goals, thread).cancel()
        with pytest.raises(WorkflowFailureError):
            await handle_of(goals, thread).result()
        state = await thread.state()
        for write in (thread.set_goal("Other"), thread.resume(), thread.wait()):
            with pytest.raises(ThreadClosed, match="canceled"):
                await write
    assert (state.goal.status, state.goal.tokens_used, state.turn) == ("paused", 7, None)


async def test_a_workflow_that_no_command_could_find_fails_before_it_spends(goals, serve):
    async with serve():
        handle = await goals.client.start_workflow(
            "ThreadGoal",
            id=goals.task_queue,
            task_queue=goals.task_queue,
            start_signal="set_goal",
            start_signal_args=["Ship it"],
        )
        with pytest.raises(WorkflowFailureError) as failed:
            await handle.result()
    assert f"Start thread:{goals.task_queue}." in str(failed.value.cause)


async def test_a_later_goal_does_not_join_the_trace_of_the_first(server, goals):
    tracer, traces = TracerProvider().get_tracer("test"), {}
    client = await Client.connect(server.address, interceptors=[TracingInterceptor(tracer)])

    async def agent(turn):
        traces[turn.goal.objective] = get_current_span().get_span_context().trace_id
        return await finisher(turn)

    async with (
        Goals(client, task_queue=goals.task_queue) as traced,
        Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(agent)]),
    ):
        for objective in ("First", "Second"):
            await traced.thread(goals.task_queue).set_goal(objective)
            await traced.thread(goals.task_queue).wait()
    assert all(traces.values()) and traces["First"] != traces["Second"]
