"""Erasing a customer."""

import asyncio
import sys
from datetime import UTC, datetime

import pytest
from temporalio.client import Client
from temporalio.worker import Worker

from tests.support.agents import echo, finisher
from tests.support.harness import REPO, started, state_when, until
from threadgoal import (
    Entry,
    GoalError,
    GoalPlugin,
    Goals,
    NoThread,
    Price,
    Refused,
    Settings,
    TurnResult,
)
from threadgoal.client import erase, expiry
from threadgoal.journal.owners import Owner
from threadgoal.rules.usage import Usage


async def journal_id(thread):
    return (await thread.state()).journal.id


async def test_a_prefix_is_erased_whether_open_closed_or_forgotten(app, serve, url):
    acme = f"{app.task_queue}/a_'%/"
    names = ("open", "cancelled", "terminated", "forgotten", "unstarted")
    threads = {name: app.thread(acme + name) for name in names}
    neighbour = app.thread(f"{app.task_queue}/ab'%/open")
    async with serve(echo, journal=url):
        for thread in (*threads.values(), neighbour):
            await (thread.set_todos(["x"]) if "unstarted" in thread.id else thread.say("secret"))
            (await thread.folder()).mkdir(parents=True)
        journals = [await journal_id(thread) for thread in threads.values()]
        await threads["cancelled"]._rpc.handle.cancel()
        await threads["terminated"]._rpc.handle.terminate()
        await erase._delete_runs(threads["forgotten"]._rpc)  # as retention does

        async def is_listed():
            return threads["unstarted"].id in await erase.threads_under(app, acme)

        await until(is_listed)
        assert await app.journal.has(journals[3])
        assert sorted(await app.delete(prefix=acme)) == sorted(acme + name for name in names)
    for thread, journal in zip(threads.values(), journals, strict=True):
        assert not (await thread.exists() or await app.journal.has(journal))
        assert not (await thread.folder()).exists()
    assert len(await neighbour.messages()) == 2 and (await neighbour.folder()).exists()
    assert await app.delete(prefix=acme) == {}


async def test_a_list_goes_with_its_threads(goals, serve):
    own, other = (goals.goal_list(goals.task_queue + end) for end in ("", "x"))
    async with serve(finisher):
        for each in (own, other):
            await each.set(["A secret"])
            await each.wait()
        assert len(await goals.delete(prefix=f"{own.name}/")) == 1
    assert not await own.thread_ids() and await other.thread_ids()


@pytest.mark.parametrize("prefix", ["", " "])
async def test_a_blank_prefix_is_refused(goals, prefix):
    with pytest.raises(Refused, match="every thread"):
        await goals.delete(prefix=prefix)


async def test_a_prefix_that_is_not_text_is_refused(goals):
    for asked in (goals.delete, goals.usage):
        with pytest.raises(Refused, match="must be text"):
            await asked(prefix=None)


async def test_another_namespaces_thread_of_the_same_name_is_left(goals, thread):
    theirs = goals.journal.of("default", Owner("another server's", thread.id))
    assert await theirs.append(thread.id, Entry(kind="attempt", seq=1))
    assert await goals.delete(prefix=thread.id) == {} and await theirs.has(thread.id)


async def test_a_thread_that_cannot_be_erased_is_named_and_the_rest_go(goals, serve, tmp_path):
    talked, silent = (goals.thread(f"{goals.task_queue}/{name}") for name in ("talked", "silent"))
    elsewhere = Goals(goals.client, journal=tmp_path / "other.db")

    async def are_listed():
        return len(await erase.threads_under(elsewhere, goals.task_queue)) == 2

    async with serve(echo):
        await talked.say("Hi")
        await silent.set_todos(["x"])
        await until(are_listed)
        with pytest.raises(GoalError, match=r"1 erased, and 1 could not be:\n.*/talked: The jou"):
            await elsewhere.delete(prefix=goals.task_queue)
    assert await talked.exists() and not await silent.exists()
    await elsewhere.journal.close()


@pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.in_memory)])
async def test_a_late_message_does_not_revive_a_deleted_thread(thread, serve, _):
    async with serve(echo):
        await thread.say("Hi")
        await thread.delete()
        with pytest.raises(NoThread, match="was deleted"):
            await thread.user_turn("From a late webhook")
        with pytest.raises(NoThread, match="was deleted"):
            await thread.set_todos(["Late"])
        with pytest.raises(NoThread, match="was deleted"):
            await thread.model_call("todo", {"todos": ["Late"]})
        with pytest.raises(NoThread, match="was deleted"):
            await thread.post("user_turn", message="Late")
        assert not await thread.exists()
        await thread.set_goal("Begin again")
        await thread.wait()
        assert await thread.say("Hi again") == "Hi again"


