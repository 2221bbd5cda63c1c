"""Where this machine keeps a thread's files: its snapshots, its worktree and its saved options."""

from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from .. import protocol
from ..rules.text import digest

_NAMESPACE_IDS: WeakKeyDictionary[Client, str] = WeakKeyDictionary()


async def thread_folder(client: Client, thread_id: str) -> Path:
    """It may not exist. Threads of different namespaces or servers never share one."""
    from ..local.home import home, write_private

    own = home() / "runs" / digest(f"{await namespace_id(client)} {thread_id}")
    # Releases up to 0.2.0 went by the thread's id alone. Such a folder cannot be moved, as its
    # path is written into its worktree, so it gets a note of whose it is.
    older = own.with_name(digest(thread_id))
    if not older.is_dir():
        return own
    owner = older / "owner"
    if not (owner.exists() or own.exists()) and await _was_made_for(client, thread_id, older):
        write_private(owner, own.name)
    with suppress(FileNotFoundError):
        if owner.read_text() == own.name:
            return older
    return own


async def namespace_id(client: Client) -> str:
    """The server makes it at random, so it is the same whatever address leads there."""
    if client not in _NAMESPACE_IDS:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        described = await client.workflow_service.describe_namespace(request, retry=True)
        _NAMESPACE_IDS[client] = described.namespace_info.id
    return _NAMESPACE_IDS[client]


async def _was_made_for(client: Client, thread_id: str, folder: Path) -> bool:
    """A goal's id begins with the end of the id of its thread's first run."""
    from ..workspace.upgrades import goal_ids

    try:
        run = await client.get_workflow_handle(protocol.PREFIX + thread_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    ids = goal_ids(folder)
    return not ids or any(run.raw_info.first_run_id.endswith(id.partition("-")[0]) for id in ids)
