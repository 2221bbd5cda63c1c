"""The check that is a shell command."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..errors import Permanent
from ..hooks import CheckResult, Verification
from ..rules.goal import Goal
from . import process, protected_files
from .claim import Claim
from .files import listing, require_present
from .history import History
from .prepared import Prepared, Ran
from .sandbox import Needs, Sandbox
from .sandbox.lacks import Lack, held_back, still_missed
from .sandbox.variables import Source
from .shadow import Shadow
from .workspace import Workspace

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
_PLACEHOLDER = "placeholder"
_MOST_TRIALS = 3


@dataclass(frozen=True)
class CommandCheck:
    """A check that passes when a shell command exits with 0. It sees no secrets."""

    command: str
    workspace: Workspace | None
    sandbox: Sandbox | None = None
    protect: Sequence[str] = ()
    allow_test_changes: bool = False

    async def __call__(self, goal: Goal) -> CheckResult:
        return await self.run()

    async def run(
        self, timeout: float | None = None, stand_in: Shadow | None = None
    ) -> CheckResult:
        """Run it in the workspace, or in a folder that stands in for that."""
        async with self._prepared(stand_in) as prepared:
            return self._result(await prepared.run(timeout=timeout), timeout)

    @asynccontextmanager
    async def _prepared(self, stand_in: Shadow | None = None) -> AsyncIterator[Prepared]:
        command, env, sandbox = self.command, process.without(), self.sandbox
        if not self.workspace:
            yield Prepared(command, None, env)
            return
        env.pop("PYTHONPYCACHEPREFIX", None)  # or stale bytecode could be anywhere
        env = sandbox.environment(env) if sandbox else env
        needs = Needs(named=command, stand_in=stand_in)
        async with self.workspace.prepared(command, env, sandbox, needs, fresh=True) as prepared:
            yield prepared

    async def _first_run(self, timeout: float) -> Ran:
        """Run it, and halt the goal if it fails because of the sandbox."""
        deadline = time.monotonic() + timeout
        async with self._prepared() as prepared:
            ran = await prepared.run(timeout=timeout)
        if not (self.sandbox and prepared.limits and ran.code):
            return ran
        causes = [lack for lack in ran.lacks if lack.decisive]
        suspects = (await asyncio.to_thread(prepared.limits.suspects, ran.output))[:_MOST_TRIALS]
        for source in suspects:
            if proven := await self._trial(source, deadline):
                causes += proven
                break
        if causes:
            raise Permanent(self.sandbox.refusal(causes))
        cleared = {lack.option for each in suspects for lack in held_back(each.names, each.file)}
        return replace(ran, lacks=[lack for lack in ran.lacks if lack.option not in cleared])

    async def _trial(self, source: Source, deadline: float) -> list[Lack]:
        """Run it with placeholders for these variables. It lacked those that it stops missing."""
        async with self._prepared() as prepared:
            if source.file and prepared.limits:
                text = "".join(f"{name}={_PLACEHOLDER}\n" for name in source.names)
                prepared.limits.layout.fill(source.file, text)
            added = {} if source.file else dict.fromkeys(source.names, _PLACEHOLDER)
            trial = replace(prepared, env={**prepared.env, **added})
            ran = await trial.run(timeout=max(0, deadline - time.monotonic()))
        if ran.code is None:
            return []
        missed = still_missed(ran.output)
        return held_back([name for name in source.names if name not in missed], source.file)

    def _result(self, ran: Ran, timeout: float | None) -> CheckResult:
        code, stopped = ran.code, ran.code is None
        ending = f"The check was stopped after {timeout:g} s." if stopped else f"Exit code {code}."
        lines = [f"$ {self.command}", ran.told, ending]
        return CheckResult(code == 0, "\n".join(filter(None, lines)))

    async def record_start(self, goal: Goal, history: History | None, ran_at: int = 0) -> None:
        """Take note of the workspace, unless that is done. Another command adds what it names."""
        if self.workspace and history:
            require_present(folder := self.workspace.folder)
            named = protected_files.named_by(self.command, folder, goal.objective)
            await asyncio.to_thread(history.start, goal, named, self.protect, ran_at)

    async def before_work(
        self, goal: Goal, history: History | None, timeout: float
    ) -> tuple[CheckResult, str]:
        """Run it, and record the start with what it left. Returns the result, and the files."""
        began = time.time_ns()
        await asyncio.sleep(0.02)  # the clock that dates files lags by a few milliseconds
        result = self._result(await self._first_run(timeout), timeout)
        named = {Path(word).name for word in re.split(r"[\s;&|()'\"]+", self.command)}
        for found in () if result.passed else _MISSING.finditer(result.output):
            name = Path(next(filter(None, found.groups()))).name
            # What the objective names too is the agent's to create.
            if name in named and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", goal.objective):
                hidden = " If it exists, the sandbox hides it." if self.sandbox else ""
                raise Permanent(f"The check cannot start. Correct it. {found[0]}.{hidden}")
        await self.record_start(goal, history, began)
        workspace = self.workspace
        return result, await asyncio.to_thread(listing, workspace.folder) if workspace else ""

    async def verify(self, goal: Goal, history: History | None, timeout: float) -> Verification:
        if not (self.workspace and history):
            return Verification(await self.run(timeout))
        terms = (bool(self.sandbox), self.protect, self.allow_test_changes)
        return await Claim(history, goal, partial(self.run, timeout), *terms).verify()


def command_check(
    command: str,
    cwd: str | Path | Workspace | None = None,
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
    workspace = Workspace.of(cwd) if cwd else None
    return CommandCheck(command, workspace, sandbox, globs, allow_test_changes)
