"""The programs that make a sandbox: bubblewrap for its files, and pasta for its network."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

from ...errors import GoalError, Permanent
from ...local import conda
from ...local.home import home
from ...local.programs import find

ISOLATED = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
_WHOLE_MACHINE = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
_not_installable: set[str] = set()


class NoSandbox(Permanent):
    """This machine cannot make a sandbox."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"There is no sandbox here for the model's code: {cause} "
            "To run that code as you, with your files and network, use --no-sandbox."
        )


async def bubblewrap() -> str:
    """The system's, or else conda-forge's, once it has been seen to work."""
    if sys.platform != "linux":
        raise NoSandbox("it needs Linux.")
    found = find("bwrap") or await _installed("bubblewrap", "bwrap")
    await require(found, *ISOLATED, *_WHOLE_MACHINE)
    if "--tmp-overlay" not in _help(found) and found not in _not_installable:
        with suppress(NoSandbox):  # the old one will do, but shows package caches read-only
            newer = await _installed("bubblewrap", "bwrap")
            await require(newer, *ISOLATED, *_WHOLE_MACHINE)
            return newer
        _not_installable.add(found)
    return found


async def pasta() -> str:
    """The system's, unless it is from before 2025, or else conda-forge's."""
    found = find("pasta")
    if found and "--host-lo-to-ns-lo" in _help(found):
        return found
    return await _installed("passt", "pasta")


async def require(*launcher: str) -> None:
    """Raise unless these words can start a command."""
    if complaint := await asyncio.to_thread(_complaint, *launcher):
        raise NoSandbox(f"the system does not allow one. {complaint}")


def can_overlay(bwrap: str, folder: str) -> bool:
    """Not every kernel and file system can show a folder under a layer that takes the writes."""
    overlay = ("--overlay-src", folder, "--tmp-overlay", folder)
    return not _complaint(bwrap, *ISOLATED, *_WHOLE_MACHINE, *overlay)


async def _installed(package: str, program: str) -> str:
    try:
        return str(await conda.install(package, home() / "programs" / package) / program)
    except GoalError as error:
        raise NoSandbox(f"{package} is not installed. {error}") from None


@cache
def _help(program: str) -> str:
    ran = subprocess.run([program, "--help"], capture_output=True, text=True)
    return ran.stdout + ran.stderr


@cache
def _complaint(*launcher: str) -> str | None:
    command = [*launcher, "/bin/sh", "-c", ":"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as trial:
        said = trial.communicate()[1].strip()
    with suppress(ProcessLookupError):
        os.killpg(trial.pid, signal.SIGKILL)  # pasta would linger for a moment
    return (said or f"It exited with {trial.returncode}.") if trial.returncode else None
