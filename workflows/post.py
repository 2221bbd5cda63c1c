"""Sending the signals that the rules have written for other workflows, and waiting for theirs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import FailureError

from threadgoal import protocol
from threadgoal.rules.commands import SetGoal
from threadgoal.rules.state import Letter
from threadgoal.rules.text import size

AT_ONCE, BYTES_AT_ONCE = 20, 2 << 20  # so that large goals cannot make one workflow task too large


async def deliver(
    letters: list[Letter], bounce: Callable[[Letter], None], *, in_step: bool = False
) -> None:
    """Send letters as they come. `bounce` hears of each whose workflow is closed or missing.

    A letter stays in the list until the server has delivered it, which needs no worker at the other
    end. So a workflow that rolls over only with an empty list sends each exactly once.

    A `set_goal` for a thread that does not exist becomes its input, which saves a round trip. With
    `in_step`, all threads exist before any has a goal, as a goal halts if one before it is missing.
    """

    async def send(letter: Letter) -> None:
        try:
            handle = workflow.get_external_workflow_handle(letter.to)
            fields, may_start = protocol.encode(letter.fields), letter.signal == SetGoal.name
            if in_step or not (may_start and await _create(letter.to, fields)):
                await handle.signal(letter.signal, fields)
        except FailureError:
            bounce(letter)
        letters.remove(letter)

    while True:
        await workflow.wait_condition(lambda: bool(letters))
        firsts: dict[str, Letter] = {}  # the server does not keep the order of two in flight
        for letter in letters:
            firsts.setdefault(letter.to, letter)
        batch = list(firsts.values())[:AT_ONCE]
        while size(batch) > BYTES_AT_ONCE:
            batch.pop()
        if new := [letter.to for letter in batch if in_step and letter.signal == SetGoal.name]:
            await asyncio.gather(*map(_create, new))
        await asyncio.gather(*map(send, batch))


async def _create(workflow_id: str, *goal: RawValue) -> bool:
    """A workflow has no signal-with-start, so it starts the thread as a child that outlives it."""
    with suppress(FailureError):  # it exists already, or else the letter to it bounces
        child = await workflow.start_child_workflow(
            protocol.WORKFLOW,
            args=goal,
            id=workflow_id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        )
        # Letters tell of its end. A failure that nothing reads would be printed by asyncio.
        child.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        return True
    return False


async def sleep(seconds: float, summary: str, *, until: Callable[[], bool]) -> bool:
    """Wait this long for news. True if it came."""
    try:
        await workflow.wait_condition(until, timeout=seconds, timeout_summary=summary)
    except TimeoutError:
        return False
    return True
