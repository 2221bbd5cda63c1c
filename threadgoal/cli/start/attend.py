"""Staying with one goal until it stops, for `run` and `demo`."""

import asyncio
import signal
import sys
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import replace

from ...client.thread import Thread
from ...errors import GoalError
from ...rules.views import ThreadState
from ..see.live import INTERRUPTED, Screen, exit_code
from ..terminal import tell, warn
from .notices import sent
from .worker import first_of, stop_signal


async def attend(thread: Thread, worker: AbstractAsyncContextManager[None], screen: Screen) -> int:
    asked = stop_signal()
    try:
        async with worker:
            following = asyncio.create_task(_follow(thread, screen))
            await first_of(following, asked)
            if following.done():
                await sent(thread)
                return following.result()
            following.cancel()
            if asked.result() != signal.SIGINT:  # a shutdown is not the user's pause
                return 128 + asked.result()
            if state := await interrupt(thread):
                screen.show(state)
            return INTERRUPTED
    finally:
        screen.serving = replace(screen.serving, has_worker=False)
        screen.close()


async def _follow(thread: Thread, screen: Screen) -> int:
    while True:
        async with aclosing(thread.watch()) as states:
            async for state in states:
                screen.show(state)
                if (code := exit_code(state)) is not None:
                    break
        if state.goal and state.goal.outdated and not state.messages:
            await thread.resume()  # which checks it again
        elif not await _ask(thread, state, screen):
            return code or 0


async def interrupt(thread: Thread) -> ThreadState | None:
    """Pause for Ctrl-C, and return the state once the cut turn is charged."""
    try:
        await thread.pause("Interrupted with Ctrl-C.")
    except GoalError as error:
        warn(f"Could not pause: {error}")
        return None
    with suppress(TimeoutError):
        async with asyncio.timeout(15), aclosing(thread.watch()) as states:
            async for state in states:
                if not state.turn:
                    return state
    return None


async def _ask(thread: Thread, state: ThreadState, screen: Screen) -> bool:
    """At a terminal, let a person answer in serving. True if the goal goes on."""
    phase = state.goal and state.goal.phase
    if phase not in ("blocked", "approval") or not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    screen.close(next_step=False)
    if phase == "blocked":
        answer = await _input(thread, state, "Your answer (Enter to leave it blocked): ")
        if answer:
            await thread.user_turn(answer)
    elif not (call := next((call for call in state.approvals if call.allow is None), None)):
        return False
    else:
        tell(f"{call.tool} {call.args}")
        answer = await _input(thread, state, "Allow this call? (y, n, or Enter to decide later): ")
        if answer:
            await thread.approve(call.call_id, answer.lower() in ("y", "yes"))
    return answer != ""


async def _input(thread: Thread, state: ThreadState, question: str) -> str | None:
    """None if someone answered from elsewhere first."""

    async def moved_on() -> None:
        async with aclosing(thread.watch()) as states:
            async for now in states:
                if (now.goal, now.approvals) != (state.goal, state.approvals):
                    return

    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    print(question, end="", flush=True)
    loop.add_reader(sys.stdin, typed.set)
    waits = [asyncio.create_task(wait) for wait in (typed.wait(), moved_on())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(sys.stdin)
        for wait in waits:
            wait.cancel()
    if typed.is_set():
        return sys.stdin.readline().strip()
    print()
    return None
