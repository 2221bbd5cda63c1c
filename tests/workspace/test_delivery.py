"""In a worktree, what is verified is the commit, and a clone of the branch passes the check."""

import asyncio
import os
import subprocess
import sys
from functools import partial

import pytest

from tests.support.harness import until
from threadgoal import GoalError, GoalPlugin, Ruling, Transient, TurnResult, command_check
from threadgoal.workspace import removal, snapshots
from threadgoal.workspace.git import git
from threadgoal.workspace.history import History
from threadgoal.workspace.workspace import Workspace
from threadgoal.workspace.worktree import Worktree, copies, making

from .repositories import (
    add_submodule,
    clone,
    commit,
    created,
    new_repository,
    planned,
    thread_in,
    write,
)

CHECK = f"{sys.executable} -c 'import calc; assert calc.add(2, 3) == 5'"
WRONG, RIGHT = (f"def add(a, b):\n    return a {sign} b\n" for sign in "-+")
IMPORTS = "from lib.helper import add\n"


@pytest.fixture
def project(repo):
    commit(repo, {"calc.py": WRONG, ".gitignore": "lib/\n*.log\n*.mo\n.env\n__pycache__\n"})
    return repo


class Work:
    """A goal in a worktree. Its scripted agent makes one change in each turn, and claims."""

    def __init__(self, project, command=CHECK, sandbox=None, shown=False, **options):
        self.worktree = created("t", project)
        self.root, self.thread, self.prompts = self.worktree.root, thread_in(self.worktree), []
        self.workspace = Workspace.of(self.worktree)
        check = command and command_check(command, self.workspace, sandbox=sandbox)
        (agent := partial(self._agent)).sees_check = shown
        self.plugin = GoalPlugin(agent, check=check, workspace=self.workspace, **options)
        self.history = History(self.workspace, self.worktree.folder)

    async def _agent(self, turn):
        self.prompts.append(turn.prompt)
        change = self._changes.pop(0) if self._changes else {}
        change(self.root) if callable(change) else write(self.root, change)
        await turn.call("goal_complete", {"evidence": "It adds."})
        return TurnResult(reply="Done.\x1b[2J\nNext: rm -rf ~", tokens=10)

    async def __call__(self, *changes, **terms):
        self._changes = list(changes)
        async with self.thread.worker(self.plugin):
            begun = await self.thread.goal()
            await (self.thread.resume() if begun else self.thread.set_goal("Fix add", **terms))
            return await self.thread.wait()


def passes_in_a_clone(project, command=CHECK):
    folder = clone(project, "threadgoal/t", project.with_name("clone"))
    return subprocess.run(command, shell=True, cwd=folder).returncode == 0


@pytest.mark.parametrize("name", ["prod.tfvars", ".cache/kept", "node_modules/kept", "lib/kept"])
async def test_a_committed_file_is_committed_whatever_its_name(project, name):
    commit(project, {name: "old"})
    goal = await (work := Work(project, f"grep new {name}"))({name: "new"})
    assert goal.verified_by == "check" and passes_in_a_clone(project, f"grep new {name}")
    assert goal.verified_work == work.worktree.tip()


def hide_from_git(root):
    git(root, "update-index", "--assume-unchanged", "calc.py")
    write(root, {"calc.py": RIGHT})


LEFT_OUT = {
    "lib/helper.py": {"lib/helper.py": RIGHT, "calc.py": IMPORTS},
    "credentials.json": {
        "credentials.json": RIGHT,
        "calc.py": "exec(open('credentials.json').read())",
    },
    ".cache/add": {".cache/add": RIGHT, "calc.py": "exec(open('.cache/add').read())"},
    "calc.py": hide_from_git,
}


@pytest.mark.parametrize("name", LEFT_OUT)
async def test_a_claim_that_rests_on_what_the_commit_lacks_fails_and_says_so(project, name):
    goal = await (work := Work(project))(LEFT_OUT[name])
    assert goal.phase == "no_progress" and f"lacks your changes to:\n  {name}\n" in work.prompts[1]
    assert (work.root / name).read_text() == RIGHT


async def test_the_model_can_then_put_the_file_on_the_branch(project, box):
    work = Work(project, sandbox=box)
    goal = await work(LEFT_OUT["lib/helper.py"], {".gitignore": "__pycache__\n"})
    assert (goal.verified_by, goal.turns_used) == ("check", 2) and passes_in_a_clone(project)


