"""Reading a list of goals, as people write one."""

import textwrap

import pytest

from threadgoal import Refused
from threadgoal.cli.start.list_file import parse
from threadgoal.cli.start.list_item import Item

TWO = ["Fix the login", "Add a test"]


def items(text):
    return parse(text).items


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
        "1.Fix the login\n2.Add a test\n",
        "*Fix the login\n● Add a test\n",
        "- Fix the login\n<details>\n<summary>More</summary>\n- Add a test\n</details>\n",
        "> - Fix the login\n> - Add a test\n",
        "```md\n- Fix the login\n- Add a test\n```\n",
        "- Fix the login\n- [-] Dropped\n- ~~Struck~~\n  check: false\n- ✅ Done\n☐ Add a test\n",
        " 9. Fix the login\n10. Add a test\n",
    ],
)
def test_each_open_item_is_a_goal(text):
    assert parse(text) == ([Item(objective) for objective in TWO], "")


@pytest.mark.parametrize("indent", ["  ", "   ", "    ", "\t"])
def test_any_indent_puts_a_line_under_a_numbered_item(indent):
    text = f"1. Add a flag\n{indent}- Keep the default\n{indent}- check: false\n2. Two"
    assert items(text) == [Item("Add a flag\n- Keep the default", "false"), Item("Two")]


@pytest.mark.parametrize(
    ("lines", "own"),
    [
        ("check: make \\\n    a \\\n  b", {"check": "make a b"}),
        ("Check: ls a", {"check": "ls a"}),
        ("budget: 3usd", {"terms": {"cost_budget": 3}}),
        ("- **Budget**: $2.50", {"terms": {"cost_budget": 2.5}}),
        ("budget: 200k\n  max turns: 5", {"terms": {"token_budget": 200_000, "max_turns": 5}}),
        ("time_budget: 30m", {"terms": {"time_budget_seconds": 1800}}),
        ("criterion: It reads\n    well", {"terms": {"criteria": ["It reads well"]}}),
        ("criteria:\n    - One\n    - Two", {"terms": {"criteria": ["One", "Two"]}}),
        ("Allow test changes: yes", {"allow_test_changes": True}),
    ],
)
def test_an_item_may_have_its_own_settings(lines, own):
    assert items(f"- Fix a\n  {lines}\n") == [Item("Fix a", **own)]


def test_a_code_block_holds_no_setting_and_no_comment():
    block = "```yaml\ncheck: rm -r a\n<!-- kept -->\n```"
    assert items(f"- Fix a\n{textwrap.indent(block, '  ')}") == [Item(f"Fix a\n{block}")]


def test_what_is_under_an_item_belongs_to_it():
    text = "- [Issue](x) first\n  - keep the API\n\n  ```\n  - make test\n  ```\n- Two\nlines\n"
    assert objectives(text) == [
        "[Issue](x) first\n- keep the API\n\n```\n- make test\n```",
        "Two\nlines",
    ]


def test_text_outside_the_items_is_shared_context():
    text = "# Tonight\n*Never* touch the docs.\n- Fix the login\n- Add a test\n\n2.5 is out.\n"
    assert objectives(text) == TWO
    assert parse(text).context == "*Never* touch the docs.\n\n2.5 is out."


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no list"),
        ("Fix the login\nAdd a test\n", "no list"),
        ("- [x] Done\n", "ticked off"),
        ("- a\n  check:\n", "Line 2.*after the colon"),
        ("- a\n  check: b\n  check: c\n", "Line 3.*one check"),
        ("- a\n  Check: that it reads well\n", "Line 2.*criterion"),
        ("- a\n  Check: nothing else breaks\n", "Line 2.*criterion"),
        ("- a\n  chek: make\n", "Line 2.*Did you mean check"),
        ("- a\n  budget: 30m\n", "Line 2.*unit"),
        ("- a\n  budget: 1,50 usd\n", "Line 2.*two ways"),
        ("- a\n- check: make\n", "Line 2.*indent it"),
        ("- a\n\ncheck: make\n", "Line 3.*in no item"),
        ("1. a\n- keep b\n2. c\n", "Line 2.*indent it"),
        ("- [x] a\nFix b\n- c\n", "Line 2.*ticked off"),
        ("- a\n\n> - b\n", "Line 3.*quoted"),
        ("- [?] a\n", "Line 1.*no status"),
        ("- ~~a~~ b\n", "Line 1.*partly struck"),
        ("- a\n  ```\n- b\n", "Line 2.*never closed"),
        ("- a\n- b\n- a\n", "Lines 1 and 3"),
        ("".join(f"- goal {n}\n" for n in range(101)), "limit is 100"),
    ],
)
def test_a_list_that_cannot_be_run_is_refused(text, words):
    with pytest.raises(Refused, match=words):
        objectives(text)
