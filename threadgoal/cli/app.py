"""The commands, with their options and help. What they do is in the modules beside this one."""

from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, Any, Literal, TypeVar

import typer
from typer import Argument, Option

from . import amounts
from . import options as o
from .outside import commands as for_agents

F = TypeVar("F", bound=Callable[..., None])
START, SEE, STEER = "Start", "See", "Steer"

app = typer.Typer(
    help="Give an agent one objective and a budget, then walk away. Try: threadgoal demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def command(panel: str, example: str, name: str | None = None) -> Callable[[F], F]:
    return app.command(name, rich_help_panel=panel, epilog=f"Example: threadgoal {example}")


def _do(action: str, given: dict[str, Any]) -> None:
    """Run `module.function(args)`, and exit with what it returns."""
    import asyncio

    module, _, function = action.partition(".")
    args = SimpleNamespace(**given)
    named = given.get("named")
    args.thread = given.get("thread") if named is None else named
    work = getattr(import_module(f"{__package__}.{module}"), function)
    raise typer.Exit(asyncio.run(work(args)) or 0)


@command(START, "demo --slow")
def demo(
    slow: Annotated[bool, Option("--slow", help="Leave time to kill it and start again.")] = False,
) -> None:
    """Watch a scripted agent finish a goal. Needs no key."""
    _do("demo.demo", locals())


@command(START, 'run "make the tests pass" --model openai:gpt-6.2-sol --check "pytest -q"')
def run(
    objective: o.Objective = None,
    file: o.File = None,
    criterion: o.Criteria = None,
    thread: o.Thread = None,
    replace: Annotated[bool, Option("--replace", help="Drop an unfinished goal.")] = False,
    model: o.Model = None,
    agent: o.AgentPath = None,
    acp: o.Acp = None,
    exec: o.Exec = None,
    check: o.Check = None,
    check_timeout: o.CheckTimeout = None,
    judge: o.Judge = None,
    workspace: o.Workspace = None,
    allow_shell: o.AllowShell = False,
    mcp_config: o.McpConfig = None,
    instructions: o.Instructions = None,
    stream: o.Stream = False,
    fresh_context: o.FreshContext = False,
    context_window: o.ContextWindow = None,
    request_timeout: o.RequestTimeout = None,
    cost_budget: o.CostBudget = None,
    token_budget: o.TokenBudget = None,
    time_budget: o.TimeBudget = None,
    max_turns: o.MaxTurns = None,
) -> None:
    """Work on a goal in this folder until it stops.

    Ctrl-C pauses. With no objective, it picks the goal up again.
    Exit codes: 0 complete, 3 budget-limited, 4 halted, 130 interrupted.
    """
    _do("run.run", locals())


@command(START, "worker --model openai:gpt-6.2-sol --workspace .")
def worker(
    task_queue: o.TaskQueue = None,
    prometheus: Annotated[str | None, Option(help="Serve metrics here.", metavar="IP:PORT")] = None,
    model: o.Model = None,
    agent: o.AgentPath = None,
    acp: o.Acp = None,
    exec: o.Exec = None,
    check: o.Check = None,
    check_timeout: o.CheckTimeout = None,
    judge: o.Judge = None,
    workspace: o.Workspace = None,
    allow_shell: o.AllowShell = False,
    mcp_config: o.McpConfig = None,
    instructions: o.Instructions = None,
    stream: o.Stream = False,
    fresh_context: o.FreshContext = False,
    context_window: o.ContextWindow = None,
    request_timeout: o.RequestTimeout = None,
) -> None:
    """Run the turns of every goal on a task queue."""
    _do("hosting.worker", locals())


@command(START, 'set "Triage the new issues" --thread triage --cost-budget 5usd', "set")
def set_goal(
    objective: o.Objective = None,
    file: o.File = None,
    criterion: o.Criteria = None,
    thread: o.Thread = None,
    task_queue: o.TaskQueue = None,
    replace: Annotated[bool, Option("--replace", help="Drop an unfinished goal.")] = False,
    if_absent: Annotated[bool, Option("--if-absent", help="Only if there is no goal.")] = False,
    replaceable: Annotated[bool, Option("--replaceable", help="The model may swap it.")] = False,
    drive: Annotated[
        Literal["auto", "scheduled", "external"] | None, Option(help="What starts a turn.")
    ] = None,
    cost_budget: o.CostBudget = None,
    token_budget: o.TokenBudget = None,
    time_budget: o.TimeBudget = None,
    max_turns: o.MaxTurns = None,
) -> None:
    """Give a thread a goal, for a worker to run."""
    _do("steer.set_goal", locals())


@command(SEE, "status release --json")
def status(named: o.Named = None, thread: o.Thread = None, json: o.Json = False) -> None:
    """Show a goal, its spend and its todos."""
    _do("show.status", locals())


@command(SEE, "list --phase blocked", "list")
def list_threads(phase: o.Phase = None, prefix: o.Prefix = None, json: o.Json = False) -> None:
    """List the threads."""
    _do("show.list_threads", locals())


@command(SEE, "watch release")
def watch(named: o.Named = None, thread: o.Thread = None, json: o.Json = False) -> None:
    """Follow a goal until it stops. Exit codes are those of run."""
    _do("show.watch", locals())


@command(SEE, "log release --full")
def log(
    named: o.Named = None,
    thread: o.Thread = None,
    full: Annotated[bool, Option("--full", help="The whole conversation.")] = False,
    json: o.Json = False,
) -> None:
    """Show each turn: its spend, tools and outcome."""
    _do("log.log", locals())


@command(STEER, 'say "skip the docs" --thread release')
def say(
    message: Annotated[str, Argument(help="The message, or - for standard input.")],
    thread: o.Thread = None,
    task_queue: o.TaskQueue = None,
) -> None:
    """Send the agent a message and print its reply."""
    _do("steer.say", locals())


@command(STEER, "amend --thread release --token-budget 4M")
def amend(
    objective: o.Objective = None,
    file: o.File = None,
    criterion: o.Criteria = None,
    thread: o.Thread = None,
    cost_budget: o.CostBudget = None,
    token_budget: o.TokenBudget = None,
    time_budget: o.TimeBudget = None,
    max_turns: o.MaxTurns = None,
) -> None:
    """Change a goal's wording or limits. A limit of none removes it."""
    _do("steer.amend", locals())


@command(STEER, "pause --prefix nightly/ --dry-run")
def pause(
    named: o.Named = None,
    thread: o.Thread = None,
    reason: Annotated[str | None, Option(help="Shown with the goal.", metavar="TEXT")] = None,
    hold: Annotated[bool, Option(help="Stay paused when a message comes.")] = True,
    phase: o.Phase = None,
    prefix: o.Prefix = None,
    every: o.Every = False,
    dry_run: o.DryRun = False,
) -> None:
    """Stop work now, on one thread or many."""
    _do("bulk.pause", locals())


@command(STEER, "resume --phase error")
def resume(
    named: o.Named = None,
    thread: o.Thread = None,
    note: Annotated[str | None, Option(help="For the agent to read.", metavar="TEXT")] = None,
    fresh: Annotated[bool, Option("--fresh", help="With an empty conversation.")] = False,
    phase: o.Phase = None,
    prefix: o.Prefix = None,
    every: o.Every = False,
    dry_run: o.DryRun = False,
) -> None:
    """Lift a pause, a halt or a wait, on one thread or many."""
    _do("bulk.resume", locals())


@command(STEER, "approve 3f9a12bc --thread release")
def approve(
    call_id: Annotated[str, Argument(help="As status shows it.")],
    thread: o.Thread = None,
    deny: Annotated[bool, Option("--deny", help="Refuse the call.")] = False,
) -> None:
    """Answer a tool call that needs approval."""
    _do("steer.approve", locals())


@command(STEER, 'complete release --evidence "v2 is live"')
def complete(
    named: o.Named = None,
    thread: o.Thread = None,
    evidence: Annotated[str | None, Option(help="Kept with the goal.", metavar="TEXT")] = None,
) -> None:
    """Mark a goal complete, with no check."""
    _do("steer.complete", locals())


@command(STEER, "clear release")
def clear(named: o.Named = None, thread: o.Thread = None) -> None:
    """Remove a goal. Its todos and conversation stay."""
    _do("steer.clear", locals())


@command(STEER, "delete --phase complete --dry-run")
def delete(
    named: o.Named = None,
    thread: o.Thread = None,
    phase: o.Phase = None,
    prefix: o.Prefix = None,
    every: o.Every = False,
    dry_run: o.DryRun = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    without_journal: Annotated[
        bool, Option("--without-journal", help="Even if the journal is lost.")
    ] = False,
) -> None:
    """Erase threads for good, with history and conversation."""
    _do("bulk.delete", locals())


@command(STEER, "todos set PLAN.md --thread release")
def todos(
    action: Annotated[Literal["show", "set", "clear", "delete"], Argument()] = "show",
    file: Annotated[str, Argument(help="For set: Markdown or JSON, or - for stdin.")] = "-",
    thread: o.Thread = None,
    task_queue: o.TaskQueue = None,
    json: o.Json = False,
) -> None:
    """Show or change the checklist."""
    _do("steer.todos", locals())


@command(STEER, "tick --idle 30m --max 5")
def tick(
    idle: Annotated[
        float, Option(parser=amounts.seconds, metavar="TIME", help="Only goals idle this long.")
    ] = "0",  # type: ignore[assignment]
    most: Annotated[int, Option("--max", min=1, help="At most this many, oldest first.")] = 10,
    task_queue: Annotated[str | None, Option(help="Default: all.", metavar="NAME")] = None,
    json: o.Json = False,
) -> None:
    """Give scheduled goals one turn each."""
    _do("bulk.tick", locals())


@command("Set up", "server stop")
def server(
    action: Annotated[Literal["status", "start", "stop"], Argument()] = "status",
    json: o.Json = False,
) -> None:
    """Show, start or stop the embedded Temporal server."""
    _do("show.server", locals())


app.add_typer(for_agents)
