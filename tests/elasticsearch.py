"""Which tests `make test-elasticsearch` runs: those for OpenSearch, but for what Elastic's build for testing lacks."""

import re

from testbed.elasticsearch import RELEASE

# Each missing module, with patterns for the names of the tests that need it.
LACKS = {
    "lang-painless": [
        r"\[.*(one packing|histogram|-range)",
        "scripts_pack_the_ids",
        "names_its_point_in_time_differently",
        "keeps_its_filter_in_a_point_in_time",
        "missing_when_a_point_in_time_opens",
    ],
    "unsigned-long": [
        "unsigned_long",
        r"ids_are_exact\[UInt64",
        "the_sharding_field_places_each_id",
        "opensearch-copies",
    ],
    "analysis-common": [
        r"naive_matcher\[opensearch\]",
        "the_analysis_suits_logs",
        "explain_shows_the_meaning",
        "text_filters_and_maps_are_searched_alike",
        r"a_value_in_pieces.*Body",
        "only_the_start_is_held",
        r"each_search_finds_its_rows.*\[(escaped-newline[02]|camel-case|typographic|turkish|part-of-a-time1)",
        r"the_old_index_stays_current.*-True-",
    ],
    "reindex": [] if RELEASE.startswith("7.") else ["tests/follow/", "tests/counts/test_followed"],
}


def applies(test):
    is_for_it = "opensearch" in test or "test_elasticsearch.py" in test
    return is_for_it and not any(re.search(pattern, test) for patterns in LACKS.values() for pattern in patterns)
