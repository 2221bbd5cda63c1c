"""What a goal changed can be shown and taken back, and nobody else's work is lost by that."""

import asyncio
import os
import shutil
import subprocess

import pytest
from temporalio.worker import Worker

from tests.support.harness import cli, until
from threadgoal import GoalError, GoalPlugin, TurnResult
from threadgoal.local.home import thread_folder, thread_path
from threadgoal.testing import SimulatedThread
from threadgoal.workspace import snapshots, undo
from threadgoal.workspace.changes import Change, changed_files, summary
from threadgoal.workspace.history import History

from .test_goalposts import write

ODD = os.fsdecode(b'odd "name"\t\\ \xff\n')


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "work", {"a": "1\n"})
    return tmp_path / "work"


@pytest.fixture
def thread(tmp_path):
    return SimulatedThread(str(tmp_path))


@pytest.fixture
def history(thread):
    return History(thread.id)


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
    history.close("Undo")
    return planned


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
    goal = await turn({"a": "3\n2\n", "logo.png": "\0"})
    told = summary(changed_files(thread.id, goal.goal_id))
    assert told == "2 files changed:\n  a  +2 -1\n  logo.png  binary or large"
    assert history.diff(1)[0].endswith(b"@@ -1,1 +1,2 @@\n 1\n+2\n")
    go_back(history, "1")
    assert changed_files(thread.id, goal.goal_id) == [Change("a", 1, 0)]
    with pytest.raises(GoalError, match="turns 1 to 2"):
        history.diff(3)
    assert changed_files(thread.id, "other") is changed_files("nobody", "g") is None
    assert not thread_path("nobody").exists()


async def test_the_work_of_others_is_not_the_goals_and_is_never_lost(turn, thread, history, folder):
    await turn({"a": "1\ngoal\n", "own": ""})
    await turn({"theirs": "x\n"}, SimulatedThread(f"{thread.id}-other"))
    write(folder, {"a": "person\n1\ngoal\n", "mine": ""})
    goal = await turn({"a": "person\n1\ngoal\nagain\n"})
    assert changed_files(thread.id, goal.goal_id) == [Change("a", 2, 0), Change("own", 0, 0)]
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


async def test_what_is_not_covered_is_named_and_left_alone(turn, history, folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    write(folder, {".gitignore": "*.db", "my.db": "mine", "used.db": "1", ".env": "KEY=old"})
    large = "x" * (snapshots.LARGEST_FILE + 1)
    changes = {".gitignore": "a\nbuilt", "a": "2\n", "built": "", "used.db": "2", "big": large}
    await turn(changes | {".env": "KEY=new", "node_modules/x": ""})
    patch, left_out = history.diff()
    assert b"KEY" not in patch and b"-1\n+2\n" in patch and left_out == [".env", "big", "used.db"]
    assert go_back(history).uncovered == ["big", "built", "node_modules/", "used.db"]
    texts = [(folder / name).read_text() for name in ("a", "my.db", "used.db", ".env")]
    assert texts == ["1\n", "mine", "2", "KEY=old"]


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
        goal = await thread.set_goal("Fail, then hang")
        assert (await thread.wait()).phase == "error"
        await thread.resume()
        await until((folder / "turn3").exists)
        await thread.pause()
        await until(lambda: has_ended(thread, 3))
    assert [each.name for each in changed_files(thread.id, goal.goal_id)] == ["turn2", "turn3"]


async def has_ended(thread, turns):
    return len((await thread.state()).turns) == turns


async def test_a_patch_of_a_subfolder_applies_in_its_repository(turn, history, folder):
    subprocess.run(["git", "init", "-q", folder.parent], check=True)
    await turn({"a": "2\n"})
    subprocess.run(["git", "apply", "-R"], input=history.diff()[0], cwd=folder, check=True)
    assert (folder / "a").read_text() == "1\n"


async def test_the_turns_that_an_app_runs_are_the_goals(thread, history, folder):
    history.start(folder, await thread.set_goal("Change things", drive="external"))
    write(folder, {"a": "2\n"})
    assert b"+2" in history.diff()[0] and go_back(history).names == ["a"]


async def test_what_a_killed_worker_left_is_its_turns(turn, history, folder):
    goal = await turn({})
    history.open_turn(folder, goal, 2)
    write(folder, {"left": ""})
    history.open_turn(folder, goal, 2)
    write(folder, {"later": ""})
    history.close("Turn 2")
    assert b"left" in history.diff(2)[0]
    assert undo.plan(history, "0").shared == ["left"]  # a person may have written it since


async def test_a_snapshot_that_fails_loses_no_usage(turn, thread, caplog):
    goal = await turn(lambda: (thread_folder(thread.id) / "snapshots.db").write_text("broken" * 99))
    assert (goal.phase, goal.usage.tokens) == ("blocked", 7) and "cannot be recorded" in caplog.text


async def test_the_store_grows_by_what_changed_and_a_new_goal_frees_the_rest(
    turn, thread, history, folder
):
    (folder / "data").write_bytes(os.urandom(1 << 20))
    await turn({})
    size = history.file.stat().st_size
    await turn({"a": "2\n", "data": None})
    assert 0 <= history.file.stat().st_size - size < 10_000
    await thread.clear()
    await turn({})
    assert history.file.stat().st_size < 100_000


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
