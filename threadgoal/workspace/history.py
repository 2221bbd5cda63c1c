"""A workspace over the course of a goal: its start, and what each turn changed.

A snapshot is taken before and after each attempt. What changes in between is the turn's own, and
what changes between attempts is a person's or another goal's.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import Refused
from ..local.checkout import Checkout
from ..local.folders import is_secret, walk
from ..local.home import thread_path
from ..rules.goal import Goal
from ..rules.text import encodable
from . import changes, files, patches, snapshots
from .changes import Change
from .goalposts import Goalposts
from .patches import Version
from .snapshots import Snapshot, is_work
from .store import Edit, Record, Store

# Of the installed packages, these are watched: what loads by itself, and the test runners.
SELF_LOADING = re.compile(r"\.pth$|/(site|user)customize\b")
_RUNNERS = re.compile(r"/(\.?bin|_?pytest\w*|pluggy|@?(jest|vitest)[\w-]*|mocha|chai|expect)/")
PYTEST = re.compile(r"/lib/[^/]+/site-packages/(_?pytest|pluggy)[/.].*")


class History:
    """The snapshots of a thread's latest goal. A goal that the model sets continues them."""

    def __init__(self, thread_id: str) -> None:
        self.thread_id, self.file = thread_id, thread_path(thread_id) / "snapshots.db"

    def start(
        self,
        workspace: Path,
        goal: Goal,
        named: Iterable[str] | None = None,
        protect: Sequence[str] = (),
    ) -> None:
        """Record the goal's start, unless that is done. A check adds the files that it rests on."""
        with Store.open(self.file) as store:
            record = store.record()
            if not (record and is_of(record, workspace, goal)):
                record = self._begin(store, workspace, goal, Goalposts(list(named or ()), protect))
            if named is not None:
                record.named, record.protect = sorted({*(record.named or ()), *named}), [*protect]
            store.save(record)

    def open_turn(self, workspace: Path, goal: Goal | None, number: int) -> None:
        """Take the snapshot before an attempt. A chat turn adds to the last goal's record."""
        with Store.open(self.file) as store:
            record = store.record()
            if not (record and is_of(record, workspace, goal)):
                record = self._begin(store, workspace, goal, Goalposts((), ()))
            else:
                record.external = bool(goal and goal.drive == "external")
                self.catch_up(store, record)
            if goal and changes.changed_files(self.thread_id, goal.goal_id) is None:
                changes.save(self.thread_id, [record.goal_id, goal.goal_id], _counted(store))
            record.open = store.add_step("turn", number)
            record.unended.append(record.open)
            store.save(record)

    def close(self, message: str, *, opened_here: bool = True) -> None:
        """Take the snapshot after an attempt or an undo. In a worktree, commit it too."""
        try:
            with Store.open(self.file) as store:
                if (record := store.record()) and record.open:
                    self.catch_up(store, record)
                    if opened_here and record.open in record.unended:
                        record.unended.remove(record.open)
                    record.open = None
                    store.save(record)
        finally:
            if checkout := Checkout.of(self.thread_id):
                checkout.commit(message)

    def _begin(self, store: Store, workspace: Path, goal: Goal | None, posts: Goalposts) -> Record:
        last = store.latest(workspace)
        store.update(workspace, last, now := snapshots.look(workspace, {}, posts), posts)
        store.forget_the_past()
        goal_id = goal.first_id if goal else ""
        changes.save(self.thread_id, [goal_id, goal.goal_id if goal else ""], [])
        return Record(
            goal_id=goal_id,
            workspace=str(workspace),
            external=bool(goal and goal.drive == "external"),
            installed=watched(workspace, now),
        )

    def catch_up(self, store: Store, record: Record) -> Snapshot:
        """Take a snapshot. What it finds changed is the open step's, or else somebody else's."""
        workspace, posts = Path(record.workspace), Goalposts(record.named or (), record.protect)
        last = store.latest(workspace)
        now = snapshots.look(workspace, last, posts)
        if names := store.update(workspace, last, now, posts):
            step = record.open or store.add_step("turn" if record.external else "other")
            for name in names:
                store.add_edit(Edit(step, name, last.get(name), now.get(name)))
            if record.open or record.external:
                changes.save(self.thread_id, [record.goal_id], _counted(store))
        return now

    @contextmanager
    def reading(self) -> Iterator[tuple[Store, Record]]:
        if self.file.exists():
            with Store.open(self.file) as store:
                if record := store.record():
                    yield store, record
                    return
        raise Refused(
            "not_allowed",
            f"This machine has no snapshots of thread {self.thread_id}. "
            "A worker takes them when it runs a turn in a workspace. For another thread, such as "
            "one of a list, give --thread.",
        )

    def diff(self, turn: int | None = None, *, binary: bool = True) -> tuple[bytes, list[str]]:
        """The goal's or a turn's changes as a patch, and the files that it has to leave out."""
        with self.reading() as (store, record):
            workspace = Path(record.workspace)
            if (record.open or record.external) and workspace.is_dir():
                self.catch_up(store, record)
            # In a repository, `git apply` reads names from its top, and passes over any others.
            subfolder = workspace.relative_to(files.repository(workspace))
            steps = own_steps(store) if turn is None else steps_of_turn(store, turn)
            parts, left_out = [], []
            for edit in net_edits(store, steps):
                old, new = store.content(edit.old), store.content(edit.new)
                if old is None or new is None or is_secret(edit.name):
                    left_out.append(edit.name)
                    continue
                was, now = (snapshots.mode(key) if key else 0 for key in (edit.old, edit.new))
                versions = Version(was, old), Version(now, new)
                parts.append(patches.patch(str(subfolder / edit.name), *versions, binary=binary))
        return b"".join(parts), list(dict.fromkeys(left_out))


