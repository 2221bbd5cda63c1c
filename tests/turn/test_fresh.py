"""Leaving a conversation behind."""

import sqlite3
from contextlib import closing

import pytest
from pydantic_ai import Agent

from tests.support.adapters import acp_agent, pydantic_agent
from tests.support.agents import DONE
from tests.support.harness import until
from tests.support.model_server import Fail, Say, call
from threadgoal import Settings, TurnResult

BLOCKED = call("goal_blocked", reason="Which region?")


@pytest.mark.parametrize("adapter", [pydantic_agent, acp_agent])
async def test_a_fresh_resume_keeps_the_goal_the_todos_and_the_last_reply(
    thread, serve, scripted, tmp_path, adapter
):
    model = scripted(call("work"), BLOCKED, "I asked about the region.", BLOCKED, "Still stuck.")
    async with serve(adapter(model, tmp_path)):
        await thread.set_todos(["Tag it"])
        await thread.set_goal("Ship it")
        await thread.wait()
        await thread.resume(fresh=True)
        await thread.wait()
        await thread.say("eu")
    fresh = model.requests[3].text
    assert all(words in fresh for words in ("Ship it", "Tag it", "I asked about the region."))
    assert "Wrote work-" not in fresh and "Still stuck." in model.requests[5].text
    assert (await thread.messages())[0].text == "I asked about the region."


@pytest.mark.parametrize("adapter", [pydantic_agent, acp_agent])
async def test_fresh_context_empties_the_conversation_for_each_turn(
    thread, serve, scripted, tmp_path, adapter
):
    model = scripted("Let me see.", call("work"), "One is done.", DONE, "Done.")
    async with serve(adapter(model, tmp_path), settings=Settings(fresh_context=True)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).status == "complete"
    assert "Let me see." in model.requests[1].text  # a reminder is no new turn
    assert "One is done." in model.requests[3].text and "Wrote work-" not in model.requests[3].text


async def test_a_chat_that_its_provider_refuses_for_good_has_a_way_out(thread, serve, scripted):
    model = scripted("poison", lambda r: Fail(400) if "poison" in r.text else "Hello.")
    async with serve(Agent(model.openai())):
        await thread.say("one")
        await thread.user_turn("two", id="m")
        await until(lambda: len(model.requests) == 2)
        assert await thread.resume(fresh=True) is None
        assert await thread.say("two", id="m") == "Hello."


async def test_a_fresh_resume_cuts_the_running_turn(thread, serve, scripted):
    model = scripted(Say("Slow.", delay=60), DONE, "Done.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        await until(lambda: model.requests)
        await thread.resume(fresh=True)
        assert (await thread.wait()).status == "complete"


@pytest.mark.parametrize("kept", [0, 3])
async def test_a_journal_that_was_lost_or_restored_has_a_way_on(thread, serve, tmp_path, kept):
    async def agent(turn):
        await turn.remember(turn.id)
        memory = await turn.history("memory")
        await turn.call("goal_blocked", {"reason": f"I remember {len(memory)}."})
        return TurnResult()

    async with serve(agent, journal=tmp_path / "journal.db"):
        await thread.set_goal("Ship it")
        await thread.wait()
        with closing(sqlite3.connect(tmp_path / "journal.db")) as database, database:
            database.execute("DELETE FROM threadgoal_entries_v1 WHERE seq > ?", (kept,))
        details = []
        for fresh in (False, True, False):
            await thread.resume(fresh=fresh)
            details.append((await thread.wait()).halt.detail)
    assert "resume --fresh" in details[0] and details[1:] == ["I remember 1.", "I remember 2."]
