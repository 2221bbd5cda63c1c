"""The variables that a failed command says it did not find, and where the user keeps them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_NAME = r"[A-Z][A-Z0-9_]{2,}"
_KEY_ERROR = re.compile(r"KeyError: '(\w+)'")
_SHELL = re.compile(r": (\w+): (?:unbound variable|parameter (?:null or )?not set)")
_PROSE = re.compile(
    rf"\b({_NAME})\b\W{{0,3}} (?:environment variable |is |was )*"
    r"(?:not set|not found|unset|missing|required|must be set)"
    rf"|(?:[Mm]issing|[Ss]et the)[a-z :'\"`]*\b({_NAME})\b"
)
_ENVIRONMENT = re.compile(r"\benv(ironment)?[ _-]?var", re.IGNORECASE)
# A KeyError that os.environ raised, as Python and pytest print it. The frame comes before or after.
_OS = r"(?:<frozen os>|/os\.py)"
_FROM_ENVIRON = re.compile(
    rf"{_OS}.* in __getitem__\n(?: .*\n){{0,2}}(?:E +)?KeyError: '(\w+)'"
    rf"|KeyError: '(\w+)'\s+\S*{_OS}:\d+: KeyError"
    rf"|{_OS}:\d+: KeyError: '(\w+)'"
)


@dataclass(frozen=True)
class Source:
    """Variables that the sandbox holds back, in a hidden file or else in the environment."""

    names: Sequence[str]
    file: Path | None = None


def missed(errors: Iterable[str]) -> set[str]:
    """The names that may be variables. They may as well be keys that any dictionary lacks."""
    patterns = (_KEY_ERROR, _SHELL, _PROSE)
    return {name for line in errors for pattern in patterns for name in _names(pattern, line)}


def looked_up(errors: Iterable[str], output: str) -> set[str]:
    """The names that the output shows were looked for in the environment."""
    names = _names(_FROM_ENVIRON, output)
    for line in errors:
        names |= _names(_SHELL, line)
        if _ENVIRONMENT.search(line):
            names |= _names(_PROSE, line)
    return names


def sources(names: set[str], given: Mapping[str, str], secrets: Iterable[Path]) -> Iterator[Source]:
    """Where the user has these variables, with the likeliest place first."""
    wanted = sorted(name for name in names if not name.startswith(("TEMPORAL_", "THREADGOAL_")))
    if withheld := [name for name in wanted if name in os.environ and name not in given]:
        yield Source(withheld)
    for file in sorted(secrets, key=lambda file: len(str(file))):
        if hidden := [name for name in wanted if _sets(file, name)]:
            yield Source(hidden, file)


def _names(pattern: re.Pattern[str], text: str) -> set[str]:
    return {"".join(found.groups("")) for found in pattern.finditer(text)}


def _sets(file: Path, name: str) -> bool:
    with suppress(OSError):
        pattern = rf"(?m)^\s*(export\s+)?{name}\s*="
        return file.is_file() and bool(re.search(pattern, file.read_text(errors="replace")))
    return False
