"""Inside an app that has its own converter, codec and worker options."""

import asyncio
import dataclasses
import sqlite3
import zlib
from contextlib import AsyncExitStack, closing, suppress
from functools import partial

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.client import Client, Interceptor, OutboundInterceptor, WorkflowQueryFailedError
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec, WithSerializationContext
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker, WorkerDeploymentConfig

from tests.support.agents import echo, finisher
from tests.support.harness import THREADGOAL, cli, started, state_when, until
from threadgoal import GoalPlugin, Goals, JournalMissing
from threadgoal.activities import feed
from threadgoal.client.history import Cursor
from threadgoal.journal import Entry, Journal


async def connect(server, codec):
    converter = dataclasses.replace(pydantic_data_converter, payload_codec=codec)
    return await Client.connect(server.address, data_converter=converter)


class Squeeze(PayloadCodec):
    async def encode(self, payloads):
        packed = (zlib.compress(payload.SerializeToString()) for payload in payloads)
        return [Payload(metadata={"encoding": b"binary/zlib"}, data=data) for data in packed]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(payload.data)) for payload in payloads]


async def test_an_apps_converter_and_codec_cover_history_and_journal(
    goals, serve, server, tmp_path
):
    client = await connect(server, Squeeze())
    file, queue = tmp_path / "journal.db", goals.task_queue
    own = Goals(client, task_queue=queue, journal=file)
    thread, secret = own.thread(queue), "swordfish " * 20
    async with serve():  # a thread from before the app had its codec
        await goals.thread(f"{queue}-plain").set_goal("Ship it", drive="external")
    await until(lambda: anext(goals.threads(prefix=queue, phase="working"), None))
    async with Worker(client, task_queue=queue, plugins=[GoalPlugin(echo, journal=file)]):
        assert await thread.say(secret) == secret.strip()
        await thread.set_goal("Ship it", drive="external")
        journal_id = (await thread.state()).journal.id
    assert [entry.text for entry in await thread.messages()] == [secret.strip()] * 2

    async def listed():
        return thread.id in [row.thread_id async for row in own.threads(phase="working")]

    await until(listed)
    assert "encoded" in (await cli("list", "--prefix", queue)).out
    new = ["set", "Other", "--thread", "new", "--task-queue", queue]
    for args in (["status", queue], new, ["pause", "--prefix", queue]):
        assert "uses a payload codec" in (said := (await cli(*args)).err)
    assert "Skipped 1 thread that only" in said
    history = await client.get_workflow_handle(f"thread:{thread.id}").fetch_history()
    stored = [event.SerializeToString() for event in history.events]
    assert b"swordfish" not in b"".join([*stored, *map(type(file).read_bytes, tmp_path.iterdir())])
    with pytest.raises(JournalMissing, match="codec"):
        await Journal(file).read(journal_id)


@dataclasses.dataclass
class KeyForEachWorkflow(PayloadCodec, WithSerializationContext):
    key: bytes = b"default"

    def with_context(self, context):
        return KeyForEachWorkflow(context.workflow_id.encode())

    async def encode(self, payloads):
        locked = {"encoding": b"binary/locked", "key": self.key}
        return [Payload(metadata=locked, data=each.SerializeToString()) for each in payloads]

    async def decode(self, payloads):
        assert all(each.metadata["key"] == self.key for each in payloads)
        return [Payload.FromString(each.data) for each in payloads]


async def test_a_codec_that_picks_its_key_by_workflow_does_so_for_the_journal(
    goals, server, tmp_path
):
    client, queue = await connect(server, KeyForEachWorkflow()), goals.task_queue
    own = Goals(client, task_queue=queue, journal=(file := tmp_path / "journal.db"))
    async with Worker(client, task_queue=queue, plugins=[GoalPlugin(echo, journal=file)]):
        await own.thread(queue).say("Hi")
    with closing(sqlite3.connect(file)) as database, database:
        rows = database.execute("SELECT journal, body FROM threadgoal_entries_v1").fetchall()
        keys = {Payload.FromString(body).metadata["key"] for _, body in rows}
        # As the first release wrote it, with no workflow named.
        old = Payload(data=Entry(kind="reply", text="Old").model_dump_json().encode())
        body = (await KeyForEachWorkflow().encode([old]))[0].SerializeToString()
        row = (rows[0][0], len(rows) + 1, "reply", True, body)
        database.execute("INSERT INTO threadgoal_entries_v1 VALUES (?, ?, ?, ?, ?)", row)
    assert keys == {f"thread:{queue}".encode()}
    assert [entry.text for entry in await own.thread(queue).messages()] == ["Hi", "Hi", "Old"]
    await own.journal.close()


