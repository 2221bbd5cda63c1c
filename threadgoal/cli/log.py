"""What a thread's turns did."""

from collections import Counter
from collections.abc import AsyncIterator
from datetime import datetime
from textwrap import indent
from types import SimpleNamespace

from ..client import Thread
from ..journal import Entry
from ..rules.state import TurnRecord
from ..rules.text import headline
from ..rules.views import ThreadState
from . import view
from .session import open_session
from .terminal import tell, tell_json, warn

_SPEAKERS = {"message": "user", "response": "model", "reply": "reply", "check": "check"}
_SPEAKERS["baseline"] = "check, before any work"


async def log(args: SimpleNamespace) -> None:
    async with open_session() as session:
        thread = await session.thread(args.thread)
        if args.full:
            async for entry in _entries(thread):
                if args.json:
                    tell_json(entry.model_dump(exclude={"data"}), indent=None)
                else:
                    _tell_entry(entry)
            return
        turns = await _turns(thread, await thread.state())
    if args.json:
        tell_json(turns)
        return
    for turn in turns:
        tell(f"{_when(turn.started_at)}  {view.turn_line(turn)}")
        failed = turn.check_output if turn.ending == "rejected" else None
        for label, text in (("reply", turn.reply), ("check", failed), ("error", turn.error)):
            if text:
                tell(f"  {label}: {headline(text, 300)}")
    if not turns:
        warn("No turns yet.")


async def _entries(thread: Thread) -> AsyncIterator[Entry]:
    after = 0
    while page := await thread.messages(after=after, limit=500, kinds=()):
        for entry in page:
            yield entry
        after = page[-1].seq


async def _turns(thread: Thread, state: ThreadState) -> list[TurnRecord]:
    """The state keeps the recent turns. Earlier ones are added up from the journal."""
    recent = [*state.turns, *([state.turn] if state.turn else [])]
    earlier: dict[str, TurnRecord] = {}
    if not recent or recent[0].number == 1:
        return recent
    async for entry in _entries(thread):
        if entry.kind == "attempt" and entry.turn not in earlier:
            if (number := entry.numbers["turn"]) >= recent[0].number:
                break
            earlier[entry.turn] = TurnRecord(
                id=entry.turn, number=number, started_at=entry.at, ending="interrupted"
            )
        _add(earlier[entry.turn], entry)
    return [*earlier.values(), *recent]


def _add(turn: TurnRecord, entry: Entry) -> None:
    turn.ended_at = entry.at
    if entry.kind == "response" and entry.usage:
        turn.usage += entry.usage
    elif entry.kind == "tool":
        turn.tools = dict(Counter(turn.tools) + Counter([entry.name]))
    elif entry.kind == "reply":
        turn.ending, turn.reply = "done", entry.text
    elif entry.kind == "check":
        turn.ending, turn.check_output = "rejected" if entry.failed else "verified", entry.text
    seconds = (entry.at - turn.started_at).total_seconds()
    turn.usage = turn.usage.model_copy(update={"seconds": max(seconds, 0)})


def _tell_entry(entry: Entry) -> None:
    if entry.kind == "attempt":
        tell(f"--- {_when(entry.at)}  Turn {entry.numbers['turn']}")
    elif entry.kind == "summary":
        tell("--- The conversation was compacted")
    elif entry.kind == "fresh":
        tell("--- The conversation began afresh")
    elif entry.kind != "request" and (entry.text or entry.name):
        label = _SPEAKERS.get(entry.kind, f"{entry.kind} {entry.name}")
        label += " (failed)" if entry.failed else ""
        if entry.usage and entry.usage.estimated_tokens:
            label += f" ({entry.usage.estimated_tokens:,} tokens, estimated)"
        tell(f"{label}:\n{indent(entry.text, '    ')}")


def _when(moment: datetime) -> str:
    return f"{moment.astimezone():%m-%d %H:%M:%S}"
