"""Deleting a thread gives its space in the embedded server's database back."""

import secrets
import sqlite3
from contextlib import closing

from temporalio.client import Client

from tests.support.harness import until
from threadgoal import Goals, protocol


async def test_the_servers_database_shrinks_when_a_thread_is_deleted(own_server):
    def size():
        """What the file has, once its log is written into it. Free pages count."""
        with closing(sqlite3.connect(own_server.folder / "temporal.db")) as database:
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return database.execute(sql).fetchone()[0]

    client = await Client.connect((await own_server.ensure()).address)
    goals, empty = Goals(client, journal=own_server.root / "journal.db"), size()
    handle = await client.start_workflow(protocol.WORKFLOW, id="thread:large", task_queue="none")
    for _ in range(10):
        await handle.signal("filler", secrets.token_hex(100_000))
    assert size() > empty + 2_000_000
    await goals.thread("large").delete()
    await until(lambda: size() < empty + 200_000)
    await goals.journal.close()
