"""A thread's stream of events, as a reader in another process has it."""

import asyncio
import itertools
from contextlib import aclosing, asynccontextmanager

import pytest
from pydantic_ai import Agent, Tool
from temporalio.worker import Worker

from tests.client.test_own_app import KeyForEachWorkflow, connect
from tests.support.agents import DONE, echo, finisher
from tests.support.harness import roll_over, until
from tests.support.model_server import Say, call
from threadgoal import GoalPlugin, Goals, NoThread, Refused, TurnResult

both_threads = pytest.mark.parametrize(
    "_", ["server", pytest.param("simulated", marks=pytest.mark.in_memory)]
)


@asynccontextmanager
async def reading(thread, **options):
    events = []

    async def read():
        async for event in thread.events(**options):
            events.append(event)

    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(read())
        yield events
        task.cancel()


async def past(thread, after=None):
    return [event async for event in thread.events(after=after, until="now")]


def of(events, *kinds):
    return [event for event in events if event.kind in kinds]


def said(events):
    return "".join(event.text for event in of(events, "text"))


def story(events):
    """What the events tell, however their text was cut into pieces."""
    told = []
    for (kind, *about), group in itertools.groupby(events, lambda e: (e.kind, e.id, e.name)):
        texts = [event.text for event in group]
        told += [(kind, *about, text) for text in (["".join(texts)] if kind == "text" else texts)]
    return told


class Speaker:
    """An agent that streams what the test gives it, and ends its request at None."""

    def __init__(self):
        self.words = asyncio.Queue()

    def say(self, *words):
        for word in words:
            self.words.put_nowait(word)

    async def __call__(self, turn):
        async with turn.request(10) as request:
            while word := await self.words.get():
                request.text += word
                turn.stream(word)
            request.used(10, 5)
        await turn.call("goal_complete", {"evidence": "Said."})
        return TurnResult(reply=request.text)


@both_threads
async def test_a_whole_goal_reads_the_same_live_later_and_from_every_cursor(
    thread, serve, scripted, _
):
    async def look(order: str, wait: float) -> str:
        await asyncio.sleep(wait)
        return f"{order} is paid"

    def refund(order: str) -> str:
        return "Refunded."

    looks = [("look", {"order": "A", "wait": 0.1}), ("look", {"order": "B", "wait": 0})]
    model = scripted(
        Say("Let me look. ", [("todo", {"todos": ["Refund"]}), *looks]),
        call("goal_blocked", reason="Which order?"),
        "I have asked. ",
        call("refund", order="A"),
        Say(calls=[("todo", {"todos": []}), *DONE.calls]),
        "Done.",
    )
    agent, hooked = Agent(model.openai(), tools=[look, Tool(refund, requires_approval=True)]), []

    async def on_event(event):
        hooked.append(event)

    async with serve(agent, check=lambda goal: True, on_event=on_event):
        await thread.set_goal("Refund an order")
        async with reading(thread) as live:
            [question] = await until(lambda: of(live, "question"))
            await thread.user_turn("A")
            await until(lambda: "approval" in [event.name for event in of(live, "phase")])
            await thread.approve(of(live, "approval")[0].id)
            await until(lambda: of(live, "outcome"))
    assert (question.text, live[0].text) == ("Which order?", "Refund an order")
    assert (live[-1].kind, live[-1].name, live[-1].text) == ("outcome", "complete", "All done.")
    phases = ["working", "blocked", "working", "approval", "working", "complete"]
    assert [event.name for event in of(live, "phase")] == phases
    assert said(live) == "Let me look. I have asked. Done."
    assert [[todo.content for todo in e.todos] for e in of(live, "todos")] == [["Refund"], []]
    assert sum(event.usage.tokens for event in of(live, "response")) == model.bill
    calls = {event.id: event.text for event in of(live, "tool") if event.name == "look"}
    results = [(calls[e.id][11], e.text) for e in of(live, "result") if e.name == "look"]
    assert results == [("B", "B is paid"), ("A", "A is paid")]

    assert story(await past(thread)) == story(live)
    assert story(hooked) == story([e for e in live if e.turn and e.kind != "outcome"])
    assert len({event.cursor for event in live}) == len(live)
    for count, event in enumerate(live, 1):
        assert story(live[:count] + await past(thread, event.cursor)) == story(live)


