"""The cost of a turn."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from threadgoal import Turn, TurnResult

from .peers import graph, graph_turns, run_peer, temporal_peers
from .rig import Job, Rig, medians, row
from .workload import STEPS, empty_turn, make_agent, plain_turns


def _times(job: Job, count: int) -> Job:
    return lambda: asyncio.gather(*(job() for _ in range(count)))


async def instant(rig: Rig) -> None:
    """Time per turn with an instant model."""
    agent = make_agent()
    async with rig.worker(agent), temporal_peers(rig) as peers:
        for turns, goals in ((2, 1), (5, 1), (20, 1), (5, 10)):
            sides = (
                partial(rig.run_goal, turns),
                partial(run_peer, peers, "DurableTurns", turns, 0.0),
                partial(plain_turns, agent, turns),
            )
            times = await medians(*(_times(side, goals) for side in sides))
            ours, peer, plain = (time / turns / goals for time in times)
            if turns > 2:  # the first round only warms both sides up
                result = (
                    f"{ours:.0f} ms, peer {peer:.0f} ms: {peer / ours:.1f}x. Plain {plain:.0f} ms"
                )
                row(f"{turns} turns, {goals} at once", result)
        async with AsyncSqliteSaver.from_conn_string(str(rig.server.root / "graph.db")) as saver:
            times = await medians(
                partial(rig.run_goal, 20),
                partial(plain_turns, agent, 20),
                partial(graph_turns, graph(saver), 20),
                partial(graph_turns, graph(), 20),
            )
    ours, plain, saved, unsaved = (time / 20 for time in times)
    row("Added by durability, 20 turns: ours", f"{ours - plain:.0f} ms, {ours:.0f} ms in all")
    row(
        "Added by durability, 20 turns: LangGraph",
        f"{saved - unsaved:.0f} ms, {saved:.0f} ms in all",
    )


async def slow_model(rig: Rig) -> None:
    """Time added to each step of the plain agent, with a model that takes 300 ms."""
    agent, turns = make_agent(0.3), 5
    async with rig.worker(agent), temporal_peers(rig) as peers:
        await asyncio.gather(rig.run_goal(1), run_peer(peers, "DurableTurns", 1, 0.3))
        *durable, plain = await medians(
            partial(rig.run_goal, turns),
            partial(run_peer, peers, "DurableTurns", turns, 0.3),
            partial(plain_turns, agent, turns),
            repeats=3,
        )
    ours, peer = ((time - plain) / turns / STEPS for time in durable)
    row("5 turns", f"{ours:.1f} ms, peer {peer:.1f} ms: {peer / ours:.1f}x")


def _stored(*files: Path) -> int:
    """Pages in use, wherever they are at the moment: in the file or in its log."""
    total = 0
    for file in files:
        with closing(sqlite3.connect(file)) as database:
            sizes = "SELECT (page_count - freelist_count) * page_size FROM "
            sizes += "pragma_page_count, pragma_freelist_count, pragma_page_size"
            total += database.execute(sizes).fetchone()[0]
    return total


async def storage(rig: Rig) -> None:
    """Bytes per turn, over 20 turns."""
    root, turns = rig.server.root, 20
    stores = (root / "server/temporal.db", root / "journal/journal.db")
    async with rig.worker(make_agent()):
        await rig.run_goal(1)
        before, thread = _stored(*stores), await rig.run_goal(turns)
        stored = (_stored(*stores) - before) / turns
    async with temporal_peers(rig) as peers:
        handles = [rig.client.get_workflow_handle(f"thread:{thread.id}")]
        handles.append(await run_peer(peers, "DurableTurns", turns, 0.0))
    ours, peer = [(await h.describe()).raw_info.history_size_bytes / turns for h in handles]
    row("Temporal history", f"{ours / 1e3:.1f} KB, peer {peer / 1e3:,.0f} KB: {peer / ours:.0f}x")
    async with AsyncSqliteSaver.from_conn_string(str(root / "graph.db")) as saver:
        await graph_turns(graph(saver), turns)
    peer = _stored(root / "graph.db") / turns
    row(
        "All stores", f"{stored / 1e3:.0f} KB, LangGraph {peer / 1e3:,.0f} KB: {peer / stored:.0f}x"
    )


async def empty(rig: Rig) -> None:
    """Empty turns a second, beside a bare activity loop."""
    last_turn: dict[str, asyncio.Event] = {}

    async def agent(turn: Turn) -> TurnResult:
        if turn.thread_id in last_turn and turn.goal.turns_used == turn.goal.max_turns - 1:
            last_turn[turn.thread_id].set()
        return await empty_turn(turn)

    async def unwatched(turns: int) -> None:
        """As with the bare loop, no client reads the history while it runs."""
        thread = rig.thread()
        last_turn[thread.id] = asyncio.Event()
        await thread.set_goal("Work through the backlog", max_turns=turns)
        await last_turn[thread.id].wait()
        while not (await thread.goal()).stopped:
            pass

    async with rig.worker(agent), temporal_peers(rig) as peers:
        for turns, goals in ((200, 1), (50, 20)):
            times = await medians(
                _times(partial(unwatched, turns), goals),
                _times(partial(rig.run_goal, turns), goals),
                _times(partial(run_peer, peers, "BareLoop", turns), goals),
            )
            *ours, bare = (turns * goals * 1000 / time for time in times)
            for how, rate in zip(("", ", under wait()"), ours, strict=True):
                row(f"{goals} at once{how}", f"{rate:.0f}, bare {bare:.0f}: {rate / bare:.0%}")