def is_of(record: Record, workspace: Path, goal: Goal | None) -> bool:
    same_goal = not goal or record.goal_id == goal.first_id
    return same_goal and record.workspace == str(workspace)


def watched(workspace: Path, now: Snapshot) -> Snapshot:
    """The files of installed packages by which a check could be made to pass."""
    packages = (
        folder + name
        for folder in now
        if folder.endswith("/")
        for name in walk(workspace / folder, into_environments=True)
    )
    names = (
        n for n in packages if _RUNNERS.search(n) or SELF_LOADING.search(n) or PYTEST.search(n)
    )
    return {encodable(name): key for name, key in snapshots.snapshot(workspace, names).items()}


def own_steps(store: Store) -> set[int]:
    return {step.id for step in store.steps() if step.kind != "other"}


def steps_of_turn(store: Store, number: int) -> set[int]:
    turns = [step for step in store.steps() if step.kind == "turn" and step.number]
    if found := {step.id for step in turns if step.number == number}:
        return found
    known = f"turns {turns[0].number} to {turns[-1].number}" if turns else "no turn yet"
    raise Refused("invalid", f"There is no snapshot of turn {number}. This goal has {known}.")


def net_edits(store: Store, steps: set[int]) -> list[Edit]:
    """What these steps did to the work, in all. A file has several if others changed it between."""
    by_name: defaultdict[str, list[Edit]] = defaultdict(list)
    for edit in (edit for edit in store.edits() if edit.step in steps):
        earlier = by_name[edit.name]
        if edit.new in (olds := [each.old for each in earlier]):  # the file is back as it was
            del earlier[olds.index(edit.new) :]
        else:
            earlier.append(edit)
    net: list[Edit] = []
    for edit in (edit for name in sorted(by_name) for edit in by_name[name]):
        if net and (net[-1].name, net[-1].new) == (edit.name, edit.old):
            edit = net.pop()._replace(new=edit.new)
        net.append(edit)
    return [edit for edit in net if is_work(edit.old) or is_work(edit.new)]


def _counted(store: Store) -> list[Change]:
    totals: dict[str, tuple[int, int] | None] = {}
    for edit in net_edits(store, own_steps(store)):
        old, new = store.content(edit.old), store.content(edit.new)
        so_far = totals.get(edit.name, (0, 0))
        if old is None or new is None or so_far is None or patches.is_binary(old, new):
            totals[edit.name] = None
        else:
            added, removed = patches.count(old, new)
            totals[edit.name] = so_far[0] + added, so_far[1] + removed
    return [Change(encodable(name), *(lines or (None, None))) for name, lines in totals.items()]
