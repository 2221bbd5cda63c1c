"""A message to a complete goal that has a workspace.

The agent may change files in answer, so the turn works for the goal, with its check and its limits.
If it only talks, the goal is complete as before. If the files differ, that counts as a claim.
"""

from .state import Reopened, State, Verdict
from .text import KB, clip

NOTE = (
    "The goal was complete, and the user has written about it since. Make any changes that they "
    "ask for, and then call goal_complete again. If they ask for none, just answer."
)
_WORDING = ("goal_id", "objective", "criteria", "result_schema")


def reopen(state: State) -> None:
    """Before a turn opens. An earlier release's delivery names no work, and its chat stays chat."""
    goal, delivery = state.goal, state.delivery
    if not (goal and goal.status == "complete" and state.messages):
        return
    if not (delivery and delivery.work and delivery.goal_id == goal.goal_id):
        return
    was = goal.model_copy(deep=True)
    state.reopened, state.announced = Reopened(goal=was, delivery=delivery), None
    goal.activate()
    goal.baseline = was.baseline  # it is still the same piece of work
    state.note(NOTE)


def conclude(state: State, reply: str) -> None:
    """After the agent has answered. If it asks back or waits, this is left for a later turn."""
    reopened, goal, verdict = state.reopened, state.turn_goal(), state.verdict
    if not (reopened and goal) or state.messages or (verdict and verdict.kind != "complete"):
        return
    was, state.reopened = reopened.goal, None
    if verdict or goal.status == "paused":
        return
    if any(vars(was)[name] != vars(goal)[name] for name in _WORDING):
        return
    if state.delivery == reopened.delivery and not was.outdated:
        goal.complete(was.evidence, was.verified_by, was.result)
        goal.baseline, goal.verified_work = was.baseline, was.verified_work
        goal.proof, goal.review = was.proof, was.review
    elif goal.result_schema is None:  # a result may be out of date too, so that needs a real claim
        state.verdict = Verdict(kind="complete", text=clip(reply, KB) or was.evidence or "")
