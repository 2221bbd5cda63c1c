"""`threadgoal.toml`: defaults for the options of `run`, `worker` and `set`.

The user's own file may set any of them. A project's file may have come with a clone, so it may set
only what gives the agent no more rights and runs nothing outside the sandbox.
"""

import re
import tomllib
from pathlib import Path
from typing import Any

from platformdirs import user_config_path
from typer import BadParameter

from ..errors import Refused
from ..rules.goal import MAX_TURNS, SPEND_LIMIT
from ..rules.refusal import suggest
from ..rules.text import headline
from ..settings import Settings
from ..workspace.files import SETTINGS, refusal, repository
from .amounts import NONE, More
from .inputs import as_typed, read
from .options import ProjectsCheck, all_of
from .terminal import warn

Values = dict[str, Any]
"""By the option's name, with no dashes in front."""

_AGENTS = ("model", "agent", "acp", "exec")
_OF_ONE_COMMAND = ("file", "each", "thread", "after", "replace", "help")
_OF_A_LIST = ("parallel", "in-order", "total-budget")
_SPEND = ("cost-budget", "token-budget")
_TIMEOUTS = ("check-timeout", "request-timeout")
_LIMITS = (*_SPEND, *_TIMEOUTS, "time-budget", "max-turns", "total-budget", "parallel")
_PATHS = ("workspace", "instructions", "mcp-config", "allow-path")
_ADDED_UP = ("protect", "criterion")
# What a project may set. Any option that is not named here is the user's alone.
_HARMLESS = (
    *("model", "judge", "check", "instructions", "in-order", *_LIMITS, *_ADDED_UP),
    *("context-window", "fresh-context", "stream"),
)
_STRICTER = dict.fromkeys(("sandbox", "worktree", "review"), True) | dict.fromkeys(
    ("allow-shell", "allow-network", "allow-test-changes"), False
)


def users_file() -> Path:
    return user_config_path("threadgoal") / SETTINGS


def fill_in(ctx: Any) -> None:
    """Add the files' values to what Click has parsed.

    Its `default_map` cannot do this, as what the files add depends on what else was given.
    """
    own, known = _options(ctx.command), _options(ctx.parent.command.commands["run"])
    source = {name: ctx.get_parameter_source(option.name) for name, option in own.items()}
    given = {name for name in own if source[name] and source[name].name != "DEFAULT"}
    values = {name: ctx.params.get(own[name].name) for name in given}
    for name in _OF_A_LIST if "each" not in given else ():
        if name in given and source[name].name == "ENVIRONMENT":
            ctx.params[own[name].name] = values[name] = own[name].default
    if ctx.command.name == "run" and not (ctx.params["objective"] or given & {"file", "each"}):
        return  # it picks a goal up, with the options that were saved for it
    users = _load(users_file(), known, ctx)
    file = repository(Path.cwd().resolve()) / SETTINGS
    written = _load(file, known, ctx) if file != users_file().resolve() else {}
    _require_harmless(file, written)
    unused = {name for name in known if name not in own}
    unused.update(() if "each" in given else _OF_A_LIST)
    projects = _beneath(values, _within(written, users | values), unused)
    values |= projects
    values |= _beneath(values, users, unused)
    if "check" in projects:
        values |= {"check": ProjectsCheck(values["check"]), "sandbox": values.get("sandbox", True)}
    if projects:
        shown = ", ".join(
            f"{name} = {headline(str(value), 200)}"
            + " (the most that a project may have)"
            * (name in _LIMITS and value != written.get(name))
            for name, value in projects.items()
        )
        warn(f"From the project's {SETTINGS}: {shown}")
    ctx.params |= {own[name].name: value for name, value in values.items()}


def _options(command: Any) -> dict[str, Any]:
    named = ((option.opts[0], option) for option in command.params)
    return {name[2:]: option for name, option in named if name.startswith("--")}


def _beneath(above: Values, values: Values, unused: set[str]) -> Values:
    """Those of a file's values that neither repeat nor contradict what takes precedence."""
    dropped = {*above, *unused}
    for group in (_AGENTS, ("parallel", "in-order")):
        dropped |= {*group} if any(above.get(name) for name in group) else set()
    if above.get("worktree") is False:
        dropped.add("parallel")
    if any(above.get(name) for name in _AGENTS if name != "model"):
        dropped |= {"instructions", "mcp-config"}
    return {name: value for name, value in values.items() if name not in dropped}


