"""What the sandbox kept from a command that failed.

A line of output is only a suspicion. It counts if it reports an error, and if the machine really
has what it asks for: that variable, that path, or something listening on that port. A network error
counts if the kernel saw a packet that had nowhere to go. A variable counts if the output shows
that it was looked for in the environment.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import guarded, network, variables
from .layout import Layout
from .variables import Source

_COLOR = re.compile(r"\x1b\[[\d;]*m")
# A failed comparison, a warning, or source code that a traceback quotes.
_NO_ERROR = re.compile(
    r"assert|expected|received|warn|retrying|skipping|^\W*(raise|throw|with|return|def|if|except)\b"
    r"|^(E\s+)?[-+?>] |\w\([^)]*['\"]",
    re.IGNORECASE,
)
_FAILED_TEST = re.compile(r"[Aa]ssert|[Ee]xpected|^\s*--- FAIL|panicked at")
_LAST_LINES = 25
_NO_INTERNET = re.compile(
    r"[Nn]etwork is unreachable|[Tt]emporary failure in name resolution|Could not resolve host"
    r"|\b(EAI_AGAIN|ENETUNREACH)\b|dial tcp: lookup .*connection refused"
    r"|No matching distribution found"
)
# How uv and Cargo say that their caches lack a package.
_NOT_CACHED = re.compile(
    r"[Nn]etwork (connectivity is|was) disabled|Packages were unavailable because the"
    r"|you're using offline mode|--offline was specified"
)
_NO_SUCH_HOST = re.compile(r"[\w-]\.(invalid|test|example|localhost)\b(?![./]\w*[jt]sx?\b)")
_REFUSED = re.compile(
    r"[Cc]onnection refused|\bECONNREFUSED\b|Connect call failed|Failed to connect to"
    r"|Could(n't| not) connect to server"
)
_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|::1)\W{1,6}(?:port\W{1,3})?(\d{2,5})\b")
_NOT_THERE = re.compile(r"[Nn]o such file|not found|ENOENT|does not exist|[Cc]annot find")
_READ_ONLY = re.compile(r"[Rr]ead-only file system")
# A path is in quotes, or else it runs to the next mark. It may then have other words after it.
_START = r"(?:\./)?(?:\.\.)?/"
_PATH = re.compile(
    rf"""['"`\u2018]({_START}[^'"`\u2019]+)['"`\u2019]|(?<![\w.:/])(?=({_START}[^:'"`,;()]+))"""
)
# After these, a relative path may start from another folder than the workspace.
_ELSEWHERE = re.compile(
    r"\b(cd|pushd|chdir)\b|\s(-C|--(prefix|directory|cwd))\b|Entering directory|find module"
)


@dataclass(frozen=True)
class Lack:
    """One thing that was missing, and the option that provides it."""

    cause: str
    option: str
    decisive: bool = False
    """It is why the command failed, and not a complaint along the way."""

    def __str__(self) -> str:
        return f"{self.cause} The user can allow that with {self.option}."


@dataclass(frozen=True)
class Limits:
    """What one command was given."""

    layout: Layout
    env: Mapping[str, str]
    secrets: Sequence[Path]
    has_ports: bool
    """Whether it reaches this machine's other ports."""
    counters: Path | None
    """If the network is closed, the file that the kernel's counts of packets are copied to."""

    def lacks(self, output: str, command: str, cwd: Path | None) -> list[Lack]:
        """No variable is decisive here, as a test may have removed it. See `suspects`."""
        lines = _lines(output)
        output = "\n".join(lines)
        start = None if _ELSEWHERE.search(f"{command}\n{output}") else cwd
        found = self._in(_errors(lines), output, start)
        decisive = self._in(_errors(_causes(lines)), output, start) if found else {}
        found |= {option: replace(lack, decisive=True) for option, lack in decisive.items()}
        names = variables.looked_up(_errors(lines), output) - self.env.keys()
        for source in variables.sources(names, self.env, self.secrets):
            if left := [name for name in source.names if name in names]:
                found |= {lack.option: lack for lack in held_back(left, source.file)}
                names -= set(left)
        return sorted(found.values(), key=lambda lack: not lack.decisive)[:5]

    def suspects(self, output: str) -> list[Source]:
        """The variables that may be why it failed. Only another run can tell."""
        names = variables.missed(_errors(_causes(_lines(output))))
        return list(variables.sources(names, self.env, self.secrets))

    def _in(self, errors: list[str], output: str, start: Path | None) -> dict[str, Lack]:
        found = [*self._paths(errors, start), *self._network(errors, output)]
        return {lack.option: lack for lack in found}

    def _paths(self, errors: list[str], start: Path | None) -> Iterator[Lack]:
        closed = [*guarded.paths(), Path("/proc"), Path("/dev")]
        for line in errors:
            if not (_NOT_THERE.search(line) or _READ_ONLY.search(line)):
                continue
            for path in _paths_in(line, start):
                if any(map(path.is_relative_to, closed)) or ".git" in path.parts:
                    continue
                if _NOT_THERE.search(line) and self._hides(path):
                    yield Lack(f"The sandbox hides {path}.", _allow(path))
                elif _READ_ONLY.search(line) and not self.layout.is_writable(path):
                    there = next(each for each in (path, *path.parents) if os.path.exists(each))
                    if os.access(there, os.W_OK) and not self._is_a_program(there):
                        yield Lack(f"In the sandbox, {there} is read-only.", _allow(there))

    def _hides(self, path: Path) -> bool:
        shown = self.layout.source(path)
        return os.path.exists(path) and not (self.layout.has(path) or os.path.exists(shown or ""))

    def _is_a_program(self, path: Path) -> bool:
        """A line often starts with the path of the program that prints it."""
        return path.is_file() and os.access(path, os.X_OK)

    def _network(self, errors: list[str], output: str) -> Iterator[Lack]:
        if self.counters and _needs_internet(errors, output, self.counters):
            yield Lack("The sandbox has no network.", "--allow-network")
        if not self.has_ports and any(map(_REFUSED.search, errors)):
            for port in sorted(set(map(int, _PORT.findall(output))) & network.other_ports()):
                yield Lack(f"The sandbox does not reach port {port} here.", "--allow-network")


