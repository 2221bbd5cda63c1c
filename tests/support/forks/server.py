"""Loads the slow imports once, and forks for each stand-in. It ends when its input closes."""

import ast
import atexit
import gc
import importlib
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress

LIBRARIES = [
    "acp",
    "anthropic.resources",
    "anyio._backends._asyncio",
    "genai_prices.data",
    "mcp.server.stdio",
    "openai.resources.chat",
    "pydantic_ai.models.anthropic",
    "pydantic_ai.models.openai",
]
RUN_AS_PROGRAMS = ("__main__", ".redirect")


def load():
    from pydantic_ai.messages import ModelMessagesTypeAdapter
    from temporalio.worker._worker import load_default_build_id

    import threadgoal

    ours = [module.name for module in pkgutil.walk_packages(threadgoal.__path__, "threadgoal.")]
    for name in [*LIBRARIES, *ours]:
        if not name.endswith(RUN_AS_PROGRAMS):
            importlib.import_module(name)
    # Each of these takes about half a second, the first time that a process needs it.
    load_default_build_id()
    ModelMessagesTypeAdapter.dump_json([])
    gc.freeze()  # or each fork would copy all of memory as it looks for garbage


def serve(listener):
    """Returns only in a fork, with what its stand-in sent."""
    running = {}
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready, _, _ = select.select([sys.stdin, woken, listener, *running], [], [])
        if sys.stdin in ready:
            for pid in running.values():
                os.kill(pid, signal.SIGKILL)
            os._exit(0)
        if woken in ready:
            woken.recv(4096)
        for connection, pid in list(running.items()):
            if connection in ready:  # its stand-in was killed
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if connection in ready else os.WNOHANG)
            if ended:
                del running[connection]
                answer(connection, os.waitstatus_to_exitcode(status))
                connection.close()
        if listener in ready:
            connection, _ = listener.accept()
            streams, request = receive(connection)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (woken, wake, listener, connection, *running):
                    inherited.close()
                return streams, request
            running[connection] = pid
            answer(connection, pid)
            for stream in streams:
                os.close(stream)


def receive(connection):
    """A stand-in's streams and its request, of which a killed one may have sent only a part."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as sent:
        return streams, sent.readline()


def answer(connection, number):
    with suppress(OSError):
        connection.sendall(b"%d\n" % number)


def take_over(streams, request):
    """Give this process what the stand-in was started with."""
    sys.argv, env, cwd = ast.literal_eval(request.decode())
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        os.dup2(streams[number], number)
        os.close(streams[number])
        old = getattr(sys, name)
        options = {"encoding": old.encoding, "errors": old.errors, "closefd": False}
        buffering = 1 if name == "stderr" else -1
        setattr(sys, name, open(number, old.mode, buffering, **options))  # noqa: SIM115


def run():
    """Run the script and end as Python would, but without the slow freeing of every module."""
    code = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1
    except BaseException:
        traceback.print_exc()
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    if listener in select.select([sys.stdin, listener], [], [])[0]:  # many runs start no program
        gc.disable()
        load()
        gc.enable()
        take_over(*serve(listener))
        run()
