"""The adapter for Pydantic AI agents, and the built-in agent, which is one."""

import os

from .adapter import PydanticAgent as PydanticAgent
from .adapter import Setup as Setup

# A worker's output is its own, and it calls no host that its owner did not choose.
os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
