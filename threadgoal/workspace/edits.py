"""Adding up the edits of a goal's steps into what the goal has changed."""

from collections import defaultdict

from ..errors import Refused
from ..local import programs
from . import patches
from .changes import ChangedFile
from .folders import is_gits
from .snapshots import FOLDER
from .store import Edit, Keys, Record, Store


def own_steps(store: Store) -> set[int]:
    return {step.id for step in store.steps() if step.kind != "other"}


def steps_of_turn(store: Store, number: int) -> set[int]:
    turns = [step for step in store.steps() if step.kind == "turn" and step.number]
    if found := {step.id for step in turns if step.number == number}:
        return found
    known = f"turns {turns[0].number} to {turns[-1].number}" if turns else "no turn yet"
    raise Refused("invalid", f"There is no snapshot of turn {number}. This goal has {known}.")


def net(store: Store, steps: set[int]) -> list[Edit]:
    """What these steps did in all. A file has several edits if others changed it in between."""
    by_name: defaultdict[str, list[Edit]] = defaultdict(list)
    for edit in (edit for edit in store.edits() if edit.step in steps):
        earlier = by_name[edit.name]
        if edit.new in (olds := [each.old for each in earlier]):  # the file is back as it was
            del earlier[olds.index(edit.new) :]
        else:
            earlier.append(edit)
    found: list[Edit] = []
    for edit in (edit for name in sorted(by_name) for edit in by_name[name]):
        if found and (found[-1].name, found[-1].new) == (edit.name, edit.old):
            first = found.pop()
            edit = first._replace(new=edit.new, ignored=first.ignored and edit.ignored)
        found.append(edit)
    return [edit for edit in found if {edit.old, edit.new} - {None, FOLDER}]


def shown_name(name: str) -> str:
    """The files of a nested repository's .git folder are shown as that folder."""
    folder, found, _ = name.partition("/.git/")
    return folder + found


def summarize(store: Store, record: Record) -> None:
    """Bring the goal's `Changes` up to date."""
    found, changes = net(store, own_steps(store)), store.changes()
    by_check = {e.name for e in found if e.ignored and record.is_output(e.name, is_new=not e.old)}
    lost = {edit.name for edit in found if not store.has(edit.old)}
    ignored = {edit.name for edit in found if edit.ignored} - lost
    lost -= {name for name in by_check if name.endswith("/")}  # the check's own cache
    changes.files = _counted(store, [edit for edit in found if not edit.ignored])
    ignored = {(name in by_check and record.output_folder(name)) or name for name in ignored}
    changes.lost = sorted({*map(shown_name, lost), *changes.outside})
    changes.ignored = sorted(set(map(shown_name, ignored)) - set(changes.lost))
    is_noise = (edit.name in by_check or is_gits(edit.name) for edit in found)
    changes.untouched = all(is_noise) and not changes.outside
    store.save(changes)


def _counted(store: Store, edits: list[Edit]) -> list[ChangedFile]:
    counts = _line_counts(store, {(edit.old, edit.new) for edit in edits})
    by_name: defaultdict[str, list[tuple[int, int] | None]] = defaultdict(list)
    for edit in edits:
        by_name[edit.name].append(counts.get((edit.old, edit.new)))
    files = []
    for name, parts in by_name.items():
        known = [part for part in parts if part]
        added, removed = map(sum, zip(*known, strict=True)) if known == parts else (None, None)
        files.append(ChangedFile.model_construct(name=name, added=added, removed=removed))
    return files


def _line_counts(store: Store, wanted: set[Keys]) -> dict[Keys, tuple[int, int] | None]:
    """Each change is counted once. A machine with no Git has no counts."""
    pairs = {}
    for keys in wanted - store.counts().keys() if programs.find("git") else ():
        if (old := store.version(keys[0])) and (new := store.version(keys[1])):
            pairs[keys] = old, new
    for keys, lines in zip(pairs, patches.count([*pairs.values()]) if pairs else (), strict=True):
        store.add_count(keys, lines)
    return store.counts()
