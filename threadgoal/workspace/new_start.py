"""Moving a goal's start to a later commit, when other work has come into its worktree.

Otherwise that work would count as a change: its tests as tests that the goal has altered, and the
markers of a conflict as lines that it has removed.
"""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from . import edits, snapshots
from .git import joined
from .history import History
from .protected_files import ProtectedFiles
from .runners import Report
from .store import Edit
from .worktree import Worktree, markers


def move_start(history: History, counts: Mapping[str, Report] = {}) -> None:
    """What has changed since the latest snapshot came with the commit that the branch starts at.

    `counts` are the tests of that commit, by the check's command.
    """
    workspace = history.workspace
    assert workspace.worktree
    with history.opened() as (store, record), TemporaryDirectory(dir=history.folder) as scratch:
        last = store.latest(workspace.scanner)
        now = workspace.scanner.look(ProtectedFiles(record.named or (), record.protect))
        store.update(
            workspace.folder, workspace.scanner, names := snapshots.changed(last, now), now
        )
        own = {markers.NOTE, *(edit.name for edit in store.edits() if not edit.ignored)}
        shared = own.intersection(names)
        start, step = _files_at_start(workspace.worktree, shared, scratch), store.add_step("turn")
        for name in sorted(shared):
            key, version = snapshots.read(start / name)
            store.keep(version)
            store.forget_edits(name)
            if key != now.get(name):
                store.add_edit(Edit(step, name, key, now.get(name), False))
        edits.summarize(store, record)
        for command, old in record.reports.items():
            record.reports[command] = counts.get(command) or _uncounted(old)


def _uncounted(old: Report) -> Report:
    """The same runners have to report, but how many tests they have is no longer known."""
    return Report(runners=old.runners, failed=old.failed, extra=old.failed, cut_short=True)


def _files_at_start(worktree: Worktree, names: set[str], scratch: str) -> Path:
    """A folder with those of these files that the branch's first commit has."""
    repo, env = worktree.linked(), {"GIT_INDEX_FILE": f"{scratch}/index"}
    paths = {Path(worktree.subfolder, name).as_posix() for name in names}
    there = paths.intersection(repo.tree(str(worktree.start)))
    repo.git("-c", "core.sparseCheckout=false", "read-tree", str(worktree.start), env=env)
    words = ("checkout-index", f"--prefix={scratch}/files/", "-z", "--stdin")
    repo.git(*words, stdin=joined(there), env=env)
    return Path(scratch, "files", worktree.subfolder)
