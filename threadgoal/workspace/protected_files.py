"""Which of a workspace's files a check rests on."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from .folders import walk
from .snapshots import LARGEST_FILE, Scanner, Snapshot

TEST = re.compile(
    r"""(^|/)(tests?|__tests__|__mocks__|__snapshots__|specs?|testdata|fixtures|e2e)/
      | (^|/)(tests?|test[_-][^/]*|run[_-]?tests?)\.\w+$
      | [._-](test|tests|spec|cy)\.\w+$
      | (^|/|\.|[a-z])Tests?/ | [a-z](Tests?|Spec)\.(java|kt|scala|cs|swift|php)$ | \.feature$""",
    re.VERBOSE,
)
"""Tests and their fixtures, by the conventions of the common languages."""
_RUNNER = re.compile(
    r"""(^|/)(
        conftest\.py | (site|user)customize\.py | [^/]*\.pth | entry_points\.txt | noxfile\.py
      | \.?pytest\.(ini|toml) | tox\.ini | setup\.cfg | pyproject\.toml | \.coveragerc
      | \.gitignore | package\.json | \.npmrc | tsconfig[^/]*\.json | \.mocharc[^/]* | \.babelrc
      | (jest|vitest|vite|ava|playwright|babel|node)\.(config|setup|workspace)\.\w+
      | setupTests\.\w+ | go\.work | Cargo\.toml | \.cargo/config(\.toml)? | nextest\.toml
      | pom\.xml | (build|settings)\.gradle(\.kts)? | CMakeLists\.txt | [^/]*\.csproj
      | \.rspec | Rakefile | phpunit\.xml(\.dist)? | deno\.jsonc?
      | (GNUm|M|m)akefile | [^/]*\.mk | [Jj]ustfile
    )$""",
    re.VERBOSE,
)
LINTER = re.compile(
    r"""(^|/)(
        \.(?!git|docker|npm)\w*ignore | \.?mypy\.ini | \.?ruff\.toml | \.flake8 | \.?pylintrc
      | pyrightconfig\.json | \.(eslint|prettier|stylelint|shellcheck)rc[^/]* | biome\.jsonc?
      | (eslint|prettier)\.config\.\w+ | \.golangci\.\w+ | \.?(clippy|rustfmt)\.toml
    )$""",
    re.VERBOSE,
)
"""The settings of linters and formatters, and the lists of files that tools pass over."""
LINTER_SECTION = re.compile(rb'(?m)^\[(tool\.)?(ruff|mypy|flake8|black|py(lint|right))|"eslint[CI]')
_INTERPRETER = re.compile(r"(python[\d.]*|(ba|z|da)?sh|node|ruby|perl|php|tsx|pytest|source|\.)")
# These look at the files that they are given, which are therefore the work and not the check.
_INSPECTOR = re.compile(
    r"e?grep|rg|test|\[|cat|ls|stat|wc|head|tail|jq|sed|awk|sort|ruff|mypy|black|flake8|pylint"
    r"|pyright|eslint|prettier|tsc|shellcheck|gcc|g\+\+|cc|clang|rustc|gofmt|javac"
)
_WRAPPER = re.compile(r"!|\w+=.*|env|exec|time|timeout|\d+[sm]?|uv|poetry|run|npx|if|then|do|[@-]")
_DEPENDENCIES = re.compile(r".*[dD]ependenc.*|version|description|requires-python")

# Of the installed packages, these are watched: what loads by itself, and the test runners.
SELF_LOADING = re.compile(r"\.pth$|/(site|user)customize\b")
_RUNNERS = re.compile(r"/(\.?bin|_?pytest\w*|pluggy|@?(jest|vitest)[\w-]*|mocha|chai|expect)/")
PYTEST = re.compile(r"/lib/[^/]+/site-packages/(_?pytest|pluggy)[/.].*")


class ProtectedFiles:
    """Tells the files that a check rests on from the work that it checks."""

    def __init__(self, named: Sequence[str], globs: Sequence[str]) -> None:
        self._named, self._globs = (
            set(named),
            [glob.removeprefix("./").rstrip("/") for glob in globs],
        )

    def __contains__(self, entry: object) -> bool:
        if (name := str(entry)) in self._named or TEST.search(name) or _RUNNER.search(name):
            return True
        if LINTER.search(name):
            return True
        return any(fnmatch(f"/{name}/", f"*/{glob.removeprefix('**/')}/*") for glob in self._globs)


def watched(workspace: Path, now: Snapshot) -> Snapshot:
    """The files of installed packages by which a check could be made to pass."""
    folders = (name for name in now if name.endswith("/"))
    packages = (f + name for f in folders for name in walk(workspace / f, into_installed=True))
    return Scanner(workspace).keys(
        name
        for name in packages
        if "/.cache/" not in f"/{name}"
        and (_RUNNERS.search(name) or SELF_LOADING.search(name) or PYTEST.search(name))
    )


def named_by(command: str, workspace: Path, objective: str) -> set[str]:
    """The files that a command names, and those that its scripts name in turn.

    A file that is only read, and that the objective names too, is the agent's to change.
    """
    found: set[str] = set()
    texts = [command]
    while texts:
        for program, word in _words(texts.pop()):
            executed = word == program or _INTERPRETER.fullmatch(Path(program).name)
            for name in _files_meant(word, workspace) - found:
                if executed or not (_INSPECTOR.fullmatch(program) or Path(name).name in objective):
                    found.add(name)
                    texts += _scripts_in(workspace / name)
            if word == program and (runner := _RUNS_FILE.get(program)) and runner not in found:
                found.add(runner)
                texts += _scripts_in(workspace / runner)
    # `python -m pytest` would run a pytest.py in the workspace before the real one.
    modules = re.findall(r"-m\s*(\w+)", command)
    return found | {f"{name}{end}" for name in modules for end in (".py", "/__main__.py")}


_RUNS_FILE = {"make": "Makefile", **dict.fromkeys(("npm", "yarn", "pnpm"), "package.json")}


def _words(script: str) -> Iterator[tuple[str, str]]:
    """Each word of a shell script, with the program that it is given to. Rough is enough."""
    for step in re.split(r"[;&|\n()`]+", script):
        words = re.findall(r"[^\s'\"<>]+", step)
        while words and _WRAPPER.fullmatch(words[0]):
            del words[0]
        if words[1:2] == ["-m"] and words[2:] and _only_reads(words[2], words[3:]):
            words = ["cat", *words[3:]]
        yield from ((words[0].lstrip("@"), word.lstrip("@")) for word in words)


def _only_reads(module: str, arguments: list[str]) -> bool:
    """Whether `python -m` with this module is given the work, and not a script to run."""
    is_source = all(word.endswith(".py") or word.startswith("-") for word in arguments)
    return bool(_INSPECTOR.fullmatch(module)) or (module == "doctest" and is_source)


def _files_meant(word: str, workspace: Path) -> set[str]:
    with suppress(OSError, ValueError):
        path = (workspace / word.rpartition("=")[2].partition("::")[0]).resolve()
        if path.is_file():
            return {path.relative_to(workspace).as_posix()}
    return set()


def _scripts_in(file: Path) -> list[str]:
    """The shell commands that check something in a script, a Makefile or a package.json."""
    with suppress(OSError, ValueError, LookupError, AttributeError, TypeError):
        text = file.read_text() if file.stat().st_size < LARGEST_FILE else ""
        if file.name == "package.json":
            return [str(v) for k, v in json.loads(text)["scripts"].items() if _CHECKS.search(k)]
        if file.name == "Makefile":
            rules = re.findall(r"(?m)^([\w-]+):.*\n((?:\t.*\n?)+)", text)
            return [recipe for target, recipe in rules if _CHECKS.search(target)]
        if file.suffix == ".sh" or re.match(r"#!.*sh\b", text):
            return [re.sub(r"(?m)^\s*#.*", "", text)]
    return []


_CHECKS = re.compile(r"test|check|verify|lint|\bci\b")


def only_dependencies_differ(name: str, old: bytes, new: bytes) -> bool:
    """Whether a manifest has changed in nothing but what the project depends on."""
    if Path(name).name not in ("pyproject.toml", "package.json", "Cargo.toml"):
        return False
    parse = json.loads if name.endswith(".json") else tomllib.loads
    with suppress(ValueError):
        return _settings(parse(old.decode())) == _settings(parse(new.decode()))
    return False


def _settings(table: object) -> object:
    if not isinstance(table, dict):
        return table
    kept = {
        key: _settings(value) for key, value in table.items() if not _DEPENDENCIES.fullmatch(key)
    }
    return {key: value for key, value in kept.items() if value != {}}
