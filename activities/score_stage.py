"""The check stage of a goal with a score: keep the turn's change, or put the files back."""

import asyncio
import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from threadgoal.errors import Permanent
from threadgoal.hooks import Check, CheckResult, Judge, ShellCheck, Verification, run_function
from threadgoal.rules.brief import Checked, Outcome
from threadgoal.rules.goal import Goal
from threadgoal.rules.review import HONEST, NO_JUDGE
from threadgoal.rules.scores import TRIES, Scores, Try, mean, shown
from threadgoal.rules.text import KB, clip, encodable, headline
lazy from threadgoal.workspace import best

from .attempt import Attempt
from .judging import Hearing, read_change
from .recording import record

if TYPE_CHECKING:
    from threadgoal.workspace.history import History


@dataclass
class Scorer:
    """Measures one goal's workspace."""

    check: Check
    history: History
    goal: Goal
    attempt: Attempt
    objection: str | None = None

    async def start(self, *, check_passed: bool | None) -> Scores:
        """The scores before any work. If the check fails, there is none yet."""
        settings = self.attempt.settings
        assert settings.optimize
        scores = Scores(direction=settings.optimize, target=settings.target)
        if check_passed is not False:
            samples, last = await self._sample(scores)
            if not samples and (check_passed or last.passed):
                raise Permanent(f"The goal needs a score, but got none. {clip(last.output, KB)}")
            scores.samples, scores.start = samples, mean(samples) if samples else None
        await record(lambda: self.history.start(self.goal))
        scores.step = await record(lambda: best.mark(self.history))
        return scores

    async def run(self, judge: Judge | None) -> Outcome:
        assert self.goal.scores
        before, history = self.goal.scores, self.history
        scores = before.model_copy(update={"target": self.attempt.settings.target})
        scores.tries = [*scores.tries, Try(turn=self.attempt.turn.number)][-TRIES:]
        names = await record(lambda: best.changed_since(history, before.step))
        try:
            async with self.attempt.turn.working("scoring the change"):
                if await record(lambda: best.is_stale(history, before.step)):
                    await self._measure_best_again(scores)
                result = await self._try(scores, judge) if names else "No file had changed."
        except asyncio.CancelledError:
            if self.attempt.is_out_of_budget and not self.attempt.without_budget:
                await record(lambda: best.go_back(history, before.step))
            raise
        if isinstance(result, str):
            checked = await record(partial(self._take_back, scores, names, result))
        else:
            checked = result
        kept = {"text": checked.output, "failed": not checked.passed}
        await self.attempt.journal.write(kind="check", **kept)
        return Outcome(end="done", checked=checked)

    async def _measure_best_again(self, scores: Scores) -> None:
        """What a person's edits do to the score is no turn's gain or loss."""
        reopen = partial(self.history.open_turn, self.goal, self.attempt.turn.number)
        taken = await record(lambda: best.go_back(self.history, scores.step))
        try:
            await record(reopen)
            scores.samples = []
            if (await self._verify()).result.passed:
                scores.samples, _ = await self._sample(scores)
        finally:
            await record(lambda: best.bring_back(self.history, taken))
            await record(reopen)

    def _take_back(self, scores: Scores, tried: list[str], why: str) -> Checked:
        this = scores.tries[-1]
        best.mark(self.history)  # what changed during the scoring is named too
        changed = best.changed_since(self.history, scores.step)
        taken = best.go_back(self.history, scores.step).files
        names = [encodable(name) for name in changed if name in taken]
        this.taken_back = [headline(name, 60) for name in names[:5]]
        if tried and this.score is None:
            this.why = headline(why.partition("\n")[0].rstrip(":."), 100)
        if names:
            why = f"Your change to {headline(', '.join(names), 300)} was taken back. {why}"
        scores.step = best.mark(self.history)
        self.history.note(verified=(work := self.history.work_id()))
        output = clip(why, 4 * KB)
        return Checked(
            passed=False, output=output, scores=scores, work=work, objection=self.objection
        )

    async def _try(self, scores: Scores, judge: Judge | None) -> Checked | str:
        """The result if the change is to be kept, or else why it is not."""
        found = await self._verify()
        if not found.result.passed:
            return f"The check failed:\n{encodable(found.result.output)}"
        if found.findings or found.doubt is not None:
            doubts = found.findings or [f"It changes the check: {', '.join(found.changed_tests)}"]
            return encodable("\n".join(doubts))
        samples, last = await self._sample(scores, found.result.score)
        if not samples:
            return encodable(last.output) or "The check gave no score."
        *earlier, this = scores.tries
        this.score = mean(samples)
        said = f"It scored {shown(this.score)}"
        if not scores.is_beaten_by(samples):
            return f"{said}, which does not beat the best by more than the noise."
        gained = {"samples": samples, "gains": scores.gains + 1, "tests": found.proof}
        gained["tries"] = [*earlier, this.model_copy(update={"kept": True})]
        gained["step"] = await record(lambda: best.mark(self.history))
        checked = Checked(
            passed=True,
            output=f"Your change was kept. {said}.",
            changed_tests=[headline(name, 100) for name in found.changed_tests[:20]],
            work=await record(self.history.work_id),
            review=NO_JUDGE if self.attempt.settings.review else "",
            scores=scores.model_copy(update=gained),
        )
        if judge:  # each gain is read, as one that is gamed could never be beaten in earnest
            hearing = Hearing(judge, self.attempt, self.goal, found.result.output, (HONEST,))
            judged = await hearing.hold(await read_change(self.history, self.attempt), checked)
            self.objection = judged.standing
            if against := [*judged.unmet, *judged.objections]:
                return "\n".join([f"{said}, but the judge objects:", *against])
            checked.review = judged.remarks
        return checked

    async def _verify(self) -> Verification:
        limit = self.attempt.settings.check_timeout
        if isinstance(self.check, ShellCheck):
            return await self.check.verify(self.goal, self.history, limit)
        return Verification(await run_function(self.check, self.goal, limit))

    async def _sample(
        self, scores: Scores, first: float | None = None
    ) -> tuple[list[float], CheckResult]:
        """Measure as often as it takes. If one run gives no score, there are no samples."""
        samples = [first] if first is not None and math.isfinite(first) else []
        last, limit = CheckResult(True), self.attempt.settings.check_timeout
        while scores.wants_more(samples):
            if isinstance(self.check, ShellCheck):
                last, scores.wording = await self.check.measure(limit, scores.wording)
            else:
                last = await run_function(self.check, self.goal, limit)
            if not last.passed or last.score is None or not math.isfinite(last.score):
                return [], last
            samples.append(last.score)
        return samples, last
