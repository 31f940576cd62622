"""Two processes take turns, a round at a time, so that both meet the machine in the same mood."""

import os
import socket
import time
from contextlib import AbstractContextManager, nullcontext

VARIABLE = "FASTMLE_BENCH_TURNS"
# The other side's idle threads spin for a few milliseconds.
_SETTLE = 0.015


def connect() -> AbstractContextManager[socket.socket | None]:
    """A suite's end of the connection, or None if it runs alone."""
    if VARIABLE not in os.environ:
        return nullcontext()
    return socket.socket(fileno=int(os.environ[VARIABLE]))


def wait_for_turn(connection: socket.socket) -> None:
    connection.sendall(b".")
    if not connection.recv(1):
        raise KeyboardInterrupt("The comparison has stopped.")


def referee(suites: list[socket.socket]) -> None:
    """Let one suite run at a time, until all have ended."""
    waiting = [suite for suite in suites if suite.recv(1)]
    while waiting:
        suite = waiting.pop(0)
        time.sleep(_SETTLE)
        suite.send(b".")
        if suite.recv(1):
            waiting.append(suite)
