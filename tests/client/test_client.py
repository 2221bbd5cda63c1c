import asyncio
import sys
import time
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from temporalio.client import Client

from tests.support.agents import busy, echo, finisher
from tests.support.harness import roll_over, run, state_when, until
from threadgoal import (
    GoalError,
    GoalPlugin,
    Goals,
    JournalMissing,
    NoThread,
    NoWorker,
    Refused,
    ThreadClosed,
    TurnResult,
    Unanswered,
)


async def test_writes_return_what_they_left_and_refusals_are_typed(thread, serve):
    async with serve():
        goal = await thread.set_goal(" Ship it ", drive="external", metadata={"tenant": 7}, id="a")
        assert (goal.thread_id, goal.objective) == (thread.id, "Ship it")
        assert goal == await thread.set_goal("Other", id="a") == await thread.goal()
        assert (await thread.set_todos(["a"])).markdown == "- [ ] a"
        assert (await thread.clear_todos()).items == []
        await thread.delete_todos()
        assert (await thread.state()).todos is None and await thread.receipt("other") is None
        await thread.clear()
        with pytest.raises(Refused, match="has no goal") as refusal:
            await thread.resume(id="r")
        assert refusal.value.code == (await thread.receipt("r")).code == "no_goal"


async def test_a_missing_thread_is_told_from_a_missing_namespace(goals, serve, server):
    thread = goals.thread(f"Namespace namespace {goals.task_queue}")
    async with serve():
        assert (await thread.set_goal("Rename it", drive="external")).status == "active"
    elsewhere = Goals(await Client.connect(server.address, namespace="misspelt"))
    with pytest.raises(GoalError, match="Namespace misspelt is not found"):
        await elsewhere.thread("any").goal()


async def test_bad_input_and_reads_never_create_a_thread(thread):
    with pytest.raises(Refused, match="did you mean token_budget"):
        await thread.set_goal("Ship it", token_buget=5)
    assert await thread.goal() is None and (await thread.todos()).items == []
    assert (await thread.model_call("goal_get")).text == "There is no goal."
    assert (await thread.model_call("todo")).text == "The list is empty."
    for asked in (thread.pause(), thread.wait(), thread.messages(), thread.state()):
        with pytest.raises(NoThread):
            await asked


async def test_with_no_worker_a_write_is_stored_and_the_caller_told(thread, serve):
    began = time.monotonic()
    with pytest.raises(NoWorker, match="is stored") as told:
        await thread.set_goal("Ship it")
    assert told.value.stored and time.monotonic() - began < 10
    async with serve(finisher):
        assert (await thread.wait()).status == "complete"


async def test_the_client_refuses_to_pile_up_signals(goals, thread, serve):
    handle = await goals.client.start_workflow(
        "ThreadGoal", id=f"thread:{thread.id}", task_queue=goals.task_queue
    )
    for _ in range(14):
        await handle.signal("filler", "x" * 1_900_000)
    with pytest.raises(NoWorker, match="was not sent") as told:
        await thread.user_turn("one more")
    assert not told.value.stored
    async with serve(echo):
        await state_when(thread, lambda s: len(s.refusals) == 14)
        assert await thread.say("now") == "now"


async def test_a_terminated_thread_is_reported_and_not_recreated(goals, thread, serve):
    async with serve():
        await thread.set_goal("Ship it", drive="external")
        await goals.client.get_workflow_handle(f"thread:{thread.id}").terminate()
        with pytest.raises(ThreadClosed, match="terminated"):
            await thread.set_goal("Other")


async def test_say_returns_a_whole_reply_of_any_size_and_messages_pages(thread, serve):
    async with serve(echo):
        assert await thread.say("長" * 20_000) == "長" * 20_000
        assert await thread.say("two") == "two"
        assert len((await thread.state()).turns[0].reply) < 1000
    first = await thread.messages(limit=3)
    rest = await thread.messages(after=first[-1].seq)
    assert [entry.kind for entry in first + rest] == ["message", "reply"] * 2
    assert rest[0].text == "two"


