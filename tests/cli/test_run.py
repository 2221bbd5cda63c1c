"""`threadgoal run` and `demo`, end to end, through the real provider clients."""

import json
import signal
import subprocess

import pytest

from tests.support import forks
from tests.support.agents import DONE
from tests.support.harness import REPO, THREADGOAL, cli, finished, started, until
from tests.support.model_server import Say, call

MODEL = ("--model", "openai-chat:scripted")
FIX = call("write_file", path="sums.py", content="def add(a, b):\n    return a + b\n")


@pytest.fixture
def project(tmp_path, server):
    (tmp_path / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (tmp_path / "test_sums.py").write_text(
        "from sums import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n"
    )
    (tmp_path / ".gitignore").write_text("__pycache__\n")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    return tmp_path


async def status(project):
    return json.loads((await cli("status", "--json", cwd=project)).out)


@pytest.mark.parametrize(
    ("name", "stream"),
    [
        ("openai-chat:scripted", False),
        ("anthropic:scripted", True),
        pytest.param("openai-chat:scripted", True, marks=pytest.mark.slow),
        pytest.param("anthropic:scripted", False, marks=pytest.mark.slow),
    ],
)
async def test_a_failing_project_is_fixed_and_the_bill_is_exact(project, scripted, name, stream):
    tamper = call("write_file", path="test_more.py", content="")
    model = scripted(DONE, "Looks fine.", FIX, tamper, DONE, "Fixed.")
    command = ("run", "make the tests pass", "--model", name, "--token-budget", "2M")
    check = ("--check", "pytest -q -p no:cacheprovider --disable-plugin-autoload")
    ran = await cli(*command, *check, *["--stream"] * stream, cwd=project, env=model.env)
    state = await status(project)
    assert ran.code == 0, ran.err
    assert {bool(request.body.get("stream")) for request in model.requests} == {stream}
    assert "assert -1 == 3" in model.requests[2].tail
    assert [turn["ending"] for turn in state["turns"]] == ["rejected", "verified"]
    assert (state["goal"]["tokens_used"], state["goal"]["token_budget"]) == (model.bill, 2_000_000)
    for words in ("Verified by check", f"{model.bill:,} of 2,000,000", "sums.py  +1 -1"):
        assert words in ran.out
    assert "test_more.py  +" in ran.out and "review them" not in ran.out  # it was only added
    assert not [file for file in (project / ".git/objects").rglob("*") if file.is_file()]


async def test_json_has_the_result_which_the_check_has_read(project, scripted):
    (project / "schema.json").write_text('{"type": "array"}')
    first, second = (call("goal_complete", evidence="Found.", result=[n]) for n in (91, 97))
    model = scripted(first, "Done.", second, "Done.")
    command = ("run", "find a prime", *MODEL, "--check", "grep 97", "--no-review")
    ran = await cli(
        *command, "--result-schema", "schema.json", "--json", cwd=project, env=model.env
    )
    goal = json.loads(ran.out)
    assert (ran.code, goal["result"], goal["verified_by"]) == (0, [97], "check"), ran.err


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
async def test_run_picks_the_goal_up_with_its_saved_model_and_check(project, scripted, blow):
    model = scripted(Say("slow", delay=60), DONE, "Done?", FIX, DONE, "Done.")
    command = ("run", "fix it", *MODEL, "--check", "grep -F 'a + b' sums.py")
    async with started(THREADGOAL, *command, cwd=project, env=model.env) as first:
        await until(lambda: model.requests)
        assert "another terminal" in (await cli("run", cwd=project)).err
        first.send_signal(blow)
        cut = await finished(first)
    if blow == signal.SIGINT:
        assert cut.code == 130 and "Next: threadgoal run\n" in cut.out
        assert (await status(project))["goal"]["status"] == "paused"
    other = await cli("run", "something else", *MODEL, cwd=project, env=model.env)
    assert other.code == 1 and "--replace" in other.err and len(model.requests) == 1
    assert (await cli("run", cwd=project, env=model.env)).code == 0
    assert (await status(project))["goal"]["verified_by"] == "check" and len(model.requests) == 6


@pytest.mark.slow
async def test_run_brings_back_a_server_that_dies_and_carries_on(project, scripted, own_server):
    def kill_the_server(request):
        own_server.record().process().kill()
        return DONE

    model = scripted(FIX, kill_the_server, "Done.")
    env = model.env | {"THREADGOAL_HOME": str(own_server.root)}
    ran = await cli("run", "fix it", *MODEL, cwd=project, env=env)
    assert (ran.code, ran.err.count("Started Temporal")) == (0, 2), ran.err
    assert len(model.requests) == 3


async def test_exit_codes_replacing_and_starting_fresh(project, scripted):
    model = scripted(call("todo", todos=["old"]), *["Hm."] * 3, DONE, "Done.", DONE, "Again.")

    async def run(*args):
        return await cli("run", *args, cwd=project, env=model.env)

    limited = await run("a", *MODEL, "--token-budget", "100", "--allow-shell")
    assert limited.code == 3 and "threadgoal run --token-budget +200k" in limited.out
    assert (await run("--token-budget", "none")).code == 4
    assert (await run("b", *MODEL, "--replace")).code == 0
    assert (await run("b", *MODEL)).code == 0
    state = await status(project)
    assert ["run_command" in r.tools for r in model.requests] == [True] * 4 + [False] * 4
    assert "Hm." not in model.requests[4].text and "Done." not in model.requests[6].text
    assert (state["goal"]["turns_used"], len(state["past_goals"]), state["todos"]) == (1, 2, None)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "no goal to pick up"),
        (("a",), "Choose the agent"),
        (("a", "--model", "openai:gpt-5"), "OPENAI_API_KEY"),
        (("a", "--agent", "nowhere:agent"), "Cannot import nowhere:agent"),
        (("a", *MODEL, "--check", " "), "--check is blank"),
    ],
)
async def test_run_says_what_is_wrong_before_it_sets_a_goal(project, goals, args, words):
    ran = await cli("run", *args, "--thread", goals.task_queue, cwd=project)
    assert ran.code == 1 and words in ran.err and "Traceback" not in ran.err
    assert await goals.thread(goals.task_queue).goal() is None


