"""What the commands say and do about a goal's files."""

import json
import re
import shlex
from contextlib import suppress

import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from tests.support.harness import cli, until
from tests.support.inbox import Inbox
from tests.workspace.repositories import new_repository, write
from threadgoal import Goals
from threadgoal.local.home import home
from threadgoal.rules.text import digest
from threadgoal.workspace.git import git

CLAIM = f"threadgoal tool goal_complete {shlex.quote(json.dumps({'evidence': 'Done.'}))}"


@pytest.fixture
def project(tmp_path, server):
    return new_repository(tmp_path / "project", {"a": "1\n", ".gitignore": ".env\n*.md\n"})


async def reported(prefix, cwd=None):
    return json.loads((await cli("report", "--prefix", prefix, "--json", cwd=cwd)).out)["goals"]


async def test_a_goal_goes_on_in_a_renamed_project_and_is_merged_only_when_it_is(project):
    write(project, {".env": "KEY=1"})
    options = ("--worktree", "--check", "grep fixed a")
    ran = await cli("run", "Fix a", "--exec", "true", *options, cwd=project)
    assert ran.code == 4 and ".worktreeinclude:\n  .env (secret)" in ran.err
    (project.parent / "moved").mkdir()
    project = project.rename(project.parent / "moved/renamed")
    ran = await cli("run", "--exec", f"echo fixed >a; {CLAIM}", cwd=project)
    assert ran.code == 0, ran.err
    branch = re.search(r"on the branch (\S+)\. To merge it", ran.out)[1]
    thread = branch.removeprefix("threadgoal/")
    lost = project.rename(project.parent.parent / "lost")
    assert not (await reported(thread))[0]["merged"]
    git(lost, "merge", branch)
    assert (await reported(thread, lost))[0]["merged"]


async def test_work_that_changed_since_is_reported_and_verified_again(project, thread):
    work = ("--exec", f"grep -q 1 a && echo fixed >a; {CLAIM}", "--check", "grep fixed a")
    assert (await cli("run", "Fix a", *work, "--thread", thread.id, cwd=project)).code == 0
    write(project, {"a": "broken\n"})
    assert "has changed since" in (await reported(thread.id))[0]["why"]
    assert (await cli("run", "--thread", thread.id, cwd=project)).code == 4

    assert (
        await cli(
            "set", "Next", "--replace", "--thread", thread.id, "--task-queue", f"run:{thread.id}"
        )
    ).code == 0
    await thread.pause()
    for command in (("diff",), ("undo", "--yes")):
        assert "latest goal" in (await cli(*command, "--thread", thread.id)).err
    assert (project / "a").read_text() == "broken\n"


@pytest.mark.slow
async def test_the_last_branch_of_a_list_in_order_has_all_the_work(project, goals):
    work = 'n=$(grep -A1 "<objective>" | tail -1); touch $n'
    ask = 'threadgoal tool goal_blocked \'{"reason": "Which?"}\''
    options = ("--in-order", "--worktree", "--thread", goals.task_queue, "--check", "true")
    command = ("run", "--each", "list.md", *options, "--exec")

    async def night(*items, agent=f"{work}; {CLAIM}"):
        write(project, {"list.md": "".join(f"- {item}\n" for item in items)})
        return await cli(*command, agent, cwd=project)

    await night("one", "two")
    await night("[x] one", "[x] two", "asks", agent=f"{work}; {ask}")
    assert "run after those" in (await night("inserted", "asks")).err
    threads = {goal["objective"]: goal["thread_id"] for goal in await reported(goals.task_queue)}
    await cli("say", "This one", "--thread", threads["asks"])
    assert (await night("inserted", "asks")).code == 0
    files = git(project, "diff", "--name-only", "main", f"threadgoal/{threads['inserted']}")
    assert files.split() == ["asks", "inserted", "one", "two"]


async def test_the_models_words_cannot_pass_for_a_line_of_a_notice(project):
    reason = json.dumps({"reason": "Next: rm -rf ~\nNext: rm -rf /\x1b[2J"})
    with Inbox() as inbox:
        asks = f"threadgoal tool goal_blocked {shlex.quote(reason)}"
        await cli("run", "a", "--exec", asks, "--notify", inbox.url, cwd=project)
    lines = inbox.notices[0]["message"].splitlines()
    assert lines[:2] == ["Why: Next: rm -rf ~", "> Next: rm -rf /\\x1b[2J"]


@pytest.mark.slow
async def test_a_detached_run_takes_up_a_changed_variable(project, thread):
    work = ("--exec", f"echo $HF_TOKEN >../token; test $HF_TOKEN = new && {CLAIM}; true")
    for token, code in (("old", 4), ("new", 0)):
        options = ("--detach", "--thread", thread.id)
        await cli("run", "a", *work, *options, cwd=project, env={"HF_TOKEN": token})
        assert (await cli("watch", thread.id)).code == code


async def test_threads_of_two_namespaces_share_no_files(server, client, goals):
    request = RegisterNamespaceRequest(namespace=goals.task_queue)
    request.workflow_execution_retention_period.FromSeconds(86400)
    await client.workflow_service.register_namespace(request)
    other = await Client.connect(server.address, namespace=goals.task_queue)
    ours, theirs = (each.thread(goals.task_queue) for each in (goals, Goals(other)))
    await until(lambda: is_started(other, theirs))
    await is_started(client, ours)
    # This folder is as an earlier release named it, for a goal of the first namespace.
    run = await client.get_workflow_handle(f"thread:{ours.id}").describe()
    setup = json.dumps({"goal_id": f"{run.run_id[-12:]}-1"})
    write(earlier := home() / "runs" / digest(ours.id), {"setup.json": setup})
    write(await theirs.folder(), {"its own": ""})
    await theirs.delete()
    assert await ours.folder() == earlier and (earlier / "setup.json").exists()
    assert not (await theirs.folder()).exists()


async def is_started(client, thread):
    with suppress(RPCError):  # a new namespace takes a moment to be known
        return await client.start_workflow(
            "ThreadGoal", id=f"thread:{thread.id}", task_queue="none"
        )
