"""A Redis on loopback that replies from a script, for the releases of RediSearch that no package offers."""

from __future__ import annotations

import socketserver
from contextlib import suppress
from typing import Any

from testbed import serve
from testbed.redis import RedisError, read_reply


def encode(value: Any, resp3: bool = True) -> bytes:
    """Without `resp3`, maps are flat and doubles are text, as modules before RediSearch 2.8 send them."""
    match value:
        case None:
            return b"_\r\n"
        case RedisError():
            return f"-{value}\r\n".encode()
        case int():
            return b":%d\r\n" % value
        case float() if resp3:
            return f",{value}\r\n".encode()
        case dict():
            head = b"%%%d\r\n" % len(value) if resp3 else b"*%d\r\n" % (2 * len(value))
            return head + b"".join(encode(part, resp3) for pair in value.items() for part in pair)
        case list():
            return b"*%d\r\n" % len(value) + b"".join(encode(item, resp3) for item in value)
    return b"$%d\r\n%b\r\n" % (len(str(value).encode()), str(value).encode())


class ScriptedRedis:
    """`replies` has the replies to each command in turn, and the last is repeated. `EOFError` hangs up."""

    def __init__(self) -> None:
        self.replies: dict[str, list[Any]] = {}
        self.commands: list[str] = []
        self.resp3 = True
        script = self

        class Connection(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with suppress(EOFError, ConnectionError):
                    while True:
                        self.wfile.write(script.reply_to(read_reply(self.rfile)))

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
        self._server.daemon_threads = True
        self.url = f"redis://127.0.0.1:{self._server.server_address[1]}"
        self._stop_serving = serve(self._server)

    def reply_to(self, command: list[str]) -> bytes:
        self.commands.append(" ".join(command))
        queue = self.replies.get(command[0], [RedisError("ERR unknown command")])
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        if reply is EOFError:
            raise EOFError
        return encode(reply, self.resp3 or command[0] == "HELLO")

    def sent(self, start: str) -> list[str]:
        return [command for command in self.commands if command.startswith(start)]

    def __enter__(self) -> ScriptedRedis:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_serving()
