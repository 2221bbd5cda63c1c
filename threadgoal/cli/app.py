"""Turning a typed function into a command."""

from collections.abc import Callable, Coroutine
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from .options import flag

if TYPE_CHECKING:
    from .session import Session

Command = Callable[..., Coroutine[None, None, int | None]]
PANELS = START, SEE, STEER, SET_UP, FOR_AGENTS = "Start", "See", "Steer", "Set up", "For agents"
DAILY = ("run", "status", "report", "diff", "say", "merge", "undo")
"""--help shows these first, in this order, and not in their own panels."""


class _Command(TyperCommand):
    """A command whose --help is a plain flag, and which may have defaults in a file."""

    def invoke(self, ctx: Any) -> Any:
        if self.name in ("run", "worker", "set"):
            from .defaults import fill_in

            fill_in(ctx)
        return super().invoke(ctx)

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):
            option.metavar = ""
        return option

    def make_parser(self, ctx: Any) -> Any:
        """Each --check counts. As a list option, its variable would be split at every space."""
        checks = [option for option in self.params if option.name == "check"]
        for option in checks:
            option.multiple = True
        parser = super().make_parser(ctx)
        for option in checks:
            option.multiple = False
        return parser


class _Group(TyperGroup, _Command):
    """The same for the list of commands."""


app = typer.Typer(
    cls=_Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"threadgoal {version('threadgoal')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, flag("version", "Print it.", callback=_version)] = False,
) -> None:
    """Give an agent one objective and a budget, then walk away. Try: threadgoal demo"""


def command(panel: str, example: str) -> Callable[[Command], Command]:
    """Add a command, named by the first word of its example. It returns its exit code.

    A parameter whose type is a dataclass stands for a group of options, one for each field.
    """

    def add(function: Command) -> Command:
        declared = signature(function).parameters.values()
        groups: dict[str, Any] = {
            p.name: p.annotation for p in declared if is_dataclass(p.annotation)
        }
        options = [p for p in declared if p.name not in groups]
        options += [p for group in groups.values() for p in signature(group).parameters.values()]

        def run(**given: Any) -> None:
            import asyncio

            for name, group in groups.items():
                given[name] = group(
                    **{field.name: given.pop(field.name) for field in fields(group)}
                )
            raise typer.Exit(asyncio.run(function(**given)) or 0)

        by_name = [option.replace(kind=Parameter.KEYWORD_ONLY) for option in options]
        vars(run)["__signature__"] = Signature(by_name)
        run.__doc__, run.__annotations__ = function.__doc__, {p.name: p.annotation for p in options}
        shown = f"Example: threadgoal {example}"
        name = example.split()[0]
        title = "Every day" if name in DAILY else panel
        app.command(name, cls=_Command, rich_help_panel=title, epilog=shown)(run)
        app.registered_commands.sort(key=_place_in_help)
        return function

    return add


def _place_in_help(added: Any) -> int:
    return (*DAILY, *PANELS).index(added.name if added.name in DAILY else added.rich_help_panel)


def connect(prometheus: str | None = None) -> Session:
    """The connection for a command, to be entered with `async with`."""
    from .session import Session

    return Session(prometheus)
