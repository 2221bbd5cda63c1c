"""Reading a list of goals, as people write one."""

import pytest

from threadgoal import Refused
from threadgoal.cli.start.list_file import Item, items

TWO = ["Fix the login", "Add a test"]


def objectives(text):
    return [item.objective for item in items(text)]


@pytest.mark.parametrize("line", ["check: make a", "- Check: `make a`", "**check:** make a "])
def test_an_item_may_have_its_own_check(line):
    found = items(f"- Fix a\n  {line}\n  Keep b.\n- Check: the docs")
    assert found == [Item("Fix a\nKeep b.", "make a"), Item("Check: the docs")]


@pytest.mark.parametrize(
    "text",
    [
        "- Fix the login\n- Add a test\n",
        "# Tonight\n\n* Fix the login  \n\n## Later\n+ Add a test",
        "\x1b[32m- Fix the login\x1b[0m\n- Add a test",
        "1. Fix the login\n2) Add a test\n",
        "- [ ] Fix the login\n- [x] Done already\n- [] Add a test\n- [ ]\n-\n",
        "[ ] Fix the login\n[X] Done already\n[ ] Add a test\n",
        "• Fix the login\n•\tAdd a test\n",
        "-Fix the login\n-\xa0Add a test\n",
        "    - Fix the login\n    - Add a test\n",
        "- Fix the login\n<!--\n- Not tonight\n-->\n---\n - Add a test\n",
    ],
)
def test_each_open_item_is_a_goal(text, capsys):
    assert objectives(text) == TWO and not capsys.readouterr().err


def test_what_is_under_an_item_belongs_to_it():
    text = "- [Issue](x) first\n  - keep the API\n\n  ```\n  - make test\n  ```\n- Two\nlines\n"
    assert objectives(text) == [
        "[Issue](x) first\n- keep the API\n\n```\n- make test\n```",
        "Two\nlines",
    ]


def test_text_that_no_goal_gets_is_pointed_out(capsys):
    assert objectives("Never touch the docs.\n\n- Fix the login\n- Add a test\n") == TWO
    assert "Line 1 is in no item" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no list"),
        ("Fix the login\nAdd a test\n", "no list"),
        ("- [x] Done\n", "ticked off"),
        ("- a\n  check:\n", "line 1 may have one check"),
        ("- a\n- b\n- a\n", "Lines 1 and 3"),
        ("".join(f"- goal {n}\n" for n in range(101)), "limit is 100"),
    ],
)
def test_a_list_that_cannot_be_run_is_refused(text, words):
    with pytest.raises(Refused, match=words):
        objectives(text)
