"""examples/cpp: it builds against each TensorRT, and gives what Python does."""

import functools
import re
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl as td
import zoo
from tests.cpp import tensorrt
from tests.support import ROOT
from tests.zoo.seeded import images, seed
from trtdsl import backend

OWN = [root for root in tensorrt.ROOTS if tensorrt.version_of(root) == backend.version()[:3]]
own_release = pytest.mark.parametrize("root", tensorrt.parameters(OWN[:1], f"the headers of {backend.release()}"))
BATCH = td.Dim("batch", min=1, opt=4, max=8)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = ROOT / "examples" / "cpp"
    return functools.cache(lambda root: tensorrt.build(folder, tmp_path_factory.mktemp("cpp"), root) / "run_plan")


def refusal(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and not done.stdout
    return done.stderr


def numbers(done):
    return np.array([re.findall(r"-?[\d.]+", line) for line in done.stdout.splitlines()], float)


@pytest.mark.parametrize("root", tensorrt.parameters(tensorrt.ROOTS, "TensorRT's headers and a runtime"))
def test_it_builds_and_names_what_it_cannot_run(program, root, tmp_path):
    (tmp_path / "bundle.plan").write_bytes(b"PK\3\4")
    assert "usage" in refusal(program(root))
    assert "can't read" in refusal(program(root), tmp_path / "absent.plan", __file__)
    assert "--plain" in refusal(program(root), tmp_path / "bundle.plan", __file__)


@pytest.mark.gpu
@own_release
@pytest.mark.parametrize("precision", ["fp32", "fp16"])  # in fp32, kernels out of order put ResNet-50 far off
def test_a_classifier_gives_pythons_logits(program, root, tmp_path, precision):
    x = images(1, 224, 224)
    model = zoo.load("resnet50", seed(pytest.importorskip("torchvision").models.resnet50(), images(2, 224, 224)))
    engine = td.build(model, td.Input("image", (BATCH, 3, 224, 224)), precision=precision, check=False)
    engine.save(tmp_path / "a.plan")
    x.tofile(tmp_path / "x.bin")
    best = torch.from_numpy(engine(x)[0]).topk(5)
    printed = numbers(tensorrt.run(program(root), tmp_path / "a.plan", tmp_path / "x.bin"))
    assert printed[:, 0].tolist() == best.indices.tolist()
    np.testing.assert_allclose(printed[:, 1], best.values, rtol=0, atol=1e-6)
    x[..., 1:].tofile(tmp_path / "x.bin")
    assert "takes 602112 bytes" in refusal(program(root), tmp_path / "a.plan", tmp_path / "x.bin")


@pytest.mark.gpu
@own_release
def test_a_plain_detector_gives_pythons_boxes(program, root, tmp_path):
    tasks = pytest.importorskip("ultralytics.nn.tasks")
    x = images(2, 320, 256)
    weights = seed(tasks.DetectionModel("yolov8n.yaml", verbose=False), x)
    model = zoo.with_uint8_input(zoo.load("yolov8n", weights, plain=True, score_threshold=0.001), [0] * 3, [1] * 3)
    engine = td.build(model, td.Input("image", (1, 320, 256, 3), "uint8"), precision="fp16", check=False)
    engine.save(tmp_path / "a.plan")
    pixels = np.random.default_rng(0).integers(0, 256, (320, 256, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.ppm")
    found = {name: value[0] for name, value in engine(pixels[None]).items()}
    expected = np.column_stack([found["classes"], found["scores"], found["boxes"]])[: found["count"]]
    printed = numbers(tensorrt.run(program(root), tmp_path / "a.plan", tmp_path / "x.ppm"))
    assert len(expected) > 5
    np.testing.assert_allclose(printed[:, :2], expected[:, :2], rtol=0, atol=1e-6)
    np.testing.assert_allclose(printed[:, 2:], expected[:, 2:], rtol=0, atol=1e-3)
    Image.fromarray(pixels[1:]).save(tmp_path / "x.ppm")
    assert "picture of this size" in refusal(program(root), tmp_path / "a.plan", tmp_path / "x.ppm")
