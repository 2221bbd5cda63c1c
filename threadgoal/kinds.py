"""A kind of goal: the agent that works on it, and what verifies it."""

import sys
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .activities import Crew
from .hooks import Check, Judge, ShellCheck
from .settings import Settings
from .turn.turn import Agent

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.models import Model

    from .agents.pydantic.adapter import Prepare
    from .workspace.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Kind:
    """One agent set-up. A goal chooses among a worker's kinds by name.

    `agent` is an async function of a `Turn`, or a Pydantic AI agent. With none, the kind is for
    goals whose turns an app runs. `check` is a shell command or a function of the goal. `judge`
    rules on criteria, and defaults to a Pydantic AI agent's own model. `workspace` is the folder
    to take snapshots of, and defaults to the `cwd` of a command check. `settings` defaults to the
    plugin's.
    """

    agent: Agent | AbstractAgent[Any, Any] | None = None
    _: KW_ONLY
    check: Check | str | None = None
    judge: Judge | Model | str | None = None
    workspace: str | Path | Workspace | None = None
    prepare: Prepare | None = None
    settings: Settings | None = None

    def crew(self, settings: Settings) -> Crew:
        """Its parts in the form that activities use. A mistake in them is raised here."""
        agent, check, judge = _adapt(self.agent, self.prepare), self.check, self.judge
        if isinstance(check, str):
            from .workspace.check import command_check

            check = command_check(check)
        if judge and not callable(judge):
            from .agents.pydantic.judge import model_judge

            judge = model_judge(judge)
        checked = check.workspace if isinstance(check, ShellCheck) else None
        return Crew(
            agent=agent,
            check=check,
            judge=judge if callable(judge) else getattr(agent, "judge", None),
            workspace=_workspace(self.workspace, checked),
            settings=self.settings or settings,
        )


def _adapt(agent: Any, prepare: Prepare | None) -> Agent | None:
    if library := sys.modules.get("pydantic_ai.agent"):  # a worker without it need not import it
        from .agents.pydantic.adapter import PydanticAgent

        if isinstance(agent, library.AbstractAgent):
            agent = PydanticAgent(agent)
        if isinstance(agent, PydanticAgent):
            return agent.with_defaults(prepare)
    if prepare:
        raise TypeError("prepare= is for a Pydantic AI agent. A function can prepare itself.")
    if agent is None or callable(agent):
        adapted: Agent | None = agent
        return adapted
    raise TypeError(f"An agent is an async function or a Pydantic AI agent, not {agent!r}.")


def _workspace(given: str | Path | Workspace | None, checked: Workspace | None) -> Workspace | None:
    if not given:
        return checked
    from .workspace.workspace import Workspace

    workspace = Workspace.of(given)
    if checked and workspace.folder != checked.folder:
        cause = f"The check works in {checked.folder}"
        raise ValueError(f"{cause}, so the workspace cannot be {workspace.folder}.")
    return checked or workspace
