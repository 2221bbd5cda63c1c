"""What the common test runners say of a run, read from a check's output."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from ..rules.text import counted

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\r")
_GO_CHATTER = re.compile(r"(?m)^(=== (RUN|PAUSE|CONT|NAME) .*| *--- PASS: .*)\n")


class Report(BaseModel):
    """The tests of one run of a check, over all the runners that it started."""

    runners: list[str] = []
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    extra: int = 0
    """How many of those that passed or failed may be no test, such as a file that did not load."""
    failing: list[str] = []
    cut_short: bool = False
    """The runner may have stopped before it had seen all the tests."""
    exited_well: bool = False

    @property
    def ran(self) -> int:
        """The least number of tests that ran."""
        return self.passed + self.failed - self.extra


def read(output: str, *, exited_well: bool) -> Report:
    text, whole = _COLOUR.sub("", output), Report(exited_well=exited_well)
    for runner, reader in _READERS.items():
        if part := reader(text):
            whole.runners.append(runner)
            for name in ("passed", "failed", "skipped", "extra", "failing"):
                setattr(whole, name, getattr(whole, name) + getattr(part, name))
            whole.cut_short |= part.cut_short
    whole.failing = list(dict.fromkeys(whole.failing))
    return whole


def says_nothing_of_failing(output: str) -> bool:
    """Whether the output is empty, or ends with the counts of tests that passed."""
    before, _, last = (text := output.strip()).rpartition("\n")
    whole, rest, end = (read(part, exited_well=False) for part in (text, before, last))
    return not text or ((whole != rest or bool(end.runners)) and not whole.failed)


def without_chatter(output: str) -> str:
    """Go is asked to name each test, so that they can be counted. Nobody needs to read that."""
    return _GO_CHATTER.sub("", output)


def losses(start: Report, now: Report, *, same_tests: bool) -> Iterator[str]:
    """How a run that exited with 0 falls short of the first. `same_tests` says that none is new."""
    # A run that failed may not have reached every test, which shows in more of them running now.
    has_grown = now.passed > start.passed + start.failed
    saw_all = start.exited_well or not (start.cut_short or has_grown)
    had_none = start.runners and not (start.passed or start.failed or start.skipped)
    if now.ran < start.ran:
        skipped = f", and {now.skipped:,} skipped" if now.skipped > start.skipped else ""
        yield f"{counted(start.ran, 'test')} ran at the start, and now {now.ran:,}{skipped}."
    elif same_tests and (more := now.skipped - start.skipped) > 0:
        if saw_all:
            yield f"{counted(more, 'more test')} skipped than at the start."
        elif start.cut_short or not had_none:
            unseen = "The first run stopped too early to show whether that is new."
            yield f"{counted(more, 'test')} skipped. {unseen}"


def contradictions(start: Report, now: Report) -> Iterator[str]:
    """Why the exit code 0 of this run cannot be believed."""
    for runner in start.runners:
        if runner not in now.runners:
            yield f"At the start {runner} reported on its tests, and now it reports nothing."
    if now.failed > (start.failed if start.exited_well else 0):
        yield f"The check exits with 0, although {counted(now.failed, 'test')} failed."


def proof(start: Report | None, now: Report) -> str:
    """The counts in a sentence, or nothing if no runner reported."""
    if not now.runners:
        return ""
    parts = [f"{counted(now.passed, 'test')} {'passes' if now.passed == 1 else 'pass'}"]
    parts += [f"{now.failed:,} failed"] if now.failed else []
    parts += [f"{now.skipped:,} skipped"] if now.skipped else []
    before = f"; {start.failed or 'none'} failed before" if start and start.runners else ""
    return f"{', '.join(parts)}{before}."


def _all(pattern: str, text: str) -> list[str]:
    return re.findall(pattern, text, re.MULTILINE)


def _counts(summaries: list[str]) -> Counter[str]:
    """The numbers in lines such as "1 failed, 2 passed", added up by the word after each."""
    counts = Counter[str]()
    for number, word in re.findall(r"(\d+) ([a-z]+)", "\n".join(summaries)):
        counts[word] += int(number)
    return counts


def _pytest(text: str) -> Report | None:
    line = r"^(?:=+ )?((?:\d+ [a-z ]+(?:, )?)+?|no tests ran) in [\d.]+s(?: \([\d:]+\))?(?: =+)?$"
    outcome = r"\d (passed|failed|skipped|deselected|x[a-z]+|errors?|warnings?)\b|no tests"
    summaries = [found for found in _all(line, text) if re.search(outcome, found)]
    failing = _all(r"^(?:FAILED|ERROR|SUBFAILED\S*) (\S+(?:::.+?|\.py))(?: - .*)?$", text)
    if summaries:
        counts = _counts(summaries)
    elif rows := _all(r"^(?:\S+\.py )?([.FEsxXu,-]+) +\[ *\d+%\]$", text):  # all that -qq leaves
        words = {".": "passed", "F": "failed", "E": "error", "s": "skipped", "x": "xfailed"}
        counts = Counter(words.get(sign, "") for sign in "".join(rows))
    else:
        return None
    errors = counts["error"] + counts["errors"]
    return Report(
        passed=counts["passed"] + counts["xpassed"],
        failed=counts["failed"] + errors,
        skipped=counts["skipped"] + counts["xfailed"],
        extra=errors + (len(_all("^SUBFAILED", text)) if summaries else 0),
        failing=failing,
        cut_short=bool(_all(r"^!+ .*(Interrupted|stopping after)", text)),
    )


def _unittest(text: str) -> Report | None:
    runs = re.findall(r"(?m)^Ran (\d+) tests? in [\d.]+s\n\n((?:OK|FAILED|NO TESTS).*)", text)
    if not runs:
        return None
    endings = " ".join(ending for _, ending in runs)
    skipped = sum(map(int, _all(r"(?:skipped|expected failures)=(\d+)", endings)))
    ran = max(sum(int(number) for number, _ in runs) - skipped, 0)
    failing = [*dict.fromkeys(_all(r"^(?:FAIL|ERROR): \S+ \(([\w.]+)\)", text))]
    failed = min(len(failing), ran) if "FAILED" in endings else 0
    unloaded = any("_FailedTest" in name for name in failing)
    return Report(
        passed=ran - failed, failed=failed, skipped=skipped, failing=failing, cut_short=unloaded
    )


def _summed(summaries: list[str], failing: list[str], *, cut_short: bool) -> Report | None:
    counts = _counts(summaries)
    report = Report(
        passed=counts["passed"] + counts["passing"],
        failed=counts["failed"] + counts["failing"],
        skipped=sum(counts[word] for word in ("skipped", "todo", "pending", "ignored")),
        failing=failing,
        cut_short=cut_short,
    )
    return report if summaries else None


def _jest(text: str) -> Report | None:
    failing = _all(r"^  ● (?!Console$|Test suite failed)(.+)", text)
    unloaded = "Test suite failed to run" in text
    return _summed(_all(r"^Tests: +(.*\d+ total)$", text), failing, cut_short=unloaded)


def _vitest(text: str) -> Report | None:
    summaries = _all(r"^ +Tests  (\d+ .*\(\d+\)|no tests)$", text)
    return _summed(summaries, _all(r"^ FAIL  (.+)", text), cut_short="Failed Suites" in text)


def _mocha(text: str) -> Report | None:
    summaries = _all(r"^  (\d+ passing \(\w+\)(?:\n  \d+ (?:pending|failing))*)$", text)
    titles = _all(r"^  \d+\) ((?:.*\n {5,}+){0,9}?.*):$", text) if summaries else []
    failing = [" ".join(title.split()) for title in titles]
    return _summed(summaries, failing, cut_short=any(" hook" in name for name in failing))


def _cargo(text: str) -> Report | None:
    summaries = _all(r"^test result: (?:ok|FAILED)\. (.*)", text)
    failing = _all(r"^---- (.+) stdout ----$", text)
    return _summed(summaries, failing, cut_short="test result: FAILED" in text)


def _node(text: str) -> Report | None:
    if not _all(r"^[ℹ#] duration_ms ", text):
        return None

    def total(words: str) -> int:
        return sum(map(int, _all(rf"^[ℹ#] (?:{words}) (\d+)$", text)))

    # A file that declares no test, or that exits before it can, counts as one.
    results = text.partition("✖ failing tests:")[0]
    files = _all(r"^(?:[✔✖]|(?:not )?ok \d+ -) \S+\.[cm]?[jt]s(?: \(|$)", results)
    failing = _all(r"^test at .*\n✖ (.+) \([\d.]+ms\)$", text) or _all(
        r"^ *not ok \d+ - (.+)", text
    )
    return Report(
        passed=total("pass"),
        failed=total("fail|cancelled"),
        skipped=total("skipped|todo"),
        extra=len(files),
        failing=failing,
        cut_short=bool(files),
    )


def _go(text: str) -> Report | None:
    if not (results := re.findall(r"(?m)^ *--- (PASS|FAIL|SKIP): (\S+) \(", text)):
        return None
    counts = Counter(result for result, _ in results)
    return Report(
        passed=counts["PASS"],
        failed=counts["FAIL"],
        skipped=counts["SKIP"],
        failing=[name for result, name in results if result == "FAIL"],
        cut_short=bool(_all(r"^panic: |\[(build|setup) failed\]$", text)),
    )


_READERS: dict[str, Callable[[str], Report | None]] = {
    "pytest": _pytest,
    "unittest": _unittest,
    "Jest": _jest,
    "Vitest": _vitest,
    "Mocha": _mocha,
    "Node": _node,
    "Go": _go,
    "Cargo": _cargo,
}
