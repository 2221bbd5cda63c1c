"""Each example, run as its own process on a real server, with a scripted model."""

import itertools
import json
import shutil
import sys
import threading
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from tests.support.harness import (
    PROGRAMS,
    REPO,
    finished,
    free_port,
    run,
    started,
    state_when,
    until,
)
from tests.support.model_server import Fail, Say, call
from threadgoal import GoalPlugin, Goals, TurnResult

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]

EXAMPLES = REPO / "examples"
DONE = call("goal_complete", evidence="All done.")
libraries = pytest.mark.parametrize("script", ["openai_agents_turn.py", "langgraph_turn.py"])


@pytest.fixture
async def goals(own_server, monkeypatch):
    """The examples use the default task queue, so each test has a server to itself."""
    address = (await own_server.ensure()).address
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    goals = Goals(await Client.connect(address))
    yield goals
    await goals.journal.close()


def worker(goals, agent):
    return Worker(goals.client, task_queue=goals.task_queue, plugins=[GoalPlugin(agent)])


@asynccontextmanager
async def serving(goals, *args, env):
    """Run an example that is a worker. Its output goes to pytest's capture."""
    streams = {"stdout": None, "stderr": None}
    async with started(sys.executable, *args, env=env, cwd=REPO, **streams) as process:
        # A pass with nothing to tick closes as soon as the worker polls.
        probe = await goals.client.start_workflow("GoalTick", id="up", task_queue=goals.task_queue)

        async def is_up():
            assert process.returncode is None
            return (await probe.describe()).close_time

        await until(is_up, 90)
        yield process


def assert_one_growing_conversation(model):
    """Nothing is forgotten or repeated, and every tool call has its result, as providers demand."""
    for earlier, later in itertools.pairwise(model.requests):
        assert later.texts[: len(earlier.texts)] == earlier.texts
    messages = model.requests[-1].body["messages"]
    made = [made["id"] for message in messages for made in message.get("tool_calls") or []]
    answered = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert sorted(made) == sorted(answered)


@libraries
async def test_a_library_agent_finishes_with_memory_and_true_usage(script, goals, thread, scripted):
    model = scripted(
        Say(calls=[("todo", {"todos": ["Test 97"]}), ("is_prime", {"number": 97})]),
        "97 looks prime.",
        Fail(503),
        Say(calls=[("goal_done", {}), ("is_prime", {"number": "many"}), *DONE.calls]),
        Say(calls=[("todo", {"todos": [{"content": "Test 97", "status": "done"}]}), *DONE.calls]),
        "It is 97.",
    )
    async with serving(goals, EXAMPLES / script, "scripted", env=model.env):
        await thread.set_goal("Find a prime above 90")
        goal = await thread.wait()
        turns = (await thread.state()).turns
    assert (goal.status, goal.tokens_used) == ("complete", model.bill)
    assert [turn.reply for turn in turns] == ["97 looks prime.", "It is 97."]
    assert model.requests[1].texts[-1] == "True"
    assert model.requests[-1].texts.count("97 looks prime.") == 1
    for mistake in ("goal_done", "is_prime", "still open"):
        assert mistake in model.requests[4].tail
    assert_one_growing_conversation(model)


@libraries
async def test_a_library_agent_keeps_to_a_budget_and_goes_on_in_a_new_worker(
    script, goals, thread, scripted
):
    numbers = itertools.count()
    endless = scripted(lambda request: call("is_prime", number=next(numbers)))
    async with serving(goals, EXAMPLES / script, "scripted", env=endless.env):
        await thread.set_goal("Find every prime", token_budget=15_000)
        spent = await thread.wait()
    assert spent.status == "budget_limited"
    assert 10_000 < spent.tokens_used == endless.bill <= 15_000
    assert all(request.max_output for request in endless.requests)

    model = scripted(DONE, "Enough.")
    model.ids = endless.ids  # a provider never repeats a call's id
    async with serving(goals, EXAMPLES / script, "scripted", env=model.env):
        await thread.amend(token_budget=100_000)
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used) == ("complete", endless.bill + model.bill)
    assert model.requests[0].text.startswith(endless.requests[-1].text)
    assert_one_growing_conversation(model)


