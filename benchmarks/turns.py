"""The cost of a turn."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

from dbos._dbos import _get_dbos_instance
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from threadgoal import Turn, TurnResult
from threadgoal.local.embedded import PRAGMAS

from .dbos_peer import dbos_peer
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


async def added(rig: Rig) -> None:
    """Time per turn that durability adds to each library's plain agent, with an instant model."""
    agent, root = make_agent(), rig.server.root
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(rig.worker(agent))
        saver = await stack.enter_async_context(
            AsyncSqliteSaver.from_conn_string(str(root / "graph.db"))
        )
        pairs = {  # each durable side, and then its plain agent
            "ours": (rig.run_goal, partial(plain_turns, agent)),
            "DBOS": (stack.enter_context(dbos_peer(root / "dbos.db")), partial(plain_turns, agent)),
            "LangGraph": (partial(graph_turns, graph(saver)), partial(graph_turns, graph())),
        }
        sides = [side for pair in pairs.values() for side in pair]
        await medians(*(partial(side, 2) for side in sides), repeats=1)  # to warm them up
        for turns, repeats in ((5, 11), (20, 5)):
            times = await medians(*(partial(side, turns) for side in sides), repeats=repeats)
            more = {}
            for name, durable, plain in zip(pairs, times[::2], times[1::2], strict=True):
                more[name] = (durable - plain) / turns
                row(f"{turns} turns: {name}", f"{more[name]:.0f} ms, of {durable / turns:.0f} ms")
            row(f"{turns} turns: ours as a share of DBOS's", f"{more['ours'] / more['DBOS']:.0%}")
        await _show_syncing(rig, saver)


async def _show_syncing(rig: Rig, saver: AsyncSqliteSaver) -> None:
    """Each side's own connection is asked, as `synchronous` is not kept in the file."""
    ask = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
    with _get_dbos_instance()._sys_db.engine.connect() as connection:
        settings = {"DBOS": connection.exec_driver_sql(ask).all()}
    settings["LangGraph"] = await saver.conn.execute_fetchall(ask)
    settings["our journal"] = await rig.goals.journal._database.execute(ask, ())
    await rig.goals.journal.close()
    for name, [(mode, level)] in settings.items():
        level = ("OFF", "NORMAL", "FULL", "EXTRA")[level]
        row(f"SQLite: {name}", f"journal_mode={mode}, synchronous={level}")
    row("SQLite: the server", ", ".join(PRAGMAS))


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
