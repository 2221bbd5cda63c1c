"""The loop's decisions: whether a turn begins, and what follows when one ends.

A turn is a series of attempts. It has an agent stage and, if the model claims completion, a check
stage. `begin` says whether an attempt is due and `finish` takes its outcome. When the turn is
over, `_gate` decides between going again, waiting and stopping. Nothing here lifts a halt.
"""

from datetime import datetime, timedelta

from . import claims, reminders, retry
from .brief import Failure, Outcome
from .commands import Report
from .goal import Goal, Halt
from .state import RECENT_TURNS, Ending, RunningTurn, State, TurnRecord, Verdict
from .text import KB, clip, headline, size
from .usage import Usage

OUTBOX = 40


def begin(state: State, now: datetime) -> bool:
    """Prepare the next attempt, if one is due."""
    goal = state.goal
    if goal and goal.wake_at and goal.wake_at <= now:
        if not state.turn:
            state.note(f"The wait that you asked for is over: {goal.wait_reason}")
        goal.wake()
    if state.turn and state.turn.interrupted and not state.turn.unsettled:
        _close(state, state.turn, "interrupted", now)
    if not (turn := state.turn or _open(state, now)):
        return False
    if turn.retry_at and turn.retry_at > now and not turn.interrupted:
        return False
    turn.attempt += 1
    turn.retry_at, turn.roll_over, turn.closing = None, None, turn.interrupted
    # By the clock, so that it still rises after a workflow reset.
    state.journal.fence = max(state.journal.fence + 1, int(now.timestamp() * 1000))
    return True


def next_wake(state: State) -> datetime | None:
    if state.turn:
        return state.turn.retry_at
    return state.goal.wake_at if state.goal else None


def is_ready(state: State) -> bool:
    """Whether `begin` has something to do without waiting for a timer."""
    if state.turn:
        return state.turn.interrupted or not state.turn.retry_at
    return len(state.outbox) < OUTBOX and (_claim_waits(state) or _agent_is_due(state))


def _unfinished(state: State) -> Goal | None:
    return state.goal if state.goal and state.goal.status != "complete" else None


def _claim_waits(state: State) -> bool:
    goal = _unfinished(state)
    return bool(goal and state.verdict and goal.status != "paused" and not goal.halt)


def _open(state: State, now: datetime) -> RunningTurn | None:
    if not is_ready(state):
        return None
    goal, checks = _unfinished(state), _claim_waits(state)
    state.turn_count += 1
    state.turn = RunningTurn(
        id=f"{state.turn_count}-{int(now.timestamp() * 1000):x}",
        number=state.turn_count,
        goal_id=goal.goal_id if goal else None,
        started_at=now,
        stage="check" if checks else "agent",
        journal_start=state.journal.position,
        prompted=checks or bool(state.messages or state.approvals),
    )
    if not checks:
        state.span_turns += 1
        state.ticked = state.todos_unseen = False
    return state.turn


def _agent_is_due(state: State) -> bool:
    goal = _unfinished(state)
    if any(approval.allow is None for approval in state.approvals):
        return False
    asked = bool(state.messages or state.approvals) and not state.parked
    if not goal:
        return asked
    if goal.phase != "working" or goal.drive == "external":
        return False
    return asked or state.ticked or goal.drive == "auto"


def report(state: State, command: Report, now: datetime) -> bool:
    turn = state.turn
    if not turn or turn.id != command.turn:
        return False
    turn.step = command.step
    _charge(state, turn, command.usage, command.position, now)
    return True


def _charge(state: State, turn: RunningTurn, total: Usage, position: int, now: datetime) -> None:
    added = total.since(turn.usage)
    turn.usage += added
    state.charge(turn.goal_id, added, now)
    state.journal.position = max(state.journal.position, position)


