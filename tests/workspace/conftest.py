"""Fixtures for the tests of workspaces."""

import pytest

from tests.support.harness import PROGRAMS

from .repositories import new_repository


@pytest.fixture(params=["bare", "sandboxed"])
def box(request):
    return request.getfixturevalue("sandbox") if request.param == "sandboxed" else None


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repository with one commit, and a data folder of the test's own."""
    (data := tmp_path / "Application Support").mkdir()
    (data / "programs").symlink_to(PROGRAMS)
    monkeypatch.setenv("THREADGOAL_HOME", str(data))
    return new_repository(
        tmp_path / "repo", {".gitignore": "*.log\n.venv\nnode_modules\n", "a": "1\n"}
    )
