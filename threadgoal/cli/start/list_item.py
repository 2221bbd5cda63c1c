"""One item of a list, and the lines under it that give it a check, limits or criteria."""

import re
import shutil
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple

from typer import BadParameter

from ...errors import Refused
from ...rules.text import headline
from .. import amounts

_LIMITS: dict[str, tuple[str, Callable[[str], float]]] = {
    "cost-budget": ("cost_budget", amounts.dollars),
    "token-budget": ("token_budget", amounts.tokens),
    "time-budget": ("time_budget_seconds", amounts.seconds),
    "max-turns": ("max_turns", amounts.tokens),
}
_NAMES = ("check", "budget", "criterion", "criteria", "allow-test-changes", *_LIMITS)
_BULLET = r"\s*(?:(?:[-*+•●◦–]|\d+[.)])\s*)?"
_LABELLED = re.compile(rf"{_BULLET}[*_-]*([a-zA-Z][\w -]{{2,20}}?)[*_]*\s*:(?:\*\*|__)?\s*(.*)")
_PROSE = re.compile(r"(?i)(that|the|whether|it|its|all|each|every|no|make sure|ensure|verify)\s")
_ANSWERS = dict.fromkeys(("yes", "true", "on"), True) | dict.fromkeys(("no", "false", "off"), False)


class Line(NamedTuple):
    """A line of the file. Nothing in a code block is an item or a setting."""

    number: int
    text: str
    is_code: bool = False

    @property
    def indent(self) -> int:
        return len(text := self.text.expandtabs(4)) - len(text.lstrip())


@dataclass
class Item:
    """One goal, with what it has in place of the list's options."""

    objective: str
    check: str | None = None
    terms: dict[str, Any] = field(default_factory=dict)
    """Its limits and criteria, as `set_goal` takes them."""
    allow_test_changes: bool | None = None

    @property
    def identity(self) -> tuple[str, str | None]:
        """If one of these changes, it is another goal."""
        return self.objective, self.check


def refused(line: Line, cause: str) -> Refused:
    return Refused("invalid", f"Line {line.number}, {headline(line.text, 50)!r}: {cause}")


def _labelled(line: Line) -> tuple[str, str] | None:
    found = None if line.is_code else _LABELLED.fullmatch(line.text)
    return (re.sub("[ _]", "-", found[1].lower()), found[2]) if found else None


def setting_in(line: Line) -> tuple[str, str] | None:
    """The name and the value, if the line is like "check: pytest"."""
    return found if (found := _labelled(line)) and found[0] in _NAMES else None


def with_settings(words: str, below: list[Line]) -> Item:
    """The item that has these first words. Lines below that are no settings add to them."""
    item, kept, lines = Item(""), [], below.copy()
    while lines:
        line = lines.pop(0)
        if not (setting := setting_in(line)):
            _require_no_typo(line)
            kept.append(line.text)
            continue
        name, value = setting
        while value.endswith("\\") and lines:
            value = f"{value[:-1].rstrip()} {lines.pop(0).text.strip()}"
        deeper = []
        while lines and lines[0].indent > line.indent and not setting_in(lines[0]):
            deeper.append(lines.pop(0).text)
        try:
            _set(item, name, value, deeper, is_capital=name not in line.text)
        except BadParameter as error:
            raise refused(line, error.message) from None
    item.objective = f"{words}\n{textwrap.dedent('\n'.join(kept))}".strip()
    return item


def _require_no_typo(line: Line) -> None:
    if found := _labelled(line):
        for name in get_close_matches(found[0], _NAMES, 1, 0.82):
            raise refused(line, f"Did you mean {name}? If not, leave out the colon.")


def _set(item: Item, name: str, value: str, deeper: list[str], *, is_capital: bool) -> None:
    """`deeper` are the lines that are indented under the setting."""
    if name in ("criterion", "criteria"):
        parts = re.split(r"\n\s*(?:[-*+•]|\d+[.)])\s", "\n".join([value, *deeper]))
        if not (criteria := [" ".join(part.split()) for part in parts if part.strip()]):
            raise BadParameter("Say after the colon what must be true.")
        item.terms.setdefault("criteria", []).extend(criteria)
    elif deeper or not value:
        raise BadParameter("Put the value after the colon. To go on in the next line, end with \\.")
    elif name == "check":
        if item.check:
            raise BadParameter("An item may have one check. Join the commands with &&.")
        item.check = _command(value, is_capital)
    elif name == "allow-test-changes":
        if (answer := _ANSWERS.get(value.lower().strip("`."))) is None:
            raise BadParameter("Write yes or no.")
        item.allow_test_changes = answer
    else:
        term, parse = _LIMITS[_budget_meant(value) if name == "budget" else name]
        if term in item.terms:
            raise BadParameter("The item has this limit already.")
        amount = parse(value.strip("`"))
        item.terms[term] = None if amount == amounts.NONE else amount


def _command(value: str, is_capital: bool) -> str:
    """In backticks it is a command. Without, it may be a sentence, which no shell should get."""
    if quoted := re.fullmatch(r"`([^`]*\S[^`]*)`\.?", value):
        return quoted[1].strip()
    program = value.split()[0]
    is_unknown = is_capital and not ("/" in program or shutil.which(program))
    if _PROSE.match(value) or is_unknown or value.startswith("`"):
        raise BadParameter(
            "If it is a command, put it in backticks, with nothing after them. "
            'For a sentence that a judge must find true, write "criterion:".'
        )
    return value


def _budget_meant(value: str) -> str:
    """The unit says which budget it is. An "m" could be minutes or millions."""
    units = {
        "cost-budget": r"\$|usd|dollar",
        "token-budget": r"token|\d\s*k\b",
        "time-budget": r"\d\s*(h|min|s)",
    }
    if len(meant := [name for name in units if re.search(units[name], value.lower())]) != 1:
        raise BadParameter("Give one amount with its unit, as in 3usd, 200k tokens or 30min.")
    return meant[0]
