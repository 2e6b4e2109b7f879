"""Indexes of the same documents on each engine, with clickwit's analysis where the engine can have it."""

import json

import pytest

from testbed import ROOT
from testbed.engines import EPOCH
from testbed.quickwit import field, index_config, open_server, unique_name

ANALYSIS = json.loads((ROOT / "tests/data/analysis.json").read_text())


@pytest.fixture
def index(host, engines, request):
    """Makes `host`'s source `events` search documents of `id`, `body`, `prose` (in English), `tag`, `n` and `ts`.

    `embedded` and `opensearch` have clickwit's analysis. The others have the engine's own, and no stems.
    """

    def make(engine, documents, syntax="portable", keywords=(), **keys):
        documents, name = [{"ts": EPOCH, **each} for each in documents], engines.name()
        if engine.startswith("embedded"):
            analysis = {"tag": "keyword", "prose": "english"} if engine == "embedded" else {"tag": "keyword"}
            host.source(engine="tantivy", path=host.root / name, time_field="ts", analysis=analysis)
            # Under the native syntax, an index cuts words as the first release did.
            host.source(syntax="portable" if engine == "embedded" else "native")
            rows = "".join(json.dumps({"tag": None, "prose": None, **each}) + "\n" for each in documents)
            host.cli("index", "events", *(f"--keyword={name}" for name in keywords), stdin=rows.encode())
        elif engine.startswith("opensearch"):
            texts = {"body": ANALYSIS["words"], "prose": ANALYSIS["english"]}
            fields = {"id": "long", "tag": "keyword", "n": "long", "ts": "date", "map": "flat_object"}
            fields |= texts if engine == "opensearch" else dict.fromkeys(texts, "text")
            engines.opensearch.create(name, fields, analysis=ANALYSIS["settings"])
            engines.opensearch.add(name, ({**each, "ts": each["ts"] * 1000} for each in documents))
            host.source(engine="opensearch", url=engines.opensearch.url, index=name, time_field="ts")
        elif engine == "redisearch":
            schema = "id TAG NOINDEX body TEXT NOSTEM prose TEXT NOSTEM tag TAG n NUMERIC ts NUMERIC"
            engines.redis.call("FT.CREATE", name, "SCHEMA", *schema.split())
            engines.redis.pipeline(
                ["FT.ADD", name, f"{name}:{each['id']}", 1, "FIELDS", *sum(each.items(), ())] for each in documents
            )
            host.source(engine=engine, url=engines.redis.url, index=name, time_field="ts", allow_prefix_queries=True)
        else:
            server, name = open_server(engine.removeprefix("quickwit-")), unique_name()
            request.addfinalizer(server.stop)
            prose = {"name": "prose", "type": "text", "record": "position"}
            config = index_config(name, [prose, field("tag", "text"), field("n", "i64")])
            server.create_index(config | {"search_settings": {"default_search_fields": ["body", "prose"]}})
            server.ingest(name, documents)
            host.source(**server.source(name), time_field="ts")
        host.source(syntax=syntax, **keys)

    return make
