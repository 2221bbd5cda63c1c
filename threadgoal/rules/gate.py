"""What a thread does next, and the gate that every turn ends at.

A turn is a series of attempts. It has an agent stage and, if the model claims completion, a check
stage. `next_action` says what is due, `begin` prepares that attempt, and `attempts.finish` takes
its outcome. When the turn is over, `_gate` decides between going again, waiting and stopping.
Nothing here lifts a halt.
"""

from datetime import datetime
from typing import Literal

from . import family, feedback, order, subscribers, waits
from .goal import Goal, Halt
from .state import RECENT_TURNS, Ending, RunningTurn, State, TurnRecord
from .text import headline
from .tools import TOOLS
from .usage import Usage

OUTBOX = 40
"""No turn starts while this many changes wait for the `on_change` hook."""

Action = Literal["agent", "check", "settle", "sleep", "idle"]


def next_action(state: State) -> Action:
    """What the thread does now. To settle is to close a turn that was cut, and charge it."""
    turn, goal = state.turn, state.unfinished_goal()
    if turn and turn.interrupted:
        return "settle"
    if turn:
        return "sleep" if turn.retry_at else turn.stage
    lacks_share = goal.lacks_share if goal else state.why_retired()
    if len(state.outbox) < OUTBOX and not (state.lacks_place() or lacks_share):
        if goal and state.verdict and goal.status != "paused" and not goal.halt:
            return "check"
        if _agent_is_due(state, goal):
            return "agent"
    return "sleep" if goal and goal.wake_at else "idle"


def _agent_is_due(state: State, goal: Goal | None) -> bool:
    if state.unanswered_approvals() or state.shared_limit:
        return False
    asked = bool(state.messages or state.approvals or state.inbox) and not state.messages_held
    if not goal:
        return asked and not ((payer := state.chat_payer()) and payer.spent())
    if goal.phase != "working" or goal.drive == "external":
        return False
    return asked or state.ticked or goal.drive == "auto"


def is_ready(state: State) -> bool:
    return next_action(state) not in ("sleep", "idle")


def next_wake(state: State) -> datetime | None:
    if next_action(state) != "sleep":
        return None
    if state.turn:
        return state.turn.retry_at
    return state.goal.wake_at if state.goal else None


def begin(state: State, now: datetime) -> bool:
    """Prepare the next attempt, if one is due."""
    _end_sleep(state, now)
    if next_action(state) == "settle" and state.turn and not state.turn.unsettled:
        close(state, state.turn, "interrupted", now)  # all that it spent is known already
    correspond(state, now)
    if not is_ready(state):
        return False
    turn = state.turn or _open(state, now)
    turn.attempt += 1
    turn.retry_at, turn.roll_over, turn.closing = None, None, turn.interrupted
    # The fence follows the clock, so that it still rises after a workflow reset.
    state.journal.fence = max(state.journal.fence + 1, int(now.timestamp() * 1000))
    return True


def _end_sleep(state: State, now: datetime) -> None:
    goal, turn = state.goal, state.turn
    if turn and turn.retry_at and turn.retry_at <= now:
        turn.retry_at = None
    if goal and goal.wake_at and goal.wake_at <= now:
        if not turn:
            missing = f" No event {goal.wait_event} has come." if goal.wait_event else ""
            state.note(f"The wait that you asked for is over: {goal.wait_reason}{missing}")
        goal.wake()


def _open(state: State, now: datetime) -> RunningTurn:
    feedback.reopen(state)
    goal, only_checks = state.unfinished_goal(), next_action(state) == "check"
    state.turn_count += 1
    state.turn = RunningTurn(
        id=f"{state.turn_count}-{int(now.timestamp() * 1000):x}",
        number=state.turn_count,
        goal_id=goal.goal_id if goal else None,
        started_at=now,
        stage="check" if only_checks else "agent",
        journal_start=state.journal.position,
        excused=only_checks or bool(state.messages or state.approvals),
    )
    if not only_checks:
        state.span_turns += 1
        state.ticked = state.todos_unseen = False
    return state.turn


def close(state: State, turn: RunningTurn, ending: Ending, now: datetime) -> None:
    """End the running turn."""
    turn.ending, turn.ended_at = turn.ending or ending, now
    state.turn = None
    if turn.counts:
        state.approvals = []
    excused = turn.excused or turn.interrupted or not turn.counts
    record = TurnRecord.model_validate(vars(turn))
    _gate(state, record, now, excused=excused, counts=turn.counts, deferred=bool(turn.deferred))
    announce_stop(state, now)


def external_turn(
    state: State, goal: Goal, usage: Usage, made_progress: bool | None, now: datetime
) -> None:
    """End a turn that the app ran."""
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
    if made_progress is not False:
        state.progressed()
    excused, state.excused = state.excused or made_progress is None, False
    # A note from during this turn may have missed its prompt, so each stays for one more.
    state.notes = [note for note in state.notes if note.seq > state.reported]
    state.inbox = [each for each in state.inbox if each.seq > state.reported]
    _gate(state, record, now, excused=excused, claim_waits=bool(state.verdict))
    state.reported = state.seq


