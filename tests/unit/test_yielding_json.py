"""Stored digests rest on this JSON being exactly the standard library's."""

import json

from cellwright import yielding_json

VALUE = {"b": [1, -0.0, 1e300, 2**70, float("inf"), None, True], "a": ["é\ud800\n", {}, []] * 9000}


def test_it_reads_and_writes_as_json_does():
    for sort_keys in (False, True):
        written = yielding_json.dumps(VALUE, sort_keys=sort_keys)
        assert written == json.dumps(VALUE, sort_keys=sort_keys)
    assert yielding_json.loads(json.dumps(VALUE).encode()) == VALUE
