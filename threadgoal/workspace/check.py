"""The check that is a shell command."""

import asyncio
import re
import signal
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic_core import to_json

from ..errors import Permanent
from ..hooks import CheckResult, Verification
from ..rules.goal import Goal
from ..rules.text import KB
from . import measurement, process, protected_files, runner_options
from .changed_tests import only_adds_tests
from .check_run import CheckRun, WholeOutput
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
    score: str | None = None
    """A command whose last number is the score."""

    async def __call__(self, goal: Goal) -> CheckResult:
        return await self.run()

    async def run(
        self,
        timeout: float | None = None,
        stand_in: Shadow | None = None,
        *,
        test: str = "",
        stdin: str = "",
    ) -> CheckRun:
        """Run it in the workspace, or in a folder that stands in for that."""
        async with self._prepared(stand_in, test) as prepared:
            ran = await prepared.run(stdin, timeout, kept=(whole := WholeOutput()))
        return await asyncio.to_thread(CheckRun.of, self.command, ran, whole, timeout)

    async def measure(self, timeout: float, like: str) -> tuple[CheckResult, str]:
        command = self.score or self.command
        async with self._prepared(command=command) as prepared:
            ran = await prepared.run(timeout=timeout)
        if "|" in command and ran.code == 128 + signal.SIGPIPE:  # as `head` ends what feeds it
            ran = replace(ran, code=0)
        told = CheckRun.of(command, ran, WholeOutput(), timeout).within(KB // 2).output
        try:
            if ran.code != 0:
                raise ValueError("The score's command failed, or a part of a pipe in it did.")
            score, wording = measurement.read(ran.output[-4 * KB :], like)
        except ValueError as error:
            return CheckResult(False, f"{error}\n{told}"), like
        return CheckResult(True, told, score), wording

    @asynccontextmanager
    async def _prepared(
        self, stand_in: Shadow | None = None, test: str = "", *, command: str = ""
    ) -> AsyncIterator[Prepared]:
        named = command or self.command
        command = measurement.strict(command) or self.command
        env, sandbox = process.without(), self.sandbox
        folder = self.workspace.folder if self.workspace else Path()
        command = runner_options.only(test, command, folder) if test else command
        if not self.workspace:
            yield Prepared(command, None, env)
            return
        command = runner_options.counting(command, folder)
        env.pop("PYTHONPYCACHEPREFIX", None)  # or stale bytecode could be anywhere
        env = sandbox.environment(env) if sandbox else env
        needs = Needs(named=named, stand_in=stand_in)
        async with self.workspace.prepared(command, env, sandbox, needs, fresh=True) as prepared:
            yield prepared

    async def _first_run(self, timeout: float, whole: WholeOutput) -> Ran:
        """Run it, and halt the goal if it fails because of the sandbox."""
        deadline = time.monotonic() + timeout
        async with self._prepared() as prepared:
            ran = await prepared.run(timeout=timeout, kept=whole)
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

    async def record_start(self, goal: Goal, history: History | None, ran_at: int = 0) -> None:
        """Take note of the workspace, unless that is done. Another command adds what it names."""
        if self.workspace and history:
            require_present(folder := self.workspace.folder)
            named = protected_files.named_by(
                f"{self.command}\n{self.score or ''}", folder, goal.objective
            )
            await asyncio.to_thread(history.start, goal, named, self.protect, ran_at)

    async def count_tests(self, goal: Goal, history: History | None, timeout: float) -> None:
        if history and runner_options.runs_tests(self.command):
            began = await _file_time()
            await self._record_run(goal, history, await self.run(timeout), began)
        else:
            await self.record_start(goal, history)

    async def _record_run(
        self, goal: Goal, history: History | None, run: CheckRun, began: int
    ) -> None:
        def keep_report(history: History) -> None:
            with history.opened() as (_, record):
                record.reports.setdefault(
                    self.command, run.tests.model_copy(update={"failing": []})
                )

        await self.record_start(goal, history, began)
        if self.workspace and history:
            await asyncio.to_thread(keep_report, history)

    async def before_work(
        self, goal: Goal, history: History | None, timeout: float
    ) -> tuple[CheckResult, str]:
        """Run it, and record the start with what it left. Returns the result, and the files."""
        began, whole = await _file_time(), WholeOutput()
        ran = await self._first_run(timeout, whole)
        result = await asyncio.to_thread(CheckRun.of, self.command, ran, whole, timeout)
        named = {Path(word).name for word in re.split(r"[\s;&|()'\"]+", self.command)}
        for found in () if result.passed else _MISSING.finditer(result.output):
            name = Path(next(filter(None, found.groups()))).name
            # What the objective names too is the agent's to create.
            if name in named and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", goal.objective):
                hidden = " If it exists, the sandbox hides it." if self.sandbox else ""
                way = "If the goal is to make that, name it in the objective."
                raise Permanent(f"The check cannot start. Correct it. {found[0]}.{hidden} {way}")
        await self._record_run(goal, history, result, began)
        files = await asyncio.to_thread(listing, self.workspace.folder) if self.workspace else ""
        return result.within(3 * KB), files

    async def verify(self, goal: Goal, history: History | None, timeout: float) -> Verification:
        result = "" if goal.result is None else to_json(goal.result).decode()
        run = partial(self.run, timeout, stdin=result)
        if not (self.workspace and history):
            return Verification((await run()).within(4 * KB))
        terms = (bool(self.sandbox), self.protect, self.allow_test_changes)
        found = await Claim(history, goal, self.command, run, *terms).verify()
        names, scores_tests = found.changed_tests, runner_options.runs_tests(self.score or "")
        # An added test weakens nothing, unless the score is taken from the tests.
        if names and found.doubt is None and not (found.findings or scores_tests):
            changes = await asyncio.to_thread(history.differences)
            added = {change.name for change in changes if only_adds_tests(change)}
            found = replace(found, changed_tests=[name for name in names if name not in added])
        # The score could rest on any of them, and passing without the changes would not show it.
        if self.score and found.changed_tests and not self.allow_test_changes:
            return replace(found, doubt=found.doubt or "")
        return found


async def _file_time() -> int:
    """A time that is before that of every file which is written from now on."""
    now = time.time_ns()
    await asyncio.sleep(0.02)  # the clock that dates files lags by a few milliseconds
    return now


def command_check(
    command: str,
    cwd: str | Path | Workspace | None = None,
    *,
    sandbox: Sandbox | None = None,
    protect: Sequence[str] = (),
    allow_test_changes: bool = False,
    score: str | None = None,
) -> CommandCheck:
    """With `cwd`, a claim must also pass with the tests there as they were when the goal began."""
    if not command.strip():
        raise ValueError("The check command is blank, and would pass every claim.")
    if (sandbox or protect) and not cwd:
        raise ValueError("A sandbox and protected files need the workspace, so give cwd.")
    globs = [protect] if isinstance(protect, str) else list(protect)
    workspace = Workspace.of(cwd) if cwd else None
    return CommandCheck(command, workspace, sandbox, globs, allow_test_changes, score)
