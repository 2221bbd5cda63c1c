"""Why a command was not applied."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import AfterValidator, BaseModel, ValidationError
from pydantic_core import PydanticCustomError

from .text import KB, headline, size

Code = Literal[
    "invalid",
    "unknown_command",
    "too_large",
    "no_goal",
    "stale_goal",
    "stale_turn",
    "stale_todos",
    "open_todos",
    "queue_full",
    "not_allowed",
    "not_active",
    "no_such_call",
    "no_thread",
]


class GoalError(Exception):
    """The base of every error that threadgoal raises."""


class Refused(GoalError):
    """A command changed nothing. `code` is stable; the message gives the cause and the way out."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code: Code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def at_most(kilobytes: int) -> AfterValidator:
    def check(value: Any) -> Any:
        if (found := size(value)) > kilobytes * KB:
            message = f"is {found:,} bytes as JSON and the limit is {kilobytes} KB; shorten it"
            raise PydanticCustomError("too_large", message)
        return value

    return AfterValidator(check)


def suggest(name: str, known: Iterable[str]) -> str:
    names = list(known)
    close = get_close_matches(name[:50], names, 1)
    return f"did you mean {close[0]}?" if close else f"use one of: {', '.join(names)}"


def validated[M: BaseModel](model: type[M], fields: object, name: str) -> M:
    """Build `model`, or refuse in words that a person or a model can act on."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:3]
    causes = []
    for problem in problems:
        where = headline(".".join(map(str, problem["loc"])), 60)
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            own = [field.alias or key for key, field in model.model_fields.items()]
            known = own if len(problem["loc"]) == 1 else ["content", "status"]
            cause = f"unknown field; {suggest(where, known)}"
        causes.append(f"{where}: {cause}" if where else cause)
    large = any(problem["type"] in ("too_large", "too_long") for problem in problems)
    raise Refused("too_large" if large else "invalid", f"{name}: {'; '.join(causes)}")
