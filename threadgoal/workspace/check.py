"""The check that is a shell command."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import Permanent
from ..hooks import CheckResult
from ..rules.goal import Goal
from . import process
from .files import listing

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

    async def __call__(self, goal: Goal) -> CheckResult:
        return await self.run()

    async def run(self, timeout: float | None = None) -> CheckResult:
        code, output = await process.run(self.command, self.cwd, process.without(), timeout=timeout)
        ending = (
            f"The check was stopped after {timeout:g} s." if code is None else f"Exit code {code}."
        )
        return CheckResult(
            code == 0, "\n".join(filter(None, [f"$ {self.command}", output.strip(), ending]))
        )

    async def before_work(self, goal: Goal, timeout: float) -> tuple[CheckResult, str]:
        result = await self.run(timeout)
        named = {Path(word).name for word in re.split(r"[\s;&|()'\"]+", self.command)}
        for found in () if result.passed else _MISSING.finditer(result.output):
            name = Path(next(filter(None, found.groups()))).name
            # What the objective names too is the agent's to create.
            if name in named and not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", goal.objective):
                raise Permanent(f"The check cannot start. Correct it. {found[0]}")
        return result, await asyncio.to_thread(listing, self.cwd) if self.cwd else ""


def command_check(command: str, cwd: str | Path | None = None) -> CommandCheck:
    if not command.strip():
        raise ValueError("The check command is blank, and would pass every claim.")
    return CommandCheck(command, Path(cwd).resolve() if cwd else None)