def _gate(
    state: State,
    turn: TurnRecord,
    now: datetime,
    *,
    excused: bool,
    counts: bool = True,
    claim_waits: bool = False,
    deferred: bool = False,
) -> None:
    """The manual's seven steps. An excused turn owes no progress."""
    # 1. Charge the turn, and settle a claim. Usage is charged as it is reported, and a worker's
    # turn has had its check stage by now. An app's turn leaves its claim to a check that follows.
    state.turns = [*state.turns, turn][-RECENT_TURNS:]
    state.announce("turn", now, turn.goal_id, turn.usage, turn_id=turn.id)
    if counts and (charged := state.find_goal(turn.goal_id)):
        charged.turns_used += 1
    goal = state.goal
    if goal and goal.verified_by not in (None, "host") and not turn.goal_id and state.version > 1:
        goal.outdated |= bool(turn.tools.keys() - TOOLS.keys())
    if claim_waits or not goal or goal.goal_id != turn.goal_id:
        return
    goal.updated_at = now
    verdict = state.take_verdict()

    # 2. Stop if the goal is paused, limited, halted or complete.
    if goal.stopped:
        return
    # 3. If messages wait, answer them.
    if state.messages:
        return
    if state.version == 1:
        state.verdict = None  # it dropped a claim that an app made while a turn was being cut
    # 4. Halt if the model is blocked, or at the turn limit or the spend limit.
    if verdict and verdict.kind == "blocked":
        state.halt("blocked", verdict.text)
        turn.asked_to = "blocked"
    elif not goal.sub_goals_working and (halt := limit_reached(state, goal)):
        goal.halt = halt
    # 5. If the model asked to wait, or has nothing to do but wait, sleep.
    elif verdict:
        state.wait(verdict, now)
        turn.asked_to = "wait"
    elif (awaited := waits.reason(state)) and _has_handed_over(state, turn, deferred):
        goal.sleep(None, awaited)
    # 6. If the turn made no progress, halt.
    elif not (turn.made_progress or excused or goal.wake_at):
        state.halt("no_progress", _why_stalled(goal, turn))
    # 7. Otherwise the goal is still working, and `next_action` has the agent go again.


def _has_handed_over(state: State, turn: TurnRecord, deferred: bool) -> bool:
    """Whether the turn gave work to others, or found none of its own."""
    gave = deferred or any(child.due for child in family.own(state))
    return turn.ending != "interrupted" and (gave or not turn.made_progress)


def _why_stalled(goal: Goal, turn: TurnRecord) -> str:
    if turn.ending == "rejected":
        return f"The claim failed again, with no new work since: {turn.check_output}"
    causes = [f"The last turn did nothing new. It said: {headline(turn.reply, 500)}"]
    if turn.check_output:
        causes.append(turn.check_output)
    elif goal.baseline and goal.baseline.passed:
        causes.append("The check passed before the work began, so only a claim can complete it.")
    return "\n".join(causes)


def limit_reached(state: State, goal: Goal, *, no_room: bool = False) -> Halt | None:
    """`no_room` means that the worker found too little of the spend limit left for a request."""
    since = "since the goal was last set, resumed or sent a message"
    cap = state.worker.spend_limit
    if state.span_turns + goal.lent.get("max_turns", 0) >= goal.max_turns and not no_room:
        return Halt(reason="turn_limit", detail=f"{state.span_turns} turns {since}.")
    if not goal.has_spend_budget and (no_room or state.span_tokens >= cap):
        detail = f"{state.span_tokens:,} tokens {since}. With no budget, the limit is {cap:,}."
        return Halt(reason="spend_limit", detail=detail)
    return None


def announce_stop(state: State, now: datetime) -> None:
    """Tell of a stop once, when its last turn is charged. Every change of state ends here."""
    goal = state.goal
    if state.version > 1 and goal and not (goal.halt or goal.status == "complete"):
        state.halt_for(state.unanswered_approvals())  # asked for in a chat before the goal was set
    if state.version > 2:
        order.follow(state, now)  # which may halt the goal
    waits.review(state)
    _halt_if_sub_goals_took_all(state)
    if not goal or not goal.stopped:
        state.announced = None
    elif not state.turn_goal() and state.announced != (key := f"{goal.goal_id} {goal.phase}"):
        state.announced = key
        detail = goal.halt and headline(goal.halt.detail, 200)
        state.announce("stop", now, goal.goal_id, goal.usage, reason=goal.phase, detail=detail)
    correspond(state, now)


def _halt_if_sub_goals_took_all(state: State) -> None:
    """Their turns and tokens count as the parent's, and come with no turn of its own to gate."""
    goal = state.goal
    if not (goal and family.own(state)) or goal.stopped or goal.sub_goals_working:
        return
    if not (state.turn or state.messages or state.verdict) and (halt := limit_reached(state, goal)):
        state.halt(halt.reason, halt.detail)


def correspond(state: State, now: datetime) -> None:
    """Write what other workflows are to hear."""
    if state.version > 2:
        order.follow(state, now)
        waits.review(state)
        subscribers.tell(state)
