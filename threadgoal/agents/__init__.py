"""Adapters from kinds of agent to `Turn`, which is all of a worker that they touch."""
