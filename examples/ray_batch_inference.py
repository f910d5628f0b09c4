"""Batch inference with Ray Data: the engine is built once and pickled, and each worker holds its own copy.

    python examples/ray_batch_inference.py --images 256 --batch 32

It starts a local Ray. With no GPU it says so, and the workers use the simulator instead.
"""

import argparse
import contextlib
import os
import site
import tempfile
from pathlib import Path
from unittest import mock

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, this keeps Ray on loopback on Linux too

import numpy as np
import ray

import trtdsl as td
from trtdsl import nn


def trace(largest_batch):
    """A small classifier with seeded random weights. Put your own model here."""
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 15 * 15, 10)).init_random()
    batch = td.Dim("batch", min=1, max=largest_batch)  # the last batch may be smaller
    return td.trace(model, td.Input("image", (batch, 3, 32, 32)), precision="fp16")


def read_image(row):
    """Stands in for `ray.data.read_images` and your preprocessing."""
    return row | {"image": np.random.default_rng(row["id"]).standard_normal((3, 32, 32), np.float32)}


class Classifier:
    def __init__(self, engine, largest_batch):
        # Ray shows each worker only its own GPU, as device 0. A network doesn't pickle, so it is traced again.
        self.run = engine or trace(largest_batch).simulate

    def __call__(self, batch):
        return {"id": batch["id"], "logits": self.run(batch["image"])}


@contextlib.contextmanager
def local_ray():
    """A Ray that talks to nothing but this machine. On a real cluster, `ray.init()` is all you need."""
    # Even with usage stats off, Ray asks the cloud providers' metadata servers where it runs,
    # unless it finds a cluster config in the home folder. So it gets a home with an empty one.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
            ray.init(address="local", num_cpus=2, object_store_memory=200 * 2**20, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--batch", type=int, default=32)
    args = parser.parse_args()

    network = trace(args.batch)
    engine = network.build() if td.has_gpu() else None
    print("Running the engine on every GPU" if engine else "No GPU here, so the worker runs the simulator")

    with local_ray():
        workers = int(ray.cluster_resources().get("GPU", 1))
        results = (
            ray.data.range(args.images)
            .map(read_image)
            .map_batches(
                Classifier,
                fn_constructor_args=(engine, args.batch),
                batch_size=args.batch,
                compute=ray.data.ActorPoolStrategy(size=workers),
                num_gpus=1 if engine else 0,
            )
            .take_all()
        )

    check = results[-1]
    expected = network.simulate(read_image({"id": check["id"]})["image"][None])[0]
    np.testing.assert_allclose(check["logits"], expected, atol=0.05)
    print(f"Classified {len(results)} images; image {check['id']} agrees with a run in this process")


if __name__ == "__main__":
    main()
