"""Runs a Pydantic AI agent as a turn, with its own tools and MCP servers beside ours."""

from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from pydantic_ai import messages as m
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model

from ...errors import Permanent
from ...hooks import Case, Ruling, call_hook
from ...turn.turn import Turn, TurnResult
from . import compaction
from .capability import Full, TurnCapability
from .conversation import Conversations, Stamp, dump
from .failures import is_overflow, translate
from .judge import model_judge
from .model import can_stream
from .restart import restart_if_stuck


@dataclass(frozen=True)
class Setup:
    """What `prepare` supplies for one turn. None of it enters Temporal's history."""

    deps: Any = None
    model: Model | str | None = None
    history: Sequence[m.ModelMessage] = ()
    """An earlier conversation to start from. Used once, while the thread has none of its own."""


Prepare = Callable[[Turn], Setup | Awaitable[Setup]]


class PydanticAgent:
    """A Pydantic AI agent as a function of a `Turn`."""

    restarts = False
    """Whether a conversation that is stuck is left behind. An app may rely on all of its own."""

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        *,
        prepare: Prepare | None = None,
        stream: bool | None = None,
        compact_at: int = compaction.COMPACT_AT,
    ) -> None:
        self._agent, self._prepare = agent, prepare
        self._stream, self._compact_at = stream, compact_at
        self._conversations = Conversations()

    def with_defaults(self, prepare: Prepare | None) -> Self:
        """A copy that has the worker's `prepare`, unless it was given its own."""
        if prepare and self._prepare:
            raise TypeError("Give prepare= to the PydanticAgent or to the plugin, but not to both.")
        vars(own := copy(self)).update(_prepare=self._prepare or prepare)
        return own

    async def _setup(self, turn: Turn) -> Setup:
        setup: Setup = await call_hook(self._prepare, turn) if self._prepare else Setup()
        return setup

    async def judge(self, turn: Turn, case: Case) -> list[Ruling]:
        if not (model := (await self._setup(turn)).model or self._agent.model):
            raise Permanent("The agent has no model to judge with. Give the worker a judge.")
        return await model_judge(model)(turn, case)

    async def __call__(self, turn: Turn) -> TurnResult:
        setup, conversation = await self._setup(turn), await self._conversations.take(turn)
        try:
            if self.restarts:
                await restart_if_stuck(turn, conversation)
            if setup.history and not (conversation.messages or await turn.latest("fresh")):
                earlier = dump(m.repair_messages(setup.history))
                await turn.remember(earlier, numbers=Stamp().numbers)
                await conversation.catch_up(turn)
            if (stream := self._stream) is None:
                stream = can_stream(setup.model or self._agent.model)
            while True:
                steps = TurnCapability(turn, conversation, self._compact_at, stream)
                try:
                    reply = await steps.run(self._agent, setup.deps, setup.model)
                    return TurnResult(reply=reply, remind=True)
                except Exception as cause:
                    if isinstance(cause, Full) or is_overflow(cause):
                        await steps.compact(cause)
                    elif not await steps.take_out(cause):
                        raise
        except Exception as error:
            raise translate(error) from error
        finally:
            self._conversations.keep(turn, conversation)
