"""Keeping a workspace at the files that scored best. A step of its snapshots marks them."""

from ..errors import Permanent
from . import edits, undo
from .folders import is_gits
from .history import History
from .store import Edit, Keys, Store


def mark(history: History) -> int:
    """Take a snapshot, and return its step."""
    with history.opened() as (store, record):
        history.catch_up(store, record)
        return max((step.id for step in store.steps()), default=0)


def changed_since(history: History, step: int) -> list[str]:
    """The files of the work that the goal has changed since then."""
    with history.opened() as (store, _):
        return [edit.name for edit in _since(store, step) if not edit.ignored]


def is_stale(history: History, step: int) -> bool:
    """Whether somebody else has changed the work since then."""
    with history.opened() as (store, _):
        others = {each.id for each in store.steps() if each.id > step and each.kind != "turn"}
        return any(not edit.ignored for edit in edits.net(store, others))


def go_back(history: History, step: int) -> undo.Undo:
    """Take back what turns have changed since then. It is an undo, so it can itself be undone.

    A file that somebody else changed meanwhile goes back only as far as their version.
    """
    history.close_turn()
    files: dict[str, Keys] = {}
    with history.opened() as (store, _):
        latest, number = store.latest(), store.undos() + 1
        for name, edit in {edit.name: edit for edit in _since(store, step)}.items():
            if latest.get(name) != edit.new:
                continue
            is_held = store.has(edit.old) and store.has(edit.new)
            if is_held and not (name.endswith("/") or is_gits(name)):
                files[name] = (edit.new, edit.old)
            elif not edit.ignored:
                cause = f"{name} cannot be put back as it was, as no snapshot holds it."
                raise Permanent(f"{cause} Put it right or move it away, and then resume.")
    taken = undo.Undo("", history.workspace.folder, number, files, [], [])
    _apply(history, taken, "Go back to the files that scored best")
    return taken


def bring_back(history: History, taken: undo.Undo) -> None:
    """Undo a `go_back`."""
    history.close_turn()
    if taken.files:
        again = undo.plan(history, f"{undo.BEFORE_UNDO}{taken.number}")
        _apply(history, again, "Bring back the change that is to be scored")


def _apply(history: History, change: undo.Undo, message: str) -> None:
    failed = undo.apply(history, change) if change.files else {}
    for name, why in failed.items():
        raise Permanent(f"{name} cannot be put back as it was. {why}.")
    history.workspace.commit(message)


def _since(store: Store, step: int) -> list[Edit]:
    turns = {each.id for each in store.steps() if each.id > step and each.kind == "turn"}
    return edits.net(store, turns)
