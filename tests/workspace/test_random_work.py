"""Whatever fails or is killed, verified work is delivered and none of the user's is lost.

WORKSPACE_SEEDS=200 runs it over more seeds.
"""

import multiprocessing
import os
import subprocess
from random import Random

import pytest

from threadgoal import Goal
from threadgoal.local.home import home
from threadgoal.workspace.git import git
from threadgoal.workspace.history import History
from threadgoal.workspace.worktree import Worktree

from . import faulty_step, random_work
from .repositories import clone, folder_of, write

SEEDS = int(os.environ.get("WORKSPACE_SEEDS", "24"))
# About how many effects each step has, so that a fault can fall anywhere in it.
EFFECTS = {"make": 50, "work": 250, "go_back": 50, "delete": 130}
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([faulty_step.__name__])


def in_process(env, *args):
    os.environ.clear()
    os.environ.update(env)
    faulty_step.main(*args)


class Steps:
    def __init__(self, random, project):
        self._random, self._project = random, project

    def run(self, step, argument=None, after=-1, kills=False):
        args = (dict(os.environ), step, str(self._project), after, kills, argument)
        (process := PROCESSES.Process(target=in_process, args=args)).start()
        process.join()
        return process.exitcode

    def with_a_fault(self, step, argument=None):
        after, kills = self._random.randrange(EFFECTS[step]), self._random.random() < 0.6
        print(f"{step}: {'a kill' if kills else 'a failure'} after {after} effects")
        code = self.run(step, argument, after, kills)
        assert code in (0, 1, 9)
        return code

    def to_the_end(self, step, argument=None):
        if self.with_a_fault(step, argument):
            assert self.run(step, argument) == 0


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n > 3)) for n in range(SEEDS)]
)
def test_no_fault_loses_work_or_delivers_what_was_not_verified(seed, tmp_path, monkeypatch):
    random, in_worktree = Random(seed), seed % 4 != 3
    for name, value in (
        random_work.settings(random) | {"THREADGOAL_HOME": tmp_path / "data"}
    ).items():
        monkeypatch.setenv(name, str(value))
    project = root = random_work.repository(random, tmp_path / "project")
    steps, checkout = Steps(random, project), random_work.contents(project)
    if in_worktree:
        steps.to_the_end("make")
        root = Worktree.of(folder_of("t")).root
    at_start = random_work.contents(root)

    if steps.with_a_fault("work", seed) or goal_of(tmp_path).phase == "error":
        assert steps.run("work", seed) == 0
    goal = goal_of(tmp_path)
    assert goal.phase in ("complete", "no_progress"), goal.halt
    if goal.phase == "complete":
        assert_passes(goal, project, in_worktree)

    mine = {"end": "my line in the goal's file", "mine.txt": "my own file"}
    write(root, mine)
    before_undo = random_work.contents(root)
    steps.with_a_fault("go_back", "0")
    write(root, later := {"later.log": "after the undo was cut", "lib/later": "ignored"})
    assert steps.run("go_back", "0") == 0
    theirs = {"mine.txt", "lib", *later}
    assert less(random_work.contents(root), theirs) == less(at_start, theirs)
    steps.to_the_end("go_back", "before-undo-1")
    assert less(random_work.contents(root), {"lib", *later}) == less(before_undo, {"lib"})

    if in_worktree:
        steps.to_the_end("delete")
        assert not folder_of("t").exists() and random_work.contents(project) == checkout
        assert len(git(project, "worktree", "list").splitlines()) == 1
        for name, text in (mine | later).items():
            kept = [file.read_text() for file in home().glob(f"kept/*/{name}")]
            assert text in (*kept, git(project, "show", f"threadgoal/t:{name}", check=False))


def goal_of(folder):
    return Goal.model_validate_json((folder / "goal.json").read_text())


def less(contents, names):
    return {name: entry for name, entry in contents.items() if name not in names}


def assert_passes(goal, project, in_worktree):
    """A clone gets the user's ignored files, as the worktree did."""
    history, folder = History.stored(folder_of("t")), project
    assert goal.verified_work == history.work_id() and not history.has_changed_since_verified()
    if in_worktree:
        folder = clone(project, "threadgoal/t", project.with_name("clone"))
        ignored = (name for name in random_work.NAMES if name.startswith(random_work.IGNORED))
        for name in (n for n in ignored if (project / n).exists() and not (folder / n).exists()):
            write(folder, {name: ""})
            (folder / name).write_bytes((project / name).read_bytes())
    assert subprocess.run(faulty_step.COMMAND, shell=True, cwd=folder).returncode == 0
