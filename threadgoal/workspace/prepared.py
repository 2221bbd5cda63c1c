"""A shell command that is ready to run in a workspace, and what became of it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import process
from .sandbox.lacks import Lack, Limits


@dataclass(frozen=True)
class Ran:
    """A command that has ended. Its `code` is None if it was stopped at its timeout."""

    code: int | None
    output: str
    lacks: Sequence[Lack] = ()
    """What the sandbox kept from it, if it failed."""

    @property
    def told(self) -> str:
        """The output, and a line for each lack."""
        return "\n".join([self.output.strip(), *map(str, self.lacks)]).strip()


@dataclass(frozen=True)
class Prepared:
    """A command, with its folder, its variables and its sandbox."""

    command: str
    cwd: Path | None
    env: Mapping[str, str]
    launcher: Sequence[str] = ()
    limits: Limits | None = None

    def spawn(self, **streams: Any) -> AbstractAsyncContextManager[asyncio.subprocess.Process]:
        """Start it. On the way out, end it and everything that it started."""
        return process.spawn(self.command, self.cwd, self.env, self.launcher, **streams)

    async def run(
        self, stdin: str = "", timeout: float | None = None, kept: process.Output | None = None
    ) -> Ran:
        terms = (stdin, timeout, self.launcher, kept)
        code, output = await process.run(self.command, self.cwd, self.env, *terms)
        return Ran(code, output, await self.lacks(output) if code else ())

    async def lacks(self, output: str) -> list[Lack]:
        if not self.limits:
            return []
        return await asyncio.to_thread(self.limits.lacks, output, self.command, self.cwd)
