"""The check stage of a turn: is the model's claim of completion true?"""

import asyncio

from threadgoal.agents.workspace import listing
from threadgoal.checks import CheckResult, CommandCheck
from threadgoal.errors import GoalError, Permanent
from threadgoal.hooks import Case, Check, Judge, call_hook
from threadgoal.journal import Entry
from threadgoal.rules import prompt
from threadgoal.rules.brief import Brief, Checked, Outcome
from threadgoal.rules.goal import Baseline, Goal
from threadgoal.rules.text import KB, clip, digest, encodable
from threadgoal.turn import Turn


def lacks_baseline(check: CommandCheck, brief: Brief) -> bool:
    goal = brief.goal
    return goal is not None and (goal.baseline and goal.baseline.check) != digest(check.command)


async def run_baseline(check: CommandCheck, turn: Turn) -> Outcome:
    """Run the check before any spend. The agent follows in an attempt of its own."""
    assert turn.goal
    async with turn.guard.working("running the check before any work"):
        result = await check.run(turn.settings.check_timeout)
    if missing := check.missing_program(result, turn.goal.objective):
        raise Permanent(f"The check cannot start, so nothing was spent. Correct it. {missing}")
    entry = Entry(kind="baseline", text=result.output, failed=not result.passed)
    await turn.guard.ledger.write(entry)
    files = await asyncio.to_thread(listing, check.cwd) if check.cwd else ""
    return Outcome(
        end="unstarted",
        baseline=Baseline(check=digest(check.command), passed=result.passed),
        reply=prompt.baseline(result.passed, result.output, files),
    )


async def run_check(check: Check | None, judge: Judge | None, turn: Turn) -> Outcome:
    claim = turn.guard.brief.claim
    assert turn.goal
    goal = turn.goal.model_copy(update={"evidence": claim})
    if goal.criteria and not judge:
        raise Permanent(
            "The goal has criteria, but this worker has no judge. "
            "Give it one with judge= or --judge, or amend the criteria away, then resume."
        )
    checked = Checked(passed=True)
    if check:
        # A judge that is being retried does not make the check run again.
        entry = turn.guard.ledger.endings.get("check") or await _run(check, goal, turn)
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


async def _run(check: Check, goal: Goal, turn: Turn) -> Entry:
    limit = turn.guard.settings.check_timeout
    deadline = asyncio.timeout(limit)
    try:
        async with turn.guard.working("running the check"), deadline:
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
    entry = Entry(kind="check", text=encodable(result.output), failed=not result.passed)
    return await turn.guard.ledger.write(entry)
