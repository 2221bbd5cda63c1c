"""A thread's page in the Temporal web UI."""

import re

from .state import State
from .text import headline
from .views import remarks, spend, why


def _literal(text: str, width: int) -> str:
    """`text` as a Markdown code span, the one form in which no renderer finds links or markup."""
    line = headline(text, width)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}"


def details(state: State) -> str:
    """The workflow's page in the web UI, as Markdown."""
    lines = ["No goal."]
    if goal := state.goal:
        used = " · ".join(f"**{label}** {words}" for label, words, _ in spend(goal))
        reason = f" {_literal(why(goal), 400)}" if why(goal) else ""
        lines = [
            f"**Objective** {_literal(goal.objective, 1000)}",
            f"**Phase** {goal.phase}{reason}",
            f"{used} · **Turns** {goal.turns_used}",
        ]
        if said := remarks(goal):
            lines.append(f"**Note** {_literal(said, 1000)}")
    if items := state.todos:
        boxes = {"pending": "☐", "in_progress": "▶", "completed": "☑"}
        rows = [f"- {boxes[i.status]} {_literal(i.content, 120)}" for i in items[:50]]
        lines.append("\n".join(rows + ([f"- and {len(items) - 50} more"] if items[50:] else [])))
    return "\n\n".join(lines)


def _named(text: str) -> str:
    """For a summary, which one view shows as it is and another may read as Markdown."""
    return f"“{headline(re.sub(r'[][<>`*_~]|://', ' ', text[:200]), 44)}”"


def summary(state: State) -> str:
    """The line beside an attempt in the web UI's timeline."""
    turn = state.turn
    assert turn
    if turn.closing:
        return f"Turn {turn.number}: count what the lost attempt spent"
    again = ", again" if turn.error else ""
    if turn.stage == "check":
        return f"Turn {turn.number}: check the claim of completion{again}"
    doing = (i.content for i in state.todos or [] if i.status != "completed")
    if state.messages:
        subject = f"answer {_named(state.messages[0].text)}"
    elif state.turns and state.turns[-1].ending == "rejected":
        subject = "fix what the check found"
    else:
        subject = f"work on {_named(next(doing, state.goal.objective if state.goal else ''))}"
    return f"Turn {turn.number}{again}: {subject}"


def timer_summary(state: State) -> str:
    if state.turn:
        return f"Back off after {_named(state.turn.error or '')}"
    return f"Wait for {_named((state.goal and state.goal.wait_reason) or '')}"
