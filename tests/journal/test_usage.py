"""The usage ledger."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
from pydantic import ValidationError
from pydantic_ai import Agent, RunContext

from tests.support.agents import DONE, finisher, working
from tests.support.model_server import Fail, call
from threadgoal import Entry, GoalPlugin, Price, Refused, Settings
from threadgoal.journal import Journal
from threadgoal.rules.reported import Reported
from threadgoal.rules.usage import Usage
from threadgoal.testing import SimulatedThread


async def test_the_ledger_equals_the_bill_and_outlives_deletion(app, serve, scripted, url):
    model, acme = scripted(Fail(503), call("work"), DONE, "Done.", "Hello."), f"{app.task_queue}/"
    job, chat, other = map(app.thread, (f"{acme}job", f"{acme}chat", f"{app.task_queue}x/job"))
    async with serve(working(model.anthropic()), journal=url):
        await job.set_goal("Ship it")
        goal = await job.wait()
        await chat.say("Hi")
        bill = model.bill
        await other.say("Hi")
    before = await app.usage(acme)
    assert [row.thread_id for row in before] == [chat.id, job.id]
    assert (before[1].tokens, before[1].cost) == (goal.tokens_used, goal.cost_used)
    await app.delete(prefix=acme)
    assert await app.usage(acme) == before
    [row] = await app.usage(acme, by=["model", "day"], since=datetime.now(UTC) - timedelta(hours=1))
    assert (row.model, row.tokens, row.requests) == ("claude-sonnet-4-6", bill, 4)
    fresh, cached = row.input_tokens - row.cached_tokens, row.cached_tokens
    assert row.cost == pytest.approx((3 * fresh + 0.3 * cached + 15 * row.output_tokens) / 1e6)


async def test_any_span_of_time_adds_up_to_its_requests(location):
    journal, rng, start = Journal(location), random.Random(1), datetime(2030, 1, 1, tzinfo=UTC)
    times = [start + timedelta(hours=rng.randrange(24 * 9)) for _ in range(150)]
    for seq, at in enumerate(times, 1):
        entry = Entry(kind="response", seq=seq, at=at, usage=Usage(tokens=seq, cost=0.25))
        assert await journal.record("spans", [entry], None, thread_id="5%_/a", now=at)
    assert not await journal.record("spans", [entry], None, thread_id="5%_/a", now=at)
    for _ in range(100):
        since, until = sorted(
            t.astimezone(timezone(timedelta(hours=9))) for t in rng.sample(times, 2)
        )
        inside = [seq for seq, at in enumerate(times, 1) if since <= at < until]
        [row] = await journal.usage.read("5%_/", since, until, ())
        assert (row.tokens, row.cost) == (sum(inside), len(inside) / 4)
    days = await journal.usage.read("5%", date(2030, 1, 2), date(2030, 1, 4), "day")
    assert [row.day for row in days] == [date(2030, 1, 2), date(2030, 1, 3)]
    assert await journal.usage.read("5__", None, None, "thread") == []
    await journal.close()


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"by": "week"}, "not 'week'"),
        ({"since": datetime(2030, 1, 1)}, "no time zone"),
        ({"since": "May"}, "dates or datetimes"),
        ({"since": date(2030, 1, 2), "until": date(2030, 1, 1)}, "later than"),
    ],
)
async def test_a_bad_question_is_refused(goals, asked, cause):
    with pytest.raises(Refused, match=cause):
        await goals.usage("", **asked)


async def test_what_an_app_reports_is_billed_once_and_outlives_deletion(app, serve, url):
    thread = app.thread(f"{app.task_queue}/own")
    async with serve(finisher, journal=url):
        await thread.set_goal("Ship it", drive="external")
        for once in ("a", "b", "a", "c"):
            await thread.post("account_usage", tokens=100, cost=0.5, made_progress=True, id=once)
        await thread.delete()
    assert [(row.tokens, row.cost) for row in await app.usage(thread.id)] == [(300, 1.5)]


async def test_reports_that_pile_up_or_are_recorded_twice_count_once(location):
    reports, journal, now = Reported(), Journal(location), datetime.now(UTC)
    for _ in range(500):
        reports.add(Usage(tokens=1), now)
    assert len(reports.waiting) == 100
    while (oldest := reports.oldest()).waiting:
        for _ in range(2):
            await journal.usage.add(name := f"piled {now}", oldest)
        reports.forget(oldest)
    for since in (None, now):
        assert [row.tokens for row in await journal.usage.read(name, since, None, ())] == [500]
    await journal.close()


async def test_a_simulated_thread_has_a_ledger_by_its_own_clock():
    thread = SimulatedThread()
    async with thread.worker(GoalPlugin(finisher)):
        for objective in ("One", "Two"):
            await thread.set_goal(objective)
            await thread.account_usage(tokens=5)
            await thread.advance(86_400)
        await thread.delete()
    assert [(row.tokens, row.cost) for row in await thread.usage(by="day")] == [(15, 0.25)] * 2


@pytest.mark.in_memory
async def test_a_workers_own_price_bills_a_model_and_holds_a_cost_budget(thread, serve, scripted):
    model, settings = scripted(call("work")), Settings(prices={"scripted": Price(100, 200)})
    async with serve(working(model.openai()), settings=settings):
        await thread.set_goal("Ship it", cost_budget=1)
        goal = await thread.wait()
    [row] = await thread.usage(by="model")
    assert (goal.phase, row.model, row.tokens) == ("budget_limited", "scripted", model.bill)
    assert row.cost == pytest.approx((100 * row.input_tokens + 200 * row.output_tokens) / 1e6)
    assert 0.5 < row.cost == goal.cost_used <= 1
    with pytest.raises(ValidationError, match="zero or more"):
        Settings(prices={"scripted": Price(-1, 1)})


async def test_a_delegate_is_in_the_ledger_under_its_own_model(goals, thread, serve, scripted):
    own, other = scripted(call("ask"), call("ask"), "Mine."), scripted("word " * 100)

    async def ask(ctx: RunContext) -> str:
        return (await Agent(other.openai("gpt-4o-mini")).run("Help.", usage=ctx.usage)).output

    async with serve(Agent(own.openai("gpt-4o"), tools=[ask])):
        await thread.say("Hi")
    rows = await goals.usage(thread.id, by="model")
    assert [(r.model, r.input_tokens + r.output_tokens, r.requests) for r in rows] == [
        ("gpt-4o", own.bill, 3),
        ("gpt-4o-mini", other.bill, 2),
    ]
    listed = (0.15 * rows[1].input_tokens + 0.6 * rows[1].output_tokens) / 1e6
    assert rows[1].cost == pytest.approx(listed)
