"""Printing. What a model, a tool or a user wrote stays text: it cannot drive the terminal."""

import json
import sys
import time
from functools import cache

from ..rules.text import inert as inert

_COLOURS = {"working": "cyan", "waiting": "blue", "complete": "green", "error": "red"}


def colour(phase: str) -> str:
    return _COLOURS.get(phase, "yellow")


def tell(text: str) -> None:
    print(inert(text), flush=True)


def tell_with_time(text: str) -> None:
    tell(f"{time.strftime('%H:%M:%S')}  {text}")


def warn(text: str) -> None:
    """For standard error: problems, and remarks that a script would not want in its output."""
    print(inert(text), file=sys.stderr, flush=True)


warn_once = cache(warn)


def ring() -> None:
    """Ring the terminal's bell, for a question that waits."""
    if sys.stdout.isatty():
        print("\a", end="", flush=True)


def tell_json(value: object, *, indent: int | None = 2) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=indent), flush=True)
