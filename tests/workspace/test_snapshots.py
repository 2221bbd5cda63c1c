"""What counts as a change to a workspace."""

import subprocess

import pytest

from threadgoal import Goal
from threadgoal.workspace.snapshots import fingerprint
from threadgoal.workspace.start import Start


@pytest.mark.parametrize("repository", [False, True])
def test_only_a_change_of_content_changes_the_fingerprint(tmp_path, monkeypatch, repository):
    monkeypatch.setenv("THREADGOAL_HOME", str(tmp_path / "data"))
    (tmp_path / ".gitignore").write_text("*.log")
    (tmp_path / "loop").symlink_to(tmp_path)
    (notes := tmp_path / "notes").write_text("v1")
    if repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    before = fingerprint(tmp_path)
    notes.write_text("v1")
    for noise in ["data/journal", "__pycache__/a.pyc", *["test.log"] * repository]:
        (tmp_path / noise).parent.mkdir(exist_ok=True)
        (tmp_path / noise).write_text("noise")
    assert fingerprint(tmp_path) == before
    notes.write_text("v2.0")
    assert fingerprint(tmp_path) != before


def test_the_summary_counts_lines_skips_caches_and_names_binary_files(tmp_path):
    (tmp_path / "a.py").write_text("one\n-- two\n")
    goal = Goal(thread_id="t", goal_id="g", objective="a", created_at=0, updated_at=0)
    (start := Start(goal, tmp_path)).record()
    (tmp_path / "a.py").write_text("one\n2\n3\n")
    (tmp_path / "__pycache__").mkdir()
    for name in ("__pycache__/test_a.pyc", "logo.png"):
        (tmp_path / name).write_bytes(b"\x89PNG")
    assert start.summary() == "2 files changed:\n  a.py  +2 -1\n  logo.png  binary or large"
