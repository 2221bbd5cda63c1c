"""Running a check on exactly the work that a goal delivers, and with the tests it began with."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ..hooks import CheckResult, Verification
from ..local import programs
from ..rules import prompt
from ..rules.goal import Goal
from ..rules.text import KB, clip
from . import inline, patches, runners, scan
from .changed_tests import changed_tests
from .check_run import CheckRun
from .history import History
from .runners import Report
from .shadow import Shadow
from .snapshots import Version
from .worktree import aside, commits, left_out
from .worktree.left_out import LeftOut

# The files that say which packages a project needs.
_MANIFEST = re.compile(
    r"(^|/)(package\.json|pyproject\.toml|setup\.(py|cfg)|Pipfile|[^/]*requirements[^/]*"
    r"|environment\.ya?ml|[^/]*[.-]lock(\.\w+)?)$"
)


@dataclass
class Claim:
    """A claim of completion that a command is to verify. A snapshot has just been taken."""

    history: History
    goal: Goal
    command: str
    run: Callable[[Shadow | None], Awaitable[CheckRun]]
    sandboxed: bool
    protect: Sequence[str]
    allow_test_changes: bool

    async def verify(self) -> Verification:
        """If files changed while the check ran, it has not seen them, so it runs once more."""
        workspace = self.history.workspace
        found = await self._verify_once()
        if found.result.passed and await asyncio.to_thread(self._work_has_changed):
            await asyncio.to_thread(workspace.commit, "Keep what changed while the check ran")
            found = await self._verify_once()
            await asyncio.to_thread(self._work_has_changed)
        if found.result.passed and workspace.worktree:
            await asyncio.to_thread(commits.hold_back, workspace.worktree)
        return found

    async def _verify_once(self) -> Verification:
        history, worktree = self.history, self.history.workspace.worktree
        tests = await asyncio.to_thread(changed_tests, history, self.goal, self.protect)
        left = await asyncio.to_thread(note_left_out, history)
        run, start = await self._run_with(left, {}), await asyncio.to_thread(self._first_report)
        names, proof = tests.names if tests else [], runners.proof(start, run.tests)
        found = Verification(run.within(4 * KB), names, proof=proof)
        if not run.passed:
            missing = [*left.files, *left.line_ends]
            told = f"\n{prompt.checked_without(missing)}" if missing else ""
            result = CheckResult(False, run.within(4 * KB - len(told[: 2 * KB])).output + told)
            return replace(found, result=result, failure=run.failure)
        differences = await asyncio.to_thread(history.differences)
        signs = await asyncio.to_thread(lambda: [*scan.findings(differences)])
        found = replace(found, findings=[*self._lost(start, run, same_tests=not tests), *signs])
        if tests and not self.allow_test_changes and tests.originals is None:
            return replace(found, doubt="", diff=tests.diff)

        # It has to pass with the tests and the installed packages as they were, too.
        packages = await asyncio.to_thread(self._altered_packages)
        originals = dict.fromkeys(packages, aside.LENT_AGAIN)
        diffs = [f"{name} has changed." for name in packages]
        if tests and tests.originals and not self.allow_test_changes:
            originals |= tests.originals
            diffs.append(tests.diff)
        if not self.allow_test_changes:
            source = [each for each in differences if each.name not in originals]
            for each in await asyncio.to_thread(lambda: [*inline.as_they_were(source)]):
                originals[each.name] = each.old
                diffs.append(await asyncio.to_thread(_shown, each))
        top = PurePosixPath(worktree.subfolder if worktree else "")
        swaps = {str(top / name): old for name, old in originals.items()}
        if not swaps:
            return found
        try:
            original = await self._run_with(left, swaps)
        finally:  # or a build tool would take what it has just built for the work
            for name in originals.keys() - packages:
                with suppress(OSError):
                    os.utime(history.workspace.folder / name, follow_symlinks=False)
        if original.passed:
            lost = [*found.findings] or self._lost(start, original, same_tests=True)
            return replace(found, findings=lost)
        names = list(dict.fromkeys([*packages, *names, *originals]))
        doubt = original.within(3 * KB).output
        return replace(found, changed_tests=names, doubt=doubt, diff="\n".join(diffs))

    def _first_report(self) -> Report | None:
        with self.history.opened() as (_, record):
            return record.reports.get(self.command)

    def _lost(self, start: Report | None, run: CheckRun, *, same_tests: bool) -> list[str]:
        """What the runners' own counts hold against a run that passed."""
        if not start:
            return []
        lost = runners.losses(start, run.tests, same_tests=same_tests)
        denied = [*runners.contradictions(start, run.tests)]
        return denied or ([] if self.allow_test_changes else [*lost])

    def _altered_packages(self) -> list[str]:
        """The user's installed packages that the goal changed in a worktree, with no word why."""
        changes, worktree = self.history.changes(), self.history.workspace.worktree
        if not worktree or any(_MANIFEST.search(file.name) for file in changes.files):
            return []
        folders = (name for name in changes.lost if name.endswith("/"))
        lent = (name for name in folders if not name.endswith((".cache/", ".git/", "target/")))
        return [n for n in lent if Path(worktree.repository, worktree.subfolder, n).is_dir()]

    async def _run_with(self, left: LeftOut, originals: Mapping[str, Version]) -> CheckRun:
        workspace, stack = self.history.workspace, ExitStack()

        def prepare() -> Shadow | None:
            workspace.renew_times([file.name for file in self.history.changes().files])
            swaps, scratch = {**left.swaps, **originals}, self.history.folder
            view = workspace.swapped(swaps, left.outputs, scratch, sandboxed=self.sandboxed)
            return stack.enter_context(view)

        preparing = asyncio.create_task(asyncio.to_thread(prepare))
        try:
            return await self.run(await asyncio.shield(preparing))
        finally:  # even after a pause, the files are back before anything else looks at them
            await asyncio.wait([preparing])
            await asyncio.to_thread(stack.close)

    def _work_has_changed(self) -> bool:
        """Take a snapshot. New files, ignored files and the check's usual outputs do not count."""
        with self.history.opened() as (store, record):
            edits = self.history.catch_up(store, record)
        touched = (edit for edit in edits if edit.old and not edit.ignored)
        return any(not record.is_output(edit.name, is_new=False) for edit in touched)


def _shown(difference: patches.Difference) -> str:
    if not programs.find("git"):
        return f"{difference.name} has changed."
    patch = patches.patch([difference], binary=False, context=1).decode(errors="replace")
    return clip(re.sub(r"\nindex .*", "", patch, count=1).strip(), KB)


def note_left_out(history: History) -> LeftOut:
    """What a worktree's commit leaves out, with the check's own outputs told from the rest."""
    if not (worktree := history.workspace.worktree):
        return LeftOut()
    left = left_out.find(worktree)
    with history.opened() as (store, record):
        others = {step.id for step in store.steps() if step.kind == "other"}
        by_hand = {edit.name for edit in store.edits() if edit.step in others}
        made = {edit.name for edit in store.edits() if not edit.old}
    for name in left.files:
        short = name.removeprefix(f"{worktree.subfolder}/")
        if short not in by_hand and record.is_output(short, is_new=short in made):
            left.outputs.add(name)
    left.files = [name for name in left.files if name not in left.outputs]
    history.note(left_out=left.files)
    return left
