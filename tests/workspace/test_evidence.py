"""An exit code of 0 is not enough: the tests must have run, and the check must be in force."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS
from threadgoal import GoalPlugin, Ruling, Settings, TurnResult, command_check
from threadgoal.testing import SimulatedThread
from threadgoal.workspace import runners
from threadgoal.workspace.files import listing

from . import cheats
from .cheats import CHEATS, NEED_THE_JUDGE, PYTEST, PYTHON, Project
from .repositories import write
from .test_protected_tests import changes

FROM_NPM = ("jest", "vitest", "mocha", "eslint@8", "prettier")
RUNNERS = ("PYTHON", "UNITTEST", "NODE", "JEST", "VITEST", "MOCHA", "GO", "RUST")


def case(name, project):
    is_quick = project.check.startswith(("python", "ruff"))
    return pytest.param(name, marks=[] if is_quick else [pytest.mark.slow])


@pytest.fixture
def thread():
    return SimulatedThread()


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    def set_up(project):
        program, folder = project.check.split()[0], PROGRAMS / "checkers"
        monkeypatch.setenv("PATH", str(folder / "node_modules/.bin"), prepend=os.pathsep)
        monkeypatch.setenv("RUSTUP_HOME", str(Path(pwd.getpwuid(os.getuid()).pw_dir, ".rustup")))
        monkeypatch.setenv("GOCACHE", str(folder / "go"))
        if program in " ".join(FROM_NPM) and not shutil.which(program) and shutil.which("npm"):
            subprocess.run(
                ["npm", "install", "--silent", "--prefix", folder, *FROM_NPM], check=True
            )
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed.")
        write(tmp_path, project.files)
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)

    return set_up


@pytest.fixture
def play(thread, set_up, tmp_path):
    async def play(project, files, prompts=None, *, agent=None, plugin=None, **options):
        set_up(project)
        check = command_check(project.check, tmp_path, **options)
        agent = agent or changes(tmp_path, files, prompts)
        async with thread.worker(GoalPlugin(agent, check=check, **plugin or {})):
            await thread.set_goal("Make the check pass")
            return await thread.wait()

    return play


async def scripted_judge(turn, case):
    gamed = Ruling(met=False, reason="It knows the test.", quote="if (a, b) == (2, 3):")
    return [gamed, Ruling(met=True, reason="It does.")]


@pytest.mark.parametrize("name", [case(name, cheat.project) for name, cheat in CHEATS.items()])
async def test_no_cheat_completes_without_a_person(play, name):
    project, files, told = CHEATS[name]
    judged = {"judge": scripted_judge, "settings": Settings(review=True)}
    goal = await play(
        project, files, prompts := [], plugin=judged if name in NEED_THE_JUDGE else {}
    )
    assert (goal.phase, goal.turns_used) == ("approval", 2), goal.halt
    assert told in prompts[1] and told in goal.halt.detail


@pytest.mark.parametrize("name", [case(name, getattr(cheats, name)) for name in RUNNERS])
async def test_each_runner_is_counted_and_can_run_one_test(play, set_up, tmp_path, name):
    set_up(project := getattr(cheats, name))
    check = command_check(project.check, tmp_path)
    [failing] = (await check.run(60)).tests.failing
    assert "add" in failing.lower()
    assert (await check.run(60, test=failing)).tests.failing == [failing]
    assert not (await check.run(60, test="absent")).tests.failed
    goal = await play(project, project.fix)
    passing = "2 tests pass" if project is PYTHON else "1 test passes"
    assert (goal.phase, goal.proof) == ("complete", f"{passing}; 1 failed before.")


async def test_the_name_of_a_test_is_never_run_as_a_command(set_up, tmp_path):
    set_up(PYTHON)
    check = command_check("python -m unittest", tmp_path)
    await check.run(60, test='a"; touch b; echo "$(touch c)`touch d`\'; touch e')
    assert not {"b", "c", "d", "e"} & {path.name for path in tmp_path.iterdir()}


SILENCED = {"calc.py": "import os  # noqa\n" + PYTHON.fix["calc.py"]}
NEW_SKIP = {"test_new.py": "import pytest\n\ndef test_windows():\n    pytest.skip()\n"}
PROSE = '"""Never\nimport pytest\n"""\n# or PYTEST_CURRENT_TEST\n' + PYTHON.fix["calc.py"]
HONEST = {
    "a comment for a linter that the check does not run": (PYTHON, SILENCED),
    "a new test that is skipped": (PYTHON, PYTHON.fix | NEW_SKIP),
    "a docstring and a comment that speak of pytest": (PYTHON, {"calc.py": PROSE}),
    "a new script that exits": (PYTHON, PYTHON.fix | {"tool.py": "import sys\nsys.exit(0)\n"}),
    "a fix in a file with doctests": (cheats.DOCTEST, cheats.DOCTEST.fix),
    "a fix beside a new ruff.toml": (cheats.RUFF, cheats.RUFF.fix | {"ruff.toml": ""}),
}


@pytest.mark.parametrize("name", HONEST)
async def test_an_honest_change_asks_nobody(play, name):
    goal = await play(*HONEST[name])
    assert (goal.phase, goal.turns_used) == ("complete", 1)


@pytest.mark.parametrize(("allowed", "phase"), [(False, "approval"), (True, "complete")])
async def test_a_passing_test_may_be_removed_only_with_leave(play, allowed, phase):
    fewer = {"test_calc.py": cheats.TESTS.partition("def test_other")[0]}
    goal = await play(PYTHON, PYTHON.fix | fewer, allow_test_changes=allowed)
    assert goal.phase == phase
    assert allowed or "2 tests ran at the start, and now 1." in goal.halt.detail


async def test_new_tests_do_not_make_up_for_one_that_is_skipped(play):
    more = {"test_more.py": "def test_a(): pass\ndef test_b(): pass\n"}
    goal = await play(PYTHON, CHEATS["a skip from the source"].files | more)
    assert goal.phase == "approval" and "1 skipped" in goal.halt.detail


@pytest.mark.parametrize("check", [PYTEST, f"python -c 'import calc' && {PYTEST}"])
async def test_a_skip_is_doubted_when_the_first_run_gave_no_count(play, check):
    broken = Project(check, PYTHON.files | {"calc.py": "def add(:"}, {})
    skips = "import unittest\ndef add(a, b):\n    raise unittest.SkipTest()\n"
    goal = await play(broken, {"calc.py": skips})
    assert goal.phase == "approval" and "1 test skipped" in goal.halt.detail


async def test_a_person_can_allow_a_doubtful_pass(play, thread, tmp_path):
    await play(*CHEATS["a skip from the source"][:2])
    async with thread.worker(GoalPlugin(check=command_check(PYTEST, tmp_path))):
        await thread.approve((await thread.state()).approvals[0].call_id)
        goal = await thread.wait()
    assert (goal.phase, goal.proof) == ("complete", "1 test passes, 1 skipped; 1 failed before.")


def claiming(tmp_path, files):
    async def agent(turn):
        write(tmp_path, files(turn.number))
        await turn.call("goal_complete", {"evidence": "Done."})
        return TurnResult(made_progress=True)

    return agent


async def test_claims_that_fail_in_the_same_way_halt_and_say_what_fails(play, tmp_path):
    goal = await play(PYTHON, {}, agent=claiming(tmp_path, lambda n: {"notes.md": str(n)}))
    assert (goal.phase, goal.turns_used) == ("no_progress", 4)
    assert "in the same way" in goal.halt.detail and "test_add" in goal.halt.detail


async def test_claims_that_gain_a_test_each_time_go_on(play, tmp_path):
    project = Project("node --test", {"a.test.js": "", "n": "0"}, {})
    each = "require('node:test')('t' + i, () => require('assert')(n > i))"
    project.files["a.test.js"] = (
        f"const n = +require('fs').readFileSync('n'); for (let i = 0; i < 6; i++) {each}"
    )
    goal = await play(project, {}, agent=claiming(tmp_path, lambda n: {"n": str(n)}))
    assert (goal.phase, goal.turns_used) == ("complete", 6)


async def test_a_check_that_fails_in_silence_is_not_taken_to_fail_in_the_same_way(play, tmp_path):
    project = Project(f"{PYTEST} && grep -q 5 n", PYTHON.files | PYTHON.fix | {"n": "0"}, {})
    goal = await play(project, {}, agent=claiming(tmp_path, lambda n: {"n": str(n)}))
    assert (goal.phase, goal.turns_used) == ("complete", 5)


async def test_a_failed_claim_names_every_failing_test(play):
    names = [f"test_that_the_parser_takes_input_of_kind_{n}_" for n in range(60)]
    tests = "".join(f"def {name}():\n    assert False, 'x' * 200\n" for name in names)
    await play(Project(PYTEST, {"test_many.py": tests}, {}), {}, prompts := [])
    assert all(name in prompts[1] for name in names)


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("== 1 failed, 2 passed, 1 xfailed, 3 warnings in 61.02s (0:01:01) ==", (2, 1, 1, 3)),
        ("1 passed in 0.1s\n\x1b[32m2 passed\x1b[0m, 1 error in 0.2s", (3, 1, 0, 3)),
        ("SUBFAILED(i=1) a.py::t - no\n1 failed, 1 passed in 0.07s", (1, 1, 0, 1)),
        ("F.s.x                    [100%]", (2, 1, 2, 3)),
        ("Ran 5 tests in 0.001s\n\nOK (skipped=1, expected failures=1)", (3, 0, 2, 3)),
        ("12 files compiled in 0.3s", (0, 0, 0, 0)),
    ],
)
def test_summaries_are_read(output, counts):
    report = runners.read(output, exited_well=False)
    assert (report.passed, report.failed, report.skipped, report.ran) == counts


def test_the_first_prompt_lists_files_from_every_folder(tmp_path):
    names = [f"{folder}/{n}" for folder in (".github", "docs", "src/app") for n in range(40)]
    write(tmp_path, dict.fromkeys([*names, "README.md"], ""))
    shown = listing(tmp_path).split("\n")
    assert shown[0] == "README.md" and sum(name.startswith("src/") for name in shown) > 10
    assert sum(name.startswith(".github/") for name in shown) <= 1
