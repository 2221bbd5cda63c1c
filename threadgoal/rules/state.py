"""Everything that a thread knows. Each ledger is bounded, so the whole fits one payload."""

from datetime import datetime, timedelta
from typing import Final, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from .commands import Command
from .goal import SPEND_LIMIT, Goal, Halt, HaltReason, Phase, SharedLimit
from .refusal import Code
from .reported import Reported
from .text import KB, clip, headline
from .todos import Todo
from .usage import Usage

PREFIX = "thread:"
"""A thread's workflow has this before the thread's id."""
VERSION: Final = 3
RECENT_TURNS = 20
PAST_GOALS = 10
NOTES = 6
MARKS = 500
LONGEST_IDLE_WAIT = 3600

Ending = Literal[
    "done", "interrupted", "budget", "spend_limit", "approval", "error", "verified", "rejected"
]

# An alias is the name under which a field is stored and queried.
_STORED_NAMES = ConfigDict(serialize_by_alias=True, validate_by_name=True)


class Message(BaseModel):
    """Something that the user said, which waits for an answer."""

    id: str
    seq: int
    text: str


class Note(BaseModel):
    """Something that changed, to tell the model. Notes and messages share one sequence."""

    seq: int
    text: str


class Arrival(BaseModel):
    """An event, or news of a sub-goal that has stopped. The model reads it as data."""

    seq: int = 0
    kind: Literal["event", "sub_goal"] = "event"
    name: str
    data: JsonValue = None


class SubGoal(BaseModel):
    """A goal that another has started. Its thread's id is the parent's, a slash and `name`."""

    name: str
    objective: str
    """Its first line's worth."""
    phase: Phase | Literal["gone"] | None = None
    """Null until it starts."""
    usage: Usage = Usage()
    turns_used: int = 0


class Child(SubGoal):
    """A sub-goal in its parent's books."""

    parent_id: str
    goal_id: str | None = None
    limits: dict[str, float] = {}
    """What it may use in all. After it gives its share back, that is what it has lent on."""
    grants: int = 0
    lacks_share: bool = False
    due: bool = False
    """It is to get a share, and with that its `start` or its `answer`, if it has one."""
    start: dict[str, JsonValue] | None = None
    answer: str | None = None
    busy: bool = False
    """It has sub-goals at work itself."""
    stopping: bool = False
    dropped: bool = False
    unread: int = 0
    asked: bool = False
    """The size of news for which the inbox had no room, and whether it is asked for again."""

    @property
    def is_at_work(self) -> bool:
        return self.busy or self.phase in ("working", "waiting")

    @property
    def is_awaited(self) -> bool:
        needs_the_host = self.phase in ("paused", "approval") and not self.due
        return self.is_at_work or bool(self.unread) or needs_the_host

    @property
    def is_over(self) -> bool:
        return self.phase in ("complete", "gone")


class Verdict(BaseModel):
    """How the model wants the turn to end. It takes effect at the gate."""

    kind: Literal["complete", "blocked", "wait"]
    text: str
    seconds: float = 0
    event: str | None = None
    result: JsonValue = None
    implied: bool = False
    """The gate made this claim, for a model that had stopped without one."""


class Approval(BaseModel):
    """A tool call that needs the host's answer. `allow` is null until it has one."""

    call_id: str
    tool: str
    args: str = ""
    allow: bool | None = None
    reason: str | None = None
    """What the host said with its answer. The model reads it if the call is denied."""


class TurnRecord(BaseModel):
    """What one turn spent and did."""

    id: str
    number: int
    goal_id: str | None = None
    """Null for a chat turn."""
    started_at: datetime
    ended_at: datetime | None = None
    ending: Ending | None = None
    usage: Usage = Usage()
    tools: dict[str, int] = {}
    made_progress: bool = False
    answers: list[str] = []
    """The ids of the messages that `reply` answers."""
    reply: str = ""
    reply_at: int | None = None
    """Where the journal has the whole reply, if `reply` is clipped."""
    check_output: str | None = None
    failure: str = ""
    """A mark of how its claim failed, which is equal for claims that fail in the same way."""
    asked_to: Literal["blocked", "wait"] | None = None
    """What the model asked for, if the gate then did that."""
    error: str | None = None


