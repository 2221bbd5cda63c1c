"""An outside agent whose plan's limit is reached."""

import json
import shlex
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.rules.sim import Sim
from tests.support.adapters import acp_agent
from tests.support.harness import state_when
from tests.support.model_server import Say, call
from threadgoal import GoalPlugin
from threadgoal.agents.outside import failures
from threadgoal.agents.outside.command import CommandAgent
from threadgoal.display.words import why
from threadgoal.errors import Transient, UsageLimit
from threadgoal.testing import SimulatedThread

HOUR, DAY = 3600, 86400
CLAUDE = "You've hit your limit · resets 5pm (Europe/Vilnius)"
CODEX = "You’ve hit your usage limit. Upgrade to Pro or try again at Jan 4th, 2027 11:20 PM."
GEMINI = "You have exhausted your capacity on this model. Your quota will reset after 3h2m1s."
OPENCODE = "5-hour usage limit reached. Resets in 2hr 13min."


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (f"Edited a.py.\n{CLAUDE}\n", UsageLimit),
        ("You've hit your session limit · resets 3pm\n/upgrade to increase it.", UsageLimit),
        ("5-hour limit reached ∙ resets 3am", UsageLimit),
        ("Claude AI usage limit reached|1799000000", UsageLimit),
        (json.dumps({"is_error": True, "result": CLAUDE}), UsageLimit),
        (f"ERROR: {CODEX}\ntokens used\n12,345\n", UsageLimit),
        ("{}\n" + json.dumps({"type": "turn.failed", "error": {"message": CODEX}}), UsageLimit),
        (f"}}\nAn unexpected critical error occurred: {GEMINI} (Status: 429)", UsageLimit),
        ("}\n" + json.dumps({"error": {"message": GEMINI, "code": 429}}, indent=2), UsageLimit),
        (f"\x1b[91m\x1b[1mError: \x1b[0m{OPENCODE}\n\x1b[0m", UsageLimit),
        (json.dumps({"error": {"data": {"message": OPENCODE}}}), UsageLimit),
        ("API Error: Request rejected (429) · Slow down", Transient),
        ('API Error: 429 {"type":"error","error":{"type":"rate_limit_error"}}', Transient),
        ("ERROR: exceeded retry limit, last status: 429 Too Many Requests", Transient),
        (json.dumps({"is_error": True, "result": "No.", "api_error_status": 429}), Transient),
        ("", None),
        (f"{CLAUDE}\nError: the disk is full", None),
        (f"FAILED test_banner.py::test_text - AssertionError: {CLAUDE}", None),
        ("I added a retry for 429 Too Many Requests and for a usage limit reached.", None),
        ("429 failed, 3 passed in 2.1s", None),
        ("main.py:429: error: Rate limit exceeded", None),
        ("Error: recursion limit reached", None),
        (json.dumps({"is_error": False, "result": CLAUDE}), None),
    ],
)
def test_only_the_error_that_a_command_ends_on_can_be_a_limit(output, kind):
    assert type(failures.in_output(output)) is (kind or type(None))


@pytest.mark.parametrize(
    ("code", "said", "data", "kind", "wait"),
    [
        (-32003, "Quota exceeded", None, UsageLimit, None),
        (-32003, GEMINI, {"resetsAt": "soon"}, UsageLimit, 10921),
        (-32003, GEMINI, {"resetsAt": "2020-01-01T00:00:00Z"}, UsageLimit, None),
        (-32603, "", {"codexErrorInfo": "usageLimitExceeded", "message": "No."}, UsageLimit, None),
        (-32603, f"Internal error: {OPENCODE}", {"service": "session"}, UsageLimit, 7980),
        (429, "Rate limit exceeded. Try again later.", None, UsageLimit, None),
        (-32603, "Internal error", {"errorKind": "rate_limit"}, Transient, None),
        (-32603, "Internal error: no file rate_limit_429.py", None, type(None), None),
    ],
)
def test_an_acp_error_is_read_by_its_code_and_data_first(code, said, data, kind, wait):
    limit = failures.in_error(code, said, data)
    assert type(limit) is kind
    assert getattr(limit, "retry_after", None) == (wait and pytest.approx(wait, abs=1))


