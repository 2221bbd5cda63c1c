"""What any agent gets through `Turn`, and what the worker does around it."""

import asyncio
import threading
import time

import pytest
from temporalio.worker import Worker

from tests.support.agents import echo, finisher
from tests.support.harness import alive, state_when, until
from threadgoal import (
    Approval,
    CheckResult,
    Permanent,
    Price,
    Ruling,
    Settings,
    Transient,
    TurnResult,
    command_check,
)
from threadgoal.plugin import WorkflowPlugin

STOPS = {
    "pause": lambda thread: thread.pause(),
    "clear": lambda thread: thread.clear(),
    "replace": lambda thread: thread.set_goal("Other", drive="external"),
}


@pytest.mark.parametrize("stop", STOPS)
async def test_no_step_starts_half_a_second_after_a_stop(thread, serve, stop):
    starts = []

    async def hasty(turn):
        while True:
            try:
                async with turn.request(10) as request:
                    starts.append(time.monotonic())
                    await asyncio.sleep(0.01)
                    request.used(10, 1)
            except Exception:  # a stop must get past even this
                continue

    async with serve(hasty, settings=Settings(max_requests=10**6)):
        first = await thread.set_goal("Ship it")
        await until(lambda: len(starts) > 10)
        await STOPS[stop](thread)
        acknowledged = time.monotonic()
        state = await state_when(thread, lambda s: not s.turn)
    assert starts[-1] < acknowledged + 0.5
    cut = next(g for g in (state.goal, *state.past_goals) if g and g.goal_id == first.goal_id)
    assert cut.tokens_used - cut.usage.estimated_tokens in (11 * len(starts), 11 * len(starts) - 11)


async def test_a_pause_sent_while_no_worker_ran_is_obeyed_before_any_step(goals, thread, serve):
    options = {"plugins": [WorkflowPlugin()], "no_remote_activities": True}
    async with Worker(goals.client, task_queue=goals.task_queue, **options):
        await thread.set_goal("Ship it")
    await goals.client.get_workflow_handle(f"thread:{thread.id}").signal("pause")
    await asyncio.sleep(0.5)  # the documented time in which a step may still start
    async with serve(finisher):
        goal = (await state_when(thread, lambda s: not s.turn)).goal
    assert (goal.status, goal.tokens_used) == ("paused", 0)


async def test_a_pause_ends_a_running_check_and_its_children(thread, serve, tmp_path):
    child = tmp_path / "child"
    leave = "import os, time; os.setsid(); open('c', 'w').write(str(os.getpid()))"
    leave += "; os.rename('c', 'child'); time.sleep(300)"
    check = command_check(f'python -c "{leave}" & wait', tmp_path)
    async with serve(finisher, check=check):
        await thread.set_goal("Ship it")
        await until(child.exists)
        await thread.pause()
        await until(lambda: not alive(int(child.read_text())), 1.5)
        assert (await state_when(thread, lambda s: not s.turn)).goal.status == "paused"


async def test_a_message_and_a_lower_budget_reach_the_next_step(thread, serve):
    inside, go, news = asyncio.Event(), asyncio.Event(), []

    async def agent(turn):
        inside.set()
        await go.wait()
        news.append(await turn.news())
        async with turn.request(5000) as request:
            request.used(5000, 1)
        return TurnResult()

    async with serve(agent):
        await thread.set_goal("Ship it", token_budget=100_000)
        await inside.wait()
        await thread.user_turn("skip the docs")
        await thread.amend(token_budget=4000)
        go.set()
        goal = await thread.wait()
    assert "skip the docs" in news[0] and "4,000 tokens" in news[0]
    assert (goal.status, goal.tokens_used) == ("budget_limited", 0)


async def test_usage_and_the_current_step_show_during_a_turn(thread, serve):
    async def agent(turn):
        await turn.charge(42)
        await turn.tool("build", {"target": "all"}, asyncio.Event().wait)

    async with serve(agent):
        await thread.set_goal("Ship it")
        state = await state_when(thread, lambda s: s.goal.tokens_used == 42, timeout=6)
    assert state.turn.step == 'build {"target": "all"}'


