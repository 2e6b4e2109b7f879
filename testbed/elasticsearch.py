"""A real Elasticsearch node on loopback, from the build that Elastic publishes on Maven Central for testing plugins.

That build has the server and its security, but few of the modules of a release. There are no scripts, no
`unsigned_long`, and of the analyzers only the standard one. Release 8 also lacks `GET /` and `_delete_by_query`.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from testbed import packages
from testbed.opensearch import OpenSearch
from testbed.relay import Relay, Reply, Request, json_reply

# If this names a release, the tests that are written for OpenSearch run on that release of Elasticsearch.
RELEASE = os.environ.get("CLICKWIT_ELASTICSEARCH", "")
# A signed field stands for an unsigned one, and is marked so that a reply can show it as what was asked for.
UNSIGNED, SIGNED = b'"unsigned_long"', b'"long","meta":{"for":"unsigned"}'
REINDEX = """name=reindex
description=Adds _delete_by_query
classname=org.elasticsearch.reindex.ReindexPlugin
version={release}
elasticsearch.version={release}
java.version=1.8
"""


def install(release: str, home: Path) -> None:
    archive = packages.maven(f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{release}:zip", home)
    shutil.unpack_archive(archive, home)
    archive.unlink()
    server = (home / f"elasticsearch-{release}").rename(home / "server")
    for program in (server / "bin").iterdir():
        program.chmod(0o755)
    if release.startswith("7."):
        module = server / "modules/reindex"
        packages.maven(f"org.elasticsearch.plugin:reindex-client:{release}", module)
        packages.maven(f"org.elasticsearch.client:elasticsearch-rest-client:{release}", module)
        for pattern in ("http*.jar", "commons-*.jar", "elasticsearch-ssl-config-*.jar"):
            for library in (server / "modules/x-pack-core").glob(pattern):
                shutil.copy(library, module)
        (module / "plugin-descriptor.properties").write_text(REINDEX.format(release=release))


def fitted(body: bytes) -> bytes:
    """The definition of an index, with the standard analyzer under each analyzer's name, and signed integers."""
    index = json.loads(body.replace(UNSIGNED, SIGNED))
    if analysis := index.get("settings", {}).get("analysis"):
        index["settings"]["analysis"] = {"analyzer": {name: {"type": "standard"} for name in analysis["analyzer"]}}
    return json.dumps(index).encode()


class Front(Relay):
    """Stands before the server, and makes up for the modules that it lacks as far as it can."""

    def __init__(self, port: int, release: str) -> None:
        super().__init__(port)
        self.release = release
        # The relay passes no header on, and the server sends this one with each reply.
        self.headers["X-Elastic-Product"] = "Elasticsearch"

    def forward(self, request: Request) -> Reply:
        self.requests.clear()
        if request.target == "/" and not self.release.startswith("7."):
            return json_reply({"version": {"number": self.release}})
        if request.method == "PUT" and b'"mappings"' in request.body:
            request = replace(request, body=fitted(request.body))
        status, body = super().forward(request)
        return status, body.replace(SIGNED, UNSIGNED) if request.target.endswith("/_mapping") else body


class Elasticsearch(OpenSearch):
    NAME, VARIABLES = "elasticsearch", "ES"

    def __init__(self, heap: str, release: str) -> None:
        self.fronts = ExitStack()
        super().__init__(heap, release=release)
        front = self.fronts.enter_context(Front(self.port, release))
        self.url, self.port = front.url, int(front.url.rpartition(":")[2])

    def _install(self, release: str) -> tuple[Path, Path]:
        home = packages.installed((f"elasticsearch={release}",), lambda home: install(release, home))
        return home / "server", packages.conda("openjdk=21")

    def _settings(self) -> dict[str, object]:
        return super()._settings() | {"xpack.security.enabled": False, "action.destructive_requires_name": False}

    def create(self, index: str, fields: Mapping[str, object], shards: int = 1, **settings: object) -> None:
        fields = {name: "flattened" if field == "flat_object" else field for name, field in fields.items()}
        super().create(index, fields, shards, **settings)

    def stop(self) -> None:
        self.fronts.close()
        super().stop()


def start(heap: str) -> OpenSearch:
    """The server that the tests are to run on."""
    return Elasticsearch(heap, RELEASE) if RELEASE else OpenSearch(heap)
