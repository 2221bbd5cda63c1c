"""Objectives, limits and checklists, from the command line, files and standard input."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..errors import Refused
from .amounts import NONE

LARGEST_FILE = 1 << 20
_LIMITS = {
    "token_budget": "token_budget",
    "cost_budget": "cost_budget",
    "time_budget": "time_budget_seconds",
    "max_turns": "max_turns",
}
_BULLET = r"(?:[-*+•–]|\d+[.)])"
_ITEM = re.compile(rf"(?:{_BULLET}\s*)?\[(\s*\S?\s*)\](?!\()\s*(.*)|{_BULLET}(?:\s+(.*))?")
_BOXES = {
    "": "pending",
    "~": "in_progress",
    "/": "in_progress",
    **dict.fromkeys("x✓✔", "completed"),
}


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


def terms(args: SimpleNamespace) -> dict[str, Any]:
    """The fields of `set_goal` or `amend` that were given."""
    fields: dict[str, Any] = {
        field: None if value == NONE else value
        for option, field in _LIMITS.items()
        if (value := getattr(args, option)) is not None
    }
    if args.criterion:
        fields["criteria"] = None if args.criterion == ["none"] else args.criterion
    if args.file and args.objective is not None:
        raise Refused("invalid", "Give the objective or --file, not both.")
    if args.file or args.objective == "-":
        fields["objective"] = read(args.file or "-").strip()
    elif args.objective is not None:
        fields["objective"] = args.objective.strip()
    return fields


def checklist(text: str) -> Any:
    """Todos from Markdown or JSON."""
    text = re.sub(r"(?m)\x1b\[[\d;]*m|^```\w*", "", text).replace("\xa0", " ")  # as pasted
    if re.match(r'\s*(\{|\[\s*[{"]|\[\s*\]\s*$)', text):
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Refused("invalid", f"The list is not valid JSON: {error}") from None
        return data.get("items", data.get("todos", data)) if isinstance(data, dict) else data
    items: list[dict[str, str]] = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip()
        if not line or re.fullmatch(r"#+(\s.*)?|[-=*_]{3,}|<!--.*-->", line):
            continue
        if found := _ITEM.fullmatch(line):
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
    if not items:
        raise Refused("invalid", "Found no items such as - [ ] a. To empty a list: todos clear.")
    return items
