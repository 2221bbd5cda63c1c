"""The bytes that a turn stores."""

import sqlite3
from contextlib import closing
from pathlib import Path

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from threadgoal import Thread

from .dbos_peer import dbos_peer
from .peers import graph, graph_turns, run_peer, temporal_peers
from .rig import Rig, row
from .workload import Tool, make_agent, reader, work

TURNS = 20


def _stored(*files: Path) -> int:
    """Pages in use, wherever they are at the moment: in the file or in its log."""
    total = 0
    for file in files:
        with closing(sqlite3.connect(file)) as database:
            sizes = "SELECT (page_count - freelist_count) * page_size FROM "
            sizes += "pragma_page_count, pragma_freelist_count, pragma_page_size"
            total += database.execute(sizes).fetchone()[0]
    return total


async def _ours(rig: Rig, tool: Tool) -> tuple[float, Thread]:
    """Bytes per turn in the journal and the server's database together."""
    stores = (rig.server.folder / "temporal.db", rig.server.root / "journal/journal.db")
    async with rig.worker(make_agent(tool=tool)):
        await rig.run_goal(1)
        before, thread = _stored(*stores), await rig.run_goal(TURNS)
        return (_stored(*stores) - before) / TURNS, thread


async def _dbos(file: Path, tool: Tool) -> float:
    with dbos_peer(file, tool) as durable_turns:
        await durable_turns(1)
        before = _stored(file)
        await durable_turns(TURNS)
        return (_stored(file) - before) / TURNS


async def storage(rig: Rig) -> None:
    """Bytes per turn, over 20 turns."""
    root, (stored, thread) = rig.server.root, await _ours(rig, work)
    async with temporal_peers(rig) as peers:
        handles = [rig.client.get_workflow_handle(f"thread:{thread.id}")]
        handles.append(await run_peer(peers, "DurableTurns", TURNS, 0.0))
    ours, peer = [(await h.describe()).raw_info.history_size_bytes / TURNS for h in handles]
    row("Temporal history", f"{ours / 1e3:.1f} KB, peer {peer / 1e3:,.0f} KB: {peer / ours:.0f}x")
    async with AsyncSqliteSaver.from_conn_string(str(root / "graph.db")) as saver:
        await graph_turns(graph(saver), TURNS)
    peer = _stored(root / "graph.db") / TURNS
    row(
        "All stores", f"{stored / 1e3:.0f} KB, LangGraph {peer / 1e3:,.0f} KB: {peer / stored:.0f}x"
    )


async def sources(rig: Rig) -> None:
    """Bytes per turn in all stores, over 20 turns, with real source files as tool output."""
    for label, most in {"Whole files": None, "The first 2 KB of each": 2048}.items():
        ours, _ = await _ours(rig, reader(most))
        peer = await _dbos(rig.server.root / f"dbos-{most}.db", reader(most))
        row(label, f"{ours / 1e3:.0f} KB, DBOS {peer / 1e3:.0f} KB: {ours / peer:.0%}")
