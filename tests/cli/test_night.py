"""A night's work: a list of goals that runs unattended, and the report in the morning."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.agents import DONE
from tests.support.harness import REPO, THREADGOAL, alive, cli, finished, started, until
from tests.support.inbox import Inbox
from tests.support.model_server import Fail, Say, call
from threadgoal.display import words

MODEL = ("--model", "openai-chat:scripted")
LIMIT = call("fail", code=-32603, message="You've hit your limit · resets 5pm (Europe/Vilnius)")


def git(folder, *args):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.test")
    return subprocess.check_output(["git", *identity, *args], cwd=folder, text=True)


def background_processes(folder):
    """The restarting shell first, then its Python."""
    shells, pythons = [], []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = process.cmdline()
            if "threadgoal.cli.start.background" in command and process.cwd() == str(folder):
                (shells if command[0] == "/bin/sh" else pythons).append(process)
    return shells + pythons


@pytest.fixture
def project(tmp_path, server):
    (folder := tmp_path / "project").mkdir()
    (folder / "test_work.py").write_text(
        "import glob\n\n\ndef test_work():\n    assert glob.glob('work-*')\n"
    )
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    yield folder
    for process in background_processes(folder):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def by_objective(scripts):
    """A script for each goal, which plays its steps in order and then repeats the last."""
    left = {objective: list(steps) for objective, steps in scripts.items()}

    def script(request):
        steps = left[re.search("<objective>\n(.*)", request.text)[1]]
        step = steps.pop(0) if len(steps) > 1 else steps[0]
        return step(request) if callable(step) else step

    return script


def writes(name):
    return [call("write_file", path=f"work-{name}", content=name), DONE, "Done."]


async def report(project):
    found = json.loads((await cli("report", "--prefix", "tonight", "--json", cwd=project)).out)
    return {goal["objective"]: goal for goal in found["goals"]}


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_five_goals_run_through_a_night(project, tmp_path, scripted, goals):
    work = [call("work"), DONE, "Done."]
    scripts = {
        "Plain": work,
        "Asks": [call("goal_blocked", reason="Which region?"), "Waiting.", *work],
        "Costly": [Say("GOLD", calls=[("work", {})]), Say("Hm.", delay=60)],
        "Limited": [LIMIT, *work],
        "Killed": [call("work"), Say("slow", delay=60), DONE, "Done."],
    }
    model = scripted(by_objective(scripts), tokens=lambda text: 520_000 if "GOLD" in text else 100)
    agent = [sys.executable, REPO / "tests/support/acp_agent.py", model.url, tmp_path]
    agent += ["afresh", "lists-tools"]
    (programs := tmp_path / "bin").mkdir()
    (programs / "claude-agent-acp").write_text(f"#!/bin/sh\nexec {shlex.join(map(str, agent))}\n")
    (programs / "claude-agent-acp").chmod(0o755)
    env = {"PATH": f"{programs}:{os.environ['PATH']}"}
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    (project / "tonight.md").write_text("# Tonight\n" + "".join(f"- {name}\n" for name in scripts))
    (project / "test_work.py").write_text("# Half an edit, not committed.\n")

    def checkout():
        return git(project, "status", "--porcelain", "--ignored", "-b"), git(project, "diff")

    def asked(objective):
        return [r for r in model.requests if f"<objective>\n{objective}\n" in r.text]

    before = checkout()
    with Inbox() as inbox:
        command = shlex.split(
            'run --each tonight.md --worktree --parallel 2 --acp claude --check "pytest -q" '
            f"--cost-budget 5usd --total-budget 20usd --detach --notify {inbox.url}"
        )
        ran = await cli(*command, cwd=project, env=env)
        assert ran.code == 0 and "uncommitted" in ran.err, ran.err
        prefix = re.search(r"threads under (\S+)", ran.out)[1]
        threads = {row.objective: row.thread_id async for row in goals.threads(prefix=prefix)}

        await until(lambda: len(asked("Killed")) == 2, 120)
        limited = goals.thread(threads["Limited"])
        await until(lambda: is_waiting(limited))
        assert "usage limit" in words.why(await limited.goal()) and len(asked("Limited")) == 1
        background_processes(project)[1].kill()
        await until(lambda: len(inbox.notices) == 4, 60)

        question = next(n["message"] for n in inbox.notices if "blocked" in n["title"])
        answer = question.rpartition("Next: threadgoal ")[2].replace("ANSWER", "eu")
        assert "Which region?" in question and (await cli(*shlex.split(answer))).code == 0
        await limited.resume()
        watched = await cli("watch", "--prefix", prefix)
        await until(lambda: len(inbox.notices) == 6)

    assert watched.code == 3 and "5 goals: 1 budget_limited, 4 complete." in watched.out
    assert Counter(notice["title"] for notice in inbox.notices) == Counter(
        [f"threadgoal: complete: {name}" for name in ("Plain", "Asks", "Limited", "Killed")]
        + ["threadgoal: blocked: Asks", "threadgoal: budget_limited: Costly"]
    )
    found = await report(project)
    costly = found.pop(next(iter(found)))
    assert costly["next"] == f"threadgoal amend --thread {threads['Costly']} --cost-budget +1usd"
    for name, goal in found.items():
        branch = f"threadgoal/{threads[name]}"
        assert (goal["why"], goal["branch"]) == ("Verified by check.", branch)
        changed = git(project, "diff", "--name-only", f"HEAD...{branch}").split()
        assert len(changed) == 1 and changed == [file["name"] for file in goal["files"]]
        assert goal["next"] == f"threadgoal merge --thread {threads[name]}"
    (budget,) = await goals.budgets(prefix)
    # The costly goal's agent may send a second request before it is stopped, and never reports it.
    reported = model.bill - sum(request.billed for request in asked("Costly")[1:])
    assert (budget.cost_budget, budget.cost_used) == (20, pytest.approx(reported * 1e-5, abs=0.1))
    assert checkout() == before

    # With nothing left to do, the background process ends.
    pids = [process.pid for process in background_processes(project)]
    await goals.thread(threads["Costly"]).clear()
    await until(lambda: pids and not any(map(alive, pids)))


async def is_waiting(thread):
    return (await thread.goal()).wake_at


async def test_goals_in_order_build_on_each_other_and_wait_behind_one_that_asks(project, scripted):
    asks = [call("goal_blocked", reason="Which?"), "Waiting."]
    model = scripted(by_objective({"One": asks + writes("one"), "Two": writes("two")}))
    (project / "tonight.md").write_text("1. One\n2. Two\n")
    options = {"cwd": project, "env": model.env}
    command = ("run", "--each", "tonight.md", "--in-order", "--worktree", *MODEL)
    ran = await cli(*command, "--on-stop", "cat >>../stops", **options)
    assert ran.code == 4 and "Which?" in ran.out and len(model.requests) == 2, ran.err

    ran = await cli(*shlex.split(re.search(r"threadgoal (say .*)", ran.out)[1]), env=model.env)
    assert ran.code == 0, ran.err
    branch = re.findall(r"Branch +(\S+two\S+)", (await cli("status", **options)).out)[0]
    assert git(project, "diff", "--name-only", f"HEAD...{branch}") == "work-one\nwork-two\n"
    stops = map(json.loads, (project.parent / "stops").read_text().splitlines())
    assert [stop["reason"] for stop in stops] == ["blocked", "complete", "complete"]


async def test_a_killed_list_is_picked_up_and_follows_its_file(project, scripted, goals):
    scripts = {name: writes(name) for name in ("Dropped", "Added")}
    model = scripted(by_objective(scripts | {"Cut": [Say("slow", delay=60), *writes("cut")]}))
    (project / "list.md").write_text("- Cut\n- Dropped\n")
    options = {"cwd": project, "env": model.env}
    command = ("run", "--each", "list.md", "--thread", goals.task_queue)
    async with started(THREADGOAL, *command, *MODEL, "--token-budget", "90k", **options) as first:
        await until(lambda: model.requests)
        amended = await cli("amend", "--prefix", goals.task_queue, "--token-budget", "+10k")
        assert amended.code == 0 and "It is queued" in amended.out
        first.send_signal(signal.SIGKILL)
        await finished(first)
    (project / "list.md").write_text("- Cut\n- [x] Dropped\n- Added\n")
    ran = await cli(*command, "--token-budget", "90k", **options)
    assert ran.code == 0 and "no longer on the list" in ran.err, ran.err
    assert sorted(file.name for file in project.glob("work-*")) == ["work-Added", "work-cut"]
    rows = [row async for row in goals.threads(prefix=goals.task_queue) if row.phase]
    budgets = {r.objective: (await goals.thread(r.thread_id).goal()).token_budget for r in rows}
    assert budgets == {"Cut": 100_000, "Added": 90_000}


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_detached_goal_goes_on_with_a_higher_budget_and_another_key(project, scripted):
    model = scripted(Fail(401), *writes("a"))
    options = {"cwd": project, "env": model.env}
    with Inbox(failures=1) as inbox:
        away = ("--detach", "--notify", inbox.url, "--on-stop", "exit 7")
        assert (await cli("run", "a", *MODEL, "--token-budget", "100", *away, **options)).code == 0
        step = (await until(lambda: inbox.notices))[0]["message"].rpartition("threadgoal ")[2]
        assert (await cli(*shlex.split(step))).code == 0
        assert (await cli("watch", **options)).code == 4
        await until(lambda: len(inbox.notices) == 2)
        assert (await cli("run", cwd=project, env=model.env | {"OPENAI_API_KEY": "new"})).code == 0
        await until(lambda: not background_processes(project))
    assert [notice["title"].split(": ")[1] for notice in inbox.notices] == [
        "budget_limited",
        "error",
        "complete",
    ]
    assert model.requests[-1].headers["authorization"] == "Bearer new"


async def test_a_list_keeps_its_options_through_ctrl_c_and_for_the_next_night(project, scripted):
    scripts = {"One": [Say("slow", delay=60), *writes("one")], "Two": [DONE, "Done."]}
    model = scripted(by_objective(scripts))
    (project / "tonight.md").write_text("- One\n  check: ls work-one\n")
    command, options = ("run", "--each", "tonight.md"), {"cwd": project, "env": model.env}
    first = (*MODEL, "--worktree", "--check", "true")
    async with started(THREADGOAL, *command, *first, **options) as running:
        await until(lambda: model.requests)
        running.send_signal(signal.SIGINT)
        cut = await finished(running)
    assert cut.code == 130 and "1 paused" in cut.out and "uncommitted" not in cut.err, cut.err
    assert (await cli(*command, **options)).code == 0
    assert "<check>\nls work-one" in model.requests[0].text

    (project / "tonight.md").write_text("- Two\n")
    needy, complete = (await cli(*command, **options)).out.split("Needs you")[1].split("Complete")
    assert "Not verified: no file changed" in needy and "Branch " in needy
    assert "Verified by check" in complete and "threadgoal merge --prefix tonight-" in complete


async def test_an_item_has_the_shared_context_and_terms_of_its_own(project, scripted, goals):
    asks = [call("goal_blocked", reason="Which?"), "Waiting."]
    model = scripted(by_objective({"One": asks, "Two": asks}))
    text = "Use tabs.\n\n- One\n  token budget: 70k\n  criterion: Short\n- Two\n"
    command = ("run", "--each", "list.md", "--thread", goals.task_queue, *MODEL)

    async def run_with(text, *options):
        (project / "list.md").write_text(text)
        ran = await cli(*command, *options, cwd=project, env=model.env)
        assert ran.code == 4, ran.err
        rows = [row async for row in goals.threads(prefix=goals.task_queue)]
        found = {row.objective: await goals.thread(row.thread_id).goal() for row in rows}
        return {k: (g.objective[-5:], g.token_budget, g.criteria) for k, g in found.items()}

    assert await run_with(text, "--token-budget", "90k", "--criterion", "Neat") == {
        "One": ("tabs.", 70_000, ["Neat", "Short"]),
        "Two": ("tabs.", 90_000, ["Neat"]),
    }
    assert all("Use tabs." in request.text for request in model.requests)
    edited = text.replace("tabs", "dots").replace("  criterion: Short\n", "")
    assert await run_with(edited, "--token-budget", "80k") == {
        "One": ("dots.", 70_000, ["Neat"]),
        "Two": ("dots.", 80_000, ["Neat"]),
    }