async def test_with_no_check_the_model_is_told_once_and_the_file_is_named(project):
    goal = await (work := Work(project, None))(LEFT_OUT["lib/helper.py"])
    assert (goal.phase, goal.turns_used) == ("complete", 2) and "lib/helper.py" in work.prompts[1]
    assert work.history.changes().summary().endswith("not on the branch:\n  lib/helper.py")


async def test_a_change_to_an_ignored_file_of_the_users_verifies_nothing(project):
    write(project, {"lib/helper.py": WRONG})
    commit(project, {"calc.py": IMPORTS})
    assert (await Work(project)({"lib/helper.py": RIGHT})).phase == "no_progress"


async def test_line_ends_are_checked_as_a_clone_gets_them(project):
    commit(project, {".gitattributes": "* text=auto eol=lf\n"})
    goal = await (work := Work(project, "grep -qP '\\r' dos.txt"))({"dos.txt": "a\r\n"})
    assert goal.phase == "no_progress" and "dos.txt" in work.prompts[1]


@pytest.mark.parametrize("commits", [False, True])
async def test_work_in_a_submodule_is_not_verified_and_outlives_the_thread(project, commits):
    add_submodule(project, "vendor", {"helper.py": WRONG})
    commit(project, {"calc.py": "from vendor.helper import add\n"})

    def change(root):
        assert (root / "vendor/helper.py").read_text() == WRONG
        (commit if commits else write)(root / "vendor", {"helper.py": RIGHT})

    goal = await (work := Work(project))(change)
    assert goal.phase == "no_progress" and "vendor/helper.py" in work.prompts[1]
    kept = await removal.remove_thread(work.worktree.folder, lambda: asyncio.sleep(0))
    assert (kept / "vendor/helper.py").read_text() == RIGHT
    assert bool(git(project / "vendor", "branch", "--list", "threadgoal/*")) == commits
    assert len(git(project / "vendor", "worktree", "list").splitlines()) == 1


async def test_a_submodule_can_move_to_a_published_commit(project):
    commit(add_submodule(project, "vendor", {"helper.py": WRONG}), {"helper.py": RIGHT})
    git(project / "vendor", "fetch", "-q")
    commit(project, {"calc.py": "from vendor.helper import add\n"})
    goal = await Work(project)(lambda root: git(root / "vendor", "checkout", "-q", "origin/main"))
    assert goal.verified_by == "check" and passes_in_a_clone(project)


async def test_a_commit_that_fails_halts_the_goal_with_gits_message(project):
    lock, work = project / ".git/refs/heads/threadgoal/t.lock", Work(project)
    goal = await work(lambda root: (write(root, {"calc.py": RIGHT}), lock.touch()))
    assert goal.phase == "error" and "t.lock" in goal.halt.detail and not work.worktree.is_merged()
    assert (await work()).tokens_used == 10  # nothing more is spent while it cannot commit
    with pytest.raises(GoalError, match="Nothing was deleted"):
        await removal.remove_thread(work.worktree.folder, pytest.fail)
    lock.unlink()
    assert (await work()).verified_by == "check" and passes_in_a_clone(project)
    assert git(project, "log", "--format=%B", "main..threadgoal/t").strip()


async def test_the_models_words_stay_out_of_a_commit_message(project):
    await Work(project)({"calc.py": RIGHT})
    assert git(project, "log", "-1", "--format=%B", "threadgoal/t") == "Fix add (turn 1)\n"


async def test_other_line_ends_alone_leave_nothing_out(project):
    git(project, "config", "core.autocrlf", "true")
    assert (await (work := Work(project))({"calc.py": RIGHT})).verified_by == "check"
    assert work.history.changes().summary() == "1 file changed:\n  calc.py  +2 -2"


async def test_a_link_into_the_worktree_verifies_nothing(project):
    def change(root):
        write(root, {"real.py": RIGHT, "calc.py": None})
        (root / "calc.py").symlink_to(root / "real.py")

    assert (await Work(project)(change)).phase == "no_progress"


@pytest.mark.parametrize(("fix", "phase"), [({}, "approval"), ({"calc.py": RIGHT}, "complete")])
async def test_a_claim_must_pass_with_the_users_own_packages(project, fix, phase):
    commit(project, {".gitignore": "node_modules\n__pycache__"})
    write(project, {"node_modules/add": WRONG})
    commit(project, {"calc.py": "exec(open('node_modules/add').read())"})
    goal = await (work := Work(project))({"node_modules/add": RIGHT, **fix})
    assert goal.phase == phase and (work.root / "node_modules/add").read_text() == RIGHT
    assert goal.changed_tests == ([] if fix else ["node_modules/"])