async def test_say_finds_its_reply_after_many_more_turns(thread, serve):
    async def agent(turn):
        return TurnResult(reply=f"to {len(turn.messages)}", made_progress=True)

    async with serve(agent):
        await thread.set_goal("Ship it", max_turns=30, drive="scheduled")
        await thread.say("hi", id="m")
        await thread.amend(drive="auto")
        await thread.wait()
        assert await thread.say("hi", id="m") == "to 1"


async def test_say_does_not_hang_on_a_held_goal(thread, serve):
    async with serve(echo):
        await thread.set_goal("Ship it", drive="scheduled")
        await thread.pause("audit", hold=True)
        with pytest.raises(Unanswered, match=r"paused\. audit"):
            await thread.say("hello?")


@pytest.mark.parametrize("ended", ["replaced", "cleared"])
async def test_wait_outlasts_a_pause_and_ends_when_the_goal_is_gone(thread, serve, ended):
    async with serve(busy):
        goal = await thread.set_goal("Ship it", drive="scheduled")
        waiting = asyncio.create_task(thread.wait())
        async with aclosing(thread.watch()) as states:
            assert (await anext(states)).goal.status == "active"
            await thread.pause()
            assert (await anext(states)).goal.status == "paused" and not waiting.done()
        await (thread.set_goal("Other") if ended == "replaced" else thread.clear())
        last = await waiting
    assert (last.goal_id, last.ended) == (goal.goal_id, ended)


async def test_delete_erases_every_run_and_the_journal(goals, thread, serve, home):
    handle, words = goals.client.get_workflow_handle(f"thread:{thread.id}"), f"secret {thread.id}"

    async def listed():
        return (await goals.client.count_workflows(f"WorkflowId = '{handle.id}'")).count

    async def none_listed():
        return await listed() == 0

    async with serve(echo):
        await thread.say(words)
        await roll_over(handle)
        elsewhere = Goals(goals.client, journal=home / "other.db").thread(thread.id)
        with pytest.raises(JournalMissing):
            await elsewhere.delete()
        await thread.delete()
        await until(none_listed)
        assert not any(words.encode() in file.read_bytes() for file in (home / "journal").iterdir())
        await thread.reuse()
        assert await thread.say("anew") == "anew" and len(await thread.messages()) == 2


async def test_an_app_runs_its_own_turns_under_the_same_rules(thread, serve):
    passes = False
    async with serve(check=lambda goal: passes):
        await thread.set_goal("Ship it", drive="external", token_budget=100)
        await thread.set_todos(["Tag it"])
        stale = await thread.model_call("todo", '{"todos": []}')
        assert stale.failed and "- [ ] Tag it" in stale.text
        assert not (await thread.model_call("todo", {"todos": []})).failed
        assert (await thread.model_call("goal_pause")).failed
        await thread.model_call("goal_complete", {"evidence": "x"})
        await thread.account_usage(tokens=30)
        await state_when(thread, lambda s: not s.claim)
        assert "70 tokens" in (block := await thread.context()) and "check failed" in block
        passes = True
        await thread.model_call("goal_complete", {"evidence": "x"})
        goal = await thread.wait()
    assert (goal.verified_by, goal.turns_used) == ("check", 1)


async def test_an_app_that_only_signals_imports_little():
    code = "import sys; from threadgoal import Goals; print(*sys.modules)"
    loaded = set((await run(sys.executable, "-c", code)).out.split())
    heavy = {"pydantic_ai", "rich", "typer", "rattler", "psutil", "temporalio.worker", "sqlite3"}
    assert "threadgoal.client" in loaded and not loaded & heavy


async def test_an_app_with_a_worker_imports_nothing_for_folders_or_terminals():
    code = "import sys; from threadgoal import GoalPlugin, Goals; GoalPlugin(); print(*sys.modules)"
    loaded = set((await run(sys.executable, "-c", code)).out.split())
    assert "threadgoal.plugin" in loaded
    assert not loaded & {f"threadgoal.{name}" for name in ("workspace", "local", "cli")}


def test_a_worker_on_a_remote_server_must_name_its_journal():
    remote = SimpleNamespace(config=SimpleNamespace(target_host="temporal.example:7233"))
    with pytest.raises(ValueError, match="name the journal"):
        GoalPlugin(echo).configure_worker({"client": SimpleNamespace(service_client=remote)})
