"""A parent's books on its sub-goals, each of which is the goal of a thread of its own.

A sub-goal starts when its parent has no turn running, with a *share* of each limit that the parent
has left. The parent cannot spend what it has lent, so the family never passes its budget. The
sub-goal tells its parent of each change of phase. Its usage is then charged to the parent. When it
stops, the rest of its share goes back, and it starts no turn until it has another.

To take a share back sooner, because the parent is paused or its budget was lowered, the parent
pauses the sub-goal. That goes on later with a new share.
"""

from datetime import datetime

from pydantic import JsonValue

from .commands import Clear, Command, GoalNews, Grant, LookAgain, Pause, SetGoal, Subscribe
from .goal import BUDGETS, Goal
from .state import PREFIX, Arrival, Child, Letter, State, SubGoal
from .text import KB, size

HELD = "The goal that started it is paused, or has too little left for it."
REPORT_BYTES = 280 * KB
"""Room in the inbox for news of sub-goals. One that does not fit is asked for again later."""
KEPT = 0.25
"""The least part of what it has left that a parent keeps, to read the results with."""


def own(state: State) -> list[Child]:
    """The sub-goals of the current goal."""
    goal = state.unfinished_goal()
    return [c for c in state.children.values() if goal and c.parent_id == goal.goal_id]


def summary(state: State) -> list[SubGoal]:
    goal_id = state.goal.goal_id if state.goal else None
    children = (child for child in state.children.values() if child.parent_id == goal_id)
    return [SubGoal.model_validate(vars(child)) for child in children]


def unfinished(state: State) -> list[Child]:
    """Those that the goal has still to hear from."""
    return [child for child in own(state) if child.due or child.is_awaited]


def room(state: State, goal: Goal) -> dict[str, float]:
    """What is neither spent nor lent of each limit. With no budget, the spend limit stands in."""
    left = dict[str, float](goal.left().items())
    left["max_turns"] = goal.max_turns - state.span_turns - goal.lent.get("max_turns", 0)
    if not goal.has_spend_budget:
        lent = goal.lent.get("token_budget", 0)
        left["token_budget"] = state.worker.spend_limit - state.span_tokens - lent
    return left


def is_short(state: State, goal: Goal) -> bool:
    """Whether the goal can pay for no turn of its own."""
    return goal.lacks_share or bool(goal.lacking()) or min(room(state, goal).values()) <= 0


def give_back(state: State, goal: Goal) -> None:
    """A sub-goal that has stopped gives up its share. One that waits for an approval keeps it."""
    is_halted = goal.halt and goal.halt.reason != "approval"
    if not (state.turn or goal.sub_goals_working):
        goal.lacks_share |= bool(is_halted or goal.spent() or goal.pause_reason == HELD)


def hear(state: State, child: Child, news: GoalNews, now: datetime) -> bool:
    was, goal = child.phase, news.goal
    if goal:
        _charge(state, child, goal, now)
        if goal.grants < child.grants and not (goal.ended or goal.status == "complete"):
            return True  # it wrote this before it had its latest share, and will write again
    if news.closed or not goal:
        if not (child.busy or was in ("working", "gone")):  # else its last spend is not known
            child.limits = {}
        child.phase, child.busy = "gone", False
    else:
        child.phase = "gone" if goal.ended else goal.phase
        child.busy = bool(goal.sub_goals_working)
        child.lacks_share = goal.lacks_share
        if child.is_over and not child.busy:
            child.limits = {}
        elif goal.lacks_share:
            child.limits = {name: _used(child, name) + lent for name, lent in goal.lent.items()}
            child.due |= goal.pause_reason == HELD and not child.busy
    child.stopping = child.stopping and child.is_at_work
    child.due = child.due and not (child.is_over or child.dropped)
    has_stopped = child.phase not in ("working", "waiting", "paused", "approval")
    if has_stopped and (child.phase != was or child.unread) and not child.dropped:
        _report(state, child, goal)
    else:
        child.unread, child.asked = 0, False
    return True


def _charge(state: State, child: Child, goal: Goal, now: datetime) -> None:
    added, turns = goal.usage.since(child.usage), max(goal.turns_used - child.turns_used, 0)
    child.goal_id, child.usage = goal.goal_id, child.usage + added
    child.turns_used += turns
    state.charge(child.parent_id, added, now)
    if parent := state.find_goal(state.payer(child.parent_id)):
        parent.turns_used += turns
        state.span_turns += turns * (parent is state.goal)


def _report(state: State, child: Child, goal: Goal | None) -> None:
    data: dict[str, JsonValue] = {"objective": child.objective, "phase": child.phase}
    if goal and child.phase == "complete":
        data |= {"evidence": goal.evidence, "verified_by": goal.verified_by, "result": goal.result}
    else:
        data["why"] = _why(child, goal)
    report = Arrival(kind="sub_goal", name=child.name, data=data)
    fits = size(report) <= _room_for_reports(state)
    child.unread, child.asked = 0 if fits else size(report), False
    if fits:
        state.receive(report)


