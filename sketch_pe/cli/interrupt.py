"""Ctrl-C ends a command promptly, even in a long LAPACK call, where Python cannot raise."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import psutil

INTERRUPTED = 130
# How long the command has to end by itself. Files are written atomically, so none needs longer.
GRACE_SECONDS = 1.2
SHOW_CURSOR = "\x1b[?25h"


def watch_for_interrupt() -> None:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    # The interpreter writes each signal's number here at once, before any handler can run.
    signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=_end_after_grace, args=(reader, writer), daemon=True).start()


def _end_after_grace(reader: socket.socket, writer: socket.socket) -> None:
    with reader, writer:
        while signal.SIGINT not in reader.recv(64):
            pass
        time.sleep(GRACE_SECONDS)
        for worker in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                worker.terminate()
        if sys.stderr.isatty():
            print(SHOW_CURSOR, file=sys.stderr, flush=True)
        os._exit(INTERRUPTED)
