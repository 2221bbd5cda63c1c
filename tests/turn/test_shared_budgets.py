"""Budgets that threads share, as their turns meet them."""

import asyncio
import logging
from functools import partial

import pytest
from temporalio.client import WorkflowFailureError

from tests.support.agents import DONE, busy, echo, working
from tests.support.harness import state_when, until
from tests.support.model_server import Say, call
from threadgoal import GoalPlugin, Goals, Price, Refused, TurnResult, Unanswered
from threadgoal.testing import SimulatedThread


@pytest.fixture
def goals(goals, tmp_path):
    """With a journal of their own, so that a budget for all threads holds no other test's."""
    return Goals(goals.client, task_queue=goals.task_queue, journal=tmp_path / "journal.db")


@pytest.fixture
def serve(serve, tmp_path):
    return partial(serve, journal=tmp_path / "journal.db")


@pytest.fixture
def named(goals):
    """A thread whose id begins with this name."""
    return lambda name: goals.thread(f"{name}{goals.task_queue}")


async def ask(turn, price=None):
    """One request, which uses 1,000 tokens if it may."""
    async with turn.request(500, price=price) as request:
        request.used(500, min(500, request.max_output or 500))
    return TurnResult(made_progress=True)


async def stopped(thread):
    return (await state_when(thread, lambda s: s.goal.stopped and not s.turn)).goal


async def test_goals_stop_together_and_go_on_when_the_budget_is_raised(
    goals, named, serve, scripted, caplog
):
    def step(request):
        return Say("word " * 200, call("work").calls) if not raised else finish(request)

    def finish(request):
        return "Done." if "Claim recorded" in request.tail else DONE

    model, raised, threads = scripted(step), False, [named(f"night/{n}") for n in range(4)]
    await goals.set_budget("night/", token_budget=40_000)
    async with serve(working(model.openai())):
        for thread in threads:
            await thread.set_goal("Ship it")
        held = [await stopped(thread) for thread in threads]
        assert {goal.phase for goal in held} == {"budget_limited"}
        assert "shared budget for 'night/'" in held[0].shared_limit.detail
        assert 36_000 <= model.bill <= 40_000
        (budget,) = await goals.budgets()
        assert (budget.tokens_used, budget.tokens_reserved) == (model.bill, 0)
        raised = True
        await goals.set_budget("night/", token_budget=400_000)
        for thread in threads:
            await state_when(thread, lambda s: s.goal.status == "complete")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_a_goal_that_is_paused_while_it_is_held_stays_paused(goals, named, serve):
    paused, other = named("a"), named("b")
    await goals.set_budget("", token_budget=100)
    async with serve(ask):
        for thread in (paused, other):
            await thread.set_goal("Ship it", max_turns=2)
            assert (await stopped(thread)).shared_limit.budget == "token_budget"
        assert (await paused.pause()).phase == "paused"
        await goals.set_budget("", token_budget=100_000)
        await state_when(other, lambda s: s.goal.tokens_used > 0)
        goal = (await state_when(paused, lambda s: not s.shared_limit)).goal
        assert (goal.phase, goal.tokens_used) == ("paused", 0)
        await paused.resume()
        await state_when(paused, lambda s: s.goal.tokens_used > 0)


async def test_budgets_nest_and_a_prefix_is_plain_text(goals, named, serve):
    await goals.set_budget("", token_budget=5000)
    await goals.set_budget("a%_'/", cost_budget=0.002)
    async with serve(partial(ask, price=Price(1, 1))):
        for name, prefix, tokens in [("a%_'/", "a%_'/", 2000), ("abc'/", "", 3000)]:
            await named(name).set_goal("Ship it")
            goal = await stopped(named(name))
            assert (goal.shared_limit.prefix, goal.tokens_used) == (prefix, tokens)
    spend = [(each.prefix, each.tokens_used, each.cost_used) for each in await goals.budgets()]
    assert spend == [("", 5000, 0.005), ("a%_'/", 2000, 0.002)]
    assert [each.prefix for each in await goals.budgets("a%")] == ["a%_'/"]
    assert await goals.budgets("a_") == []


