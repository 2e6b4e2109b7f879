"""Real servers and stand-ins on loopback, shared by the tests, the benchmarks and the demo."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from socketserver import TCPServer

ROOT = Path(__file__).resolve().parent.parent


def until(condition: Callable[[], object], seconds: float = 30) -> None:
    """Returns once `condition` holds."""
    start = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - start) > seconds:
            raise TimeoutError("the condition never held")
        # Many conditions cost a query or a process, so a long wait asks less often.
        time.sleep(min(0.01 + waited / 20, 0.2))


def serve(server: TCPServer) -> Callable[[], None]:
    """Serves on a thread, and returns the function that stops and closes the server."""

    def stop() -> None:
        # This wakes the thread, so an idle server need not keep looking whether it is to stop.
        with suppress(OSError):
            server.socket.shutdown(socket.SHUT_RDWR)
        server.shutdown()
        server.server_close()

    threading.Thread(target=server.serve_forever, daemon=True).start()
    return stop
