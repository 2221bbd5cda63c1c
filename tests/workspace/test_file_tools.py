"""The file tools destroy nothing that a snapshot could not bring back."""

import pytest

from tests.support.model_server import call
from threadgoal.agents.pydantic.builtin import builtin_agent
from threadgoal.workspace import snapshots, undo
from threadgoal.workspace.history import History
from threadgoal.workspace.workspace import Workspace

from .repositories import commit, write


@pytest.mark.in_memory
async def test_they_change_ignored_files_only_if_a_snapshot_holds_them(
    repo, thread, serve, scripted, monkeypatch
):
    monkeypatch.setattr(snapshots, "ROOM", 5000)
    commit(repo, {".gitignore": "data\n*.sqlite\n.cache\nnode_modules\n", ".cache/committed": "1"})
    held = {"data/results.csv": "1,2", "local.sqlite": "rows", "old/__pycache__/a.pyc": ""}
    unheld = {"data/large": "x" * 9000, ".cache/mine": "1", "node_modules/a/index.js": "1"}
    write(repo, held | unheld)
    allowed = [call("delete_file", path=name) for name in ("local.sqlite", "old")]
    allowed += [
        call("write_file", path=n, content="") for n in ("data/results.csv", ".cache/committed")
    ]
    refused = [call("write_file", path=name, content="") for name in unheld]
    refused += [
        call("delete_file", path="data"),
        call("move_file", path="data/large", new_path="b"),
    ]
    model = scripted(*allowed, *refused, call("goal_blocked", reason="Enough."), "Bye.")
    workspace = Workspace(repo)
    async with serve(builtin_agent(model.openai(), workspace), workspace=workspace):
        await thread.set_goal("Tidy up")
        await thread.wait()
    told = ["no snapshot holds" in request.tail for request in model.requests[1:10]]
    assert told == [False] * 4 + [True] * 5
    history = History(workspace, await thread.folder())
    assert history.changes().ignored == ["data/results.csv", "local.sqlite"]
    assert not undo.carry_out(history, undo.plan(history, "0"))
    assert all((repo / n).read_text() == text for n, text in (held | unheld).items() if text)
