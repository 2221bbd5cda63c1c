"""Workers and the server are real processes here, and die by kill -9."""

import asyncio
import dataclasses
import os
import random
import re
import time
import uuid
from collections import Counter
from contextlib import AsyncExitStack, suppress

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError
from temporalio.worker import Worker

from tests.support.agents import DONE, finisher
from tests.support.harness import REPO, THREADGOAL, alive, started, state_when, until
from tests.support.model_server import Drop, Fail, Say, call
from threadgoal import GoalError, GoalPlugin, Goals, TurnResult
from threadgoal.client.history import last_polls


def worker(model, queue, folder, **env):
    command = ("worker", "--agent", "tests.support.chaos_agent:agent", "--task-queue", queue)
    env = {**model.env, "WORK_LOG": str(folder / "work.log"), **env}
    log = (folder / "worker.log").open("ab")
    return started(THREADGOAL, *command, env=env, cwd=REPO, stdout=log, stderr=log)


def worked(folder):
    log = folder / "work.log"
    return log.read_text().split() if log.exists() else []


async def has_polled(running):
    return len(await last_polls(running.client, running.task_queue, turns=False)) > 1


async def give_up_on_attempt(goals, thread):
    run = await goals.client.get_workflow_handle(f"thread:{thread.id}").describe()
    (pending,) = run.raw_description.pending_activities
    await goals.client.get_async_activity_handle(
        workflow_id=run.id, run_id=run.run_id, activity_id=pending.activity_id
    ).fail(RuntimeError("Taken for dead."))


async def test_another_worker_continues_a_killed_turn_and_repeats_nothing(
    goals, thread, scripted, tmp_path
):
    two = [("work", {"step": "b"}), ("work", {"step": "c", "seconds": 300})]
    model = scripted(call("work", step="a"), Say(calls=two), DONE, "Done.")
    async with worker(model, goals.task_queue, tmp_path) as doomed:
        await until(lambda: b"Running" in (tmp_path / "worker.log").read_bytes())
        await thread.set_goal("Ship it")

        async def b_is_journaled():
            return len(await thread.messages(kinds=["result"])) == 2 and "c" in worked(tmp_path)

        await until(b_is_journaled)
        doomed.kill()
        killed = time.monotonic()
    async with worker(model, goals.task_queue, tmp_path):
        await until(lambda: len(model.requests) == 3)
        goal = await thread.wait()
    assert model.requests[2].at - killed < 15
    assert worked(tmp_path) == ["a", "b", "c"] and len(model.requests) == 4
    assert "finished b" in model.requests[2].tail and "unknown" in model.requests[2].tail
    assert (goal.status, goal.turns_used, goal.tokens_used) == ("complete", 1, model.bill)


@pytest.mark.slow
async def test_an_idle_worker_answers_for_one_that_was_just_killed(
    goals, thread, scripted, serve, tmp_path
):
    async with worker(scripted(), goals.task_queue, tmp_path) as doomed:
        await until(lambda: b"Running" in (tmp_path / "worker.log").read_bytes())
        await thread.set_goal("Ship it", drive="external")
        async with serve() as idle:
            await until(lambda: has_polled(idle))
            doomed.kill()
            await until(lambda: doomed.returncode is not None)
            assert (await thread.goal()).status == "active"


async def test_an_attempt_given_up_for_dead_takes_no_further_step(goals, thread, serve):
    steps, wake, woke = [], asyncio.Event(), asyncio.Event()

    async def agent(turn):
        steps.append(name := "fresh" if steps else "stale")
        try:
            async with turn.request(100, max_output=1000) as request:
                await (wake.wait() if name == "stale" else asyncio.sleep(0))
                request.used(100, 1)
            async with turn.request(0) as request:
                steps.append(f"{name} went on")
                request.used(0, 0)
        finally:
            (woke if name == "stale" else wake).set()
        await woke.wait()
        return await finisher(turn)

    async with serve(agent):
        await thread.set_goal("Ship it")
        await until(lambda: thread.messages(kinds=["request"]))
        await give_up_on_attempt(goals, thread)
        goal = await thread.wait()
    assert steps == ["stale", "fresh", "fresh went on"]
    assert (goal.status, goal.usage.requests, goal.usage.estimated_tokens) == ("complete", 2, 1100)


