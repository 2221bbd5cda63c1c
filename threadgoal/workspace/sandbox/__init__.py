"""A sandbox for the model's code, made with bubblewrap.

A command sees the system's programs, the user's toolchains and the workspace, and nothing else of
the machine. `mounts` lays out its files, with `toolchains`, `tool_settings` and `git_folder`.
`network` says what it may connect to, and `lacks`, with `variables`, what a command that failed was
missing.
"""

from .programs import NoSandbox
from .sandbox import Entered, Needs, Sandbox

__all__ = ["Entered", "Needs", "NoSandbox", "Sandbox"]
