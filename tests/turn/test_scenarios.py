"""Failures that users of other goal loops have reported, each on a real server."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

from pydantic_ai import Agent

from tests.support.agents import DONE, busy, working
from tests.support.harness import alive, roll_over, state_when, until
from tests.support.model_server import Drop, Fail, Say, call
from threadgoal import Settings, TurnResult
from threadgoal.agents.pydantic import PydanticAgent
from threadgoal.agents.pydantic.builtin import builtin_agent


async def test_text_alone_halts_after_one_turn(thread, serve, scripted):
    model = scripted("continuing")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used, len(model.requests)) == ("no_progress", 1, 3)
    assert goal.status == "active" and goal.continuation_suppressed
    assert goal.tokens_used == model.bill


async def test_reading_the_goal_and_rewriting_the_list_are_not_progress(thread, serve, scripted):
    same = call("todo", todos=[{"content": "a", "status": "in_progress"}])
    model = scripted(same, "started", call("goal_get"), same, call("todo"), "still on it")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
        turns = (await thread.state()).turns
    assert goal.phase == "no_progress"
    assert [turn.made_progress for turn in turns] == [True, False]


async def test_repeating_a_call_with_the_same_result_is_not_progress(thread, serve, scripted):
    model = scripted(call("work"), "again", call("work"), "again")
    async with serve(working(model.openai(), lambda n: f"3 failed in 0.{n}1s")):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used) == ("no_progress", 2)


async def test_blocked_takes_no_turn_until_a_person_speaks(thread, serve, scripted):
    model = scripted(call("goal_blocked", reason="May I deploy?"), "Waiting.", DONE, "Deployed.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Deploy")
        goal = await thread.wait()
        assert (goal.halt.reason, goal.halt.detail) == ("blocked", "May I deploy?")
        assert (await thread.state()).turn is None and len(model.requests) == 2
        assert await thread.say("Yes, go ahead") == "Deployed."
        assert (await thread.wait()).status == "complete"
    assert "Yes, go ahead" in model.requests[2].tail


async def test_a_wait_costs_nothing_and_survives_a_restart(thread, serve, scripted):
    model = scripted(call("goal_wait", seconds=3, reason="the deploy"), "zzz", DONE, "Up.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Deploy")
        waiting = (await state_when(thread, lambda s: s.goal.phase == "waiting")).goal
    async with serve(Agent(model.openai())):
        goal = await thread.wait()
    assert waiting.wake_at and not waiting.continuation_suppressed
    assert (goal.status, len(model.requests)) == ("complete", 4)
    assert model.requests[2].at - model.requests[1].at > 2.9
    assert "the deploy" in model.requests[2].tail


async def test_a_message_wakes_a_wait_and_a_new_goal_cancels_it(thread, serve, scripted):
    sleep = call("goal_wait", seconds=3600, reason="the deploy")
    model = scripted(sleep, "zzz", sleep, "Still waiting.", DONE, "Done.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Deploy")
        await state_when(thread, lambda s: s.goal.phase == "waiting")
        assert await thread.say("News?") == "Still waiting."
        await state_when(thread, lambda s: s.goal.phase == "waiting")
        assert (await thread.set_goal("Write notes")).wake_at is None
        assert (await thread.wait()).status == "complete"


async def test_endless_activity_halts_under_default_settings(thread, serve):
    async with serve(busy):
        await thread.set_goal("Prove that P equals NP")
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used) == ("turn_limit", 64)


async def test_no_turn_starts_while_paused(thread, goals, serve, scripted):
    model = scripted(call("work"), Say("slow", delay=30), DONE, "Done.")
    async with serve(working(model.openai())):
        await thread.set_goal("Ship it")
        await until(lambda: len(model.requests) == 2)
        await thread.pause("lunch")
        cut = (await state_when(thread, lambda s: not s.turn)).goal
    assert cut.tokens_used - cut.usage.estimated_tokens == model.requests[0].billed
    assert cut.usage.estimated_tokens > 0 and cut.turns_used == 1
    async with serve(working(model.openai())):
        await roll_over(goals.client.get_workflow_handle(f"thread:{thread.id}"))
        state = await thread.state()
        assert (state.goal, state.turn, len(model.requests)) == (cut, None, 2)
        await thread.resume()
        assert (await thread.wait()).status == "complete"


async def test_it_stops_before_the_request_that_would_cross_the_budget(thread, serve, scripted):
    model = scripted(call("work"))
    async with serve(working(model.openai(), lambda n: f"{n} " + "word " * 400)):
        await thread.set_goal("Ship it", token_budget=20_000)
        goal = await thread.wait()
    assert goal.status == "budget_limited"
    assert 20_000 - 2 * model.requests[-1].billed < goal.tokens_used == model.bill <= 20_000
    assert "no request after this one" in model.requests[-1].tail
    assert "no request after this one" not in model.requests[0].tail


async def test_raising_a_spent_budget_keeps_everything_and_restarts(thread, serve, scripted):
    finish = False
    model = scripted(lambda r: call("work") if not finish else "Ok." if "Claim" in r.tail else DONE)
    async with serve(working(model.openai())):
        await thread.set_todos([{"content": "a", "status": "done"}])
        await thread.set_goal("Ship it", token_budget=6000)
        spent = await thread.wait()
        assert (await thread.resume()).status == "budget_limited"
        assert (await thread.set_goal("Ship it")).status == "budget_limited"
        finish = True
        raised = await thread.amend(token_budget=60_000)
        goal = await thread.wait()
        assert (await thread.todos()).markdown == "- [x] a"
    assert raised.goal_id == spent.goal_id and raised.tokens_used >= spent.tokens_used > 0
    assert (goal.status, goal.tokens_used) == ("complete", model.bill)


async def test_the_model_cannot_swap_in_an_easier_goal(thread, serve, scripted):
    model = scripted(call("goal_set", objective="Say hi"), "Hm.")
    async with serve(Agent(model.openai())):
        set_ = await thread.set_goal("Ship it", token_budget=50_000)
        goal = await thread.wait()
    assert "goal_set" not in model.requests[0].tools and "Unknown tool" in model.requests[1].tail
    assert (goal.goal_id, goal.objective, goal.token_budget) == (set_.goal_id, "Ship it", 50_000)
    assert goal.tokens_used == model.bill


async def test_a_false_claim_fails_the_check_and_opens_the_next_turn(
    thread, serve, scripted, tmp_path
):
    write = call("write_file", path="notes.md", content="v2")
    model = scripted(DONE, "I wrote it.", write, DONE, "Now I did.")
    async with serve(builtin_agent(model.openai(), tmp_path), check=f"ls {tmp_path}/notes.md"):
        await thread.set_goal("Write notes.md")
        goal = await thread.wait()
        turns = (await thread.state()).turns
    assert "No such file" in model.requests[2].tail
    assert [turn.ending for turn in turns] == ["rejected", "verified"]
    assert (goal.status, goal.verified_by, goal.evidence) == ("complete", "check", "All done.")


async def test_a_claim_with_open_todos_is_refused_by_name(thread, serve, scripted):
    model = scripted(call("todo", todos=["Tag it", "Announce it"]), DONE, "Oh.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    closed = [{"content": name, "status": "completed"} for name in ("Tag it", "Announce it")]
    told = json.loads(model.requests[2].tail)["error"]
    assert "'Tag it', 'Announce it'" in told and json.dumps({"todos": closed}) in told
    assert goal.status == "active"


async def test_a_failing_judge_is_retried_with_no_agent_turn(thread, serve, scripted):
    agent, down = scripted(DONE, "done"), True
    met = call("final_result", rulings=[{"reason": "Shown.", "met": True}])
    judge = scripted(lambda request: Fail(500) if down else met)
    checks = []
    options = {"judge": judge.openai(), "settings": Settings(retry_for=1)}
    async with serve(Agent(agent.openai()), check=lambda g: not checks.append(1), **options):
        await thread.set_goal("Ship it", criteria=["It is tagged"])
        goal = await thread.wait()
        assert (goal.phase, len(judge.requests), len(checks)) == ("error", 3, 1)
        down = False
        await thread.resume()
        goal = await thread.wait()
    assert (goal.verified_by, goal.turns_used, len(agent.requests)) == ("check+criteria", 1, 2)
    assert goal.tokens_used == agent.bill + judge.bill


async def test_goal_and_todos_are_in_the_first_request_after_compaction(thread, serve, scripted):
    def script(request):
        if "Summarize this transcript" in request.tail:
            return "We were working."
        if "We were working." not in request.text:
            return call("work")
        return "Stopping." if "Recorded" in request.tail else call("goal_blocked", reason="x")

    model = scripted(script)
    agent = working(model.openai(), lambda n: f"{n} " + "word " * 600)
    async with serve(PydanticAgent(agent, compact_at=4000)):
        await thread.set_todos(["Tag the release"])
        await thread.set_goal("Ship the v2 release")
        goal = await thread.wait()
    after = next(r for r in model.requests if "We were working." in r.text)
    assert "Ship the v2 release" in after.tail and "- [ ] Tag the release" in after.tail
    assert "word word" not in after.text
    assert (goal.phase, goal.tokens_used) == ("blocked", model.bill)


async def test_a_blip_is_retried_and_a_bad_key_halts_at_once(thread, serve, scripted):
    bad_key = Fail(401, "Incorrect API key provided.")
    model = scripted(Fail(503), Drop(), call("work"), bad_key, DONE, "Done.")
    async with serve(working(model.openai())):
        await thread.set_goal("Ship it")
        halted = await thread.wait()
        assert halted.phase == "error" and "Incorrect API key" in halted.halt.detail
        assert len(model.requests) == 4
        await thread.resume()
        goal = await thread.wait()
    assert goal.status == "complete" and "result 0" in model.requests[4].text
    assert goal.tokens_used - goal.usage.estimated_tokens == model.bill
    guessed_input = goal.usage.estimated_tokens - 200_000  # the dropped one only, which had no cap
    assert 0 < guessed_input < 3 * model.requests[2].billed


async def test_a_distant_rate_limit_sleeps_visibly_and_a_pause_wins(thread, serve, scripted):
    model = scripted(Fail(429, "Slow down.", headers={"retry-after": 5 * 3600}))
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        state = await state_when(thread, lambda s: s.goal.phase == "waiting")
        assert abs(state.goal.wake_at - datetime.now(UTC) - timedelta(hours=5)).seconds < 60
        assert "Slow down." in state.turn.error and state.goal.halt is None
        await thread.pause()
        goal = (await state_when(thread, lambda s: not s.turn)).goal
    assert (goal.status, goal.wake_at, goal.tokens_used) == ("paused", None, 0)
    assert len(model.requests) == 1


async def test_history_stays_small_however_large_the_conversation(thread, goals, serve):
    async def talkative(turn):
        async def dump():
            return turn.id + "x" * 3_000_000

        await turn.tool("dump", {}, dump)
        return TurnResult(reply="y" * 3_000_000)

    async with serve(talkative):
        await thread.set_goal("Talk", max_turns=10)
        await thread.wait()
        assert len((await thread.state()).model_dump_json()) < 50_000
    handle = goals.client.get_workflow_handle(f"thread:{thread.id}")
    assert (await handle.describe()).raw_info.history_size_bytes < 100_000
    assert [len(entry.text) for entry in await thread.messages()] == [3_000_000] * 10


async def test_todos_as_a_json_string_are_accepted(thread, serve, scripted):
    items = json.dumps([{"title": "Tag it", "status": "In Progress", "id": 1}, "Announce it"])
    model = scripted(call("todo", todos=items), "Planned.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        await thread.wait()
        assert (await thread.todos()).markdown == "- [~] Tag it\n- [ ] Announce it"


async def test_a_hung_tool_is_ended_with_its_children(thread, serve, scripted, tmp_path):
    hang = call("run_command", command="sleep 300 & echo $! > child; wait")
    model = scripted(hang, "It hung.")
    agent = builtin_agent(model.openai(), tmp_path, allow_shell=True)
    async with serve(agent, settings=Settings(tool_timeout=1)):
        await thread.set_goal("Ship it")
        await thread.wait()
    assert "stopped after 1 s" in model.requests[1].tail
    await until(lambda: not alive(int((tmp_path / "child").read_text())), 2)


async def test_a_workers_shutdown_hands_the_turn_to_another(thread, serve, scripted):
    model = scripted(call("work"), Say("slow", delay=30), DONE, "Done.")
    agent = working(model.openai())
    async with asyncio.TaskGroup() as tasks, serve(agent) as first:
        await thread.set_goal("Ship it")
        await until(lambda: len(model.requests) == 2)
        async with serve(agent):
            stopped = time.monotonic()
            tasks.create_task(first.shutdown())
            goal = await thread.wait()
    assert (goal.status, goal.turns_used) == ("complete", 1)
    assert model.requests[2].at - stopped < 5  # half of a heartbeat timeout
    assert model.requests[2].text == model.requests[1].text
