"""The halt of a goal whose check the sandbox keeps from passing, as its detail words it."""

from ..rules.goal import Goal

_START, _ADVICE = "The check cannot pass.", " Run it again with "


def sandbox_halt(cause: str, options: str) -> str:
    return f"{_START} {cause}{_ADVICE}{options}"


def missing_options(goal: Goal) -> str:
    """The options that the goal's halt asks for. It is empty for any other halt."""
    detail = goal.halt.detail if goal.halt and goal.halt.reason == "error" else ""
    return detail.partition(_ADVICE)[2] if detail.startswith(_START) else ""
