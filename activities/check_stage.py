"""The check stage of a turn: is the model's claim of completion true?"""

import json
from typing import TYPE_CHECKING

from threadgoal.errors import Permanent
from threadgoal.hooks import Check, Judge, ShellCheck, run_function
from threadgoal.rules import prompt, review, scoring
from threadgoal.rules.brief import Checked, Outcome
from threadgoal.rules.goal import Baseline, Goal
from threadgoal.rules.review import NO_JUDGE
from threadgoal.rules.state import Approval
from threadgoal.rules.text import KB, clip, digest, encodable, headline
from threadgoal.settings import Settings
from threadgoal.turn.turn import Turn

from .attempt import Attempt
from .judging import Hearing, read_change
from .recording import record
from .score_stage import Scorer

if TYPE_CHECKING:
    from threadgoal.workspace.history import History

# What a person is asked to approve, in place of a tool's name.
CHANGED_TESTS, DOUBTFUL_PASS, OBJECTION = (
    "changed tests",
    "a doubtful pass",
    "the judge's objection",
)


def baseline_id(check: Check | None, settings: Settings) -> str:
    """It changes when the baseline has to be taken again."""
    command, score = (check.command, check.score) if isinstance(check, ShellCheck) else ("", None)
    return digest(f"{command} {score} {settings.optimize}" if settings.optimize else command)


async def run_baseline(
    check: Check | None, history: History | None, goal: Goal, attempt: Attempt, *, shown: bool
) -> Outcome:
    """Before any spend, record the workspace, and run a check that the agent is to be shown."""
    settings, told = attempt.settings, ""
    baseline = Baseline(check=baseline_id(check, settings))
    async with attempt.turn.working("looking at the workspace before any work"):
        if history:
            await record(history.workspace.mend)
        if isinstance(check, ShellCheck) and (shown or settings.optimize):
            result, files = await check.before_work(goal, history, settings.check_timeout)
            await attempt.journal.write(
                kind="baseline", text=result.output, failed=not result.passed
            )
            baseline.passed = result.passed
            told = prompt.baseline(result.passed, result.output, files) if shown else ""
        elif isinstance(check, ShellCheck):
            await check.count_tests(goal, history, settings.check_timeout)
        if settings.optimize:
            if not (check and history):
                raise Permanent("A score needs a check, and a workspace whose files can go back.")
            scorer = Scorer(check, history, goal, attempt)
            baseline.scores = await scorer.start(check_passed=baseline.passed)
            baseline.passed, told = None, f"{told}\n\n{scoring.how(baseline.scores)}".strip()
    return Outcome(end="unstarted", baseline=baseline, reply=told)  # the agent's attempt follows


async def run_check(
    check: Check | None, judge: Judge | None, history: History | None, attempt: Attempt
) -> Outcome:
    assert attempt.turn.goal
    goal = attempt.turn.goal.model_copy(update={"evidence": attempt.feed.brief.claim})
    if goal.criteria and not judge:
        raise Permanent(
            "The goal has criteria, but this worker has no judge. "
            "Give it one with judge= or --judge, or remove the criteria. Then resume."
        )
    if history and (left := await record(history.unresolved)):
        return Outcome(end="done", checked=Checked(passed=False, output=left))
    if goal.is_scoring and check and history:
        return await Scorer(check, history, goal, attempt).run(judge)
    question = None
    if check:
        checked, question = await _check_once(check, history, goal, attempt)
    else:
        checked = await record(lambda: _unchecked(history)) if history else Checked(passed=True)
    if checked.passed:
        output = checked.output if check else None
        hearing = Hearing(judge, attempt, goal, output) if judge else None
        checked = await _second_look(checked, question, hearing, history, attempt)
    checked.output = clip(checked.output, 4 * KB)
    return Outcome(end="done", checked=checked)


