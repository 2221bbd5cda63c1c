"""The thread's one objective, with its limits and counters."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, JsonValue, computed_field

from .scores import Scores
from .usage import Usage

Status = Literal["active", "paused", "budget_limited", "complete"]
HaltReason = Literal["no_progress", "turn_limit", "spend_limit", "blocked", "approval", "error"]
Phase = Literal["working", "waiting", "paused", "budget_limited", "complete", HaltReason]
Drive = Literal["auto", "scheduled", "external"]
Budget = Literal["token_budget", "cost_budget", "time_budget_seconds"]
Verifier = Literal["host", "check", "criteria", "check+criteria"]

PHASES: tuple[Phase, ...] = get_args(Phase)
NEEDING_A_PERSON = (*get_args(HaltReason), "budget_limited")
QUESTIONS = ("blocked", "approval")
MAX_TURNS = 64
SPEND_LIMIT = 10_000_000
CONTEXT = "\n\nContext that this goal shares with the others of its list:\n"
"""In an objective, this comes between a list's item and the text outside the items."""

# Each budget, and the field of `Usage` that it limits.
BUDGETS: dict[Budget, str] = {
    "token_budget": "tokens",
    "cost_budget": "cost",
    "time_budget_seconds": "seconds",
}


class Halt(BaseModel):
    """Why an active goal has stopped."""

    reason: HaltReason
    detail: str


class Shortfall(BaseModel):
    """A budget that had some left, but too little for the next request."""

    budget: Budget
    amount: float
    left: float | None = None
    """What was left, if sub-goals held more. The shortfall ends when they give some back."""


class Baseline(BaseModel):
    """How the worker's check command went before the agent began."""

    check: str
    """A digest of the command."""
    passed: bool | None = None
    """Null if it was not run, as the agent is an app's own."""
    scores: Scores | None = None
    """If the goal has a score: what it was then, and what each turn has made of it."""


class SharedLimit(BaseModel):
    """A budget shared by many threads, which had no room for this one's next request."""

    thread_id: str
    prefix: str
    detail: str
    """For a person: which budget it is, how much is spent, and when its period turns."""
    tokens: int = 0
    cost: float = 0
    """The least that the request needs."""
    budget: Budget = "cost_budget"
    """Which of its limits to raise."""
    lacking: float = 0
    """How much higher that limit had to be for the request to fit."""
    uncounted: bool = False
    """It cannot tell what is left, as another goal's agent reported no usage."""


