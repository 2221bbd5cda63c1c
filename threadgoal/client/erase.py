"""Deleting threads for good, whether they are open, closed or forgotten by Temporal."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from .. import protocol
from ..errors import GoalError, NoThread, Refused
from ..rules.goal_list import LIST_PREFIX
from ..rules.sub_goals import is_sub_goal_name, lineage
from .folder import namespace_id
from .history import DELETED, EXPIRED, last_polls
from .listing import escaped, runs_under, wake_held
from .rpc import ThreadRpc, is_open, read_memo
lazy from ..local.embedded import EmbeddedServer

if TYPE_CHECKING:
    from ..journal import Journal
    from .goals import Goals
    from .thread import Thread

GONE_WITHIN = 120
BILLED_WITHIN = 30
AT_ONCE = 32
Kept = dict[str, Path | None]
"""For each erased thread, the folder that has its files which no commit holds, if it had any."""


async def erase(
    thread: Thread, rpc: ThreadRpc, journal: Journal, *, without_journal: bool, mark: bool = True
) -> Path | None:
    """The runs go last, so that after an interruption the thread is still there to delete again.

    With `mark`, a message cannot create the thread again.
    """
    journals, folder = set(await journal.owners.journals(journal.owner)), await rpc.folder()
    try:
        journal_id, written = await rpc.journal()
        if journal_id not in journals:  # if it is, an interrupted erasure may have emptied it
            if written and not (without_journal or await journal.has(journal_id)):
                raise journal.missing(thread.id)
            await journal.owners.note(journal.owner, journal_id)
            journals.add(journal_id)
    except NoThread:
        if not (journals or folder.exists() or await _runs(rpc)):
            raise

    async def stop() -> None:
        with _unless_gone():
            await _settle_bill(thread, rpc)
            await rpc.terminate(DELETED if mark else EXPIRED)

    kept = None
    if folder.exists():
        from ..workspace.removal import remove_thread

        kept = await remove_thread(folder, stop)
    else:
        await stop()
    await _erase_sub_goals(thread, rpc, journal, without_journal)
    if mark:
        await journal.owners.mark_deleted(journal.owner)
    budgets = await journal.ledger.over(thread.id, now := datetime.now(UTC))
    uncounted = await journal.ledger.uncounted(budgets, now)
    for journal_id in journals:
        await journal.empty(journal_id)
    await _delete_runs(rpc)
    for journal_id in journals:
        await journal.erase(journal_id)  # a first turn may have begun its journal meanwhile
    shutil.rmtree(folder, ignore_errors=True)
    for prefix in (prefix for prefix, whose in uncounted if whose in journals):
        await wake_held(rpc.client, prefix)  # its run held the others of that budget
    return kept


async def _erase_sub_goals(
    thread: Thread, rpc: ThreadRpc, journal: Journal, without_journal: bool
) -> None:
    """The row has those of the current goal. The lists have those of earlier goals."""
    prefix = f"{thread.id}/"
    below = {run.id.removeprefix(protocol.PREFIX) async for run in runs_under(rpc.client, prefix)}
    below.update(await journal.owners.under(journal.owner.namespace, prefix))
    names = {each.removeprefix(prefix) for each in below}
    names = {name for name in names if is_sub_goal_name(name)}
    with suppress(NoThread):
        names.update((await thread.listing()).sub_goals)
    await erase_each(names, lambda n: thread.sub_goal(n).delete(without_journal=without_journal))


async def _settle_bill(thread: Thread, rpc: ThreadRpc) -> None:
    """Cut a running turn, and give a worker the time to tell `on_change` what it spent."""
    run = await rpc.describe()
    pending, row = run.raw_description, await read_memo(run)
    is_busy = pending.pending_activities or pending.HasField("pending_workflow_task")
    if not (is_open(run) and (is_busy or row.retrying or row.sub_goals)) or row.encoded:
        return
    if not await last_polls(rpc.client, run.task_queue, turns=True):
        return
    with suppress(GoalError, TimeoutError):  # the usage ledger has the bill in any case
        async with asyncio.timeout(BILLED_WITHIN), aclosing(thread.watch()) as states:
            async for state in states:
                goal = state.goal
                has_help = bool(goal and goal.sub_goals_working)
                is_due = goal and (
                    goal.phase == "working" or (has_help and goal.status == "active")
                )
                if is_due or (state.turn and not state.turn.interrupted):
                    with suppress(Refused):  # a chat turn has just ended
                        await thread.pause("The thread is being deleted.", hold=True)
                elif has_help or state.unsent_signals:  # its parent is to hear what it spent
                    continue
                elif not (state.turn or state.undelivered_changes or state.unbilled_reports):
                    return


async def _delete_runs(rpc: ThreadRpc) -> None:
    for run_id in reversed(await _runs(rpc)):
        run = WorkflowExecution(workflow_id=rpc.handle.id, run_id=run_id)
        request = DeleteWorkflowExecutionRequest(
            namespace=rpc.client.namespace, workflow_execution=run
        )
        with _unless_gone():
            await rpc.client.workflow_service.delete_workflow_execution(request, retry=True)
    try:
        with _unless_gone():
            async with asyncio.timeout(GONE_WITHIN):  # the server deletes in the background
                while await rpc.describe():
                    await asyncio.sleep(0.1)
    except TimeoutError:
        raise GoalError(f"The server is still deleting thread {rpc.thread_id}.") from None
    if embedded := EmbeddedServer.of(rpc.client):
        await asyncio.sleep(0.1)  # the history goes last, and nothing shows when it has gone
        await asyncio.to_thread(embedded.empty_log)


async def _runs(rpc: ThreadRpc) -> list[str]:
    """Newest first, by the chain of rollovers, since the server's list may lag."""
    runs = []
    with _unless_gone():
        runs.append((await rpc.describe()).run_id)
        while True:
            run = rpc.client.get_workflow_handle(rpc.handle.id, run_id=runs[-1])
            first = await anext(run.fetch_history_events(page_size=1))
            earlier = first.workflow_execution_started_event_attributes.continued_execution_run_id
            if not earlier:
                break
            runs.append(earlier)
    # A workflow reset leaves runs outside the chain.
    quoted = escaped(rpc.handle.id)
    listed = rpc.client.list_workflows(f"WorkflowId = '{quoted}'")
    return list(dict.fromkeys(runs + [run.run_id async for run in listed]))


