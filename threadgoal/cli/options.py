"""Options that several commands share, alone or in groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from . import amounts


def flag(name: str, text: str, **more: Any) -> Any:
    return Option(f"--{name}", help=text, metavar="", show_default=False, **more)


class ProjectsCheck(str):
    """A check from a project's threadgoal.toml, which the user has not chosen."""


def all_of(commands: str | list[str]) -> str:
    """One shell command that passes if all of these do. A blank one is left for the caller."""
    commands = [commands] if isinstance(commands, str) else commands
    if len(commands) == 1 or not all(command.strip() for command in commands):
        return min(commands, key=str.strip, default="")
    return " && ".join(f"( {c}\n)" if "#" in c or "<<" in c else f"( {c} )" for c in commands)


def _setting(name: str, text: str, metavar: str, panel: str | None = None, **more: Any) -> Any:
    """An option that the environment can set too: --token-budget is THREADGOAL_TOKEN_BUDGET."""
    more |= {"envvar": f"THREADGOAL_{name.upper().replace('-', '_')}", "show_envvar": False}
    names = f"--{name}" if metavar else f"--{name}/--no-{name}"
    return Option(names, help=text, metavar=metavar, rich_help_panel=panel, **more)


def _limit(name: str, text: str, metavar: str, parser: Any) -> Any:
    return _setting(name, text, metavar, "Limits", parser=amounts.or_more(parser))


def _agent(name: str, text: str, metavar: str = "", **more: Any) -> Any:
    if metavar in ("FILE", "DIR"):
        more = {"exists": True, "resolve_path": True, "dir_okay": metavar == "DIR"}
    return _setting(name, text, metavar, "Agent", **more)


def _safety(name: str, text: str, metavar: str = "", **more: Any) -> Any:
    return _setting(name, text, metavar, "Safety", **more)


def _away(name: str, text: str, metavar: str = "") -> Any:
    return _setting(name, text, metavar, "While you are away", show_default=False)


_LIST = "A list of goals"
CHECK = "Must exit 0. Repeatable."
Thread = Annotated[str | None, _setting("thread", "Default: this folder's thread.", "ID")]
TaskQueue = Annotated[str | None, _setting("task-queue", "Default: threadgoal.", "NAME")]
Sandboxed = Annotated[bool | None, _safety("sandbox", "Confine the model's code. Default: on.")]
AllowNetwork = Annotated[
    bool | None, _safety("allow-network", "Let the sandbox reach the network.")
]
AllowPath = Annotated[
    list[Path] | None,
    _safety("allow-path", "Open this path to the sandbox.", "PATH", exists=True, resolve_path=True),
]
Env = Annotated[list[str] | None, _safety("env", "Pass this variable in.", "NAME")]
Json = Annotated[bool, flag("json", "Print JSON.")]
Replace = Annotated[bool, flag("replace", "Drop an unfinished goal.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.", metavar="")]
DryRun = Annotated[bool, flag("dry-run", "Only name the threads.")]
Phase = Annotated[str | None, Option(help="Only this phase.", metavar="NAME")]
Prefix = Annotated[str | None, Option(help="Only ids that start so.", metavar="TEXT")]


@dataclass
class One:
    """A thread, by its name or by --thread."""

    named: Annotated[str | None, Argument(metavar="[THREAD]", help="The same as --thread.")] = None
    thread: Thread = None

    @property
    def id(self) -> str | None:
        return self.thread if self.named is None else self.named


@dataclass
class Many(One):
    """One thread, or all that match a filter."""

    phase: Phase = None
    prefix: Prefix = None
    every: Annotated[bool, flag("all", "Every thread.")] = False
    dry_run: DryRun = False


@dataclass
class GoalOptions:
    """A goal's wording and limits."""

    objective: Annotated[str | None, Argument(help="The objective, or - for standard input.")] = (
        None
    )
    file: Annotated[Path | None, Option("--file", "-f", help="A file with the objective.")] = None
    criterion: Annotated[
        list[str] | None, Option(help="What a judge must find true. Repeatable.", metavar="TEXT")
    ] = None
    result_schema: Annotated[
        Path | None, Option(help="A JSON Schema for the goal's result.", metavar="FILE")
    ] = None
    after: Annotated[
        list[str] | None, Option(help="Wait for this thread's goal. Repeatable.", metavar="THREAD")
    ] = None
    cost_budget: Annotated[
        float | None, _limit("cost-budget", "5usd, or +1usd for more.", "USD", amounts.dollars)
    ] = None
    token_budget: Annotated[
        float | None, _limit("token-budget", "200k, 1.5M.", "N", amounts.tokens)
    ] = None
    time_budget_seconds: Annotated[
        float | None, _limit("time-budget", "Time in turns: 90m, 2h.", "TIME", amounts.seconds)
    ] = None
    max_turns: Annotated[
        float | None,
        _limit("max-turns", "Turns before it stops for you. Default: 64.", "N", amounts.tokens),
    ] = None


