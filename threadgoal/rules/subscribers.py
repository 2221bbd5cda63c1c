"""Workflows that have asked a thread to tell them about a goal.

A workflow sends the signal `subscribe`, and the thread answers with the signal `goal_news`. The
rules only put those signals in `State.letters`, and the workflow sends them. A subscription ends in
the same step that writes its last letter, so that letter is sent exactly once.

A list of goals subscribes too, and also hands out places. While it does, the goal starts a turn
only if it holds one, and gives it back whenever it stops or sleeps.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, pairwise, repeat

from .commands import GoalNews, Place, Subscribe, Unsubscribe
from .goal import Goal
from .refusal import Refused
from .state import Letter, State, Subscriber
from .text import size

MOST_SUBSCRIBERS = 1000
RESULT_BYTES = 16 << 20
"""How much of a result goes to all subscribers together, as each copy stays in the history."""


def check_ups() -> Iterator[float]:
    """Seconds between looks at what may change with no signal to say so. A day has ten."""
    return chain((3, 20, 120, 600, 3600), repeat(4 * 3600))


def subscribe(state: State, command: Subscribe, now: datetime) -> bool:
    known = state.subscribers.get(command.workflow_id)
    if known and command.since and known.since == command.since:
        return False  # it only wanted to know that the thread is still there
    if not known and len(state.subscribers) >= MOST_SUBSCRIBERS:
        raise Refused("queue_full", f"The thread has {MOST_SUBSCRIBERS:,} subscribers already.")
    terms = command.model_dump(include={"until", "since", "places"})
    goal_id = command.goal_id or _goal_at(state, command.since)
    state.subscribers[command.workflow_id] = Subscriber(goal_id=goal_id, **terms)
    if command.places is not None and not known:
        state.has_place = bool(state.turn_goal())
    return True


def unsubscribe(state: State, command: Unsubscribe, now: datetime) -> bool:
    return bool(state.subscribers.pop(command.workflow_id, None))


def ask_for_place(state: State) -> None:
    """The list knows already. If it was terminated, this letter bounces, which frees the goal."""
    for subscriber in state.subscribers.values():
        if subscriber.places is not None:
            subscriber.told = ""
    tell(state)


def _goal_at(state: State, since: datetime | None) -> str | None:
    """The goal that the thread had at that time, as it may have had others since."""
    for goal, successor in pairwise([*state.past_goals, state.goal]):
        assert goal
        if since and since <= min(goal.updated_at, successor.created_at if successor else since):
            return goal.goal_id
    return state.goal.goal_id if state.goal else None


def place(state: State, command: Place, now: datetime) -> bool:
    if not (giver := state.subscribers.get(command.workflow_id)):
        return False
    giver.places, state.has_place = command.number, True
    if state.goal:
        state.goal.queued = False
    return True


def tell(state: State, *, closed: bool = False) -> None:
    """Write to each subscriber that has something to hear. `closed` ends every subscription."""
    if not (state.turn or (state.goal and state.goal.phase == "working")):
        state.has_place = False
    room = RESULT_BYTES
    for workflow_id, subscriber in list(state.subscribers.items()):
        goal = _followed(state, subscriber)
        is_busy = bool(goal and state.turn and state.turn.goal_id == goal.goal_id)
        is_last = closed or (not is_busy and _has_ended(goal, subscriber))
        standing = f"{_standing(goal)} {state.has_place} {subscriber.places}"
        is_settled = not (is_busy and goal and (goal.stopped or goal.ended))
        if is_last:
            del state.subscribers[workflow_id]
        elif subscriber.until == "stop" or subscriber.told == standing or not is_settled:
            continue
        subscriber.told = standing
        news = GoalNews(
            thread_id=state.thread_id,
            goal=goal and goal.model_copy(deep=True),
            closed=closed,
            has_place=state.has_place and not is_last,
            places=subscriber.places or 0,
        )
        if news.goal and news.goal.result is not None:
            room -= size(news.goal.result) * (subscriber.until != "complete")
            if room < 0 or subscriber.until == "complete":
                news.goal.result = None
        state.letters.append(Letter.of(workflow_id, news))


def _followed(state: State, subscriber: Subscriber) -> Goal | None:
    """One that waits for a completion goes on to the next goal, if its own was dropped."""
    goal = state.find_goal(subscriber.goal_id)
    if subscriber.until == "complete" and not (goal and goal.status == "complete"):
        ids = [past.goal_id for past in state.past_goals]
        later = state.past_goals[ids.index(goal.goal_id) :] if goal and goal.ended else []
        goal = next((past for past in later if past.status == "complete"), state.goal)
        subscriber.goal_id = goal.goal_id if goal else None
    return goal


def _has_ended(goal: Goal | None, subscriber: Subscriber) -> bool:
    if subscriber.until == "complete":
        return bool(goal and goal.status == "complete")
    if subscriber.until == "end" and goal:  # once its sub-goals have told what they spent
        return bool(goal.ended or goal.status == "complete") and not goal.sub_goals_working
    return not goal or goal.ends_a_wait


def _standing(goal: Goal | None) -> str:
    """It differs after each change that a subscriber is told of."""
    if not goal:
        return "no goal"
    facts = (goal.goal_id, goal.phase, goal.queued, len(goal.after), bool(goal.shared_limit))
    family = (bool(goal.sub_goals_working), goal.lacks_share) if goal.parent else ()
    return " ".join(map(str, facts + family))
