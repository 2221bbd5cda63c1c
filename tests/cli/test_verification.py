"""Repeated checks, the review and the score, from the terminal."""

import json

import pytest

from tests.support.agents import DONE
from tests.support.harness import cli
from tests.support.model_server import call
from tests.workspace.repositories import git, new_repository

MODEL = ("--model", "openai-chat:scripted")
WRITE = call("write_file", path="a", content="1")
FINE = call("final_result", rulings=[{"met": True, "reason": "It is there."}] * 2)


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    async def run(model, *options):
        monkeypatch.delenv("THREADGOAL_REVIEW")
        ran = await cli("run", "Write a", *MODEL, *options, cwd=tmp_path, env=model.env)
        status = await cli("status", "--json", cwd=tmp_path)
        assert status.out, ran.err
        return ran, json.loads(status.out)["goal"]

    return run


async def test_every_check_must_pass(run, scripted):
    checks = ("--check", "false # never", "--check", "false || true")
    ran, goal = await run(scripted(WRITE, DONE, "Done."), *checks)
    assert ran.code and goal["phase"] == "no_progress" and "Exit code 1" in goal["halt"]["detail"]


async def test_a_check_from_the_environment_is_one_command(run, scripted, monkeypatch):
    monkeypatch.setenv("THREADGOAL_CHECK", "test -s a")
    ran, goal = await run(model := scripted(WRITE, DONE, "Done."), "--no-review")
    assert (ran.code, goal["verified_by"], goal["review"], len(model.requests)) == (
        0,
        "check",
        "",
        3,
    )


async def test_the_change_is_reviewed_by_default(run, scripted):
    checks = ("--check", "test -e a", "--check", "grep 1 a")
    ran, goal = await run(scripted(WRITE, DONE, "Done.", FINE), *checks)
    assert (ran.code, goal["review"]) == (0, "Reviewed, with no objection. It is there.")
    assert goal["review"] in ran.out


async def test_a_score_in_a_worktree_leaves_the_best_files_on_the_branch(
    server, scripted, tmp_path
):
    new_repository(tmp_path, {"a": "9\n"})
    steps = [call("write_file", path="a", content=text) for text in ("5", "7", "3")]
    model = scripted(steps[0], "Try.", steps[1], "Try.", steps[2], "Try.")
    options = ("--minimize", "cat a", "--target", "3", "--worktree", "--no-review")
    ran = await cli("run", "Lower a", *MODEL, *options, cwd=tmp_path, env=model.env)
    assert ran.code == 0 and "Verified by check" in ran.out, ran.out + ran.err
    report = (await cli("report", "--markdown", cwd=tmp_path)).out
    assert "turn 1: 5 (kept), turn 2: 7, turn 3: 3 (kept)" in report
    assert "changed since" not in report and (tmp_path / "a").read_text() == "9\n"
    [branch] = git(tmp_path, "branch", "--format=%(refname)", "--no-merged").split()
    assert git(tmp_path, "show", f"{branch}:a") == "3"
