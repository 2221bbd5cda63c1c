"""A list of goals: their order, how many work at once, and the stop at a shared budget.

The list subscribes to each goal's thread, and so hears of every change of phase. A goal works only
while it holds one of the list's places. Like a thread's rules, these only write letters.
"""

from collections import Counter
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from . import commands as c
from .goal import Goal, Halt
from .refusal import Refused, validated
from .state import PREFIX, Letter
from .text import KB, clip, digest, headline

LIST_PREFIX = "list:"
"""A list's workflow has this before the list's name."""
MOST_GOALS = 200


class ListedGoal(c.Terms):
    """A goal to set, or with no objective, a thread whose goal is set already."""

    objective: c.Objective | None = None
    thread: c.ThreadId | None = Field(None, description="Default: made from the objective.")


def _spelt_out(item: Any) -> Any:
    return {"objective": item} if isinstance(item, str) else item


class SetList(BaseModel):
    """The input of a list's workflow, and the payload of its signal `set_list`."""

    model_config = ConfigDict(extra="forbid")

    goals: list[Annotated[ListedGoal, BeforeValidator(_spelt_out)]] = Field(max_length=MOST_GOALS)
    parallel: c.Whole = Field(1, description="How many goals may work at once.")
    in_order: bool = Field(False, description="Each goal that is set comes after the one before.")
    paused: bool = Field(False, description="Let no goal begin until a resume.")


class Member(BaseModel):
    """One of the list's threads, as it last told the list."""

    goal: Goal | None = None
    is_heard: bool = False
    """It has answered the list's latest subscription."""
    closed: bool = False
    has_place: bool = False
    places: int = 0
    """How many it has been given. News that counts fewer was sent before the last one came."""

    @property
    def is_over(self) -> bool:
        return self.is_heard and (self.closed or not self.goal or self.goal.status == "complete")


class ListState(BaseModel):
    """One list. It is carried whole from each run of the workflow to the next."""

    name: str
    members: dict[str, Member] = {}
    """By thread id, in the list's order."""
    parallel: int = 1
    paused: bool = False
    refusal: str | None = None
    """Why the last signal was refused, if it was."""
    letters: list[Letter] = []

    @property
    def is_over(self) -> bool:
        return all(member.is_over for member in self.members.values())

    def unfinished(self) -> dict[str, Goal]:
        members = self.members.items()
        return {name: member.goal for name, member in members if member.goal and not member.is_over}

    @property
    def is_out_of_budget(self) -> bool:
        """A shared budget holds one of its goals, and so would hold the next to begin."""
        return any(goal.shared_limit for goal in self.unfinished().values())


def apply(state: ListState, name: str, payload: object) -> None:
    """Apply a signal, or record why not. No input makes this raise."""
    try:
        if name == c.GoalNews.name:
            _hear(state, validated(c.GoalNews, payload, name))
        elif name == "set_list":
            _set(state, *parse(state.name, payload))
        elif name in ("pause", "resume"):
            state.paused, state.refusal = name == "pause", None
        else:
            raise Refused("unknown_command", f"A list has no signal {headline(name, 60)!r}.")
    except Refused as refused:
        state.refusal = clip(refused.message, KB)
    _give_places(state)


def parse(name: str, payload: object) -> tuple[SetList, dict[str, c.SetGoal | None]]:
    """The list's terms, and the goal to set on each of its threads."""
    terms, goals = validated(SetList, payload, "set_list"), dict[str, c.SetGoal | None]()
    threads = [_thread_of(name, item) for item in terms.goals]
    if twice := [thread for thread, times in Counter(threads).items() if times > 1]:
        raise Refused("invalid", f"Thread {twice[0]} is on the list twice. Give each goal its own.")
    for position, (thread, item) in enumerate(zip(threads, terms.goals, strict=True)):
        fields = item.model_dump(exclude_unset=True, exclude={"thread"})
        if later := set(item.after or ()).intersection(threads[position:]):
            cause = f"{thread} cannot come after {min(later)}, which is not before it on the list."
            raise Refused("invalid", cause)
        if terms.in_order and position and item.objective:
            fields["after"] = [*(item.after or ()), threads[position - 1]]
        goal = fields and c.parse("set_goal", fields | {"queued": True, "if_absent": True})
        goals[thread] = goal if isinstance(goal, c.SetGoal) else None
    return terms, goals


