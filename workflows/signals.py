"""Getting any signal, however malformed, as far as the rules, and knowing when to roll over."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from threadgoal.rules.refusal import Refused, validated

NOTHING = RawValue(Payload())

# Events and bytes of history. Past the first pair, a running turn yields at its next step. Past
# the second it is cut, well before the server would end the run at 10,000 signals or 50 MiB.
YIELD = (2000, 4 << 20)
CUT = (7000, 16 << 20)


def history_is_long(limit: tuple[int, int] = YIELD) -> bool:
    info = workflow.info()
    return (
        info.get_current_history_length() >= limit[0]
        or info.get_current_history_size() >= limit[1]
        or (limit is YIELD and info.is_continue_as_new_suggested())
    )


def read_payload(name: str, args: Sequence[RawValue]) -> object:
    if len(args) > 1:
        raise Refused("invalid", f"{name} takes one JSON object, not {len(args)} arguments.")
    try:
        return workflow.payload_converter().from_payload(args[0].payload) if args else None
    except Exception as error:
        raise Refused("invalid", f"The payload of {name} is not JSON: {error}") from None


def with_named_signals[W: type](described: Mapping[str, str | None]) -> Callable[[W], W]:
    """Add a handler for each described signal, since the web UI offers only named ones.

    Each calls the class's `receive`, which must also be its dynamic handler.
    """

    def add(cls: W) -> W:
        for name, description in described.items():
            if description:
                define = workflow.signal(name=name, description=description)
                setattr(cls, f"_signal_{name}", define(_handler(name)))
        return cls

    return add


def _handler(name: str) -> Callable[..., None]:
    def declared(self, command: RawValue = NOTHING) -> None: ...  # type: ignore[no-untyped-def]

    # The SDK reads the signature above, and so passes one payload undecoded. It would drop a bad
    # one silently otherwise. The function below is what runs, and it takes any number.
    @functools.wraps(declared)
    def handler(self: Any, *args: RawValue) -> None:
        self.receive(name, args)

    return handler


def read_input[M: BaseModel](
    name: str, model: type[M], options: RawValue, default: dict[str, str]
) -> M:
    """A workflow's one optional argument. A bad one fails the workflow, and names the cause."""
    try:
        fields = read_payload(name, [] if options is NOTHING else [options])
        return validated(model, fields or default, name)
    except Refused as refused:
        raise ApplicationError(refused.message, type=refused.code) from None
