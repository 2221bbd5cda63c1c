"""A workspace over the course of a thread's latest goal: its start, and what each turn changed.

A snapshot is taken before and after each attempt. What changes in between is the turn's own, and
what changes between attempts is a person's or another goal's.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import Permanent
from ..rules.goal import Goal
from ..rules.text import digest
from . import edits, files, git, patches, protected_files, snapshots, upgrades
from .changes import Changes
from .folders import is_gits, is_secret, parents
from .patches import Difference
from .protected_files import ProtectedFiles
from .snapshots import Snapshot
from .store import FILE, Edit, Record, Store
from .workspace import Workspace
from .worktree import Worktree, commits, markers


def changes_of(thread_folder: Path, goal_id: str | None) -> Changes | None:
    """What a goal has changed, or None if this machine has no snapshots of it."""
    if not (thread_folder / FILE).exists():
        return None
    with Store.open(thread_folder, writing=False) as store:
        changes = store.changes()
    return changes if goal_id in changes.goal_ids else None


class History:
    """One thread's snapshots of a workspace. A goal that the model sets continues them."""

    def __init__(self, workspace: Workspace, thread_folder: Path) -> None:
        self.workspace, self.folder = workspace, thread_folder

    @staticmethod
    def stored(thread_folder: Path) -> History | None:
        """The history that a worker left in a thread's folder, if there is one."""
        if not (thread_folder / FILE).exists():
            return None
        with Store.open(thread_folder, writing=False) as store:
            if not (record := store.record()):
                return None
        worktree, folder = Worktree.of(thread_folder), Path(record.workspace)
        is_its = worktree and folder.is_relative_to(worktree.root)
        return History(Workspace(folder, worktree if is_its else None), thread_folder)

    @contextmanager
    def opened(self) -> Iterator[tuple[Store, Record]]:
        if (self.folder / FILE).exists():
            with Store.open(self.folder) as store:
                if record := store.record():
                    yield store, record
                    store.save(record)
                    return
        raise Permanent(f"The snapshots in {self.folder} are gone.")

    def is_of(self, record: Record, goal: Goal | None) -> bool:
        same_goal = not goal or record.goal_id == goal.first_id
        return same_goal and record.workspace == str(self.workspace.folder)

    def _record_of(self, store: Store, goal: Goal | None) -> Record | None:
        """The record, if it is this goal's. If its folder is gone, that has been moved here."""
        if (record := store.record()) and not os.path.exists(record.workspace):
            store.follow(record.workspace, self.workspace.folder)
            record.workspace = str(self.workspace.folder)
        return record if record and self.is_of(record, goal) else None

    def start(
        self,
        goal: Goal,
        named: Iterable[str] | None = None,
        protect: Sequence[str] = (),
        checked_at: int | None = None,
    ) -> None:
        """Record the goal's start, unless that is done.

        A check adds the files that it rests on, and the time at which its first run began.
        """
        with Store.open(self.folder) as store:
            if not (record := self._record_of(store, goal)):
                record = self._begin(store, goal, ProtectedFiles(list(named or ()), protect))
            elif checked_at:
                self.catch_up(store, record)
            if named is not None:
                record.named, record.protect = sorted({*(record.named or ()), *named}), [*protect]
            if checked_at:
                written = snapshots.written_since(self.workspace.folder, store.latest(), checked_at)
                record.outputs = sorted({*record.outputs, *written})
                record.ignored_at_start = record.ignored or []
            store.save(record)

    def start_as_first_release_did(self, goal: Goal) -> None:
        """Take over the start that 0.1.0 recorded. What has changed since is the goal's."""
        before = upgrades.start_of_first_release(self.folder, self.workspace.folder)
        if not before or (self.folder / FILE).exists():
            return
        with Store.open(self.folder) as store:
            record, step = self._begin(store, goal, ProtectedFiles((), ())), store.add_step("turn")
            now = store.latest()
            for name in before.keys() & {*now, *(n for n, old in before.items() if old.mode)}:
                store.keep(before[name])
                store.add_edit(Edit(step, name, before[name].key, now.get(name), False))
            record.unended.append(step)
            store.save(record)
            edits.summarize(store, record)

    def open_turn(self, goal: Goal | None, number: int) -> None:
        """Take the snapshot before an attempt. A chat turn adds to the last goal's record."""
        with Store.open(self.folder) as store:
            if not (record := self._record_of(store, goal)):
                record = self._begin(store, goal, ProtectedFiles((), ()))
            else:
                record.external = bool(goal and goal.drive == "external")
                self.catch_up(store, record)
            if goal and goal.goal_id not in (changes := store.changes()).goal_ids:
                changes.goal_ids.append(goal.goal_id)
                store.save(changes)
            record.open, record.undoing = store.add_step("turn", number), None
            record.unended.append(record.open)
            store.save(record)

    def is_open(self) -> bool:
        """Whether an attempt has had its first snapshot, and not yet its second."""
        if not (self.folder / FILE).exists():
            return False
        with Store.open(self.folder, writing=False) as store:
            return bool((record := store.record()) and record.open and self.is_of(record, None))

    def close_turn(self, *, opened_here: bool = True) -> None:
        """Take the snapshot after an attempt."""
        with self.opened() as (store, record):
            if record.open:
                self.catch_up(store, record)
                if opened_here and record.open in record.unended:
                    record.unended.remove(record.open)
                record.open = None

    def commit(self, message: str) -> None:
        """In a worktree, commit the work, and take note of what no snapshot shows."""
        self.workspace.commit(message)
        if worktree := self.workspace.worktree:
            kept = str(worktree.kept) if worktree.kept.exists() else None
            self.note(outside=commits.changed_outside(worktree), kept=kept)
            with self.opened() as (store, record):
                edits.summarize(store, record)

    def _begin(self, store: Store, goal: Goal | None, protected: ProtectedFiles) -> Record:
        folder, scanner = self.workspace.folder, self.workspace.scanner
        before = store.record()
        last = store.latest(scanner if before and before.workspace == str(folder) else None)
        now = scanner.look(protected)
        store.update(folder, scanner, snapshots.changed(last, now), now)
        store.forget_the_past()
        store.save(Changes(goal_ids=sorted({goal.first_id, goal.goal_id}) if goal else []))
        return Record(
            goal_id=goal.first_id if goal else "",
            workspace=str(folder),
            external=bool(goal and goal.drive == "external"),
            installed=protected_files.watched(folder, now),
            ignored=git.ignored(folder),
        )

    def catch_up(self, store: Store, record: Record) -> list[Edit]:
        """Take a snapshot. What it finds changed is the open step's, or else somebody else's."""
        folder, scanner = self.workspace.folder, self.workspace.scanner
        undone = store.undone(record.undoing)[1] if record.undoing else {}
        for parent in {os.path.dirname(name) for name in undone}:  # a kill may have left a draft
            if os.path.lexists(draft := folder / parent / snapshots.DRAFT):
                draft.unlink()
        last = store.latest(scanner)
        now = scanner.look(ProtectedFiles(record.named or (), record.protect))
        store.update(folder, scanner, names := snapshots.changed(last, now), now)
        if record.ignored is None:
            names = sorted({*names} - {*upgrades.newly_covered(folder, last, now)})
            record.ignored = git.ignored(folder)
        if not names:
            return []
        found = self._attributed(store, record, names, last, now)
        for edit in found:
            store.add_edit(edit)
        edits.summarize(store, record)
        return found

    def _attributed(
        self, store: Store, record: Record, names: list[str], last: Snapshot, now: Snapshot
    ) -> list[Edit]:
        """The edits of these files, each with the step that made it."""
        was_ignored = git.Names(record.ignored or ())
        record.ignored = git.ignored(self.workspace.folder)
        is_ignored = git.Names(record.ignored)
        undone = store.undone(record.undoing)[1] if record.undoing else {}
        emptied = {f"{parent}/." for name in undone for parent in parents(name)}
        undo = next((s.id for s in store.steps() if s[1:] == ("undo", record.undoing)), 0)
        step = record.open or store.add_step("turn" if record.external else "other")
        found = []
        for name in names:
            old, new = last.get(name), now.get(name)
            # It has to be ignored on both sides, so that a change to .gitignore hides no edit.
            ignored = (not old or name in was_ignored) and (not new or name in is_ignored)
            ignored = ignored or is_gits(name) or name.endswith("/")
            # An undo made only the changes that it planned. The rest came after it was killed.
            planned = name in emptied or (name in undone and undone[name][1] == new)
            found.append(Edit(undo if planned else step, name, old, new, ignored))
        return found

    def diff(self, turn: int | None = None, *, binary: bool = True) -> tuple[bytes, list[str]]:
        """The goal's or a turn's changes as a patch, and the files that it has to leave out."""
        folder = self.workspace.folder
        # In a repository, `git apply` reads names from its top, and passes over any others.
        subfolder = folder.relative_to(files.repository(folder))
        shown, left_out = [], []
        with self.opened() as (store, record):
            if (record.open or record.external or record.undoing) and self.workspace.is_whole():
                self.catch_up(store, record)
            steps = edits.own_steps(store) if turn is None else edits.steps_of_turn(store, turn)
            for edit in edits.net(store, steps):
                is_hidden = edit.ignored or is_secret(edit.name)
                old, new = (None if is_hidden else store.version(k) for k in (edit.old, edit.new))
                if old and new:
                    shown.append(Difference(str(subfolder / edit.name), old, new))
                else:
                    left_out.append(edits.shown_name(edit.name))
            left_out += store.changes().outside
        return patches.patch(shown, binary=binary), list(dict.fromkeys(left_out))

    def differences(self) -> list[Difference]:
        """The goal's changes to the work as of the latest snapshot, less secret and large files."""
        found = []
        with Store.open(self.folder, writing=False) as store:
            for edit in edits.net(store, edits.own_steps(store)):
                if not (edit.ignored or is_secret(edit.name)):
                    old, new = store.version(edit.old), store.version(edit.new)
                    found += [Difference(edit.name, old, new)] if old and new else []
        return found

    def changes(self) -> Changes:
        with Store.open(self.folder, writing=False) as store:
            return store.changes()

    def note(self, **facts: object) -> None:
        """Set these fields of the goal's `Changes`."""
        with self.opened() as (store, _):
            store.save(store.changes().model_copy(update=facts))

    def work_id(self) -> str:
        """The branch's commit, or else a digest of the files that the goal changed, as they are."""
        if worktree := self.workspace.worktree:
            return worktree.tip()
        names = [file.name for file in self.changes().files]
        keys = [snapshots.read(self.workspace.folder / name)[0] for name in names]
        return digest(ascii([names, keys]))

    def unresolved(self) -> str | None:
        """What the branch still has of a conflict that a merge brought into it."""
        worktree = self.workspace.worktree and Worktree.of(self.folder)  # as it is saved now
        if worktree and worktree.has_others_work:
            return markers.unresolved(worktree.repository, str(worktree.start), worktree.tip())
        return None

    def has_changed_since_verified(self) -> bool:
        """Whether the work differs from what passed the last claim. Deleted work does not."""
        verified = self.changes().verified
        is_there = self.workspace.worktree or self.workspace.folder.is_dir()
        return bool(verified and is_there and self.work_id() not in (verified, ""))