async def test_the_time_budget_cuts_the_turn(thread, serve):
    async def endless(turn):
        await asyncio.Event().wait()

    async with serve(endless):
        await thread.set_goal("Ship it", time_budget_seconds=0.5)
        goal = await thread.wait()
    assert goal.status == "budget_limited" and 0.5 <= goal.time_used_seconds < 2


async def test_a_hung_agent_and_a_hung_request_are_timed_out(thread, serve):
    async def hangs(turn):
        if not await turn.history("response"):
            async with turn.request(10):
                await asyncio.Event().wait()
        await asyncio.Event().wait()

    async with serve(hangs, settings=Settings(request_timeout=0.2, turn_timeout=1)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert goal.phase == "no_progress" and "Stopped after 1 s" in goal.halt.detail
    assert goal.tokens_used == goal.usage.estimated_tokens > 0


@pytest.mark.parametrize("chat", [False, True])
async def test_the_spend_limit_holds_inside_a_turn(thread, serve, chat):
    async def greedy(turn):
        while True:
            async with turn.request(900) as request:
                request.used(900, min(request.max_output, 100))

    async with serve(greedy, settings=Settings(spend_limit=5500)):
        await (thread.user_turn("hi") if chat else thread.set_goal("Ship it"))
        state = await state_when(thread, lambda s: s.turns and not s.turn)
    assert (state.lifetime.tokens, state.turns[0].ending) == (5000, "spend_limit")
    assert chat or state.goal.phase == "spend_limit"


async def test_requests_at_the_same_time_share_one_budget(thread, serve):
    async def fan_out(turn):
        async def one():
            async with turn.request(100, price=Price(1000, 1000)) as request:
                await asyncio.sleep(0.01)
                request.used(100, min(request.max_output, 900))

        await asyncio.gather(*(one() for _ in range(20)))
        return TurnResult()

    async with serve(fan_out):
        await thread.set_goal("Ship it", cost_budget=4.5)
        goal = await thread.wait()
    assert goal.status == "budget_limited" and 4 <= goal.cost_used <= 4.5


async def test_a_cost_budget_halts_an_agent_that_reports_no_cost(thread, serve):
    async with serve(echo):
        await thread.set_goal("Ship it", cost_budget=1)
        goal = await thread.wait()
    assert (goal.phase, goal.tokens_used) == ("error", 3) and "no cost" in goal.halt.detail


async def test_a_retried_turn_repeats_no_finished_tool_call_and_keeps_its_spend(thread, serve):
    ran, failures = [], [Transient("busy", retry_after=0.1), ConnectionError("reset")]

    async def agent(turn):
        async def deploy():
            ran.append(1)
            return "deployed"

        result = await turn.tool("deploy", {}, deploy)
        await turn.charge(5)
        if failures:
            raise failures.pop()
        return TurnResult(reply=result.text)

    async with serve(agent):
        assert await thread.say("deploy") == "deployed"
        state = await thread.state()
    assert (len(ran), len(state.turns), state.lifetime.tokens) == (1, 1, 15)
    assert len(await thread.messages(kinds=["message"])) == 1


@pytest.mark.parametrize(
    ("result", "tries", "words"),
    [
        (Permanent("no such tenant"), 1, "no such tenant"),
        (KeyError("oops"), 3, "KeyError: 'oops'"),
        ("text", 1, "returned str, not a TurnResult"),
    ],
)
async def test_a_broken_agent_halts_the_goal_and_not_the_workflow(
    thread, serve, result, tries, words
):
    calls = []

    async def agent(turn):
        calls.append(1)
        if isinstance(result, Exception):
            raise result
        return result

    async with serve(agent):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.phase, len(calls)) == ("error", tries) and words in goal.halt.detail


async def test_a_worker_that_cannot_see_the_journal_fails_loudly(thread, serve, tmp_path):
    async with serve(echo):
        await thread.say("remember me")
    async with serve(finisher, journal=tmp_path / "empty.db"):
        await thread.set_goal("Ship it")
        assert "lacks the conversation" in (await thread.wait()).halt.detail
    async with serve(finisher):
        await thread.resume()
        assert (await thread.wait()).status == "complete"


