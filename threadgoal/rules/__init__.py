"""Every decision about a thread, as plain functions over one `State`.

Nothing here reads a clock, draws a random number or does I/O, so the workflow can replay it and
tests can run years of it in a second. `apply.py` takes commands in, `gate.py` decides what runs,
and `attempts.py` takes the outcome.
"""
