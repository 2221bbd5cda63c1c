"""Durable goals and todo lists for AI agents, on Temporal.

The public names are in `__init__.pyi`. Each is imported on first use, so that an app that only
signals, or a command that only prints its help, does not load a worker.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
