"""An agent with an `output_type`. Its output is the goal's result, and so its claim."""

from typing import Any

from pydantic_ai import DeferredToolRequests
from pydantic_ai.agent import AbstractAgent
from pydantic_core import to_jsonable_python

from ...rules.tools import GoalComplete
from ...toolbox import ToolResult
from ...turn.turn import Turn

GIVE_OUTPUT = "Nothing is claimed yet. Give your final output now, which counts as the claim."
_TEXT = {"type": "string"}


class TypedOutput:
    """Turns one run's output into a claim."""

    def __init__(self, allows_text: bool) -> None:
        self._allows_text = allows_text
        self._evidence = "The agent gave its result."

    @staticmethod
    def of(agent: AbstractAgent[Any, Any]) -> TypedOutput | None:
        """None if the agent answers only in words."""
        if agent.output_type is str:
            return None
        schema = agent.output_json_schema()
        forms = schema.get("anyOf", [schema])
        typed = (
            form not in (_TEXT, {"type": "null"})
            and form.get("title") != DeferredToolRequests.__name__
            for form in forms
        )
        return TypedOutput(_TEXT in forms) if any(typed) else None

    async def redirect(self, args: object) -> ToolResult:
        """Answer `goal_complete`, which would get past the agent's own output validators."""
        if isinstance(args, dict) and isinstance(evidence := args.get("evidence"), str):
            self._evidence = evidence.strip() or self._evidence
        return ToolResult(GIVE_OUTPUT, failed=True)

    async def claim(self, turn: Turn, output: object, call_id: str) -> str | None:
        """Returns why the claim was refused, if it was."""
        is_talk = output is None or (self._allows_text and isinstance(output, str))
        if is_talk or turn.concluded or not turn.goal:
            return None
        result = to_jsonable_python(output, by_alias=True, inf_nan_mode="null")
        claim = {"evidence": self._evidence, "result": result}
        answer = await turn.call(GoalComplete.name, claim, call_id=call_id)
        return answer.text if answer.failed else None
