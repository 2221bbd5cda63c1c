"""Following a thread on screen: a live panel at a terminal, plain lines in a pipe."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from rich.console import Console
from rich.live import Live

from ...client.thread import Thread
from ...display import words
from ...errors import GoalError
from ...journal.events import Event
from ...rules.goal import QUESTIONS
from ...rules.text import headline
from ...rules.todos import markdown
from ...rules.views import ThreadState
from ..names import Serving
from ..terminal import colour, ring, tell
from . import view
from .panel import panel, plain

EXIT_CODES = {"complete": 0, "budget_limited": 3}
HALTED, INTERRUPTED = 4, 130


def exit_code(state: ThreadState) -> int | None:
    """None while there is more to wait for. A pause may be lifted from elsewhere."""
    goal = state.goal
    answering = state.messages and not words.why_unanswered(state)
    if state.turn or answering or (goal and (not goal.stopped or goal.status == "paused")):
        return None
    return EXIT_CODES.get(goal.status, HALTED) if goal else 1


class Screen:
    """Prints what happens as it happens, with the state in a panel below."""

    def __init__(self, serving: Serving) -> None:
        self.serving, self.step = serving, ""
        self.state: ThreadState | None = None
        self.answered = 0
        """The number of a turn whose reply is on screen already."""
        self.console = Console(highlight=False, markup=False, emoji=False)
        self._live: Live | None = None
        self._open, self._said = False, ""

    def line(self, text: str, style: str = "") -> None:
        if self.console.is_terminal:
            self.console.print(plain(text, style))
        else:
            tell(text)

    def show(self, state: ThreadState) -> None:
        before, self.state, self._open = self.state, state, True
        if before:
            self._narrate(before, state)
        elif not self.console.is_terminal:
            tell(view.lines(state, self.serving))
        self._draw()

    def _narrate(self, before: ThreadState, state: ThreadState) -> None:
        if not self.console.is_terminal and state.todos:
            known = before.todos.items if before.todos else []
            for item in (item for item in state.todos.items if item not in known):
                self.line(f"  {markdown([item])}")
        told = before.turns[-1].number if before.turns else 0
        for turn in (turn for turn in state.turns if turn.number > told):
            if turn.reply and turn.number != self.answered:
                self.line(f"  {headline(turn.reply, 400)}")
            if turn.ending == "rejected":
                for text in (turn.check_output or "").splitlines()[-6:]:
                    self.line(f"  | {text}", "yellow")
            self.line(words.turn_line(turn), "bold")
        goal, was = state.goal, before.goal
        if not goal or (was and was.phase == goal.phase):
            return
        if goal.phase in QUESTIONS:
            ring()
        elif goal.phase in ("waiting", "paused"):
            self.line(f"{goal.phase.capitalize()}. {words.why(goal)}", colour(goal.phase))

    async def on_event(self, event: Event) -> None:
        if event.kind == "tool":
            self.step = f"{event.name} {_arguments(event)}".strip()
            self.line(f"  {headline(self.step, self.console.width - 3)}", "dim")
        elif event.kind == "result" and event.failed:
            self.line(f"    failed: {headline(event.text, self.console.width - 13)}", "yellow")
        elif event.kind in ("request", "reply"):
            self.step, self._said = "asking the model" if event.kind == "request" else "", ""
        elif event.kind == "text":
            self._said = (self._said + event.text)[-100:]
            self.step = headline(self._said)
        else:
            return
        self._draw()

    @asynccontextmanager
    async def following(self, thread: Thread) -> AsyncIterator[None]:
        """Show the steps of turns that run in another process, if this one sees their journal."""

        async def follow() -> None:
            with suppress(GoalError):
                async with aclosing(thread.events(after="now")) as events:
                    async for event in events:
                        await self.on_event(event)

        task = asyncio.create_task(follow())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    def _draw(self) -> None:
        if self.state and self._open and self.console.is_terminal:
            # A stopped one would erase as many lines as it last drew, so it is not used again.
            self._live = self._live or Live(
                console=self.console, transient=True, auto_refresh=False
            )
            self._live.update(panel(self.state, self.serving, self.step), refresh=True)
            self._live.start(refresh=True)

    def close(self, *, next_step: bool = True) -> None:
        """Leave the last state on screen."""
        if self._live:
            self._live.stop()
        state, self._live, self._open = self.state if self._open else None, None, False
        if state and self.console.is_terminal:
            self.console.print(panel(state, self.serving, way_out=next_step))
        elif state:
            tell(f"\n{view.lines(state, self.serving)}")


def _arguments(event: Event) -> str:
    if event.name == "todo":
        return ""  # the list itself is on screen
    with suppress(ValueError, AttributeError):
        return " ".join(str(value) for value in json.loads(event.text).values())
    return event.text
