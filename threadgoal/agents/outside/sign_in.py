"""An agent's sign-in file, and the copy of it that the agent has in the sandbox.

A token that is renewed makes the old one worthless, so each side needs the other's renewals. Only
tokens and their dates pass to the user's file. Anything else in it could name an address or a
program that the agent would later trust.
"""

import asyncio
import json
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

LOOK_EVERY = 1
_LARGEST = 1 << 20
_RENEWED = re.compile(r"(access|refresh|id)_?(token)?|.*(expir|last_refresh).*", re.IGNORECASE)
_TOKEN = re.compile(r"[\w.~+/=:|-]+")


@dataclass(frozen=True)
class SignIn:
    """The user's file and the agent's copy."""

    real: Path
    copy: Path

    def exchange(self) -> None:
        """Pass on a renewal. If both sides have changed, the user's wins."""
        # Out of the agent's sight, and on disk, so that a renewal outlives a killed worker.
        agreed = self.copy.parent.with_name(f"{self.copy.parent.name}-{self.copy.name}")
        real = _read(self.real.resolve())
        if real is None:  # the user has signed out
            for file in (self.copy, agreed):
                file.unlink(missing_ok=True)
        elif real != _read(agreed) or (copy := _read(self.copy)) is None:
            _write(real, self.copy, agreed)
        elif copy != real:
            with suppress(ValueError, RecursionError):  # it is being written
                before = json.loads(real)
                if (after := _renewed(before, json.loads(copy))) != before:
                    _write(json.dumps(after, indent=2).encode(), self.real.resolve(), agreed)

    def renew_copy(self) -> None:
        """Before a turn, undo whatever else the agent did to its copy."""
        self.exchange()
        if (real := _read(self.real.resolve())) is not None:
            _write(real, self.copy)


@asynccontextmanager
async def exchanging(sign_ins: Sequence[SignIn]) -> AsyncIterator[None]:
    """Keep each copy and its original in step until the block ends."""

    def exchange() -> None:
        for sign_in in sign_ins:
            sign_in.exchange()

    async def keep_up() -> None:
        while sign_ins:
            await asyncio.sleep(LOOK_EVERY)
            exchange()

    for sign_in in sign_ins:
        sign_in.renew_copy()
    looking = asyncio.create_task(keep_up())
    try:
        yield
    finally:
        looking.cancel()
        exchange()


def _renewed(before: object, after: object, name: str = "") -> object:
    if isinstance(before, dict) and isinstance(after, dict):
        return {key: _renewed(value, after.get(key), key) for key, value in before.items()}
    is_plain = isinstance(after, str | int | float) and _TOKEN.fullmatch(str(after))
    return after if is_plain and _RENEWED.fullmatch(name) else before


def _read(file: Path) -> bytes | None:
    """The agent may have put a link or a pipe in its copy's place."""
    with suppress(OSError), open(os.open(file, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as opened:
        return opened.read(_LARGEST)
    return None


def _write(content: bytes, *files: Path) -> None:
    """The draft has a name that the agent cannot foresee, and is readable by its owner only."""
    for file in files:
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(content)
        shutil.rmtree(file, ignore_errors=True)  # if the agent has left a folder there
        os.replace(draft.name, file)
