"""A thread tells other workflows of its goal, and waits for others' with no polling."""

import asyncio
import uuid
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

from tests.support.agents import finisher
from tests.support.harness import roll_over, state_when, until
from threadgoal import TurnResult


@workflow.defn(sandboxed=False)
class Listener:
    """An app's own workflow, which knows nothing but JSON."""

    def __init__(self):
        self.heard = []

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def goal_news(self, news: dict) -> None:
        self.heard.append(news)

    @workflow.query
    def news(self) -> list[dict]:
        return self.heard


@pytest.fixture
def listening(server, thread):
    @asynccontextmanager
    async def listening(**fields):
        client, name = await Client.connect(server.address), uuid.uuid4().hex
        async with Worker(client, task_queue=name, workflows=[Listener]):
            handle = await client.start_workflow(Listener.run, id=name, task_queue=name)
            await thread.send("subscribe", workflow_id=name, **fields)
            yield lambda: handle.query(Listener.news)
            await handle.terminate()

    return listening


async def test_a_stop_is_told_once_through_a_rollover_and_a_change_of_worker(
    thread, serve, listening
):
    async with serve(finisher):
        await thread.set_goal("Ship", queued=True)
    async with listening() as news:
        async with serve(finisher):
            await thread.pause()
            await roll_over(thread._rpc.handle)
        async with serve(finisher):
            assert await news() == []
            await thread.resume()
            await thread.resume()
            goal = await thread.wait()
            await roll_over(thread._rpc.handle)
            await thread.set_goal("Another")
            await thread.wait()
        (told,) = await news()
    assert (told["goal"]["goal_id"], told["goal"]["phase"]) == (goal.goal_id, "complete")
    assert told["goal"]["tokens_used"] == goal.tokens_used > 0


async def test_a_late_subscriber_hears_of_the_goal_that_it_names(thread, serve, listening):
    async with serve(finisher):
        await thread.set_goal("First")
        first = await thread.wait()
        await thread.set_goal("Second", queued=True)
        for named in ({"goal_id": first.goal_id}, {"since": first.created_at.isoformat()}):
            async with listening(**named) as news:
                assert (await until(news))[0]["goal"]["goal_id"] == first.goal_id


@pytest.mark.parametrize("end", ["delete", "cancel"])
async def test_a_thread_that_ends_says_so(thread, serve, listening, end):
    async with serve(finisher):
        await thread.set_goal("Ship", queued=True)
        async with listening() as news:
            await thread.listing(settled=True)
            await (thread.delete() if end == "delete" else thread._rpc.handle.cancel())
            assert [told["closed"] for told in await until(news)] == [True]


async def test_a_goal_starts_although_the_one_before_it_was_followed_at_once(goals, thread, serve):
    later = goals.thread(f"{thread.id}-later")
    async with serve(finisher):
        await thread.set_goal("First", queued=True)
        await later.set_goal("Second", after=[thread.id])
    await thread._rpc.handle.signal("complete")
    await thread._rpc.handle.signal("set_goal", {"objective": "Next", "queued": True})
    async with serve(finisher):
        assert (await later.wait()).phase == "complete"


async def test_a_waiting_goal_retries_nothing_and_finds_out_about_a_termination(
    goals, thread, serve
):
    later = goals.thread(f"{thread.id}-later")
    async with serve(finisher):
        await thread.set_goal("First", queued=True)
        await later.set_goal("Second", after=[thread.id])

        async def events():
            history = await later._rpc.handle.fetch_history()
            return Counter(event.WhichOneof("attributes") for event in history.events)

        async def has_settled():
            seen = await events()
            return seen["activity_task_completed_event_attributes"] and (
                seen["workflow_execution_signaled_event_attributes"] == 2
            )

        await until(has_settled)
        assert not (await later._rpc.describe()).raw_description.pending_activities
        await thread._rpc.handle.terminate()
        state = await state_when(later, lambda s: s.goal.held_up_by)
    assert "was deleted or closed" in state.goal.held_up_by


@pytest.mark.in_memory
@pytest.mark.parametrize("tool", ["goal_wait", "goal_blocked"])
@pytest.mark.parametrize("word", ["user_turn", "resume"])
async def test_a_word_during_the_request_that_stops_the_goal_is_not_lost(thread, serve, tool, word):
    asking, answered = asyncio.Event(), asyncio.Event()

    async def agent(turn):
        if asking.is_set():
            return await finisher(turn)
        asking.set()
        await answered.wait()
        args = {"seconds": 86400} if tool == "goal_wait" else {}
        await turn.call(tool, {"reason": "The key is missing.", **args})
        assert "Here it is" in await turn.news()
        return TurnResult(made_progress=True)

    began = thread.now
    async with serve(agent):
        await thread.set_goal("Deploy")
        await asking.wait()
        await getattr(thread, word)("Here it is")
        answered.set()
        assert (await thread.wait()).phase == "complete"
    assert thread.now == began


@pytest.mark.parametrize("relief", ["a higher budget", "a deletion"])
async def test_a_goal_that_a_shared_budget_holds_is_woken(goals, serve, relief):
    async def agent(turn):
        await turn.require_counted()
        return await finisher(turn)

    prefix = f"{goals.task_queue}/"
    silent, held = goals.thread(f"{prefix}silent"), goals.thread(f"{prefix}held")

    async def is_listed():
        return any([row.held async for row in goals.threads(prefix=prefix)])

    async def rests_for_long():
        events = (await held._rpc.handle.fetch_history()).events
        return any(
            e.timer_started_event_attributes.start_to_fire_timeout.seconds > 3 for e in events
        )

    await goals.set_budget(prefix, token_budget=10**6)
    async with serve(agent):
        await silent.set_goal("Report nothing", queued=True)
        journal_id = (await silent.state()).journal.id
        await goals.journal.ledger.mark_uncounted(journal_id, [prefix], datetime.now(UTC))
        await held.set_goal("Ship")
        await until(is_listed)
        await until(rests_for_long, 60)
        if relief == "a deletion":
            await silent.delete()
        else:
            await goals.set_budget(prefix, token_budget=10**7)
        await state_when(held, lambda state: state.goal.phase == "complete")
    events = (await held._rpc.handle.fetch_history()).events
    names = [event.workflow_execution_signaled_event_attributes.signal_name for event in events]
    assert "look_again" in names
