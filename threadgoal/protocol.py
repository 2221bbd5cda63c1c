"""The names and payloads that workflows, activities and clients agree on."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, SearchAttributeKey

WORKFLOW = "ThreadGoal"
TICK_WORKFLOW = "GoalTick"
TASK_QUEUE = "threadgoal"
PREFIX = "thread:"
MEMO = "threadgoal"
PHASE = SearchAttributeKey.for_keyword("GoalPhase")

RUN_TURN = "threadgoal.turn"
RUN_CHECK = "threadgoal.check"
NOTIFY = "threadgoal.on_change"
PROBE = "threadgoal.settings"
RECORD_START = "threadgoal.record_start"
AWAIT_ROOM = "threadgoal.await_room"
TICK_PASS = "threadgoal.tick"

M = TypeVar("M", bound=BaseModel)


class Probe(BaseModel):
    """What a worker tells a workflow about itself and its server."""

    indexed: bool
    notifies: bool | None
    """Null from a worker that runs only workflows, and so cannot know."""
    records_start: bool = False


class TickPass(BaseModel):
    """Which scheduled goals to give a turn."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    idle: float = Field(0, ge=0, description="Seconds since the goal last changed.")
    max_per_tick: int = Field(10, gt=0)
    task_queue: str | None = None
    id: str | None = None


def payload(json: bytes) -> Payload:
    """Plain JSON, whichever payload converter the app has. Its codec still applies."""
    return Payload(metadata={"encoding": b"json/plain"}, data=json)


def encode(value: object) -> RawValue:
    return RawValue(payload(to_json(value)))


def compact(value: BaseModel) -> RawValue:
    """Without defaults, for what is written to history with every turn."""
    json = value.model_dump_json(exclude_defaults=True, exclude_computed_fields=True)
    return RawValue(payload(json.encode()))


def decode(model: type[M], raw: RawValue) -> M:
    return model.model_validate_json(raw.payload.data)


def decode_optional(model: type[M], raw: RawValue) -> M | None:
    return None if raw.payload.data == b"null" else decode(model, raw)