def _thread_of(name: str, item: ListedGoal) -> str:
    if not (item.thread or item.objective):
        raise Refused("invalid", "Each goal of a list needs an objective or a thread.")
    return c.thread_name(item.thread or f"{name.rstrip('/')}/{digest(item.objective or '', 8)}")


def _set(state: ListState, terms: SetList, goals: dict[str, c.SetGoal | None]) -> None:
    for thread, member in state.members.items():
        if thread not in goals and not member.closed:
            _write(state, thread, c.Unsubscribe(workflow_id=LIST_PREFIX + state.name))
    state.members = {thread: state.members.get(thread) or Member() for thread in goals}
    state.parallel, state.paused, state.refusal = terms.parallel, terms.paused, None
    for thread, goal in goals.items():
        if goal:
            _write(state, thread, goal)
        state.members[thread].is_heard = False
        _subscribe(state, thread)


def check_up(state: ListState) -> None:
    """A terminated thread tells no one, but a letter to it bounces. A queued one gets one later."""
    for thread, goal in state.unfinished().items():
        if not goal.queued or goal.stopped:
            _subscribe(state, thread)


def bounce(state: ListState, letter: Letter) -> None:
    apply(state, c.GoalNews.name, {"thread_id": letter.to.removeprefix(PREFIX), "closed": True})


def _subscribe(state: ListState, thread: str) -> None:
    own, places = LIST_PREFIX + state.name, state.members[thread].places
    _write(state, thread, c.Subscribe(workflow_id=own, until="complete", places=places))


def _write(state: ListState, thread: str, command: c.Command) -> None:
    state.letters.append(Letter.of(PREFIX + thread, command))


def _hear(state: ListState, news: c.GoalNews) -> None:
    if not (member := state.members.get(news.thread_id)):
        return
    member.is_heard, member.closed = True, news.closed
    if news.goal or not news.closed:
        member.goal = news.goal and _in_brief(news.goal)
    member.has_place = not member.is_over and (news.has_place or news.places < member.places)
    for name, goal in state.unfinished().items() if news.closed else ():
        if news.thread_id in goal.after:  # while it is queued, it does not check on that thread
            _write(state, name, c.GoalNews(thread_id=news.thread_id, closed=True))


def _in_brief(goal: Goal) -> Goal:
    """What the list needs, so that its state stays small."""
    halt = goal.halt and Halt(reason=goal.halt.reason, detail=clip(goal.halt.detail, KB))
    reasons = {name: vars(goal)[name] for name in ("pause_reason", "wait_reason")}
    short = {name: text and headline(text, 200) for name, text in reasons.items()}
    dropped: dict[str, Any] = {"criteria": [], "metadata": {}, "evidence": None, "halt": halt}
    return goal.model_copy(update={"objective": headline(goal.objective, 120), **short, **dropped})


def _give_places(state: ListState) -> None:
    """A goal that has begun, or that the host resumed, goes before those that are queued."""
    members = state.members
    if state.paused or not all(member.is_heard for member in members.values()):
        return
    waiting = {name: g for name, g in state.unfinished().items() if not members[name].has_place}
    line = [name for name, goal in waiting.items() if goal.phase == "working"]
    if not state.is_out_of_budget:
        line += [name for name, g in waiting.items() if g.queued and not (g.stopped or g.after)]
    free = state.parallel - sum(member.has_place for member in members.values())
    for thread in line[: max(free, 0)]:
        member = members[thread]
        member.has_place, member.places = True, member.places + 1
        _write(state, thread, c.Place(workflow_id=LIST_PREFIX + state.name, number=member.places))


def goes_on(state: ListState) -> bool:
    """Whether there is more to wait for. A pause may be lifted from elsewhere."""
    if any(member.has_place or not member.is_heard for member in state.members.values()):
        return True
    return any(_can_go_on(state, goal) for goal in state.unfinished().values())


def _can_go_on(state: ListState, goal: Goal) -> bool:
    if goal.phase != "waiting":
        return goal.phase in ("working", "paused")
    earlier = (state.members[name].goal for name in goal.after if name in state.members)
    if not all(each and each.status == "complete" for each in earlier):
        return False  # if the goal before it is still at work, that one answers for both
    return not (goal.queued and state.is_out_of_budget)