def finish(state: State, outcome: Outcome, now: datetime) -> None:
    """Charge an attempt. Then the turn goes on with another, or ends and meets the gate."""
    turn = state.turn
    assert turn
    _record(state, turn, outcome, now)
    if reminders.remind(state, turn, outcome):
        return
    if outcome.end == "done" and turn.stage == "agent":
        _take_reply(state, turn, outcome)
    if turn.interrupted:
        if turn.closing and outcome.end != "unstarted":
            turn.unsettled = False  # one try, or an unreadable journal would hold the thread
        if not turn.unsettled:
            _close(state, turn, "interrupted", now)
    elif outcome.failure:
        _fail(state, turn, outcome.failure, outcome.end == "crashed", now)
    elif outcome.end in ("done", "budget", "spend_limit", "approval"):
        _end_stage(state, turn, outcome, outcome.end, now)
    announce_stop(state, now)


def _record(state: State, turn: RunningTurn, outcome: Outcome, now: datetime) -> None:
    _charge(state, turn, outcome.usage, outcome.position, now)
    state.worker = outcome.worker or state.worker
    state.journal.last_message = max(state.journal.last_message, outcome.last_message)
    turn.step = ""
    if outcome.began_afresh and not turn.interrupted:
        state.journal.fresh = False
    if outcome.baseline:
        claims.take_baseline(state, outcome.baseline, outcome.reply)
    if outcome.end != "unstarted":
        turn.unsettled = outcome.unsettled or outcome.end == "crashed"
    if (goal := state.turn_goal()) and outcome.shortfall:
        goal.shortfall = outcome.shortfall
        goal.recheck()
    if turn.stage == "check":
        return
    turn.tools = outcome.tools or turn.tools
    worked = bool(turn.usage.tokens or turn.usage.cost or turn.tools)
    turn.counts |= worked or outcome.end not in ("unstarted", "budget", "spend_limit")
    turn.made_progress |= state.is_new(outcome.marks)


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


def _fail(state: State, turn: RunningTurn, failure: Failure, crashed: bool, now: datetime) -> None:
    turn.error = clip(failure.message, KB)
    goal = state.turn_goal()
    if (delay := retry.delay(turn, failure, crashed)) is not None:
        turn.retry_at = now + timedelta(seconds=delay)
        if goal and delay:
            goal.wake_at, goal.wait_reason = turn.retry_at, f"Retrying after: {turn.error}"
        return
    if goal:
        state.halt("error", failure.message)
    if turn.stage == "agent":
        state.verdict = None  # a claim whose check broke stays, and resume checks it again
    state.parked, turn.ending, turn.interrupted = True, "error", True
    if not turn.unsettled:
        _close(state, turn, "error", now)


def _end_stage(
    state: State, turn: RunningTurn, outcome: Outcome, ending: Ending, now: datetime
) -> None:
    turn.error, turn.failures, turn.backed_off = None, 0, 0
    goal, verdict = state.turn_goal(), state.verdict
    if turn.stage == "check":
        state.verdict = None
        if goal and verdict and outcome.checked:
            ending = claims.settle(state, turn, goal, verdict, outcome.checked)
        else:
            state.note("Your claim was not judged, as the limit was reached. Claim again.")
    elif ending == "approval":
        state.verdict = None
    elif goal and verdict:
        unanswered = ending == "done" and state.messages
        if unanswered or any(note.seq == state.reworded > outcome.heard for note in state.notes):
            claims.void(state)
            state.verdict = None
        elif verdict.kind == "complete":
            turn.stage = "check"
            return
    elif goal and ending == "done" and claims.is_implied(state, turn, goal):
        evidence = f"The check failed before the work and passes now. {headline(turn.reply, 500)}"
        state.verdict = Verdict(kind="complete", text=evidence.strip(), implied=True)
        turn.stage = "check"
        return
    if ending == "spend_limit":
        state.parked = True
        if goal and not goal.metered and (halt := limit_reached(state, goal, no_room=True)):
            goal.halt = halt
    if ending == "approval" and goal:
        calls = (f"{call.call_id}: {call.tool} {call.args}" for call in outcome.approvals)
        state.halt("approval", "Waiting for approval of " + "; ".join(calls))
    _close(state, turn, ending, now)
    state.approvals = outcome.approvals


