"""The goals in a Markdown list."""

import re
import textwrap
from typing import NamedTuple

from markdown_it import MarkdownIt

from ...errors import Refused
from ...rules.text import headline
from ..inputs import as_typed
from ..terminal import warn

MOST_GOALS = 100
# Bullets as people type and paste them, at the start of a line: "• a", "-a" and a bare "[ ] a".
_LOOSE_BULLET = re.compile(r"(?m)^(?:[•–]\s*|-(?=[^\s-])|(?=\[[ xX]?\] ))")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])[ \t]*(?:\[(\s*\S?\s*)\](?!\())?")
_DONE = ("x", "X", "✓", "✔")
_CHECK = re.compile(r"(?im)^[ \t]*(?:[-*+][ \t]+)?(?:\*\*)?check:(?:\*\*)?[ \t]*(.*)\n?")


class Item(NamedTuple):
    """One goal. It has a check of its own if a line under it begins with "check:"."""

    objective: str
    check: str | None = None


def items(text: str) -> list[Item]:
    """One for each item that is not ticked off. What is indented under an item belongs to it."""
    text = _LOOSE_BULLET.sub("- ", as_typed(text))
    lines, found, has_items = text.split("\n"), dict[Item, int](), False
    for token in MarkdownIt().parse(text):
        start, end = token.map or (0, 0)
        if token.type in ("paragraph_open", "fence", "code_block") and token.level == 0:
            warn(
                f"Line {start + 1} is in no item, so no goal gets it: {headline(lines[start], 50)}"
            )
        elif token.type == "list_item_open" and token.level == 1:
            item, has_items = _item(lines[start:end], start + 1), True
            if item in found:
                cause = f"Lines {found[item]} and {start + 1} are the same goal. Remove one."
                raise Refused("invalid", cause)
            if item.objective:
                found[item] = start + 1
    if len(found) > MOST_GOALS:
        cause = f"The list has {len(found):,} goals, and the limit is {MOST_GOALS}. Split it."
        raise Refused("too_large", cause)
    if not found:
        cause = "Every item is ticked off or blank." if has_items else "The file has no list."
        raise Refused("invalid", f"{cause} Start each goal on a line with a dash: - Fix the login")
    return list(found)


def _item(lines: list[str], number: int) -> Item:
    marker = _MARKER.match(lines[0])
    assert marker
    if (marker[1] or "").strip() in _DONE:
        return Item("")
    rest = textwrap.dedent("\n".join(line.rstrip() for line in lines[1:]))
    checks = [re.sub(r"^`([^`]*)`$", r"\1", check).strip() for check in _CHECK.findall(rest)]
    if checks[1:] or not all(checks):
        raise Refused("invalid", f"The item at line {number} may have one check, with its command.")
    objective = "\n".join([lines[0][marker.end() :].strip(), _CHECK.sub("", rest)])
    return Item(objective.strip(), *checks)