class RunningTurn(TurnRecord):
    """A turn that has not ended, with the state of its attempts."""

    model_config = _STORED_NAMES

    stage: Literal["agent", "check"] = "agent"
    attempt: int = 0
    step: str = ""
    journal_start: int = 0
    counts: bool = False
    """The agent ran, as opposed to only a check, or nothing."""
    excused: bool = Field(False, alias="prompted")
    """The host spoke or resumed, so the turn owes no progress."""
    interrupted: bool = False
    closing: bool = False
    """This attempt only reads from the journal what a crashed one spent."""
    unsettled: bool = False
    roll_over: Literal["at_next_step", "now"] | None = None
    retry_at: datetime | None = None
    failures: int = 0
    limits_met: int = 0
    requests_at_failure: int = 0
    backed_off: float = 0
    deferred: int = 0
    """How many of its tool calls have left their results to events."""
    reminders: int = 0
    """How many it has had in a row."""
    reminded_at: int = 0
    """The journal's position at the last reminder."""


class JournalRef(BaseModel):
    """Where the thread's journal is, and how far it is known to reach."""

    id: str
    position: int = 0
    last_message: int = 0
    fence: int = 0
    """Rises with every attempt. The journal takes writes only from the highest."""
    fresh: bool = False
    """The next attempt begins an empty conversation, whatever the journal holds or lacks."""


class WorkerFacts(BaseModel):
    """The settings of the latest worker that the rules need to know."""

    spend_limit: int = SPEND_LIMIT
    notifies: bool = False
    records_start: bool = False
    """Its check has a workspace, which it must see before any work."""
    known: bool = False
    """A worker that runs turns has said so, and not only one that stands by."""


class Refusal(BaseModel):
    """A command that changed nothing, and why."""

    at: datetime
    command: str
    id: str | None
    code: Code
    message: str


class Change(BaseModel):
    """What `on_change` is told. It may arrive twice: `id` is the same then."""

    id: str
    kind: Literal["turn", "stop"]
    at: datetime
    thread_id: str
    goal_id: str | None
    turn_id: str | None = None
    usage: Usage
    """The turn's usage, or for a stop the goal's total."""
    reason: Phase | Literal["replaced", "cleared"] | None = None
    detail: str | None = None
    goal: Goal | None = None
    """The goal as it stands on delivery."""


class Delivery(BaseModel):
    """What a goal has changed in its workspace, as of its last attempt."""

    goal_id: str
    changes: str
    """In words, with a line for each of the first files."""
    branch: str | None = None
    work: str | None = None
    """The id of the work, in the form that `Goal.verified_work` has."""


class Reopened(BaseModel):
    """How a complete goal stood before a message set it going again."""

    goal: Goal
    delivery: Delivery


class Letter(BaseModel):
    """A signal for another workflow."""

    to: str
    signal: str
    fields: dict[str, JsonValue]

    @staticmethod
    def of(to: str, command: Command) -> Letter:
        fields = command.model_dump(mode="json", exclude_unset=True)
        if goal := getattr(command, "goal", None):
            fields["goal"] = goal.model_dump(mode="json")
        return Letter(to=to, signal=command.name, fields=fields)


class Subscriber(BaseModel):
    """A workflow that is to hear of a goal."""

    goal_id: str | None
    until: Literal["stop", "complete", "end"]
    since: datetime | None = None
    told: str = ""
    """How the goal stood at the last letter."""
    places: int | None = None
    """If it is a list: how many places it has given the thread."""


class Awaited(BaseModel):
    """A thread that the goal comes after."""

    since: datetime
    trouble: str | None = None
    """In words, why it will not finish by itself."""


