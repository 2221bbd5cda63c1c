"""Adding up the entries of one turn."""

from collections import Counter
from typing import Any

from ..rules.usage import Usage
from .entry import Entry

NAMED_TOOLS = 12
CUT_OFF = "Cut off in flight, and charged the most that it could have cost."


class Tally:
    """What a turn has spent and done, over all its attempts."""

    def __init__(self) -> None:
        self.usage = Usage()
        self.tools: Counter[str] = Counter()
        self.unanswered: dict[str, Entry] = {}
        self.calls: dict[str, Entry] = {}
        """For each tool call, its result, or its intent if it has none."""
        self.latest: dict[str, Entry] = {}
        """The newest entry of each kind."""
        self.cut_offs = 0
        """How many requests have been cut off since one was answered."""

    def cut_off(self) -> list[dict[str, Any]]:
        """The fields of a response for each unanswered request, which charge it at its most."""
        same = {"kind": "response", "text": CUT_OFF, "failed": True}
        return [
            same | {"ref": ref, "name": request.name, "usage": request.usage}
            for ref, request in self.unanswered.items()
        ]

    def add(self, entry: Entry) -> None:
        self.latest[entry.kind] = entry
        if entry.kind == "request":
            self.unanswered[str(entry.seq)] = entry
        elif entry.kind == "response":
            self.unanswered.pop(entry.ref, None)
            self.usage += (used := entry.usage or Usage())
            self.cut_offs = 0 if used.requests else self.cut_offs + bool(used.estimated_tokens)
        elif entry.kind in ("tool", "result"):
            self.calls[entry.ref] = entry
        if entry.kind == "tool":
            named = entry.name in self.tools or len(self.tools) < NAMED_TOOLS
            self.tools[entry.name[:40] if named else "other"] += 1
