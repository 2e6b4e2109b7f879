"""An id that cannot work is refused by `init` and is a fault to `doctor`, which also counts the documents."""

import pytest

from testbed.product import Failure


def doctor(scene):
    return scene.host.run("clickwit", "doctor", scene.nodes[0]).stdout.decode()


def refusal(scene, *args):
    scene.host.config.unlink(missing_ok=True)
    with pytest.raises(Failure) as failure:
        scene.init("tantivy", *args)
    assert not scene.host.config.exists()
    return str(failure.value)


def test_ids_that_repeat_for_each_tenant(scene):
    scene.table("tenant UInt8, id UInt64, Body String", "MergeTree ORDER BY (tenant, id)", "0")
    scene.init("tantivy", "--every-id")
    # Rows that are alike may share an id.
    scene.insert("SELECT 0, number % 150000, 'disk' FROM numbers(150010)")
    assert "ok    id:" in doctor(scene)
    scene.insert("SELECT 1, 149999, 'net'")
    scene.cluster.everywhere("OPTIMIZE TABLE logs_local FINAL")
    assert "FAULT id: `id` is not unique: 150001 sampled rows have 150000 ids" in doctor(scene)
    assert "`id` is not unique" in refusal(scene)
    scene.init("tantivy", "--id-column=tenant,id", "--every-id")


def test_an_id_that_is_made_up_at_each_reading(scene):
    scene.table("day UInt8, Body String", "MergeTree ORDER BY day", "day")
    scene.insert("VALUES (0, 'disk')")
    for table in ("logs_local", "logs"):
        scene.cluster.everywhere(f"ALTER TABLE {table} ADD COLUMN id UUID DEFAULT generateUUIDv4()")
    assert "has other values each time that it is read" in refusal(scene)
    scene.alter("MATERIALIZE COLUMN id")
    scene.init()


def test_a_hash_covers_each_indexed_column_or_what_that_is_computed_from(scene):
    scene.table(
        "Body String, size UInt64 MATERIALIZED length(Body), at DateTime MATERIALIZED now()",
        "MergeTree ORDER BY ()",
        "0",
    )
    done = scene.host.run("clickwit", "init", scene.nodes[0], "--table=logs", "--engine=tantivy", "--text=Body")
    assert b"MATERIALIZED sipHash64(`Body`, `at`);" in done.stdout
    for statement in done.stdout.decode().splitlines()[1:]:
        scene.cluster.everywhere(statement)
    scene.init("tantivy", "--every-id")
    for table in ("logs_local", "logs"):
        scene.cluster.everywhere(f"ALTER TABLE {table} ADD COLUMN Tenant String")
    assert "ok    id:" in doctor(scene)
    scene.edit('"size"', '"size", "Tenant"')
    flaw = "`clickwit_id` is not a hash of `Tenant`"
    assert f"FAULT id: {flaw}" in doctor(scene)
    done = scene.host.run("clickwit", "follow", "logs", scene.nodes[0], "--once")
    assert done.returncode == 0 and flaw in done.stderr.decode()
    assert flaw in refusal(scene)


def test_doctor_counts_the_documents_of_a_followed_index(scene):
    scene.table(engine="ReplacingMergeTree ORDER BY id")
    for _ in range(2):
        scene.fill(0, 4)
    scene.init()
    scene.once()
    assert "enough documents for the 4 rows" in doctor(scene)
    scene.fill(4, 2)
    assert "lacks at least 2 of 6 ids" in doctor(scene)
    scene.alter("DELETE WHERE id > 0")
    assert "has 4 documents for the 1 rows" in doctor(scene)
