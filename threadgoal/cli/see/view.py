"""A thread's state as a person reads it."""

import shlex

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ...rules import views
from ...rules.gate import OUTBOX
from ...rules.goal import Goal
from ...rules.state import TurnRecord
from ...rules.text import counted, headline
from ...rules.todos import BOXES, Todo, markdown
from ...rules.usage import Usage
from ...rules.views import ThreadState
from ..session import RUN_QUEUE, serve_command, thread_flag
from ..terminal import inert

SHOWN_TODOS = 10
_COLOURS = {"working": "cyan", "waiting": "blue", "complete": "green", "error": "red"}
_ENDINGS = {
    "done": "done",
    "verified": "claim accepted",
    "rejected": "claim failed",
    "budget": "out of budget",
    "spend_limit": "at the spend limit",
    "approval": "needs approval",
}


def plain(text: str, style: str = "") -> Text:
    return Text(inert(text), style)


def colour(phase: str | None) -> str:
    return _COLOURS.get(phase or "", "yellow")


def spent(usage: Usage) -> str:
    estimated = f" ({usage.estimated_tokens:,} estimated)" if usage.estimated_tokens else ""
    cost = f", ${usage.cost:,.{2 if usage.cost >= 0.1 else 4}f}" if usage.cost else ""
    return f"{usage.tokens:,} tokens{estimated}{cost}, {usage.seconds:,.1f} s"


def turn_line(turn: TurnRecord) -> str:
    tools = ", ".join(f"{name} ×{n}" if n > 1 else name for name, n in turn.tools.items())
    ending = _ENDINGS.get(turn.ending or "", turn.ending or "running")
    return f"Turn {turn.number}: {ending}. {spent(turn.usage)}" + (f". {tools}" if tools else "")


def next_step(state: ThreadState, queue: str) -> str | None:
    """The command that continues a stopped goal."""
    goal, on = state.goal, thread_flag(state.thread_id)
    own = serve_command(queue) if queue.startswith(RUN_QUEUE) else None
    if (limit := state.shared_limit) and not (goal and goal.spent()):
        return f"threadgoal budget {shlex.quote(limit.prefix)} --cost-budget MORE"
    unpaid = goal and goal.spent() and state.messages
    if (
        not goal
        or not goal.stopped
        or (goal.status == "complete" and not (goal.outdated or unpaid))
    ):
        return None
    if goal.status == "budget_limited" or unpaid:
        option = f"--{(goal.spent() or '').removesuffix('_seconds').replace('_', '-')} MORE"
        return f"{own or f'threadgoal amend{on}'} {option}"
    if goal.phase == "approval":
        call = next((call.call_id for call in state.approvals if call.allow is None), "ID")
        return f"threadgoal approve {call}{on}" + (f" && {own}" if own else "")
    if goal.phase == "blocked":
        return f'threadgoal say "ANSWER"{on}' + (f"; {own}" if own else "")
    return own or f"threadgoal resume{on}"


def facts(state: ThreadState, queue: str | None, step: str = "") -> list[tuple[str, str]]:
    """What follows the budgets and the todos, label by label."""
    goal, turn = state.goal, state.turn
    replies = [t.reply for t in (*state.turns, *([turn] if turn else [])) if t.reply]
    doing = turn and ("checking the claim" if turn.stage == "check" else step or turn.step)
    rows = {
        "Now": turn and f"turn {turn.number}" + (f": {headline(doing, 140)}" if doing else ""),
        "Reply": replies and headline(replies[-1], 280),
        "Queued": state.messages and counted(len(state.messages), "message"),
        "Held": state.undelivered_changes >= OUTBOX and "until the on_change hook catches up",
        "Why": goal and views.why(goal),
        "Note": goal and views.remarks(goal),
        "Next": queue and next_step(state, queue),
    }
    return [(label, text) for label, text in rows.items() if isinstance(text, str) and text]


def lines(state: ThreadState, queue: str) -> str:
    """The view for a pipe."""
    rows = [("Thread", state.thread_id), ("Phase", state.goal.phase if state.goal else "no goal")]
    if goal := state.goal:
        rows += [("Objective", headline(goal.objective, 500))]
        rows += [(label, words) for label, words, _ in views.spend(goal)]
        rows += [("Turns", str(goal.turns_used))]
    told = [f"{label}: {text}" for label, text in rows + facts(state, queue)]
    return "\n".join([*told, markdown(state.todos.items if state.todos else [])]).strip()


def panel(state: ThreadState, queue: str | None, step: str = "") -> RenderableType:
    blocks: list[RenderableType] = [Text("No goal.")]
    if goal := state.goal:
        blocks = [plain(headline(goal.objective, 220), "bold"), _bars(goal)]
    if state.todos and state.todos.items:
        blocks.append(_checklist(state.todos.items))
    if rows := facts(state, queue, step):
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", width=6)
        table.add_column(overflow="fold")
        for label, text in rows:
            table.add_row(label, plain(text, "bold" if label == "Next" else ""))
        blocks.append(table)
    spaced = [piece for block in blocks for piece in (Text(), block)][1:]
    phase = goal.phase if goal else None
    title = Text.assemble(plain(headline(state.thread_id, 50)), " · ", (phase or "idle", "bold"))
    return Panel(Group(*spaced), title=title, title_align="left", border_style=colour(phase))


def _bars(goal: Goal) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", width=6)
    for label, words, share in views.spend(goal):
        if share is not None:
            style = "red" if share > 0.9 else "cyan"
            bar = ProgressBar(1, share, width=24, complete_style=style, finished_style="red")
            table.add_row(label, words, bar)
        elif label != "Cost" or goal.cost_used:
            table.add_row(label, words)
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
