"""The check stage of a turn: is the model's claim of completion true?"""

import asyncio

from threadgoal.errors import GoalError, Permanent
from threadgoal.hooks import Case, Check, CheckResult, Judge, OpenCheck, call_hook
from threadgoal.journal import Entry
from threadgoal.rules import prompt
from threadgoal.rules.brief import Checked, Outcome
from threadgoal.rules.goal import Baseline, Goal
from threadgoal.rules.text import KB, clip, digest

from .attempt import Attempt


def lacks_baseline(check: OpenCheck, goal: Goal) -> bool:
    return not goal.baseline or goal.baseline.check != digest(check.command)


async def run_baseline(check: OpenCheck, goal: Goal, attempt: Attempt) -> Outcome:
    """Run the check before any spend. The agent follows in an attempt of its own."""
    async with attempt.turn.working("running the check before any work"):
        result, files = await check.before_work(goal, attempt.settings.check_timeout)
    await attempt.journal.write(kind="baseline", text=result.output, failed=not result.passed)
    return Outcome(
        end="unstarted",
        baseline=Baseline(check=digest(check.command), passed=result.passed),
        reply=prompt.baseline(result.passed, result.output, files),
    )


async def run_check(check: Check | None, judge: Judge | None, attempt: Attempt) -> Outcome:
    turn = attempt.turn
    assert turn.goal
    goal = turn.goal.model_copy(update={"evidence": attempt.feed.brief.claim})
    if goal.criteria and not judge:
        raise Permanent(
            "The goal has criteria, but this worker has no judge. "
            "Give it one with judge= or --judge, or amend the criteria away, then resume."
        )
    checked = Checked(passed=True)
    if check:
        # A judge that is being retried does not make the check run again.
        entry = attempt.journal.latest.get("check") or await _run(check, goal, attempt)
        checked = Checked(passed=not entry.failed, output=entry.text, verified_by="check")
    if judge and goal.criteria and checked.passed:
        rulings = await judge(turn, Case(goal, checked.output if check else None))
        if len(rulings) != len(goal.criteria):
            raise GoalError(f"The judge ruled on {len(rulings)} of {len(goal.criteria)} criteria.")
        pairs = list(zip(goal.criteria, rulings, strict=True))
        unmet = [f"Not met: {name}\n  {ruling.reason}" for name, ruling in pairs if not ruling.met]
        checked = Checked(
            passed=not unmet,
            output="\n".join(unmet) or checked.output,
            verified_by="check+criteria" if check else "criteria",
            # A judge never words it the same way twice, so a repeat is known by what is unmet.
            gist="".join(str(int(ruling.met)) for ruling in rulings),
        )
    checked.output = clip(checked.output, 4 * KB)
    return Outcome(end="done", checked=checked)


async def _run(check: Check, goal: Goal, attempt: Attempt) -> Entry:
    limit = attempt.settings.check_timeout
    deadline = asyncio.timeout(limit)
    try:
        async with attempt.turn.working("running the check"), deadline:
            result = await call_hook(check, goal)
    except AssertionError as error:
        result = CheckResult(False, str(error) or "An assertion in the check failed.")
    except TimeoutError:
        if not deadline.expired():
            raise
        result = CheckResult(False, f"The check was stopped after {limit:g} s.")
    if isinstance(result, bool):
        result = CheckResult(result, "" if result else "The check failed.")
    if not isinstance(result, CheckResult):
        raise Permanent(f"The check returned {type(result).__name__}, not a bool or CheckResult.")
    return await attempt.journal.write(kind="check", text=result.output, failed=not result.passed)
