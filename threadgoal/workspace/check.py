"""The check that is a shell command."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ..errors import Permanent
from ..hooks import CheckResult, Verification
from ..rules.goal import Goal
from . import process
from .files import listing
from .sandbox import Sandbox
from .start import Start

# How the shell, Python, make and npm say that they cannot find what they were told to run.
_MISSING = re.compile(
    r"""^(?:
        \S*sh:\ (?:(?:line\ )?\d+:\ )?(\S+):\ (?:.*not\ found|Permission\ denied|No\ such.*)
      | \S*python[\d.]*:\ No\ module\ named\ (\S+)
      | \S*python[\d.]*:\ can't\ open\ file\ '(.+)':.*
      | make:\ \*\*\*\ No\ rule\ to\ make\ target\ .(\S+).\.\ +Stop\.
      | npm\ \S+\ Missing\ script:\ "(.+)"
    )$""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class CommandCheck:
    """A check that passes when a shell command exits with 0. It sees no secrets."""

    command: str
    cwd: Path | None
    sandbox: Sandbox | None = None
    protect: Sequence[str] = ()
    allow_test_changes: bool = False

    async def __call__(self, goal: Goal) -> CheckResult:
        return await self.run()

    async def run(self, timeout: float | None = None, copy: Path | None = None) -> CheckResult:
        """Run it in the workspace, or in a copy that stands in for that."""
        command, cwd, env = self.command, self.cwd, process.without()
        if copy and not self.sandbox:
            command, cwd = command.replace(str(cwd), str(copy)), copy
        code, output = await process.run_in(
            self.sandbox, command, cwd, env, timeout, named=command, copy=copy
        )
        stopped = code is None
        ending = f"The check was stopped after {timeout:g} s." if stopped else f"Exit code {code}."
        return CheckResult(
            code == 0, "\n".join(filter(None, [f"$ {self.command}", output, ending]))
        )

    async def record_start(self, goal: Goal) -> None:
        if self.cwd:
            await asyncio.to_thread(Start(goal, self.cwd, self.protect).record, self.command)

    async def before_work(self, goal: Goal, timeout: float) -> tuple[CheckResult, str]:
        result = await self.run(timeout)
        named = {Path(word).name for word in re.split(r"[\s;&|()'\"]+", self.command)}
        for found in () if result.passed else _MISSING.finditer(result.output):
            name = Path(next(filter(None, found.groups()))).name
            # What the objective names too is the agent's to create.
            if name in named and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", goal.objective):
                hidden = " If it exists, the sandbox hides it." if self.sandbox else ""
                raise Permanent(f"The check cannot start. Correct it. {found[0]}.{hidden}")
        return result, await asyncio.to_thread(listing, self.cwd) if self.cwd else ""

    async def verify(self, goal: Goal, timeout: float) -> Verification:
        if not self.cwd:
            return Verification(await self.run(timeout))
        # Before the run, which may tidy up after itself.
        start = Start(goal, self.cwd, self.protect)
        moved = await asyncio.to_thread(start.moved)
        if not moved or self.allow_test_changes:
            return Verification(await self.run(timeout), moved.names if moved else [])
        with ExitStack() as stack:
            copy = None
            if moved.restorable:
                restored = start.restored(moved.names, sandboxed=bool(self.sandbox))
                copy = await asyncio.to_thread(stack.enter_context, restored)
            if not (result := await self.run(timeout)).passed:
                return Verification(result, moved.names)
            original = await self.run(timeout, copy) if copy else CheckResult(False)
        if original.passed:
            return Verification(result, moved.names)
        return Verification(result, moved.names, doubt=original.output, diff=moved.diff)


def command_check(
    command: str,
    cwd: str | Path | None = None,
    *,
    sandbox: Sandbox | None = None,
    protect: Sequence[str] = (),
    allow_test_changes: bool = False,
) -> CommandCheck:
    """With `cwd`, a claim must also pass with the tests there as they were when the goal began."""
    if not command.strip():
        raise ValueError("The check command is blank, and would pass every claim.")
    if (sandbox or protect) and not cwd:
        raise ValueError("A sandbox and protected files need the workspace, so give cwd.")
    globs = [protect] if isinstance(protect, str) else list(protect)
    return CommandCheck(
        command, Path(cwd).resolve() if cwd else None, sandbox, globs, allow_test_changes
    )
