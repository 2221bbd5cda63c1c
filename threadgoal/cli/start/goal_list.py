"""The objectives in a Markdown list."""

import re
import textwrap

from markdown_it import MarkdownIt

from ...errors import Refused
from ...rules.text import headline
from ..terminal import warn

MOST_GOALS = 100
# Bullets as people type and paste them, at the start of a line: "• a", "-a" and a bare "[ ] a".
_LOOSE_BULLET = re.compile(r"(?m)^(?:[•–]\s*|-(?=[^\s-])|(?=\[[ xX]?\] ))")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])[ \t]*(?:\[(\s*\S?\s*)\](?!\())?")
_DONE = ("x", "X", "✓", "✔")


def objectives(text: str) -> list[str]:
    """One for each item that is not ticked off. What is indented under an item belongs to it."""
    text = _LOOSE_BULLET.sub("- ", textwrap.dedent(text.replace("\xa0", " ")))
    lines, found, has_items = text.split("\n"), dict[str, int](), False
    for token in MarkdownIt().parse(text):
        start, end = token.map or (0, 0)
        if token.type in ("paragraph_open", "fence", "code_block") and token.level == 0:
            warn(
                f"Line {start + 1} is in no item, so no goal gets it: {headline(lines[start], 50)}"
            )
        elif token.type == "list_item_open" and token.level == 1:
            objective, has_items = _objective(lines[start:end]), True
            if objective in found:
                cause = f"Lines {found[objective]} and {start + 1} are the same goal. Remove one."
                raise Refused("invalid", cause)
            if objective:
                found[objective] = start + 1
    if len(found) > MOST_GOALS:
        cause = f"The list has {len(found):,} goals, and the limit is {MOST_GOALS}. Split it."
        raise Refused("too_large", cause)
    if not found:
        cause = "Every item is ticked off or blank." if has_items else "The file has no list."
        raise Refused("invalid", f"{cause} Start each goal on a line with a dash: - Fix the login")
    return list(found)


def _objective(lines: list[str]) -> str:
    marker = _MARKER.match(lines[0])
    assert marker
    if (marker[1] or "").strip() in _DONE:
        return ""
    rest = textwrap.dedent("\n".join(line.rstrip() for line in lines[1:]))
    return f"{lines[0][marker.end() :].strip()}\n{rest}".strip()
