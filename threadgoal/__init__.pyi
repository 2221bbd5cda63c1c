from .checks import CheckResult, command_check
from .client import Goals, Thread
from .errors import (
    GoalError,
    JournalMissing,
    NoServer,
    NoThread,
    NoWorker,
    Permanent,
    Refused,
    ThreadClosed,
    Transient,
    Unanswered,
    Unusable,
)
from .guard import Event, Request
from .hooks import Case, Ruling
from .journal import Entry
from .plugin import GoalPlugin
from .rules.budget import Price, estimate_tokens
from .rules.goal import Goal
from .rules.state import Approval, Change
from .rules.todos import Todo, Todos
from .rules.views import ThreadState
from .settings import Settings
from .toolbox import ToolResult
from .turn import Turn, TurnResult

__all__ = [
    "Approval",
    "Case",
    "Change",
    "CheckResult",
    "Entry",
    "Event",
    "Goal",
    "GoalError",
    "GoalPlugin",
    "Goals",
    "JournalMissing",
    "NoServer",
    "NoThread",
    "NoWorker",
    "Permanent",
    "Price",
    "Refused",
    "Request",
    "Ruling",
    "Settings",
    "Thread",
    "ThreadClosed",
    "ThreadState",
    "Todo",
    "Todos",
    "ToolResult",
    "Transient",
    "Turn",
    "TurnResult",
    "Unanswered",
    "Unusable",
    "command_check",
    "estimate_tokens",
]
