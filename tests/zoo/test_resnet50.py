"""The main job, on real weights and real photos."""

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import trtdsl as td
import zoo
from tests.support import ROOT, python, relative_error
from tests.zoo.references import PHOTOS, prepared, real_weights, task_for

TIMM = "timm/resnet50.a1_in1k"
RELOAD = "import numpy as np, trtdsl as td; np.save('y.npy', td.load('resnet50.plan')(np.load('x.npy')))"


@pytest.fixture(scope="module")
def case():
    """The weights, two photos, and torchvision's logits for them."""
    weights, reference = real_weights("resnet50"), torchvision.models.resnet50().eval().requires_grad_(False)
    reference.load_state_dict({key: torch.tensor(array) for key, array in td.read_checkpoint(weights).items()})
    x = prepared(task_for("resnet50", "--batch=2", weights=TIMM), *PHOTOS[:2])
    return weights, x, reference(torch.tensor(x)).numpy()


def test_simulator_matches_torchvision(case, record_property):
    weights, x, expected = case
    error = relative_error(td.trace(zoo.load("resnet50", weights), td.Input("x", x.shape)).simulate(x), expected)
    record_property("error", float(error))
    assert error < 1e-4
    assert expected.argmax(1).tolist() == [285, 967]  # Egyptian cat, espresso


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "count"), [("1", 1), ("1:4:8", 2)])
def test_fp16_plan_matches_torchvision_in_a_new_process(case, batch, count, tmp_path, record_property):
    weights, x, expected = case
    built = python("-m", "zoo.resnet50", "--build", "--weights", weights, "--batch", batch, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    np.save(tmp_path / "x.npy", x[:count])
    reloaded = python("-c", RELOAD, cwd=tmp_path)
    assert reloaded.returncode == 0, reloaded.stderr
    actual = np.load(tmp_path / "y.npy")
    record_property("error", error := float(relative_error(actual, expected[:count])))
    assert error < 2.5e-3
    assert (actual.argmax(1) == expected[:count].argmax(1)).all()


def test_build_needs_no_argument_and_never_imports_torch(case, tmp_path):
    weights = [] if case[0] == TIMM else ["--weights", case[0]]
    result = python("-X", "importtime", "-m", "zoo.resnet50", "--build", *weights, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0, result.stderr
    assert "trtdsl" in imported
    assert "torch" not in imported
    assert "resnet50.plan" in result.stdout
    assert "in fp16 for" in result.stdout
    assert (tmp_path / "resnet50.plan").stat().st_size > 50e6


def test_default_weights_get_timms_preprocessing():
    timm = pytest.importorskip("timm")
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg("resnet50.a1_in1k").to_dict())
    expected = timm.data.create_transform(**config)(Image.open(PHOTOS[0]))
    np.testing.assert_allclose(prepared(task_for("resnet50", weights=TIMM), PHOTOS[0])[0], expected, atol=1e-5)


def test_definition_is_short():
    """All of the file that ResNet-50 needs. Below it are the larger variants, and what the family tells the zoo."""
    lines = (ROOT / "zoo" / "models" / "resnet.py").read_text().splitlines()
    assert next(number for number, line in enumerate(lines, 1) if line.startswith("resnet50 = ")) <= 80


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_int8_builds_and_keeps_the_top_class(name):
    if reason := td.backend.int8_refusal():
        pytest.skip(reason)
    x = prepared(task_for(name, "--batch=4", weights=TIMM), *PHOTOS)
    model, spec = zoo.load(name, real_weights(name)), td.Input("x", x[:2].shape)
    network = td.trace(model, spec, precision="int8", calibration=[x[2:]])
    assert network.build(cache=False).serialized.precision == "int8"
    actual, expected = network.simulate(x[:2]), td.trace(model, spec).simulate(x[:2])
    assert relative_error(actual, expected) < 0.15
    assert (actual.argmax(1) == expected.argmax(1)).all()
