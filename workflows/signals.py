"""Getting any signal, however malformed, as far as the rules."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from threadgoal.rules.commands import COMMANDS
from threadgoal.rules.refusal import Refused, validated

NOTHING = RawValue(Payload())


def read_payload(name: str, args: Sequence[RawValue]) -> object:
    if len(args) > 1:
        raise Refused("invalid", f"{name} takes one JSON object, not {len(args)} arguments.")
    try:
        return workflow.payload_converter().from_payload(args[0].payload) if args else None
    except Exception as error:
        raise Refused("invalid", f"The payload of {name} is not JSON: {error}") from None


def with_named_signals[W: type](cls: W) -> W:
    """Add a handler for each command, since the web UI offers only named signals."""
    for name, command in COMMANDS.items():
        if not command.internal:  # those reach the handler for all other names
            described = f"{command.__doc__} Example: {command.example}"
            define = workflow.signal(name=name, description=described)
            setattr(cls, f"_signal_{name}", define(_handler(name)))
    return cls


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
