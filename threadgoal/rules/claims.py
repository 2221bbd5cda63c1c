"""The model's claim of completion: what rules it out, voids it or settles it."""

from . import scoring
from .brief import Checked, Outcome
from .goal import Goal, Verifier
from .state import Ending, RunningTurn, State, Verdict
from .text import KB, clip, headline, mark

SAME_FAILURES = 4
"""The goal halts when this many claims have failed in the same way."""


def implied(state: State, turn: RunningTurn, goal: Goal, outcome: Outcome) -> Verdict | None:
    """The claim that a turn with no new work is taken for, as the work may be finished.

    Only a check that failed before the work can show that. If the goal changed no file, a check
    that passes now is flaky, or passes because of someone else's work.
    """
    # An agent that itself reports no new work, as a command does, has this as its way to claim.
    says_so = outcome.made_progress is False
    is_excused = turn.excused and not says_so
    stalls = not (turn.made_progress or is_excused or state.messages or goal.stopped)
    failed_at_first = goal.baseline is not None and goal.baseline.passed is False
    if not (stalls and failed_at_first) or outcome.untouched or goal.result_schema is not None:
        return None
    evidence = f"The check failed before the work and passes now. {headline(turn.reply, 500)}"
    return Verdict(kind="complete", text=evidence.strip(), implied=not says_so)


def settle(state: State, turn: RunningTurn, goal: Goal, claim: Verdict, outcome: Outcome) -> Ending:
    checked = outcome.checked
    assert checked
    if checked.scores and goal.baseline:
        return scoring.settle(state, turn, goal, claim, checked)
    check_failed = not checked.passed and checked.verified_by == "check" and not checked.objected
    unfinished, goal.changed_tests = open_todos(state), checked.changed_tests
    goal.proof, goal.review = checked.proof, checked.review
    if checked.passed or checked.objection is not None:
        goal.objection = "" if checked.passed else checked.objection or ""
    if claim.implied and (check_failed or unfinished):
        failing = f"The check still fails: {checked.output}"
        turn.check_output = clip(failing if check_failed else f"The check passes. {unfinished}", KB)
        return "done"  # the model made no claim, so it has earned no further turn
    if unfinished:
        checked = Checked(passed=False, output=unfinished)
    turn.check_output = clip(checked.output, KB)
    if checked.passed:
        # A check that passed on these very files before the work shows nothing about the work.
        shows_nothing = outcome.untouched and goal.baseline and goal.baseline.passed
        without_check: Verifier | None = "criteria" if goal.criteria else None
        verifier = without_check if shows_nothing else checked.verified_by
        goal.complete(claim.text, verifier, claim.result)
        state.forget_arrivals()
        goal.verified_work, state.notes = checked.work, []
        return "verified"
    state.note(f"Your claim of completion failed. Fix this, then claim again:\n{checked.output}")
    # The model gets one turn to act on a failure, whoever runs the turns. Then it needs progress.
    earned = not state.claim_failed or (checked.disputed and not goal.tests_disputed)
    earned |= checked.objected and not goal.objected
    goal.objected |= checked.objected
    if state.version == 1:
        earned = state.is_new([mark("check", checked.gist or checked.output)])
    if earned:
        turn.excused = state.excused = True
    state.claim_failed, goal.tests_disputed = True, goal.tests_disputed or checked.disputed
    turn.failure = checked.failure
    if _keeps_failing(state, turn):
        cause = f"{SAME_FAILURES} claims failed in the same way, with no test gained"
        state.halt("no_progress", f"{cause}: {checked.output}")
    return "rejected"


def _keeps_failing(state: State, turn: RunningTurn) -> bool:
    """Only the turns since the host last acted count."""
    span = [*state.turns, turn][-max(state.span_turns, 1) :]
    same = [t for t in span if (t.goal_id, t.failure) == (turn.goal_id, turn.failure)]
    return bool(turn.failure) and len(same) >= SAME_FAILURES


def void(state: State) -> None:
    if not state.verdict or state.verdict.kind != "complete":
        return
    state.verdict = None
    state.note("Your claim of completion was set aside, as the host stepped in. Claim again.")
    if state.turn:
        state.turn.excused = True
        state.turn.interrupted |= state.turn.stage == "check"


def open_todos(state: State) -> str | None:
    """Why the todos rule out a claim, if they do."""
    ours = state.goal and state.todos_goal_id == state.goal.goal_id
    names = [repr(headline(i.content)) for i in state.todos or [] if i.status != "completed"]
    if not ours or not names:
        return None
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"These todos are still open: {', '.join(names[:8])}{more}."