async def test_a_thread_moves_on_with_a_versioned_workers_deployment(goals, thread, server):
    async def made_current(request):
        with suppress(RPCError):  # until the server has seen the worker
            return await goals.client.workflow_service.set_worker_deployment_current_version(
                request
            )

    for build in ("one", "two"):
        version = WorkerDeploymentVersion(goals.task_queue, build)
        config = WorkerDeploymentConfig(version, True, VersioningBehavior.PINNED)
        client, plugins = await Client.connect(server.address), [GoalPlugin(echo)]
        async with Worker(
            client, task_queue=goals.task_queue, plugins=plugins, deployment_config=config
        ):
            request = SetWorkerDeploymentCurrentVersionRequest(
                namespace="default",
                deployment_name=goals.task_queue,
                build_id=build,
                ignore_missing_task_queues=True,
            )
            await until(partial(made_current, request))
            assert await thread.say(build) == build


class Failing(Interceptor):
    """Makes one kind of the client's calls fail, as an outage would."""

    def __init__(self, call, error):
        self.call, self.error = call, error

    def intercept_client(self, next):
        async def fail(input):
            raise self.error

        outbound = OutboundInterceptor(next)
        setattr(outbound, self.call, fail)
        return outbound


async def test_a_worker_starts_while_the_servers_index_is_down(goals, thread, server):
    down = Failing("count_workflows", RPCError("Down.", RPCStatusCode.UNAVAILABLE, b""))
    client = await Client.connect(server.address, interceptors=[down])
    async with Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(echo)]):
        assert await thread.say("Hi") == "Hi"


async def test_a_turn_that_cannot_read_its_brief_stops_all_the_same(goals, thread, server):
    async def endless(turn):
        started.set()
        await asyncio.Event().wait()

    started, broken = asyncio.Event(), Failing("query_workflow", WorkflowQueryFailedError("No."))
    client = await Client.connect(server.address, interceptors=[broken])
    async with Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(endless)]):
        await thread.set_goal("Ship it")
        await started.wait()
        await thread.pause()
        assert (await state_when(thread, lambda s: not s.turn, 5)).goal.status == "paused"


async def test_a_history_token_that_went_stale_costs_no_attempt(goals, thread, serve):
    attempts = []

    async def agent(turn):
        attempts.append(turn.id)
        await until(lambda: cursor.event_id)
        return await finisher(turn)

    async with serve(agent):
        await thread.set_goal("Ship it", drive="scheduled")
        run = await goals.client.get_workflow_handle(f"thread:{thread.id}").describe()
        cursor = Cursor(run.id, run.run_id, token=b"from another cluster")
        feed._cursors[run.run_id] = cursor
        await thread.tick()
        assert (await asyncio.wait_for(thread.wait(), 20)).status == "complete"
    assert len(attempts) == 1


async def test_a_worker_that_the_server_refuses_halts_with_the_cause(goals, thread, server):
    denied = Failing("signal_workflow", RPCError("Denied.", RPCStatusCode.PERMISSION_DENIED, b""))
    client = await Client.connect(server.address, interceptors=[denied])
    async with Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(finisher)]):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert goal.phase == "error" and "refused this worker" in goal.halt.detail


@workflow.defn(sandboxed=False)
class Order:
    @workflow.run
    async def run(self) -> str:
        await workflow.sleep(0.01)
        return "shipped"


@pytest.mark.parametrize("first", ["app", "watch"])
@pytest.mark.slow
async def test_a_command_never_takes_an_apps_tasks(goals, thread, first):
    queue = goals.task_queue
    await cli("set", "Ship it", "--thread", thread.id, "--task-queue", queue, "--drive", "external")

    async def app():
        options = {"workflows": [Order], "plugins": [GoalPlugin()], "max_cached_workflows": 0}
        await stack.enter_async_context(Worker(goals.client, task_queue=queue, **options))
        await goals.client.execute_workflow(Order.run, id=f"{queue}-first", task_queue=queue)

    async def watch():
        watching = await stack.enter_async_context(started(THREADGOAL, "watch", thread.id))
        await watching.stdout.readuntil(b"Objective")

    async with AsyncExitStack() as stack:
        for step in (app, watch) if first == "app" else (watch, app):
            await step()
        for n in range(10):
            order = await goals.client.start_workflow(
                Order.run, id=f"{queue}-{n}", task_queue=queue
            )
            await order.result()
            assert "WORKFLOW_TASK_FAILED" not in (await order.fetch_history()).to_json()


async def test_changes_made_from_the_command_line_reach_on_change(goals, thread, serve):
    told, on = [], ("--thread", thread.id)
    await cli("set", "Ship it", *on, "--task-queue", goals.task_queue, "--drive", "external")
    await cli("pause", *on)
    await cli("resume", *on)
    async with serve(on_change=told.append):
        for _ in range(2):
            await thread.account_usage(tokens=5, made_progress=True)
        await until(lambda: len(told) == 3)
    assert [(c.kind, c.reason) for c in told] == [("stop", "paused"), *[("turn", None)] * 2]
