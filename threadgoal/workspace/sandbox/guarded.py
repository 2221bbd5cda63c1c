"""Where goals are steered and recorded: Temporal, the journal and the data folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from temporalio import activity

from ...errors import Refused
from ...journal import store
from ...local.embedded import EmbeddedServer
from ...local.home import home
from ...local.server import configured_address

SERVER_PROGRAMS = ("temporal", "temporal-server", "ui-server")
_POSTGRES = ("postgresql://", "postgres://")
_POSTGRES_SOCKETS = ("/run/postgresql", "/tmp")


def servers() -> set[tuple[str, int]]:
    """The hosts and ports of the Temporal servers that this process uses."""
    addresses = [configured_address()]
    with suppress(RuntimeError):  # there is none outside an activity
        addresses.append(activity.client().service_client.config.target_host)
    parts = (urlsplit(f"//{address.rpartition('//')[2]}") for address in addresses if address)
    return {(part.hostname, part.port or 7233) for part in parts if part.hostname}


def embedded_ports() -> set[int]:
    return set(EmbeddedServer().record().ports)


def databases() -> set[tuple[str, int]]:
    """The hosts and ports of the journals in PostgreSQL. One on a Unix socket has a port too."""
    return {(h if h[:1] not in "/@" else "localhost", port) for h, port in _postgres_places()}


def paths() -> list[Path]:
    """The data folder, the journal's files or sockets, and the keys to a Temporal server."""
    files = [Path(place).expanduser() for place in _journals() if "://" not in place]
    found = [Path(f"{file.resolve()}{end}") for file in files for end in ("", "-wal", "-shm")]
    for host, port in _postgres_places():
        found += [Path(folder, f".s.PGSQL.{port}") for folder in (host, *_POSTGRES_SOCKETS)]
    found.append(Path.home() / ".config/temporalio")
    keys = ("TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH")
    found += [Path(os.environ[name]) for name in keys if os.environ.get(name)]
    return [home(), *(path.resolve() for path in found if os.path.exists(path))]


def refuse(asked: Iterable[str | Path]) -> None:
    """Raise Refused if one of these paths stays closed whatever the options."""
    for path in (Path(each).expanduser().resolve() for each in asked):
        if any(map(path.is_relative_to, paths())):
            raise Refused(
                "invalid",
                f"--allow-path cannot open {path}. The data folder, the journal and Temporal's "
                "keys stay closed, since the model could steer its goal from there.",
            )


def _journals() -> set[str]:
    return {*store.OPENED, *filter(None, [store.default_location()])}


def _postgres_places() -> Iterator[tuple[str, int]]:
    for url in (place for place in _journals() if place.startswith(_POSTGRES)):
        from psycopg.conninfo import conninfo_to_dict

        terms = conninfo_to_dict(url)
        hosts, addresses, ports = (
            str(terms.get(name) or os.environ.get(f"PG{name.upper()}", "")).split(",")
            for name in ("host", "hostaddr", "port")
        )
        for host in (*hosts, *filter(None, addresses)):
            yield from ((host, int(port or 5432)) for port in ports)
