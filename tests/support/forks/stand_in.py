"""Stands in for a program that the fork server runs. Usage: stand_in.py SOCKET SCRIPT ARGS..."""

import os
import signal
import socket
import sys

connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
socket.send_fds(connection, [b"."], [0, 1, 2])
connection.sendall(b"%a\n" % [sys.argv[2:], dict(os.environ), os.getcwd()])
answers = connection.makefile("rb")
pid = int(answers.readline())
for passed_on in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(passed_on, lambda number, frame: os.kill(pid, number))
code = int(answers.readline())
if code < 0:  # a signal ended it
    if -code != signal.SIGKILL:
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)
os._exit(code)