async def test_a_plain_signal_to_a_deleted_thread_spends_nothing(goals, thread, serve):
    async with serve(echo):
        await thread.say("Hi")
        await thread.delete()
        await goals.client.start_workflow(
            "ThreadGoal",
            id=f"thread:{thread.id}",
            task_queue=goals.task_queue,
            start_signal="user_turn",
            start_signal_args=["From a late webhook"],
        )
        state = await state_when(thread, lambda s: s.turns)
    assert "was deleted" in state.turns[0].error and state.lifetime.tokens == 0


@pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.in_memory)])
async def test_deleting_a_running_thread_delivers_its_bill(thread, serve, _):
    changes, spent = [], asyncio.Event()

    async def agent(turn):
        await turn.charge(6012)
        spent.set()
        await asyncio.sleep(60)
        return TurnResult()

    async with serve(agent, on_change=changes.append):
        await thread.set_goal("Ship it")
        await spent.wait()
        await thread.delete()
        assert [change.usage.tokens for change in changes if change.kind == "turn"] == [6012]


async def test_a_dead_workers_request_is_billed_when_its_thread_is_erased(app):
    journal, name = app.journal.of("default", Owner("n", app.task_queue)), app.task_queue
    most = Usage.of(100, 50, Price(1, 1).of(100, 50)).as_estimate()
    await journal.append(name, Entry(kind="attempt", seq=1))
    await journal.append(name, Entry(kind="request", seq=2, name="m", usage=most))
    await journal.erase(name)
    await journal.erase(name)
    [row] = await app.usage(name, by="model")
    assert (row.model, row.tokens, row.estimated_tokens) == ("m", 150, 150)


async def test_a_worker_erases_only_what_is_finished_and_idle(goals, serve):
    async def agent(turn):
        is_done = turn.goal and turn.goal.objective == "Finish"
        return await (finisher if is_done else echo)(turn)

    names = ("done", "chat", "closed", "forgotten", "halted", "talking")
    done, chat, closed, forgotten, halted, talking = threads = [
        goals.thread(f"{goals.task_queue}/{name}") for name in names
    ]
    async with serve(agent):
        for thread in (done, halted, closed):
            await thread.set_goal("Finish" if thread is done else "Stall")
            await thread.wait()
        for thread in (chat, forgotten, talking):
            await thread.say("Hi")
        journals = [await journal_id(thread) for thread in threads]
        await closed._rpc.handle.terminate()
        await erase._delete_runs(forgotten._rpc)
    assert await done.exists()

    async def have_expired():
        await talking.notice("Still here")
        return not any([await thread.exists() for thread in threads[:4]])

    async with serve(agent, settings=Settings(erase_after=5)):
        await talking.notice("Still here")
        await until(have_expired, 60)
        assert [await goals.journal.has(each) for each in journals] == [False] * 4 + [True] * 2
        assert await halted.exists() and await talking.exists()
    async with serve(agent):
        await goals.client.get_workflow_handle(f"expiry:{goals.task_queue}").result()
        assert await chat.say("I am back") == "I am back"


DYING_WORKER = """
import asyncio, os, sys
from temporalio.client import Client
from temporalio.worker import Worker
from threadgoal import GoalPlugin, Settings
from threadgoal.client import erase

async def main(address, queue, journal):
    erase._delete_runs = lambda rpc: os._exit(9)
    plugin = GoalPlugin(journal=journal, settings=Settings(erase_after=1))
    await Worker(await Client.connect(address), task_queue=queue, plugins=[plugin]).run()

asyncio.run(main(*sys.argv[1:]))
"""


async def test_the_next_worker_finishes_the_sweep_of_one_that_died(goals, thread, serve, tmp_path):
    journal, address = tmp_path / "j", goals.client.service_client.config.target_host
    async with serve(echo, journal=journal):
        await thread.say("Hi")
    command = (sys.executable, "-c", DYING_WORKER, address, goals.task_queue, str(journal))
    async with started(*command, cwd=REPO) as dying:
        assert await dying.wait() == 9
    assert await thread.exists()

    async def is_gone():
        return not await thread.exists()

    async with serve(echo, journal=journal, settings=Settings(erase_after=1)):
        await until(is_gone, 30)


async def test_a_half_erased_thread_does_not_wait_to_expire_again(goals, thread, serve):
    async with serve(echo):
        await thread.say("Hi")
    since = datetime.now(UTC)
    await thread._rpc.terminate(erase.EXPIRED)
    assert await expiry._has_expired(goals, thread.id, since)


async def test_erased_text_leaves_the_embedded_servers_files(own_server, tmp_path, monkeypatch):
    monkeypatch.setenv("THREADGOAL_HOME", str(own_server.root))
    client, journal = await Client.connect((await own_server.ensure()).address), tmp_path / "j"

    def is_readable():
        files = own_server.folder.glob("temporal.db*")
        return any(b"heron heron" in file.read_bytes() for file in files)

    worker = Worker(client, task_queue="threadgoal", plugins=[GoalPlugin(echo, journal=journal)])
    async with Goals(client, journal=journal) as goals, worker:
        await goals.thread("gone").say("heron " * 300)
        assert is_readable()
        await goals.thread("gone").delete()
        assert not is_readable()
