"""A goal on its own branch leaves the user's checkout alone, and is checked on its own code."""

import os
import shutil
import subprocess
import venv

import pytest

from threadgoal import GoalError, GoalPlugin, TurnResult, command_check
from threadgoal.local.checkout import git
from threadgoal.local.home import erase_thread_folder, thread_path
from threadgoal.testing import SimulatedThread
from threadgoal.workspace import undo
from threadgoal.workspace.history import History
from threadgoal.workspace.worktree import Worktree

from .test_goalposts import write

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


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("THREADGOAL_HOME", str(tmp_path / "Application Support"))
    write(folder := tmp_path / "repo", {".gitignore": "*.log\n.venv\nnode_modules\n", "a": "1\n"})
    git(folder, "init", "-q", "-b", "main")
    commit(folder)
    return folder


def commit(folder, files=()):
    write(folder, dict(files))
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "By hand")


def created(name, source, base="HEAD"):
    (worktree := Worktree.plan(name, source, base)).create()
    return worktree


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in found if not {".git", "__pycache__"} & set(p.parts)}


async def test_each_turn_that_changes_something_is_a_commit_and_so_is_an_undo(repo):
    write(repo, {"a": "mine\n", ".git/hooks/reference-transaction": "#!/bin/sh\nexit 1"})
    (repo / ".git/hooks/reference-transaction").chmod(0o755)
    before = contents(repo), (repo / ".git/index").read_bytes()
    worktree, thread = created("t", repo), SimulatedThread("t")
    noise = dict.fromkeys(["x.log", ".env", "__pycache__/a.pyc", "env/pyvenv.cfg"], "")
    turns = [{"a": "2\n"} | noise, {}, {"b/c": "new\n", "a": None}]

    async def agent(turn):
        write(worktree.workspace, turns[turn.number - 1])
        return TurnResult(made_progress=turn.number < 3)

    assert Worktree.has_uncommitted(repo) and worktree.merge_command() is None
    async with thread.worker(GoalPlugin(agent, workspace=worktree.workspace)):
        await thread.set_goal("Count")
        await thread.wait()
    assert git(repo, "log", "--format=%s", "main..threadgoal/t") == "Count (turn 3)\nCount (turn 1)"
    assert git(repo, "ls-tree", "-r", "--name-only", "threadgoal/t") == ".gitignore\nb/c"
    undo.carry_out(history := History("t"), undo.plan(history, "1"))
    history.close("Undo")
    assert git(repo, "show", "threadgoal/t:a") == "2"
    assert (contents(repo), (repo / ".git/index").read_bytes()) == before
    assert worktree.merge_command() == f"git -C {repo} merge threadgoal/t"


def test_an_agent_may_commit_switch_and_stage_by_itself(repo):
    root = (worktree := created("t", repo)).root
    git(root, "switch", "-q", "-c", "its-own")
    commit(root, {"b": ""})
    write(root, {"c": "", ".env": "KEY=1", "inner/d": ""})
    git(root, "add", ".env")
    git(root / "inner", "init", "-q")
    worktree.commit("Turn 1")
    assert git(repo, "diff", "--name-only", "main", worktree.branch) == "b\nc\ninner/d"
    assert git(root, "branch", "--show-current") == worktree.branch


def test_a_plan_is_refused_with_its_cause(repo, tmp_path):
    git(repo, "branch", "threadgoal/taken")
    git(tmp_path, "init", "-q", "empty")
    causes = {tmp_path: "is in none", tmp_path / "empty": "no commit", repo: "not this thread's"}
    for source, cause in causes.items():
        with pytest.raises(GoalError, match=cause):
            Worktree.plan("taken", source)
    assert Worktree.of("taken") is None and not thread_path("taken").exists()


def test_any_thread_id_gets_a_branch_of_its_own(repo):
    names = ["night", "night/1", "Night", "a b..c.lock", "-x/.y", "é" * 200, "?"]
    planned = [Worktree.plan(name, repo) for name in names]
    assert git(repo, "branch", "--list", "threadgoal/*") == ""
    for worktree in planned:
        worktree.create()
    assert len({each.branch.lower() for each in planned if each.tip()}) == len(names)
    assert planned[0].branch == "threadgoal/night"


