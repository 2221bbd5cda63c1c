"""The thread's checklist."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, computed_field

from .refusal import at_most
from .text import headline, mark

TodoStatus = Literal["pending", "in_progress", "completed"]

BOXES: dict[TodoStatus, str] = {"pending": " ", "in_progress": "~", "completed": "x"}
_SPELLINGS = {
    "pending": ("pending", "todo", "open", "notstarted", ""),
    "in_progress": ("inprogress", "started", "active", "doing"),
    "completed": ("completed", "done", "complete", "finished"),
}
_STATUSES = {word: status for status, words in _SPELLINGS.items() for word in words}


def _status(value: Any) -> Any:
    if not isinstance(value, str):
        return "pending" if value is None else value
    if status := _STATUSES.get(re.sub(r"[\s_-]", "", value).lower()):
        return status
    raise ValueError(
        f"{headline(value, 30)!r} is not pending, in_progress or completed; "
        "to drop an item, remove it from the list"
    )


class Todo(BaseModel):
    """One item of the checklist."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    content: str
    status: Annotated[TodoStatus, BeforeValidator(_status)] = "pending"


def _item(value: Any) -> Any:
    return {"content": value} if isinstance(value, str) else value


def _checklist(items: list[Todo]) -> list[Todo]:
    items = [item for item in items if item.content]
    started = [headline(item.content, 60) for item in items if item.status == "in_progress"]
    if len(started) > 1:
        raise ValueError(
            f"only one item may be in_progress, but {started[0]!r} and {started[1]!r} both are; "
            "make one pending or completed"
        )
    return items


Checklist = Annotated[
    list[Annotated[Todo, BeforeValidator(_item)]],
    Field(max_length=500),
    AfterValidator(_checklist),
    at_most(100),
]


class Todos(BaseModel):
    """The `todos` query."""

    thread_id: str
    items: list[Todo] = []

    @computed_field
    @property
    def markdown(self) -> str:
        return markdown(self.items)


def markdown(items: list[Todo]) -> str:
    return "\n".join(f"- [{BOXES[i.status]}] {' '.join(i.content.splitlines())}" for i in items)


def advances(before: list[Todo], after: list[Todo]) -> list[str]:
    """A mark for each item that moved forward."""
    order = list(BOXES)
    was = {item.content: item.status for item in before}
    return [
        mark(f"todo {item.status} {item.content}")
        for item in after
        if order.index(item.status) > order.index(was.get(item.content, "pending"))
    ]
