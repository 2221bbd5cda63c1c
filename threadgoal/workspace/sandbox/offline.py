"""The variables that have package managers use what they have, where there is no network."""

import re
from pathlib import Path

_ALWAYS = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "npm_config_prefer_offline": "true"}
# Each file that can hold tox's settings, and its name for what all environments share.
_TOX = {"tox.ini": "testenv", "tox.toml": "env_run_base", "pyproject.toml": "tool.tox.env_run_base"}


def variables(workspace: Path) -> dict[str, str]:
    return _ALWAYS | _tox(workspace)


def _tox(workspace: Path) -> dict[str, str]:
    """tox would have pip build the project, with a download. It can build a wheel without one."""
    if not (workspace / ".tox").is_dir():
        return {}
    name = next((name for name in _TOX if (workspace / name).is_file()), None)
    if not name or re.search(rb"(?m)^\s*package\s*=", (workspace / name).read_bytes()):
        return {}
    return {"TOX_OVERRIDE": f"{_TOX[name]}.package=wheel"}
