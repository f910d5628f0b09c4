import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file

import trtdsl as td
import zoo
from tests.support import python, relative_error
from tests.zoo.references import DATA, prepared, task_for
from tests.zoo.seeded import check
from weights import train_mnist
from zoo.command import main
from zoo.models.mnist import WEIGHTS as MNIST_WEIGHTS

DIGIT = DATA / "digit.pgm"
INPUT = td.Input("image", (td.Dim("batch", 1, 8, 1000), 1, 28, 28))
WITHOUT_TORCH = """
import sys
from zoo.command import main
assert main(["mnist", "--run", sys.argv[1]]) == 0
assert "pycuda" in sys.modules and "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def held_out():
    pytest.importorskip("mlxtend")
    return train_mnist.digits(held_out=True)


def accuracy(run, images, labels):
    return float(100 * np.mean(run(images).argmax(1) == labels))


def test_matches_the_trained_torch_model(runner, record_property):
    reference = train_mnist.LeNet().requires_grad_(False)
    reference.load_state_dict(load_file(MNIST_WEIGHTS))
    seven = prepared(task_for("mnist"), DIGIT)
    x = np.concatenate([seven, seven[..., ::-1, :]])
    run = runner(td.trace(zoo.load("mnist"), INPUT), profiles=INPUT.shape[:1])  # the limit is for its kernels
    check(run(x), reference(torch.tensor(x)), runner, record_property, gpu_limit=5e-4)


@pytest.mark.gpu
def test_default_profiles_give_a_static_engines_results():
    seven, model = prepared(task_for("mnist"), DIGIT), zoo.load("mnist")
    x = np.concatenate([seven, seven[..., ::-1, :]])
    static = td.build(model, td.Input("image", x.shape))
    assert relative_error(td.build(model, INPUT)(x), static(x)) < 5e-4


def test_accuracy_on_held_out_digits(held_out, record_property):
    record_property("accuracy", found := accuracy(td.trace(zoo.load("mnist"), INPUT).simulate, *held_out))
    assert found >= 98


def test_int8_loses_under_half_a_point(held_out, runner, record_property):
    if reason := td.backend.int8_refusal():
        pytest.skip(reason)
    model, batches = zoo.load("mnist"), np.split(train_mnist.digits(held_out=False)[0][::8], 5)
    found = accuracy(runner(td.trace(model, INPUT, precision="int8", calibration=batches)), *held_out)
    record_property("accuracy", found)
    assert accuracy(td.trace(model, INPUT).simulate, *held_out) - found < 0.5


def test_photographed_digits_are_read_as_well(held_out, tmp_path, record_property):
    """Larger, off centre, and dark on gray paper."""
    images, labels = (array[::5] for array in held_out)
    paths = [tmp_path / f"{index}.jpg" for index in range(len(images))]
    for path, image in zip(paths, images):
        page = Image.new("L", (200, 150), 200)
        page.paste(Image.fromarray(np.uint8(200 - 150 * image[0])).resize((100, 100)), (80, 10))
        page.save(path)
    x = prepared(task_for("mnist", f"--batch={len(paths)}"), *paths)
    record_property("accuracy", found := accuracy(td.trace(zoo.load("mnist"), INPUT).simulate, x, labels))
    assert found >= 97


@pytest.mark.parametrize("ink", ["black", "white"])
@pytest.mark.parametrize("transparent", [False, True])
def test_ink_of_either_colour_gives_the_same_input(ink, transparent, tmp_path):
    digit = Image.open(DIGIT)
    image = Image.new("RGBA", digit.size, ink)
    image.putalpha(digit)
    (image if transparent else digit if ink == "white" else ImageOps.invert(digit)).save(tmp_path / "digit.png")
    task = task_for("mnist")
    np.testing.assert_allclose(prepared(task, tmp_path / "digit.png"), prepared(task, DIGIT), atol=0.01)


def test_command_prints_the_digit(runner, tmp_path, monkeypatch, capsys):
    if td.has_gpu() != runner.on_gpu:
        pytest.skip("the command takes the GPU where there is one")
    monkeypatch.chdir(tmp_path)
    for options in ["--build"], []:
        assert main([*options, "--run", str(DIGIT)], "mnist") == 0
        printed = capsys.readouterr().out
        assert "@@" in printed
        assert printed.endswith("Digit: 7\n")
        assert ("runs on the simulator" in printed) != runner.on_gpu
        assert "mnist.plan" in printed


@pytest.mark.gpu
def test_runs_through_pycuda_without_torch(tmp_path):
    pytest.importorskip("pycuda")
    result = python("-c", WITHOUT_TORCH, DIGIT, cwd=tmp_path, TRTDSL_MEMORY="pycuda")
    assert result.returncode == 0, result.stderr
    assert "Digit: 7" in result.stdout
