"""What a sandbox with a network may connect to. It never reaches what steers or records a goal.

The sandbox has a network of its own, and so none of the machine's abstract sockets. A port of this
machine is reachable only if it is listed, and another machine unless a rule blocks it.
"""

import ipaddress
import json
import os
import re
import socket
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from ...errors import Transient
from . import guarded

RESOLVER_SETTINGS = Path("/etc/resolv.conf")
_DNS = 53
_RELAYED_RESOLVER = "169.254.1.1"  # pasta passes on what is sent here
_CLOUD_METADATA = (("169.254.0.0", 16), ("fd00:ec2::254", 128))  # it hands out credentials
# Where the web UI and the HTTP API of a server on this machine usually are.
_BESIDE_A_SERVER = {7243, 8233}
_BESIDE_A_CONTAINER = {8080}


@dataclass(frozen=True)
class Rule:
    """Whether a range of addresses is reachable on a port. Port 0 stands for every port."""

    address: str
    port: int = 0
    allow: bool = False
    prefix: int = 128

    def words(self) -> tuple[str, int, int, bool]:
        prefix = min(self.prefix, ipaddress.ip_address(self.address).max_prefixlen)
        return self.address, prefix, self.port, self.allow


def launcher(pasta: str, ports: Collection[int] = (), rules: Collection[Rule] = ()) -> list[str]:
    """The words that give a command the internet, and these ports of the machine's loopback."""
    words = [pasta, "--quiet", "--config-net", "--no-map-gw", "-t", "none", "-u", "none"]
    words += ["-U", "none", "-T", ",".join(map(str, sorted(ports))) or "none"]
    words += ["--runas", f"{os.getuid()}:{os.getgid()}"]
    words += ["--dns-forward", _RELAYED_RESOLVER] * bool(resolver_settings())
    plan = {"pasta": words, "rules": [rule.words() for rule in _firsts(rules)]}
    script = Path(__file__).with_name("own_network.py")
    return [sys.executable, "-IS", str(script), json.dumps(plan)]


def _firsts(rules: Collection[Rule]) -> list[Rule]:
    """The kernel refuses a second rule for the same addresses and port."""
    firsts: dict[object, Rule] = {}
    for rule in rules:
        firsts.setdefault(rule.words()[:3], rule)
    return list(firsts.values())


def plan(ports: Collection[int], *, whole: bool) -> tuple[set[int], list[Rule]]:
    """The ports and rules for the internet and `ports`. `whole` adds the machine's other ports."""
    opened, own = {*ports, *(other_ports() if whole else ())}, _own_addresses()
    rules = [Rule(resolver, _DNS, allow=True) for resolver in (*_resolvers(), _RELAYED_RESOLVER)]
    for host, _ in guarded.servers():  # the whole machine, as its web UI can have any port
        rules += [Rule(address) for address in _addresses(host) if not _is_own(address, own)]
    for host, port in guarded.databases():
        rules += [Rule(address, port) for address in _addresses(host)]
    rules += [Rule(address, port, allow=True) for address in own for port in opened]
    rules += [Rule(address) for address in own]
    rules += [Rule(address, prefix=prefix) for address, prefix in _CLOUD_METADATA if not whole]
    return opened, rules


def counting(file: Path) -> list[str]:
    """The words that copy the kernel's counts of packets to a file, once a command has ended."""
    script = f'"$@"; code=$?; cat /proc/net/snmp >{file} 2>&1; exit $code'
    return ["/bin/sh", "-c", script, "sh"]


def was_tried(counters: Path) -> bool:
    """Whether a command with no network tried to reach another machine, or to look up a name."""
    with counters.open(errors="replace") as file:
        rows = [row.split() for row in file.read(10_000).splitlines()]
    pairs = (zip(names, values, strict=False) for names, values in pairwise(rows))
    counts = (value for pair in pairs for name, value in pair if name in ("OutNoRoutes", "NoPorts"))
    return any(count != "0" for count in counts)


def other_ports() -> set[int]:
    """The ports that something listens on here, less those of Temporal and the journal."""
    own = _own_addresses()

    def local(places: Collection[tuple[str, int]]) -> set[int]:
        return {port for host, port in places if any(_is_own(a, own) for a in _addresses(host))}

    listening, closed = _listening(), _ports_of_temporal()
    for port in local(guarded.servers()):
        closed |= {port} if port in closed else {port, *_BESIDE_A_CONTAINER}
        closed |= {port + 1000, *_BESIDE_A_SERVER}
    return listening - closed - local(guarded.databases()) - guarded.embedded_ports()


def resolver_settings() -> str | None:
    """A stand-in for resolv.conf, if that names this machine, which the sandbox cannot reach."""
    own = _own_addresses()
    if not any(_is_own(resolver, own) for resolver in _resolvers()):
        return None
    rest = re.sub(r"(?m)^nameserver.*\n?", "", RESOLVER_SETTINGS.read_text(errors="replace"))
    return f"nameserver {_RELAYED_RESOLVER}\n{rest}"


def _resolvers() -> list[str]:
    with suppress(OSError):
        text = RESOLVER_SETTINGS.read_text(errors="replace")
        return re.findall(r"(?m)^nameserver\s+([\d.]{7,}|[\da-f]*:[\da-f:]+)", text)
    return []


def _listening() -> set[int]:
    tables = (table.read_text() for table in Path("/proc/net").glob("tcp*"))
    found = re.findall(r"(?m)^ *\d+: \w+:(\w+) \w+:0000 0A ", "".join(tables))
    return {int(port, 16) for port in found}


def _ports_of_temporal() -> set[int]:
    """A server also listens on ports that it picks at random, for its inner services."""
    ports = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if Path(f"/proc/{pid}/comm").read_text().strip() in guarded.SERVER_PROGRAMS:
                sockets = psutil.Process(pid).net_connections("tcp")
                ports |= {each.laddr.port for each in sockets if not each.raddr}
    return ports


def _own_addresses() -> set[str]:
    families = (socket.AF_INET, socket.AF_INET6)
    listed = (each for interface in psutil.net_if_addrs().values() for each in interface)
    return {each.address.partition("%")[0] for each in listed if each.family in families}


def _is_own(address: str, own: set[str]) -> bool:
    parsed = ipaddress.ip_address(address)
    return address in own or parsed.is_loopback or parsed.is_unspecified


def _addresses(host: str) -> set[str]:
    try:
        return {str(found[4][0]).partition("%")[0] for found in socket.getaddrinfo(host, None)}
    except OSError as error:
        raise Transient(f"The sandbox cannot find {host}, to shut it out: {error}") from None