@libraries
async def test_a_library_agent_is_told_of_a_call_that_a_pause_cut_off(
    script, goals, thread, scripted
):
    model = scripted(call("is_prime", number=2**61 - 1), Fail(401, "Bad key."), DONE, "Done.")

    async def tool_has_started():
        return await thread.messages(kinds=["tool"])

    async with serving(goals, EXAMPLES / script, "scripted", env=model.env):
        await thread.set_goal("Find a large prime")
        await until(tool_has_started)
        await thread.pause()
        await state_when(thread, lambda state: not state.turn)
    async with serving(goals, EXAMPLES / script, "scripted", env=model.env):
        await thread.resume()
        halted = await thread.wait()
        assert halted.phase == "error" and "Bad key." in halted.halt.detail
        await thread.resume()
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used) == ("complete", model.bill)
    assert "cut off" in model.requests[1].tail
    assert_one_growing_conversation(model)


@libraries
async def test_a_library_agent_hears_a_message_sent_mid_turn_once(script, goals, thread, scripted):
    sent = threading.Event()
    model = scripted(lambda request: sent.wait(60) and call("is_prime", number=7), "Noted.")
    async with serving(goals, EXAMPLES / script, "scripted", env=model.env):
        await thread.set_goal("Find a prime")
        await until(lambda: model.requests)
        await thread.user_turn("Make it odd")
        sent.set()
        await thread.wait()
        assert not (await thread.state()).messages
    assert model.requests[-1].text.count("Make it odd") == 1
    assert_one_growing_conversation(model)


@pytest.mark.timeout(300)
async def test_the_node_client_sets_a_goal_and_reads_a_refusal(goals):
    folder = shutil.copytree(
        EXAMPLES / "node",
        PROGRAMS / "node-example",
        ignore=shutil.ignore_patterns("node_modules"),
        dirs_exist_ok=True,
    )
    quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    installed = await run("npm", "install", "--no-package-lock", *quiet, cwd=folder)
    assert installed.code == 0, installed.err

    async def agent(turn):
        await turn.call("goal_complete", {"evidence": "97"})
        return TurnResult(tokens=40)

    async with worker(goals, agent):
        done, refused, garbled = [
            await run("node", "set-goal.mjs", "primes", "Find a prime", budget, cwd=folder)
            for budget in ("5000", "-1", "lots")
        ]
        goal = await goals.thread("primes").goal()
    assert done.code == 0, done.err
    assert json.loads(done.out) == goal.model_dump(mode="json")
    assert (goal.status, goal.token_budget, goal.tokens_used) == ("complete", 5000, 40)
    assert refused.code == 1 and "Refused (invalid)" in refused.err
    assert garbled.code == 2 and "Usage" in garbled.err


async def test_an_app_runs_its_own_turns_under_the_gate(goals, scripted):
    model = scripted(
        call("todo", todos=["Pick a day"]),
        "Planned.",
        "Which day?",
        call("goal_wait", seconds=1, reason="the forecast"),
        "Waiting.",
        call("todo", todos=[{"content": "Pick a day", "status": "done"}]),
        DONE,
        "Friday it is.",
    )
    script = EXAMPLES / "own_turns.py"
    ran = await run(
        sys.executable, script, "scripted", "trip", "Plan a trip", stdin=b"Friday\n", env=model.env
    )
    assert ran.code == 0, ran.err
    said = [line.partition("]")[0] for line in ran.out.splitlines()]
    assert said == [
        "Planned.",
        "Which day?",
        "[no_progress",
        "Waiting.",
        "Friday it is.",
        "[complete",
    ]
    assert "Plan a trip" in model.requests[2].tail and "- [ ] Pick a day" in model.requests[2].tail
    assert "Friday" in model.requests[3].tail and "the forecast" in model.requests[5].tail
    async with worker(goals, None):
        goal = await goals.thread("trip").goal()
    assert (goal.status, goal.turns_used, goal.tokens_used) == ("complete", 4, model.bill)


