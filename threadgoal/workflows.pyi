from workflows import *  # noqa: F403
