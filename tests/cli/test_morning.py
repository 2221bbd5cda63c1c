"""The morning after a list: the report, sending work back, and merging."""

import json
import signal
import sys

import pytest

from tests.cli.test_night import MODEL, by_objective, git
from tests.support.agents import DONE
from tests.support.harness import THREADGOAL, cli, finished, started, until
from tests.support.model_server import Say, call
from threadgoal.workspace.worktree.markers import NOTE

# At most one file may be named limit-*, so two goals that add one pass only by themselves.
CHECK = "test $(ls | grep -c ^limit-) -le 1 && ! grep -q broken *.txt"


def write(path, content):
    return call("write_file", path=path, content=content)


def does(*steps, summary="Done."):
    return [*steps, DONE, summary]


class Night:
    """A project, with a list that has run in it."""

    def __init__(self, folder, scripted):
        self.folder, self._scripted = folder, scripted

    async def run(self, scripts, *options, check=CHECK, code=0):
        self.model = self._scripted(by_objective(scripts))
        (self.folder / "list.md").write_text("".join(f"- {name}\n" for name in scripts))
        self.command = ("run", "--each", "list.md", "--worktree", *MODEL, "--check", check)
        return await self.cli(*self.command, *options, code=code)

    async def cli(self, *words, code=0):
        ran = await cli(*words, cwd=self.folder, env=self.model.env)
        assert ran.code == code, ran.out + ran.err
        return ran

    async def report(self):
        found = json.loads((await self.cli("report", "--json")).out)
        return {goal["objective"]: goal for goal in found["goals"]}

    def git(self, *words):
        return git(self.folder, *words).strip()

    def files(self):
        return self.git("ls-tree", "--name-only", "HEAD").split()


