"""The names and payloads that workflows, activities and clients agree on."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, SearchAttributeKey

from .rules.commands import Positive, Whole
from .rules.state import PREFIX as PREFIX

WORKFLOW = "ThreadGoal"
TICK_WORKFLOW = "GoalTick"
BUDGET_WORKFLOW = "GoalBudget"
EXPIRY_WORKFLOW = "GoalExpiry"
LIST_WORKFLOW = "GoalList"
RUN_WORKFLOW = "RunGoal"
WORKFLOW_TYPES = (
    *(WORKFLOW, LIST_WORKFLOW, RUN_WORKFLOW),
    *(TICK_WORKFLOW, BUDGET_WORKFLOW, EXPIRY_WORKFLOW),
)
TASK_QUEUE = "threadgoal"
MEMO = "threadgoal"
PHASE = SearchAttributeKey.for_keyword("GoalPhase")

SETBACK = "Setback"
"""The type of the failure with which an attempt returns an outcome that is no success."""

RUN_TURN = "threadgoal.turn"
RUN_CHECK = "threadgoal.check"
NOTIFY = "threadgoal.on_change"
PROBE = "threadgoal.settings"
RECORD_START = "threadgoal.record_start"
RECORD_USAGE = "threadgoal.record_usage"
AWAIT_ROOM = "threadgoal.await_room"
AWAIT_OTHERS = "threadgoal.await_others"
TICK_PASS = "threadgoal.tick"
BUDGETS = "threadgoal.budgets"
EXPIRE = "threadgoal.expire"

LONGEST_PREFIX = 200
Period = Literal["day", "month"]


class Probe(BaseModel):
    """What a worker tells a workflow about itself and its server."""

    indexed: bool
    notifies: bool | None
    """Null from a worker that runs only workflows, and so cannot know."""
    records_start: bool = False


class NoRoom(BaseModel):
    """A shared budget still holds a thread."""

    look_within: float | None = None
    """Seconds until it may have room with no one's doing, as when its period turns."""


class TickPass(BaseModel):
    """Which scheduled goals to give a turn."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    idle: float = Field(0, ge=0, description="Seconds since the goal last changed.")
    max_per_tick: int = Field(10, gt=0)
    task_queue: str | None = None
    id: str | None = None


class BudgetChange(BaseModel):
    """New terms for a shared budget. An omitted one stays as it is, and null removes it."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    prefix: str = Field(max_length=LONGEST_PREFIX)
    token_budget: Whole | None = None
    cost_budget: Positive | None = Field(None, description="US dollars.")
    per: Period | None = None

    @field_validator("prefix")
    @classmethod
    def _could_begin_an_id(cls, prefix: str) -> str:
        if not prefix.isprintable() or prefix.startswith(" "):
            raise ValueError("must be printable text with no space in front, as a thread id is")
        return prefix

    def terms(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, exclude={"prefix"})


def payload(json: bytes) -> Payload:
    """Plain JSON, whichever payload converter the app has. Its codec still applies."""
    return Payload(metadata={"encoding": b"json/plain"}, data=json)


def encode(value: object) -> RawValue:
    return RawValue(payload(to_json(value)))


def compact(value: BaseModel) -> RawValue:
    """Without defaults, for what is written to history with every turn."""
    json = value.model_dump_json(exclude_defaults=True, exclude_computed_fields=True)
    return RawValue(payload(json.encode()))


def decode[M: BaseModel](model: type[M], raw: RawValue) -> M:
    return model.model_validate_json(raw.payload.data)


def decode_optional[M: BaseModel](model: type[M], raw: RawValue) -> M | None:
    return None if raw.payload.data == b"null" else decode(model, raw)
