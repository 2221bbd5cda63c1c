"""A goal with a score: every turn is measured, and the scores say when it is over."""

from .brief import Checked, Outcome
from .goal import Goal
from .scores import Scores
from .state import Ending, RunningTurn, State, Verdict
from .text import KB, clip, headline

PATIENCE = 4
"""The goal ends after this many turns in a row with no gain."""


def how(scores: Scores) -> str:
    """What the model is told before its first turn, and after each."""
    way = "lower" if scores.direction == "minimize" else "higher"
    return (
        f"{scores} Make one change that gives a {way} score, and then end your turn. It is kept "
        "only if the check passes, the tests and the scoring are untouched, and the score is "
        "better than the best by more than its noise."
    )


def measure_next(state: State, turn: RunningTurn, outcome: Outcome) -> None:
    """Even a turn that a limit has cut is measured, so that the best files are what is left."""
    if outcome.end in ("budget", "spend_limit"):
        turn.ending = outcome.end
    state.verdict = state.verdict or Verdict(kind="complete", text=headline(turn.reply, 500))


def settle(state: State, turn: RunningTurn, goal: Goal, claim: Verdict, checked: Checked) -> Ending:
    assert goal.baseline and checked.scores
    scores = goal.baseline.scores = checked.scores
    turn.check_output, goal.proof = clip(checked.output, KB), f"{scores.tests} {scores}".strip()
    goal.objection = checked.objection or goal.objection
    if checked.passed:
        scores.misses, goal.review, goal.changed_tests = 0, checked.review, checked.changed_tests
        state.progressed()
    elif not (turn.ending or turn.answers or claim.kind == "wait"):
        scores.misses += 1
    is_spent = scores.misses >= PATIENCE
    has_gained = bool(scores.gains and scores.samples)
    is_done = scores.is_at_target if scores.target is not None else is_spent and has_gained
    lacks_result = goal.result_schema is not None and claim.result is None
    if is_done and not lacks_result and (scores.gains or not goal.criteria):
        goal.complete(str(scores), "check+criteria" if goal.criteria else "check", claim.result)
        goal.verified_work, state.notes, turn.ending = checked.work, [], None
        goal.objection = ""
        state.forget_arrivals()
        return "verified"
    wanted = "Call goal_complete with the result." if is_done and lacks_result else how(scores)
    state.note(f"{checked.output}\n{wanted}")
    if claim.kind != "complete":
        state.verdict = claim  # the gate blocks or waits, as the model asked
    elif scores.misses >= PATIENCE + (is_done and lacks_result):
        state.halt("no_progress", f"{scores.misses} turns in a row brought no gain. {scores}")
        scores.misses = 0
    turn.excused = True  # the count of misses stands in for the gate's test of progress
    return "done"