class Goal(BaseModel):
    """One objective, with its limits, its spend and where it stands."""

    thread_id: str
    goal_id: str
    objective: str
    status: Status = "active"
    token_budget: int | None = None
    cost_budget: float | None = None
    time_budget_seconds: float | None = None
    max_turns: int = MAX_TURNS
    criteria: list[str] = []
    result_schema: dict[str, JsonValue] | None = None
    """The JSON Schema that its result must fit."""
    events: list[str] = []
    """The names of the events that the model is told it can wait for."""
    kind: str | None = None
    """Which of the worker's kinds runs it. Null means the worker's own agent."""
    drive: Drive = "auto"
    replaceable: bool = False
    metadata: dict[str, JsonValue] = {}
    after: list[str] = []
    """The threads that it still waits for. Each leaves the list when its goal is complete."""
    held_up_by: str | None = None
    """In words, one of those threads that will not finish by itself."""
    queued: bool = False
    """It has not begun, and waits for a resume."""
    set_by: Literal["host", "model"] = "host"
    inherits: str | None = None
    """If the model set this goal: the id of the first goal whose limits it draws on."""
    parent: str | None = None
    """If it is a sub-goal: the thread whose goal started it."""
    depth: int = 0
    grants: int = 0
    """How many new shares of its parent's limits it has had since its first."""
    lacks_share: bool = False
    """It has given back what it left of its parent's limits, and waits for more to do any work."""
    sub_goals_working: int = 0
    lent: dict[str, float] = {}
    """How much of each limit its sub-goals may still use."""
    usage: Usage = Usage()
    turns_used: int = 0
    """Both include what its sub-goals had used at their last change of phase."""
    shortfall: Shortfall | None = None
    shared_limit: SharedLimit | None = None
    halt: Halt | None = None
    paused_by: Literal["host", "model"] | None = None
    pause_reason: str | None = None
    hold: bool = False
    wake_at: datetime | None = None
    wait_reason: str | None = None
    wait_event: str | None = None
    baseline: Baseline | None = None
    changed_tests: list[str] = []
    """Files that the check rests on, and that differed from the goal's start at the last claim."""
    tests_disputed: bool = False
    """The model has been told that the check passes only with those changes."""
    objected: bool = False
    """The model has been told of an objection by the judge."""
    objection: str = ""
    """The judge's last objection. It stands until a review or a person clears it."""
    proof: str = ""
    """What the tests showed at the last claim, such as "412 tests pass; 3 failed before."."""
    review: str = ""
    """What the judge said of the change at the last claim, or why it was not reviewed."""
    evidence: str | None = None
    result: JsonValue = None
    """What it returns. A past goal does not keep this."""
    verified_by: Verifier | None = None
    """Null on a complete goal means that only the model says so."""
    verified_work: str | None = None
    """What the claim was checked on: a worktree's commit, or a digest of the changed files."""
    outdated: bool = False
    """The agent has used tools since the goal was verified."""
    since_completion: Usage = Usage()
    """What chat has spent since. It is part of `usage` if the goal has a budget."""
    ended: Literal["replaced", "cleared"] | None = None
    """Set on past goals."""
    created_at: datetime
    updated_at: datetime

    @computed_field
    @property
    def phase(self) -> Phase:
        if self.status != "active":
            return self.status
        if self.halt:
            return self.halt.reason
        return (
            "waiting"
            if self.wait_reason or self.wake_at or self.after or self.queued
            else "working"
        )

    @computed_field
    @property
    def continuation_suppressed(self) -> bool:
        return self.halt is not None or self.status == "complete"

    @computed_field
    @property
    def tokens_used(self) -> int:
        return self.usage.tokens

    @computed_field
    @property
    def cost_used(self) -> float:
        return self.usage.cost

    @computed_field
    @property
    def time_used_seconds(self) -> float:
        return self.usage.seconds

    @property
    def title(self) -> str:
        """The objective without its shared context."""
        return self.objective.partition(CONTEXT)[0]

    @property
    def scores(self) -> Scores | None:
        return self.baseline.scores if self.baseline else None

    @property
    def is_scoring(self) -> bool:
        return bool(self.scores and not self.scores.is_over)

    @property
    def first_id(self) -> str:
        """The goal that this line of work began with. Its options and snapshots go by this id."""
        return self.inherits or self.goal_id

    @property
    def stopped(self) -> bool:
        """Nothing more happens until the host acts."""
        return self.phase not in ("working", "waiting")

    @property
    def ends_a_wait(self) -> bool:
        """It is complete, limited, halted, replaced or cleared. A pause ends no wait."""
        return bool(self.ended or (self.stopped and self.status != "paused"))

    @property
    def has_spend_budget(self) -> bool:
        """The host bounded what this goal may cost, so the worker's spend limit stands back."""
        return self.token_budget is not None or self.cost_budget is not None

    def left(self) -> dict[Budget, float]:
        """What remains of each budget that is set."""
        return {
            budget: round(amount - getattr(self.usage, used) - self.lent.get(budget, 0), 9)
            for budget, used in BUDGETS.items()
            if (amount := getattr(self, budget)) is not None
        }

    def spent(self) -> Budget | None:
        """The budget that allows no more work, if there is one. Sub-goals may give some back."""
        return None if self.sub_goals_working else self.lacking()

    def lacking(self) -> Budget | None:
        """The budget that allows the goal no more work of its own, if there is one."""
        short = self.shortfall
        for budget, left in self.left().items():
            too_little = short and short.budget == budget and getattr(self, budget) <= short.amount
            is_repaid = short and short.left is not None and left > short.left
            if left <= 0 or (too_little and not is_repaid):
                return budget
        return None

    def recheck(self) -> None:
        """Move between active and budget_limited as the numbers say."""
        if self.status in ("active", "budget_limited"):
            self.status = "budget_limited" if self.spent() or self.shared_limit else "active"
        if self.status == "active" and not self.lacking():
            self.shortfall = None

    def draws_on(self, goal_id: str | None) -> bool:
        """Whether this goal has what is left of that one's limits. Ids end in a rising number."""
        if not (goal_id and self.inherits):
            return False
        first, other, own = ((len(id), id) for id in (self.inherits, goal_id, self.goal_id))
        return first <= other < own and goal_id.split("-")[0] == self.goal_id.split("-")[0]

    def sleep(self, until: datetime | None, reason: str, event: str | None = None) -> None:
        self.wake_at, self.wait_reason, self.wait_event = until, reason, event

    def wake(self) -> None:
        self.wake_at = self.wait_reason = self.wait_event = None

    def activate(self) -> None:
        if self.status == "complete":
            self.baseline = None  # the check has passed since
        self.status, self.paused_by, self.pause_reason, self.hold = "active", None, None, False
        self.evidence = self.result = self.verified_by = self.verified_work = None
        self.outdated, self.since_completion = False, Usage()
        self.recheck()

    def complete(
        self, evidence: str | None, verified_by: Verifier | None, result: JsonValue = None
    ) -> None:
        self.activate()
        self.wake()
        self.status, self.halt, self.lacks_share = "complete", None, False
        if self.scores:
            self.scores.is_over = True
        self.after, self.held_up_by, self.queued = [], None, False
        self.evidence, self.verified_by, self.result = evidence, verified_by, result
