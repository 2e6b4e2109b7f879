"""Made-up logs in the shape and order of OpenTelemetry's table, as SQL that gives the same rows for the same seed.

Lines come from templates, with addresses, ids and words of a skewed vocabulary. Most faults come in bursts on one
service, and the others are scattered.
"""

from __future__ import annotations

import random
import re
from dataclasses import dataclass

from testbed.deployment import literal

COLUMNS = """
    Timestamp DateTime64(9) CODEC(Delta(8), ZSTD(1)),
    TimestampTime DateTime DEFAULT toDateTime(Timestamp),
    TraceId String CODEC(ZSTD(1)),
    SpanId String CODEC(ZSTD(1)),
    SeverityText LowCardinality(String),
    ServiceName LowCardinality(String),
    Body String CODEC(ZSTD(1)),
    LogAttributes Map(LowCardinality(String), String) CODEC(ZSTD(1)),
    INDEX traces TraceId TYPE bloom_filter(0.001) GRANULARITY 1"""
ENGINE = """MergeTree PARTITION BY toDate(TimestampTime)
    PRIMARY KEY (ServiceName, TimestampTime) ORDER BY (ServiceName, TimestampTime, Timestamp)
    SETTINGS enable_block_number_column = 1"""
AREAS = "cart checkout payment shipping search catalog account email ads billing"
SERVICES = [f"{area}-{role}" for role in ("api", "worker", "store") for area in AREAS.split()]
ROWS_PER_TRACE = 8
VOCABULARY = 8000
# A burst fills one of so many equal stretches of the table's time.
STRETCHES = 2000


@dataclass(frozen=True)
class Line:
    """`share` of all rows have this line by chance. So have `burst_share` of the rows in each of `bursts` stretches.

    In `template`, `{a|b}` is one of several texts, and `{word}`, `{n}`, `{ip}` and `{hex}` are made-up values.
    """

    severity: str
    template: str
    share: float
    bursts: int = 0
    burst_share: float = 0


LINES = [
    Line(
        "FATAL",
        "{checksum mismatch|mismatch of checksum|checksum and length mismatch} in segment {n} of volume {word}: "
        "replica {quarantined|repaired} after io.store.CorruptSegmentException",
        0.0000005,
        bursts=5,
        burst_share=0.001,
    ),
    Line("ERROR", "deadlock between transactions {n} and {n}, victim {quarantined|restarted}", 0.0000005, 3, 0.001),
    Line(
        "ERROR",
        "{connection timeout|timeout on connection|connection or handshake timeout} to {ip}:5432 after {n} ms, "
        "{retrying|aborting} query {word}: java.net.SocketReadException",
        0.0003,
        bursts=30,
        burst_share=0.05,
    ),
    Line("WARN", "client {ip} throttled by quota {word}, {retrying|dropping} in {n} ms", 0.0002, 20, 0.03),
    Line(
        "INFO",
        "{request completed|completed the request|request was fully completed}: {GET|POST|PUT} /api/v2/{word}/{n} "
        "status {200|200|200|404|500} in {n} ms, {cached|fresh} by web.HttpRouteHandler",
        0.1,
    ),
    Line("DEBUG", "evicted key {word}:{n} from the {cached|pinned} tier of node {ip}", 0.05),
    Line("INFO", "user {n} signed in from {ip} with {password|passkey|token} for tenant {word} {word}", 0.12),
    Line("INFO", "order {hex} placed with {n} items: {word} {word} {word} {word}", 0.05),
    Line("DEBUG", "consumed offset {n} of topic {word}.{word} partition {1|2|3|4|5|6} with lag {n}", 0.2),
    Line("INFO", "shopper searched for {word} {word} {word} and was shown {n} products in {n} ms", 0.2),
    Line("WARN", "slow statement took {n} ms: SELECT {word}, {word} FROM {word} WHERE {word} = {n}", 0.05),
    Line("DEBUG", "health check of {ip}:8080 passed; heap {n} KiB, threads {n}, pool {word}", 1),
]


@dataclass(frozen=True)
class Logs:
    """`rows` rows over so many `seconds` from the Unix time `start`. Rows beyond them go on at the same pace."""

    rows: int
    start: int
    seconds: int
    seed: int = 1

    def insert(self, table: str, first: int, count: int) -> str:
        """The statement that adds `count` rows from the number `first`."""
        chance = random.Random(self.seed)
        syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
        words = ["".join(chance.choices(syllables, k=chance.randint(2, 4))) for _ in range(VOCABULARY)]
        choice, in_burst = [], []
        for index, line in enumerate(LINES):
            stretches = chance.sample(range(STRETCHES), line.bursts)
            is_bursting = f"has({stretches}, stretch) AND {self._uniform(f'burst{index}')} < {line.burst_share}"
            in_burst += [is_bursting] if line.bursts else []
            choice.append(f"{is_bursting}, {index + 1}")
        # The shares are added up, so that one draw picks the line.
        choice += [f"draw < {sum(line.share for line in LINES[:n])}, {n}" for n in range(1, len(LINES))]
        bodies = [f"line = {index + 1}, {self._body(line.template)}" for index, line in enumerate(LINES)]
        skewed = f"1 + toUInt32(pow({self._uniform('service')}, 2) * {len(SERVICES)})"
        service = f"if({' OR '.join(in_burst)}, 1 + cityHash64(stretch, {self.seed}) % {len(SERVICES)}, {skewed})"
        nanoseconds = f"{self.start * 10**9} + toInt64(number * {self.seconds * 10**9 // self.rows})"
        return f"""INSERT INTO {table} (Timestamp, TraceId, SpanId, SeverityText, ServiceName, Body, LogAttributes)
            WITH {words} AS words, intDiv(number * {STRETCHES}, {self.rows}) % {STRETCHES} AS stretch,
                {self._uniform("line")} AS draw, multiIf({", ".join(choice)}, {len(LINES)}) AS line
            SELECT fromUnixTimestamp64Nano(toInt64({nanoseconds})),
                lower(hex(sipHash128(intDiv(number, {ROWS_PER_TRACE}), {self.seed}))),
                lower(hex(reinterpretAsFixedString({self._hash("span")}))),
                {[line.severity for line in LINES]}[line], {SERVICES}[{service}], multiIf({", ".join(bodies)}, ''),
                map('host', concat('node-', toString({self._hash("host")} % 40)))
            FROM numbers({first}, {count})"""

    def _hash(self, purpose: str) -> str:
        return f"intHash64(number * 1000003 + {random.Random(f'{self.seed} {purpose}').getrandbits(62)})"

    def _uniform(self, purpose: str) -> str:
        return f"({self._hash(purpose)} / {2**64}.0)"

    def _body(self, template: str) -> str:
        def part(place: int, text: str) -> str:
            number, uniform = self._hash(f"{place} {text}"), self._uniform(f"{place} {text}")
            if place % 2 == 0:
                return literal(text)
            choices = text.split("|")
            return {
                # A power of a uniform number makes each value as frequent as the inverse of its rank.
                "word": f"words[toUInt32(pow({VOCABULARY}, {uniform}))]",
                "n": f"toString(toUInt32(pow(100000, {uniform})))",
                "ip": f"IPv4NumToString(toUInt32({10 << 24} + {number} % 20000))",
                "hex": f"lower(hex(reinterpretAsFixedString({number})))",
            }.get(text, f"{choices}[1 + {number} % {len(choices)}]")

        return f"concat({', '.join(part(*found) for found in enumerate(re.split('[{}]', template)))})"
