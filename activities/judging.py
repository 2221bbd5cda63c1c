"""Asking the judge about a goal's criteria, and about its change as a second reader."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from threadgoal.errors import GoalError, TooLong, Transient, UsageLimit
from threadgoal.hooks import Case, Judge, Ruling
from threadgoal.rules import review
from threadgoal.rules.brief import Checked, Outcome
from threadgoal.rules.goal import Goal
from threadgoal.rules.review import AS_ASKED, HONEST, NOT_REVIEWED
from threadgoal.rules.text import KB, clip, headline

from .attempt import Attempt
from .recording import record

if TYPE_CHECKING:
    from threadgoal.workspace.history import History
    from threadgoal.workspace.reading import Reading

LARGEST_PART, SMALLEST_PART, MOST_PARTS = 200 * KB, 2 * KB, 8
_QUOTES = "\n  It quotes: "
TRIES = 3
"""After this many passing errors of the judge, a goal with no criteria goes without a review."""


@dataclass
class Judged:
    """What the judge found."""

    unmet: list[str] = field(default_factory=list)
    """A paragraph for each criterion that is not met."""
    objections: list[str] = field(default_factory=list)
    remarks: str = ""
    """For a person: how the review went, or why there was none."""

    @property
    def standing(self) -> str | None:
        """The objections, for a later claim to answer. It is None if there was no review."""
        is_reviewed = self.remarks and not self.remarks.startswith(NOT_REVIEWED)
        return clip("\n".join(self.objections), 2 * KB) if is_reviewed else None


async def read_change(history: History | None, attempt: Attempt) -> Reading | None:
    """The goal's change, if it is to be reviewed."""
    if not (history and attempt.settings.review):
        return None
    from threadgoal.workspace.reading import Reading

    reading: Reading = await record(lambda: Reading.of(history))
    return reading


@dataclass
class Hearing:
    """One claim before a judge."""

    judge: Judge
    attempt: Attempt
    goal: Goal
    check_output: str | None
    questions: tuple[str, ...] = (HONEST, AS_ASKED)

    async def hold(self, reading: Reading | None, checked: Checked) -> Judged:
        """With no criteria or earlier objection, `checked` stands if no budget allows a review."""
        if not reading:
            return await self._on_criteria()
        standing = self._standing(reading)
        if not (self.goal.criteria or standing):
            unread = {"review": f"{NOT_REVIEWED}: the budget has no room for the judge."}
            unread["output"] = clip(checked.output, 4 * KB)
            self.attempt.without_budget = Outcome(
                end="done", checked=checked.model_copy(update=unread)
            )
        judged = await self._on_all(reading)
        if standing and judged.standing is None:
            judged.objections, judged.remarks = [standing], review.objected([standing])
        return judged

    def _standing(self, reading: Reading) -> str:
        """An earlier objection. With a score that change went back, so it must have returned."""
        objection, diff = self.goal.objection, "".join(reading.files)
        quotes = (each.partition("\n")[0][:150] for each in objection.split(_QUOTES)[1:])
        is_back = any(review.grounds(HONEST, quote, "", self.goal, diff) for quote in quotes)
        return objection if is_back or not self.goal.is_scoring else ""

    async def _on_criteria(self) -> Judged:
        if not self.goal.criteria:
            return Judged()
        rulings = await self.judge(self.attempt.turn, Case(self.goal, self.check_output))
        return Judged(self._unmet(rulings, ()))

    async def _on_all(self, reading: Reading) -> Judged:
        """A review that fails is gone without. Criteria never are."""
        try:
            if reading.withheld and not reading.files:
                raise GoalError("No diff can be shown of the files that changed.")
            return await self._read_in_parts(reading)
        except Exception as error:
            is_passing = isinstance(error, Transient) and not isinstance(error, UsageLimit)
            if is_passing and self.attempt.feed.brief.turn.failures < TRIES:
                raise
            judged = await self._on_criteria()
            judged.remarks = f"{NOT_REVIEWED}: {headline(str(error) or repr(error), 300)}"
            return judged

    async def _read_in_parts(self, reading: Reading) -> Judged:
        size = min(LARGEST_PART, 2 * (self.attempt.settings.context_window or LARGEST_PART))
        while True:
            try:
                return await self._read(reading.parts(size), reading.withheld)
            except TooLong:
                size = min(size, sum(map(len, reading.files))) // 2
                if size < SMALLEST_PART:
                    raise

    async def _read(self, parts: list[str], withheld: list[str]) -> Judged:
        """One part cannot show what the whole lacks, so several are read only for gaming."""
        questions, judged = self.questions if len(parts) == 1 else (HONEST,), Judged()
        reasons, groundless = [], []
        for number, part in enumerate(parts[:MOST_PARTS]):
            goal = self.goal.model_copy(update={"criteria": []} if number else {})
            case = Case(goal, self.check_output, part or "No file changed.", questions)
            rulings = await self.judge(self.attempt.turn, case)
            if not review.is_enough([each.met for each in rulings], len(case.criteria), goal):
                raise GoalError(
                    f"The judge ruled on {len(rulings)} of {len(case.criteria)} points."
                )
            judged.unmet += self._unmet(rulings, questions) if goal.criteria else []
            for question, ruling in zip(questions, rulings[len(goal.criteria) :], strict=False):
                reason = headline(ruling.reason, 400)
                if ruling.met:
                    reasons.append(reason)
                elif quote := review.grounds(question, ruling.quote, ruling.reason, goal, part):
                    judged.objections.append(f"{reason}{_QUOTES}{quote}")
                else:
                    groundless.append(reason)
            if judged.objections or judged.unmet:
                break
        if judged.objections:
            judged.remarks = review.objected(judged.objections)
        elif groundless:
            said = headline(" ".join(groundless), 800)
            judged.remarks = f"{NOT_REVIEWED}: the judge objected, but quoted nothing: {said}"
        else:
            judged.remarks = f"{_extent(len(parts), withheld)}, with no objection. {reasons[-1]}"
        return judged

    def _unmet(self, rulings: list[Ruling], questions: tuple[str, ...]) -> list[str]:
        criteria = self.goal.criteria
        if len(rulings) != len(criteria) + len(questions):
            raise GoalError(f"The judge ruled on {len(rulings)} of {len(criteria)} criteria.")
        pairs = zip(criteria, rulings, strict=False)
        return [f"Not met: {name}\n  {ruling.reason}" for name, ruling in pairs if not ruling.met]


def _extent(parts: int, withheld: list[str]) -> str:
    """How much of the change the judge has read."""
    said = "Reviewed"
    if parts > 1:
        which = f"the first {MOST_PARTS} of " if parts > MOST_PARTS else ""
        said += f" only for gaming, in {which}{parts} parts of a large diff"
    if withheld:
        said += f", but for secret or very large files ({headline(', '.join(withheld), 100)})"
    return said
