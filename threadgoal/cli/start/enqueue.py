"""Making the goals in Temporal agree with a list. Doing it again after a crash does no harm."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...client.goals import Goals
from ...errors import Refused
from ...rules.goal_list import LIST_PREFIX, MOST_GOALS
from ...rules.text import counted
from ...workspace.worktree import Worktree, was_merged
from ..amounts import NONE, More
from ..inputs import added_up
from ..names import RUN_QUEUE
from ..options import AgentOptions, RunOptions
from ..see.watch import Rows, listed, look
from ..session import Session
from ..terminal import tell, warn
from . import background
from .list_item import Item
from .runner import start_list
from .saved import ListItem, Saved
from .takeover import take_over


@dataclass
class Asked:
    """What the command gave for a list."""

    prefix: str
    items: dict[str, Item] | None
    """By thread id. None if no file was given, and the goals are to stay as they are."""
    terms: dict[str, Any]
    options: AgentOptions
    how: RunOptions


async def enqueue(session: Session, asked: Asked) -> Callable[[], Awaitable[None]] | None:
    """Set the goals. The result starts their list, and is None if there is nothing to do."""
    prefix, queue = asked.prefix, RUN_QUEUE + asked.prefix
    rows = await look(session, prefix, asked.items or ())
    if foreign := [name for name, row in rows.items() if row.task_queue != queue]:
        cause = f"Thread {foreign[0]} starts with {prefix} but is not of this list."
        raise Refused("not_allowed", f"{cause} Use another --thread.")
    folders = {name: await session.folder(name) for name in (*rows, *(asked.items or ()))}
    saved = {name: setup for name in rows if (setup := Saved.load(folders[name])) and setup.item}
    items = asked.items or _as_saved(prefix, saved)
    items = {k: item for k, item in items.items() if k in rows or not was_merged(folders[k])}
    unfinished = [name for name, row in rows.items() if row.phase != "complete"]
    if not (unfinished or items.keys() - rows.keys()):
        return None
    if items.keys() - rows.keys():
        added_up(asked.terms, None)  # a new goal has no limit to add to

    if adds := isinstance(asked.how.total_budget, More):
        shared = next((b for b in await session.goals.budgets(prefix) if b.prefix == prefix), None)
        total = added_up({"cost_budget": asked.how.total_budget}, shared)["cost_budget"]
        asked = replace(asked, how=replace(asked.how, total_budget=total))
    before = _last_options(rows, saved)
    setup = await _options(asked, items, before, begun=bool(unfinished))
    was, now = _item(before), _item(setup)
    await background.end_if_outdated(await session.folder(prefix))
    await take_over(session.client, prefix, unfinished)
    await session.stand_by(queue, anywhere=True)
    if adds or now.total_budget != was.total_budget or asked.how.total_budget == NONE:
        await session.goals.set_budget(prefix, cost_budget=now.total_budget)
    goals = Goals(session.client, task_queue=queue)
    for name in (name for name in unfinished if name not in items):
        await goals.thread(name).clear()
        warn(f"{name} is no longer on the list, so its goal is cleared.")

    # A limit that was amended since stays, unless this command gives another than last time.
    given = asked.terms.items()
    changed = {k: v for k, v in given if isinstance(v, More) or was.terms.get(k, ()) != v}
    line = (
        _in_one_line(items, rows, saved, folders) if now.in_order and setup.worktree else [*items]
    )
    stopped = []
    for position, name in enumerate(line):
        thread, row = goals.thread(name), rows.get(name)
        if row and row.phase == "complete":
            if name in saved:
                _item(saved[name]).position = position
                saved[name].save(folders[name])
            continue
        item, before_it = items[name], line[:position] if now.in_order else []
        order: dict[str, Any] = {}
        if not row or row.queued or row.after:
            await setup.plan_worktree(
                folders[name], name, folders[before_it[-1]] if before_it else None
            )
            order = {"after": before_it[-1:] or None}
        terms = _terms_of(item.terms, now.terms)
        if row:
            edits = _edits(item, _item(saved.get(name)), changed, terms)
            goal = await thread.amend(**added_up(edits, await thread.goal()), **order)
        else:
            goal = await thread.set_goal(item.objective, queued=True, **terms, **order)
        if name in saved and not Saved.of(folders[name], goal):
            continue  # someone has set another goal there, which these options were not chosen for
        own = replace(
            now,
            position=position,
            check=item.check,
            own_terms=item.terms,
            allow_test_changes=item.allow_test_changes,
            objective=item.objective or None,
        )
        replace(setup, item=own).save(folders[name], goal)
        if goal.phase in ("paused", "error"):
            stopped.append(thread)
    wanted = [name for name in line if name in items][-MOST_GOALS:]
    await listed(session, prefix, items)
    left = sum(name in unfinished or name not in rows for name in items)
    tell(f"{counted(left, 'goal')} to do, as the threads under {prefix}")
    if link := session.server.link(prefix, LIST_PREFIX):
        tell(f"The list's page: {link}")
    return partial(start_list, session, prefix, wanted, now.parallel, resume=stopped)


def _terms_of(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """An item's own limits replace those of the list, and its criteria add to the list's."""
    criteria = [*(shared.get("criteria") or ()), *own.get("criteria", ())]
    return shared | own | ({"criteria": criteria} if criteria else {})


def _edits(
    item: Item, was: ListItem, changed: dict[str, Any], terms: dict[str, Any]
) -> dict[str, Any]:
    """What to amend in a goal that is set already: only what the file or the options changed."""
    edits = {k: v for k, v in changed.items() if k not in item.terms or isinstance(v, More)}
    for name in (*item.terms, *was.own_terms):
        if item.terms.get(name, ()) != was.own_terms.get(name, ()):
            edits[name] = terms.get(name)
    if "criteria" in changed:
        edits["criteria"] = terms["criteria"]
    if was.objective not in (None, item.objective):
        edits["objective"] = item.objective
    return edits


def _in_one_line(
    items: dict[str, Item], rows: Rows, saved: dict[str, Saved], folders: dict[str, Path]
) -> list[str]:
    """The order in which each branch builds on the last, so that the last has all the work.

    Goals that have begun keep their order at the front, even if their items are ticked off.
    """

    def has_begun(name: str) -> bool:
        worktree = Worktree.of(folders[name])
        is_wanted = name in items or rows[name].phase == "complete"
        return bool(is_wanted and worktree and worktree.start and _item(saved[name]).in_order)

    begun = sorted(filter(has_begun, saved), key=lambda name: _item(saved[name]).position)
    line = [*begun, *(name for name in items if name not in begun)]
    if [name for name in line if name in items] != [*items]:
        warn("New items build on the goals that have begun, so they run after those.")
    return line


def _item(setup: Saved | None) -> ListItem:
    return (setup and setup.item) or ListItem()


def _as_saved(prefix: str, saved: dict[str, Saved]) -> dict[str, Item]:
    if not saved:
        raise Refused("no_goal", f"There is no list {prefix} to pick up. Give one with --each.")
    in_order = sorted(saved, key=lambda name: _item(saved[name]).position)
    items = {name: _item(saved[name]) for name in in_order}
    return {
        name: Item(item.objective or "", item.check, item.own_terms, item.allow_test_changes)
        for name, item in items.items()
    }


def _last_options(rows: Rows, saved: dict[str, Saved]) -> Saved | None:
    """Those of an unfinished goal, or else of the last one that was run from this folder."""
    latest = sorted(saved, key=lambda name: str(rows[name].updated_at), reverse=True)
    unfinished = [name for name in latest if rows[name].phase != "complete"]
    here = [name for name in latest if saved[name].folder == Path.cwd()]
    return next((saved[name] for name in unfinished + here), None)


async def _options(
    asked: Asked, items: dict[str, Item], before: Saved | None, *, begun: bool
) -> Saved:
    """What was given, over what was saved, once it is seen to be usable."""
    how, was = asked.how, _item(before)
    setup = Saved.given(asked.options, how, before, begun=begun)
    setup.item = ListItem(
        parallel=how.parallel or was.parallel,
        in_order=how.in_order or was.in_order,
        terms=was.terms | {k: v for k, v in asked.terms.items() if not isinstance(v, More)},
        total_budget=None if how.total_budget == NONE else how.total_budget or was.total_budget,
    )
    if setup.item.parallel > 1 and setup.item.in_order:
        raise Refused("invalid", "Goals that run --in-order cannot also run in --parallel.")
    if setup.item.parallel > 1 and not setup.worktree:
        raise Refused("invalid", "Goals in --parallel need a folder each. Add --worktree.")
    sharing = sum(not item.check for item in items.values())
    if sharing and not (setup.check or setup.score or setup.item.terms.get("criteria") or begun):
        warn("With no --check, only the model's word says when a goal is complete.")
    own_checks = (item.check for item in items.values() if item.check)
    checked = replace(setup, check=next(own_checks, setup.check))
    await checked.require_sandbox()
    checked.kind()  # so that a missing key or program is an error here, and not in each goal
    return replace(setup, sandbox=checked.sandbox)
