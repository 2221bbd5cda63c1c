"""Steering a whole list from the terminal."""

import asyncio

from tests.support.agents import finisher
from tests.support.harness import cli, until
from threadgoal import Goals
from threadgoal.cli.see.watch import LOOK_EVERY, listed, watch_many
from threadgoal.cli.session import Session


async def test_a_resumed_list_goes_on_in_its_order_with_begun_goals_first(goals, serve):
    began, prefix = [], f"{goals.task_queue}/"

    async def holder(turn):
        began.append(turn.goal.objective)
        await asyncio.Event().wait()

    names = {prefix + letter: letter for letter in "fedcba"}  # not the order of the alphabet
    night = goals.goal_list(prefix)
    async with serve(holder), Session() as session:
        await night.set([{"thread": k, "objective": v} for k, v in names.items()], parallel=2)
        await until(lambda: len(began) == 2)
        await night.pause()
        for name in names:
            await goals.thread(name).pause()
        await anext(v async for v in night.watch() if {r.phase for r in v.goals} == {"paused"})
        await night.set([{"thread": name} for name in names], parallel=1)
        await listed(session, prefix, names)
        ran = await cli("resume", "--prefix", prefix)
        await until(lambda: len(began) == 3)
    assert began[2:] == ["f"]
    assert ran.out.splitlines()[:3] == [
        f"{prefix}f: working.",
        f"{prefix}e: resumed. It waits for a place.",
        f"{prefix}d: waiting. It is queued.",
    ]


async def test_a_list_is_run_and_watched_though_the_servers_index_omits_it(
    goals, serve, monkeypatch, capsys
):
    name, looks, go = f"{goals.task_queue}/", [], asyncio.Event()

    async def held(turn):
        await go.wait()
        return await finisher(turn)

    async def nothing(*args, **filters):
        looks.append(filters)
        for row in ():
            yield row

    monkeypatch.setattr(Goals, "threads", nothing)
    async with serve(held), Session() as session:
        await (night := goals.goal_list(name)).set(["A", "B", "C"])
        await anext(view async for view in night.watch() if view.settled)
        watching = asyncio.create_task(watch_many(session, name))
        await until(lambda: "working" in capsys.readouterr().out)
        await asyncio.sleep(3 * LOOK_EVERY)
        assert len(looks) == 1
        go.set()
        assert await watching == 0
    assert "3 complete" in capsys.readouterr().out


async def test_a_plus_adds_to_the_total_budget(server, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "tonight.md").write_text("- Fix A\n- Fix B\n")
    agent = """threadgoal tool goal_complete '{"evidence": "done"}'; threadgoal usage --cost 1"""
    run = ("run", "--each", "tonight.md", "--exec", agent, "--total-budget")
    assert "no cost budget to add to" in (await cli(*run, "+1usd", cwd=project)).err
    first = await cli(*run, "1usd", cwd=project)
    assert "1 complete" in first.out and first.out.count("--cost-budget +1usd") == 1, first
    second = await cli(*run, "+1usd", cwd=project)
    assert "2 complete" in second.out and "threadgoal budget" not in second.out, second


async def test_watch_ends_when_the_thread_before_a_goal_is_deleted(goals, serve):
    prefix = f"{goals.task_queue}/"
    first, second = goals.thread(f"{prefix}a"), goals.thread(f"{prefix}b")
    async with serve(finisher), Session() as session:
        await first.set_goal("First", queued=True)
        await second.set_goal("Second", after=[first.id])
        await first.delete()
        await listed(session, prefix, [second.id])
        for which in (("--prefix", prefix), ("--thread", second.id)):
            ran = await cli("watch", *which)
            assert ran.code == 4 and f"amend --thread {second.id} --after none" in ran.out, ran
        await cli("amend", "--thread", second.id, "--after", "none")
        assert (await second.wait()).phase == "complete"
