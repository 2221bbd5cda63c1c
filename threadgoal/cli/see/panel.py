"""A thread's state as a panel, for a terminal."""

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...display import words
from ...rules.goal import Goal
from ...rules.text import headline
from ...rules.todos import BOXES, Todo
from ...rules.views import ThreadState
from ..names import Serving
from ..terminal import colour, inert
from .view import facts, shown_phase

SHOWN_TODOS = 10


def plain(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def panel(
    state: ThreadState, serving: Serving, step: str = "", *, way_out: bool = True
) -> RenderableType:
    blocks: list[RenderableType] = [Text("No goal.")]
    if goal := state.goal:
        blocks = [plain(headline(goal.title, 220), "bold"), _bars(goal)]
    if state.todos and state.todos.items:
        blocks.append(_checklist(state.todos.items))
    if rows := facts(state, serving, step, way_out=way_out):
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", width=6)
        table.add_column(overflow="fold")
        for label, text in rows.items():
            table.add_row(label, plain(text, "bold" if label == "Next" else ""))
        blocks.append(table)
    spaced = [piece for block in blocks for piece in (Text(), block)][1:]
    phase = shown_phase(goal, serving)
    title = Text.assemble(plain(headline(state.thread_id, 50)), " · ", (phase, "bold"))
    return Panel(Group(*spaced), title=title, title_align="left", border_style=colour(phase))


def _bars(goal: Goal) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", width=6)
    for label, text, share in words.spend(goal):
        if share is not None:
            style = "red" if share > 0.9 else "cyan"
            bar = ProgressBar(1, share, width=24, complete_style=style, finished_style="red")
            table.add_row(label, text, bar)
        elif label != "Cost" or goal.cost_used:
            table.add_row(label, text)
    table.add_row("Turns", str(goal.turns_used))
    return table


def _checklist(items: list[Todo]) -> Group:
    """A long list shows the part that is being worked on."""
    first_open = next((i for i, item in enumerate(items) if item.status != "completed"), len(items))
    start = max(0, min(first_open - 2, len(items) - SHOWN_TODOS))
    styles = {"pending": "", "in_progress": "bold cyan", "completed": "green"}
    rows = [
        plain(f"[{BOXES[item.status]}] {headline(item.content, 70)}", styles[item.status])
        for item in items[start : start + SHOWN_TODOS]
    ]
    if len(items) > SHOWN_TODOS:
        done = sum(item.status == "completed" for item in items)
        rows.append(Text(f"{done} of {len(items)} completed", "dim"))
    return Group(*rows)