def test_goals_in_order_start_from_the_result_before(repo):
    commit(repo, {"sub/b": ""})
    first = Worktree.plan("1", repo / "sub")
    skipped = Worktree.plan("2", repo / "sub", first.branch)
    third = Worktree.plan("3", repo / "sub", skipped.branch)
    commit(repo, {"sub/later": ""})
    first.create()
    write(first.workspace, {"c": ""})
    first.commit("Turn 1")
    third.create()
    assert sorted(os.listdir(third.workspace)) == ["b", "c"]


def test_the_next_goal_starts_afresh_only_once_the_last_is_merged(repo):
    write((first := created("t", repo)).root, {"b": ""})
    first.end_if_merged()
    assert (created("t", repo).root / "b").exists()
    git(repo, "merge", first.branch)
    commit(repo, {"c": ""})
    first.end_if_merged()
    assert (created("t", repo).root / "c").exists()


def test_creating_again_mends_what_is_missing_and_keeps_work(repo):
    write((worktree := created("t", repo)).root, {"b": ""})
    worktree.commit("Turn 1")
    write(worktree.root, {"uncommitted": ""})
    assert (created("t", repo).root / "uncommitted").exists()
    shutil.rmtree(worktree.root)
    assert (created("t", repo).root / "b").exists()
    worktree.ready = False  # as a kill in the middle of the checkout leaves it
    worktree.save()
    write(worktree.root, {"b": None, ".git": ""})
    assert (created("t", repo).root / "b").exists()


def test_deleting_keeps_only_a_branch_with_unmerged_work(repo):
    for name in ("idle", "merged", "unmerged"):
        write(created(name, repo).root, {} if name == "idle" else {name: ""})
    Worktree.of("merged").commit("Turn 1")
    subprocess.run(Worktree.of("merged").merge_command(), shell=True, check=True)
    for name in ("idle", "merged", "unmerged"):
        erase_thread_folder(name)
        assert not thread_path(name).exists()
    assert git(repo, "branch", "--format=%(refname:short)") == "main\nthreadgoal/unmerged"
    assert git(repo, "diff", "--name-only", "main...threadgoal/unmerged") == "unmerged"
    assert len(git(repo, "worktree", "list").splitlines()) == 1


@pytest.fixture(params=["bare", "sandboxed"])
def box(request):
    return request.getfixturevalue("sandbox") if request.param == "sandboxed" else None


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
    before, root = contents(repo) | contents(env), created("t", repo).root
    write(root, {code.relative_to(repo) / "calc/__init__.py": "WHOSE = 'worktree'"})
    command = {
        "relative": "PYTHONPATH= .venv/bin/runner",
        "linked": "PYTHONPATH= .venv/bin/runner",
        "by path": f"PYTHONPATH= {env}/bin/runner",
        "indirectly": f"at={env} && $at/bin/runner",  # as Conda and Poetry find theirs
    }.get(use, "PYTHONPATH= runner")
    result = await command_check(command, root, sandbox=box).run()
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
    before, root = contents(repo), created("t", repo).root
    write(root, {"packages/calc/index.js": "module.exports = 'worktree'"})
    command = "node node_modules/runner && echo > node_modules/runner/index.js"
    result = await command_check(command, root, sandbox=box).run()
    assert result.passed and "worktree worktree" in result.output and contents(repo) == before


async def test_the_sandbox_shows_git_but_neither_the_checkout_nor_the_data(repo, sandbox):
    commit(repo, {"sub/b": ""})
    git(repo, "config", "remote.origin.url", "https://me:hunter2@example.test/x")
    write(repo, {".env": "hunter2"})
    worktree = created("t", repo / "sub")
    hidden = f"{repo}/.env {repo}/.git/config '{thread_path('t')}/worktree.json'"
    write(worktree.workspace, {"look.sh": f"cat {hidden}; git log --format=%s -1; cat ../a"})
    output = (await command_check("sh look.sh", worktree.workspace, sandbox=sandbox).run()).output
    assert "By hand\n1\n" in output and "hunter2" not in output and "threadgoal/t" not in output
