"""The one way in for commands: at most once each, and with a receipt."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from . import attempts, commands, events, gate, host_commands, model_calls, sub_goals, subscribers
from .refusal import Code, Refused
from .state import PREFIX, VERSION, Letter, Refusal, State
from .text import KB, clip, digest, headline

RECEIPTS = 2000
REFUSALS = 40

# Each command's effect is the function of the same name.
_EFFECTS: dict[str, Callable[[State, Any, datetime], bool]] = {
    "model_call": model_calls.model_call,
    "report": attempts.report,
    "subscribe": subscribers.subscribe,
    "unsubscribe": subscribers.unsubscribe,
    "place": subscribers.place,
    "goal_news": sub_goals.goal_news,
    "grant": sub_goals.grant,
    "event": events.event,
    **{name: effect for name, effect in vars(host_commands).items() if name in commands.COMMANDS},
}


class Receipt(BaseModel):
    """What became of a command."""

    ok: bool
    changed: bool
    code: Code | None = None
    message: str = ""


def apply(state: State, name: str, payload: object, now: datetime) -> None:
    """Apply a signal, or record why not. No input makes this raise."""
    # Read before validating, so that the sender of a malformed command finds its refusal.
    command_id = payload.get("id") if isinstance(payload, dict) else None
    command_id = command_id if isinstance(command_id, str) else None
    if command_id and digest(command_id) in state.receipts:
        return
    try:
        command = commands.parse(name, payload)
        _require_goal_id(state, command)
        changed = _EFFECTS[name](state, command, now)
    except Refused as refused:
        refuse(state, name, refused, now, command_id)
        return
    if changed and state.goal and name not in ("subscribe", "unsubscribe", "look_again"):
        state.goal.updated_at = now
    gate.announce_stop(state, now)
    _keep_receipt(state, command_id, "changed" if changed else "unchanged")


def upgrade(state: State, now: datetime, to: Literal[2, 3] = VERSION) -> None:
    """Put later rules in force. Version 1 could leave a wish to block or wait unheeded."""
    before, state.version = state.version, to
    if before == 1 and not (state.turn_goal() and state.turn and state.turn.stage == "agent"):
        model_calls.obey_at_once(state, now)
    gate.announce_stop(state, now)


def bounce(state: State, letter: Letter, now: datetime) -> None:
    """The workflow that a letter was for is closed, or does not exist."""
    if letter.signal == commands.GoalNews.name:
        state.subscribers.pop(letter.to, None)
        if (goal := state.unfinished_goal()) and letter.to == f"{PREFIX}{goal.parent}":
            goal.parent, goal.lacks_share = None, False
            apply(state, "pause", {"reason": "The thread that started it is gone."}, now)
    else:
        apply(
            state, "goal_news", {"thread_id": letter.to.removeprefix(PREFIX), "closed": True}, now
        )


def refuse(
    state: State, name: str, refused: Refused, now: datetime, command_id: str | None = None
) -> None:
    refusal = Refusal(
        at=now,
        command=headline(name, 40),
        id=command_id and clip(command_id, 260),
        code=refused.code,
        message=clip(refused.message, KB),
    )
    state.refusals = [*state.refusals, refusal][-REFUSALS:]
    _keep_receipt(state, command_id, refused.code)


def receipt(state: State, command_id: str) -> Receipt | None:
    kept = state.receipts.get(digest(command_id))
    if kept is None:
        return None
    if kept in ("changed", "unchanged"):
        return Receipt(ok=True, changed=kept == "changed")
    messages = (r.message for r in reversed(state.refusals) if r.id == command_id)
    message = next(messages, f"Refused as {kept}. Only recent refusals keep their full text.")
    return Receipt.model_validate({"ok": False, "changed": False, "code": kept, "message": message})


def _keep_receipt(state: State, command_id: str | None, result: str) -> None:
    if command_id:
        state.receipts[digest(command_id)] = result  # a digest, so that long ids cost no more
        if len(state.receipts) > RECEIPTS:
            del state.receipts[next(iter(state.receipts))]


def _require_goal_id(state: State, command: commands.Command) -> None:
    wanted = command.goal_id if isinstance(command, commands.GoalCommand) else None
    if wanted and not (state.goal and state.goal.goal_id == wanted):
        cause = f"Goal {wanted} is not the thread's goal any more. Read the goal and decide again."
        raise Refused("stale_goal", cause)