async def test_memory_lasts_from_the_latest_summary(thread, serve):
    async def agent(turn):
        text = turn.messages[0].text
        await turn.remember(text, summary=text == "b")
        return TurnResult(reply="".join(e.data for e in await turn.history("memory", "summary")))

    async with serve(agent):
        assert [await thread.say(text) for text in "aabc"] == ["a", "aa", "b", "bc"]


async def test_an_approval_holds_only_for_the_call_that_was_shown(thread, serve):
    targets = ["staging", "production", "production"]

    async def agent(turn):
        (allowed,) = await turn.approved(Approval(call_id="c", tool="deploy", args=targets.pop(0)))
        return await finisher(turn) if allowed else TurnResult()

    async with serve(agent):
        await thread.set_goal("Ship it")
        for target in ("staging", "production"):
            assert target in (await thread.wait()).halt.detail
            await thread.approve("c")
        assert (await thread.wait()).status == "complete"


async def hangs(goal):
    await asyncio.Event().wait()


def asserts(goal):
    assert goal.evidence == "something else", "Wrong evidence."


@pytest.mark.parametrize(
    ("check", "phase", "words"),
    [
        (lambda goal: CheckResult(False, "2 failed"), "no_progress", "2 failed"),
        (asserts, "no_progress", "Wrong evidence."),
        (hangs, "no_progress", "stopped after 0.5 s"),
        ("yes", "no_progress", "stopped after 0.5 s"),
        (lambda goal: "ok", "error", "returned str"),
        (lambda goal: 1 / 0, "error", "ZeroDivisionError"),
    ],
)
async def test_only_a_check_that_passes_completes_a_goal(thread, serve, check, phase, words):
    async with serve(finisher, check=check, settings=Settings(check_timeout=0.5)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert goal.phase == phase and words in goal.halt.detail


async def test_a_check_runs_without_keys_and_does_not_wait_for_its_daemons(monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "TEMPORAL_ADDRESS", "AWS_PROFILE", "APP_MODE"):
        monkeypatch.setenv(name, f"value-of-{name}")
    result = await command_check("sleep 300 & env")(None)
    assert result.passed and result.output.count("value-of-") == 1 and "APP_MODE" in result.output


async def test_with_no_check_a_goal_says_that_nothing_verified_it(thread, serve):
    async with serve(finisher):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.status, goal.verified_by, goal.cost_used) == ("complete", None, 0.25)


async def test_a_worker_with_no_judge_never_completes_a_goal_with_criteria(thread, serve):
    async with serve(finisher, check=lambda goal: True):
        await thread.set_goal("Ship it", criteria=["It is tagged"])
        goal = await thread.wait()
    assert goal.phase == "error" and "no judge" in goal.halt.detail


async def test_a_judge_that_rewords_the_same_verdict_earns_no_more_turns(thread, serve):
    async def judge(turn, case):
        return [Ruling(met=False, reason=f"Not shown in turn {turn.id}.")]

    async with serve(finisher, judge=judge):
        await thread.set_goal("Ship it", criteria=["It is tagged"])
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used) == ("no_progress", 2)


@pytest.mark.slow
async def test_a_plain_check_never_waits_for_a_thread_on_its_own_time(goals, serve):
    together = threading.Barrier(40)
    threads = [goals.thread(f"{goals.task_queue}-{n}") for n in range(together.parties)]
    async with serve(finisher, check=lambda goal: together.wait(30) >= 0):
        await asyncio.gather(*(thread.set_goal("Ship it") for thread in threads))
        assert {(await thread.wait()).verified_by for thread in threads} == {"check"}


async def test_a_refusal_inside_a_tool_is_an_ordinary_tool_error(goals, thread, serve):
    async def agent(turn):
        result = await turn.tool("resume", {}, goals.thread(f"{thread.id}-other").resume)
        return TurnResult(reply=f"{result.failed} {result.text}")

    async with serve(agent):
        assert (await thread.say("go")).startswith("True NoThread: No such thread")
