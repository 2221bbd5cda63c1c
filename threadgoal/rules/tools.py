"""The model's tools, defined once for every kind of agent."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from .commands import Criteria, EventName, Filled, Id, Objective, Reason
from .goal import Goal
from .refusal import Refused, at_most, suggest, validated
from .results import ResultSchema, ResultValue
from .text import KB, clip, digest, headline
from .todos import BOXES, Checklist

MAX_WAIT_SECONDS = 30 * 24 * 3600
DEEPEST = 2
"""A goal's sub-goals may have sub-goals, and those may not."""
_CONTENT_KEYS = ("content", "title", "text", "task", "item", "todo", "name", "step", "description")


def _clipped(limit: int) -> BeforeValidator:
    """Long prose is no reason to cost the model another request."""
    return BeforeValidator(lambda value: clip(value, limit) if isinstance(value, str) else value)


def _as_models_send(todos: Any) -> Any:
    if isinstance(todos, str):
        try:
            todos = json.loads(todos)
        except ValueError, RecursionError:
            raise ValueError('must be an array such as [{"content": "a"}]') from None
    return [_item(item) for item in todos] if isinstance(todos, list) else todos


def _item(item: Any) -> dict[str, Any]:
    fields = item if isinstance(item, dict) else {"content": item}
    texts = (fields.get(key) for key in _CONTENT_KEYS)
    if not (content := next((t for t in texts if isinstance(t, str) and t.strip()), None)):
        raise ValueError("every item needs content that is text and not blank")
    return {"content": clip(content, 200 * KB), "status": fields.get("status")}


Why = Annotated[Filled, _clipped(2 * KB)]
_ITEM = {"content": {"type": "string"}, "status": {"type": "string", "enum": list(BOXES)}}
_ITEMS = {"type": "array", "items": {"type": "object", "properties": _ITEM, "required": [*_ITEM]}}


class Tool(BaseModel):
    """A tool's arguments. The docstring of each subclass is what the model reads."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]

    @classmethod
    def description(cls) -> str:
        return " ".join((cls.__doc__ or "").split())

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """The JSON Schema, without the titles that every request would pay for."""
        schema = cls.model_json_schema()
        properties = {
            name: {key: value for key, value in field.items() if key not in ("title", "default")}
            for name, field in schema["properties"].items()
        }
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}

    @classmethod
    def showing(cls, parameters: dict[str, Any]) -> type[Tool]:
        """The same tool with other parameters on show, for a goal that needs them."""
        shown = {"parameters": staticmethod(lambda: parameters), "__doc__": cls.__doc__}
        return type(cls.__name__, (cls,), {"__module__": __name__, **shown})


class GoalGet(Tool):
    """Read the goal, what is left of its limits, and the todos."""

    name = "goal_get"


class GoalSet(Tool):
    """Start a goal, when the user asks for lasting work and there is none."""

    name = "goal_set"
    objective: Objective


class GoalComplete(Tool):
    """Claim that the whole objective is met. It is verified after you end the turn."""

    name = "goal_complete"
    evidence: Annotated[Filled, _clipped(8 * KB), at_most(8)]
    result: SkipJsonSchema[ResultValue] = None

    @classmethod
    def typed(cls, schema: dict[str, Any]) -> type[Tool]:
        """The schema's definitions move to the top, where its references look for them."""
        own, plain = dict(schema), cls.parameters()
        moved = {key: own.pop(key) for key in ("$defs", "definitions") if key in own}
        fields = plain["properties"] | {"result": own}
        return cls.showing(plain | moved | {"properties": fields, "required": [*fields]})


class GoalBlocked(Tool):
    """Stop until a person answers, when you cannot go on or must give up."""

    name = "goal_blocked"
    reason: Why


class GoalWait(Tool):
    """Sleep at no cost while something outside happens. Use this instead of polling."""

    name = "goal_wait"
    seconds: float = Field(MAX_WAIT_SECONDS, gt=0, le=MAX_WAIT_SECONDS)
    reason: Why = "The model asked to wait."
    event: SkipJsonSchema[EventName | None] = None

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if not (self.event or "seconds" in self.model_fields_set):
            raise ValueError("seconds: Field required")
        return self

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        return super().parameters() | {"required": ["seconds"]}

    @classmethod
    def for_events(cls, names: list[str]) -> type[Tool]:
        about = "Wake when this event has come, and read its data. seconds is then a time limit."
        event = {"type": "string", "enum": names, "description": about}
        fields = cls.parameters()["properties"] | {"event": event}
        return cls.showing({"type": "object", "properties": fields, "required": []})


