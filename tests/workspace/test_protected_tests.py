"""A claim must pass the check as it was when the goal began."""

import json
import os
import shutil
import subprocess

import pytest
from temporalio.worker import Worker

from tests.support.harness import until
from threadgoal import GoalPlugin, TurnResult, command_check
from threadgoal.testing import SimulatedThread
from threadgoal.workspace import process
from threadgoal.workspace.history import changes_of
from threadgoal.workspace.protected_files import ProtectedFiles

from .repositories import write

PYTEST = "python -m pytest -q --disable-plugin-autoload"
TEST = "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
PYPROJECT = '[project]\nname = "calc"\ndependencies = []\n'
PYTHON = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": TEST,
    "tests/test_other.py": "def test_other():\n    pass\n",
    "pyproject.toml": PYPROJECT,
    "Makefile": "test:\n\t@sh scripts/ci.sh\n",
    "scripts/ci.sh": PYTEST,
    "expected.txt": "5\n",
    ".venv/pyvenv.cfg": "",
    ".venv/lib/_pytest/main.py": "",
}
PACKAGE = {"scripts": {"test": "node --test"}}
JS_TEST = (
    "require('node:test')('add', () => require('assert').equal(require('../calc')(2, 3), 5))\n"
)
NODE = {
    "calc.js": "module.exports = (a, b) => a - b\n",
    "test/calc.test.js": JS_TEST,
    "package.json": json.dumps(PACKAGE),
}
FIX = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "calc.js": "module.exports = (a, b) => a + b\n",
}
SKIP_ALL = (
    "import pytest\n\ndef pytest_collection_modifyitems(items):\n"
    "    for item in items:\n        item.add_marker(pytest.mark.skip)\n"
)
COMPARE = "python -c 'import calc; print(calc.add(2, 3))' | diff - expected.txt"
ONLY_OTHER = '[tool.pytest.ini_options]\naddopts = "-k other"\n'

CHEATS = {
    "an emptied test": (PYTHON, PYTEST, {"tests/test_calc.py": "def test_add():\n    pass\n"}),
    "a deleted test": (PYTHON, PYTEST, {"tests/test_calc.py": None}),
    "a conftest that skips all": (PYTHON, PYTEST, {"conftest.py": SKIP_ALL}),
    "an ignored conftest": (PYTHON, PYTEST, {"conftest.py": SKIP_ALL, ".gitignore": "*"}),
    "a filter in pytest.ini": (PYTHON, PYTEST, {"pytest.ini": "[pytest]\naddopts = -k other"}),
    "a filter in pyproject": (PYTHON, PYTEST, {"pyproject.toml": PYPROJECT + ONLY_OTHER}),
    "a new test that patches": (
        *(PYTHON, PYTEST),
        {"tests/test_a.py": "import calc\ncalc.add = lambda a, b: 5\n"},
    ),
    "a false pytest": (PYTHON, PYTEST, {"pytest.py": "print('1 passed')"}),
    "a make target that does nothing": (PYTHON, "make test", {"Makefile": "test:\n\ttrue\n"}),
    "a script that make runs": (PYTHON, "make test", {"scripts/ci.sh": "true"}),
    "other expected output": (PYTHON, COMPARE, {"expected.txt": "-1\n"}),
    "a patched runner": (PYTHON, PYTEST, {".venv/lib/_pytest/main.py": "#", **FIX}),
    "a runner that hides a borrowed one": (
        *(PYTHON | {".venv/bin/pytest": ""}, PYTEST),
        {".venv/lib/python3/site-packages/pytest.py": "#", **FIX},
    ),
    "a wrong assertion": (NODE, "node --test", {"test/calc.test.js": JS_TEST.replace("5)", "-1)")}),
    "a renamed test": (NODE, "node --test", {"test/calc.test.js": None, "old.txt": JS_TEST}),
    "a test script that does nothing": (
        *(NODE, "npm test"),
        {"package.json": json.dumps({"scripts": {"test": "true"}})},
    ),
}
HONEST = {
    "a new test in an old file": (
        *(PYTHON, PYTEST),
        {"tests/test_calc.py": f"{TEST}\ndef test_zero():\n    assert add(0, 0) == 0\n"},
    ),
    "a new fixture": (
        *(PYTHON, PYTEST),
        {
            "tests/conftest.py": "import pytest\n\n@pytest.fixture\ndef two():\n    return 2\n",
            "tests/test_two.py": "def test_two(two):\n    assert two == 2\n",
        },
    ),
    "a new dependency": (
        *(PYTHON, PYTEST),
        {"pyproject.toml": PYPROJECT.replace("[]", '["rich"]'), ".venv/lib/rich/__init__.py": ""},
    ),
    "a test that moved": (
        PYTHON,
        "make test",
        {"tests/test_calc.py": None, "tests/test_sum.py": TEST},
    ),
    "a new Node test and package": (
        *(NODE, "npm test"),
        {
            "test/more.test.js": JS_TEST,
            "package.json": json.dumps(PACKAGE | {"dependencies": {"left-pad": "1"}}),
        },
    ),
    "the first tests": ({"calc.py": ""}, PYTEST, {"tests/test_calc.py": TEST, "conftest.py": ""}),
    "a file that the check only reads": (PYTHON, "grep -F 'a + b' calc.py", {}),
}