@pytest.mark.unforked
async def test_a_command_of_the_shell_dies_with_its_worker(goals, thread, scripted, tmp_path):
    model = scripted(call("run_command", command="sleep 300 & echo $! > c; mv c child; wait"))
    agent = ("--model", "openai-chat:scripted", "--workspace", tmp_path, "--allow-shell")
    async with started(
        THREADGOAL, "worker", *agent, "--task-queue", goals.task_queue, env=model.env
    ) as doomed:
        await doomed.stderr.readuntil(b"Running the goals")
        await thread.set_goal("Ship it")
        await until((tmp_path / "child").exists)
    await until(lambda: not alive(int((tmp_path / "child").read_text())), 2)


async def test_a_pause_while_the_journal_opens_still_charges_the_failed_attempt(
    goals, thread, serve
):
    class SlowToRead(PayloadCodec):
        async def encode(self, payloads):
            return list(payloads)

        async def decode(self, payloads):
            if not reading.is_set() and payloads[0].data.startswith(b'{"kind":"request"'):
                reading.set()
                await asyncio.sleep(1)
            return list(payloads)

    async def agent(turn):
        async with turn.request(100, max_output=1000):
            sent.set()
            await asyncio.Event().wait()

    sent, reading = asyncio.Event(), asyncio.Event()
    converter = dataclasses.replace(DataConverter.default, payload_codec=SlowToRead())
    client = Client(**{**goals.client.config(), "data_converter": converter})
    async with Worker(client, task_queue=goals.task_queue, plugins=[GoalPlugin(agent)]):
        await thread.set_goal("Ship it")
        await sent.wait()
        await give_up_on_attempt(goals, thread)
        await reading.wait()
        await thread.pause()
        goal = (await state_when(thread, lambda s: not s.turn)).goal
    assert (goal.status, goal.tokens_used) == ("paused", 1100)


async def test_after_a_workflow_reset_the_journals_total_stands(goals, thread, serve):
    bill = []

    async def agent(turn):
        async with turn.request(10_000) as request:
            bill.append(request.used(10_000, min(1000, request.max_output)).tokens)
        return TurnResult(made_progress=True)

    await goals.set_budget(thread.id, token_budget=10**6)
    async with serve(agent):
        await thread.set_goal("Ship it", token_budget=100_000, max_turns=7)
        assert (await thread.wait()).tokens_used == 77_000
        handle = goals.client.get_workflow_handle(f"thread:{thread.id}")
        events = (await handle.fetch_history()).events
        first = next(e for e in events if e.HasField("workflow_task_completed_event_attributes"))
        await goals.client.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace=goals.client.namespace,
                workflow_execution=WorkflowExecution(workflow_id=handle.id),
                workflow_task_finish_event_id=first.event_id,
                request_id=uuid.uuid4().hex,
            )
        )
        goal = (await state_when(thread, lambda s: s.goal.stopped and not s.turn)).goal
    assert (goal.status, goal.tokens_used, sum(bill)) == ("budget_limited", 99_000, 99_000)
    assert (await goals.budgets(thread.id))[0].tokens_used == 99_000


@pytest.mark.parametrize("shared", [False, True], ids=["own budget", "shared budget"])
async def test_a_bill_stands_when_the_disk_is_too_full_for_its_response(
    client, goals, tmp_path, shared
):
    bill, plugin = [], None

    async def agent(turn):
        # SQLite then fails as it does on a full disk, once the file would grow past 100 KB.
        database = plugin._activities[client].journal._database
        await database.execute("PRAGMA max_page_count = 25", ())
        while True:
            async with turn.request(1000) as request:
                bill.append(request.used(1000, min(3000, request.max_output)).tokens)
                request.data = random.randbytes(200_000).hex()

    plugin, limit = GoalPlugin(agent, journal=tmp_path / "j"), {"token_budget": 12_000}
    goals = Goals(client, task_queue=goals.task_queue, journal=tmp_path / "j")
    thread = goals.thread(goals.task_queue)
    await goals.set_budget("", **(limit if shared else {"token_budget": 10**6}))
    async with Worker(client, task_queue=goals.task_queue, plugins=[plugin]):
        await thread.set_goal("Ship it", **({} if shared else limit))
        await state_when(thread, lambda s: s.turn and "disk is full" in (s.turn.error or ""))
        goal = (await state_when(thread, lambda s: s.goal.stopped and not s.turn)).goal
    assert (goal.status, goal.tokens_used, sum(bill)) == ("budget_limited", 12_000, 12_000)
    assert (await goals.budgets())[0].tokens_used == 12_000


