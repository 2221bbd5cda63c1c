"""A report for a terminal, and as Markdown."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

import typer

from ...rules.text import clip, code_span, counted, dollars, headline
from ..terminal import colour, inert
from .report import GoalReport, Report

SHOWN_FILES = 5


def show(report: Report) -> None:
    """The lines are styled by hand, as a table widget takes seconds over thousands of goals."""
    lines, width = [], shutil.get_terminal_size().columns - 12 if sys.stdout.isatty() else 0
    for title, items in _sections(report).items():
        lines += [typer.style(f"{title} ({len(items)})", bold=True, underline=True), ""]
        for item in items:
            outcome = typer.style(item.outcome, colour(item.outcome), bold=True)
            lines.append(f"{outcome}  {typer.style(inert(item.objective), bold=True)}")
            for label, text in _facts(item).items():
                shown = ("\n" + " " * 12).join(_wrapped(inert(text), width, label))
                lines.append(f"  {typer.style(f'{label:<8}', dim=True)}  {shown}")
            lines.append("")
    merges = (f"To merge: {inert(command)}" for command in report.merge)
    typer.echo("\n".join([*lines, _totals(report), *merges]))


def _wrapped(text: str, width: int, label: str) -> list[str]:
    """A command stays on one line, so that it can be copied."""
    if width < 20 or label == "Next":
        return text.split("\n")
    return [
        piece
        for line in text.split("\n")
        for piece in textwrap.wrap(line, width, break_on_hyphens=False)
    ]


def _ends(text: str) -> str:
    """The first and the last lines, as a check's output names its failures at the end."""
    lines = text.split("\n")
    return "\n".join([lines[0], "…", *lines[-5:]]) if len(lines) > 7 else text


def markdown(report: Report) -> str:
    """Any fact may hold what a user or a model wrote, so each goes in a code span."""
    parts = ["# Report", _totals(report).replace("$", r"\$")]
    parts += (f"To merge: {_code(command)}" for command in report.merge)
    for title, items in _sections(report).items():
        parts.append(f"## {title}")
        for item in items:
            parts.append(f"### {item.outcome}: {_code(item.objective)}")
            facts = _facts(item).items()
            parts.append("\n".join(f"- **{label}:** {_code(text)}" for label, text in facts))
    return "\n\n".join(parts)


def _code(text: str) -> str:
    return code_span(" ".join(text.splitlines()))


def _sections(report: Report) -> dict[str, list[GoalReport]]:
    sections: dict[str, list[GoalReport]] = {}
    for item in report.goals:
        rest = "Complete" if item.outcome == "complete" else "Still to come"
        sections.setdefault("Needs you" if item.needs_a_person else rest, []).append(item)
    return sections


def _facts(item: GoalReport) -> dict[str, str]:
    rows = {
        "Thread": item.thread_id,
        "Why": _ends(item.why),
        "Question": item.question,
        "Summary": _shortened(item.summary),
        "Proof": item.proof,
        "Review": item.review,
        "Note": item.remarks,
        "Spent": item.turns
        and f"{_spend(item.tokens, item.cost)} in {counted(item.turns, 'turn')}",
        "Changed": _files(item),
        "Ignored": _names(item.ignored_files),
        "No undo": _names(item.lost_files),
        "Left out": _names(item.left_out),
        "Branch": item.branch and item.branch + " (merged)" * item.merged,
        "Conflict": _conflicts(item),
        "Next": not (item.next or "").startswith("threadgoal merge") and item.next,
    }
    return {label: text for label, text in rows.items() if isinstance(text, str) and text}


def _shortened(summary: str) -> str:
    """Its start and its end, where an agent leaves notes for the reviewer."""
    lines = [line for line in clip(summary, 1500).splitlines() if line.strip()]
    return "\n".join([*lines[:6], "…", *lines[-8:]] if lines[15:] else lines)


def _conflicts(item: GoalReport) -> str:
    lines = [f"with {other} in {_names(files)}" for other, files in item.conflicts.items()]
    more = [f"and {len(lines) - SHOWN_FILES:,} more"] if lines[SHOWN_FILES:] else []
    return "\n".join([*lines[:SHOWN_FILES], *more])


def _files(item: GoalReport) -> str | None:
    if item.files == [] and not (item.ignored_files or item.lost_files):
        return "no file"
    files = item.files or []
    return _names(
        [f.name for f in files],
        ["" if f.added is None else f" +{f.added} -{f.removed}" for f in files],
    )


def _names(names: Sequence[str], sizes: Sequence[str] = ()) -> str:
    pairs = zip_longest(names[:SHOWN_FILES], sizes[:SHOWN_FILES], fillvalue="")
    more = f" and {len(names) - SHOWN_FILES:,} more" if names[SHOWN_FILES:] else ""
    return ", ".join(headline(name, 60) + size for name, size in pairs) + more


def _spend(tokens: int, cost: float) -> str:
    return (f"{dollars(cost)} and " if cost else "") + counted(tokens, "token")


def _totals(report: Report) -> str:
    if not report.goals:
        return "No goal matches."
    outcomes = ", ".join(f"{number:,} {outcome}" for outcome, number in report.outcomes.items())
    spend = _spend(report.tokens, report.cost)
    return f"{counted(len(report.goals), 'goal')}: {outcomes}. Spent in all: {spend}."