def _close(state: State, turn: RunningTurn, ending: Ending, now: datetime) -> None:
    turn.ending, turn.ended_at = turn.ending or ending, now
    goal = state.turn_goal()
    state.turn = None
    if turn.counts:
        state.approvals = []
    _keep(state, TurnRecord.model_validate(vars(turn)), turn.counts, now)
    if goal:
        excused = turn.prompted or turn.interrupted or not turn.counts
        _gate(state, goal, excused or turn.made_progress, now)
    announce_stop(state, now)


def _keep(state: State, record: TurnRecord, counts: bool, now: datetime) -> None:
    state.turns = [*state.turns, record][-RECENT_TURNS:]
    if counts and (goal := state.find_goal(record.goal_id)):
        goal.turns_used += 1
    state.announce("turn", now, record.goal_id, record.usage, turn_id=record.id)


def external_turn(
    state: State, goal: Goal, usage: Usage, made_progress: bool | None, now: datetime
) -> None:
    """Count a turn that the app ran, and pass it through the same gate."""
    state.turn_count += 1
    state.span_turns += 1
    record = TurnRecord(
        id=str(state.turn_count),
        number=state.turn_count,
        goal_id=goal.goal_id,
        started_at=now,
        ended_at=now,
        ending="done",
        usage=usage,
        made_progress=bool(made_progress),
    )
    _keep(state, record, True, now)
    prompted, state.prompted = state.prompted, False
    # A note from during this turn may have missed its prompt, so each stays for one more.
    state.notes = [note for note in state.notes if note.seq > state.reported]
    state.reported = state.seq
    if not state.verdict:  # a claim is settled first
        _gate(state, goal, prompted or made_progress is not False, now)


def _gate(state: State, goal: Goal, progressed: bool, now: datetime) -> None:
    goal.updated_at = now
    if goal.stopped or state.messages:
        if state.verdict and state.verdict.kind != "complete":
            state.verdict = None
    elif state.verdict and state.verdict.kind == "blocked":
        obey(state, goal, now)  # its reason tells a person more than a limit would
    elif halt := limit_reached(state, goal):
        goal.halt, state.verdict = halt, None
    elif state.verdict:
        obey(state, goal, now)
    elif not progressed and not goal.wake_at:
        state.halt("no_progress", _why_stalled(goal, state.turns[-1]))


def _why_stalled(goal: Goal, last: TurnRecord) -> str:
    if last.ending == "rejected":
        return f"The claim failed the same way again: {last.check_output}"
    causes = [f"The last turn did nothing new. It said: {headline(last.reply, 500)}"]
    if last.check_output:
        causes.append(last.check_output)
    elif goal.baseline and goal.baseline.passed:
        causes.append("The check passed before the work began, so only a claim can complete it.")
    return "\n".join(causes)


def limit_reached(state: State, goal: Goal, *, no_room: bool = False) -> Halt | None:
    since = "since the host last set, resumed or spoke"
    cap = state.worker.spend_limit
    if state.span_turns >= goal.max_turns and not no_room:
        return Halt(reason="turn_limit", detail=f"{state.span_turns} turns {since}.")
    if not goal.metered and (no_room or state.span_tokens >= cap):
        detail = f"{state.span_tokens:,} tokens {since}. With no budget, the limit is {cap:,}."
        return Halt(reason="spend_limit", detail=detail)
    return None


def obey(state: State, goal: Goal, now: datetime) -> None:
    """Block or wait, as the model asked."""
    verdict, state.verdict = state.verdict, None
    if verdict and verdict.kind == "blocked":
        state.halt("blocked", verdict.text)
    elif verdict and verdict.kind == "wait":
        goal.wake_at, goal.wait_reason = now + timedelta(seconds=verdict.seconds), verdict.text


def announce_stop(state: State, now: datetime) -> None:
    """Tell of a stop once, when its last turn is charged."""
    goal = state.goal
    if not goal or not goal.stopped:
        state.announced = None
    elif not state.turn_goal() and state.announced != (key := f"{goal.goal_id} {goal.phase}"):
        state.announced = key
        detail = goal.halt and headline(goal.halt.detail, 200)
        state.announce("stop", now, goal.goal_id, goal.usage, reason=goal.phase, detail=detail)