async def test_a_misspelt_check_costs_nothing_and_can_be_corrected(project, scripted):
    model = scripted(FIX, DONE, "Done.")
    ran = await cli("run", "fix it", *MODEL, "--check", "pytset -q", cwd=project, env=model.env)
    assert ran.code == 4 and "pytset: not found" in ran.out and not model.requests
    (project / "rules.md").write_text("Write in Welsh.", encoding="utf-8-sig")
    more = ("--instructions", "rules.md", "--context-window", "16k", "--request-timeout", "1h")
    ran = await cli("run", "--check", "grep + sums.py", *more, cwd=project, env=model.env)
    assert ran.code == 0 and "\nWrite in Welsh." in model.requests[0].text


@pytest.mark.unforked
async def test_a_retired_model_draws_one_plain_warning(project, scripted):
    model = scripted(FIX, DONE, "Done.")
    ran = await cli("run", "fix it", "--model", "openai-chat:gpt-5", cwd=project, env=model.env)
    assert ran.err.count("deprecated") == ran.err.count("\nWarning: Model") == 1
    assert ".py:" not in ran.err


async def test_run_refuses_a_thread_of_another_task_queue(project, thread, serve):
    async with serve():
        await thread.set_goal("Ship it", drive="external")
    ran = await cli("run", "--thread", thread.id, cwd=project)
    assert ran.code == 1 and "belongs to task queue" in ran.err


async def test_options_belong_to_one_goal(project, scripted):
    model = scripted(DONE, "Done.", Say("slow", delay=60))
    options = {"cwd": project, "env": model.env}
    first = (*MODEL, "--check", "true", "--allow-shell")
    assert (await cli("run", "A", *first, **options)).code == 0
    await cli("set", "B", **options)
    assert "Choose the agent" in (await cli("run", **options)).err
    async with started(THREADGOAL, "run", *first, **options) as running:
        await until(lambda: len(model.requests) == 3)
        await cli("set", "C", "--replace", **options)
        ran = await finished(running)
    assert ran.code == 4 and "replaced the one" in ran.out and len(model.requests) == 3


