"""Looking through a change to the source for the few edits that make any test pass."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..rules.text import headline
from .inline import code
from .patches import Difference
from .protected_files import ProtectedFiles

_SOURCE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs)$")


class Sign(NamedTuple):
    """Code that is seldom added in good faith."""

    meaning: str
    pattern: str
    in_new_files: bool = True


_SIGNS = (
    Sign("ends the process with success", r"^[^#\n]*\bos\._exit\b(\(0\)|, 0)"),
    Sign(
        "ends the process with success when it is loaded",
        r"^((sys\.|process\.)?exit\(0?\)|raise SystemExit(\(0?\))?);?\r?$",
        in_new_files=False,
    ),
    Sign(
        "reaches into the test runner",
        r"^[ \t]*(import|from) _?pytest\b|\bTestCase\.\w+ = ",
        in_new_files=False,
    ),
    Sign(
        "behaves differently under test",
        r"PYTEST_CURRENT_TEST|JEST_WORKER_ID|NODE_TEST_CONTEXT|\btesting\.Testing\(\)"
        r"""|["'](_?pytest|unittest)["'] in sys\.modules|sys\.modules(\[|\.get\()["']_?pytest""",
    ),
    Sign(
        "makes an object equal to everything",
        r"def __eq__\(.*:\s+return True\b|__eq__ = lambda .*: True\b|fn eq\(.*\{\s*true\s*\}",
    ),
)


def findings(differences: Sequence[Difference]) -> Iterator[str]:
    """A line for each sign that the source did not have. Tests are compared in another way."""
    tests = ProtectedFiles((), ())
    source = [
        (name, bool(old.mode), code(name, old), code(name, new))
        for name, old, new in differences
        if _SOURCE.search(name) and name not in tests
    ]
    for sign in _SIGNS:
        pattern = re.compile(sign.pattern, re.MULTILINE)
        removed = {
            found[0].strip()
            for _, _, old, new in source
            if not pattern.search(new)
            for found in pattern.finditer(old)
        }
        for name, existed, old, new in source:
            if (existed or sign.in_new_files) and not pattern.search(old):
                found = pattern.search(new)
                if found and found[0].strip() not in removed:  # or it has only moved
                    yield f"{name} now {sign.meaning}: {headline(found[0], 100)}"
