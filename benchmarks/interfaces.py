"""Every other feature, through each interface, small and large."""

import itertools
import os
import random
import string
import uuid
from functools import partial

from mcp import Client as McpClient
from mcp import StdioServerParameters

from tests.support.harness import THREADGOAL, cli
from threadgoal import Thread, Turn, TurnResult
from threadgoal.agents.pydantic import PydanticAgent

from .peers import temporal_peers
from .rig import Rig, medians, row, timed
from .workload import empty_turn, make_agent


def _words(length: int) -> str:
    """New text on every run, so that nothing can be tuned to it."""
    return "".join(random.choices(string.ascii_lowercase + "     é語", k=length)).strip() + "."


def _todos(count: int) -> list[str]:
    return [_words(100) for _ in range(count)]


async def _ok(*args: str, **options: object) -> None:
    ran = await cli(*args, **options)
    assert ran.code == 0, ran.err


async def control(rig: Rig) -> None:
    """A write with its receipt, and a query, beside a bare workflow's signal and query."""
    async with rig.worker(), temporal_peers(rig) as peers:
        bare = await peers.start_workflow("BareValue", id=uuid.uuid4().hex, task_queue="peers")
        thread, numbers = rig.thread(), itertools.count()

        async def bare_write() -> None:
            await bare.signal("put", {"objective": f"Goal {next(numbers)}"})
            await bare.query("get")

        times = await medians(
            lambda: thread.set_goal(f"Goal {next(numbers)}", drive="scheduled"),
            bare_write,
            thread.goal,
            partial(bare.query, "get"),
            repeats=200,
        )
    for label, ours, raw in (("set_goal, a new objective", *times[:2]), ("goal", *times[2:])):
        row(label, f"{ours:.1f} ms, bare {raw:.1f} ms: {ours / raw:.2f}x")


async def large_inputs(rig: Rig) -> None:
    """Milliseconds at the usual size, and at ten times that."""

    async def answer(turn: Turn) -> TurnResult:
        return TurnResult(reply=turn.messages[0].text)

    async def raw(name: str, payload: object, to: Thread | None = None) -> None:
        handle = rig.client.get_workflow_handle(f"thread:{(to or thread).id}")
        await handle.signal(name, payload)
        await handle.query("receipt", "none")

    async def over_mcp(items: list[str]) -> None:
        assert not (await tools.call_tool("todo", {"todos": items})).is_error

    thread, on = rig.goals.thread("large"), ("--thread", "large")
    later, earlier = rig.goals.thread("later"), [f"earlier-{n}" for n in range(20)]
    server = StdioServerParameters(command=THREADGOAL, args=["mcp", *on], env=dict(os.environ))
    checklist = lambda n: "".join(f"- {item}\n" for item in _todos(n)).encode()  # noqa: E731
    features = {
        "50 todos, MCP": lambda n: over_mcp(_todos(50 * n)),
        "50 todos, Python": lambda n: thread.set_todos(_todos(50 * n)),
        "50 todos, raw signal": lambda n: raw("set_todos", _todos(50 * n)),
        "50 todos, command": lambda n: _ok("todos", "set", *on, stdin=checklist(50 * n)),
        "2 KB objective, Python": lambda n: thread.amend(_words(2000 * n)),
        "2 KB objective, raw signal": lambda n: raw("amend", _words(2000 * n)),
        "2 KB objective, command": lambda n: _ok("amend", _words(2000 * n), *on),
        "300 byte notice, Python": lambda n: thread.notice(_words(300 * n)),
        "300 byte notice, raw signal": lambda n: raw("notice", _words(300 * n)),
        "after 2 threads, Python": lambda n: later.amend(after=earlier[: 2 * n]),
        "after 2 threads, raw signal": lambda n: raw("amend", {"after": earlier[: 2 * n]}, later),
        "after 2 threads, command": lambda n: _ok(
            "amend", "--thread", later.id, *(f"--after={name}" for name in earlier[: 2 * n])
        ),
        "list 20 shared budgets, Python": lambda n: rig.goals.budgets(f"{n}/"),
        "list 20 shared budgets, command": lambda n: _ok("budget", f"{n}/"),
        "8 KB message and reply, Python": lambda n: thread.say(_words(8000 * n)),
        "8 KB message and reply, command": lambda n: _ok("say", _words(8000 * n), *on),
    }
    async with rig.worker(answer):
        for name in (thread.id, later.id, *earlier):
            await rig.goals.thread(name).set_goal("Wait", drive="scheduled")
        for prefix in (f"{n}/{each}" for n in (1, 10) for each in range(20 * n)):
            await rig.goals.set_budget(prefix, cost_budget=1)
        async with McpClient(server) as tools:
            for label, feature in features.items():
                small, large = await medians(partial(feature, 1), partial(feature, 10), repeats=7)
                row(label, f"{small:.0f}, {large:.0f}")
        row("state, after all of that", f"{(await medians(thread.state, repeats=7))[0]:.0f}")


async def commands(rig: Rig) -> None:
    """Whole commands, start-up included."""
    async with rig.worker(empty_turn):
        thread = await rig.run_goal(100)
        await thread.amend(drive="scheduled")
        for args in (["--help"], ["server"], ["list"], ["tick"]):
            row(args[0], f"{(await medians(partial(_ok, *args)))[0]:,.0f} ms")
        for name in ("status", "log", "pause", "resume"):
            row(name, f"{(await medians(partial(_ok, name, thread.id)))[0]:,.0f} ms")
        row("delete", f"{await timed(partial(_ok, 'delete', thread.id, '--yes')):,.0f} ms")
    row("demo, of which 2.3 s is scripted delay", f"{await timed(partial(_ok, 'demo')):,.0f} ms")


async def cold_start(rig: Rig) -> None:
    """A new worker that meets a long history, or a large journal."""
    for turns in (30, 300):
        async with rig.worker(empty_turn):
            thread = await rig.run_goal(turns)
        events = (
            await rig.client.get_workflow_handle(f"thread:{thread.id}").describe()
        ).history_length
        async with rig.worker(empty_turn):
            row(f"First query, replaying {events:,} events", f"{await timed(thread.goal):.0f} ms")

    async def bulk() -> str:
        return _words(1000) * 100

    for megabytes in (5, 50):

        async def fill(turn: Turn, calls: int = megabytes * 9) -> TurnResult:
            for _ in range(calls):
                await turn.tool("bulk", {}, bulk)
            return TurnResult()

        thread, compacting = rig.thread(), PydanticAgent(make_agent(), compact_at=5000)
        async with rig.worker(fill):
            await thread.say("Fill the journal.")
        async with rig.worker(compacting):
            whole = await timed(partial(thread.say, "Carry on."))
            await thread.say("Carry on.")
            await thread.say("Carry on.")
        async with rig.worker(make_agent()):
            compacted = await timed(partial(thread.say, "Carry on."))
        row(
            f"First turn, {megabytes} MB journal",
            f"{whole:.0f} ms, once compacted {compacted:.0f} ms",
        )
        row(
            f"log --full, {megabytes} MB journal",
            f"{await timed(partial(_ok, 'log', thread.id, '--full')):,.0f} ms",
        )
