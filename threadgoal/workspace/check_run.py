"""One run of a check command, as the model and the rules are told of it."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..hooks import CheckResult
from ..rules.text import KB, clip, counted, mark
from . import process, runners
from .prepared import Ran
from .runners import Report

_MOST_READ = 32 << 20
_READ_WHOLE = KB
"""Output up to this size is never cut, so it needs no list of the failing tests after it."""


class WholeOutput(process.Output):
    """Also keeps the middle of a long output, in which tests have to be counted."""

    def __init__(self) -> None:
        super().__init__()
        self.whole = bytearray()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self.whole += data
        del self.whole[:-_MOST_READ]


@dataclass(frozen=True)
class CheckRun(CheckResult):
    """A command's result, with what its test runners reported."""

    tests: Report = field(default_factory=Report)
    failing: str = ""
    """The end of `output`, which names every failing test."""
    is_silent: bool = False
    """It failed, and printed nothing about why."""

    @staticmethod
    def of(command: str, ran: Ran, output: WholeOutput, timeout: float | None) -> CheckRun:
        code, stopped = ran.code, ran.code is None
        ending = f"The check was stopped after {timeout:g} s." if stopped else f"Exit code {code}."
        is_silent = bool(code) and runners.says_nothing_of_failing(ran.output[-4 * KB :])
        if is_silent and ran.output.strip():
            ending += " No test failed, so a later part of the command did."
        lines = [f"$ {command}", runners.without_chatter(ran.told), ending]
        told = "\n".join(filter(None, lines))
        tests = runners.read(output.whole.decode(errors="replace"), exited_well=code == 0)
        failing = _named(tests.failing) if code != 0 and len(told) > _READ_WHOLE else ""
        return CheckRun(
            code == 0, told + failing, tests=tests, failing=failing, is_silent=is_silent
        )

    def within(self, limit: int) -> CheckResult:
        """The result in `limit` bytes. The failing names are the last thing to be cut."""
        if (names := clip(self.failing, limit * 3 // 4)) != self.failing:
            names += "\nCall run_check to see them all."
        rest = self.output.removesuffix(self.failing)
        return CheckResult(self.passed, clip(rest, limit - len(names.encode()) - 100) + names)

    @property
    def failure(self) -> str:
        """A mark that stays the same until other tests fail, or more pass.

        A silent failure has none, as nothing shows that it is the same as the last.
        """
        names = "\n".join(sorted(self.tests.failing))
        return "" if self.is_silent else mark(str(self.tests.passed), names or self.output)


def _named(failing: list[str]) -> str:
    """Tests of one file or class share a line, so that more of them fit."""
    groups = defaultdict[str, list[str]](list)
    for name in failing:
        group, _, test = name.rpartition("::")
        groups[group and f"{group}: "].append(test)
    lines = [group + (", " if group else "\n").join(tests) for group, tests in groups.items()]
    return "\n".join(["", f"{counted(len(failing), 'failing test')}:", *lines]) if lines else ""
