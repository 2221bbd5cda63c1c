"""What follows an attempt: a retry, a reminder, the check stage, or the end of the turn."""

from datetime import datetime, timedelta

from . import claims, feedback, gate, prompt, scoring, waits
from .brief import Failure, Outcome
from .commands import Report
from .state import Ending, RunningTurn, State
from .text import KB, clip, size
from .usage import Usage

REMINDERS_IN_A_ROW = 2
MOST_DEFERRED = 100
LONGEST_BACKOFF = 60
LONGEST_RETRY_AFTER = 7 * 24 * 3600
UNKNOWN_TRIES = 3
CRASH_TRIES = 10
LIMIT_TRIES = 200
FIRST_LIMIT_WAIT, LONGEST_LIMIT_WAIT = 60, 3600
"""With no reset stated, the tries last for eight days, which outlasts a weekly limit."""


def report(state: State, command: Report, now: datetime) -> bool:
    turn = state.turn
    if not turn or turn.id != command.turn:
        return False
    turn.step = command.step
    _charge(state, turn, command.usage, command.position, now)
    return True


def finish(state: State, outcome: Outcome, now: datetime) -> None:
    """Charge an attempt. Then the turn goes on with another, or ends and meets the gate."""
    turn = state.turn
    assert turn
    _record(state, turn, outcome, now)
    if _remind(state, turn, outcome):
        return
    if outcome.end == "done" and turn.stage == "agent":
        _take_reply(state, turn, outcome)
    if turn.interrupted:
        if turn.closing and outcome.end != "unstarted":
            turn.unsettled = False  # one try, or an unreadable journal would hold the thread
        if not turn.unsettled:
            gate.close(state, turn, "interrupted", now)
    elif outcome.failure:
        _fail(state, turn, outcome.failure, outcome.end == "crashed", now)
    elif outcome.end in ("done", "budget", "spend_limit", "approval"):
        _end_stage(state, turn, outcome, outcome.end, now)
    gate.announce_stop(state, now)


def _charge(state: State, turn: RunningTurn, total: Usage, position: int, now: datetime) -> None:
    added = total.since(turn.usage)
    turn.usage += added
    state.charge(turn.goal_id, added, now)
    state.journal.position = max(state.journal.position, position)


def _record(state: State, turn: RunningTurn, outcome: Outcome, now: datetime) -> None:
    _charge(state, turn, outcome.usage, outcome.position, now)
    state.worker = outcome.worker or state.worker
    state.journal.last_message = max(state.journal.last_message, outcome.last_message)
    turn.step, state.delivery = "", outcome.delivery or state.delivery
    if outcome.began_afresh and not turn.interrupted:
        state.journal.fresh = False
    if outcome.end != "unstarted":
        turn.unsettled = outcome.unsettled or outcome.end == "crashed"
    if (goal := state.turn_goal()) and outcome.baseline:
        goal.baseline = outcome.baseline
        if outcome.reply:
            state.note(outcome.reply)
    if (payer := goal if turn.goal_id else state.chat_payer()) and outcome.shortfall:
        turn.excused |= outcome.shortfall.left is not None  # more may have come back meanwhile
        payer.shortfall = outcome.shortfall
        payer.recheck()
    if outcome.shared_limit and not turn.interrupted:
        state.meet_shared_limit(outcome.shared_limit)
    if turn.stage == "agent":
        turn.tools = outcome.tools or turn.tools
        if state.turn_goal() or not turn.goal_id:
            state.deferred = [*state.deferred, *outcome.deferred[turn.deferred :]][-MOST_DEFERRED:]
            turn.deferred = max(turn.deferred, len(outcome.deferred))
        worked = bool(turn.usage.tokens or turn.usage.cost or turn.tools)
        turn.counts |= worked or outcome.end not in ("unstarted", "budget", "spend_limit")
        turn.made_progress |= state.is_new(outcome.marks)


def _remind(state: State, turn: RunningTurn, outcome: Outcome) -> bool:
    """Give a model that stopped with nothing to show a note and another attempt, if it may."""
    goal = state.turn_goal()
    if not outcome.remindable or turn.interrupted or state.verdict or (goal and goal.stopped):
        return False
    idle = goal and not (turn.made_progress or turn.excused or outcome.made_progress)
    idle = idle and not waits.reason(state)
    earlier = 0 if outcome.acted else turn.reminders
    if earlier >= REMINDERS_IN_A_ROW or not (outcome.unusable or idle):
        return False
    turn.reminders, turn.reminded_at = earlier + 1, outcome.position
    state.note(f"{prompt.NOT_USED} {outcome.unusable}" if outcome.unusable else prompt.NO_WORK)
    return True


def _take_reply(state: State, turn: RunningTurn, outcome: Outcome) -> None:
    if outcome.made_progress is not None:
        turn.made_progress = outcome.made_progress
    turn.reply, turn.reply_at = outcome.reply, outcome.reply_at
    if outcome.unusable:
        turn.reply = f"(The model's response could not be used. {outcome.unusable})"
    answered = [message for message in state.messages if message.seq <= outcome.heard]
    turn.answers = [message.id for message in answered]
    state.message_bytes -= sum(map(size, answered))
    del state.messages[: len(answered)]
    state.notes = [note for note in state.notes if note.seq > outcome.heard]
    turn.excused |= any(each.seq <= outcome.heard for each in state.inbox)
    state.inbox = [each for each in state.inbox if each.seq > outcome.heard]


