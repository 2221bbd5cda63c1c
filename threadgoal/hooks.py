"""The functions that an app gives a worker, beside its agent."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from .checks import CheckResult
from .guard import Event
from .rules.goal import Goal
from .rules.state import Change
from .turn import Turn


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


async def call_hook(hook: Callable[[Any], Any], argument: object) -> Any:
    """A plain function runs in a thread, so that it cannot hold up the worker."""
    plain = not inspect.iscoroutinefunction(hook)
    result = await asyncio.to_thread(hook, argument) if plain else hook(argument)
    return await result if inspect.isawaitable(result) else result