async def test_chat_counts_and_its_message_waits_until_the_budget_is_removed(goals, thread, serve):
    await goals.set_budget("", token_budget=3)
    async with serve(echo):
        assert await thread.say("one") == "one"
        with pytest.raises(Unanswered, match="shared budget for all threads is spent: 3 of 3"):
            await thread.say("two")
        assert await goals.set_budget("", token_budget=None) is None
        await state_when(thread, lambda s: s.turns[-1].reply == "two")
    assert await goals.budgets() == []


async def test_a_budget_set_in_a_turn_caps_its_next_request(goals, thread, serve):
    caps = []

    async def agent(turn):
        while True:
            async with turn.request(500) as request:
                caps.append(request.max_output)
                request.used(500, request.max_output or 500)
            if len(caps) == 1:
                await turn.history()
                await goals.set_budget(thread.id, token_budget=700)

    async with serve(agent):
        await thread.set_goal("Ship it")
        assert (await stopped(thread)).phase == "budget_limited"
    assert caps == [None, 200]
    kinds = [entry.kind for entry in await thread.messages(kinds=["request", "response"])]
    assert kinds == ["request", "response"] * 2


@pytest.fixture
def holder():
    """An agent. On a thread named "first", its request stays in flight until it is released."""

    async def agent(turn):
        async with turn.request(500) as request:
            agent.caps.append(request.max_output)
            if turn.thread_id.startswith("first"):
                await agent.release.wait()
            request.used(500, 100)
        await turn.call("goal_complete", {"evidence": "All done."})
        return TurnResult()

    agent.caps, agent.release = [], asyncio.Event()
    return agent


