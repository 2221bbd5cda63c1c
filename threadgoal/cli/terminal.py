"""Printing. What a model, a tool or a user wrote stays text: it cannot drive the terminal."""

import json
import re
import sys
import time
from functools import cache

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"working": "cyan", "waiting": "blue", "complete": "green", "error": "red"}


def colour(phase: str) -> str:
    return _COLOURS.get(phase, "yellow")


def inert(text: str) -> str:
    """Control characters are spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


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
