"""One line of a journal."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from ..rules.usage import Usage

Kind = Literal[
    "attempt",  # an attempt took over; earlier ones can write no more
    "message",  # from the user
    "event",  # the data of an event, as JSON, when the agent is given it
    "sub_goal",  # how a sub-goal stopped, in the same way
    "request",  # a model request is about to be sent, with the most that it can use
    "response",  # how it ended, with what it was charged
    "tool",  # a tool is about to run
    "result",  # what it returned
    "approval",  # a call that waits for the host, with its arguments in full
    "memory",  # whatever the agent wants to keep
    "summary",  # memory that stands for everything before it
    "fresh",  # the conversation begins again, empty
    "todos",  # the checklist, as the model has just written it
    "claim",  # the evidence that is about to be checked
    "baseline",  # the output of the check before any work
    "check",  # the output of the completion check
    "reply",  # the agent's answer, which ends its part of the turn
    "cut",  # the attempt ended in the middle of a text
    "text",  # a piece of a draft, which is never stored among the entries
]


class Entry(BaseModel):
    """One thing that happened in a turn."""

    kind: Kind
    seq: int = 0
    turn: str = ""
    fence: int = 0
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ref: str = ""
    """The message, request or tool call that this entry is about."""
    name: str = ""
    """The tool, or the model."""
    text: str = ""
    failed: bool = False
    usage: Usage | None = None
    numbers: dict[str, int] = {}
    data: str = ""
    """The agent's own record, in any form it likes."""
    said: str = ""
    aloud: bool = False
    """What the agent streamed since the entry before is `said`, or with `aloud` it is `text`."""

    @property
    def spoken(self) -> str:
        """What readers are shown as the agent's text. An answer counts, even if not streamed."""
        is_answer = self.kind in ("response", "text") and not self.failed
        return self.said or (self.text if self.aloud or is_answer else "")

    @property
    def cuts_text(self) -> bool:
        return bool(self.spoken) and self.failed and self.kind in ("response", "cut")

    @property
    def turn_number(self) -> int:
        """Of an `attempt`."""
        return self.numbers["turn"]

    @property
    def message_seq(self) -> int:
        """Of a `message`: its place among the thread's messages and notices."""
        return self.numbers["seq"]

    @property
    def deferred_to(self) -> str | None:
        """Of a `result`: the name of the event that is to bring the real one."""
        return self.data if "deferred" in self.numbers else None

    @property
    def not_run(self) -> bool:
        """Of a `result`: the tool turned out to need approval, and may be called again."""
        return "not_run" in self.numbers