def _fail(state: State, turn: RunningTurn, failure: Failure, crashed: bool, now: datetime) -> None:
    turn.error = clip(failure.message, KB)
    goal = state.turn_goal()
    if (delay := _retry_delay(turn, failure, crashed)) is not None:
        turn.retry_at = now + timedelta(seconds=delay)
        if goal and delay:
            lead = "" if failure.kind == "limit" else "Retrying after: "
            goal.sleep(turn.retry_at, lead + turn.error)
        return
    if goal:
        state.halt("error", failure.message)
    if turn.stage == "agent":
        state.verdict = None  # a claim whose check broke stays, and resume checks it again
    state.messages_held, turn.ending, turn.interrupted = True, "error", True
    if not turn.unsettled:
        gate.close(state, turn, "error", now)


def _retry_delay(turn: RunningTurn, failure: Failure, crashed: bool) -> float | None:
    """Count the failure. Return the seconds until the next attempt, or None to give up."""
    if failure.kind == "limit":
        return _limit_delay(turn, failure)
    if failure.kind == "transient" and turn.usage.requests > turn.requests_at_failure:
        turn.failures, turn.backed_off = 0, 0  # the provider answered since, so this is a new blip
    turn.failures += 1
    turn.requests_at_failure = turn.usage.requests
    if crashed:  # the heartbeat timeout has been a wait already
        return 0 if turn.failures < CRASH_TRIES else None
    if failure.kind == "permanent" or turn.backed_off >= failure.retry_for:
        return None
    if failure.kind == "unknown" and turn.failures >= UNKNOWN_TRIES:
        return None
    backoff: float = min(0.5 * 2 ** min(turn.failures - 1, 10), LONGEST_BACKOFF)
    turn.backed_off += backoff  # a wait that the provider names does not count towards retry_for
    return max(backoff, min(failure.retry_after or 0, LONGEST_RETRY_AFTER))


def _limit_delay(turn: RunningTurn, failure: Failure) -> float | None:
    """A usage limit uses up none of the tries or the time that other failures get."""
    turn.limits_met = failure.nth_limit or turn.attempt
    if turn.limits_met >= LIMIT_TRIES:
        return None
    growth: int = 2 ** (turn.limits_met - 1)
    if not failure.retry_after:
        return min(FIRST_LIMIT_WAIT * growth, LONGEST_LIMIT_WAIT)
    least = min(growth, LONGEST_LIMIT_WAIT)  # for an agent whose reset is always a moment away
    return max(least, min(failure.retry_after, LONGEST_RETRY_AFTER))


def _end_stage(
    state: State, turn: RunningTurn, outcome: Outcome, ending: Ending, now: datetime
) -> None:
    turn.error, turn.failures, turn.backed_off = None, 0, 0
    goal = state.turn_goal()
    if turn.made_progress and turn.stage == "agent":
        state.progressed()
    if turn.stage == "check" and ending != "approval":  # a claim waits for the host's answer
        claim, state.verdict = state.verdict, None
        if goal and claim and outcome.checked:
            ending = claims.settle(state, turn, goal, claim, outcome)
        else:
            state.note(
                "Your claim was not judged, as the budget could not pay for that. Claim again."
            )
    elif turn.stage == "agent" and _has_claim(state, turn, outcome):
        turn.stage = "check"
        return
    if "spend_limit" in (ending, turn.ending):
        state.messages_held = True
        if goal and (halt := gate.limit_reached(state, goal, no_room=True)):
            goal.halt = halt
    if goal:
        state.halt_for(outcome.approvals)
    gate.close(state, turn, ending, now)
    state.approvals = outcome.approvals


def _has_claim(state: State, turn: RunningTurn, outcome: Outcome) -> bool:
    """Whether the agent's stage leaves a claim to check. A verdict that is out of date goes."""
    goal = state.turn_goal()
    if outcome.end == "done":
        feedback.conclude(state, turn.reply)
        if goal and goal.status == "complete":
            return False
    if outcome.end == "approval":
        state.verdict = None
    elif goal and state.verdict:
        unanswered = outcome.end == "done" and state.messages
        if unanswered or any(note.seq == state.reworded > outcome.heard for note in state.notes):
            claims.void(state)
            state.verdict = None
        elif turn.deferred and state.verdict.kind == "complete":
            state.verdict = None
            state.note("Your claim came before a tool's result. Read that, and claim again.")
    elif goal and outcome.end == "done" and not waits.reason(state):
        state.verdict = claims.implied(state, turn, goal, outcome)
    if goal and goal.is_scoring and outcome.end != "approval" and turn.counts:
        scoring.measure_next(state, turn, outcome)
        return True
    return bool(goal and state.verdict and state.verdict.kind == "complete")
