"""Loopback ports for the daemons."""

import socket
from contextlib import contextmanager

from support.slurm.config import LOOPBACK, PORT_USERS

# Below the ephemeral range, so that no outgoing connection takes a stopped daemon's port.
_FIRST_PORTS = range(30000, 32000, len(PORT_USERS) + 1)


@contextmanager
def reserved_ports():
    """A port for each daemon. The block's first is held meanwhile, to keep off other clusters."""
    for first in _FIRST_PORTS:
        with socket.socket() as claim:
            ports = {user: first + offset for offset, user in enumerate(PORT_USERS, start=1)}
            if _listen(claim, first) and all(map(_is_free, ports.values())):
                yield ports
                return
    raise OSError(f"no block of ports is free in {_FIRST_PORTS}")


def _is_free(port):
    with socket.socket() as probe:
        return _listen(probe, port)


def _listen(endpoint, port):
    endpoint.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        endpoint.bind((LOOPBACK, port))
        endpoint.listen()
    except OSError:
        return False
    return True
