"""Sending the signals that the rules have written for other workflows, and waiting for theirs."""

import asyncio
from collections.abc import Callable

from temporalio import workflow
from temporalio.exceptions import FailureError

from threadgoal import protocol
from threadgoal.rules.state import Letter

AT_ONCE = 20  # so that large goals cannot make one workflow task too large


async def deliver(letters: list[Letter], bounce: Callable[[Letter], None]) -> None:
    """Send letters as they come. `bounce` hears of each whose workflow is closed or missing.

    A letter stays in the list until the server has delivered it, which needs no worker at the other
    end. So a workflow that rolls over only with an empty list sends each exactly once.
    """

    async def send(letter: Letter) -> None:
        try:
            handle = workflow.get_external_workflow_handle(letter.to)
            await handle.signal(letter.signal, protocol.encode(letter.fields))
        except FailureError:
            bounce(letter)
        letters.remove(letter)

    while True:
        await workflow.wait_condition(lambda: bool(letters))
        firsts: dict[str, Letter] = {}  # the server does not keep the order of two in flight
        for letter in letters:
            firsts.setdefault(letter.to, letter)
        await asyncio.gather(*map(send, list(firsts.values())[:AT_ONCE]))


async def sleep(seconds: float, summary: str, *, until: Callable[[], bool]) -> bool:
    """Wait this long for news. True if it came."""
    try:
        await workflow.wait_condition(until, timeout=seconds, timeout_summary=summary)
    except TimeoutError:
        return False
    return True