@dataclass
class AgentOptions:
    """The agent and its check. None means not given, so that `run` keeps what it saved."""

    model: Annotated[str | None, _agent("model", "A Pydantic AI model name.", "NAME")] = None
    agent: Annotated[str | None, _agent("agent", "Your own agent.", "MODULE:ATTR")] = None
    acp: Annotated[str | None, _agent("acp", "A coding agent that speaks ACP.", "COMMAND")] = None
    exec: Annotated[str | None, _agent("exec", "Gets the prompt on stdin.", "COMMAND")] = None
    check: Annotated[str | None, _agent("check", CHECK, "COMMAND", parser=all_of)] = None
    minimize: Annotated[str | None, _agent("minimize", "Prints a score.", "COMMAND")] = None
    maximize: Annotated[str | None, _agent("maximize", "Prints a score.", "COMMAND")] = None
    target: Annotated[float | None, _agent("target", "The score to reach.", "N")] = None
    judge: Annotated[str | None, _agent("judge", "The model that judges.", "NAME")] = None
    review: Annotated[bool | None, _agent("review", "The judge reads the diff. Default: on.")] = (
        None
    )
    workspace: Annotated[Path | None, _agent("workspace", "The folder to work in.", "DIR")] = None
    allow_shell: Annotated[bool | None, _agent("allow-shell", "Let it run commands.")] = None
    sandbox: Sandboxed = None
    allow_network: AllowNetwork = None
    allow_path: AllowPath = None
    env: Env = None
    protect: Annotated[list[str] | None, _safety("protect", "Treat as tests.", "GLOB")] = None
    allow_test_changes: Annotated[
        bool | None, _safety("allow-test-changes", "The goal's job is the tests.")
    ] = None
    instructions: Annotated[Path | None, _agent("instructions", "For the model.", "FILE")] = None
    mcp_config: Annotated[Path | None, _agent("mcp-config", "An mcpServers file.", "FILE")] = None
    stream: Annotated[bool | None, _agent("stream", "Stream the model's responses.")] = None
    fresh_context: Annotated[bool | None, _agent("fresh-context", "Start each turn empty.")] = None
    context_window: Annotated[
        int | None, _agent("context-window", "In tokens: 16k.", "N", parser=amounts.window)
    ] = None
    check_timeout: Annotated[
        float | None, _agent("check-timeout", "Default: 10m.", "TIME", parser=amounts.timeout)
    ] = None
    request_timeout: Annotated[
        float | None, _agent("request-timeout", "Default: 10m.", "TIME", parser=amounts.timeout)
    ] = None
    notify: Annotated[str | None, _away("notify", "An Apprise URL to tell of stops.", "URL")] = None
    on_stop: Annotated[
        str | None, _away("on-stop", "Gets each stop as JSON on stdin.", "COMMAND")
    ] = None


@dataclass
class RunOptions:
    """How `run` goes about its goal, or about a list of goals."""

    worktree: Annotated[bool, _away("worktree", "Work on a branch of its own.")] = False
    detach: Annotated[bool, _away("detach", "Leave it running in the background.")] = False
    each: Annotated[
        Path | None,
        Option(help="A Markdown list: one goal an item.", metavar="FILE", rich_help_panel=_LIST),
    ] = None
    parallel: Annotated[
        int | None, _setting("parallel", "Goals at once. Default: 1.", "N", _LIST, min=1)
    ] = None
    in_order: Annotated[
        bool, _setting("in-order", "Each builds on the one before.", "", _LIST, show_default=False)
    ] = False
    total_budget: Annotated[
        float | None,
        _setting(
            "total-budget",
            "For all of them.",
            "USD",
            _LIST,
            parser=amounts.or_more(amounts.dollars),
        ),
    ] = None
