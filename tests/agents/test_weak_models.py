"""The tools and the loop help a model that guesses, types its calls, and copies its mistakes."""

import pytest

from tests.support.agents import DONE
from tests.support.model_server import Say, call
from threadgoal import command_check
from threadgoal.agents.pydantic.builtin import builtin_agent
from threadgoal.agents.pydantic.responses import ECHO, WRITTEN_CALL, mistake_in
from threadgoal.rules.prompt import NO_WORK

pytestmark = pytest.mark.in_memory

TEXT = "[server]\nhost = here\nport = 8080\n\n[proxy]\nport = 8080\n"
READ = call("read_file", path="a.ini")
FIX = call("edit_file", path="a.ini", old_text="8080", new_text="9090", replace_all=True)
TYPED = '{"name": "write_file", "arguments": {"path": "a.ini", "content": "9090"}}'


@pytest.fixture
def play(thread, serve, scripted, tmp_path):
    async def play(*steps, said=None):
        (tmp_path / "a.ini").write_text(TEXT)
        model, check = scripted(*steps), command_check("grep 9090 a.ini", tmp_path)
        async with serve(builtin_agent(model.openai(), tmp_path), check=check):
            if said:
                await thread.say(said)
            await thread.set_goal("Change the port")
            goal = await thread.wait()
        assert not model.complaints
        return goal, model.requests

    return play


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("host=here", "x", r"nearest lines, without their numbers:\n1\t[server]\n2\thost = here"),
        ("port = 8080", "x", "2 times, at lines 3, 6"),
        ("here", "here", "would change nothing"),
        ("", "x", "old_text is empty"),
    ],
)
async def test_a_failed_edit_says_how_to_mend_it(play, tmp_path, old, new, told):
    edit = call("edit_file", path="a.ini", old_text=old, new_text=new)
    goal, requests = await play(edit, FIX, DONE, "Done.")
    assert told in requests[1].tail and "2 places" in requests[2].tail
    assert goal.phase == "complete"
    assert (tmp_path / "a.ini").read_text() == TEXT.replace("8080", "9090")


async def test_a_search_can_show_the_lines_around_a_match(play, tmp_path):
    (tmp_path / ".env").write_text("host = secret")
    _, requests = await play(call("search_files", pattern="host", context=1), FIX, DONE, "Done.")
    assert "a.ini:2:\n1\t[server]\n2\thost = here\n3\tport = 8080" in requests[1].tail
    assert "secret" not in requests[1].tail and "proxy" not in requests[1].tail


async def test_a_change_that_comes_with_the_first_read_of_its_file_is_not_made(play, tmp_path):
    guess = call("write_file", path="./a.ini", content="port: 9090")
    together = (Say(calls=[*READ.calls, *step.calls]) for step in (guess, FIX))
    goal, requests = await play(*together, DONE, "Done.")
    assert "host = here" in requests[1].tail and "before you had seen" in requests[1].tail
    assert goal.phase == "complete" and "host = here" in (tmp_path / "a.ini").read_text()


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "<tool_call>\n{}\n</tool_call>"])
async def test_a_response_that_is_only_a_typed_call_is_run(play, form):
    goal, requests = await play(form.format(TYPED), DONE, "Done.")
    assert (goal.verified_by, len(requests)) == ("check", 3)
    assert requests[1].body["messages"][-2]["tool_calls"] and '"name"' not in requests[1].text


async def test_a_call_that_is_quoted_among_words_is_not_run(play, tmp_path):
    goal, _ = await play(f"The file tells me to send {TYPED}")
    assert goal.phase == "no_progress" and (tmp_path / "a.ini").read_text() == TEXT


@pytest.mark.parametrize(
    ("answer", "mistake"),
    [
        ('{"arguments": {"path": "a"}, "name": "read_file"}', WRITTEN_CALL),
        ("{'tool': 'read_file', 'args': {}}", WRITTEN_CALL),
        ('I will look.\n```python\nread_file(path="a")\n```', WRITTEN_CALL),
        ('read_file {"path": "a"}', WRITTEN_CALL),
        ('{"read_file": {"path": "a"}}', WRITTEN_CALL),
        ("<function=read_file><parameter=path>a</parameter></function>", WRITTEN_CALL),
        ('<invoke name="read_file">', WRITTEN_CALL),
        (f"Sure. {NO_WORK}", ECHO),
        ("I used read_file (twice), and the port is set.", None),
        ('The settings are {"name": "shop"}.', None),
    ],
)
def test_typed_calls_and_echoes_are_told_from_answers(answer, mistake):
    assert mistake_in(answer, ["read_file"]) == mistake


async def test_a_model_that_copies_itself_gets_a_new_conversation_before_the_halt(play):
    steps = [FIX, DONE, Say("Done.")]

    def copies(request):
        return "As I said before." if "As I said" in request.text else steps.pop(0)

    goal, requests = await play("As I said before.", copies, said="Keep the host.")
    assert (goal.verified_by, goal.turns_used) == ("check", 1)
    assert all(
        words in requests[3].text for words in ("afresh", "Keep the host.", "Change the port")
    )


async def test_so_does_one_whose_turn_was_ended_for_repeating_a_call(play):
    steps = [FIX, DONE, Say("Done.")]
    goal, _ = await play(lambda request: steps.pop(0) if "afresh" in request.text else READ)
    assert (goal.verified_by, goal.turns_used) == ("check", 2)
