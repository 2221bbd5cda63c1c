"""What earlier releases left in the data folder opens. They are run from Git's history."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.harness import REPO, cli, run
from tests.workspace.repositories import new_repository, write
from threadgoal.workspace.git import git

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

RELEASES = {"0.1.0": "e985c72", "0.2.0": "a8ecaf8"}
CHECK = ("--check", "sh tests/check.sh")


def agent(folder, script, *tool):
    """The scripted agent is a file outside the project, so that a test can give it a next step."""
    call = f"threadgoal tool {tool[0]} {shlex.quote(json.dumps(tool[1]))}"
    (file := folder.with_name("agent.sh")).write_text(f"{script}\n{call}\n")
    return "--exec", f"sh {file}"


def stops(folder, script):
    return agent(folder, script, "goal_blocked", {"reason": "That is all for today."})


def claims(folder, script):
    return agent(folder, script, "goal_complete", {"evidence": "It is fixed."})


@pytest.fixture
def project(tmp_path):
    files = {"a": "1\n", "tests/check.sh": "grep fixed a", ".gitignore": "*.db\nnode_modules\n"}
    new_repository(folder := tmp_path / "project", files)
    write(folder, {"my.db": "mine", "node_modules/x": "", ".cache/y": ""})
    new_repository(folder / "inner", {"b": ""})
    return folder


@pytest.fixture
def now(own_server, project):
    return lambda *args: cli(*args, cwd=project, env={"THREADGOAL_HOME": str(own_server.root)})


@pytest.fixture
def then(own_server, project, tmp_path):
    async def then(release, *args):
        if not (code := tmp_path / release).exists():
            if not git(REPO, "cat-file", "-t", RELEASES[release], check=False):
                pytest.skip("This copy of the project has no history.")
            code.mkdir()
            unpack = f"git -C {REPO} archive {RELEASES[release]} | tar x"
            subprocess.run(f"{unpack}; mv workflows activities threadgoal", shell=True, cwd=code)
        env = {"THREADGOAL_HOME": str(own_server.root), "PYTHONPATH": str(code)}
        return await run(sys.executable, "-m", "threadgoal", *args, cwd=project, env=env)

    return then


async def test_a_goal_of_the_first_release_keeps_its_options_and_its_start(then, now, project):
    ran = await then("0.1.0", "run", "Fix a", *stops(project, "echo true >tests/check.sh"), *CHECK)
    assert ran.code == 4, ran.err
    claims(project, "true")
    ran = await now("run")
    assert ran.code == 4 and "approval" in ran.out and "-grep fixed a" in ran.out, ran.err
    assert (await now("undo", "--yes")).code == 0
    assert (project / "tests/check.sh").read_text() == "grep fixed a"
    assert (project / "inner/b").exists()


async def test_options_of_the_first_release_reach_no_later_goal(then, now, project):
    await then("0.1.0", "run", "Fix a", *stops(project, "true"), *CHECK)
    assert (await now("set", "Another", "--replace")).code == 0
    assert "Choose the agent" in (await now("run")).err


async def test_snapshots_and_undos_of_the_second_release_carry_on(then, now, project):
    ran = await then("0.2.0", "run", "Fix a", *stops(project, "echo 2 >a; echo 1 >new"), *CHECK)
    assert ran.code == 4, ran.err
    write(project, {"a": "2\nmy line\n"})
    assert (await then("0.2.0", "undo", "--yes")).code == 0
    assert (await now("undo", "--to", "before-undo-1", "--yes")).code == 0
    assert (project / "a").read_text() == "2\nmy line\n"
    claims(project, "echo fixed >a; rm my.db")
    ran = await now("run")
    assert ran.code == 0 and "2 files changed" in ran.out, ran.err
    assert "1 ignored file changed:\n  my.db\nHistory" in ran.out
    assert (await now("undo", "--yes")).code == 0
    assert [(project / name).read_text() for name in ("a", "my.db")] == ["1\n", "mine"]
    assert git(project / "inner", "log", "--format=%s") == "By hand"


async def test_a_worktree_of_the_second_release_carries_on(then, now, project, own_server):
    options = ("--worktree", "--thread", "t", "--check", "grep fixed a && test -e my.db")
    ran = await then("0.2.0", "run", "Fix a", *stops(project, "echo 1 >first"), *options)
    assert ran.code == 4, ran.err
    (goal,) = json.loads((await now("report", "--json")).out)["goals"]
    assert goal["files"] == [{"name": "first", "added": 1, "removed": 0}]
    claims(project, "echo fixed >a")
    ran = await now("run", "--thread", "t")
    assert ran.code == 0 and "ignored file" not in ran.out, ran.err
    assert (await now("delete", "t", "--yes")).code == 0
    assert git(project, "diff", "--name-only", "main", "threadgoal/t") == "a\nfirst"
    assert not os.listdir(own_server.root / "runs")


async def test_a_list_that_the_second_release_left_half_done_carries_on(then, now, project):
    write(project, {"list.md": "- One\n- Two\n- Three\n"})
    work = 'n=$(grep -A1 "<objective>" | tail -1); touch $n'
    options = ("--each", "list.md", "--thread", "l", "--in-order", "--worktree")
    ran = await then("0.2.0", "run", *options, *stops(project, work))
    assert ran.code == 4, ran.err
    claims(project, work)
    assert (await now("resume", "--prefix", "l/", "--phase", "blocked")).code == 0
    ran = await now("run", "--thread", "l/")
    assert ran.code == 0, ran.err
    last = re.search(r"threadgoal/l/three-\w+", ran.out)[0]
    assert git(project, "diff", "--name-only", "main", last) == "One\nThree\nTwo"
