"""Keeping a workspace at the files that scored best. A step of its snapshots marks them."""

from ..errors import Permanent
from . import edits, undo
from .folders import is_gits
from .history import History
from .store import Edit, Store


def mark(history: History) -> int:
    """Take a snapshot, and return its step."""
    with history.opened() as (store, record):
        history.catch_up(store, record)
        return max((step.id for step in store.steps()), default=0)


def changed_since(history: History, step: int) -> list[str]:
    """The files of the work that the goal has changed since then."""
    with history.opened() as (store, _):
        return [edit.name for edit in _since(store, step) if not edit.ignored]


def go_back(history: History, step: int) -> None:
    """Take back the goal's changes since then. What others changed in other files stays."""
    folder = history.workspace.folder
    with history.opened() as (store, record):
        history.catch_up(store, record)
        latest, wanted = store.latest(), {edit.name: edit for edit in reversed(_since(store, step))}
        # What goes is removed first, as it may stand where a folder was.
        for name, edit in sorted(wanted.items(), key=lambda item: bool(item[1].old)):
            if (old := store.version(edit.old)) and not (name.endswith("/") or is_gits(name)):
                undo.put_back(folder, name, latest.get(name), edit.old, old)
            elif not edit.ignored:
                raise Permanent(f"{name} cannot be put back as it was, as no snapshot holds it.")
    history.workspace.commit("Go back to the files that scored best")


def _since(store: Store, step: int) -> list[Edit]:
    return edits.net(store, {each for each in edits.own_steps(store) if each > step})
