"""The agent behind --model: what it is offered and told, and what its file tools do."""

import json
import re

import pytest

from tests.support.agents import DONE
from tests.support.model_server import Say, call
from threadgoal import command_check
from threadgoal.agents.pydantic.builtin import builtin_agent

pytestmark = pytest.mark.in_memory


@pytest.fixture
def use(thread, serve, scripted, tmp_path):
    """Makes the calls in one response, and returns what the model is shown for each."""

    async def use(*calls, kind="openai", **terms):
        model = scripted(Say(calls=[made for step in calls for made in step.calls]), DONE, "Done.")
        async with serve(builtin_agent(getattr(model, kind)("gpt-4o"), tmp_path)):
            await thread.set_goal("Ship it", **terms)
            await thread.wait()
        return model.requests[1].texts[-len(calls) :]

    return use


async def test_it_is_offered_few_short_tools_and_reads_the_projects_instructions(
    thread, serve, scripted, tmp_path
):
    (tmp_path / "CLAUDE.md").write_text("Indent with tabs.")
    model = scripted(DONE, "Done.", "Hello.")
    agent = builtin_agent(model.openai(), tmp_path, instructions="Write in Welsh.")
    async with serve(agent, check=command_check("true", tmp_path)):
        await thread.set_goal("Ship it")
        await thread.wait()
        (tmp_path / "AGENTS.md").write_text("Indent with spaces.")
        await thread.clear()
        await thread.say("hi")
    first, chat = model.requests[0], model.requests[-1]
    assert "goal_set" not in first.tools and "run_check" in first.tools and "goal_set" in chat.tools
    assert max(len(json.dumps(request.body["tools"])) for request in (first, chat)) <= 4100
    assert "with tabs" in first.text and "in Welsh" in first.text and "with spaces" in chat.text


async def test_an_edit_keeps_a_files_line_ends_and_byte_order_mark(use, tmp_path):
    (file := tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n")
    await use(
        call("edit_file", path="a.txt", old_text="one\ntwo", new_text="1\n2"),
        call("edit_file", path="a.txt", old_text="three", new_text="3\n4"),
    )
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n3\r\n4\r\n"


async def test_files_are_written_moved_and_deleted_with_their_folders(use, tmp_path):
    (tmp_path / "old" / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to("kept")
    (tmp_path / "kept").write_text("kept")
    await use(
        call("write_file", path="a/b/c.txt", content="c"),
        call("move_file", path="a/b/c.txt", new_path="d/e.txt"),
        *(call("delete_file", path=path) for path in ("old", "a", "link")),
    )
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert left == {"kept", "d", "d/e.txt"}


async def test_delete_and_move_keep_to_what_may_be_changed(use, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    for file in (tmp_path / "app/.env", tmp_path / ".git/HEAD", tmp_path / "a", outside / "b"):
        file.parent.mkdir(exist_ok=True)
        file.write_text("kept")
    (tmp_path / "link").symlink_to(outside)
    before = sorted([*tmp_path.rglob("*"), *outside.rglob("*")])
    moves = [("app/.env", "c"), ("app", "c"), ("a", "link/c"), ("a", ".git/c"), ("a", "app")]
    told = await use(
        *(call("delete_file", path=path) for path in (".", "app", ".git", "link/b", "../x", "no")),
        *(call("move_file", path=path, new_path=new) for path, new in moves),
    )
    assert sorted([*tmp_path.rglob("*"), *outside.rglob("*")]) == before
    assert not [text for text in told if "Deleted" in text or "Moved" in text]


async def test_four_files_of_27_kb_are_read_whole_at_once(use, tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text("".join(f"{name}{n:04} {'x' * 20}\n" for n in range(1000)))
    told = await use(*(call("read_file", path=name, offset=0) for name in "abcd"), cost_budget=50)
    assert [text.count("x" * 20) for text in told] == [1000] * 4


@pytest.mark.parametrize("terms", [{}, {"token_budget": 12_000}])
async def test_a_cut_names_the_lines_and_how_to_get_them(use, tmp_path, terms):
    (tmp_path / "big").write_text("".join(f"line {n} {'xxxxxxx ' * 5}\n" for n in range(1, 1901)))
    [told] = await use(call("read_file", path="big"), **terms)
    shown = {int(number) for number in re.findall(r"line (\d+) x", told)}
    first_missing = min(set(range(1, 1901)) - shown)
    assert re.search(rf"(offset=|from line ){first_missing}\b", told)


async def test_secret_files_are_neither_read_nor_searched_but_templates_are_read(use, tmp_path):
    secrets = [".env.production", "app/prod.env", "server.key", ".git/config", "SECRETS.yaml"]
    for name in secrets:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("swordfish")
    (tmp_path / "link.txt").symlink_to("server.key")
    (tmp_path / ".env.example").write_text("KEY=")
    *told, template = await use(
        *(call("read_file", path=name) for name in (*secrets, "link.txt")),
        *(call("search_files", pattern="sword", path=name) for name in (".", ".git", *secrets)),
        *(call("search_files", pattern="sword", include_glob=glob) for glob in ("*", ".env*")),
        call("read_file", path=".env.example"),
    )
    assert "swordfish" not in "".join(told) and "KEY=" in template
