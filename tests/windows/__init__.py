"""Documents and windows in seconds after `EPOCH`."""

from testbed.engines import EPOCH


def fox(id, seconds):
    return {"id": id, "ts": EPOCH + seconds, "body": "fox"}


def ask(host, since, until, shard=0, args=()):
    return host.ids("fox", shard, EPOCH + since, EPOCH + until, args=args)


def tens(since, until):
    return [seconds for seconds in range(0, 1000, 10) if since <= seconds < until]


def costs(quickwit):
    """The searches made and the ids that they returned, since the last call."""
    spent = quickwit.searches, quickwit.ids_returned
    quickwit.reset_counts()
    return spent
