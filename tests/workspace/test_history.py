"""What a goal changed can be shown and taken back, and nobody else's work is lost by that."""

import asyncio
import os
import random
import shutil
import subprocess
import sys

import pytest
from temporalio.worker import Worker

from tests.support.harness import cli, until
from threadgoal import GoalError, GoalPlugin, TurnResult
from threadgoal.testing import SimulatedThread
from threadgoal.workspace import snapshots, undo
from threadgoal.workspace.git import git
from threadgoal.workspace.history import History, changes_of
from threadgoal.workspace.workspace import Workspace

from .repositories import write

ODD = os.fsdecode(b'odd "name"\t\\ \xff\n')


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "work", {"a": "1\n"})
    return tmp_path / "work"


@pytest.fixture
def thread(tmp_path):
    return SimulatedThread(str(tmp_path))


@pytest.fixture
async def history(thread, folder):
    return History(Workspace(folder), await thread.folder())


@pytest.fixture
def turn(thread, folder):
    """Plays one turn of a scripted agent, which writes these files or calls this function."""

    async def turn(change, thread=thread):
        async def agent(turn):
            change() if callable(change) else write(folder, change)
            await turn.call("goal_blocked", {"reason": "That is all."})
            return TurnResult(tokens=7)

        async with thread.worker(GoalPlugin(agent, workspace=folder)):
            await (thread.resume() if await thread.goal() else thread.set_goal("Change things"))
            return await thread.wait()

    return turn


def go_back(history, to="0"):
    planned = undo.plan(history, to)
    assert not undo.carry_out(history, planned)
    return planned


def counted(history):
    return [(file.name, file.added, file.removed) for file in history.changes().files]


