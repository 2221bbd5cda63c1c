"""Shared budgets across connections and processes, on SQLite and on a real PostgreSQL."""

import asyncio
import random
import uuid
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tests.support.agents import busy
from tests.support.harness import cli, state_when, until
from tests.support.model_server import Say
from tests.turn.test_recovery import worker
from threadgoal import Entry, Goals
from threadgoal.journal import Journal, schema
from threadgoal.journal.ledger import Reservation
from threadgoal.protocol import BudgetChange
from threadgoal.rules.usage import Usage

NOW = datetime(2030, 12, 31, 12, tzinfo=UTC)
LATER = NOW + timedelta(minutes=10)
WANTED = Reservation(Usage(tokens=100), True, LATER)


async def reserve(journal, name, thread_id):
    intent = (Entry(kind="request", seq=1), WANTED)
    return await journal.record(name, [], intent, thread_id=thread_id, now=NOW)


async def respond(journal, name, thread_id, tokens):
    entries = [Entry(kind="response", seq=2, ref="1", usage=Usage(tokens=tokens))]
    return await journal.record(name, entries, None, thread_id=thread_id, now=NOW)


async def race(location):
    """Twenty requests on four connections ask two nested budgets, which have room for five."""
    journals, prefix = [Journal(location) for _ in range(4)], uuid.uuid4().hex
    ledger, thread_id = journals[0].ledger, f"{prefix}/a/thread"
    for journal in journals:  # each is open before there is a budget
        await journal.has("none")
    await ledger.change(BudgetChange(prefix=prefix, token_budget=550, per="month"), NOW)
    await ledger.change(BudgetChange(prefix=f"{prefix}/a", token_budget=10_000), NOW)

    async def standing(now):
        return [(b.tokens_used, b.tokens_reserved) for b in await ledger.under(prefix, now)]

    names = [f"{prefix}-{number}" for number in range(20)]
    asked = (reserve(journals[n % 4], name, thread_id) for n, name in enumerate(names))
    answers = dict(zip(names, await asyncio.gather(*asked), strict=True))
    admitted = [name for name in names if answers[name].admitted]
    assert len(admitted) == 5 and await standing(NOW) == [(0, 500)] * 2
    assert [name for name in names if await journals[0].has(name)] == admitted

    # A response is charged once, and what is never answered counts at its most in the end.
    assert await respond(journals[1], admitted[0], thread_id, 70)
    assert not await respond(journals[2], admitted[0], thread_id, 70)
    assert await standing(NOW) == [(70, 400)] * 2
    assert await standing(LATER) == [(70 + 4 * 100, 0)] * 2
    assert await respond(journals[1], admitted[1], thread_id, 50)
    assert await standing(LATER) == [(120 + 3 * 100, 0)] * 2
    assert await standing(NOW + timedelta(hours=12)) == [(0, 0), (420, 0)]
    for journal in journals:
        await journal.close()


async def test_reservations_never_pass_the_budget_and_none_lasts_for_good(location):
    await race(location)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
async def test_reservations_hold_whatever_isolation_the_server_defaults_to(postgres, level):
    name = level.replace(" ", "_")
    with psycopg.connect(postgres.url, autocommit=True) as owner:
        owner.execute(f"CREATE DATABASE postgres_{name}")
        owner.execute(
            f"ALTER DATABASE postgres_{name} SET default_transaction_isolation = '{level}'"
        )
    await race(f"{postgres.url}_{name}")


@pytest.mark.slow
async def test_shared_budgets_work_through_pgbouncer(pgbouncer):
    await race(pgbouncer)


@pytest.mark.slow
async def test_a_role_from_an_earlier_release_is_told_what_to_do_and_gets_the_new_tables(
    goals, serve, thread, postgres
):
    url = f"{postgres.url}_older"
    with psycopg.connect(postgres.url, autocommit=True) as owner:
        owner.execute("CREATE DATABASE postgres_older")
    limited = url.replace("threadgoal:", "limited:")
    app = Goals(goals.client, journal=limited)
    with psycopg.connect(url) as connection:
        connection.execute(schema.ENTRIES.partition(";")[0])
        connection.execute("CREATE ROLE limited LOGIN")
        connection.execute("GRANT SELECT, INSERT, DELETE ON threadgoal_entries_v1 TO limited")

    async with serve(busy, journal=limited):
        await thread.set_goal("Ship it", max_turns=2)
        assert "run threadgoal budget once" in (await thread.wait()).halt.detail
        assert (await cli("budget", env={"THREADGOAL_JOURNAL": url})).code == 0
        await app.set_budget("", token_budget=10)
        await thread.resume()
        assert (await thread.wait()).phase == "budget_limited"
        assert (await app.set_budget("", token_budget=5)).tokens_used == 10
        assert [row.tokens for row in await app.usage()] == [10]

        with psycopg.connect(url) as connection:
            connection.execute("REVOKE ALL ON threadgoal_budgets_v1 FROM limited")
        await thread.resume()
        state = await state_when(thread, lambda s: s.goal.phase == "error")
        assert "permission denied for table threadgoal_budgets_v1" in state.goal.halt.detail
    await app.journal.close()


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_fifty_goals_on_three_dying_workers_keep_to_one_budget(
    goals, scripted, tmp_path, location
):
    def step(request):
        calls = [("work", {"step": uuid.uuid4().hex})]
        return Say("word " * rng.choice([5, 100, 1000]), calls, delay=rng.random() * 0.4)

    rng, budget, prefix = random.Random(3), 1_500_000, f"{goals.task_queue}/"
    model = scripted(step)
    goals = Goals(goals.client, task_queue=goals.task_queue, journal=location)
    threads = [goals.thread(f"{prefix}{number}") for number in range(50)]
    await goals.set_budget(prefix, token_budget=budget)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(goals.journal.close)

        async def start_worker():
            process = worker(model, goals.task_queue, tmp_path, THREADGOAL_JOURNAL=str(location))
            return await stack.enter_async_context(process)

        workers = [await start_worker() for _ in range(3)]
        await until(lambda: (tmp_path / "worker.log").read_text().count("Running") == 3, 60)
        await asyncio.gather(*(thread.set_goal("Ship it") for thread in threads))
        for share in (0.15, 0.35, 0.55):
            await until(lambda share=share: model.bill > share * budget, 90)
            workers.pop(0).kill()
            workers.append(await start_worker())
        states = [
            await state_when(thread, lambda s: s.goal.stopped and not s.turn, 120)
            for thread in threads
        ]
        (shared,) = await goals.budgets(prefix)
    cut_off = sum(state.goal.usage.estimated_tokens for state in states)
    print(f"{model.bill / budget:.2%} billed in {len(model.requests)} requests, {cut_off} cut off")
    assert {state.goal.phase for state in states} == {"budget_limited"}
    # A request that a kill cuts off is charged at its cap, which is more than its bill.
    assert model.bill <= shared.tokens_used <= min(1.01 * budget, model.bill + cut_off)
    assert shared.tokens_used >= 0.9 * budget
    assert shared.tokens_used == sum(state.goal.tokens_used for state in states)
    assert cut_off and shared.tokens_reserved == 0
