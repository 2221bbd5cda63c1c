"""The `threadgoal` command. Its folders are the groups that `--help` shows.

Each command imports what it needs when it runs, so that help and an agent's calls start fast.
"""

import gc
import io
import sys
import warnings

from . import budget, changes, for_agents, see, server, start, steer  # noqa: F401  # add commands
from .app import app
from .terminal import warn, warn_once


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects that stay, and none worth looking for
    warnings.showwarning = lambda message, *_, **__: warn_once(f"Warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.platform == "win32":  # before any import that Windows lacks
            from ..errors import require_posix

            require_posix("The command line")
        app()
    except Exception as error:
        from temporalio.service import RPCError

        from ..errors import GoalError, NoServer, NoWorker

        if not isinstance(error, GoalError | RPCError | OSError):
            raise
        warn(f"Error: {error}")
        raise SystemExit(5 if isinstance(error, NoServer | NoWorker | RPCError) else 1) from None
    finally:
        gc.freeze()  # or Python would go through them all again as it exits
