"""`threadgoal.toml`, of the user and of the project."""

import json

import pytest
from typer.main import get_command

from tests.cli.test_night import by_objective, git
from tests.support.harness import cli
from tests.support.model_server import call
from threadgoal import Refused
from threadgoal.cli import defaults
from threadgoal.cli.app import app
from threadgoal.workspace import files, process
from threadgoal.workspace.workspace import Workspace


@pytest.fixture
def options(tmp_path, monkeypatch):
    """`options(*words, project=, user=)` are the values that `run` gets with these two files."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("THREADGOAL_SANDBOX")
    defaults.users_file().parent.mkdir()

    def options(*words, project="", user=""):
        (folder / "threadgoal.toml").write_bytes(project.encode())
        defaults.users_file().write_text(user)
        group = get_command(app)
        parent = group.make_context("threadgoal", ["run"])
        context = group.commands["run"].make_context("run", [*words], parent)
        defaults.fill_in(context)
        return {name: value for name, value in context.params.items() if value}

    return options


def test_the_command_line_goes_before_the_environment_the_project_and_the_user(
    options, monkeypatch
):
    monkeypatch.setenv("THREADGOAL_JUDGE", "environment")
    monkeypatch.setenv("THREADGOAL_WORKTREE", "1")
    project = 'model = "project"\njudge = "project"\nmax-turns = 3'
    user = 'model = "user"\nallow-shell = true\nmax-turns = 9'
    assert options("a", "--max-turns", "70", project=project, user=user) == {
        "objective": "a",
        "max_turns": 70,
        "judge": "environment",
        "worktree": True,
        "model": "project",
        "allow_shell": True,
    }


def test_a_default_never_contradicts_what_is_given_or_saved(options):
    user = 'model = "m"\nparallel = 2\nworktree = true'
    assert options("a", "--acp", "c", "--no-worktree", user=user) == {"objective": "a", "acp": "c"}
    assert options("--each", "a.md", user=user)["parallel"] == 2
    assert "parallel" not in options("--each", "a.md", "--in-order", user=user)
    assert options(user=user) == {}


def test_it_is_read_as_people_save_and_type_it(options):
    text = '\ufeff# Ours\r\ncost_budget = 2.5\r\n--token-budget = "200k"\r\nWorktree = "yes"\r\n'
    found = options("a", project=text)
    assert (found["cost_budget"], found["token_budget"], found["worktree"]) == (2.5, 200_000, True)
    assert options("a", user='```toml\ncheck =\xa0"make\xa0a"\n```\n')["check"] == "make a"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('cost-bugdet = "5usd"', "did you mean cost-budget"),
        ("\ncost-budget = 5usd", "line 2.*straight quotes"),
        ("model = “a”", "line 1.*straight quotes"),
        ("token-budget = 200.000", "two ways"),
        ('[run]\nmodel = "a"', "no sections"),
        ("max_turns = 1\nmax-turns = 2", "twice"),
        ('cost-budget = "+1usd"', "plus"),
        ("model = true", "in quotes"),
        ('thread = "other"', "on the command line"),
        ('worktree = "maybe"', "worktree"),
    ],
)
def test_a_mistake_is_named(options, text, words):
    with pytest.raises(Refused, match=words):
        options("a", user=text)


@pytest.mark.parametrize(
    "line",
    [
        *("sandbox = false", "no-sandbox = true", 'sandbox = "no"', "worktree = false"),
        *("allow-network = true", "allow-shell = true", "allow-test-changes = true"),
        *('allow-path = ["/"]', 'env = ["HOME"]', 'workspace = ".."', 'cost-budget = "none"'),
        *('on-stop = "ls"', 'exec = "ls"', 'acp = "ls"', 'agent = "a:b"', 'notify = "json://a"'),
        *('mcp-config = "threadgoal.toml"', 'instructions = "../threadgoal/threadgoal.toml"'),
    ],
)
def test_a_project_cannot_widen_rights_or_run_anything(options, line):
    with pytest.raises(Refused, match="file may not"):
        options("a", project=line)
    options("a", user=line)


def test_a_project_cannot_raise_the_users_limits_or_drop_their_protection(options):
    project, user = 'cost-budget = 500\nprotect = "b"', 'cost-budget = 5\nprotect = ["a"]'
    found = options("a", project=project, user=user)
    assert (found["cost_budget"], found["protect"]) == (5, ["a", "b"])


def test_a_projects_check_runs_only_in_the_sandbox(options):
    assert options("a", project='check = "make"')["sandbox"] is True
    assert options("a", project='check = ["a", "b"]')["check"] == "( a ) && ( b )"


@pytest.mark.parametrize("start", [["a"], ["--each", "list.md"]])
async def test_a_projects_check_is_refused_whenever_the_sandbox_is_off(
    tmp_path, server, scripted, sandbox, start
):
    git(tmp_path, "init", "-q")
    (tmp_path / "list.md").write_text("- a\n")
    (tmp_path / "threadgoal.toml").write_text('model = "openai-chat:a"\ncheck = "false"\n')
    model = scripted(by_objective({"a": [call("goal_blocked", reason="Which?"), "?"] * 2}))

    async def run(*words):
        return await cli("run", *words, cwd=tmp_path, env=model.env)

    assert "sandbox is off" in (await run(*start, "--no-sandbox")).err
    assert (await run(*start, "--sandbox")).code == 4
    assert "sandbox is off" in (await run("--no-sandbox")).err
    assert (await run("--no-sandbox", "--check", "false")).code == 4


def test_a_project_cannot_raise_the_default_limits(options, capsys):
    project = 'max-turns = 100000\ncheck-timeout = "9h"\ncost-budget = 9000'
    found = options("a", project=project)
    assert (found["max_turns"], found["check_timeout"], found["token_budget"]) == (64, 600, 10**7)
    assert "max-turns = 64 (the most that" in capsys.readouterr().err
    assert options("a", project='token-budget = "9b"')["token_budget"] == 10**7
    found = options("a", project=project, user="max-turns = 200\ncost-budget = 3")
    assert (found["max_turns"], found["cost_budget"], found.get("token_budget")) == (200, 3, None)


async def test_the_agent_cannot_change_it_or_make_one(tmp_path, sandbox):
    (folder := tmp_path / "work").mkdir()
    workspace, file = Workspace.of(folder), folder / "threadgoal.toml"
    assert "protected" in files.refusal(folder, "ThreadGoal.toml", write=True)
    await workspace.run("echo a >threadgoal.toml", process.without(), sandbox=sandbox)
    assert not file.exists() and (folder / "threadgoal.toml.refused").read_text() == "a\n"
    file.write_text("mine")
    script = "echo a >threadgoal.toml; rm threadgoal.toml; mv threadgoal.toml b"
    await workspace.run(script, process.without(), sandbox=sandbox)
    assert file.read_text() == "mine"


async def test_run_needs_only_an_objective_and_keeps_a_raised_limit(tmp_path, server, scripted):
    git(tmp_path, "init", "-q")
    (inner := tmp_path / "inner").mkdir()
    (tmp_path / "threadgoal.toml").write_text('model = "openai-chat:a"\ntoken-budget = "50k"\n')
    model = scripted(call("goal_blocked", reason="Which?"), "?")

    async def budget_after(*words):
        assert (await cli(*words, cwd=inner, env=model.env)).code == 4
        return json.loads((await cli("status", "--json", cwd=inner)).out)["goal"]["token_budget"]

    assert await budget_after("run", "a") == 50_000
    assert await budget_after("run", "--token-budget", "90k") == 90_000
    assert await budget_after("run") == 90_000