@pytest.fixture
def night(tmp_path, server, scripted):
    (folder := tmp_path / "project").mkdir()
    (folder / "shared.txt").write_text("first\n")
    (folder / "mine.txt").write_text("mine\n")
    git(folder, "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return Night(folder, scripted)


@pytest.mark.slow
async def test_one_say_and_one_merge_take_a_night_to_the_main_branch(night):
    await night.run(
        {
            "Left": does(write("shared.txt", "left\n"), summary="Mind the margin."),
            "Right": does(write("shared.txt", "right\n")) + does(write("shared.txt", "both\n")),
            "Low": does(write("limit-low", "1")),
            "High": does(write("limit-high", "2"))
            + does(call("move_file", path="limit-high", new_path="high")),
            "Redo": [*does(write("redo.txt", "poor\n")), write("redo.txt", "good\n"), "Redone."],
        }
    )
    found = await night.report()
    assert found["Left"]["summary"] == "Mind the margin."
    assert found["Left"]["conflicts"] == {found["Right"]["thread_id"]: ["shared.txt"]}
    assert not found["Low"]["conflicts"]
    assert "limit-low  +1 -0" in (await night.cli("diff", "--stat")).out
    assert "+poor" in (await night.cli("diff", "red")).out

    said = await night.cli("say", "Make it good", "--thread", "redo")
    assert said.out.startswith("Redone.") and "Verified by check" in said.out
    (night.folder / "mine.txt").write_text("half an edit\n")
    assert "--yes" in (await night.cli("merge", code=1)).err
    assert "Merged 5 goals" in (await night.cli("merge", "--yes")).out

    told = [request.tail for request in night.model.requests]
    assert any("conflict" in text and "shared.txt" in text for text in told)
    assert any("fails on the merged files" in text for text in told)
    assert night.files() == ["high", "limit-low", "mine.txt", "redo.txt", "shared.txt"]
    assert night.git("show", "HEAD:shared.txt", "HEAD:redo.txt") == "both\ngood"
    assert night.git("status", "--porcelain") == "M mine.txt\n?? list.md"
    assert len(night.git("reflog", "main").splitlines()) == 2
    assert night.git("branch") == "* main" and "\n" not in night.git("worktree", "list")
    assert [goal for goal in (await night.report()).values() if not goal["merged"]] == []

    asked = len(night.model.requests)
    await night.cli("delete", "--prefix", found["Low"]["thread_id"], "--yes")
    again = await night.cli(*night.command)
    assert "Verified" not in again.out and len(night.model.requests) == asked


@pytest.mark.slow
async def test_what_its_agent_cannot_fit_in_is_left_out_and_named(night):
    await night.run(
        {
            "Left": does(write("shared.txt", "left\n")),
            "Lazy": [*does(write("shared.txt", "lazy\n")), "It looks fine to me."],
            "Stuck": [*does(write("shared.txt", "x\n")), call("goal_blocked", reason="How?"), "?"],
            "Drops": does(write("shared.txt", "d\n")) + does(write("shared.txt", "left\n")),
            "Asks": [call("goal_blocked", reason="Which?"), "?"],
        },
        code=4,
    )
    merged = await night.cli("merge", "--yes", code=4)
    left_out = merged.out.partition("Left out:")[2]
    assert "no_progress" in left_out and "blocked. How?" in left_out and "/asks-" in merged.err
    assert "dropped all" in left_out and night.git("show", "HEAD:shared.txt") == "left"
    lazy = (await night.report())["Lazy"]
    assert lazy["needs_a_person"] and lazy["outcome"] != "complete"
    assert "Give a part of one" in (await night.cli("log", code=1)).err
    assert "Did you mean" in (await night.cli("log", lazy["thread_id"] + "x", code=1)).err
    assert "fits several" in (await night.cli("log", "l", code=1)).err


async def test_a_goal_must_not_break_the_check_of_one_before_it(night):
    scripts = {"One": does(write("one", "1")), "Two": [*does(write("two", "2")), "No."]}
    night.model = night._scripted(by_objective(scripts))
    (night.folder / "list.md").write_text("- One\n  check: ls one && ! ls two\n- Two\n")
    await night.cli("run", "--each", "list.md", "--worktree", *MODEL, "--check", "ls two")
    assert "fails `ls one" in (await night.cli("merge", "--yes", code=4)).out
    assert night.files() == ["mine.txt", "one", "shared.txt"]


async def test_feedback_that_breaks_the_check_is_not_offered_for_merging(night):
    steps = [*does(write("a.txt", "a")), "Because.", write("a.txt", "broken"), "Redone."]
    await night.run({"One": [*steps, call("goal_blocked", reason="Oh."), "?"]})
    assert "Verified by check" in (await night.cli("say", "Why?")).out
    name = (await night.report())["One"]["thread_id"]
    await night.cli("run", "Redo it", "--thread", name, code=4)
    assert "threadgoal merge" not in (await night.cli("report")).out
    await night.cli("merge", "--yes", code=4)
    assert "a.txt" not in night.files()


async def test_work_that_changed_since_it_was_verified_is_checked_again(night):
    await night.run({"One": [*does(write("a.txt", "a")), call("goal_blocked", reason="Oh."), "?"]})
    worktree = night.git("worktree", "list").splitlines()[1].split()[0]
    with open(f"{worktree}/a.txt", "w") as file:
        file.write("broken")
    assert "changed since it was verified" in (await night.cli("merge", "--yes", code=4)).out
    assert "claim of completion failed" in night.model.requests[3].text
    assert "a.txt" not in night.files()


@pytest.mark.slow
async def test_uncommitted_work_and_a_kill_leave_the_branch_as_it_was(night):
    slow = [Say("Hm.", delay=60), *does(write("shared.txt", "both\n"))]
    await night.run(
        {"Left": does(write("shared.txt", "l\n")), "Right": does(write("shared.txt", "r\n")) + slow}
    )
    before, asked = night.git("rev-parse", "HEAD"), len(night.model.requests)
    (night.folder / "shared.txt").write_text("half an edit\n")
    assert "Commit or stash" in (await night.cli("merge", "--yes", code=1)).err
    assert (night.folder / "shared.txt").read_text() == "half an edit\n"
    night.git("checkout", "shared.txt")

    async with started(THREADGOAL, "merge", "-y", cwd=night.folder, env=night.model.env) as merge:
        await until(lambda: len(night.model.requests) > asked)
        merge.send_signal(signal.SIGKILL)
        await finished(merge)
    assert night.git("rev-parse", "HEAD") == before and night.git("diff") == ""
    await night.cli("merge", "--yes")
    assert night.git("show", "HEAD:shared.txt") == "both" and night.git("branch") == "* main"


async def test_a_squashed_merge_counts_even_after_its_lines_change_again(night):
    await night.run({"One": does(write("shared.txt", "one\n"))})
    night.git("merge", "--squash", (await night.report())["One"]["branch"])
    night.git("commit", "-qm", "Squashed")
    assert (await night.report())["One"]["merged"]
    (night.folder / "shared.txt").write_text("later\n")
    night.git("commit", "-qam", "Later")
    goal = (await night.report())["One"]
    assert goal["merged"] and not goal["next"]
    await night.cli("delete", goal["thread_id"], "--yes")
    assert "is complete" in (await night.cli(*night.command)).out
    assert night.git("branch") == "* main" and len(night.model.requests) == 3


async def test_other_goals_work_never_counts_as_a_goals_own(night):
    right = [write("shared.txt", text) for text in ("right\n", "left\nright\n", "last\n")]
    await night.run(
        {
            "Left": does(write("shared.txt", "left\n"), write("test_left.txt", "a")),
            "Right": does(right[0]) + does(right[1]) + does(right[2]),
            "Third": does(write("test_third.txt", "b")),
        }
    )
    await night.cli("merge", "--yes")
    assert (await night.cli("diff", "right")).out.endswith("@@ -1 +1,2 @@\n left\n+right\n")
    said = await night.cli("say", "Once more", "--thread", "right")
    assert "Verified by check" in said.out and "test_" not in said.out
    await night.cli("merge", "--yes")
    assert night.git("show", "HEAD:shared.txt") == "last" and "test_third.txt" in night.files()


async def test_a_goal_with_a_score_is_not_sent_back(night):
    scripts = {name: [write("shared.txt", name[0]), "Done."] for name in ("Left", "Right")}
    await night.run(scripts, "--minimize", "wc -c <shared.txt", "--target", "1")
    assert "improve its score" in (await night.cli("merge", "--yes", code=4)).out
    assert night.git("show", "HEAD:shared.txt") == "L"


@pytest.mark.parametrize(
    "first", [call("delete_file", path="shared.txt"), write("shared.txt", "\0")]
)
async def test_a_conflict_without_markers_is_merged_only_once_it_is_resolved(night, first):
    resolve = [write("shared.txt", "both"), call("delete_file", path=NOTE)]
    await night.run(
        {
            "First": does(first),
            "Lazy": does(write("shared.txt", "lazy")) + does(),
            "Careful": does(write("shared.txt", "careful")) + does(*resolve),
        }
    )
    merged = await night.cli("merge", "--yes", code=4)
    assert "Merged 2 goals" in merged.out and "/lazy-" in merged.out.partition("Left out:")[2]
    assert night.git("show", "HEAD:shared.txt") == "both" and NOTE not in night.files()
    told = "".join(request.tail for request in night.model.requests)
    assert "deleted in the other work" in told or "binary files: shared.txt" in told
    found = await night.report()
    assert found["Lazy"]["needs_a_person"] and found["Lazy"]["outcome"] != "complete"
    assert [file["name"] for file in found["Careful"]["files"]] == ["shared.txt"]


async def test_rejected_work_does_not_come_in_with_a_goal_that_builds_on_it(night):
    one = [*does(write("one", "1")), call("goal_blocked", reason="How?"), "?"]
    await night.run({"One": one, "Two": does(write("two", "2"))}, "--in-order")
    await night.cli("say", "This is wrong", "--thread", "one", code=4)
    assert "builds on unmerged work" in (await night.cli("merge", "--yes", code=4)).out
    assert night.files() == ["mine.txt", "shared.txt"]


async def test_the_check_of_an_earlier_merge_counts_for_as_long_as_it_passes(night):
    scripts = {name: does(write(name.lower(), "1")) for name in ("One", "Two", "Three")}
    night.model = night._scripted(by_objective(scripts))
    (night.folder / "list.md").write_text("- One\n  check: ls one && ! ls two\n- Two\n- Three\n")
    await night.cli("run", "--each", "list.md", "--worktree", *MODEL, "--check", "true")
    await night.cli("merge", "one", "--yes")
    assert "fails `ls one" in (await night.cli("merge", "two", "--yes", code=4)).out
    night.git("rm", "one")
    night.git("commit", "-qm", "Drop it")
    assert "fails without this goal too" in (await night.cli("merge", "three", "--yes")).out
    assert night.files() == ["mine.txt", "shared.txt", "three"]


async def test_a_goal_with_an_unanswered_message_is_not_merged(night):
    await night.run({"One": does(write("one", "1"))})
    await night.cli("amend", "--thread", "one", "--token-budget", "1")
    await night.cli("say", "This is wrong", code=4)
    goal = (await night.report())["One"]
    assert goal["needs_a_person"] and "no answer" in goal["why"] and "amend" in goal["next"]
    assert "no answer" in (await night.cli("merge", "--yes", code=4)).out
    assert "one" not in night.files()


async def test_a_goal_that_gets_a_message_during_the_merge_is_left_out(night, tmp_path):
    (gate := tmp_path / "gate").mkdir()
    wait = f"while [ -e two -a -e {gate}/shut ]; do touch {gate}/in; sleep 0.1; done"
    scripts = {"One": does(write("one", "poor")) + does(write("one", "good"))}
    await night.run(scripts | {"Two": does(write("two", "2"))}, "--allow-path", gate, check=wait)
    (gate / "shut").touch()
    async with started(THREADGOAL, "merge", "-y", cwd=night.folder, env=night.model.env) as merge:
        await until((gate / "in").exists)
        await night.cli("say", "Make it good", "--thread", "one")
        (gate / "shut").unlink()
        ran = await finished(merge)
    assert ran.code == 4 and "got a message" in ran.out
    assert night.files() == ["mine.txt", "shared.txt", "two"]
    await night.cli("merge", "--yes")
    assert night.git("show", "HEAD:one") == "good"


@pytest.mark.slow
async def test_tests_that_another_goal_removed_do_not_count_against_one_that_goes_back(night):
    for name in ("test_a.py", "test_b.py"):
        (night.folder / name).write_text("def test_it(): pass\n")
    night.git("add", ".")
    night.git("commit", "-qm", "Add tests")
    scripts = {
        "Left": does(write("shared.txt", "l\n"), call("delete_file", path="test_a.py")),
        "Right": does(write("shared.txt", "r\n")) + does(write("shared.txt", "both\n")),
    }
    night.model = night._scripted(by_objective(scripts))
    (night.folder / "list.md").write_text("- Left\n  allow-test-changes: yes\n- Right\n")
    check = f"{sys.executable} -m pytest -q"
    await night.cli("run", "--each", "list.md", "--worktree", *MODEL, "--check", check)
    assert "Merged 2 goals" in (await night.cli("merge", "--yes")).out


async def test_a_refused_settings_file_stays_off_the_branch(night):
    await night.run({"One": does(write("one", "1"), write("threadgoal.toml.refused", "a"))})
    await night.cli("merge", "--yes")
    assert night.files() == ["mine.txt", "one", "shared.txt"]
