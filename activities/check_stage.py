"""The check stage of a turn: is the model's claim of completion true?"""

import asyncio
import json
from typing import TYPE_CHECKING

from threadgoal.errors import GoalError, Permanent
from threadgoal.hooks import Case, Check, CheckResult, Judge, ShellCheck, call_hook
from threadgoal.rules import prompt
from threadgoal.rules.brief import Checked, Outcome
from threadgoal.rules.goal import Baseline, Goal
from threadgoal.rules.state import Approval
from threadgoal.rules.text import KB, clip, digest, encodable, headline

from .attempt import Attempt
from .recording import record

if TYPE_CHECKING:
    from threadgoal.workspace.history import History


def lacks_baseline(check: ShellCheck, goal: Goal) -> bool:
    return not goal.baseline or goal.baseline.check != digest(check.command)


async def run_baseline(
    check: ShellCheck, history: History | None, goal: Goal, attempt: Attempt, *, shown: bool
) -> Outcome:
    """Before any spend, record the workspace, and run a check that the agent is to be shown."""
    baseline, told = Baseline(check=digest(check.command)), ""
    async with attempt.turn.working("looking at the workspace before any work"):
        if history:
            await record(history.workspace.mend)
        if shown:
            result, files = await check.before_work(goal, history, attempt.settings.check_timeout)
            await attempt.journal.write(
                kind="baseline", text=result.output, failed=not result.passed
            )
            baseline.passed, told = (
                result.passed,
                prompt.baseline(result.passed, result.output, files),
            )
        else:
            await check.record_start(goal, history)
    return Outcome(end="unstarted", baseline=baseline, reply=told)  # the agent's attempt follows


async def run_check(
    check: Check | None, judge: Judge | None, history: History | None, attempt: Attempt
) -> Outcome:
    turn = attempt.turn
    assert turn.goal
    goal = turn.goal.model_copy(update={"evidence": attempt.feed.brief.claim})
    if goal.criteria and not judge:
        raise Permanent(
            "The goal has criteria, but this worker has no judge. "
            "Give it one with judge= or --judge, or remove the criteria. Then resume."
        )
    if check:
        checked = await _check_once(check, history, goal, attempt)
    else:
        checked = await record(lambda: _unchecked(history)) if history else Checked(passed=True)
    if judge and goal.criteria and checked.passed:
        rulings = await judge(turn, Case(goal, checked.output if check else None))
        if len(rulings) != len(goal.criteria):
            raise GoalError(f"The judge ruled on {len(rulings)} of {len(goal.criteria)} criteria.")
        pairs = list(zip(goal.criteria, rulings, strict=True))
        unmet = [f"Not met: {name}\n  {ruling.reason}" for name, ruling in pairs if not ruling.met]
        checked.passed, checked.output = not unmet, "\n".join(unmet) or checked.output
        checked.verified_by = "check+criteria" if check else "criteria"
    checked.output = clip(checked.output, 4 * KB)
    return Outcome(end="done", checked=checked)


def _unchecked(history: History) -> Checked:
    """No check shows whether the work needs what its commit lacks, so the model is asked once."""
    from threadgoal.workspace.claim import note_left_out

    told = history.changes().left_out
    if not set(missing := note_left_out(history).files).issubset(told):
        return Checked(passed=False, output=encodable(prompt.left_out(missing)))
    return Checked(passed=True, work=history.work_id())


async def _check_once(
    check: Check, history: History | None, goal: Goal, attempt: Attempt
) -> Checked:
    """The result is journaled, so that a judge that is being retried does not run it again."""

    async def work_id() -> str | None:
        return await record(history.work_id) if history else None

    entry = attempt.journal.latest.get("check")
    if not entry or json.loads(entry.data or "{}").get("work") != await work_id():
        async with attempt.turn.working("running the check"):
            if isinstance(check, ShellCheck):
                checked = await _run_command(check, history, goal, attempt)
            else:
                checked = await _run_function(check, goal, attempt.settings.check_timeout)
        checked.work = await work_id()
        more = checked.model_dump_json(include={"changed_tests", "disputed", "work"})
        kept = {"text": checked.output, "failed": not checked.passed, "data": more}
        entry = await attempt.journal.write(kind="check", **kept)
    rest = json.loads(entry.data or "{}")
    return Checked(passed=not entry.failed, output=entry.text, verified_by="check", **rest)


async def _run_command(
    check: ShellCheck, history: History | None, goal: Goal, attempt: Attempt
) -> Checked:
    found = await check.verify(goal, history, attempt.settings.check_timeout)
    names = [headline(name, 100) for name in found.changed_tests[:20]]
    output = encodable(found.result.output)
    checked = Checked(passed=found.result.passed, output=output, changed_tests=names)
    if found.doubt is None:
        return checked
    checked.output = prompt.passes_only_with_changes(names, found.doubt)
    if goal.tests_disputed or not names:
        wanted = Approval(
            call_id=digest(found.diff, 8), tool="changed tests", args=f"\n{found.diff}"
        )
        if await attempt.turn.approved(wanted) == [True]:
            return checked.model_copy(update={"output": output})
        checked.output = f"A person refused your changes to: {', '.join(names)}. Undo them."
    return checked.model_copy(update={"passed": False, "disputed": True})


async def _run_function(check: Check, goal: Goal, limit: float) -> Checked:
    deadline = asyncio.timeout(limit)
    try:
        async with deadline:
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
        cause = f"The check returned {type(result).__name__}, not a bool or CheckResult."
        raise Permanent(cause + " After its assertions, it must return True." * (result is None))
    return Checked(passed=result.passed, output=encodable(result.output))
