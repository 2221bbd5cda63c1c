"""How the command line names threads and task queues, and the command that serves a queue."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from ..protocol import TASK_QUEUE
from ..rules.text import digest

RUN_QUEUE, MCP_QUEUE = "run:", "mcp:"
DEMO = "demo"


@dataclass(frozen=True)
class Serving:
    """What the server knows of a thread, beside the state that the thread itself holds."""

    queue: str
    closed: str | None = None
    """How its workflow was ended, if it was."""
    has_worker: bool = True
    named: bool = False
    """Commands name the thread even if it is this folder's, as they are read elsewhere."""


@cache
def folder_thread() -> str:
    """The current folder's thread. One that has a worktree stays so if the project moves."""
    folder = Path.cwd().resolve()
    tops = (top for top in (folder, *folder.parents) if (top / ".git").exists())
    for top in (top for top in islice(tops, 1) if (top / ".git/worktrees").is_dir()):
        from ..workspace.worktree import Worktree

        for worktree in Worktree.all_of(top):
            before = (Path(old, folder.relative_to(top)) for old in worktree.moved_from)
            if worktree.thread_id in map(_thread_of, before):
                return worktree.thread_id
    return _thread_of(folder)


def _thread_of(folder: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", folder.name)[:40].strip("-") or "folder"
    return f"{name}-{digest(str(folder), 6)}"


def slug(text: str, identity: str) -> str:
    """A few words of the text, fit for a thread or a branch, and made unique by `identity`."""
    words = "-".join(re.findall(r"[a-z0-9]+", text.lower())[:4])[:30].strip("-")
    return f"{words or 'goal'}-{digest(identity, 6)}"


def is_list(name: str) -> bool:
    """A list of goals is named by the prefix of its threads, which ends in a slash."""
    return name.endswith("/")


def serve_command(queue: str, named: bool = False) -> str:
    if queue == RUN_QUEUE + DEMO:
        return "threadgoal demo"
    if queue.startswith(RUN_QUEUE):
        return f"threadgoal run{thread_flag(queue.removeprefix(RUN_QUEUE), named)}"
    if queue.startswith(MCP_QUEUE):
        return f"threadgoal mcp --thread {shlex.quote(queue.removeprefix(MCP_QUEUE))}"
    chosen = "" if queue == TASK_QUEUE else f" --task-queue {shlex.quote(queue)}"
    return f"threadgoal worker --model NAME{chosen}"


def thread_flag(thread_id: str, named: bool = False) -> str:
    is_default = not named and thread_id == folder_thread()
    return "" if is_default else f" --thread {shlex.quote(thread_id)}"


def selector(name: str, named: bool = False) -> str:
    """The option with which a command acts on a thread, or on all the threads of a list."""
    return f" --prefix {shlex.quote(name)}" if is_list(name) else thread_flag(name, named)