async def test_text_arrives_as_it_is_written_and_is_then_stored_once(app, serve, url):
    thread, speaker = app.thread(app.task_queue), Speaker()

    async def pieces():
        sql = "SELECT 1 FROM threadgoal_drafts_v1 WHERE journal = ?"
        return await app.journal._database.execute(sql, (journal_id,))

    async def no_pieces():
        return not await pieces()

    async with serve(speaker, journal=url):
        await thread.set_goal("Speak")
        journal_id = (await thread.state()).journal.id
        async with reading(thread) as first:
            speaker.say("One ", "語\0 ")
            await until(lambda: said(first) == "One 語\0 ")
        speaker.say("three ")
        async with reading(thread, after=first[-1].cursor) as second:
            await until(lambda: said(second) == "three ")
            assert await pieces()
            speaker.say("four", None)
            await until(lambda: of(second, "outcome"))
        await until(no_pieces)
    assert story(first + second) == story(await past(thread))
    assert said(first + second) == "One 語\0 three four"
    assert not any(entry.said for entry in await thread.messages(kinds=()))


@both_threads
async def test_a_handover_says_that_half_a_message_is_abandoned(thread, serve, _):
    speaker = Speaker()
    async with serve():
        await thread.set_todos(["Speak"])
        await thread.clear_todos()
    async with reading(thread) as events:
        async with serve(speaker):
            await thread.set_goal("Speak")
            speaker.say("Half of")
            await until(lambda: said(events))
        async with serve(speaker := Speaker()):
            speaker.say("All of it.", None)
            await until(lambda: of(events, "outcome"))
    half, abandoned, whole = story(of(events, "text", "abandoned"))
    assert (half[3], abandoned[0], whole[3]) == ("Half of", "abandoned", "All of it.")
    assert half[1] == abandoned[1] != whole[1]
    for count, event in enumerate(events, 1):
        assert story(events[:count] + await past(thread, event.cursor)) == story(events)


@both_threads
async def test_what_the_host_did_while_nobody_read_is_told(thread, serve, _):
    async with serve():
        await thread.set_goal("Ship it", drive="scheduled")
        cursor = (await past(thread))[-1].cursor
        await thread.pause("Lunch")
        await thread.resume()
        for _ in range(2):
            await thread.set_todos(["Tag it"], id="once")
        await thread.complete("I did it myself.")
        await thread.clear()
        events = await past(thread, cursor)
    assert [(event.kind, event.name, event.text) for event in events] == [
        ("phase", "paused", "Lunch"),
        ("phase", "working", ""),
        ("todos", "", "- [ ] Tag it"),
        ("phase", "complete", "Verified by host."),
        ("outcome", "complete", "I did it myself."),
        ("phase", "cleared", ""),
    ]


async def test_readers_go_through_rollovers_and_need_no_worker(goals, thread, serve):
    handle = goals.client.get_workflow_handle(f"thread:{thread.id}")
    async with serve(finisher):
        await thread.set_goal("One")
        async with reading(thread) as live:
            for count, objective in enumerate(("Two", "Three"), 1):
                await until(lambda: len(of(live, "outcome")) == count)  # noqa: B023
                await roll_over(handle)
                await thread.set_goal(objective)
            await until(lambda: len(of(live, "outcome")) == 3)
    assert [event.text for event in of(live, "goal")] == ["One", "Two", "Three"]
    assert await past(thread) == live and await past(thread, live[3].cursor) == live[4:]
    assert await past(thread, "now") == []


async def test_a_reader_that_stands_still_holds_up_nobody_and_misses_nothing(thread, serve):
    async def agent(turn):
        for number in range(450):
            turn.stream(f"{number} ")
            await turn.remember("x")
        return await finisher(turn)

    async with serve(agent):
        await thread.set_goal("Count")
        async with aclosing(thread.events()) as slow, reading(thread) as quick:
            events = [await anext(slow)]
            await until(lambda: of(quick, "outcome"))
            while events[-1].kind != "outcome":
                events.append(await anext(slow))
    assert story(events) == story(quick)
    assert said(events).split() == [*map(str, range(450)), "Done."]


