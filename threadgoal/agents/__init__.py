"""Adapters from kinds of agent to `Turn`, one file each."""

import os

# A worker's output is its own, and it calls no host that its owner did not choose.
os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
