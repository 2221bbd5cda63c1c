"""Which files a goal has changed. Snapshots leave this in a small file, to be read quickly."""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from ..local.home import thread_path, write_private
from ..rules.goal import Goal
from ..rules.text import counted

SHOWN_FILES = 20
GOALS_KEPT = 12


@dataclass(frozen=True)
class Change:
    """A file, and its lines added and removed. Those are None if it is binary or large."""

    name: str
    added: int | None
    removed: int | None


def changed_files(thread_id: str, goal_id: str) -> list[Change] | None:
    """What the goal's own turns have changed, less what was undone. None if it has no record."""
    for ids, rows in _load(thread_id):
        if goal_id in ids:
            return [Change(*row) for row in rows]
    return None


def has_changed_nothing(goal: Goal) -> bool:
    return changed_files(goal.thread_id, goal.goal_id) == []


def summary(changes: list[Change]) -> str:
    if not changes:
        return "No file changed."
    lines = [f"{counted(len(changes), 'file')} changed:"]
    for change in changes[:SHOWN_FILES]:
        size = "binary or large" if change.added is None else f"+{change.added} -{change.removed}"
        lines.append(f"  {change.name}  {size}".replace("\n", "\\n"))
    if changes[SHOWN_FILES:]:
        lines.append(f"  and {len(changes) - SHOWN_FILES} more")
    return "\n".join(lines)


def save(thread_id: str, goal_ids: Iterable[str], changes: list[Change]) -> None:
    """A goal that the model sets shares the entry of the one before it, so one has several ids."""
    ids, others = set(goal_ids), []
    for entry in _load(thread_id):
        if ids.isdisjoint(entry[0]):
            others.append(entry)
        else:
            ids.update(entry[0])
    entries = [(sorted(ids), [astuple(change) for change in changes]), *others]
    write_private(thread_path(thread_id) / "changes.json", json.dumps(entries[:GOALS_KEPT]))


def _load(thread_id: str) -> list[tuple[list[str], list[tuple[str, int | None, int | None]]]]:
    try:
        return list(json.loads((thread_path(thread_id) / "changes.json").read_bytes()))
    except (OSError, ValueError):
        return []
