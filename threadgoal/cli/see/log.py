"""What a thread's turns did."""

from collections.abc import AsyncIterator
from datetime import datetime
from textwrap import indent

from ...client.thread import Thread
from ...display import words
from ...journal import Entry
from ...journal.tally import Tally
from ...rules.state import Ending, TurnRecord
from ...rules.text import dollars, headline
from ..terminal import tell, tell_json, warn

_BREAKS = {"summary": "was compacted", "fresh": "began afresh"}
_SPEAKERS = {"message": "user", "response": "model", "baseline": "check, before any work"}


async def tell_turns(thread: Thread, json: bool) -> None:
    turns = await _turns(thread)
    if json:
        return tell_json(turns)
    for turn in turns:
        tell(f"{_when(turn.started_at)}  {words.turn_line(turn)}")
        for label, text in {"reply": turn.reply, "because": words.trouble(turn)}.items():
            if text:
                tell(f"  {label}: {headline(text, 300)}")
    return None if turns else warn("No turns yet.")


async def tell_entries(thread: Thread, json: bool) -> None:
    async for entry in _entries(thread):
        if json:
            tell_json(entry.model_dump(exclude={"data"}), indent=None)
        elif entry.kind == "attempt":
            tell(f"--- {_when(entry.at)}  Turn {entry.turn_number}")
        elif entry.kind in _BREAKS:
            tell(f"--- The conversation {_BREAKS[entry.kind]}")
        elif entry.kind != "request" and (entry.text or entry.name):
            label = _SPEAKERS.get(entry.kind, f"{entry.kind} {entry.name}".strip())
            label += " (failed)" if entry.failed else ""
            if (used := entry.usage) and used.estimated_tokens:
                cost = f" and {dollars(used.estimated_cost)}" if used.estimated_cost else ""
                label += f" ({used.estimated_tokens:,} tokens{cost}, estimated)"
            tell(f"{label}:\n{indent(entry.text, '    ')}")


async def _entries(thread: Thread) -> AsyncIterator[Entry]:
    after = 0
    while page := await thread.messages(after=after, limit=500, kinds=()):
        for entry in page:
            yield entry
        after = page[-1].seq


async def _turns(thread: Thread) -> list[TurnRecord]:
    """The state keeps the recent turns. Earlier ones are added up from the journal."""
    state = await thread.state()
    recent = [*state.turns, *([state.turn] if state.turn else [])]
    earlier: dict[str, tuple[Entry, Tally]] = {}
    if recent and recent[0].number > 1:
        async for entry in _entries(thread):
            if entry.kind == "attempt" and entry.turn_number >= recent[0].number:
                break
            earlier.setdefault(entry.turn, (entry, Tally()))[1].add(entry)
    return [_record(*turn) for turn in earlier.values()] + recent


def _record(first: Entry, tally: Tally) -> TurnRecord:
    reply, check = tally.latest.get("reply"), tally.latest.get("check")
    ending: Ending = "done" if reply else "interrupted"
    ended_at = max(entry.at for entry in tally.latest.values())
    seconds = (ended_at - first.at).total_seconds()
    return TurnRecord(
        id=first.turn,
        number=first.turn_number,
        started_at=first.at,
        ended_at=ended_at,
        ending=("rejected" if check.failed else "verified") if check else ending,
        usage=tally.usage.model_copy(update={"seconds": seconds}),
        tools=tally.tools,
        reply=reply.text if reply else "",
        check_output=check.text if check else None,
    )


def _when(moment: datetime) -> str:
    return f"{moment.astimezone():%m-%d %H:%M:%S}"