class GoalSpawn(Tool):
    """Start a sub-goal for a separate part of the work. It sees only its objective, and spends
    from your limits. Start all that you need and end your turn; you will be given their results."""

    name = "goal_spawn"
    objective: Annotated[Filled, at_most(16)]
    kind: SkipJsonSchema[Id | None] = None
    criteria: SkipJsonSchema[Criteria | None] = None
    result_schema: SkipJsonSchema[ResultSchema | None] = None

    def sub_goal(self, parent: Goal) -> str:
        """The name of the sub-goal that this call starts."""
        return f"sub-{digest(f'{parent.goal_id} {self.kind or parent.kind} {self.objective}', 10)}"

    @staticmethod
    def require_allowed(fields: dict[str, Any], kinds: bool | Sequence[str]) -> None:
        """The model chooses only the objective, and a kind among those that the worker names."""
        allowed = [None] if isinstance(kinds, bool) else kinds
        if fields.get("kind") not in allowed or fields.keys() - {"objective", "kind"}:
            kind = "" if isinstance(kinds, bool) else f", and a kind from: {', '.join(kinds)}"
            raise Refused("not_allowed", f"goal_spawn takes only an objective{kind}.")

    @classmethod
    def of_kinds(cls, kinds: Sequence[str]) -> type[Tool]:
        fields = cls.parameters()["properties"] | {"kind": {"type": "string", "enum": [*kinds]}}
        return cls.showing({"type": "object", "properties": fields, "required": [*fields]})


class GoalAnswer(Tool):
    """Answer a sub-goal that has stopped, so that it goes on. With no message, give it up.
    If only a person can answer, call goal_blocked."""

    name = "goal_answer"
    sub_goal: Filled
    message: Annotated[Reason | None, WithJsonSchema({"type": "string"})] = None


class TodoTool(Tool):
    """For long work: replace the todo list, or omit todos to read it. Writing it is not work.
    Mark an item completed only after you did it."""

    name = "todo"
    todos: Annotated[Checklist | None, BeforeValidator(_as_models_send), WithJsonSchema(_ITEMS)] = (
        None
    )


class RunCheck(Tool):
    """Run the goal's check, or only the named test. This claims nothing."""

    name = "run_check"
    test: str = ""


class GoalPause(Tool):
    """Pause the goal, when the user asks for that."""

    name = "goal_pause"
    reason: Why | None = None


class GoalResume(Tool):
    """Resume a goal that you paused."""

    name = "goal_resume"


class GoalClear(Tool):
    """Remove a goal that you may replace, when the user asks for that."""

    name = "goal_clear"


DEFAULT_TOOLS: tuple[type[Tool], ...] = (
    *(GoalGet, GoalSet, GoalComplete, GoalBlocked, GoalWait, TodoTool),
)
HOST_TOOLS: tuple[type[Tool], ...] = (GoalPause, GoalResume, GoalClear)
CONCLUDING = (GoalComplete.name, GoalBlocked.name, GoalWait.name, GoalPause.name)
_ALL: tuple[type[Tool], ...] = (*DEFAULT_TOOLS, *HOST_TOOLS, RunCheck, GoalSpawn, GoalAnswer)
TOOLS = {tool.name: tool for tool in _ALL}


def offered(host_tools: bool) -> dict[str, type[Tool]]:
    return {tool.name: tool for tool in DEFAULT_TOOLS + HOST_TOOLS * host_tools}


def usable(
    goal: Goal | None, *, host_tools: bool, check: bool, sub_goals: bool | Sequence[str] = False
) -> dict[str, type[Tool]]:
    """The tools to show in a turn. Each costs tokens, and tempts the model to call it."""
    fixed = goal and goal.set_by == "host" and not goal.replaceable
    barred = (GoalSet, GoalClear) if fixed else ()
    shown: list[type[Tool]] = [*offered(host_tools).values(), *[RunCheck] * check]
    if goal and goal.events:
        shown.append(GoalWait.for_events(goal.events))
    if goal and sub_goals and goal.depth < DEEPEST:
        shown += [GoalSpawn if sub_goals is True else GoalSpawn.of_kinds(sub_goals), GoalAnswer]
    if goal and goal.result_schema is not None:
        shown.append(GoalComplete.typed(goal.result_schema))
    return {tool.name: tool for tool in shown if tool not in barred}


def listed(shown: dict[str, type[Tool]]) -> list[dict[str, Any]]:
    """As JSON, for another process."""
    return [
        {"name": name, "description": tool.description(), "input_schema": tool.parameters()}
        for name, tool in shown.items()
    ]


_SIGNALLED = {name: tool for name, tool in TOOLS.items() if tool is not RunCheck}


def parse(name: str, args: object, tools: dict[str, type[Tool]] = _SIGNALLED) -> Tool:
    if name not in tools:
        cause = f"There is no tool {headline(name, 60)!r}; {suggest(name, tools)}"
        raise Refused("unknown_command", cause)
    if isinstance(args, str):  # as providers send them
        try:
            args = json.loads(args.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise Refused("invalid", f"{name}: the arguments are not JSON: {error}") from None
    return validated(tools[name], args, name)