async def _second_look(
    checked: Checked,
    question: Approval | None,
    hearing: Hearing | None,
    history: History | None,
    attempt: Attempt,
) -> Checked:
    """Put a claim whose check has passed before a person, if it needs one, and the judge."""
    turn = attempt.turn
    reading = await read_change(history, attempt) if hearing else None
    objection_id = digest(f"{reading and reading.id} {question and question.call_id}", 8)
    # A person who has answered the judge's objection had allowed the rest before that.
    answered = next((call for call in turn.approvals if call.call_id == objection_id), None)
    if question and not answered and await turn.approved(question) != [True]:
        what = f"changes to: {', '.join(checked.changed_tests)}. Undo them."
        if question.tool == DOUBTFUL_PASS:
            what = f"change. Undo what caused this:{question.args}"
        output = f"A person refused your {what}{_reason(turn, question)}"
        return checked.model_copy(update={"passed": False, "disputed": True, "output": output})
    if not hearing:
        is_wanted = history and attempt.settings.review
        checked.review = NO_JUDGE if is_wanted else ""
        if turn.goal and turn.goal.objection:  # a person has since taken the judge away
            checked.review = f"{checked.review} {review.objected([turn.goal.objection])}".strip()
        return checked

    judged = await hearing.hold(None if answered else reading, checked)
    objections = answered.args.strip() if answered else "\n".join(judged.objections)
    checked.review, checked.objection = judged.remarks, judged.standing
    if hearing.goal.criteria:
        checked.verified_by = "check+criteria" if checked.verified_by else "criteria"
    if judged.unmet:
        checked.passed, checked.output = False, "\n".join([*judged.unmet, *judged.objections])
    elif objections:
        told = prompt.objected(objections)
        if hearing.goal.objected:
            asked = Approval(call_id=objection_id, tool=OBJECTION, args=f"\n{objections}")
            checked.review = review.objected([objections])
            if await turn.approved(asked) == [True]:
                checked.review = f"A person overruled the judge. {checked.review}"
                return checked
            told = f"A person upheld this objection to your change. Put it right.\n{objections}"
            told += _reason(turn, asked)
        checked.passed, checked.objected, checked.output = False, True, told
    return checked


def _reason(turn: Turn, refused: Approval) -> str:
    reasons = (call.reason for call in turn.approvals if call.call_id == refused.call_id)
    return "".join(f"\nThey said: {reason}" for reason in reasons if reason)


def _unchecked(history: History) -> Checked:
    """No check shows whether the work needs what its commit lacks, so the model is asked once."""
    from threadgoal.workspace.claim import note_left_out

    told = history.changes().left_out
    if not set(missing := note_left_out(history).files).issubset(told):
        return Checked(passed=False, output=encodable(prompt.left_out(missing)))
    return Checked(passed=True, work=history.work_id())


async def _check_once(
    check: Check, history: History | None, goal: Goal, attempt: Attempt
) -> tuple[Checked, Approval | None]:
    """The result, and what a person has to allow before a pass counts.

    They are journaled, so that a judge that is being retried does not run the check again.
    """

    async def work_id() -> str | None:
        return await record(history.work_id) if history else None

    entry = attempt.journal.latest.get("check")
    if not entry or json.loads(entry.data or "{}").get("work") != await work_id():
        question = None
        async with attempt.turn.working("running the check"):
            if isinstance(check, ShellCheck):
                checked, question = await _run_command(check, history, goal, attempt)
            else:
                result = await run_function(check, goal, attempt.settings.check_timeout)
                if result.score is not None and not attempt.settings.optimize:
                    raise Permanent(
                        "The check returned a score. Say which way is better with "
                        "Settings(optimize=...), and then resume."
                    )
                checked = Checked(passed=result.passed, output=encodable(result.output))
        checked.work = await work_id()
        more = checked.model_dump(include={"changed_tests", "disputed", "work", "proof", "failure"})
        data = json.dumps(more | {"question": question and question.model_dump()})
        kept = {"text": checked.output, "failed": not checked.passed, "data": data}
        entry = await attempt.journal.write(kind="check", **kept)
    rest = json.loads(entry.data or "{}")
    asked = rest.pop("question", None)
    checked = Checked(passed=not entry.failed, output=entry.text, verified_by="check", **rest)
    return checked, Approval.model_validate(asked) if asked else None


async def _run_command(
    check: ShellCheck, history: History | None, goal: Goal, attempt: Attempt
) -> tuple[Checked, Approval | None]:
    """A doubt goes back to the agent. If it stands a second time, it goes to a person."""
    found = await check.verify(goal, history, attempt.settings.check_timeout)
    names = [headline(name, 100) for name in found.changed_tests[:20]]
    checked = Checked(
        passed=found.result.passed,
        output=encodable(found.result.output),
        changed_tests=names,
        proof=found.proof,
        failure=found.failure,
    )
    findings, rests_on_changes = [*map(encodable, found.findings[:10])], found.doubt is not None
    if not (findings or rests_on_changes):
        return checked, None
    if goal.tests_disputed or not (names or findings):
        shown = "\n".join(filter(None, [*findings, found.diff]))
        tool = CHANGED_TESTS if rests_on_changes else DOUBTFUL_PASS
        return checked, Approval(call_id=digest(shown, 8), tool=tool, args=f"\n{shown}")
    told = [prompt.doubted(findings)] if findings else []
    if found.doubt is not None:
        told.append(prompt.passes_only_with_changes(names, found.doubt))
    failed = {"passed": False, "disputed": True, "output": "\n".join(told)}
    return checked.model_copy(update=failed), None
