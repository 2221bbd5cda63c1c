"""An HTTP server on loopback whose requests run as tasks of the turn.

It is built on h11, as an ASGI server would take over the worker's signals and logging, and would
swallow the errors that must fail the turn.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import parse_qsl

import h11

from .tasks import task_group

LARGEST_BODY = 128 << 20
_AT_ONCE = 1 << 20

Headers = Iterable[tuple[bytes, bytes]]


class HttpError(Exception):
    """The gateway's own reason not to pass a request on."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange:
    """One request from the agent, and the way to answer it."""

    def __init__(self, connection: _Connection, head: h11.Request) -> None:
        self._connection = connection
        self.method = head.method.decode()
        self.path, _, query = head.target.decode("latin-1").partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}

    async def body(self) -> bytes:
        connection, body = self._connection, bytearray()
        if connection.http.they_are_waiting_for_100_continue:
            connection.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await connection.receive(), h11.Data):
            body += event.data
            if len(body) > LARGEST_BODY:
                raise HttpError(413, "The request is too large.")
        return bytes(body)

    def begin(self, status: int, headers: Headers) -> None:
        self._connection.send(h11.Response(status_code=status, headers=list(headers)))

    async def write(self, data: bytes) -> None:
        if data:
            self._connection.send(h11.Data(data))
            await self._connection.writer.drain()

    def end(self) -> None:
        """Without this, the connection is cut, and the agent sees that the answer broke off."""
        self._connection.send(h11.EndOfMessage())

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        self.begin(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(b"" if self.method == "HEAD" else body)
        self.end()

    async def refuse(self, refusal: HttpError) -> None:
        """Answer in a shape that the clients of all the providers read as an error."""
        kind = "api_error" if refusal.status >= 500 else "invalid_request_error"
        error = {"type": kind, "message": f"threadgoal: {refusal}"}
        body = json.dumps({"type": "error", "error": error}).encode()
        await self.respond(refusal.status, [(b"content-type", b"application/json")], body)

    async def hung_up(self) -> None:
        """Return once the agent has closed the connection."""
        with suppress(ConnectionError):
            while await self._connection.read():
                pass


Answer = Callable[[Exchange], Awaitable[None]]


class _Connection:
    """One connection from the agent, which may carry many requests."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http, self._reader, self.writer = h11.Connection(h11.SERVER), reader, writer

    async def read(self) -> bool:
        self.http.receive_data(data := await self._reader.read(_AT_ONCE))
        return bool(data)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.read()
        return event

    def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")

    async def run(self, answer: Answer) -> None:
        with suppress(ConnectionError, h11.RemoteProtocolError):
            while isinstance(head := await self.receive(), h11.Request):
                exchange = Exchange(self, head)
                try:
                    await answer(exchange)
                except HttpError as refusal:
                    await exchange.refuse(refusal)
                # Closing with a body unread would reset the connection, and lose the refusal.
                while self.http.their_state is h11.SEND_BODY:
                    await self.receive()
                if self.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self.http.start_next_cycle()


@asynccontextmanager
async def serve(answer: Answer) -> AsyncIterator[str]:
    """Yields the server's URL. An error in `answer` interrupts the block, and is raised from it."""
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not server.is_serving():
            return writer.close()
        connections.add(task := tasks.create_task(_Connection(reader, writer).run(answer)))
        task.add_done_callback(connections.discard)
        task.add_done_callback(lambda _: writer.close())
        return None

    async with task_group() as tasks:
        server = await asyncio.start_server(accept, "127.0.0.1", 0, limit=_AT_ONCE)
        with closing(server):
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for task in connections:
            task.cancel()
