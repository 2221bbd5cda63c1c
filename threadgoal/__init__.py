"""Durable goals and todo lists for AI agents, on Temporal.

Each public name is imported on first use, so that an app that only signals, or a command that only
prints its help, does not load a worker.
"""

lazy from .activities import Wanted as Wanted
lazy from .calls import execute_goal as execute_goal
lazy from .client.goal_list import GoalList as GoalList
lazy from .client.goals import Goals as Goals
lazy from .client.thread import Thread as Thread
lazy from .errors import Deferred as Deferred
lazy from .errors import GoalError as GoalError
lazy from .errors import JournalMissing as JournalMissing
lazy from .errors import NoResult as NoResult
lazy from .errors import NoServer as NoServer
lazy from .errors import NoThread as NoThread
lazy from .errors import NoWorker as NoWorker
lazy from .errors import Permanent as Permanent
lazy from .errors import Refused as Refused
lazy from .errors import ThreadClosed as ThreadClosed
lazy from .errors import Transient as Transient
lazy from .errors import Unanswered as Unanswered
lazy from .errors import Unusable as Unusable
lazy from .gateway import Gateway as Gateway
lazy from .hooks import Case as Case
lazy from .hooks import CheckResult as CheckResult
lazy from .hooks import Ruling as Ruling
lazy from .journal import Entry as Entry
lazy from .journal import SharedBudget as SharedBudget
lazy from .journal.events import Event as Event
lazy from .journal.usage import UsageRow as UsageRow
lazy from .kinds import Kind as Kind
lazy from .plugin import GoalPlugin as GoalPlugin
lazy from .pricing.request import Request as Request
lazy from .rules.budget import Price as Price
lazy from .rules.budget import estimate_tokens as estimate_tokens
lazy from .rules.goal import Goal as Goal
lazy from .rules.state import Approval as Approval
lazy from .rules.state import Change as Change
lazy from .rules.todos import Todo as Todo
lazy from .rules.todos import Todos as Todos
lazy from .rules.views import ThreadState as ThreadState
lazy from .settings import Settings as Settings
lazy from .toolbox import ToolResult as ToolResult
lazy from .turn.turn import NotRun as NotRun
lazy from .turn.turn import Turn as Turn
lazy from .turn.turn import TurnResult as TurnResult
lazy from .workspace.check import command_check as command_check
lazy from .workspace.sandbox import Sandbox as Sandbox