@both_threads
async def test_a_reader_can_stay_until_the_work_stops(thread, serve, _):
    async with serve(echo):
        await thread.user_turn("Hi")
        chat = [event async for event in thread.events(until="stop")]
        await thread.set_goal("Stall")
        goal = [event async for event in thread.events(after=chat[-1].cursor, until="stop")]
    assert (said(chat), goal[0].kind, goal[-1].name) == ("Hi", "goal", "no_progress")


async def test_the_stream_ends_with_its_thread(goals, thread, serve):
    with pytest.raises(NoThread):
        await past(thread)
    async with serve(echo):
        await thread.say("Hi")
        with pytest.raises(Refused, match="not the cursor"):
            await past(thread, "1; DROP TABLE")
        cursor = (await past(thread))[-1].cursor
        await thread._rpc.handle.terminate()
        assert said([event async for event in thread.events()]) == "Hi"
        await thread.delete()
        await thread.reuse()
        await thread.say("Anew")
        assert said(await past(thread, cursor)) == "Anew"


async def test_a_codec_covers_text_that_is_still_being_written(goals, server, tmp_path):
    client, queue = await connect(server, KeyForEachWorkflow()), goals.task_queue
    own, speaker = Goals(client, task_queue=queue, journal=(file := tmp_path / "j")), Speaker()
    async with Worker(client, task_queue=queue, plugins=[GoalPlugin(speaker, journal=file)]):
        await (thread := own.thread(queue)).set_goal("Speak")
        async with reading(thread) as events:
            speaker.say("swordfish")
            await until(lambda: said(events) == "swordfish")
            sql = "SELECT encoded FROM threadgoal_drafts_v1"
            assert await own.journal._database.execute(sql, ()) == [(True,)]
            await thread.complete("Enough.")
            [outcome] = await until(lambda: of(events, "outcome"))
    assert (events[0].text, outcome.text) == ("Speak", "Enough.")
    await own.journal.close()


@pytest.mark.parametrize(("lacks", "reply"), [(2, "First."), (3, "Second."), (4, "Second.")])
async def test_a_stream_that_ends_cleanly_in_mid_message_is_asked_again(
    thread, serve, scripted, lacks, reply
):
    model = scripted(Say("First.", lacks=lacks), "Second.")
    async with serve(Agent(model.openai())):
        assert await thread.say("Hi") == reply
    assert len(of(await past(thread), "abandoned")) == (reply == "Second.")


@pytest.mark.parametrize("is_closed", [False, True])
async def test_a_reader_is_told_that_its_thread_was_deleted(thread, serve, is_closed):
    async with serve(echo):
        await thread.say("Hi")
        if is_closed:
            await thread._rpc.handle.terminate()
        events = thread.events()
        while (await anext(events)).kind != "message":
            pass
        await thread.delete()
        with pytest.raises(NoThread):
            _ = [event async for event in events]


async def test_a_waiting_reader_is_told_that_its_thread_was_deleted(thread, serve):
    async with serve(echo):
        await thread.set_todos(["x"])
        events = thread.events()
        await anext(events)
        waiting = asyncio.ensure_future(anext(events))
        await thread.delete()
        with pytest.raises(NoThread):
            await waiting


async def test_a_denied_call_is_told_as_one_that_failed(thread, serve, scripted):
    def refund(order: str) -> str:
        raise AssertionError("It was denied.")

    model = scripted(call("refund", order="A"), DONE, "Done.")
    async with serve(Agent(model.openai(), tools=[Tool(refund, requires_approval=True)])):
        await thread.set_goal("Ship it")
        await thread.wait()
        [asked] = of(await past(thread), "approval")
        await thread.approve(asked.id, allow=False)
        assert (await thread.wait()).phase == "complete"
    told = [(e.kind, e.text, e.failed) for e in await past(thread) if e.id == asked.id]
    assert told[1:] == [("tool", asked.text, False), ("result", "The call was denied.", True)]
    assert "denied" in model.requests[1].tail and not model.complaints