def _load(file: Path, known: dict[str, Any], ctx: Any) -> Values:
    values = {}
    for key, value in _parsed(file).items() if file.is_file() else ():
        name = re.sub(r"[_ ]", "-", key.lower()).lstrip("-")
        if isinstance(value, bool) and name.removeprefix("no-") in known.keys() - {name}:
            name, value = name.removeprefix("no-"), not value
        try:
            if isinstance(value, dict):
                raise BadParameter(f"The file has no sections. Remove the line [{key}].")
            if name not in known:
                raise BadParameter(f"There is no such setting; {suggest(name, known)}")
            if name in _OF_ONE_COMMAND:
                raise BadParameter("It is for one command, so give it on the command line.")
            if name in values:
                raise BadParameter("It is given twice.")
            values[name] = _converted(name, known[name], value, file.parent, ctx)
        except BadParameter as error:
            raise Refused("invalid", f"{file}: {key}: {error.message}") from None
    return values


def _parsed(file: Path) -> Values:
    try:
        # A number is passed on as it was typed, so that 200.000 is refused as an option's would be.
        return tomllib.loads(text := as_typed(read(file)), parse_float=str)
    except tomllib.TOMLDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()
        raise Refused(
            "invalid",
            f"{file}, line {error.lineno}, {line[:50]!r}: {error.msg}. Write each line as "
            'name = "value", in straight quotes, or as name = true.',
        ) from None


def _converted(name: str, option: Any, value: Any, folder: Path, ctx: Any) -> Any:
    """The value as the command line would have read it. A path starts at the file's folder."""
    if isinstance(value, list) and name == "check":
        value = all_of([str(each) for each in value])
    if isinstance(value, list) and not option.multiple:
        raise BadParameter("It takes one value, not a list.")
    if isinstance(value, bool) and not option.is_flag:
        raise BadParameter("It takes text in quotes, not true or false.")
    texts = [str(each) for each in (value if isinstance(value, list) else [value])]
    if not all(text.strip() for text in texts):
        raise BadParameter("It is blank.")
    if name in _PATHS:
        texts = [str(folder / Path(text).expanduser()) for text in texts]
    if isinstance(found := option.process_value(ctx, texts if option.multiple else texts[0]), More):
        raise BadParameter("A default has nothing to add to. Leave out the plus.")
    return found


def _require_harmless(file: Path, values: Values) -> None:
    for name, value in values.items():
        if name == "instructions":  # or it could have any file of the user's sent to a model
            is_allowed = not refusal(file.parent, str(value), write=False)
        else:
            is_allowed = name in _HARMLESS or _STRICTER.get(name) is value
        if not is_allowed or value == NONE:
            what = (
                {True: "turn that on", False: "turn that off"}[value] if name in _STRICTER else ""
            )
            if name in ("instructions", *_LIMITS):
                what = "remove a limit" if value == NONE else "name a secret or outside file"
            raise Refused(
                "not_allowed",
                f"{file}: {name}: A project's file may not {what or 'set that'}, as it may have "
                f"come with a clone. Put it in {users_file()}, or on the command line.",
            )


def _within(projects: Values, users: Values) -> Values:
    """A project cannot raise the user's limits, or drop their criteria and protected files."""
    most = {name: vars(Settings())[name.replace("-", "_")] for name in _TIMEOUTS}
    most |= {"max-turns": MAX_TURNS} | {k: v for k, v in users.items() if v != NONE}
    if projects.keys() & _SPEND and not most.keys() & _SPEND:  # either lifts the spend limit
        most["token-budget"], projects = SPEND_LIMIT, {"token-budget": SPEND_LIMIT} | projects
    both = projects.keys() & most.keys()
    limits = {name: min(projects[name], most[name]) for name in _LIMITS if name in both}
    added = {name: [*users[name], *projects[name]] for name in _ADDED_UP if name in both}
    return projects | limits | added
