"""The signals: one model each, shared by the workflow, the client and the schemas."""

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
)

from .goal import Drive, Goal
from .refusal import Refused, at_most, suggest, validated
from .results import ResultSchema, ResultValue
from .text import headline
from .todos import Checklist
from .usage import Usage

MAX_NESTING = 32


def _number(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise ValueError("must be a number, such as 200000")
    return value


def _filled(value: str) -> str:
    if not value:
        raise ValueError("is blank")
    return value


def _printable(value: str) -> str:
    if not value.isprintable():
        raise ValueError("must be printable text, as a thread id is")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Number = BeforeValidator(_number)
Trimmed = Annotated[str, StringConstraints(strip_whitespace=True)]
Filled = Annotated[Trimmed, AfterValidator(_filled)]
Id = Annotated[str, StringConstraints(min_length=1, max_length=128, pattern=r"^[ -~]+$")]
Objective = Annotated[Filled, at_most(32)]
Reason = Annotated[Trimmed, at_most(4)]
Evidence = Annotated[Trimmed, at_most(8)]
Whole = Annotated[int, Field(gt=0, le=10**15), Number]
Positive = Annotated[float, Field(gt=0, le=10**9), Number]
Spent = Annotated[float, Field(ge=0, le=10**9), Number]
ThreadId = Annotated[Filled, StringConstraints(max_length=200), AfterValidator(_printable)]
WorkflowId = Annotated[Filled, StringConstraints(max_length=255)]
After = Annotated[list[ThreadId], Field(max_length=20), BeforeValidator(_listed)]
EventName = Annotated[Filled, StringConstraints(max_length=200), at_most(1)]
EventNames = Annotated[list[EventName], Field(max_length=20), BeforeValidator(_listed)]
Criteria = Annotated[list[Filled], Field(max_length=20), BeforeValidator(_listed), at_most(8)]


class Command(BaseModel):
    """The payload of a signal."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    first: ClassVar[str | None] = None
    """The field that a bare string stands for."""
    example: ClassVar[str] = "{}"
    """A payload, for the web UI to show."""
    internal: ClassVar[bool] = False
    """Only workers and workflows send it, so the web UI does not offer it."""

    id: Id | None = Field(None, description="A repeat of this id has no second effect.")


class GoalCommand(Command):
    """A command that can be tied to one goal."""

    goal_id: Id | None = Field(None, description="Refuse unless this is the current goal.")


class Terms(GoalCommand):
    """What `set_goal` and `amend` share. An omitted field stays; null resets it."""

    first = "objective"

    token_budget: Whole | None = None
    cost_budget: Positive | None = Field(None, description="US dollars.")
    time_budget_seconds: Positive | None = None
    max_turns: Whole | None = None
    criteria: Criteria | None = None
    result_schema: ResultSchema | None = Field(None, description="The result must fit this.")
    events: EventNames | None = Field(None, description="The events that the model is told of.")
    after: After | None = Field(None, description="Wait until these threads' goals are complete.")
    kind: Id | None = Field(None, description="Which of the worker's kinds runs the goal.")
    drive: Drive | None = None
    replaceable: bool | None = None
    metadata: Annotated[dict[str, JsonValue], at_most(8)] | None = None


class SetGoal(Terms):
    """Set the objective and its limits. A new objective replaces the goal."""

    name = "set_goal"
    example = '{"objective": "Ship v2", "cost_budget": 5}'
    objective: Objective
    if_absent: bool = False
    queued: bool = Field(False, description="Do not begin until a resume.")
    subscriber: WorkflowId | None = Field(None, description="A workflow to tell when it stops.")
    parent: ThreadId | None = Field(None, description="Set by a goal that starts a sub-goal.")
    depth: int = Field(0, ge=0, le=10, description="Set with parent.")


class Amend(Terms):
    """Change the wording, criteria or limits. The goal keeps its id and counters."""

    name = "amend"
    example = '{"cost_budget": 10}'
    objective: Objective | None = None


class Pause(GoalCommand):
    """Stop the running turn and start no more. With hold, a message does not resume."""

    name, first = "pause", "reason"
    example = '"lunch"'
    reason: Reason | None = None
    hold: bool = False


class Resume(GoalCommand):
    """Lift a pause, a halt or a wait. The model reads the note."""

    name, first = "resume", "note"
    example = '{"note": "The key is fixed."}'
    note: Reason | None = None
    fresh: bool = Field(False, description="Go on with an empty conversation.")


class Complete(GoalCommand):
    """Mark the goal complete at once, without a check."""

    name, first = "complete", "evidence"
    example = '"v2 is live"'
    evidence: Evidence | None = None
    result: ResultValue = None


class Clear(GoalCommand):
    """Remove the goal. The todos and the conversation stay."""

    name = "clear"


class UserTurn(GoalCommand):
    """Send the agent a message. Lifts a halt, a wait, or a pause without hold."""

    name, first = "user_turn", "message"
    example = '"Use the eu region"'
    message: Annotated[Trimmed, at_most(100)] | None = None


class Notice(GoalCommand):
    """Tell the model something in its next step. It starts no turn and lifts nothing."""

    name, first = "notice", "text"
    example = '"The staging server is back."'
    text: Annotated[Filled, at_most(4)]
    files_changed: bool = Field(False, description="A claim or a verification no longer holds.")


class Emit(GoalCommand):
    """Deliver named data. It ends a wait for that name, now or later, and lifts nothing."""

    name, first = "event", "name"
    example = '{"name": "quote", "data": {"price": 1250}}'
    model_config = ConfigDict(serialize_by_alias=True)
    event: EventName = Field(alias="name")
    data: Annotated[JsonValue, at_most(100)] = None


class Approve(GoalCommand):
    """Allow or deny a tool call that waits for approval."""

    name, first = "approve", "call_id"
    example = '{"call_id": "3f9a12bc", "allow": true}'
    call_id: Annotated[Filled, at_most(1)]
    allow: bool = True
    reason: Annotated[Trimmed, at_most(1)] | None = Field(None, description="Why it is denied.")


class AccountUsage(Command):
    """Report work done elsewhere. For an external goal, each report is one turn."""

    name, first = "account_usage", "goal_id"
    example = '{"tokens": 1200, "made_progress": true}'
    goal_id: Id | None = Field(None, description="The goal it was spent on. Default: the current.")
    tokens: Annotated[int, Field(ge=0, le=10**15), Number] = 0
    seconds: Spent = 0
    cost: Spent = 0
    made_progress: bool | None = None


class Tick(GoalCommand):
    """Run one turn of a scheduled goal."""

    name = "tick"


class SetTodos(Command):
    """Replace the whole checklist."""

    name = "set_todos"
    example = '["Tag it", "Announce it"]'
    todos: Checklist


class ClearTodos(Command):
    """Empty the checklist."""

    name = "clear_todos"


class DeleteTodos(Command):
    """Remove the checklist, as if it was never written."""

    name = "delete_todos"


class ModelCall(GoalCommand):
    """Call one of the model's tools, with the model's rights."""

    name, first = "model_call", "tool"
    example = '{"tool": "goal_wait", "args": {"seconds": 60}}'
    tool: Id
    args: dict[str, JsonValue] = {}
    turn: Id | None = None
    attempt: int | None = None
    heard: int | None = Field(None, description="The last message or note that the model read.")


class Report(Command):
    """Sent by workers: the running turn's total usage so far."""

    name, internal = "report", True
    turn: Id
    usage: Usage
    step: Annotated[str, at_most(1)] = ""
    position: int = Field(0, ge=0, le=10**15)


class Subscribe(Command):
    """Have the thread tell a workflow about a goal, with the signal goal_news."""

    name, first = "subscribe", "workflow_id"
    example = '{"workflow_id": "order-1234"}'
    workflow_id: WorkflowId
    goal_id: Id | None = Field(None, description="The goal to tell of. Default: the current.")
    since: AwareDatetime | None = Field(None, description="Or the goal that was current then.")
    until: Literal["stop", "complete", "end"] = Field(
        "stop", description="Tell of one stop, or of each phase up to a completion or its end."
    )
    places: int | None = Field(None, description="From a list: the places that it has given.")


class Unsubscribe(Command):
    """End a workflow's subscription."""

    name, first = "unsubscribe", "workflow_id"
    example = '{"workflow_id": "order-1234"}'
    workflow_id: WorkflowId


class GoalNews(Command):
    """What a thread tells its subscribers."""

    name, internal = "goal_news", True
    thread_id: ThreadId
    goal: Goal | None = None
    closed: bool = Field(False, description="The thread is gone, and will tell no more.")
    has_place: bool = False
    places: int = Field(0, description="How many places the thread has had from this subscriber.")


class Place(Command):
    """Sent by a list: the goal may work until it next stops or sleeps."""

    name, internal = "place", True
    workflow_id: WorkflowId
    number: int


class Grant(Command):
    """Sent by a goal to its sub-goal: go on, within these limits."""

    name, internal = "grant", True
    token_budget: Whole | None = None
    cost_budget: Positive | None = None
    time_budget_seconds: Positive | None = None
    max_turns: Whole
    message: Reason | None = None


class LookAgain(Command):
    """A shared budget that holds the thread may have room now."""

    name, internal = "look_again", True


COMMANDS: dict[str, type[Command]] = {
    command.name: command
    for command in (
        *(SetGoal, Amend, Pause, Resume, Complete, Clear, UserTurn, Approve, AccountUsage, Tick),
        *(Notice, SetTodos, ClearTodos, DeleteTodos, ModelCall, Report),
        *(Subscribe, Unsubscribe, GoalNews, Place, LookAgain, Emit, Grant),
    )
}


def parse(name: str, payload: object) -> Command:
    """Turn whatever a signal carried into a command, or refuse it."""
    if not (model := COMMANDS.get(name)):
        cause = f"There is no signal {headline(name, 60)!r}; {suggest(name, COMMANDS)}"
        raise Refused("unknown_command", cause)
    if payload is None:
        payload = {}
    elif isinstance(payload, str) and model.first:
        payload = {model.first: payload}
    elif isinstance(payload, list) and model is SetTodos:
        payload = {"todos": payload}
    if not isinstance(payload, dict):
        raise Refused("invalid", f"{name} takes one JSON object, not {type(payload).__name__}.")
    if model is not GoalNews:  # its goal was stored already, at the full depth
        _require_storable(name, payload)
    return validated(model, payload, name)


def _require_storable(name: str, payload: dict[Any, Any]) -> None:
    """What is accepted must survive being carried over as JSON, or the thread could never roll."""
    level: list[Any] = [payload]
    for _ in range(MAX_NESTING):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [c for group in children for c in group if isinstance(c, dict | list)]
        if not level:
            break
    else:
        raise Refused("too_large", f"{name} is nested more than {MAX_NESTING} deep; flatten it.")
    try:
        json.dumps(payload, ensure_ascii=False, allow_nan=False, default=str).encode()
    except (ValueError, TypeError) as error:
        raise Refused("invalid", f"{name} is not valid JSON text: {error}") from None


def thread_name(thread_id: str) -> str:
    name = thread_id.strip()
    if not name or not name.isprintable():
        raise Refused("invalid", "A thread id must be printable text, and not blank.")
    if len(name) > 200:
        raise Refused("too_large", f"A thread id has at most 200 characters, not {len(name)}.")
    return name
