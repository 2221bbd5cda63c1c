"""The `threadgoal` command. Each command imports what it needs when it runs, to start fast."""

import io
import sys
import warnings


def main() -> None:
    from .app import app
    from .terminal import warn, warn_once

    warnings.showwarning = lambda message, *_, **__: warn_once(f"Warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        app()
    except Exception as error:
        from temporalio.service import RPCError

        from ..errors import GoalError, NoServer, NoWorker

        if not isinstance(error, GoalError | RPCError | OSError):
            raise
        warn(f"Error: {error}")
        unreachable = isinstance(error, NoServer | NoWorker | RPCError)
        raise SystemExit(5 if unreachable else 1) from None
