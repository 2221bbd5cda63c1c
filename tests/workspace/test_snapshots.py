"""What counts as a change to a workspace."""

import subprocess

import pytest

from threadgoal.workspace.snapshots import snapshot, summary


@pytest.mark.parametrize("repository", [False, True])
def test_only_a_change_of_content_changes_the_snapshot(tmp_path, monkeypatch, repository):
    monkeypatch.setenv("THREADGOAL_HOME", str(tmp_path / "data"))
    (tmp_path / ".gitignore").write_text("*.log")
    (tmp_path / "loop").symlink_to(tmp_path)
    (notes := tmp_path / "notes").write_text("v1")
    if repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    before = snapshot(tmp_path)
    notes.write_text("v1")
    for noise in ["data/journal", "__pycache__/a.pyc", *["test.log"] * repository]:
        (tmp_path / noise).parent.mkdir(exist_ok=True)
        (tmp_path / noise).write_text("noise")
    assert snapshot(tmp_path) == before
    notes.write_text("v2.0")
    assert snapshot(tmp_path) != before


def test_the_summary_counts_lines_skips_caches_and_names_binary_files(tmp_path, tmp_path_factory):
    copies = tmp_path_factory.mktemp("copies")
    (tmp_path / "a.py").write_text("one\n-- two\n")
    before = snapshot(tmp_path, copies)
    (tmp_path / "a.py").write_text("one\n2\n3\n")
    (tmp_path / "__pycache__").mkdir()
    for name in ("__pycache__/test_a.pyc", "logo.png"):
        (tmp_path / name).write_bytes(b"\x89PNG")
    told = summary(before, snapshot(tmp_path, copies), copies)
    assert told == "2 files changed:\n  a.py  +2 -1\n  logo.png  binary or large"