@pytest.mark.parametrize("gives_up", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_a_request_waits_for_what_another_has_reserved(goals, named, serve, holder, gives_up):
    await goals.set_budget("", token_budget=5000)
    stops = []
    async with serve(holder, on_change=lambda change: stops.append(change.reason)):
        await named("first").set_goal("Ship it")
        await until(lambda: holder.caps)
        assert (await goals.budgets())[0].tokens_reserved == 5000
        await named("second").set_goal("Ship it")
        await state_when(named("second"), lambda s: s.turn and "for room" in s.turn.step)
        if gives_up:
            state = await state_when(named("second"), lambda s: s.goal.stopped and not s.turn, 90)
            assert "reserved by other" in state.goal.shared_limit.detail
        assert holder.caps == [4500]
        holder.release.set()
        await until(lambda: stops.count("complete") == 2)
    assert holder.caps == [4500, 3900] and ("budget_limited" in stops) == gives_up


async def test_deleting_a_thread_refunds_nothing_and_leaves_nothing_reserved(
    goals, named, serve, holder
):
    await goals.set_budget("", token_budget=5000)
    async with serve(holder):
        await named("second").set_goal("Ship it")
        await named("second").wait()
        await named("first").set_goal("Ship it")
        await until(lambda: len(holder.caps) == 2)
        await asyncio.gather(named("first").delete(), named("second").delete())
    (budget,) = await goals.budgets()
    assert (budget.tokens_used, budget.tokens_reserved) == (5000, 0)  # the cut request had the rest


async def test_parallel_requests_of_one_turn_share_what_is_left():
    async def agent(turn):
        async def again_and_again():
            while await ask(turn):
                await turn.remember("Asked.")

        await asyncio.gather(*(again_and_again() for _ in range(4)))

    thread = SimulatedThread()
    await thread.set_budget("", token_budget=20_000)
    async with thread.worker(GoalPlugin(agent)):
        await thread.set_goal("Ship it")
        goal = await stopped(thread)
    assert (goal.phase, goal.tokens_used, goal.usage.requests) == ("budget_limited", 20_000, 20)
    assert (await thread.budgets())[0].tokens_used == 20_000


async def test_usage_that_is_charged_afterwards_ends_the_turn():
    async def agent(turn):
        while True:
            await turn.charge(100, 0.4)

    thread = SimulatedThread()
    await thread.set_budget("", cost_budget=1)
    async with thread.worker(GoalPlugin(agent)):
        await thread.set_goal("Ship it")
        goal = await stopped(thread)
    assert (goal.phase, goal.tokens_used) == ("budget_limited", 300)
    assert "is spent: $1.20 of $1.00" in goal.shared_limit.detail


@pytest.mark.parametrize(("agent", "why"), [(ask, "no known price"), (busy, "reports no cost")])
async def test_what_has_no_cost_halts_under_a_shared_cost_budget(agent, why):
    thread = SimulatedThread("acme/report")
    await thread.set_budget("acme/", cost_budget=5)
    async with thread.worker(GoalPlugin(agent)):
        await thread.set_goal("Ship it")
        goal = await stopped(thread)
    assert goal.phase == "error" and goal.usage.requests == 0
    assert "shared budget for 'acme/'" in goal.halt.detail and why in goal.halt.detail


async def test_a_cost_budget_set_in_a_turn_halts_a_model_with_no_price():
    async def agent(turn):
        await thread.set_budget("", cost_budget=5)
        return await ask(turn)

    thread = SimulatedThread()
    async with thread.worker(GoalPlugin(agent)):
        await thread.set_goal("Ship it")
        goal = await stopped(thread)
    assert (goal.phase, goal.tokens_used) == ("error", 0)


async def test_a_cap_that_the_provider_refuses_waits_for_more_room():
    async def agent(turn):
        async with turn.request(500) as request:
            caps.append(request.max_output)
            request.rejected()
            await turn.fall_short(request)

    thread, caps = SimulatedThread(), []
    await thread.set_budget("", token_budget=1000)
    async with thread.worker(GoalPlugin(agent)):
        await thread.set_goal("Ship it")
        assert (await thread.advance()).goal.shared_limit.tokens == 1500
        await thread.set_budget("", token_budget=1500)
        await thread.advance()
    assert caps == [500, 1000]


async def test_usage_that_an_app_reports_is_outside_shared_budgets():
    thread = SimulatedThread()
    await thread.set_budget("", token_budget=100)
    await thread.set_goal("Ship it", drive="external")
    assert (await thread.account_usage(tokens=500)).phase == "working"
    assert (await thread.budgets())[0].tokens_used == 0


@pytest.mark.parametrize(
    ("prefix", "terms", "cause"),
    [
        ("a/", {}, "Give a cost budget"),
        ("a/", {"per": "day"}, "A period needs a limit"),
        ("a/", {"cost_budget": 0}, "greater than 0"),
        ("a/", {"cost_budget": float("nan")}, "finite"),
        ("a/", {"token_budget": "5"}, "must be a number"),
        ("a/", {"token_budget": 5, "per": "week"}, "'day' or 'month'"),
        ("a/", {"cost": 5}, "unknown field"),
        ("a\0", {"token_budget": 5}, "printable"),
        ("a" * 201, {"token_budget": 5}, "at most 200"),
    ],
)
async def test_bad_terms_are_refused_and_change_nothing(goals, prefix, terms, cause):
    with pytest.raises(Refused, match=cause):
        await goals.set_budget(prefix, **terms)
    assert await goals.budgets() == []


async def test_an_app_in_another_language_sets_and_reads_them_by_workflow(goals, serve):
    def execute(*args):
        where = {"id": f"budget-{goals.task_queue}", "task_queue": goals.task_queue}
        return goals.client.execute_workflow("GoalBudget", args=args, **where)

    async with serve():
        await execute({"prefix": "acme/", "cost_budget": 50, "per": "month"})
        (raised,) = await execute({"prefix": "acme/", "cost_budget": 80})
        assert (raised["cost_budget"], raised["per"], raised["cost_used"]) == (80, "month", 0)
        assert await execute() == [raised] and await execute({"prefix": "other/"}) == []
        for bad in ({"cost_budget": 1}, {"prefix": "other/", "per": "day"}):
            with pytest.raises(WorkflowFailureError) as failed:
                await execute(bad)
            assert failed.value.cause.type == "invalid"
        assert await execute({"prefix": "acme/", "cost_budget": None}) == []
