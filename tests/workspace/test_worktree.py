"""A goal on its own branch leaves the user's checkout alone, and is checked on its own code."""

import asyncio
import os
import shutil
import venv

import pytest

from threadgoal import GoalError, GoalPlugin, TurnResult, command_check
from threadgoal.workspace import removal, undo
from threadgoal.workspace.git import git
from threadgoal.workspace.history import History
from threadgoal.workspace.workspace import Workspace
from threadgoal.workspace.worktree import Worktree, commits, making

from .repositories import commit, created, folder_of, planned, thread_in, write

# As setuptools writes it, in short.
FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {{'calc': '{0}/calc'}}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
"""


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in found if not {".git", "__pycache__"} & set(p.parts)}


async def test_each_turn_that_changes_something_is_a_commit_and_so_is_an_undo(repo):
    write(repo, {"a": "mine\n", ".git/hooks/reference-transaction": "#!/bin/sh\nexit 1"})
    (repo / ".git/hooks/reference-transaction").chmod(0o755)
    before = contents(repo), (repo / ".git/index").read_bytes()
    thread = thread_in(worktree := created("t", repo))
    noise = dict.fromkeys(["x.log", ".env", "__pycache__/a.pyc", "env/pyvenv.cfg"], "")
    turns = [{"a": "2\n"} | noise, {}, {"b/c": "new\n", "a": None}]

    async def agent(turn):
        write(worktree.root, turns[turn.number - 1])
        return TurnResult(made_progress=turn.number < 3)

    assert making.has_uncommitted(repo) and not worktree.has_work_to_merge()
    async with thread.worker(GoalPlugin(agent, workspace=Workspace.of(worktree))):
        await thread.set_goal("Count")
        await thread.wait()
    assert git(repo, "log", "--format=%s", "main..threadgoal/t") == "Count (turn 3)\nCount (turn 1)"
    assert git(repo, "ls-tree", "-r", "--name-only", "threadgoal/t") == ".gitignore\nb/c"
    undo.carry_out(history := History.stored(worktree.folder), undo.plan(history, "1"))
    history.workspace.commit("Undo")
    assert git(repo, "show", "threadgoal/t:a") == "2"
    assert (contents(repo), (repo / ".git/index").read_bytes()) == before
    assert worktree.has_work_to_merge()


def test_an_agent_may_commit_switch_and_stage_by_itself(repo):
    root = (worktree := created("t", repo)).root
    git(root, "switch", "-q", "-c", "its-own")
    commit(root, {"b": ""})
    write(root, {"c": "", ".env": "KEY=1", "inner/d": ""})
    git(root, "add", ".env")
    git(root / "inner", "init", "-q")
    commits.commit(worktree, "Turn 1")
    assert git(repo, "diff", "--name-only", "main", worktree.branch) == "b\nc\ninner/d"
    assert git(root, "branch", "--show-current") == worktree.branch


def test_a_plan_is_refused_with_its_cause(repo, tmp_path):
    git(repo, "branch", "threadgoal/taken")
    git(tmp_path, "init", "-q", "empty")
    causes = {tmp_path: "is in none", tmp_path / "empty": "no commit", repo: "not this thread's"}
    for source, cause in causes.items():
        with pytest.raises(GoalError, match=cause):
            planned("taken", source)
    assert Worktree.of(folder_of("taken")) is None and not folder_of("taken").exists()


def test_any_thread_id_gets_a_branch_of_its_own(repo):
    names = ["night", "night/1", "Night", "a b..c.lock", "-x/.y", "é" * 200, "?"]
    plans = [planned(name, repo) for name in names]
    assert git(repo, "branch", "--list", "threadgoal/*") == ""
    for worktree in plans:
        making.create(worktree)
    assert len({each.branch.lower() for each in plans if each.tip()}) == len(names)
    assert plans[0].branch == "threadgoal/night"


def test_goals_in_order_start_from_the_result_before(repo):
    commit(repo, {"sub/b": ""})
    first = planned("1", repo / "sub")
    skipped = planned("2", repo / "sub", first.branch)
    third = planned("3", repo / "sub", skipped.branch)
    commit(repo, {"sub/later": ""})
    making.create(first)
    write(first.root / "sub", {"c": ""})
    commits.commit(first, "Turn 1")
    making.create(third)
    assert sorted(os.listdir(third.root / "sub")) == ["b", "c"]


async def test_the_next_goal_starts_afresh_only_once_the_last_is_merged(repo):
    write((first := created("t", repo)).root, {"b": ""})
    await removal.make_way_for_next_goal(first)
    assert (created("t", repo).root / "b").exists()
    git(repo, "merge", first.branch)
    commit(repo, {"c": ""})
    await removal.make_way_for_next_goal(first)
    assert (created("t", repo).root / "c").exists()


def test_creating_again_mends_what_is_missing_and_keeps_work(repo):
    write((worktree := created("t", repo)).root, {"b": ""})
    commits.commit(worktree, "Turn 1")
    write(worktree.root, {"uncommitted": ""})
    assert (created("t", repo).root / "uncommitted").exists()
    shutil.rmtree(worktree.root)
    assert (created("t", repo).root / "b").exists()
    worktree.ready = False  # as a kill in the middle of the checkout leaves it
    worktree.save()
    write(worktree.root, {"b": None, ".git": ""})
    assert (created("t", repo).root / "b").exists()


async def test_deleting_keeps_only_a_branch_with_unmerged_work(repo):
    for name in ("idle", "merged", "unmerged"):
        write(created(name, repo).root, {} if name == "idle" else {name: ""})
    commits.commit(Worktree.of(folder_of("merged")), "Turn 1")
    git(repo, "merge", Worktree.of(folder_of("merged")).branch)
    for name in ("idle", "merged", "unmerged"):
        await removal.remove_thread(folder_of(name), lambda: asyncio.sleep(0))
        assert not folder_of(name).exists()
    assert git(repo, "branch", "--format=%(refname:short)") == "main\nthreadgoal/unmerged"
    assert git(repo, "diff", "--name-only", "main...threadgoal/unmerged") == "unmerged"
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@pytest.mark.parametrize(
    ("use", "style"),
    [
        *((use, "pth") for use in ("relative", "linked", "elsewhere", "indirectly")),
        *((use, "finder") for use in ("activated", "by path", "indirectly")),
    ],
)
async def test_an_editable_install_leads_to_the_worktree(repo, monkeypatch, box, use, style):
    code = repo / "src" if style == "pth" else repo
    commit(repo, {code / "calc/__init__.py": "WHOSE = 'checkout'"})
    env = repo / ".venv" if use in ("relative", "activated") else repo.parent / "env"
    venv.create(env, symlinks=True)
    site = next(env.glob("lib/*/site-packages"))
    finder = {"calc.pth": "import __editable___calc", "__editable___calc.py": FINDER.format(code)}
    write(site, {"runner.py": "import calc; print(calc.WHOSE)"})
    write(site, {"calc.pth": f"{code}\n"} if style == "pth" else finder)
    write(env, {"bin/runner": f"#!{env}/bin/python\nimport runner"})
    (env / "bin/runner").chmod(0o755)
    if use == "linked":
        (repo / ".venv").symlink_to(env)
    if use in ("activated", "elsewhere"):
        monkeypatch.setenv("PATH", str(env / "bin"), prepend=os.pathsep)
    before, root = contents(repo) | contents(env), (worktree := created("t", repo)).root
    write(root, {code.relative_to(repo) / "calc/__init__.py": "WHOSE = 'worktree'"})
    command = {
        "relative": "PYTHONPATH= .venv/bin/runner",
        "linked": "PYTHONPATH= .venv/bin/runner",
        "by path": f"PYTHONPATH= {env}/bin/runner",
        "indirectly": f"at={env} && $at/bin/runner",  # as Conda and Poetry find theirs
    }.get(use, "PYTHONPATH= runner")
    result = await command_check(command, Workspace.of(worktree), sandbox=box).run()
    assert result.output.splitlines()[1:] == ["worktree", "Exit code 0."]
    assert contents(repo) | contents(env) == before and not git(root, "status", "-s", ".venv")


async def test_node_packages_and_workspace_links_lead_to_the_worktree(repo, box):
    if not shutil.which("node"):
        pytest.skip("node is not installed.")
    commit(repo, {"packages/calc/index.js": "module.exports = 'checkout'"})
    write(repo, {"node_modules/runner/index.js": "console.log(require('@my/a'), require('b'))"})
    (repo / "node_modules/@my").mkdir()
    (repo / "node_modules/@my/a").symlink_to("../../packages/calc")
    (repo / "node_modules/b").symlink_to(repo / "packages/calc")
    before, root = contents(repo), (worktree := created("t", repo)).root
    write(root, {"packages/calc/index.js": "module.exports = 'worktree'"})
    command = "node node_modules/runner && echo > node_modules/runner/index.js"
    result = await command_check(command, Workspace.of(worktree), sandbox=box).run()
    assert result.passed and "worktree worktree" in result.output and contents(repo) == before


async def test_the_sandbox_shows_git_but_neither_the_checkout_nor_the_data(repo, sandbox):
    commit(repo, {"sub/b": ""})
    git(repo, "config", "remote.origin.url", "https://me:hunter2@example.test/x")
    write(repo, {".env": "hunter2"})
    worktree = created("t", repo / "sub")
    hidden = f"{repo}/.env {repo}/.git/config '{folder_of('t')}/worktree.json'"
    write(worktree.root / "sub", {"look.sh": f"cat {hidden}; git log --format=%s -1; cat ../a"})
    output = (
        await command_check("sh look.sh", Workspace.of(worktree), sandbox=sandbox).run()
    ).output
    assert "By hand\n1\n" in output and "hunter2" not in output and "threadgoal/t" not in output
