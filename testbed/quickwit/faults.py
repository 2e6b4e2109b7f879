"""What can be made to go wrong with the stand-in's replies."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable

from testbed.quickwit.api import Reply, json_reply


class Hold:
    """Keeps replies waiting, half sent. As a context manager it releases them at the end."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self.released = threading.Event()

    def wait(self, seconds: float = 30) -> None:
        """Returns once a reply is being held."""
        if not self.reached.wait(seconds):
            raise TimeoutError("no request for ids arrived")

    def release(self) -> None:
        self.released.set()

    def __enter__(self) -> Hold:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Faults:
    """Each fault strikes requests for ids only, unless it says otherwise. `times` is for ever by default."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holds: list[Hold] = []
        self.clear()

    def clear(self) -> None:
        # Seconds between working out a reply and sending it.
        self.delay = 0.0
        # Called at the same moment: what it changes is too late for this reply, and in time for the next.
        self.meanwhile: Callable[[], object] | None = None
        # As behind an HTTP/1.0 proxy: only the closing connection ends a stream.
        self.unframed = False
        self._left = {"fail": 0.0, "drop": 0.0, "hold": 0.0}
        self._failure = json_reply({})
        self._fails_all = False
        for hold in self._holds:
            hold.release()

    def fail(self, status: int, times: float = math.inf, message: str = "injected", everything: bool = False) -> None:
        """Answers with `status`; with `everything`, requests of any kind."""
        self._failure, self._fails_all = json_reply({"message": message}, status), everything
        self._left["fail"] = times

    def drop(self, times: float = math.inf) -> None:
        """Closes the connection halfway through the body."""
        self._left["drop"] = times

    def hold(self, times: float = math.inf) -> Hold:
        """Sends half of the body, and the rest when the hold is released."""
        self._holds.append(Hold())
        self._left["hold"] = times
        return self._holds[-1]

    def _strikes(self, fault: str) -> bool:
        with self._lock:
            self._left[fault] -= 1
            return self._left[fault] >= 0

    def failure(self, for_ids: bool) -> Reply | None:
        return self._failure if (for_ids or self._fails_all) and self._strikes("fail") else None

    def halfway(self) -> bool:
        """Waits out any hold, and says whether the rest of the body may follow."""
        if self._strikes("hold"):
            hold = self._holds[-1]
            hold.reached.set()
            hold.released.wait()
        return not self._strikes("drop")
