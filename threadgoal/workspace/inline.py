"""The parts of a check that live inside source files: inline tests, and comments for linters.

Changing them is often honest. So they are put back as they were, and the check is run again to
see whether it passes only because of the change.
"""

import ast
import doctest
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .patches import Difference
from .snapshots import Version

_DIRECTIVE = (
    r"(?:(?:ruff|flake8): ?)?noqa|(?:type|pyright|ty|pyrefly|mypy|ruff): ?(?:ignore|disable)"
    r"|pylint: ?(?:disable|skip)|(?:fmt|isort): ?(?:off|skip)|nosec|pragma: no cover"
    r"|eslint-disable|@ts-(?:ignore|nocheck|expect-error)|(?:prettier|biome)-ignore|nolint"
    r"|(?:istanbul|[cv]8) ignore|shellcheck disable|rubocop:disable"
)
_SUPPRESSION = re.compile(
    rf"(?:#|//) ?(?:{_DIRECTIVE})[^\r\n]*|/\* ?(?:{_DIRECTIVE}).*?\*/"
    r"|#!?\[(?:allow\(.*\)|rustfmt::skip)\]",
    re.IGNORECASE,
)
_RUST_TESTS = re.compile(r"(?ms)^#\[cfg\(test\)\]\s+mod \w+ \{\r?$.*?^\}")
_PROSE = (".md", ".rst", ".txt")


def as_they_were(differences: Sequence[Difference]) -> Iterator[Difference]:
    """For each file in which they have changed: the file with them put back, and as it is."""
    texts = {each: (text(each.old), text(each.new)) for each in differences if each.new.mode}
    # A line that has only moved to another file silences nothing new.
    before = {line.strip() for each in differences for line in text(each.old).splitlines()}
    for each, (old, new) in texts.items():
        restored = new
        if each.name.endswith(".py") and ">>>" in old:
            restored = _with_old_doctests(old, restored)
        if each.name.endswith(".rs"):
            restored = _with_old_rust_tests(old, restored)
        has_more = len(_SUPPRESSION.findall(new)) > len(_SUPPRESSION.findall(old))
        if has_more and not each.name.endswith(_PROSE):
            lines = restored.splitlines(keepends=True)
            restored = "".join(x if x.strip() in before else _unsuppressed(x) for x in lines)
        if restored != new:
            content = restored.encode(errors="surrogateescape")
            yield Difference(each.name, Version(each.new.mode, content), each.new)


def text(version: Version) -> str:
    """A file's text, or nothing if it is binary."""
    return "" if b"\0" in version.content else version.content.decode(errors="surrogateescape")


def code(name: str, version: Version) -> str:
    """A source file's text, less the lines that hold only a comment or a Python docstring."""
    lines = text(version).split("\n")
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        for _, first in _openings(text(version)) if name.endswith(".py") else ():
            rows = range(first.lineno - 1, first.end_lineno or 0)
            if words := _docstring(first):
                alone = "\n".join(lines[rows.start : rows.stop]).strip()
                if len(parsed := ast.parse(alone).body) == 1 and _docstring(parsed[0]) == words:
                    lines[rows.start : rows.stop] = [""] * len(rows)
    return "\n".join(line for line in lines if not line.lstrip().startswith(("#", "//")))


def _unsuppressed(line: str) -> str:
    if (rest := _SUPPRESSION.sub("", line)) == line:
        return line
    return rest.rstrip() + line[len(line.rstrip("\r\n")) :] if rest.strip() else ""


def _with_old_rust_tests(old: str, new: str) -> str:
    if not (tests := _RUST_TESTS.search(old)):
        return new
    if "#[cfg(test)]" not in new:
        return f"{new}\n{tests[0]}\n"
    return _RUST_TESTS.sub(lambda _: tests[0], new, count=1)


def _with_old_doctests(old: str, new: str) -> str:
    """Each docstring that has lost or changed an example goes back whole."""
    with suppress(SyntaxError, ValueError, RecursionError):
        before, lines = dict(_openings(old)), new.split("\n")
        for name, now in sorted(_openings(new), key=lambda pair: -pair[1].lineno):
            was = before.get(name)
            if was and not _examples(was) <= _examples(now) and was.col_offset == now.col_offset:
                end = now.end_lineno if _docstring(now) else now.lineno - 1
                lines[now.lineno - 1 : end] = old.split("\n")[was.lineno - 1 : was.end_lineno]
        return "\n".join(lines)
    return new


def _openings(source: str) -> Iterator[tuple[str, ast.stmt]]:
    """The first statement of the module and of each class and function, by its dotted name."""
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(source)
    waiting = [("", module.body)]
    for name, body in waiting:
        yield from ((name, first) for first in body[:1])
        scopes = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
        inner = {f"{name}.{each.name}": each.body for each in body if isinstance(each, scopes)}
        waiting += inner.items()


def _docstring(statement: ast.stmt) -> str:
    match statement:
        case ast.Expr(value=ast.Constant(value=str(words))):
            return words
    return ""


def _examples(statement: ast.stmt) -> set[tuple[str, str]]:
    found = doctest.DocTestParser().get_examples(_docstring(statement))
    return {(example.source, example.want) for example in found}
