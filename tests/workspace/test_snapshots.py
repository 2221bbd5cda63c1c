"""What counts as a change to a workspace."""

import subprocess

import pytest

from threadgoal.workspace.workspace import Workspace


@pytest.mark.parametrize("repository", [False, True])
def test_only_a_change_of_content_changes_the_fingerprint(tmp_path, monkeypatch, repository):
    monkeypatch.setenv("THREADGOAL_HOME", str(tmp_path / "data"))
    (tmp_path / ".gitignore").write_text("*.log")
    (tmp_path / "loop").symlink_to(tmp_path)
    (notes := tmp_path / "notes").write_text("v1")
    if repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    workspace = Workspace(tmp_path)
    before = workspace.fingerprint()
    notes.write_text("v1")
    for noise in ["data/journal", "__pycache__/a.pyc", *["test.log"] * repository]:
        (tmp_path / noise).parent.mkdir(exist_ok=True)
        (tmp_path / noise).write_text("noise")
    assert workspace.fingerprint() == before
    notes.write_text("v2.0")
    assert workspace.fingerprint() != before
