"""Giving a model that is stuck a new conversation, as it copies what it finds in the old one."""

from pydantic_ai.messages import ModelRequest, UserPromptPart

from ...rules.prompt import KEPT_REPEATING, quoted
from ...rules.text import KB, clip
from ...turn.turn import Turn
from .conversation import Conversation, Stamp, dump

IDLE_RESPONSES = 2
RESTARTED = (
    "This conversation starts afresh, as the last one led nowhere. The files keep your changes, "
    "so read them before you edit. Try another way."
)


async def restart_if_stuck(turn: Turn, conversation: Conversation) -> None:
    """It costs no request, so the gate halts an idle goal when it would have anyway."""
    if not turn.goal or turn.messages or turn.approvals or turn.concluded:
        return
    if not (conversation.messages and await _is_stuck(turn, conversation)):
        return
    entries = await turn.latest("message", "fresh", limit=200)
    since = max((entry.seq for entry in entries if entry.kind == "fresh"), default=0)
    said = "\n\n".join(entry.text for entry in entries if entry.seq > since)
    parts = [RESTARTED, *([quoted("user_said", clip(said, 32 * KB))] if said else [])]
    data = dump([ModelRequest([UserPromptPart("\n".join(parts))])])
    stamp = Stamp(window=conversation.window or 0, responses=conversation.responses)
    await turn.remember(data, summary=True, numbers=stamp.numbers)
    await conversation.catch_up(turn)


async def _is_stuck(turn: Turn, conversation: Conversation) -> bool:
    if conversation.turn == turn.id:
        return conversation.idle >= IDLE_RESPONSES
    return any(entry.text == KEPT_REPEATING for entry in await turn.latest("reply", "summary"))
