"""The functions that an app gives a worker, beside its agent."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from . import process
from .guard import Event
from .rules.goal import Goal
from .rules.state import Change
from .turn import Turn


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    output: str = ""
    """On a failure, this opens the model's next turn."""


@dataclass(frozen=True)
class Case:
    """What a judge rules on. `goal.evidence` is the model's own claim."""

    goal: Goal
    check_output: str | None


class Ruling(BaseModel):
    reason: str
    met: bool


Check = Callable[[Goal], bool | CheckResult | Awaitable[bool | CheckResult]]
Judge = Callable[[Turn, Case], Awaitable[list[Ruling]]]
OnChange = Callable[[Change], Any]
OnEvent = Callable[[Event], Any]


def command_check(command: str, cwd: str | Path | None = None) -> Check:
    """A check that passes when a shell command exits with 0. It sees no secrets."""
    if not command.strip():
        raise ValueError("The check command is blank, and would pass every claim.")

    async def check(goal: Goal) -> CheckResult:
        code, output = await process.run(command, Path(cwd) if cwd else None, process.without())
        return CheckResult(code == 0, f"$ {command}\n{output.strip()}\nExit code {code}.")

    return check


async def call_hook(hook: Callable[[Any], Any], argument: object) -> Any:
    """A plain function runs in a thread, so that it cannot hold up the worker."""
    plain = not inspect.iscoroutinefunction(hook)
    result = await asyncio.to_thread(hook, argument) if plain else hook(argument)
    return await result if inspect.isawaitable(result) else result