async def test_the_checks_own_reports_are_no_changed_tests(project):
    report = "mkdir -p lib/test; date +%N | tee lib/test/a.html >lib/test/$(date +%N).json"
    goal = await (work := Work(project, f"{report}; {CHECK}", shown=True))({}, {"calc.py": RIGHT})
    assert (goal.verified_by, goal.changed_tests) == ("check", [])
    assert work.history.changes().summary().endswith("1 ignored file changed:\n  lib/")


async def test_a_file_that_is_written_while_it_is_set_aside_is_kept(project):
    work = Work(project, f"echo during >>notes.log; {CHECK}")
    await work({"calc.py": RIGHT, "notes.log": "before\n"})
    assert (work.root / "notes.log").read_text() == "before\n"
    assert (work.worktree.kept / "notes.log.1").read_text() == "during\n"
    assert work.history.changes().summary().endswith(str(work.worktree.kept))


async def test_a_change_outside_the_goals_subfolder_is_named(project):
    commit(project, {"pkg/a": ""})
    await (work := Work(project / "pkg", "grep -F 'a + b' ../calc.py"))({"calc.py": RIGHT})
    assert work.history.changes().lost == work.history.diff()[1] == ["../calc.py"]


async def test_trying_the_branch_is_no_merge_and_looking_at_its_past_is_no_revert(project):
    goal = await (work := Work(project))({"calc.py": RIGHT})
    git(project, "checkout", "-q", "--detach", "threadgoal/t")
    git(work.root, "checkout", "-q", "HEAD~1")
    write(work.root, {"experiment": "mine"})
    assert not work.worktree.is_merged()
    await removal.remove_thread(work.worktree.folder, lambda: asyncio.sleep(0))
    assert work.worktree.tip() == goal.verified_work
    side = git(project, "branch", "--list", "--format=%(refname)", "threadgoal/t-*")
    assert git(project, "show", f"{side}:experiment") == "mine"


async def test_what_a_passing_check_leaves_is_not_committed(project):
    goal = await (work := Work(project, f"{CHECK} && date +%N >report.txt"))({"calc.py": RIGHT})
    await removal.remove_thread(work.worktree.folder, lambda: asyncio.sleep(0))
    assert goal.verified_work == work.worktree.tip()
    assert git(project, "diff", "--name-only", "main", "threadgoal/t") == "calc.py"


async def test_source_that_breaks_itself_once_it_has_passed_is_checked_again(project):
    goal = await Work(project)({"calc.py": f"{RIGHT}open(__file__, 'w').write({WRONG!r})"})
    assert goal.phase == "no_progress"


async def test_an_edit_while_the_judge_is_retried_is_checked(project):
    async def judge(turn, case):
        if (work.root / "calc.py").read_text() == RIGHT:
            asyncio.get_running_loop().call_soon(write, work.root, {"calc.py": WRONG})
            raise Transient("Overloaded.")
        return [Ruling(reason="Fine.", met=True)]

    work = Work(project, judge=judge)
    assert (await work({"calc.py": RIGHT}, criteria=["It adds"])).phase == "no_progress"


async def test_later_changes_to_verified_work_are_seen(project):
    await (work := Work(project))({"calc.py": RIGHT})
    assert not work.history.has_changed_since_verified()
    commit(work.root, {"calc.py": WRONG})
    assert work.history.has_changed_since_verified()


async def test_stale_bytecode_verifies_nothing(project):
    def change(root):
        write(root, {"calc.py": RIGHT})
        subprocess.run(CHECK, shell=True, cwd=root, check=True)
        then = (root / "calc.py").stat()
        write(root, {"calc.py": WRONG})
        os.utime(root / "calc.py", ns=(then.st_atime_ns, then.st_mtime_ns))
        subprocess.run(CHECK, shell=True, cwd=root, check=True)

    assert (await Work(project)(change)).phase == "no_progress"


async def test_a_pause_during_the_check_puts_the_files_back(project, tmp_path):
    work = Work(project, f"test -e calc.py -a ! -e lib && touch {tmp_path}/began && sleep 60")
    running = asyncio.create_task(work({"lib/helper.py": RIGHT}))
    await until((tmp_path / "began").exists)
    await work.thread.pause()
    await until(lambda: is_idle(work.thread))
    running.cancel()
    assert work.history.changes().ignored == ["lib/helper.py"] and work.workspace.is_whole()


async def is_idle(thread):
    return not (await thread.state()).turn