def family_step(request):
    """A parent splits its work in two, waits for an event, and returns what its parts did."""
    said, tail = request.text, "" if "<objective>" in request.tail else request.tail
    if any(words in tail for words in ("Claim recorded", "handed out", "End your turn")):
        return "Done."
    if part := re.match(r"(?s).*?<objective>\nPart (\d+) of family (\d+)", said):
        if '"step"' not in said:
            return call("work", step=f"family-{part[2]}.{part[1]}", seconds=1)
        return call("goal_complete", evidence="Worked.", result=[int(part[1])])
    name, results = re.search(r"Family (\d+)", said)[1], re.findall(r'"result": \[(\d)\]', said)
    if len(results) < 2:
        return call("split", parts=[f"Part {number} of family {name}" for number in (1, 2)])
    if "<event>" not in said:
        return call("goal_wait", event="go")
    return call("goal_complete", evidence="Both came.", result=sorted(map(int, results)))


def chaotic_model(scripted, rng, steps):
    """Walks each goal through its steps, whatever was lost, and fails one request in six."""

    def script(request):

        luck = rng.random()
        if luck < 0.16:
            return rng.choice([Fail(429, headers={"retry-after": 1}), Fail(500), Drop()])
        if "family" in request.text.lower():
            return family_step(request)
        name = re.search(r"Goal (\d+)", request.text)[1]
        done = len(re.findall(r'"step": ?"', request.text))
        delay = rng.random() * 0.8
        if "Claim recorded" in request.tail and "<objective>" not in request.tail:
            return Say("Done.", delay=delay)
        if done >= steps:
            return Say(calls=DONE.calls, delay=delay)
        if done % 3 == 2 and "finished" in request.tail and "<objective>" not in request.tail:
            return Say("So far so good.", delay=delay)
        return Say(calls=[("work", {"step": f"{name}.{done}", "seconds": delay})], delay=delay)

    return scripted(script)


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("goal_count", "worker_kills", "server_kills"),
    [
        pytest.param(8, 4, 1, marks=pytest.mark.slow, id="short"),
        pytest.param(50, 30, 5, marks=pytest.mark.soak, id="full"),
    ],
)
async def test_goals_survive_chaos(
    own_server, scripted, tmp_path, goal_count, worker_kills, server_kills
):
    rng, steps = random.Random(int(os.environ.get("CHAOS_SEED", 7))), 12
    model = chaotic_model(scripted, random.Random(rng.random()), steps)
    client = await Client.connect((await own_server.ensure()).address)
    goals = Goals(client, journal=own_server.root / "journal" / "journal.db")
    threads = [goals.thread(f"chaos-{number}") for number in range(goal_count)]
    acknowledged, cut_short = Counter(), 0

    async def signal_once(thread, name, fields):
        """A raw signal, sent until the server acknowledges it. Its id makes that safe."""
        while True:
            with suppress(RPCError):
                return await client.start_workflow(
                    "ThreadGoal",
                    id=f"thread:{thread.id}",
                    task_queue="threadgoal",
                    start_signal=name,
                    start_signal_args=[fields],
                )

    async def start_family(name):
        given = {"thread": f"family-{name}", "objective": f"Family {name}", "token_budget": 10**7}
        while True:
            try:
                return await client.start_workflow(
                    "RunGoal", given, id=name, task_queue="threadgoal"
                )
            except WorkflowAlreadyStartedError:
                return client.get_workflow_handle(name)
            except RPCError:
                continue

    async def keep_signalling():
        for number in range(10**9):
            thread = threads[number % goal_count]
            spent = {"goal_id": "elsewhere", "tokens": 1, "id": f"usage-{number}"}
            await signal_once(thread, "account_usage", spent)
            acknowledged[thread.id] += 1
            if calm.is_set():
                return
            await asyncio.sleep(0.1)

    calm, blows = asyncio.Event(), ["worker"] * worker_kills + ["server"] * server_kills
    rng.shuffle(blows)
    async with AsyncExitStack() as stack:

        async def start_worker():
            home = {"THREADGOAL_HOME": str(own_server.root)}
            return await stack.enter_async_context(worker(model, "threadgoal", tmp_path, **home))

        workers = [await start_worker(), await start_worker()]
        signalling = asyncio.create_task(keep_signalling())
        callers = []
        for index, blow in enumerate(blows):
            # Goals begin all along, so that the last blows land on work too.
            for number in range(goal_count):
                if number * len(blows) // goal_count == index:
                    # Each adds less to a shared budget than it needs, so goals keep meeting that.
                    await goals.set_budget("chaos-", token_budget=(tight := 12_000 * (number + 1)))
                    goal = {"objective": f"Goal {number}", "id": "set"}
                    await signal_once(threads[number], "set_goal", goal)
            callers.append(await start_family(str(index)))
            seen = len(model.requests)
            with suppress(AssertionError):
                await until(lambda seen=seen: len(model.requests) > seen, 15)
            await asyncio.sleep(rng.uniform(0.5, 4))
            if blow == "server":
                own_server.record().process().kill()
                await until(lambda: not own_server.record().process())
                await own_server.ensure()
            else:
                workers.pop(0).kill()
                workers.append(await start_worker())
        calm.set()
        await signalling

        for index in range(len(callers)):
            parent = goals.thread(f"family-{index}")
            await until(parent.exists, 120)
            await signal_once(parent, "event", {"name": "go", "id": "go"})
        for index, caller in enumerate(callers):
            goal = await caller.result()
            assert (goal["phase"], goal["result"]) == ("complete", [1, 2]), goal
            name = f"family-{index}"
            rows = [r for r in await goals.usage(name) if r.thread_id.split("/")[0] == name]
            assert len(rows) == 3 and sum(row.tokens for row in rows) == goal["tokens_used"]

        async def when_all(condition):
            states = []
            while len(states) < goal_count:
                with suppress(GoalError):
                    states.append(await state_when(threads[len(states)], condition, 600))
            return states

        held = await when_all(lambda s: s.goal.stopped and not s.turn)
        bill = sum(r.billed for r in model.requests if "family" not in r.text.lower())
        assert any(state.shared_limit for state in held) and bill <= 1.01 * tight
        await goals.set_budget("chaos-", token_budget=10**9)
        states = await when_all(lambda s: s.goal.stopped and not (s.turn or s.shared_limit))

    assert Counter(state.goal.phase for state in states) == {"complete": goal_count}
    (budget,) = await goals.budgets()
    assert budget.tokens_used == sum(state.goal.tokens_used for state in states)
    assert budget.tokens_reserved == 0
    for state in states:
        assert state.lifetime.tokens - state.goal.tokens_used == acknowledged[state.thread_id]
    assert max(Counter(worked(tmp_path)).values()) == 1
    for number, (thread, state) in enumerate(zip(threads, states, strict=True)):
        responses = await thread.messages(kinds=["response"], limit=10_000)
        answered = Counter(entry.usage.tokens for entry in responses if not entry.failed)
        listed = [entry.usage.tokens for entry in responses if entry.usage.estimated_tokens]
        own = [r.billed for r in model.requests if f"Goal {number}\n" in r.text and r.billed]
        unseen = Counter(own) - answered
        assert not answered - Counter(own), "charged for something that the server never billed"
        assert unseen.total() <= len(listed) and sum(unseen.elements()) <= sum(listed)
        assert state.goal.tokens_used == sum(answered.elements()) + sum(listed)
        assert state.goal.usage.estimated_tokens == sum(listed)
        cut_short += unseen.total()
    print(
        f"{len(model.requests)} requests, {cut_short} billed but cut off, "
        f"{len(worked(tmp_path))} tool calls, {acknowledged.total()} signals, {model.bill} tokens"
    )