async def test_the_webhook_sends_a_refused_change_again_with_the_same_id(goals, thread, scripted):
    model, protected = scripted(DONE, "Done."), []

    class FailsOnce(BaseHTTPRequestHandler):
        def do_POST(self):
            change = json.loads(self.rfile.read(int(self.headers["content-length"])))
            protected.append({**change, "key": self.headers["idempotency-key"]})
            self.send_response(500 if len(protected) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), FailsOnce) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        args = ("openai-chat:scripted", f"http://127.0.0.1:{receiver.server_port}/hook")
        try:
            async with serving(goals, EXAMPLES / "webhook.py", *args, env=model.env):
                await thread.set_goal("Ship it")
                await until(lambda: len(protected) == 3)
        finally:
            receiver.shutdown()
    failed, again, stop = protected
    assert failed == again and again["key"] == again["id"] != stop["id"]
    assert (again["kind"], again["usage"]["tokens"]) == ("turn", model.bill)
    assert (stop["kind"], stop["reason"], stop["thread_id"]) == ("stop", "complete", thread.id)


async def test_a_schedule_ticks_a_scheduled_goal_to_its_end(goals, thread):
    async def agent(turn):
        if turn.goal.turns_used == 1:
            await turn.call("goal_complete", {"evidence": "Two ticks."})
        return TurnResult(made_progress=True)

    script = EXAMPLES / "schedule.py"
    async with worker(goals, agent):
        await thread.set_goal("Watch the queue", drive="scheduled")
        assert (await thread.state()).turn is None
        created = await run(sys.executable, script, "1")
        assert created.code == 0, created.err
        goal = await thread.wait()
        handle = goals.client.get_schedule_handle("threadgoal-tick")
        schedule = await handle.describe()
        deleted = await run(sys.executable, script, "delete")
    assert (goal.status, goal.turns_used) == ("complete", 2)
    assert schedule.info.num_actions >= 2
    assert deleted.code == 0, deleted.err
    with pytest.raises(RPCError):
        await handle.describe()


async def test_onboarding_fans_out_waits_for_a_webhook_and_returns_a_table(goals, scripted):
    rows = [{"name": name, "summary": "Sound."} for name in ("Initech", "Globex")]
    table, port = {"credit_limit": 5000, "suppliers": rows}, free_port()

    def script(request):
        if "final_result" in request.tools:
            return Say(calls=[("final_result", r) for r in rows if r["name"] in request.text])
        if "<event>" in request.tail:
            return call("goal_complete", evidence="It is all there.", result=table)
        if request.tail.count("Sound.") == 2:
            return call("goal_wait", event="credit")
        if "<objective>" in request.tail:
            parts = [{"objective": f"Research {row['name']}", "kind": "research"} for row in rows]
            return Say(calls=[("goal_spawn", part) for part in parts])
        return "Done for now."

    thread, env = goals.thread("acme/onboarding"), scripted(script).env | {"PORT": str(port)}
    args = (EXAMPLES / "onboarding.py", "openai-chat:scripted", "acme", "Initech", "Globex")
    async with started(sys.executable, *args, env=env) as process, httpx2.AsyncClient() as http:
        await until(lambda: process.returncode is not None or thread.exists(), 90)
        assert process.returncode is None, (await finished(process)).err
        await state_when(thread, lambda state: state.goal and state.goal.wait_event)
        hook = f"http://127.0.0.1:{port}/webhooks/credit/acme"
        (await http.post(hook, json={"id": "c-1", "limit": 5000})).raise_for_status()
        ran = await finished(process)
    assert (ran.code, json.loads(ran.out or "null")) == (0, table), ran.err
