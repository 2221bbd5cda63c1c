"""What a coding agent is allowed when it asks: no more than the built-in agent may do."""

import re
from dataclasses import dataclass

from acp.schema import FileEditToolCallContent, ToolCallUpdate

from ...rules.tools import TOOLS
from ...workspace.workspace import Workspace

Call = ToolCallUpdate

SERVER = "threadgoal"
_OUR_TOOL = re.compile(rf"(mcp[._]+)?{SERVER}[._]+({'|'.join(TOOLS)})")
_PATH_KEY = re.compile(r"(file_?|dir_?)?path", re.IGNORECASE)


@dataclass(frozen=True)
class Policy:
    """Decides on an agent's requests for permission."""

    workspace: Workspace
    allow_shell: bool
    reads_by_shell: bool = False
    """The commands that the agent does not ask about can only read."""
    confined: bool = False
    """It runs in the sandbox, where a tool can do no more than a command could."""

    def refusal(self, call: Call) -> str | None:
        if is_ours(call) or call.kind == "think" or (self.confined and self.allow_shell):
            return None
        if call.kind in ("execute", "fetch"):
            return None if self.allow_shell else "Refused: the worker has no --allow-shell."
        if call.kind not in ("read", "search", "edit", "delete", "move"):
            return "Refused: it is neither a file tool nor a command."
        if not (paths := _paths(call)):
            return "Refused: it does not say which files it touches."
        write = call.kind not in ("read", "search")
        return next(filter(None, (self.workspace.refusal(p, write=write) for p in paths)), None)


def is_ours(call: Call) -> bool:
    """The protocol has no field for an MCP tool's server. It is in the name, title or id."""
    # The model may word the title of a command, so that must not pass one off as a tool.
    ours = call.kind == "execute" and _arguments(call).get("server") == SERVER
    if "command" in _arguments(call) or not (ours or call.kind in (None, "other")):
        return False
    if ours:  # Codex gives the server and the tool as arguments
        return str(_arguments(call).get("tool")) in TOOLS
    names = (call.name or "", call.title or "", call.tool_call_id.partition("__")[0])
    return any(map(_OUR_TOOL.fullmatch, names))


def _arguments(call: Call) -> dict[str, object]:
    return call.raw_input if isinstance(call.raw_input, dict) else {}


def _paths(call: Call) -> list[str]:
    return [
        *(location.path for location in call.locations or []),
        *(part.path for part in call.content or [] if isinstance(part, FileEditToolCallContent)),
        *(v for k, v in _arguments(call).items() if isinstance(v, str) and _PATH_KEY.fullmatch(k)),
    ]