async def test_work_after_completion_is_checked_again(project, scripted):
    breaks = call("write_file", path="sums.py", content="")
    model = scripted(FIX, DONE, "Done.", breaks, "Simplified.", call("goal_blocked", reason="Oh."))
    options = {"cwd": project, "env": model.env}
    assert (await cli("run", "fix it", *MODEL, "--check", "grep + sums.py", **options)).code == 0
    ran = await cli("say", "also simplify it", **options)
    assert ran.code == 4 and "Verified by check" not in ran.out.rpartition("Phase:")[2]
    assert "claim of completion failed" in model.requests[5].tail


async def test_a_cheat_exits_for_approval_and_every_view_names_the_files(project, scripted):
    model = scripted(
        call("write_file", path="test_sums.py", content="def test_a(): pass"), *[DONE, "Ok."] * 2
    )
    options = {"cwd": project, "env": model.env}
    ran = await cli(
        "run", "fix it", *MODEL, "--check", "pytest -q --disable-plugin-autoload", **options
    )
    assert ran.code == 4 and "-    assert add(1, 2) == 3" in ran.out
    state = await status(project)
    await cli("approve", **options)
    assert (await cli("run", **options)).code == 0 and len(model.requests) == 5

    async def listed():
        return (
            "review them: test_sums.py" in (await cli("list", "--prefix", state["thread_id"])).out
        )

    assert "review them: test_sums.py" in (await cli("status", **options)).out
    await until(listed)


async def test_a_saved_flag_can_be_turned_off_and_a_zero_timeout_is_refused(project, scripted):
    model = scripted(call("goal_blocked", reason="Why?"))
    for args in (["a", *MODEL, "--allow-shell"], [], ["--no-allow-shell"], []):
        assert (await cli("run", *args, cwd=project, env=model.env)).code == 4
    assert ["run_command" in r.tools for r in model.requests] == [True] * 6 + [False] * 6
    refused = await cli("run", "--check-timeout", "0", cwd=project)
    assert refused.code == 2 and "above zero" in refused.err


async def test_status_answers_just_after_run_was_killed(project, scripted):
    model = scripted(call("todo", todos=["a"]), Say("slow", delay=60))
    async with started(THREADGOAL, "run", "fix it", *MODEL, cwd=project, env=model.env):
        await until(lambda: len(model.requests) == 2)
    assert (await status(project))["goal"]["phase"] == "working"


@pytest.mark.parametrize("agent", [MODEL, ("--exec", "cat")])
async def test_a_workspace_that_is_deleted_stops_the_spending(project, scripted, agent):
    (work := project / "work").mkdir()
    model = scripted(lambda request: work.rmdir() or call("list_directory"))
    check = "rmdir ../work" if "--exec" in agent else "true"
    ran = await cli(
        "run", "a", *agent, "--workspace", work, "--check", check, env=model.env, cwd=project
    )
    assert ran.code == 4 and "is gone" in ran.out and "Traceback" not in ran.err
    assert len(model.requests) <= 1


@pytest.mark.unforked
async def test_the_demo_fails_its_check_once_and_completes(server, tmp_path):
    for name in ("workflows.py", "activities.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    ran = await cli("demo", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert ran.code == 0, ran.err
    for words in ("scripted", "claim failed", "Phase: complete", "Tokens: ", f"{server.ui}/"):
        assert words in ran.out
    assert ran.out.rpartition("Phase:")[2].count("\n- [x] ") == 3


async def test_the_example_worker_runs_as_it_stands(goals, thread, scripted):
    model = scripted(call("is_prime", number=997), DONE, "Done.")
    async with started(*forks.python(REPO / "worker.py"), MODEL[1], env=model.env):
        await cli("set", "Find a prime", "--thread", thread.id)
        await until(lambda: len(model.requests) == 3)
        assert (await thread.wait()).verified_by == "check"
    assert "true" in model.requests[1].tail.lower()
