"""Repeated checks, the review and the score, from the terminal."""

import json

import pytest

from tests.support.agents import DONE
from tests.support.harness import cli
from tests.support.model_server import call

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
