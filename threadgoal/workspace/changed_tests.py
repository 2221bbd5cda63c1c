"""The files that a check rests on, compared with the snapshot at the goal's start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from ..local import programs
from ..rules.goal import Goal
from ..rules.text import KB, clip, digest
from . import edits, patches, protected_files, snapshots
from .folders import is_gits, is_secret
from .history import History
from .patches import Difference
from .protected_files import LINTER, LINTER_SECTION, PYTEST, SELF_LOADING, TEST, ProtectedFiles
from .snapshots import FOLDER, Snapshot, Version
from .store import Record, Store

_LOST = "The record of the goal's start is lost, so the tests cannot be compared with it."
SHOWN = 20
_TEST_CODE = re.compile(r"(^|/)test_[^/]*\.py$|[._](test|spec)\.\w+$|Tests?\.\w+$")
_NEW_TEST = re.compile(rb"\s*((async )?def test|class Test|func Test|(it|test)\(|import |from )")


@dataclass(frozen=True)
class ChangedTests:
    """The files that a check rests on and that differ from the start."""

    names: list[str]
    originals: dict[str, Version] | None
    """Those files as they were, or None if one of them cannot be put back."""
    diff: str
    """For a person to read. It differs whenever the changes do."""


def changed_tests(history: History, goal: Goal, protect: Sequence[str]) -> ChangedTests | None:
    """What the latest snapshot shows. The caller has just taken it."""
    folder = history.workspace.folder
    with Store.open(history.folder, writing=False) as store:
        record = store.record()
        # A start that no check asked for was taken in place of a lost one, after some work.
        if not (record and history.is_of(record, goal)) or record.named is None:
            return ChangedTests([], None, _LOST)
        protected, now = ProtectedFiles(record.named, protect), store.latest()
        first = store.first(now)
        if goal.is_scoring:  # nobody is asked about a score, so a person's edits are the start
            first = _with_edits_of_others(store, first)
        installed = protected_files.watched(folder, now)
        tampered = _tampered(record, installed) + _disguised(first, now, protected)
        first, now = _only_files(first), _only_files(now)
        # In a project with no tests, new ones weaken nothing, and may be all that there is.
        had_tests = any(TEST.search(name) for name in first)
        has_tests = any(TEST.search(name) for name in now)

        def is_for_linter(name: str) -> bool:
            new = None if has_tests else store.version(now.get(name))
            return bool(LINTER.search(name) or (new and LINTER_SECTION.search(new.content)))

        # The check's own reports, such as coverage, may be named after the tests.
        ignored = {edit.name for edit in store.edits() if edit.ignored}
        outputs = {name for name in ignored if record.is_output(name, is_new=name not in first)}
        originals = {
            name: store.version(first.get(name))
            for name in snapshots.changed(first, now)
            if name not in outputs
            if name in protected
            if had_tests or name in first or name in record.named or is_for_linter(name)
        }
    originals = {n: old for n, old in originals.items() if not _only_dependencies(folder, n, old)}
    if not (names := list(dict.fromkeys([*originals, *tampered]))):
        return None
    kept = {name: old for name, old in originals.items() if old}
    keys = list(map((now | installed).get, names))
    diff = f"{clip(_diff(folder, names, kept), 3 * KB)}\n#{digest(str(keys))}"
    return ChangedTests(names, kept if len(kept) == len(originals) and not tampered else None, diff)


def only_adds_tests(change: Difference) -> bool:
    """Whether it is a new file of tests, or one in which every old test stands as it was."""
    if not (_TEST_CODE.search(change.name) and change.new.mode):
        return False
    old, new = (each.content.splitlines() for each in (change.old, change.new))
    return not old or all(
        kind == "equal" or (kind == "insert" and _NEW_TEST.match(b"".join(new[start:end])))
        for kind, _, _, start, end in SequenceMatcher(None, old, new).get_opcodes()
    )


def _with_edits_of_others(store: Store, first: Snapshot) -> Snapshot:
    own, keys = edits.own_steps(store), dict[str, str | None](first)
    for edit in store.edits():
        if edit.step not in own and keys.get(edit.name) == edit.old:
            keys[edit.name] = edit.new
    return {name: key for name, key in keys.items() if key}


def _tampered(record: Record, installed: Snapshot) -> list[str]:
    return [
        name
        for name in snapshots.changed(record.installed, installed)
        if SELF_LOADING.search(name)
        or name in record.installed
        # In a worktree's environment, a new pytest would hide the one that it borrows.
        or PYTEST.sub("/bin/pytest", name) in record.installed
    ]


def _disguised(first: Snapshot, now: Snapshot, protected: ProtectedFiles) -> list[str]:
    """The tests in folders that have been made to look installed, which pytest passes over."""
    hidden = tuple(name for name in now if name.endswith("/") and name not in first)
    return [name for name in first if name.startswith(hidden) and name in protected]


def _only_files(snapshot: Snapshot) -> Snapshot:
    return {
        name: key
        for name, key in snapshot.items()
        if key != FOLDER and name[-1] != "/" and not is_gits(name)
    }


def _only_dependencies(folder: Path, name: str, old: Version | None) -> bool:
    new = snapshots.read(folder / name)[1]
    both = old and old.mode and new.mode
    return bool(
        old and both and protected_files.only_dependencies_differ(name, old.content, new.content)
    )


def _diff(folder: Path, names: list[str], originals: dict[str, Version]) -> str:
    shown = {}
    for name in names[:SHOWN] if programs.find("git") else ():
        key, new = snapshots.read(folder / name)
        if name in originals and key == new.key and not is_secret(name):
            shown[name] = Difference(name, originals[name], new)
    patch = patches.patch([*shown.values()], binary=False, context=1).decode(errors="replace")
    lines = [line for line in patch.split("\n")[:-1] if not line.startswith("index ")]
    lines += [f"{name} has changed." for name in names if name not in shown][:SHOWN]
    return "\n".join(lines)
