"""A script that runs a command in a network of its own, which pasta connects to the outside.

Its first argument is JSON, with pasta's command and the rules. The rest is the command. The rules
are IPsec policies that only allow or block. Unlike a firewall's, they need no program to set them,
and unlike routes, they hold for a socket that is bound to a device. It imports nothing of ours.
"""

import json
import os
import signal
import socket
import struct
import sys

_NETLINK_XFRM, _NEW_POLICY, _REQUEST_WITH_ANSWER, _OUTGOING = 6, 0x13, 5, 1
_NEVER_EXPIRES = b"\xff" * 32 + bytes(64)


def _policy(priority: int, address: str, prefix: int, port: int, allow: bool) -> bytes:
    """The kernel's `struct xfrm_userpolicy_info`. Port 0 stands for every port."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    target = struct.pack(
        "!16s16xHH4x", socket.inet_pton(family, address), port, 0xFFFF * bool(port)
    )
    selector = target + struct.pack("=HB13x", family, prefix)
    return selector + _NEVER_EXPIRES + struct.pack("=I4xBB6x", priority, _OUTGOING, not allow)


def _enforce(rules: list[tuple[str, int, int, bool]]) -> None:
    """The first rule that matches a packet decides. None applies to the network's own loopback."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_XFRM) as kernel:
        for number, rule in enumerate(rules, 1):
            body = _policy(number, *rule)
            header = struct.pack("=IHH8x", 16 + len(body), _NEW_POLICY, _REQUEST_WITH_ANSWER)
            kernel.send(header + body)
            if error := -struct.unpack_from("=i", kernel.recv(4096), 16)[0]:
                raise OSError(error, os.strerror(error))


def _unshare() -> None:
    user, group = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _connect(pasta: list[str]) -> None:
    """pasta stays in the machine's network. It prints its process id once it is ready."""
    (unshared, tell), (said, says) = os.pipe(), os.pipe()
    words = [*pasta, "--foreground", "--pid", "/proc/self/fd/1", str(os.getpid())]
    if not (child := os.fork()):
        os.close(tell)
        for source, stream in ((unshared, 0), (says, 1), (says, 2)):
            os.dup2(source, stream)
        if os.read(0, 1):
            os.execv(words[0], words)
        os._exit(1)
    os.close(says)
    _unshare()
    os.write(tell, b".")
    complaints = []
    with open(said) as lines:
        for line in lines:
            if line.strip() == str(child):
                return
            complaints.append(line.strip())
    raise OSError(" ".join(line for line in complaints if "AVX2" not in line))


if __name__ == "__main__":
    plan = json.loads(sys.argv[1])
    try:
        _connect(plan["pasta"])
        _enforce(plan["rules"])
    except OSError as failure:
        print(f"The sandbox's network cannot be set up: {failure}", file=sys.stderr)
        sys.exit(126)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(sys.argv[2], sys.argv[2:])
