"""Objectives, limits and checklists, from the command line, files and standard input."""

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from ..errors import Refused
from ..rules import commands
from .amounts import NONE, More
from .options import GoalOptions

LARGEST_FILE = 1 << 20
_LIMITS = ("token_budget", "cost_budget", "time_budget_seconds", "max_turns")
_BULLET = r"(?:[-*+•–]|\d+[.)])"
_ITEM = re.compile(rf"(?:{_BULLET}\s*)?\[(\s*\S?\s*)\](?!\()\s*(.*)|{_BULLET}(?:\s+(.*))?")
_BOXES = {"": "pending"} | dict.fromkeys("~/", "in_progress") | dict.fromkeys("x✓✔", "completed")


def read(source: str | Path) -> str:
    """A file, or standard input for `-`."""
    name = "Standard input" if str(source) == "-" else str(source)
    try:
        where = sys.stdin.fileno() if str(source) == "-" else source
        with open(where, encoding="utf-8-sig", closefd=where is source) as file:
            text = file.read(LARGEST_FILE + 1)
    except UnicodeDecodeError:
        raise Refused("invalid", f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > LARGEST_FILE:
        raise Refused("too_large", f"{name} is over 1 MB, far more than a goal can hold.")
    if "\0" in text:
        raise Refused("invalid", f"{name} is not UTF-8 text. Save it as UTF-8.")
    return text


def read_json(source: str | Path) -> Any:
    text = read(source)
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Refused("invalid", f"{source} is not JSON: {error}") from None


def goal_fields(terms: GoalOptions, signal: str) -> dict[str, Any]:
    """The fields that were given, checked now so that a mistake does not wait for a server."""
    limits = {name: value for name in _LIMITS if (value := getattr(terms, name)) is not None}
    fields = {name: None if value == NONE else value for name, value in limits.items()}
    if terms.criterion:
        fields["criteria"] = None if terms.criterion == ["none"] else terms.criterion
    if terms.result_schema:
        fields["result_schema"] = read_json(terms.result_schema)
    if terms.after:
        fields["after"] = None if terms.after == ["none"] else terms.after
    if terms.file and terms.objective is not None:
        raise Refused("invalid", "Give the objective or --file, not both.")
    if terms.file or terms.objective == "-":
        fields["objective"] = read(terms.file or "-").strip()
    elif terms.objective is not None:
        fields["objective"] = terms.objective.strip()
    commands.parse(signal, fields)
    return fields


def added_up(fields: dict[str, Any], limited: object) -> dict[str, Any]:
    """The fields, with each amount such as +1usd added to that limit of a goal or shared budget."""
    sums = {}
    for name, more in fields.items():
        if isinstance(more, More):
            if (limit := getattr(limited, name, None)) is None:
                words = name.removesuffix("_seconds").replace("_", " ")
                raise Refused("invalid", f"There is no {words} to add to. Leave out the plus.")
            sums[name] = round(limit + more, 9)
    return fields | sums


def as_typed(text: str) -> str:
    """Text without what pasting adds: colour codes, odd spaces, an indent or a fence around all."""
    text = textwrap.dedent(re.sub(r"\x1b\[[\d;]*m|[\u200b\ufeff]", "", text).replace("\xa0", " "))
    fenced = re.fullmatch(r"(\s*)```\w*(\n(?:(?!```).)*)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def checklist(text: str) -> Any:
    """Todos from JSON, a Markdown list, or plain lines."""
    text = as_typed(text)
    if not re.match(r'\s*(\{|\[\s*[{"]|\[\s*\]\s*$)', text):
        return _items(_prose(text))
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused("invalid", f"The list is not valid JSON: {error}") from None
    return data.get("items", data.get("todos", data)) if isinstance(data, dict) else data


def _prose(text: str) -> dict[int, str]:
    """The lines by number, less blank ones, headings, rules, comments and code."""
    from markdown_it import MarkdownIt

    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    for token in MarkdownIt().parse(text):
        comment = token.type == "html_block" and token.content.lstrip().startswith("<!--")
        if token.map and (comment or token.type in ("fence", "code_block", "hr", "heading_open")):
            for index in range(*token.map):
                lines.pop(index + 1, None)
    return lines


def _items(lines: dict[int, str]) -> list[dict[str, str]]:
    if not lines:
        raise Refused("invalid", "Found no items such as - [ ] a. To empty a list: todos clear.")
    if not any(_ITEM.fullmatch(line.strip()) for line in lines.values()):
        for number in (n for n, line in lines.items() if re.match(r'\s*(\{|\[\s*([{"]|$))', line)):
            raise Refused("invalid", f"Line {number} looks like JSON, which must come first.")
        return [{"content": line} for line in lines.values()]
    items: list[dict[str, str]] = []
    for number, raw in lines.items():
        if found := _ITEM.fullmatch(line := raw.strip()):
            box = (found[1] or "").strip().lower()
            if box not in _BOXES:
                cause = f"Line {number}: [{box}] is no status. Use [ ], [~] or [x]."
                raise Refused("invalid", cause)
            items.append({"content": found[2] or found[3] or "", "status": _BOXES[box]})
        elif items and raw[0].isspace():
            items[-1]["content"] += f" {line}"
        elif items or re.search(r"\[.?\]", line):  # otherwise it is a title
            cause = f"Line {number}: {line[:40]!r} is no item. Start it with - [ ], or remove it."
            raise Refused("invalid", cause)
    return items
