"""The Quickwit stand-in with the routes that create an index, add documents and delete them.

`tests/test_quickwit_standin.py` holds these routes, too, to what real servers said.
"""

from __future__ import annotations

import json
import time
from collections import defaultdict
from urllib.parse import parse_qsl, urlsplit

from testbed import until
from testbed.quickwit import RealQuickwit, StandIn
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
                    return json_reply(
                        {"message": f"metastore error `index `{config['index_id']}` already exist(s)`"}, 400
                    )
                self.server.create_index(config)
                return json_reply(self.server.api.metadata(self.server.api.named(config["index_id"])))
            case "POST", [index, "ingest"] if index not in self.server.api.indexes:
                return json_reply({"message": f"index `{index}` not found"}, 404)
            case "POST", [index, "ingest"]:
                documents = [json.loads(line) for line in request.body.splitlines()]
                taken = self.ingest(index, documents, dict(parse_qsl(address.query))["commit"] == "force")
                counts = {"num_ingested_docs": taken, "num_rejected_docs": len(documents) - taken}
                return json_reply({"num_docs_for_processing": len(documents)} | ({} if self.server.api.old else counts))
            case "POST", [index, "delete-tasks"]:
                self.run_deletions()
                self.deletions.append((index, json.loads(request.body)["query"]))
                return json_reply({})
        self.server.requests.clear()
        return super().forward(request)

    def ingest(self, index: str, documents: list[Json], commit: bool) -> int:
        """Says how many of the documents it takes."""
        found = self.server.api.indexes[index]
        # A strict mapping drops any other document, and Quickwit 0.8 does not say so.
        taken = [each for each in documents if each.keys() <= found.fields.keys()]
        self.uncommitted[index] += taken
        if commit:
            self.server.ingest(index, self.uncommitted.pop(index))
            if len(found.splits) > MAX_SPLITS:
                self.server.merge(index)
        return len(taken)

    def run_deletions(self) -> None:
        while self.deletions:
            self.server.delete(*self.deletions.pop())


class Real(Relay):
    """A real server behind the same calls. The indexes that are created through it are dropped at the end."""

    def __init__(self, server: RealQuickwit) -> None:
        super().__init__(0)
        self.server = server
        self.headers["Content-Type"] = "application/octet-stream"
        self.deletions: list[tuple[str, str]] = []

    def forward(self, request: Request) -> Reply:
        path, body = request.target.removeprefix("/api/v1/"), request.body
        match request.method, path.split("/"):
            case "POST", ["indexes"]:
                config = json.loads(body)
                # Quickwit deletes only from splits that will not be merged any more, which by default takes two days.
                config["indexing_settings"].setdefault(
                    "merge_policy", {"type": "stable_log", "maturation_period": "5s"}
                )
                body = json.dumps(config).encode()
            case "POST", [index, "delete-tasks"]:
                self.deletions.append((index, json.loads(body)["query"]))
        return self.server.send(request.method, path, body)

    def run_deletions(self) -> None:
        """Waits for the server, which looks for deletions once a minute."""

        def are_done() -> bool:
            time.sleep(1)
            return not any(self.server.count(*each) for each in self.deletions)

        until(are_done, 300)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self.server.stop()
