"""The Quickwit stand-in with the routes that create an index, add documents and delete them.

These routes follow Quickwit's manual. Unlike the others, they are not held to recordings of a real server.
"""

from __future__ import annotations

import json
from collections import defaultdict
from urllib.parse import parse_qsl, urlsplit

from testbed.quickwit import StandIn
from testbed.quickwit.mapping import Json
from testbed.relay import Relay, Reply, Request, json_reply

# With more splits than this, an index's splits are merged.
MAX_SPLITS = 10


class Writable(Relay):
    """As in Quickwit, a document is searchable only after a commit, and a deletion takes effect some time later."""

    def __init__(self, server: StandIn) -> None:
        super().__init__(server.port)
        self.server = server
        # The relay passes no header on, and the stream of 0.8 is known by this one.
        self.headers["Content-Type"] = "application/octet-stream"
        self.uncommitted: dict[str, list[Json]] = defaultdict(list)
        self.deletions: list[tuple[str, str]] = []

    def forward(self, request: Request) -> Reply:
        address = urlsplit(request.target)
        match request.method, address.path.removeprefix("/api/v1/").split("/"):
            case "POST", ["indexes"]:
                config = json.loads(request.body)
                if config["index_id"] in self.server.api.indexes:
                    return json_reply({"message": "index already exists"}, 400)
                self.server.create_index(config)
                return json_reply(self.server.api.metadata(self.server.api.named(config["index_id"])))
            case "POST", [index, "ingest"]:
                documents = [json.loads(line) for line in request.body.splitlines()]
                self.ingest(index, documents, dict(parse_qsl(address.query))["commit"] == "force")
                return json_reply({"num_docs_for_processing": len(documents)})
            case "POST", [index, "delete-tasks"]:
                self.run_deletions()
                self.deletions.append((index, json.loads(request.body)["query"]))
                return json_reply({})
        self.server.requests.clear()
        return super().forward(request)

    def ingest(self, index: str, documents: list[Json], commit: bool) -> None:
        found = self.server.api.indexes[index]
        # A strict mapping drops any other document, and Quickwit 0.8 does not say so.
        self.uncommitted[index] += [each for each in documents if each.keys() <= found.fields.keys()]
        if commit:
            self.server.ingest(index, self.uncommitted.pop(index))
            if len(found.splits) > MAX_SPLITS:
                self.server.merge(index)

    def run_deletions(self) -> None:
        while self.deletions:
            self.server.delete(*self.deletions.pop())