async def threads_under(goals: Goals, prefix: str) -> list[str]:
    """Every thread that the server or the journal knows. Neither knows all of them."""
    names = {run.id.removeprefix(protocol.PREFIX) async for run in runs_under(goals.client, prefix)}
    names.update(await goals.journal.owners.under(await namespace_id(goals.client), prefix))
    return sorted(names)


async def erase_lists(goals: Goals, prefix: str) -> None:
    """A list holds its goals' objectives, and its threads' ids begin with its name and a slash."""
    runs = goals.client.list_workflows(f"WorkflowType = '{protocol.LIST_WORKFLOW}'")
    for name in {run.id.removeprefix(LIST_PREFIX) async for run in runs}:
        if f"{name}/".startswith(prefix):
            rpc = ThreadRpc(goals.client, goals.task_queue, name, prefix=LIST_PREFIX)
            with _unless_gone():
                await rpc.handle.terminate(reason="The list was deleted.")
            await _delete_runs(rpc)


async def erase_under(goals: Goals, prefix: str, *, without_journal: bool) -> Kept:
    """It looks again until it finds nothing new, as the server's list may lag."""
    if not isinstance(prefix, str):
        raise Refused("invalid", f"The prefix must be text, not {prefix!r}.")
    if not prefix.strip():
        raise Refused("invalid", "The prefix is blank, and would erase every thread.")
    await erase_lists(goals, prefix)
    kept: Kept = {}
    seen: set[str] = set()
    while names := set(await threads_under(goals, prefix)) - seen:
        seen |= names
        kept |= await erase_each(
            sorted(names), lambda name: goals.thread(name).delete(without_journal=without_journal)
        )
    return kept


async def erase_each(names: Iterable[str], delete: Callable[[str], Awaitable[Path | None]]) -> Kept:
    """A thread that cannot be erased does not hold up the others, and is named in the error."""
    kept: Kept = {}
    failures: list[str] = []
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(name: str) -> None:
        async with slots:
            try:
                with suppress(NoThread):
                    kept[name] = await delete(name)
            except GoalError as error:
                failures.append(f"{name}: {error}")

    # A goal goes before its sub-goals, or it would wake to hear of their end.
    for _, generation in groupby(sorted(names, key=_depth), _depth):
        await asyncio.gather(*map(one, generation))
    if failures:
        causes = "\n".join(sorted(failures)[:10])
        raise GoalError(f"{len(kept)} erased, and {len(failures)} could not be:\n{causes}")
    return kept


def _depth(thread_id: str) -> int:
    return len(lineage(thread_id))


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except NoThread:
        pass
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
