"""Expired entries on Quickwit, which are checked against its splits instead of fetched again."""

import pytest

from testbed.engines import EPOCH
from testbed.product import Failure
from testbed.quickwit import SERVERS, field, index_config, open_server, unique_name
from tests.windows import ask, costs, fox, tens


@pytest.fixture
def expired(host, quickwit):
    """The same, with all ten slices cached and expired."""
    host.source(ttl="0s")
    ask(host, 0, 1000)
    quickwit.reset_counts()
    return quickwit


def test_one_listing_renews_every_slice(host, expired):
    assert ask(host, 0, 1000) == tens(0, 1000)
    assert [request.path for request in expired.requests] == ["/api/v1/indexes", "/api/v1/indexes/events/splits"]


def test_a_late_document_refreshes_its_slice_alone(host, expired):
    expired.ingest("events", [fox(399, 399.999)])
    assert ask(host, 0, 1000) == sorted([399, *tens(0, 1000)])
    assert costs(expired) == (1, 11)
    expired.ingest("events", [fox(401, 400)])
    assert ask(host, 0, 1000) == sorted([399, 401, *tens(0, 1000)])
    assert costs(expired) == (1, 11)


def test_a_delete_refreshes_its_slices_alone(host, expired):
    expired.delete("events", "id:250 OR id:[700 TO 790]")
    assert ask(host, 0, 1000) == tens(0, 250) + tens(260, 700) + tens(800, 1000)
    assert costs(expired) == (2, 9)


def test_an_index_made_anew_is_fetched_anew(host, expired):
    expired.create_index(index_config("events"))
    expired.ingest("events", [fox(7, 500)])
    assert ask(host, 0, 1000) == [7]


def test_a_dropped_index_is_an_error(host, expired):
    expired.drop_index("events")
    with pytest.raises(Failure, match="no index `events`"):
        ask(host, 0, 1000)


def test_other_default_fields_are_another_answer(host, expired):
    config = index_config("events", [field("title", "text")]) | {
        "search_settings": {"default_search_fields": ["title"]}
    }
    expired.update_index(config)
    assert ask(host, 0, 1000) == []


def test_a_new_index_under_a_pattern_refreshes_its_slices_alone(host, expired):
    host.source(index="events*")
    ask(host, 0, 1000)
    expired.create_index(index_config("events-2"))
    expired.ingest("events-2", [fox(1, 950)])
    expired.reset_counts()
    assert ask(host, 0, 1000) == sorted([1, *tens(0, 1000)])
    assert expired.ids_returned == 11


def test_splits_do_not_tell_the_times_of_another_field(host, quickwit):
    quickwit.create_index(index_config("events", [field("seen", "datetime")]))
    host.source(time_field="seen", ttl="0s")
    assert ask(host, 0, 200) == []
    quickwit.ingest("events", [fox(1, 900) | {"seen": EPOCH + 150}])
    assert ask(host, 0, 200) == [1]


def test_a_split_published_during_a_fill_is_not_taken_as_seen(host, quickwit):
    host.source(ttl="0s")
    quickwit.faults.meanwhile = lambda: quickwit.ingest("events", [fox(1, 150)])
    assert ask(host, 0, 1000) == tens(0, 1000)
    quickwit.faults.clear()
    quickwit.reset_counts()
    assert ask(host, 0, 1000) == sorted([1, *tens(0, 1000)])
    assert costs(quickwit) == (1, 11)


def test_a_listing_that_fails_costs_a_search(host, expired):
    expired.faults.fail(500, times=1, everything=True)
    assert ask(host, 0, 1000) == tens(0, 1000)
    assert costs(expired) == (1, 100)


@pytest.mark.parametrize("window", [(0, 0), (EPOCH + 50, EPOCH + 250)])
def test_an_unsliced_answer_is_checked_too(host, quickwit, window):
    host.source(time_slice=None, ttl="0s")
    first = host.ids("fox", 0, *window)
    assert host.ids("fox", 0, *window) == first
    assert costs(quickwit) == (1, len(first))
    quickwit.ingest("events", [fox(1, 60)])
    assert host.ids("fox", 0, *window) == sorted([1, *first])


@pytest.mark.parametrize("name", SERVERS)
def test_only_a_new_split_costs_a_search_on_any_server(host, name):
    with open_server(name) as server:
        server.create_index(index_config(index := unique_name()))
        server.ingest(index, [fox(1, 50)])
        host.source(**server.source(index), time_slice="100s", ttl="0s")
        assert (ask(host, 0, 300), ask(host, 0, 300), host.stats()["searches"]) == ([1], [1], 1)
        server.ingest(index, [fox(2, 199.999)])
        assert (ask(host, 200, 300), ask(host, 0, 100), host.stats()["searches"]) == ([], [1], 1)
        assert (ask(host, 0, 300), host.stats()["searches"]) == ([1, 2], 2)
