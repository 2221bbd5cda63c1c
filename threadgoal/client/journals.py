"""Finding a thread's part of the journal."""

from temporalio.client import Client

from .folder import namespace_id
lazy from ..journal import Journal
lazy from ..journal.owners import Owner


async def journal_of(
    journal: Journal, client: Client, thread_id: str, task_queue: str = ""
) -> Journal:
    return journal.of(client.namespace, Owner(await namespace_id(client), thread_id, task_queue))
