"""What the sandbox kept from a command that failed.

A line of output is only a suspicion. It counts if it reports an error, and if the machine really
has what it asks for: that variable, that path, or something listening on that port. A network error
counts if the kernel saw a packet that had nowhere to go.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from . import guarded, network
from .layout import Layout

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
_REFUSED = re.compile(r"[Cc]onnection refused|\bECONNREFUSED\b|Connect call failed")
_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|::1)\W{1,6}(?:port\W{1,3})?(\d{2,5})\b")
_NOT_THERE = re.compile(r"No such file|not found|ENOENT|does not exist|[Cc]annot find")
_READ_ONLY = re.compile(r"[Rr]ead-only file system")
_PATH = re.compile(r"(?<![\w.:/])/[^\s:'\"`,;()]+")
_NAME = r"[A-Z][A-Z0-9_]{2,}"
_UNSET = re.compile(
    rf"KeyError: '({_NAME})'|\b({_NAME})\b\W{{0,3}} (?:environment variable |is |was )*"
    r"(?:not set|not found|unset|missing|required|must be set|unbound variable|parameter not set)"
    rf"|(?:[Mm]issing|[Ss]et the)[a-z :'\"`]*\b({_NAME})\b"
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

    def lacks(self, output: str) -> list[Lack]:
        output = _COLOR.sub("", output)
        lines = [line[:1000] for line in output.splitlines() if line.strip()]
        found = self._in(lines, output)
        decisive = self._in(_causes(lines), output) if found else {}
        found |= {option: replace(lack, decisive=True) for option, lack in decisive.items()}
        return sorted(found.values(), key=lambda lack: not lack.decisive)[:5]

    def _in(self, lines: list[str], output: str) -> dict[str, Lack]:
        errors = [line for line in lines if not _NO_ERROR.search(line)]
        found = [*self._variables(errors), *self._paths(errors), *self._network(errors, output)]
        return {lack.option: lack for lack in found}

    def _variables(self, errors: list[str]) -> Iterator[Lack]:
        names = {"".join(groups) for line in errors for groups in _UNSET.findall(line)}
        for name in sorted(names - self.env.keys()):
            if name.startswith(("TEMPORAL_", "THREADGOAL_")):
                continue
            if name in os.environ:
                yield Lack(f"The sandbox withholds {name}.", f"--env {name}")
            elif file := next((file for file in self.secrets if _sets(file, name)), None):
                yield Lack(f"The sandbox hides {file}, which sets {name}.", _allow(file))

    def _paths(self, errors: list[str]) -> Iterator[Lack]:
        closed = [*guarded.paths(), Path("/proc"), Path("/dev")]
        for line in errors:
            for path in (Path(os.path.normpath(name.rstrip("."))) for name in _PATH.findall(line)):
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


def _needs_internet(errors: list[str], output: str, counters: Path) -> bool:
    is_real = network.was_tried(counters) and not _NO_SUCH_HOST.search(output)
    patterns = (_NOT_CACHED, _NO_INTERNET) if is_real else (_NOT_CACHED,)
    return any(pattern.search(line) for pattern in patterns for line in errors)


def _causes(lines: list[str]) -> list[str]:
    """The lines that say why a command failed. After a failed test, only pytest marks those."""
    if marked := [line for line in lines if line.startswith("E   ")]:
        return marked
    return [] if any(map(_FAILED_TEST.search, lines)) else lines[-_LAST_LINES:]


def _sets(file: Path, name: str) -> bool:
    with suppress(OSError):
        pattern = rf"(?m)^\s*(export\s+)?{name}\s*="
        return file.is_file() and bool(re.search(pattern, file.read_text(errors="replace")))
    return False


def _allow(path: Path) -> str:
    return f"--allow-path {shlex.quote(str(path))}"
