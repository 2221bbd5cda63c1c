"""The goals in a Markdown list, read as people type one.

Markdown's own rules misread many lists, such as one with two spaces of indent under "1.". So lines
are read one by one, and a line that could mean two things is refused by its number.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import Refused
from ...rules.text import headline
from ..inputs import as_typed
from .list_item import Item, Line, refused, setting_in, with_settings

MOST_GOALS = 100
_MARKER = re.compile(
    r"""(?: [-*+](?:\s+|$) | [-+](?=[^\W\d]|[`\[]) | \*(?=[^\W\d][^*]*$) | [•●○◦▪■‣·–—]\s*
          | (?P<number>\(?\d{1,3}[.)])(?![\d.)])\s* | (?=\[\s*\S?\s*\]\s|[☐☑☒✅✓✔])
        )
        (?: \[(?P<box>\s*\S?\s*)\](?!\() | (?P<sign>[☐☑☒✅✓✔])\ufe0f? )? \s*""",
    re.VERBOSE,
)
_OPEN, _CLOSED = ("", "~", "/", "☐"), ("x", "-", "☑", "☒", "✅", "✓", "✔")
_HEADING = re.compile(r"#{1,6}(\s.*)?|([-*_=]\s*){3,}|</?details[^>]*>.*|<summary>.*</summary>")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_CODE_OR_COMMENT = re.compile(r"(?ms)(^ *```.*?^ *```|`[^`\n]*`)|<!--.*?-->")


class ListFile(NamedTuple):
    """The open items, and the text outside all items, which every goal gets."""

    items: list[Item]
    context: str


@dataclass
class _Entry:
    """An item as it was typed."""

    first: Line
    marker: re.Match[str]
    rest: list[Line] = field(default_factory=list)

    @property
    def words(self) -> str:
        return self.marker.string[self.marker.end() :]

    def is_open(self) -> bool:
        box = (self.marker["box"] or self.marker["sign"] or "").strip().lower()
        if box not in _OPEN + _CLOSED:
            raise refused(self.first, f"[{box}] is no status. Use [ ] to run it, or [x] to skip.")
        if box in _CLOSED or re.fullmatch(r"~~((?!~~).)*~~\W*", self.words):
            return False
        if self.words.startswith("~~"):
            raise refused(self.first, "It is partly struck out. Tick it off, or remove that part.")
        return True


def parse(text: str) -> ListFile:
    entries, outside = _split(_lines(text))
    found: dict[tuple[str, str | None], tuple[int, Item]] = {}
    for entry in filter(_Entry.is_open, entries):
        item, number = with_settings(entry.words, entry.rest), entry.first.number
        if earlier := found.get(item.identity):
            cause = f"Lines {earlier[0]} and {number} are the same goal. Remove one."
            raise Refused("invalid", cause)
        if item.objective:
            found[item.identity] = number, item
    if len(found) > MOST_GOALS:
        cause = f"The list has {len(found):,} goals, and the limit is {MOST_GOALS}. Split it."
        raise Refused("too_large", cause)
    if not found:
        cause = "Every item is ticked off or blank." if entries else "The file has no list."
        raise Refused("invalid", f"{cause} Start each goal on a line with a dash: - Fix the login")
    context = textwrap.dedent("\n".join(line.text for line in outside))
    return ListFile(
        [item for _, item in found.values()], re.sub(r"\n{3,}", "\n\n", context).strip()
    )


def _lines(text: str) -> Iterator[Line]:
    """Without comments, and without quote marks that are around the whole text."""
    text = as_typed(text)
    if not re.search(r"(?m)^[^>\n]", text):
        text = textwrap.dedent(re.sub(r"(?m)^>", "", text))
    text = _CODE_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    opening, fence = None, ""
    for number, raw in enumerate(text.split("\n"), 1):
        found = _FENCE.match(raw)
        yield (line := Line(number, raw.rstrip(), is_code=bool(opening)))
        if opening and raw.strip().startswith(fence):
            opening = None
        elif found and not opening:
            opening, fence = line, found[1]
    if opening:
        raise refused(opening, f"This code block is never closed. End it with {fence}.")


def _split(lines: Iterator[Line]) -> tuple[list[_Entry], list[Line]]:
    """The items, each with what is indented under it, and the lines that are outside them."""
    entries: list[_Entry] = []
    outside: list[Line] = []
    entry, follows_text = None, False
    for line in lines:
        text = line.text.strip()
        marker = _MARKER.match(text)
        if line.is_code or not text:
            (entry.rest if entry else outside).append(line)
        elif entry and line.indent > entry.first.indent + bool(marker):
            entry.rest.append(line)
        elif _HEADING.fullmatch(text):
            entry = None
        elif entry and follows_text and entry.rest and entry.rest[-1].text.endswith("\\"):
            entry.rest.append(line)
        elif marker:
            _require_item(line, marker, entry)
            entries.append(entry := _Entry(line, marker))
        elif text.startswith(">") and _MARKER.match(text.lstrip("> ")):
            raise refused(line, "It is a quoted item. Remove the > to run it, or else the bullet.")
        elif entry and follows_text:
            if not (entry.is_open() or setting_in(line)):
                way = (
                    "Give it a dash to run it, indent it to skip it, or put a blank line before it."
                )
                raise refused(line, f"It follows an item that is ticked off. {way}")
            entry.rest.append(line)
        else:
            if setting := setting_in(line):
                raise refused(line, f"It is in no item. Indent it, or give --{setting[0]} to all.")
            outside += [Line(line.number, ""), line] if entry else [line]
            entry = None
        follows_text = bool(text)
    return entries, outside


def _require_item(line: Line, marker: re.Match[str], before: _Entry | None) -> None:
    """Refuse what may be meant as a part of the item before it."""
    is_setting = setting_in(line) and marker.string[marker.end() :][:1].islower()
    if is_setting or (before and before.marker["number"] and not marker["number"]):
        owner = f"under {headline(before.words, 30)!r}" if before else "under its item"
        raise refused(
            line,
            f"Is it a goal of its own? If not, indent it {owner}. If so, reword "
            "it or number it like the others.",
        )