@pytest.fixture
def in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("said", "now", "at"),
    [
        (CLAUDE, "2027-01-02 12:34", "2027-01-02 15:00"),
        (CLAUDE, "2027-01-02 15:01", "2027-01-02 15:00"),  # not tomorrow's
        (CLAUDE, "2027-03-27 20:00", "2027-03-28 14:00"),  # summer time begins in between
        ("resets 12:50am (America/Los_Angeles)", "2027-01-03 07:00", "2027-01-03 08:50"),
        ("resets 11:50pm (UTC)", "2027-01-03 00:10", "2027-01-02 23:50"),
        ("resets Jan 3 at 12pm (Asia/Singapore)", "2026-12-30 10:00", "2027-01-03 04:00"),
        ("resets Jan 1, 9am (UTC)", "2027-01-02 10:00", "2027-01-01 09:00"),  # not next year's
        ("resets Mon 12:00am (UTC)", "2027-01-02 10:00", "2027-01-04 00:00"),
        (CODEX, "2027-01-02 10:00", "2027-01-04 14:20"),
        ("Try again at 3:05 PM.", "2027-01-02 01:00", "2027-01-02 06:05"),
        ("or try again in 2 days 17 hours 14 minutes.", "2027-01-02 00:00", "2027-01-04 17:14"),
        ("usage limit reached|1799000000", "2027-01-02 00:00", "2027-01-03 18:13:20"),
        ("resets 5pm (Mars/Olympus)", "2027-01-02 00:00", None),
        ("resets 25:61", "2027-01-02 00:00", None),
        ("Try again later.", "2027-01-02 00:00", None),
    ],
)
def test_a_reset_is_read_in_its_own_zone_or_else_the_machines(said, now, at, in_tokyo):
    found = failures.reset(said, datetime.fromisoformat(f"{now}Z"))
    assert found == (at and datetime.fromisoformat(f"{at}Z"))


@pytest.mark.parametrize(("stated", "first"), [(None, [60, 120, 240]), (1, [1, 2, 4])])
def test_a_limit_that_never_lifts_is_tried_less_and_less_for_over_a_week(stated, first):
    sim, waits = Sim(), []
    sim.do("set_goal", objective="Ship it")
    while sim.begin() and sim.fail("limit", retry_after=stated).wake_at:
        waits.append((sim.goal.wake_at - sim.now).total_seconds())
        sim.sleep(waits[-1])
    assert waits[:3] == first and max(waits) == HOUR and 7 * DAY < sum(waits) < 9 * DAY
    assert sim.goal.phase == "error"


def test_a_limit_leaves_other_failures_their_tries():
    sim = Sim()
    sim.do("set_goal", objective="Ship it")
    for kind in ["limit"] * 10 + ["unknown", "transient"]:
        assert sim.begin() and sim.fail(kind).phase == "waiting"
        sim.sleep(HOUR)


async def test_a_goal_sleeps_past_its_worker_and_resume_tries_at_once(thread, serve, tmp_path):
    at = (datetime.now(UTC) + timedelta(hours=3)).replace(second=0, microsecond=0)
    said = f"You've hit your limit · resets {at + timedelta(hours=9):%I:%M%p} (Asia/Tokyo)"
    async with serve(CommandAgent(f"echo {shlex.quote(said)}; exit 1", tmp_path)):
        await thread.set_goal("Ship it", cost_budget=5)
        goal = (await state_when(thread, lambda s: s.goal.phase != "working")).goal
    assert goal.phase == "waiting" and 0 <= (goal.wake_at - at).total_seconds() < 30
    assert f"UTC. The agent's usage limit is reached. It said: {said}" in why(goal)
    async with serve(CommandAgent(f"threadgoal usage --cost 1; echo {said!r}", tmp_path)):
        await thread.resume()
        goal = await thread.wait()
    assert (goal.phase, goal.cost_used > 0) == ("no_progress", True)  # success is never a limit


async def test_an_acp_agent_is_started_again_at_the_reset_in_its_error(scripted, tmp_path):
    thread = SimulatedThread(skip_time=False)
    data = {"resetsAt": (thread.now + timedelta(days=3)).isoformat()}
    fail = Say(calls=call("fail", code=-32003, message=CLAUDE, data=data).calls, usage=False)
    model = scripted(fail, "Back.")
    async with thread.worker(GoalPlugin(acp_agent(model, tmp_path))):
        await thread.set_goal("Ship it", cost_budget=5, max_turns=1)
        assert (await thread.advance(3 * DAY - 120)).goal.phase == "waiting"
        assert len(model.requests) == 1
        state = await thread.advance(121)
    assert state.turns[0].reply == "Back.", state.goal.halt


@pytest.mark.in_memory
@pytest.mark.parametrize("said", [OPENCODE, "API Error: 429"])
@pytest.mark.parametrize(("work", "runs"), [("true", 6), ("echo >> work", 3)])
async def test_uncounted_runs_that_meet_a_limit_are_excused_but_few_that_worked(
    said, work, runs, thread, serve, tmp_path
):
    (workspace := tmp_path / "workspace").mkdir()
    command = f"echo >> ../runs; {work}; test $(wc -l < ../runs) = 6 || ! echo {said!r}"
    async with serve(CommandAgent(command, workspace)):
        await thread.set_goal("Ship it", cost_budget=5)
        goal = await thread.wait()
    assert goal.phase == "error" and "no cost usage" in goal.halt.detail
    assert (tmp_path / "runs").read_text() == "\n" * runs
