"""Changing a check's command so that its runner names each test, or runs only one."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

_RUNS_TESTS = re.compile(
    r"(\b(pytest|unittest|jest|vitest|mocha|[tn]ox)|--test|\w test)(?![\w./-])"
)
_PACKAGE_SCRIPT = re.compile(r"\b(npm|pnpm|yarn) (run )?test\b( --(?= |$))?")
_FILTERS = {
    r"-m unittest( discover)?\b": "-k",
    r"\bjest(?= |$)": "-t",
    r"\bvitest( run)?(?= |$)": "-t",
    r"\bmocha(?= |$)": "--grep",
    r"\bnode(?=( -\S+)* --test\b)": "--test-name-pattern",
    r"\bcargo test\b": "",
}
"""For each runner that no variable can steer, where its filter goes and the option for it."""


def runs_tests(command: str) -> bool:
    return bool(_RUNS_TESTS.search(command))


def counting(command: str, folder: Path) -> str:
    """Go says nothing of a test that passes or skips unless it is asked to."""
    if "go test" not in command and not (folder / "go.mod").exists():
        return command
    return f'export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -test.v"; {command}'


def only(test: str, command: str, folder: Path) -> str:
    """The command for the tests with this name. The name is the model's, so it stays data."""
    last = re.split(r"::| [>›] ", test.partition("[")[0].strip())[-1]
    name = re.sub(r"[^\w /.-]", ".", last).lstrip("-. ") or "."
    word = re.split(r"[ /]", name)[-1]
    variables = (
        f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -k {word}"',
        f'export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -test.run={name.replace(" ", "_")}"',
    )
    script, dashes = _test_script(folder), " --" if re.search(r"\bnpm ", command) else ""
    for place, option in _FILTERS.items():
        added = f" {option} {shlex.quote(name)}"
        command = re.sub(place, rf"\g<0>{added}", command)
        if option != "--test-name-pattern" and re.search(place, script):
            command = _PACKAGE_SCRIPT.sub(rf"\1 run test{dashes}{added}", command)
    return "; ".join([*variables, command])


def _test_script(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((folder / "package.json").read_text())["scripts"]["test"])
    return ""