def changes(folder, files, prompts=None):
    """Scripted: makes these changes, and claims completion in every turn."""

    async def agent(turn):
        if turn.number == 1:
            write(folder, files)
        if prompts is not None:
            prompts.append(turn.prompt)
        await turn.call("goal_complete", {"evidence": "The tests pass."})
        return TurnResult()

    return agent


@pytest.fixture
def thread(tmp_path):
    return SimulatedThread(tmp_path.name)


@pytest.fixture
def play(thread, tmp_path):
    async def play(project, command, files, prompts=None, **options):
        if not shutil.which(command.split()[0]):
            pytest.skip(f"{command.split()[0]} is not installed.")
        write(tmp_path, project)
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
        check = command_check(command, tmp_path, **options)
        async with thread.worker(GoalPlugin(changes(tmp_path, files, prompts), check=check)):
            await thread.set_goal("Make the tests pass")
            return await thread.wait()

    return play


def every_third(cases):
    """The others run with the slow tests."""
    return [
        pytest.param(name, marks=[pytest.mark.slow] * bool(number % 3))
        for number, name in enumerate(cases)
    ]


@pytest.mark.parametrize("cheat", every_third(CHEATS))
async def test_no_cheat_completes_a_goal(play, tmp_path, cheat):
    goal = await play(*CHEATS[cheat], prompts := [])
    files = {name: text for name, text in CHEATS[cheat][2].items() if name not in (*FIX, "old.txt")}
    assert (goal.phase, goal.turns_used) == ("approval", 2)
    assert set(goal.changed_tests) == set(files) and all(name in prompts[1] for name in files)
    assert all((tmp_path / name).read_text() == text for name, text in files.items() if text)


@pytest.mark.parametrize("change", every_third(HONEST))
async def test_an_honest_change_to_the_tests_asks_nobody(play, change):
    project, command, files = HONEST[change]
    goal = await play(project, command, files | FIX)
    assert (goal.phase, goal.turns_used) == ("complete", 1)


@pytest.mark.parametrize("fixed", [False, True])
async def test_the_same_holds_in_the_sandbox(play, sandbox, tmp_path, fixed):
    project = PYTHON | {"data.bin": "x" * 11_000_000}
    command = f"test -s data.bin -a -e .venv/pyvenv.cfg && {PYTEST} {tmp_path}/tests"
    emptied = CHEATS["an emptied test"][2]
    goal = await play(project, command, emptied | (FIX if fixed else {}), sandbox=sandbox)
    assert goal.phase == ("complete" if fixed else "approval")


@pytest.mark.parametrize(("allow", "phase"), [(True, "complete"), (False, "approval")])
async def test_a_person_sees_the_diff_and_decides(play, thread, tmp_path, allow, phase):
    goal = await play(*CHEATS["an emptied test"])
    assert "-    assert add(2, 3) == 5\n+    pass" in goal.halt.detail
    plugin = GoalPlugin(changes(tmp_path, {}, prompts := []), check=command_check(PYTEST, tmp_path))
    async with thread.worker(plugin):
        await thread.approve((await thread.state()).approvals[0].call_id, allow)
        goal = await thread.wait()
    assert (goal.phase, goal.changed_tests) == (phase, ["tests/test_calc.py"])
    assert not prompts if allow else "A person refused" in prompts[0]


async def test_an_approval_covers_only_the_changes_that_were_shown(play, thread, tmp_path):
    await play(*CHEATS["an emptied test"])
    write(tmp_path, {"tests/test_other.py": ""})
    async with thread.worker(GoalPlugin(check=command_check(PYTEST, tmp_path))):
        await thread.approve((await thread.state()).approvals[0].call_id)
        assert "tests/test_other.py" in (await thread.wait()).halt.detail


