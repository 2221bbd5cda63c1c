"""A fork server, which starts Python programs with their imports already loaded.

`threadgoal run` spends seconds on imports, and the tests start it and the other commands hundreds
of times. So a test starts `stand_in.py`, which asks `server.py` to fork. The program runs in that
new process, with the stand-in's arguments, environment, folder and streams. It gets the
stand-in's signals, dies with it, and gives it its exit code.

A forked program is not a descendant of what started it, and ignores PYTHONPATH. A test that
depends on either, or on start-up itself, has the marker `unforked`.
"""

import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
folder = None
"""The running server's folder, while the current test may use it. Benchmarks never set it."""


def python(script):
    """The command that runs a Python script."""
    return _stand_in(folder, script) if folder else [sys.executable, str(script)]


def _stand_in(folder, script):
    return [sys.executable, "-IS", str(HERE / "stand_in.py"), str(folder / "socket"), str(script)]


@contextmanager
def serving(program, env):
    """Yields the server's folder. On PATH, that folder makes a shell fork `program` too."""
    # The path of a socket has to be shorter than those of pytest's folders.
    with tempfile.TemporaryDirectory() as name, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{name}/socket")
        listener.listen()
        script = Path(name, Path(program).name)
        script.write_text(f'#!/bin/sh\nexec {shlex.join(_stand_in(Path(name), program))} "$@"\n')
        script.chmod(0o755)
        command = [sys.executable, "-P", HERE / "server.py", str(listener.fileno())]
        with subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]
        ):
            listener.close()  # so that nothing waits for a server that has failed
            yield Path(name)
