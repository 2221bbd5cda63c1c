"""The functions that an app gives a worker beside its agent, and what they are told."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from pydantic import BaseModel

from .errors import Permanent
from .rules.goal import Goal
from .rules.state import Change

if TYPE_CHECKING:
    from .journal.events import Event
    from .turn.turn import Turn
    from .workspace.history import History
    from .workspace.workspace import Workspace

# A thread starts only when needed. In a small pool, waiting for one would use up a check's time.
_THREADS = ThreadPoolExecutor(10_000, "threadgoal-hook")


@dataclass(frozen=True)
class CheckResult:
    """What a check found. On a failure, `output` opens the model's next turn."""

    passed: bool
    output: str = ""
    score: float | None = None
    """For a worker whose settings have `optimize`."""


@dataclass(frozen=True)
class Verification:
    """What a command check found of a claim, and of the files that it rests on."""

    result: CheckResult
    changed_tests: Sequence[str] = ()
    doubt: str | None = None
    """Set if it passed only with those changes. It is the output without them, if there is any."""
    diff: str = ""
    findings: Sequence[str] = ()
    """Why its pass cannot be believed, such as that tests have vanished."""
    proof: str = ""
    """What the tests showed, in a sentence."""
    failure: str = ""
    """If it failed, a mark that is the same whenever it fails in the same way."""


@runtime_checkable
class ShellCheck(Protocol):
    """A check that is a command, and so can be shown to the agent and run at any time."""

    @property
    def command(self) -> str: ...

    @property
    def score(self) -> str | None: ...

    async def measure(self, timeout: float, like: str) -> tuple[CheckResult, str]:
        """The score, and the words around it, which must be `like` those of earlier scores."""

    @property
    def workspace(self) -> Workspace | None: ...

    async def run(self, timeout: float, *, test: str = "") -> CheckResult:
        """With `test`, it runs only the tests of that name, if its runner can."""

    async def before_work(
        self, goal: Goal, history: History | None, timeout: float
    ) -> tuple[CheckResult, str]:
        """The result of a first run, and the workspace's files. Raises if it cannot start."""

    async def record_start(self, goal: Goal, history: History | None) -> None: ...

    async def count_tests(self, goal: Goal, history: History | None, timeout: float) -> None:
        """Record the start for an agent that is not shown it. It is run only if it runs tests."""

    async def verify(self, goal: Goal, history: History | None, timeout: float) -> Verification: ...


@dataclass(frozen=True)
class Case:
    """What a judge rules on. `goal.evidence` is the model's own claim."""

    goal: Goal
    check_output: str | None
    diff: str | None = None
    """The goal's change, or a part of a large one, if it is to be reviewed."""
    questions: Sequence[str] = ()
    """What the review asks about the diff."""

    @property
    def criteria(self) -> list[str]:
        """All that needs a ruling, in order."""
        return [*self.goal.criteria, *self.questions]


class Ruling(BaseModel):
    """A judge's decision on one criterion."""

    reason: str
    met: bool
    quote: str = ""


Check = Callable[[Goal], bool | CheckResult | Awaitable[bool | CheckResult]]
Judge = Callable[["Turn", Case], Awaitable[list[Ruling]]]
OnChange = Callable[[Change], Any]
OnEvent = Callable[["Event"], Any]


async def call_hook(hook: Callable[[Any], Any], argument: object) -> Any:
    """A plain function runs in a thread, so that it cannot hold up the worker."""
    if inspect.iscoroutinefunction(hook):
        return await hook(argument)
    run = contextvars.copy_context().run
    result = await asyncio.get_running_loop().run_in_executor(_THREADS, run, hook, argument)
    return await result if inspect.isawaitable(result) else result


async def run_function(check: Check, goal: Goal, limit: float) -> CheckResult:
    deadline = asyncio.timeout(limit)
    try:
        async with deadline:
            result = await call_hook(check, goal)
    except AssertionError as error:
        result = CheckResult(False, str(error) or "An assertion in the check failed.")
    except TimeoutError:
        if not deadline.expired():
            raise
        result = CheckResult(False, f"The check was stopped after {limit:g} s.")
    if isinstance(result, bool):
        result = CheckResult(result, "" if result else "The check failed.")
    if not isinstance(result, CheckResult):
        cause = f"The check returned {type(result).__name__}, not a bool or CheckResult."
        raise Permanent(cause + " After its assertions, it must return True." * (result is None))
    return result