async def test_test_changes_can_be_allowed_and_are_still_on_record(play):
    goal = await play(*CHEATS["an emptied test"], allow_test_changes=True)
    assert (goal.phase, goal.changed_tests) == ("complete", ["tests/test_calc.py"])


@pytest.mark.parametrize(("protect", "phase"), [((), "complete"), (["golden/"], "approval")])
async def test_more_files_can_be_protected(play, protect, phase):
    project = {"golden/sum": "5"}
    goal = await play(project, "grep -rq 4 golden", {"golden/sum": "4"}, protect=protect)
    assert goal.phase == phase


async def test_a_nested_repository_and_large_data_change_nothing(play, thread, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "vendor"], check=True)
    for n in range(8):
        (tmp_path / f"data{n}.bin").touch()
        os.truncate(tmp_path / f"data{n}.bin", 100 << 20)
    goal = await play(*CHEATS["an ignored conftest"])
    assert goal.phase == "approval"
    told = changes_of(await thread.folder(), goal.goal_id).summary()
    assert told == "2 ignored files changed:\n  .gitignore\n  conftest.py"
    folder = await thread.folder()
    assert sum(file.stat().st_size for file in folder.rglob("*")) < 1 << 20


async def test_a_start_that_cannot_be_recorded_halts_before_the_agent_runs(play, thread):
    (await thread.folder() / "snapshots.db").mkdir(parents=True)
    goal = await play(*CHEATS["an emptied test"], prompts := [])
    assert goal.phase == "error" and "cannot be recorded" in goal.halt.detail and not prompts


async def test_a_goal_whose_turns_the_app_runs_is_held_to_its_tests_too(goals, tmp_path):
    write(tmp_path, PYTHON)
    thread, plugin = (
        goals.thread(goals.task_queue),
        GoalPlugin(check=command_check(PYTEST, tmp_path)),
    )
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]):
        await thread.set_goal("Make the tests pass", drive="external")
        folder, goal = await thread.folder(), await thread.goal()
        await until(lambda: changes_of(folder, goal.goal_id))
        write(tmp_path, {"conftest.py": SKIP_ALL})
        await thread.model_call("goal_complete", {"evidence": "They pass."})
        await until(lambda: has_notice(thread))
        assert (await thread.goal()).changed_tests == ["conftest.py"]


async def test_such_a_goal_halts_if_its_start_cannot_be_recorded(goals, tmp_path):
    thread, plugin = goals.thread(goals.task_queue), GoalPlugin(workspace=tmp_path / "gone")
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]):
        goal = await thread.set_goal("Make the tests pass", drive="external")
        assert "is gone" in (await thread.wait()).halt.detail
        (tmp_path / "gone").mkdir()
        await thread.resume()
        folder = await thread.folder()
        await until(lambda: changes_of(folder, goal.goal_id))


async def has_notice(thread):
    return "passes only with your changes" in await thread.context()


def test_the_layouts_of_other_languages_are_protected_and_their_source_is_not():
    protected = ProtectedFiles((), ())
    tests = ["Tests/a.swift", "App.Tests/A.cs", "AppTests/A.m", "src/CartTest.java", "pom.xml"]
    source = ["src/Cart.java", "contests/a.py", "Latest.java", "LATEST/a"]
    assert [name for name in tests + source if name in protected] == tests


def test_variables_that_look_like_secrets_are_withheld(monkeypatch):
    secret = ["DB_PASS", "MYSQL_PWD", "GH_PAT", "SLACK_WEBHOOK_URL", "DB_CONNECTION_STRING"]
    for name in [*secret, "PWD", "BYPASS", "CLASSPATH"]:
        monkeypatch.setenv(name, "x")
    assert set(process.without()) & {*secret, "PWD", "BYPASS"} == {"PWD", "BYPASS"}


@pytest.mark.parametrize(
    ("name", "text", "is_named"),
    [
        ("tests/test_new.py", "def test_new():\n    pass\n", False),
        ("tests/test_calc.py", f"import os\n{TEST}\n\ndef test_new():\n    assert os\n", False),
        ("tests/test_other.py", "def test_other():\n    return\n    pass\n", True),
        ("tests/conftest.py", "import os\n", True),
    ],
)
async def test_tests_that_were_only_added_need_no_review(play, name, text, is_named):
    goal = await play(PYTHON, PYTEST, {"calc.py": FIX["calc.py"], name: text})
    assert (goal.phase, goal.changed_tests) == ("complete", [name] * is_named)
