"""What the `ready` engine owes each of its three shards, and what a caller got."""

from testbed import rowbinary


def own(shard, count=3000):
    return list(range(shard - 1, count, 3)) if shard else list(range(count))


def finish(caller, head=b""):
    out, err = caller.communicate(timeout=60)
    assert (caller.returncode, err) == (0, b"")
    return sorted(rowbinary.ids(head + out))