def held_back(names: Sequence[str], file: Path | None) -> list[Lack]:
    """The lack of these variables, which are in a hidden file or else in the environment."""
    if file and names:
        return [Lack(f"The sandbox hides {file}, which sets {', '.join(names)}.", _allow(file))]
    return [Lack(f"The sandbox withholds {name}.", f"--env {name}") for name in names]


def still_missed(output: str) -> set[str]:
    """The variables that any error in this output may be about."""
    return variables.missed(_errors(_lines(output)))


def _lines(output: str) -> list[str]:
    return [line[:1000] for line in _COLOR.sub("", output).splitlines() if line.strip()]


def _errors(lines: list[str]) -> list[str]:
    return [line for line in lines if not _NO_ERROR.search(line)]


def _paths_in(line: str, start: Path | None) -> Iterator[Path]:
    """The paths that a line names. Relative ones are left out unless their `start` is known."""
    for quoted, bare in _PATH.findall(line):
        if not (start or (quoted or bare).startswith("/")):
            continue
        words = bare.strip().split(" ")
        names = [quoted] if quoted else [" ".join(words[:n]) for n in range(len(words), 0, -1)]
        paths = [Path(os.path.normpath((start or Path()) / name.rstrip("."))) for name in names]
        # A space is part of the path if that makes it a real one, or puts it in a real folder.
        *longer, first_word = paths
        placed = [p for p in longer if p.parent != first_word.parent and os.path.isdir(p.parent)]
        yield next(filter(os.path.exists, longer), placed[-1] if placed else first_word)


def _needs_internet(errors: list[str], output: str, counters: Path) -> bool:
    is_real = network.was_tried(counters) and not _NO_SUCH_HOST.search(output)
    patterns = (_NOT_CACHED, _NO_INTERNET) if is_real else (_NOT_CACHED,)
    return any(pattern.search(line) for pattern in patterns for line in errors)


def _causes(lines: list[str]) -> list[str]:
    """The lines that say why a command failed. After a failed test, only pytest marks those."""
    if marked := [line for line in lines if line.startswith("E   ")]:
        return marked
    return [] if any(map(_FAILED_TEST.search, lines)) else lines[-_LAST_LINES:]


def _allow(path: Path) -> str:
    return f"--allow-path {shlex.quote(str(path))}"