def state(folder, *, exact=True):
    """Git keeps neither empty folders nor all of a mode."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode & (0o177777 if exact else 0o170100),
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
        if ".git" not in path.parts and (exact or path.is_symlink() or path.is_file())
    }


@pytest.mark.parametrize("repository", [False, True])
async def test_every_kind_of_change_makes_a_patch_and_comes_back_exactly(
    turn, history, folder, tmp_path, repository
):
    names = ["run", "to link", "to folder", "to file/inner", "gone/deep/x", "nested/n", ODD]
    write(folder, dict.fromkeys(names, "old\n") | {"crlf": "a\r\nb\rc\r\n", "open": "x", "nil": ""})
    (folder / "logo").write_bytes(b"\0" + os.urandom(300))
    (folder / "link").symlink_to("a")
    (folder / "empty").mkdir()
    (folder / "a").chmod(0o600)
    shutil.copytree(folder, copy := tmp_path / "copy", symlinks=True)
    for each in [folder, folder / "nested"] * repository:
        subprocess.run(["git", "init", "-q", each], check=True)
        write(each, {".git/info/attributes": "* text=auto eol=lf"})
    before = state(folder)

    def change():
        write(folder, dict.fromkeys(["to link", "to folder", "link", "nil"]))
        for name in ("to file", "gone"):
            shutil.rmtree(folder / name)
        names = ["to file", "to folder/inner", "empty/now", "nested/n", "new/é", "a", ODD]
        write(folder, dict.fromkeys(names, "new\n") | {"crlf": "a\r\nB\rc\r\n", "open": "y"})
        write(folder, {"logo": "\0", "new/nil": ""})
        (folder / "run").chmod(0o755)
        (folder / "made").mkdir()
        for name in ("link", "to link"):
            (folder / name).symlink_to(tmp_path)

    await turn(change)
    after, (patch, left_out) = state(folder), history.diff()
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=copy, check=True)
    assert state(copy, exact=False) == state(folder, exact=False) and not left_out
    go_back(history)
    assert state(folder) == before and history.diff() == (b"", [])
    go_back(history, "before-undo-1")
    assert state(folder) == after


async def test_a_turn_can_be_shown_and_gone_back_to(turn, thread, history, folder):
    await turn({"a": "1\n2\n", "__pycache__/a.pyc": ""})
    await turn({"a": "3\n2\n", "logo.png": "\0"})
    told = history.changes().summary()
    assert told == "2 files changed:\n  a  +2 -1\n  logo.png  binary or large"
    assert history.diff(1)[0].endswith(b"@@ -1 +1,2 @@\n 1\n+2\n")
    go_back(history, "1")
    assert counted(history) == [("a", 1, 0)]
    with pytest.raises(GoalError, match="turns 1 to 2"):
        history.diff(3)
    assert changes_of(history.folder, "other") is changes_of(folder / "nobody", "g") is None
    assert not (folder / "nobody").exists()


async def test_the_work_of_others_is_not_the_goals_and_is_never_lost(turn, thread, history, folder):
    await turn({"a": "1\ngoal\n", "own": ""})
    await turn({"theirs": "x\n"}, SimulatedThread(f"{thread.id}-other"))
    write(folder, {"a": "person\n1\ngoal\n", "mine": ""})
    await turn({"a": "person\n1\ngoal\nagain\n"})
    assert counted(history) == [("a", 2, 0), ("own", 0, 0)]
    assert b"+person" not in history.diff()[0]
    write(folder, {"own": "a late edit"})
    planned, before = undo.plan(history, "0"), state(folder)
    assert planned.shared == ["a", "own"]
    go_back(history)
    assert sorted(os.listdir(folder)) == ["a", "mine", "theirs"]
    go_back(history, "before-undo-1")
    assert state(folder) == before
    planned = undo.plan(history, "0")
    write(folder, {"a": "typed while the question was open"})
    with pytest.raises(GoalError, match="changed meanwhile"):
        undo.carry_out(history, planned)


async def test_ignored_files_come_back_and_what_cannot_is_named(turn, history, folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    large = "x" * (snapshots.LARGEST_FILE + 1)
    write(folder, {".gitignore": "*.db\nnode_modules", "my.db": "mine", "used.db": "1"})
    write(folder, {".env": "KEY=old", "big.db": large, "node_modules/x": "1"})
    changes = {"a": "2\n", "used.db": "2", "my.db": None, "big.db": "", "node_modules/x": "2"}
    await turn(changes | {".env": "KEY=new", "new.db": ""})
    patch, left_out = history.diff()
    assert b"KEY" not in patch and b"-1\n+2\n" in patch
    assert left_out == [".env", "big.db", "my.db", "new.db", "node_modules/", "used.db"]
    assert history.changes().summary().split("\n")[3:] == [
        *("3 ignored files changed:", "  my.db", "  new.db", "  used.db"),
        *("Changed too, and no snapshot holds what was there:", "  big.db", "  node_modules/"),
    ]
    assert go_back(history).uncovered == ["big.db", "node_modules/"]
    texts = [(folder / name).read_text() for name in ("a", "my.db", "used.db", ".env")]
    assert texts == ["1\n", "mine", "1", "KEY=old"] and not (folder / "new.db").exists()


async def test_a_repository_that_the_goal_makes_of_its_folder_is_named(turn, history, folder):
    await turn(lambda: git(folder, "init", "-q"))
    assert history.changes().ignored == go_back(history).uncovered == [".git"]


async def test_a_change_to_gitignore_hides_no_edit(turn, history, folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    await turn({".gitignore": "a\n", "a": "2\n"})
    assert counted(history) == [(".gitignore", 1, 0), ("a", 1, 1)]


async def test_committed_caches_and_a_nested_repository_come_back(turn, history, folder):
    write(folder, {".cache/kept": "1", "node_modules/kept": "1", "inner/b": "1"})
    for each in (folder / "inner", folder):
        git(each, "init", "-q")
        git(
            each,
            "add",
            "b" if each.name == "inner" else ".cache",
            *["node_modules"] * (each == folder),
        )
        git(each, "commit", "-qm", "By hand")

    def change():
        shutil.rmtree(folder / "inner")
        write(folder, {".cache/kept": "2", "node_modules/kept": None})

    await turn(change)
    assert [name for name, *_ in counted(history)] == [
        ".cache/kept",
        "inner/b",
        "node_modules/kept",
    ]
    assert history.changes().ignored == ["inner/.git/"] and not go_back(history).uncovered
    assert git(folder, "status", "-s", "-uno") == git(folder / "inner", "status", "-s") == ""
    assert git(folder / "inner", "log", "--format=%s") == "By hand"


async def test_a_nested_repository_that_stays_keeps_its_commits(turn, history, folder):
    git(folder, "init", "-q", "inner")
    await turn(lambda: git(folder / "inner", "commit", "--allow-empty", "-m", "The agent's"))
    git(folder / "inner", "commit", "--allow-empty", "-m", "Mine")
    assert go_back(history).uncovered == ["inner/.git/"]
    assert git(folder / "inner", "log", "--format=%s") == "Mine\nThe agent's"


async def test_an_undo_is_reversible_after_the_next_goal(turn, thread, history, folder):
    await turn({"a": "1\ngoal\n"})
    write(folder, {"a": "1\ngoal\nmy line\n"})
    go_back(history)
    await thread.clear()
    await turn({"a": "next goal\n", "b": ""})
    assert go_back(history, "before-undo-1").shared == ["a"]
    assert (folder / "a").read_text() == "1\ngoal\nmy line\n" and (folder / "b").exists()
    go_back(history, "before-undo-2")
    assert (folder / "a").read_text() == "next goal\n"


async def test_the_snapshots_follow_a_folder_that_was_moved(turn, thread, history, folder):
    await turn({"a": "2\n"})
    moved = History(Workspace(folder.rename(folder.with_name("moved"))), history.folder)
    moved.open_turn(await thread.goal(), 2)
    moved.close_turn()
    assert go_back(moved).names == ["a"]


async def test_edits_after_a_killed_undo_are_not_the_goals(turn, history, folder, monkeypatch):
    await turn({"a": "2\n"})
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(undo, "_put_back", lambda *_: sys.exit())
        go_back(history)
    write(folder, {"mine": "later"})
    assert b"mine" not in history.diff()[0] and go_back(history).names == ["a"]
    assert sorted(os.listdir(folder)) == ["a", "mine"]


@pytest.mark.timeout(60)
async def test_one_line_in_a_file_of_many_like_it_is_counted(turn, history, folder):
    numbers = [f"{random.Random(n).randrange(99)},\n" for n in range(1000)] * 900
    write(folder, {"data.json": "".join(["[\n", *numbers, "0]"])})
    await turn({"data.json": "".join(["[\n", "100,\n", *numbers[1:], "0]"])})
    assert counted(history) == [("data.json", 1, 1)] and b"+100," in history.diff()[0]


async def test_a_turn_that_fails_is_cut_or_only_chats_is_recorded(thread, history, folder):
    async def agent(turn):
        write(folder, {f"turn{turn.number}": ""})
        if turn.number == 2:
            return "not a result"
        if turn.number == 3:
            await asyncio.Event().wait()
        return TurnResult(reply="Done.")

    async with thread.worker(GoalPlugin(agent, workspace=folder)):
        await thread.say("Hello")
        await until(lambda: has_ended(thread, 1))
        assert b"turn1" in history.diff(1)[0]
        await thread.set_goal("Fail, then hang")
        assert (await thread.wait()).phase == "error"
        await thread.resume()
        await until((folder / "turn3").exists)
        await thread.pause()
        await until(lambda: has_ended(thread, 3))
    assert [each.name for each in history.changes().files] == ["turn2", "turn3"]


async def has_ended(thread, turns):
    return len((await thread.state()).turns) == turns


async def test_a_patch_of_a_subfolder_applies_in_its_repository(turn, history, folder):
    subprocess.run(["git", "init", "-q", folder.parent], check=True)
    await turn({"a": "2\n"})
    subprocess.run(["git", "apply", "-R"], input=history.diff()[0], cwd=folder, check=True)
    assert (folder / "a").read_text() == "1\n"


async def test_the_turns_that_an_app_runs_are_the_goals(thread, history, folder):
    history.start(await thread.set_goal("Change things", drive="external"))
    write(folder, {"a": "2\n"})
    assert b"+2" in history.diff()[0] and go_back(history).names == ["a"]


async def test_what_a_killed_worker_left_is_its_turns(turn, history, folder):
    goal = await turn({})
    history.open_turn(goal, 2)
    write(folder, {"left": ""})
    history.open_turn(goal, 2)
    write(folder, {"later": ""})
    history.close_turn()
    assert b"left" in history.diff(2)[0]
    assert undo.plan(history, "0").shared == ["left"]  # a person may have written it since


async def test_a_snapshot_that_fails_halts_the_goal_and_loses_no_usage(turn, history):
    goal = await turn(lambda: (history.folder / "snapshots.db").write_text("broken" * 99))
    assert (goal.phase, goal.usage.tokens) == ("error", 7)
    assert "cannot be recorded" in goal.halt.detail
    goal = await turn(lambda: pytest.fail("The agent ran with no snapshot."))
    assert (goal.phase, goal.usage.tokens) == ("error", 7)


async def test_the_store_grows_by_what_changed_and_a_new_goal_frees_the_rest(
    turn, thread, history, folder
):
    (folder / "data").write_bytes(os.urandom(1 << 20))
    await turn({})
    size = (history.folder / "snapshots.db").stat().st_size
    await turn({"a": "2\n", "data": None})
    assert 0 <= (history.folder / "snapshots.db").stat().st_size - size < 10_000
    await thread.clear()
    await turn({})
    assert (history.folder / "snapshots.db").stat().st_size < 100_000


async def test_diff_and_undo_from_the_terminal(folder, goals):
    prompts, thread = [], goals.thread(goals.task_queue)

    async def agent(turn):
        prompts.append(turn.prompt)
        write(folder, {"a": "\x1b[2J\n"})
        await asyncio.Event().wait()

    plugins = [GoalPlugin(agent, workspace=folder)]
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=plugins):
        await thread.set_goal("Change things")
        await until(lambda: prompts)
        assert "Pause first" in (await cli("undo", thread.id, "--yes")).err
        await thread.pause()
        await until(lambda: has_ended(thread, 1))
        shown, asked = await asyncio.gather(cli("diff", thread.id), cli("undo", thread.id))
        assert shown.out.endswith("-1\n+\x1b[2J\n") and asked.code == 1 and "--yes" in asked.err
        done = await cli("undo", thread.id, "--yes")
        assert "--to before-undo-1" in done.out and (folder / "a").read_text() == "1\n"
        await thread.resume()
        await until(lambda: prompts[1:])
        assert "put these files back" in prompts[1]
        await thread.pause()
