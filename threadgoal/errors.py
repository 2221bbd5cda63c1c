"""What can go wrong, apart from a refusal."""

import sys
from typing import TYPE_CHECKING

from .rules.refusal import GoalError as GoalError
from .rules.refusal import Refused as Refused

if TYPE_CHECKING:
    from .rules.goal import Goal


class NoThread(Refused):
    """No thread has this id."""

    def __init__(self, thread_id: str, hint: str = "Set a goal to create it.") -> None:
        super().__init__("no_thread", f"No such thread: {thread_id}. {hint}")
        self.thread_id = thread_id


class ThreadClosed(GoalError):
    """The thread's workflow was cancelled or terminated. It can be read, but takes no command."""


class NoWorker(GoalError):
    """No worker answered. If `stored`, the server has the command and a worker will apply it."""

    def __init__(self, message: str, *, stored: bool = False) -> None:
        super().__init__(message)
        self.stored = stored


class NoServer(GoalError):
    """The Temporal server cannot be reached."""


class Unanswered(GoalError):
    """A message is queued, but the agent will not answer until the host acts."""


class NoResult(GoalError):
    """The goal stopped with no result, or with one of another type. `goal` says how it stands."""

    def __init__(self, message: str, goal: Goal) -> None:
        super().__init__(message)
        self.goal = goal


class Permanent(GoalError):
    """Raise from an agent, check or judge to halt the goal with `error` at once."""


class Transient(GoalError):
    """Raise from an agent, check or judge to be tried again after a backoff."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UsageLimit(Transient):
    """The agent's plan allows no more for now. `retry_after` is the time until it resets."""


class Unusable(GoalError):
    """Raise from an agent if its model's response cannot be used. The model is told why."""


class TooLong(GoalError):
    """Raise from a judge that cannot take in the diff. It is then given it in smaller parts."""


class Deferred(GoalError):
    """Raise from a tool whose result will come later, as the data of the event of this name."""

    def __init__(self, event: str) -> None:
        super().__init__(event)
        self.event = event


class JournalMissing(Permanent):
    """This process does not see the journal that the thread was written to."""


def require_posix(what: str) -> None:
    if sys.platform == "win32":
        raise GoalError(f"{what} needs Linux or macOS. On Windows, use WSL.")
