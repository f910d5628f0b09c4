"""The engine cache."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtdsl as td
from tests.support import python
from trtdsl import nn
from trtdsl.backend import trt
from trtdsl.core import storage


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTDSL_CACHE_DIR", str(tmp_path))
    return storage.cache_folder()


def build(seed=0, stride=1, most=4, slope=0.1, raw=1.0, precision="fp32", **options):
    conv = nn.Conv2d(3, 4, 3, stride).init_random(seed)

    def model(x):
        y = conv(x)
        layer = x.network.raw.add_activation(y.raw, trt.ActivationType.LEAKY_RELU)
        layer.alpha = slope
        offset = x.network.raw.add_constant((1, 1, 1, 1), np.full(1, raw, np.float32))
        return x.network.wrap(layer) + x.network.wrap(offset)

    return td.build(model, td.Input("x", (td.Dim("batch", 1, 2, most), 3, 8, 8)), precision=precision, **options)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_only_the_same_build_is_a_hit(precision):
    first = build(precision=precision)
    again = build(precision=precision, progress=False)
    assert (first.from_cache, again.from_cache) == (False, True) and again.serialized == first.serialized
    changes = [{"seed": 1}, {"stride": 2}, {"most": 5}, {"slope": 0.2}, {"raw": 2.0}, {"workspace": "1G"}]
    for change in [*changes, {"cache": False}, {"configure": repr}]:
        assert not build(precision=precision, **change).from_cache, change


def test_a_change_through_the_raw_network_is_a_miss():
    network = td.trace(lambda x: x.softmax(0), td.Input("x", (2, 3)))
    network.build()
    next(layer for layer in td.backend.layers.walk(network.raw) if hasattr(layer, "axes")).axes = 2
    assert not network.build().from_cache


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:999] + b"?" + data[1000:]]
)
def test_a_damaged_entry_is_built_again(folder, damage):
    build()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert not build().from_cache and build().from_cache


def test_the_least_recently_used_entries_go_past_the_limit(folder, monkeypatch):
    monkeypatch.setenv("TRTDSL_CACHE_GB", str(3500 / 2**30))
    for age, key in enumerate("abc"):
        storage.remember(key, bytes(1000))
        os.utime(folder / f"{key}.trtdsl", (age, age))
    storage.recall("a")
    storage.remember("d", bytes(1000))
    storage.remember("too large", bytes(4000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d"]


def test_a_cache_that_cannot_be_written_is_skipped(folder):
    folder.write_text("a file in the folder's place")
    assert build().serialized.plans and not build().from_cache


def test_processes_that_share_the_cache_never_read_a_torn_entry():
    script = """
import sys
from trtdsl.core import storage
for step in range(300):
    storage.remember(str(step % 3), sys.argv[1].encode() * 100_000)
    assert storage.recall(str(step % 2)) in (None, b"a" * 100_000, b"b" * 100_000)
"""
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda fill: python("-c", script, fill, TRTDSL_CACHE_GB="0.0002"), "ab"))
    assert [result.stderr for result in results] == ["", ""]
