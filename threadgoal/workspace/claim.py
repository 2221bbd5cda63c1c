"""Running a check on exactly the work that a goal delivers, and with the tests it began with."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ..hooks import CheckResult, Verification
from ..rules import prompt
from ..rules.goal import Goal
from .changed_tests import changed_tests
from .history import History
from .shadow import Shadow
from .snapshots import Version
from .worktree import commits, left_out


@dataclass
class Claim:
    """A claim of completion that a command is to verify. A snapshot has just been taken."""

    history: History
    goal: Goal
    run: Callable[[Shadow | None], Awaitable[CheckResult]]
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
        swaps, missing = await asyncio.to_thread(note_left_out, history)
        found = Verification(await self._run_with(swaps), tests.names if tests else [])
        if not found.result.passed:
            told = prompt.checked_without(missing) if missing else ""
            return replace(
                found, result=CheckResult(False, f"{found.result.output}\n{told}".strip())
            )
        if not tests or self.allow_test_changes:
            return found
        original = CheckResult(False)
        if tests.originals is not None:
            top = PurePosixPath(worktree.subfolder if worktree else "")
            originals = {str(top / name): old for name, old in tests.originals.items()}
            original = await self._run_with(swaps | originals)
        return found if original.passed else replace(found, doubt=original.output, diff=tests.diff)

    async def _run_with(self, swaps: Mapping[str, Version]) -> CheckResult:
        workspace, stack = self.history.workspace, ExitStack()

        def prepare() -> Shadow | None:
            workspace.renew_times([file.name for file in self.history.changes().files])
            view = workspace.swapped(swaps, self.history.folder, sandboxed=self.sandboxed)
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


def note_left_out(history: History) -> tuple[dict[str, Version], list[str]]:
    """What turns a worktree into its commit, and the files that a person should hear of."""
    if not (worktree := history.workspace.worktree):
        return {}, []
    found = left_out.find(worktree)
    history.note(left_out=(names := not_by_check(history, found.files)))
    return found.swaps, names


def not_by_check(history: History, names: list[str]) -> list[str]:
    """Those of a worktree's files that are more than the check's own output."""
    assert history.workspace.worktree
    top = history.workspace.worktree.subfolder
    with history.opened() as (store, record):
        others = {step.id for step in store.steps() if step.kind == "other"}
        by_hand = {edit.name for edit in store.edits() if edit.step in others}
    inside = {name: name.removeprefix(f"{top}/") for name in names}
    return [
        name
        for name, short in inside.items()
        if short in by_hand or not record.is_output(short, is_new=False)
    ]
