"""Every engine behind one interface, for tests that must hold on all of them.

    @pytest.mark.parametrize("engine", NAMES)
    def test_something(host, engines, engine):
        index = engines.index(engine, [{"id": 1, "body": "disk full", "ts": 1767225600.5}])
        host.source(**index.keys)
        index.add([{"id": 2, "body": "late", "ts": 1767225000}])

A document may have `id`, `body` (words), `title` (words), `ts` (Unix seconds, to the millisecond), `user` (a UInt64)
and `tenant` (a keyword). `id` and `user` may be lists.
A query of one word, or of several that must all match, suits every engine.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from testbed import elasticsearch
from testbed.opensearch import OpenSearch
from testbed.product import Host
from testbed.quickwit import SERVERS, RealQuickwit, StandIn, field, index_config, open_server, unique_name
from testbed.redis import Redis
from testbed.relay import Relay, Reply, Request, json_reply

NAMES = ("opensearch", "opensearch-scroll", "redisearch", *(f"quickwit-{name}" for name in SERVERS), "tantivy")
# The time of a document that has none, since Quickwit takes no such document.
EPOCH = 1767225600
Document = Mapping[str, Any]


def without_scripts(relay: Relay, request: Request) -> Reply:
    """Answers as a server with `script.allowed_types: none` does, so that one server serves as both."""
    refusal = {"error": {"type": "illegal_argument_exception", "reason": "cannot execute [inline] scripts"}}
    return json_reply(refusal, 400) if b"scripted_metric" in request.body else relay.forward(request)


class Index:
    """`keys` are those of a source that reads it."""

    def __init__(self, id_type: str, **keys: object) -> None:
        self.keys: dict[str, Any] = {"id_type": id_type, "time_field": "ts", **keys}

    def add(self, documents: Iterable[Document]) -> None:
        """Returns once the documents can be found."""
        self._add([{"ts": EPOCH, **document} for document in documents])

    def _add(self, documents: list[Document]) -> None:
        raise NotImplementedError

    def of_tenant(self, tenant: str) -> str:
        """The query for one tenant's documents."""
        return f"tenant:{tenant}"

    def either(self, *queries: str) -> str:
        return " OR ".join(queries)


class OpenSearchIndex(Index):
    def __init__(self, server: OpenSearch, url: str, name: str, id_type: str) -> None:
        super().__init__(id_type, engine="elasticsearch", url=url, index=name, global_scores=True)
        self.server, self.name = server, name
        mapped = {"UInt64": "unsigned_long", "UInt32": "long", "Int64": "long", "Int32": "integer"}
        fields = {"id": mapped.get(id_type, "keyword"), "user": "unsigned_long", "tenant": "keyword", "body": "text"}
        server.create(name, fields | {"ts": "date", "title": "text"}, shards=2, **{"query.default_field": "body"})

    def _add(self, documents: list[Document]) -> None:
        self.server.add(self.name, ({**each, "ts": round(each["ts"] * 1000)} for each in documents))


class RedisIndex(Index):
    def __init__(self, server: Redis, name: str, id_type: str) -> None:
        super().__init__(id_type, engine="redisearch", url=server.url, index=name)
        self.server, self.name, self.numbers = server, name, itertools.count()
        schema = "id TAG SEPARATOR | NOINDEX user TAG SEPARATOR | NOINDEX tenant TAG body TEXT title TEXT ts NUMERIC"
        server.call("FT.CREATE", name, "SCHEMA", *schema.split())

    def _add(self, documents: list[Document]) -> None:
        def command(document: Document) -> list[object]:
            values = ("|".join(map(str, value)) if isinstance(value, list) else value for value in document.values())
            fields = itertools.chain(*zip(document, values, strict=True))
            return ["FT.ADD", self.name, f"{self.name}:{next(self.numbers)}", 1, "FIELDS", *fields]

        self.server.pipeline(map(command, documents))

    def of_tenant(self, tenant: str) -> str:
        return f"@tenant:{{{tenant}}}"

    def either(self, *queries: str) -> str:
        return " | ".join(queries)


class QuickwitIndex(Index):
    def __init__(self, server: StandIn | RealQuickwit, id_type: str, lists: set[str]) -> None:
        name = unique_name()
        super().__init__(id_type, **server.source(name))
        self.server, self.name = server, name
        kinds = {
            "id": "text" if "128" in id_type else {"UIn": "u64", "Int": "i64"}.get(id_type[:3], "text"),
            "user": "u64",
            "tenant": "text",
        }
        fields = [field(key, f"array<{kind}>" if key in lists else kind) for key, kind in kinds.items()]
        server.create_index(index_config(name, [*fields, {"name": "title", "type": "text"}]))

    def _add(self, documents: list[Document]) -> None:
        if documents:
            self.server.ingest(self.name, ({**each, "ts": round(each["ts"] * 1000)} for each in documents))


class TantivyIndex(Index):
    def __init__(self, root: Path, id_type: str) -> None:
        super().__init__(id_type, engine="tantivy", path=root / "index")
        self.host = Host(root)
        self.host.source(**self.keys)
        self.documents: list[Document] = []

    def _add(self, documents: list[Document]) -> None:
        self.documents += documents
        rows = "".join(json.dumps({"user": None, "tenant": None, **each}) + "\n" for each in self.documents)
        self.host.cli("index", "events", "--keyword", "tenant", "--allow-empty", stdin=rows.encode())


class Engines:
    """Starts each server when it is first needed, and stops them all at the end."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._running = ExitStack()
        self._numbers = itertools.count()
        self._quickwits: dict[str, StandIn | RealQuickwit] = {}

    @cached_property
    def opensearch(self) -> OpenSearch:
        return self._running.enter_context(elasticsearch.start(heap="768m"))

    @cached_property
    def redis(self) -> Redis:
        # With its default of 500 ms, a ranked search would fail on a busy machine.
        return self._running.enter_context(Redis(self.root / "redis", module=["TIMEOUT", 0]))

    @cached_property
    def _scriptless(self) -> Relay:
        relay = self._running.enter_context(Relay(self.opensearch.port))
        relay.handle = lambda request: without_scripts(relay, request)
        return relay

    def quickwit(self, release: str) -> StandIn | RealQuickwit:
        if release not in self._quickwits:
            self._quickwits[release] = open_server(release)
            self._running.callback(self._quickwits[release].stop)
        return self._quickwits[release]

    def name(self) -> str:
        """A name that no index has yet, and that begins no other."""
        return f"index{next(self._numbers):04}"

    def index(self, engine: str, documents: Iterable[Document] = (), id_type: str = "UInt64") -> Index:
        """A new index on one of `NAMES`. A field can hold lists later only if it does in `documents`."""
        documents, name = list(documents), self.name()
        index: Index
        match engine.split("-"):
            case ["opensearch"]:
                index = OpenSearchIndex(self.opensearch, self.opensearch.url, name, id_type)
            case ["opensearch", "scroll"]:
                index = OpenSearchIndex(self.opensearch, self._scriptless.url, name, id_type)
            case ["redisearch"]:
                index = RedisIndex(self.redis, name, id_type)
            case ["quickwit", release]:
                lists = {key for each in documents for key, value in each.items() if isinstance(value, list)}
                index = QuickwitIndex(self.quickwit(release), id_type, lists)
            case ["tantivy"]:
                index = TantivyIndex(self.root / name, id_type)
            case _:
                raise ValueError(f"{engine} is not one of {NAMES}")
        index.add(documents)
        return index

    def __enter__(self) -> Engines:
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
