"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from . import amounts


def _setting(name: str, text: str, panel: str | None = None, **more: Any) -> Any:
    """An option that the environment can set too: --token-budget is THREADGOAL_TOKEN_BUDGET."""
    variable = f"THREADGOAL_{name.upper().replace('-', '_')}"
    return Option(
        f"--{name}", envvar=variable, show_envvar=False, help=text, rich_help_panel=panel, **more
    )


def _limit(name: str, text: str, parser: Any, metavar: str) -> Any:
    return _setting(name, text, "Limits", parser=parser, metavar=metavar)


def _agent(name: str, text: str, **more: Any) -> Any:
    return _setting(name, text, "Agent", **more)


Thread = Annotated[str | None, _setting("thread", "Default: this folder's thread.", metavar="ID")]
Named = Annotated[str | None, Argument(metavar="[THREAD]", help="The same as --thread.")]
TaskQueue = Annotated[str | None, _setting("task-queue", "Default: threadgoal.", metavar="NAME")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Objective = Annotated[str | None, Argument(help="The objective, or - for standard input.")]
File = Annotated[Path | None, Option("--file", "-f", help="Read the objective from a file.")]
TokenBudget = Annotated[float | None, _limit("token-budget", "200k, 1.5M.", amounts.tokens, "N")]
CostBudget = Annotated[float | None, _limit("cost-budget", "5usd, 2.50.", amounts.dollars, "USD")]
TimeBudget = Annotated[
    float | None, _limit("time-budget", "Time in turns: 90m, 2h.", amounts.seconds, "TIME")
]
MaxTurns = Annotated[
    float | None, _limit("max-turns", "Turns without you. Default: 64.", amounts.tokens, "N")
]
Criteria = Annotated[
    list[str] | None,
    Option("--criterion", help="What a judge must find true. Repeat for more.", metavar="TEXT"),
]

Phase = Annotated[str | None, Option("--phase", help="Only this phase.", metavar="PHASE")]
Prefix = Annotated[str | None, Option("--prefix", help="Only ids that start so.", metavar="TEXT")]
Every = Annotated[bool, Option("--all", help="Every thread.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only name the threads.")]

Model = Annotated[str | None, _agent("model", "A Pydantic AI model name.", metavar="NAME")]
AgentPath = Annotated[str | None, _agent("agent", "Your own agent.", metavar="MODULE:ATTR")]
Acp = Annotated[str | None, _agent("acp", "A coding agent that speaks ACP.", metavar="COMMAND")]
Exec = Annotated[str | None, _agent("exec", "Gets the prompt on stdin.", metavar="COMMAND")]
Workspace = Annotated[
    Path | None,
    _agent("workspace", "The folder to work in.", exists=True, file_okay=False, resolve_path=True),
]
Check = Annotated[str | None, _agent("check", "Must exit 0 to complete.", metavar="COMMAND")]
Judge = Annotated[str | None, _agent("judge", "The model for criteria.", metavar="NAME")]
AllowShell = Annotated[bool, _agent("allow-shell", "Let the model run any command.")]
Stream = Annotated[bool, _agent("stream", "Stream the model's responses.")]
McpConfig = Annotated[
    Path | None,
    _agent("mcp-config", "An mcpServers file.", exists=True, dir_okay=False, resolve_path=True),
]
Instructions = Annotated[
    Path | None,
    _agent("instructions", "More for the model.", exists=True, dir_okay=False, resolve_path=True),
]
FreshContext = Annotated[bool, _agent("fresh-context", "Empty the conversation for each turn.")]
ContextWindow = Annotated[
    float | None, _agent("context-window", "In tokens: 16k.", parser=amounts.tokens, metavar="N")
]
RequestTimeout = Annotated[
    float | None, _agent("request-timeout", "Default: 10m.", parser=amounts.seconds, metavar="TIME")
]
CheckTimeout = Annotated[
    float | None, _agent("check-timeout", "Default: 10m.", parser=amounts.seconds, metavar="TIME")
]
