"""`run --each`: one goal for each item of a list. Running it again picks the list up."""

import asyncio
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...client.goals import Goals
from ...errors import Refused
from ...rules import commands
from ...rules.text import counted
from ..amounts import NONE, More
from ..inputs import added_up, goal_fields, read
from ..locks import alone, is_in_background
from ..names import RUN_QUEUE, slug
from ..options import AgentOptions, RunOptions, Terms
from ..see import report, report_views
from ..see.watch import Narrator, Rows, goes_on, listed, look, watch_many, worst_code
from ..session import Session
from ..terminal import tell, warn
from . import background
from .attend import interrupt
from .goal_list import objectives
from .runner import Runner, is_at_work
from .saved import ListItem, Saved
from .takeover import take_over
from .worker import first_of, stop_signal


async def run_list(name: str | None, terms: Terms, options: AgentOptions, how: RunOptions) -> int:
    fields = goal_fields(terms, "amend")
    if fields.keys() & {"objective", "after"}:
        raise Refused("invalid", "A list has its objectives and its order. Give only limits.")
    prefix, wanted = _prefix(name, how.each), None
    if how.each:
        wanted = {prefix + slug(text, text): text for text in objectives(read(how.each))}
        for thread_id, objective in wanted.items():  # so that a mistake leaves nothing half done
            commands.parse("set_goal", {"objective": objective})
            commands.thread_name(thread_id)
    async with Session() as session:
        with alone(prefix):
            detached = is_in_background(prefix)
            await _enqueue(session, prefix, wanted, fields, options, how)
            if not (detached or how.detach):
                return await _attend(session, prefix)
            background.start(prefix)
        return 0 if how.detach else await watch_many(session, prefix)


def _prefix(name: str | None, file: Path | None) -> str:
    if name is None:
        assert file
        name = slug(file.stem, f"{Path.cwd().resolve()}\0{file.resolve()}")
    return commands.thread_name(name).removesuffix("/") + "/"


async def _enqueue(
    session: Session,
    prefix: str,
    wanted: dict[str, str] | None,
    fields: dict[str, Any],
    options: AgentOptions,
    how: RunOptions,
) -> None:
    """Make the goals in Temporal agree with the list. Without a list, take them as they are."""
    queue, rows = RUN_QUEUE + prefix, await look(session, prefix)
    if foreign := [name for name, row in rows.items() if row.task_queue != queue]:
        cause = f"Thread {foreign[0]} starts with {prefix} but is not of this list."
        raise Refused("not_allowed", f"{cause} Use another --thread.")
    saved = {name: setup for name in rows if (setup := Saved.load(name)) and setup.item}
    if wanted is None:
        if not saved:
            raise Refused("no_goal", f"There is no list {prefix} to pick up. Give one with --each.")
        wanted = dict.fromkeys(sorted(saved, key=lambda name: _item(saved[name]).position), "")
    unfinished = [name for name, row in rows.items() if row.phase != "complete"]
    if not (unfinished or wanted.keys() - rows.keys()):
        return tell("Every goal of this list is complete.")

    before = next((saved[name] for name in unfinished if name in saved), None)
    setup = await Saved.given(options, how, before)
    setup.plugin()  # so that a missing key or program is an error here, and not in each goal
    was = _item(before) if before else ListItem()
    item = _settings(was, fields, how, setup.worktree)
    if wanted.keys() - rows.keys():
        added_up(fields, None)
    await background.end_if_outdated(prefix)
    await take_over(session.client, unfinished, queue)
    await session.stand_by(queue, anywhere=True)
    if how.total_budget and (how.total_budget != was.total_budget or not before):
        total = None if how.total_budget == NONE else how.total_budget
        await session.goals.set_budget(prefix, cost_budget=total)

    goals, earlier = Goals(session.client, task_queue=queue), None
    for name in (name for name in unfinished if name not in wanted):
        await goals.thread(name).clear()
        warn(f"{name} is no longer on the list, so its goal is cleared.")
    # A limit that was amended since stays, unless this command gives another than last time.
    changed = {k: v for k, v in fields.items() if isinstance(v, More) or was.terms.get(k, ()) != v}
    for position, (name, objective) in enumerate(wanted.items()):
        thread, row = goals.thread(name), rows.get(name)
        after = [earlier] if item.in_order and earlier else None
        earlier = name
        if row and row.phase == "complete":
            continue
        if not row or row.queued:
            await setup.plan_worktree(name, after[0] if after else None)
        if not row:
            goal = await thread.set_goal(objective, queued=True, after=after, **item.terms)
        else:
            order = {"after": after} if row.queued else {}
            goal = await thread.amend(**added_up(changed, await thread.goal()), **order)
        if row and name in saved and not Saved.of(goal):
            continue  # someone has set another goal there, which these options were not chosen for
        replace(setup, item=replace(item, position=position)).save(goal)
        if goal.phase in ("paused", "error"):
            await thread.resume()
    await listed(session, prefix, wanted)
    left = sum(name in unfinished or name not in rows for name in wanted)
    tell(f"{counted(left, 'goal')} to do, as the threads under {prefix}")
    return None


def _item(setup: Saved) -> ListItem:
    return setup.item or ListItem()


def _settings(was: ListItem, fields: dict[str, Any], how: RunOptions, worktree: bool) -> ListItem:
    """What was given for the list, over what was saved."""
    item = ListItem(
        parallel=how.parallel or was.parallel,
        in_order=how.in_order or was.in_order,
        terms=was.terms | {k: v for k, v in fields.items() if not isinstance(v, More)},
        total_budget=None if how.total_budget == NONE else how.total_budget or was.total_budget,
    )
    if item.parallel > 1 and item.in_order:
        raise Refused("invalid", "Goals that run --in-order cannot also run in --parallel.")
    if item.parallel > 1 and not worktree:
        raise Refused("invalid", "Goals in --parallel need a folder each. Add --worktree.")
    return item


async def _attend(session: Session, prefix: str) -> int:
    """Run the goals in this terminal until none can go on."""
    runner, asked, code = Runner(session, prefix), stop_signal(), None
    async with runner.serving(stays=False):
        following = asyncio.create_task(_follow(runner))
        await first_of(following, asked)
        if following.done():
            await runner.notices_sent(following.result())
        else:
            following.cancel()
            code = 128 + asked.result()
            if asked.result() == signal.SIGINT:  # a shutdown is not the user's pause
                await _pause(session, await runner.look())
    await listed(session, prefix, await runner.look())
    rows = await runner.look()
    tell("")
    report_views.show(await report.of(session, rows.values()))
    return worst_code(rows.values()) if code is None else code


async def _follow(runner: Runner) -> Rows:
    narrator = Narrator()
    async for rows in runner.rounds():
        narrator.tell(rows)
        if not any(goes_on(row, rows) for row in rows.values()):
            break
    return rows


async def _pause(session: Session, rows: Rows) -> None:
    at_work = [session.goals.thread(name) for name, row in rows.items() if is_at_work(row)]
    await asyncio.gather(*map(interrupt, at_work))