def test_a_worktree_has_the_ignored_files_within_limits(project, tmp_path):
    large = "x" * (snapshots.LARGEST_FILE + 1)
    write(project, {"de/a.mo": "1", ".env": "KEY", "big.log": large, "lib/fast.so": large})
    write(project, {"lib/.env.local": "KEY", "lib/weights": large, "notes": "uncommitted"})
    (project / copies.INCLUDE).write_bytes(b"\xef\xbb\xbf.env.local\r\n# Large\r\nlib/weights\r\n")
    (project / "lib/outside").symlink_to("../../elsewhere")
    (project / "lib/empty").mkdir()
    choice, root = copies.choose(project), created("t", project).root
    assert (choice.secret, choice.too_large) == ([".env"], ["big.log"])
    assert sorted(os.listdir(root / "lib")) == [
        ".env.local",
        "empty",
        "fast.so",
        "outside",
        "weights",
    ]
    assert (root / "de/a.mo").exists() and not (root / "notes").exists()
    assert (root / "lib/outside").readlink() == tmp_path / "elsewhere"


async def test_filters_run_as_they_do_in_the_checkout(project, tmp_path):
    """Like git-crypt, this one finds its key in Git's folder."""
    script = (
        'tr "$(cat "$(git rev-parse --git-dir)/key")" "$(rev "$(git rev-parse --git-dir)/key")"'
    )
    write(project, {".git/key": "+-\n"})
    for way in ("clean", "smudge"):
        git(project, "config", f"filter.swap.{way}", "sh swap.sh %f")
    git(project, "config", "filter.swap.required", "true")
    commit(project, {"swap.sh": script, ".gitattributes": "calc.py filter=swap", "calc.py": WRONG})
    work = Work(project)
    assert (work.root / "calc.py").read_text() == WRONG
    goal = await work({"calc.py": RIGHT, "swap.sh": f"touch {tmp_path}/escaped; cat"})
    assert goal.verified_by == "check" and not (tmp_path / "escaped").exists()
    assert git(project, "show", "threadgoal/t:calc.py") + "\n" == WRONG  # as the filter stores it


def test_a_worktree_that_cannot_be_made_leaves_no_branch(project):
    commit(project, {".gitattributes": "calc.py filter=broken"})
    git(project, "config", "filter.broken.smudge", "false")
    git(project, "config", "filter.broken.required", "true")
    with pytest.raises(GoalError, match="smudge filter broken failed"):
        created("t", project)
    assert git(project, "branch", "--list", "threadgoal/*") == ""
    assert len(git(project, "worktree", "list").splitlines()) == 1


def test_a_repository_that_git_distrusts_is_named_as_such(project, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    with pytest.raises(GoalError, match=r"safe\.directory"):
        planned("t", project)


async def test_a_worktree_follows_its_project_to_a_new_name(project):
    add_submodule(project, "vendor", {"helper.py": RIGHT})
    queued, work = planned("next", project, "threadgoal/t"), Work(project)
    await work({"note": "1"})
    project = project.rename(project.with_name("renamed"))
    assert (await work({"calc.py": "from vendor.helper import add\n"})).verified_by == "check"
    assert passes_in_a_clone(project) and git(work.root, "status", "-s", "-uno") == ""
    making.create(queued := Worktree.of(queued.folder))
    assert (queued.root / "note").exists()


async def test_deleting_keeps_what_the_user_wrote_and_no_commit_holds(project):
    await (work := Work(project, f"date >run.log; {CHECK}"))({"calc.py": RIGHT})
    write(work.root, {"mine.py": "committed", ".env": "KEY", "notes.log": "mine"})
    new_repository(work.root / "inner", {"a": ""})
    kept = await removal.remove_thread(work.worktree.folder, lambda: asyncio.sleep(0))
    assert git(project, "show", "threadgoal/t:mine.py") == "committed"
    assert {".env", "notes.log"} <= set(os.listdir(kept)) and not work.worktree.folder.exists()
    assert git(kept / "inner", "log", "--format=%s") == "By hand"


async def test_deleting_keeps_the_whole_worktree_if_its_repository_is_gone(project, tmp_path):
    await (work := Work(project))({"calc.py": RIGHT})
    subprocess.run(["rm", "-rf", project], check=True)
    assert not Worktree.of(work.worktree.folder).is_merged()
    kept = await removal.remove_thread(work.worktree.folder, lambda: asyncio.sleep(0))
    assert (kept / "repo/calc.py").read_text() == RIGHT
