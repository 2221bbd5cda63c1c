"""The model's claim of completion: what rules it out, voids it or settles it."""

from .brief import Checked
from .goal import Goal
from .state import Ending, RunningTurn, State
from .text import KB, clip, headline, mark


def settle(state: State, turn: RunningTurn, goal: Goal, evidence: str, checked: Checked) -> Ending:
    if unfinished := open_todos(state):
        checked = Checked(passed=False, output=unfinished)
    turn.check_output = clip(checked.output, KB)
    if checked.passed:
        goal.complete(evidence, checked.verified_by)
        state.notes = []
        return "verified"
    state.note(f"Your claim of completion failed. Fix this, then claim again:\n{checked.output}")
    if state.is_new([mark("check", checked.gist or checked.output)]):
        turn.prompted = state.prompted = True  # it earns one more turn, whoever runs the turns
    return "rejected"


def void(state: State) -> None:
    if not state.verdict or state.verdict.kind != "complete":
        return
    state.verdict = None
    state.note("Your claim of completion was set aside, as the host stepped in. Claim again.")
    if state.turn:
        state.turn.prompted = True
        state.turn.interrupted |= state.turn.stage == "check"


def open_todos(state: State) -> str | None:
    """Why the todos rule out a claim, if they do."""
    ours = state.goal and state.todos_goal_id == state.goal.goal_id
    names = [repr(headline(i.content)) for i in state.todos or [] if i.status != "completed"]
    if not ours or not names:
        return None
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return (
        f"These todos are still open: {', '.join(names[:8])}{more}. "
        "Finish them and mark them completed, or call goal_blocked."
    )