def _why(child: Child, goal: Goal | None) -> str:
    if not goal or child.phase == "gone":
        return "It was cleared, replaced or deleted."
    if goal.halt and goal.status == "active":
        return goal.halt.detail
    if goal.shared_limit:
        return goal.shared_limit.detail
    return f"Its share of {goal.spent()} is spent. If you answer it, it gets another."


def _room_for_reports(state: State) -> int:
    return REPORT_BYTES - sum(size(each) for each in state.inbox if each.kind == "sub_goal")


def tend(state: State) -> None:
    """Bring the sub-goals into line with how their parent stands."""
    goal = state.unfinished_goal()
    for child in list(state.children.values()):
        if not (goal and child.parent_id == goal.goal_id):
            drop(state, child)
            is_past = not (state.goal and child.parent_id == state.goal.goal_id)
            if is_past and child.is_over and not child.busy:
                del state.children[child.name]
                _count(state, child.parent_id)
    for parent_id in dict.fromkeys(child.parent_id for child in state.children.values()):
        _count(state, parent_id)
    if not (goal and (children := own(state))):
        return
    _hold(state, goal, children)
    if not (state.turn or goal.status == "paused" or any(c.stopping for c in children)):
        _start(state, goal, [child for child in children if child.due])
        _count(state, goal.goal_id)
    _ask_for_reports(state, children)


def drop(state: State, child: Child) -> None:
    """Give a sub-goal up. It stays in the books until it has told what it spent."""
    if child.start:
        child.phase, child.start = "gone", None
    elif not (child.is_over or child.dropped):
        send(state, child, Clear())
    child.dropped, child.due, child.unread = True, False, 0


def _count(state: State, parent_id: str) -> None:
    if not (parent := state.find_goal(parent_id)):
        return
    children = [child for child in state.children.values() if child.parent_id == parent_id]
    lent: dict[str, float] = {}
    for child in children:
        for limit, amount in child.limits.items():
            lent[limit] = round(lent.get(limit, 0) + max(amount - _used(child, limit), 0), 9)
    parent.lent, parent.sub_goals_working = lent, sum(child.is_at_work for child in children)
    parent.recheck()


def _used(child: Child, limit: str) -> float:
    if limit == "max_turns":
        return child.turns_used
    return float(getattr(child.usage, dict[str, str](BUDGETS.items())[limit]))


def _hold(state: State, goal: Goal, children: list[Child]) -> None:
    left = room(state, goal)
    holds_all = goal.status == "paused" or min(left.values()) < 0
    for child in children:
        may_go_on = child.is_at_work and not (child.stopping or child.dropped)
        is_unfunded = child.lacks_share or left.keys() - child.limits.keys()
        if may_go_on and (holds_all or is_unfunded):
            child.stopping = True
            send(state, child, Pause(reason=HELD))


def _start(state: State, goal: Goal, due: list[Child]) -> None:
    """Each needs a turn, and the parent keeps one. Those that get none wait for the others."""
    left = room(state, goal)
    if is_short(state, goal) or not (due := due[: int(left["max_turns"]) - 1]):
        return
    part = min((1 - KEPT) / len(due), 1 / (len(due) + 1))
    shares = {limit: int(amount * part * 1e9) / 1e9 for limit, amount in left.items()}
    shares["max_turns"] = max(int(shares["max_turns"]), 1)
    if "token_budget" in shares:
        shares["token_budget"] = int(shares["token_budget"])
    if not all(shares.values()):
        return
    for child in due:
        child.limits = {
            limit: round(max(_used(child, limit), child.limits.get(limit, 0)) + share, 9)
            for limit, share in shares.items()
        }
        # A goal counts its turns from when it was last set going, and its spend from its start.
        terms = child.limits | {"max_turns": child.limits["max_turns"] - child.turns_used}
        if child.start:
            origin = {"parent": state.thread_id, "depth": goal.depth + 1}
            send(state, child, SetGoal.model_validate(child.start | terms | origin))
        else:
            child.grants, child.lacks_share = child.grants + 1, False
            send(state, child, Grant.model_validate(terms | {"message": child.answer}))
        child.phase, child.due, child.start, child.answer = "working", False, None, None


def _ask_for_reports(state: State, children: list[Child]) -> None:
    if not (unread := [child for child in children if child.unread]):
        return
    free = _room_for_reports(state) - sum(child.unread for child in unread if child.asked)
    for child in unread:
        if not child.asked and child.unread <= free:
            child.asked, free = True, free - child.unread
            own_id = PREFIX + state.thread_id
            send(state, child, Subscribe(workflow_id=own_id, goal_id=child.goal_id, until="end"))


def check_up(state: State) -> None:
    """This changes nothing, but the signal fails if a sub-goal's thread was terminated."""
    for child in state.children.values():
        if child.is_awaited:
            send(state, child, LookAgain())


def send(state: State, child: Child, command: Command) -> None:
    state.letters.append(Letter.of(f"{PREFIX}{state.thread_id}/{child.name}", command))
