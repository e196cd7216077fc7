"""canopy-bench's figures and options. No test here judges a speed."""

import json

import pytest
from harness import run

QUICK = ("--seconds", "0", "--runs", "1", "--threads", "1", "--cache-bytes", "2KiB", "--keys", "1")
FIELDS = {"backend", "parameter_set", "operation", "passes", "cache", "keys", "batch"}


def test_json_has_a_line_for_each_figure():
    output = run("canopy-bench", "--json", "--backend", "cpu,openssl", "--batch", "2", *QUICK)
    lines = [json.loads(line) for line in output.stdout.splitlines()]
    assert {(f["backend"], f["operation"], f["passes"], f["cache"]) for f in lines} == {
        *(("openssl", operation, 1, False) for operation in ("sign", "verify", "keygen")),
        *(("cpu", "sign", passes, cache) for passes in (1, 2) for cache in (False, True)),
        *(("cpu", "keygen", passes, False) for passes in (1, 2)),
        ("cpu", "verify", 1, False),
    }
    openssl = {f["operation"]: f["per_second"] for f in lines if f["backend"] == "openssl"}
    for figure in lines:
        assert figure.keys() >= FIELDS
        assert figure["parameter_set"] == "SLH-DSA-SHA2-128f"
        assert figure["latency_ms"] > 0
        if figure["backend"] == "cpu":
            ratio = figure["per_second"] / openssl[figure["operation"]]
            assert figure["peer_ratio"] == pytest.approx(ratio)
        if figure["cache"]:
            assert figure["cache_layers"] == 2


def test_options_narrow_the_table():
    output = run(
        "canopy-bench",
        *("--backend", "cpu", "--simd", "baseline", "--parameter-set", "SHAKE-128f"),
        *("--operation", "verify", "--batch", "1,3", *QUICK),
    )
    rows = [line.split() for line in output.stdout.splitlines() if line.startswith("SHA")]
    assert [(row[0], row[1], row[5]) for row in rows] == [
        ("SHAKE-128f", "verify", "1"),
        ("SHAKE-128f", "verify", "3"),
    ]
