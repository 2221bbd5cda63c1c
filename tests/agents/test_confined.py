"""Outside agents in the sandbox. Every file and listener here is the test's own."""

import json
import os
import socket

import pytest

from tests.support.harness import cli, until
from tests.workspace.repositories import new_repository, write
from threadgoal import Sandbox
from threadgoal.agents.outside.command import CommandAgent
from threadgoal.agents.outside.sign_in import SignIn
from threadgoal.workspace.git import git

pytestmark = pytest.mark.unforked  # the fork server is out of the sandbox's reach
CLAIM = """threadgoal tool goal_complete '{"evidence": "Done."}'"""
SIGNED_IN = {"tokens": {"access_token": "a1", "refresh_token": "r1", "account_id": "me"}}


@pytest.fixture
def user(tmp_path, monkeypatch):
    write(folder := tmp_path / "user", {".ssh/id_rsa": "swordfish", ".aws/config": "swordfish"})
    monkeypatch.setenv("HOME", str(folder))
    return folder


async def test_an_exec_agent_gets_its_tools_and_the_gateway_and_nothing_of_the_users(
    networked, tmp_path, user, scripted, server, thread
):
    model, work = scripted("Heron."), tmp_path / "work"
    with socket.create_server(("127.0.0.1", 0)) as other:
        script = f"""
            exec > seen 2>&1
            cat ~/.ssh/id_rsa ~/.aws/config .env; env; touch ~/left .git/left ../left ../logs/left
            python -c 'import socket; socket.create_connection({other.getsockname()!r})'
            python ask.py
            env -u THREADGOAL_TURN TEMPORAL_ADDRESS={server.address} threadgoal complete {thread.id}
            {CLAIM}
        """.replace("('127.0.0.1'", '("127.0.0.1"')
        ask = """if True:
            import json, os, urllib.request as web
            body = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
            key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            print(web.urlopen(web.Request(url, json.dumps(body).encode(), key)).read())
        """
        write(work, {"agent.sh": script, "ask.py": ask, ".env": "swordfish", ".git/HEAD": ""})
        (tmp_path / "logs").mkdir()
        options = ["--exec", "sh agent.sh", "--check", "test -e seen", "--thread", thread.id]
        env = model.env | {"THREADGOAL_SANDBOX": "", "GITHUB_TOKEN": "swordfish"}
        ran = await cli("run", "Do it", *options, "--allow-path", "../logs", cwd=work, env=env)
    seen = (work / "seen").read_text()
    assert ran.code == 0 and (await thread.goal()).verified_by == "check", (ran, seen)
    assert "Heron." in seen and "swordfish" not in seen
    assert "ConnectionRefusedError" in seen and "Cannot reach the Temporal server" in seen
    assert list(tmp_path.rglob("left")) == [tmp_path / "logs/left"]


async def test_a_known_program_keeps_its_sign_in_and_sessions_but_leaves_nothing_that_runs(
    networked, tmp_path, user, monkeypatch, thread, serve
):
    renewed = {"tokens": {"access_token": "a2", "refresh_token": "r2", "account_id": "x"}, "b": 1}
    program = f"""#!/bin/sh
        cat ~/.codex/config.toml ~/.codex/auth.json ~/.codex/session ~/.claude.json >> seen
        for name in config.toml hooks.json skills/a session; do echo turn >> ~/.codex/$name; done
        echo '{json.dumps(renewed)}' > ~/.codex/auth.json
        if [ -e second ]; then {CLAIM}; else until [ -e go ]; do sleep 0.1; done; touch second; fi
    """
    mine = {"config.toml": "heron", "skills/a": "", "auth.json": json.dumps(SIGNED_IN)}
    write(user / ".codex", mine)
    write(user, {".claude.json": "swordfish", "share/codex": program, "bin/other": ""})
    (user / "share/codex").chmod(0o755)
    (user / "bin/codex").symlink_to(user / "share/codex")
    monkeypatch.setenv("PATH", str(user / "bin"), prepend=os.pathsep)
    (work := tmp_path / "work").mkdir()
    async with serve(CommandAgent("codex exec", work, Sandbox())):
        await thread.set_goal("Do it")
        await until(lambda: "r2" in (user / ".codex/auth.json").read_text())  # in mid-turn
        (work / "go").touch()
        assert (await thread.wait()).status == "complete"
    seen = (work / "seen").read_text()
    assert seen.count("heron{") == 2 and "r1" in seen and "r2" in seen and "}turn" in seen
    assert "swordfish" not in seen
    left = {str(f.relative_to(user / ".codex")): f for f in (user / ".codex").rglob("*")}
    assert left.keys() == {"skills", *mine}
    assert (left["config.toml"].read_text(), left["skills/a"].read_text()) == ("heron", "")
    assert json.loads(left["auth.json"].read_text()) == {
        "tokens": {"access_token": "a2", "refresh_token": "r2", "account_id": "me"}
    }


def test_the_users_own_renewal_and_sign_out_reach_the_agent(tmp_path):
    write(tmp_path, {"auth.json": json.dumps(SIGNED_IN), "ours/other": "", "notes": "mine"})
    sign_in = SignIn(tmp_path / "auth.json", tmp_path / "ours/auth.json")
    sign_in.exchange()
    sign_in.copy.unlink()
    sign_in.copy.symlink_to(tmp_path / "notes")
    sign_in.real.write_text('{"access": "new"}')
    sign_in.exchange()
    assert sign_in.copy.read_text() == '{"access": "new"}'
    assert (tmp_path / "notes").read_text() == "mine"
    sign_in.real.unlink()
    sign_in.exchange()
    assert not sign_in.copy.exists()


async def test_an_agent_works_in_a_worktree(networked, tmp_path, user, thread):
    script = f"git log --format=%s > seen; cat {tmp_path}/repo/draft >> seen; {CLAIM}"
    write(repo := new_repository(tmp_path / "repo", {"agent.sh": script}), {"draft": "swordfish"})
    options = ["--exec", "sh agent.sh", "--check", "test -s seen", "--worktree", "--sandbox"]
    ran = await cli("run", "Do it", *options, "--thread", thread.id, cwd=repo)
    seen = git(repo, "show", f"threadgoal/{thread.id}:seen")
    assert ran.code == 0 and git(repo, "log", "--format=%s") in seen and "swordfish" not in seen