class State(BaseModel):
    """One thread. It is carried whole from each run of the workflow to the next."""

    model_config = _STORED_NAMES

    version: Literal[1, 2, 3] = 1
    """The rules in force. Earlier ones differ in a few places, to replay old histories."""
    thread_id: str
    journal: JournalRef
    worker: WorkerFacts = WorkerFacts()
    seq: int = 0

    goal: Goal | None = None
    past_goals: list[Goal] = []
    verdict: Verdict | None = None
    reworded: int = 0
    """The note that last changed what done means. A claim made without it is void."""
    resumed: int = 0
    """The note of the last resume. A wish to stop that was made without it is refused."""
    ticked: bool = False
    excused: bool = Field(False, alias="prompted")
    """The host spoke or resumed since an external goal's last reported turn."""
    reported: int = 0
    """`seq` at that turn."""
    span_turns: int = 0
    span_tokens: int = 0
    """Both count from when the host last set, resumed or spoke."""
    marks: list[str] = []
    claim_failed: bool = False
    idle_waits: int = 0
    """Both say what the model has done since it last made progress, or the host acted."""
    shared_limit: SharedLimit | None = None
    looks: int = 0
    """Rises whenever someone says that the shared budget may have room."""

    delivery: Delivery | None = None
    reopened: Reopened | None = None

    todos: list[Todo] | None = None
    todos_goal_id: str | None = None
    todos_unseen: bool = False

    messages: list[Message] = []
    message_bytes: int = 0
    messages_held: bool = Field(False, alias="parked")
    """After a pause or an error, waiting messages start no turn until the host acts."""
    notes: list[Note] = []
    approvals: list[Approval] = []

    turn: RunningTurn | None = None
    turns: list[TurnRecord] = []
    turn_count: int = 0
    lifetime: Usage = Usage()
    unbilled: Reported = Reported()

    receipts: dict[str, str] = {}
    refusals: list[Refusal] = []
    changes: list[Change] = []
    outbox: list[Change] = []
    announced: str | None = None

    subscribers: dict[str, Subscriber] = {}
    """By workflow id."""
    awaited: dict[str, Awaited] = {}
    letters: list[Letter] = []
    has_place: bool = False

    events: list[Arrival] = []
    """Those that nothing has waited for yet."""
    deferred: list[str] = []
    """For each tool call that waits for its result, the name of the event."""
    inbox: list[Arrival] = []
    children: dict[str, Child] = {}

    def next_seq(self) -> int:
        self.seq += 1
        return self.seq

    def find_goal(self, goal_id: str | None) -> Goal | None:
        goals = (self.goal, *self.past_goals)
        return next((goal for goal in goals if goal and goal.goal_id == goal_id), None)

    def last_goal(self) -> Goal | None:
        return self.goal or (self.past_goals[-1] if self.past_goals else None)

    def unfinished_goal(self) -> Goal | None:
        return self.goal if self.goal and self.goal.status != "complete" else None

    def why_retired(self) -> str | None:
        """A sub-goal's thread takes no turn after that goal, as no share is left to pay for one."""
        if not ((last := self.last_goal()) and last.parent) or self.unfinished_goal():
            return None
        return f"This sub-goal is over, and has given its share back. Ask thread {last.parent}."

    def lacks_place(self) -> bool:
        """The goal is on a list, and has to wait until that lets it work."""
        listed = (each.places is not None for each in self.subscribers.values())
        return bool(
            self.goal and self.goal.phase == "working" and not self.has_place and any(listed)
        )

    def payer(self, goal_id: str | None) -> str | None:
        """The goal to charge. Late usage follows a budget to the goal that inherited it."""
        last = self.last_goal()
        return last.goal_id if last and last.draws_on(goal_id) else goal_id

    def chat_payer(self) -> Goal | None:
        """The goal whose budget pays for a chat turn, if the thread has one with a budget."""
        return self.goal if self.goal and self.goal.left() and self.version > 1 else None

    def progressed(self) -> None:
        self.claim_failed, self.idle_waits = False, 0

    def wait(self, verdict: Verdict, now: datetime) -> None:
        """Sleep as the model asked. With no work between them, waits grow longer."""
        least = min(2**self.idle_waits, LONGEST_IDLE_WAIT) if self.idle_waits else 0
        self.idle_waits = min(self.idle_waits + (self.version > 1), 20)
        if self.goal:
            until = now + timedelta(seconds=max(verdict.seconds, least))
            self.goal.sleep(until, verdict.text, verdict.event)

    def receive(self, arrival: Arrival) -> None:
        arrival.seq, self.idle_waits = self.next_seq(), 0
        self.inbox.append(arrival)

    def forget_arrivals(self) -> None:
        """What was meant for a goal is not for what follows it."""
        self.events, self.deferred, self.inbox = [], [], []

    def meet_shared_limit(self, limit: SharedLimit | None) -> None:
        """Hold the thread for a shared budget, or with None let it try again."""
        self.shared_limit = limit
        if self.goal and (limit or self.goal.shared_limit):
            self.goal.shared_limit = limit
            self.goal.recheck()

    def unanswered_approvals(self) -> list[Approval]:
        return [call for call in self.approvals if call.allow is None]

    def take_verdict(self) -> Verdict | None:
        """The model's wish to block or wait, once. A claim stays until it is checked or void."""
        verdict = self.verdict
        if not verdict or verdict.kind == "complete":
            return None
        self.verdict = None
        return verdict

    def turn_goal(self) -> Goal | None:
        """The current goal, if the running turn works for it."""
        goal, turn = self.goal, self.turn
        return goal if goal and turn and turn.goal_id == goal.goal_id else None

    def note(self, text: str) -> int:
        note = Note(seq=self.next_seq(), text=clip(text, 5 * KB))
        self.notes = [*(n for n in self.notes if n.text != note.text), note][-NOTES:]
        return note.seq

    def is_new(self, marks: list[str]) -> bool:
        """Remember `marks`, and say whether any had not been seen lately."""
        new = set(marks).difference(self.marks)
        self.marks = [*self.marks, *sorted(new)][-MARKS:]
        return bool(new)

    def charge(self, goal_id: str | None, usage: Usage, now: datetime) -> None:
        self.lifetime += usage
        if goal_id is None and self.version > 1 and self.goal and self.goal.status == "complete":
            self.goal.since_completion += usage
        if goal_id is None and (paying := self.chat_payer()):
            goal_id = paying.goal_id
        goal = self.find_goal(self.payer(goal_id))
        if goal_id is None or (goal and goal is self.goal):
            self.span_tokens += usage.tokens
        if goal:
            goal.usage += usage
            goal.updated_at = now
            goal.recheck()

    def halt(self, reason: HaltReason, detail: str) -> None:
        if self.goal:
            self.goal.halt = Halt(
                reason=reason, detail=clip(detail, (5 if reason == "approval" else 2) * KB)
            )
            self.goal.wake()

    def halt_for(self, approvals: list[Approval]) -> None:
        if calls := [f"{call.call_id}: {call.tool} {call.args}" for call in approvals]:
            self.halt("approval", "Waiting for approval of " + "; ".join(calls))

    def interrupt(self) -> None:
        self.verdict = None
        if self.turn:
            self.turn.interrupted = True

    def start_goal(self, objective: str, now: datetime) -> Goal:
        self.meet_shared_limit(None)
        self.retire_goal("replaced", now)
        goal_id = f"{self.journal.id[-12:]}-{self.next_seq()}"
        self.goal = Goal(
            thread_id=self.thread_id,
            goal_id=goal_id,
            objective=objective,
            created_at=now,
            updated_at=now,
        )
        return self.goal

    def retire_goal(self, ended: Literal["replaced", "cleared"], now: datetime) -> None:
        if not (goal := self.goal):
            return
        if goal.status != "complete":
            self.announce("stop", now, goal.goal_id, goal.usage, reason=ended)
        goal.ended, goal.updated_at = ended, now
        goal.objective = clip(goal.objective, KB)
        goal.evidence = goal.evidence and clip(goal.evidence, KB // 2)
        goal.halt = goal.halt and Halt(reason=goal.halt.reason, detail=headline(goal.halt.detail))
        goal.criteria, goal.metadata, goal.pause_reason = [], {}, None
        goal.result_schema, goal.result, goal.events = None, None, []
        self.forget_arrivals()
        goal.changed_tests, goal.shared_limit = goal.changed_tests[:5], None
        goal.wake()
        self.past_goals = [*self.past_goals, goal][-PAST_GOALS:]
        self.goal, self.verdict, self.ticked = None, None, False
        self.notes, self.approvals = [], []

    def announce(
        self,
        kind: Literal["turn", "stop"],
        now: datetime,
        goal_id: str | None,
        usage: Usage,
        **fields: object,
    ) -> None:
        change_id = f"{self.journal.id}-{self.next_seq()}"
        common = {"id": change_id, "kind": kind, "at": now, "thread_id": self.thread_id}
        self.changes.append(
            Change.model_validate({**common, "goal_id": goal_id, "usage": usage, **fields})
        )
