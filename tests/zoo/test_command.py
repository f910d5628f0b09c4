import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import trtdsl as td
import zoo
from tests.support import python
from tests.zoo.references import DATA, PHOTOS
from zoo.command import main
from zoo.models.mnist import WEIGHTS as MNIST_WEIGHTS

DIGIT = DATA / "digit.pgm"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `python -m zoo` in an empty folder, checks its exit code, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, *paths, code=0):
        assert main([*line.split(), *map(str, paths)]) == code, capsys.readouterr()
        printed = capsys.readouterr()
        return printed.err if code else printed.out

    return run


def test_lists_every_model(command):
    assert set(zoo.names()) <= set(command("").replace("*", "").split())


def test_run_names_the_top_five_of_each_picture(command):
    model = zoo.create("squeezenet1_1", num_classes=6).init_random()
    save_file({key: value.numpy() for key, value in model.state_dict().items()}, "six.safetensors")
    Path("names.txt").write_text("\n".join("abcdef"))
    line = "squeezenet1_1 --weights six.safetensors --size 64 --precision fp32 --labels names.txt"
    printed = command(f"{line} --batch 2 --run", *PHOTOS[:3]).splitlines()
    assert "num_classes=6" in printed[0]
    assert printed[-6] == PHOTOS[2]
    assert {row.split()[1] for row in printed[-5:]} < set("abcdef")
    assert printed[-12:-6] == command(f"{line} --run", PHOTOS[1]).splitlines()[-6:] != printed[-6:]


def test_summary_and_verify(command):
    printed = command("squeezenet1_1 --random-weights --size 64 --summary --verify")
    assert "Fire" in printed
    assert "agree" in printed
    assert not os.listdir()


@pytest.mark.parametrize("name", ["googlenet", "vit_b_32"])
def test_verify_gives_torchvision_the_familys_options(command, name):
    assert "agree" in command(f"{name} --random-weights --size 64 --precision fp32 --verify")


def test_yolo_is_verified_without_nms_and_saved_with_it(command):
    printed = command("yolov8n --random-weights --size 64 --uint8 --verify --build").partition("Saved")[0]
    assert "NOT VERIFIED" in printed and "agree" not in printed
    assert [output.name for output in td.load("yolov8n.plan").outputs] == ["count", "boxes", "scores", "classes"]


def test_sizes_reach_the_engine(command):
    command("squeezenet1_1 --random-weights --batch 1:2:4 --size 48x32:64:96 --no-cache -o small.plan")
    (spec,) = td.load("small.plan").inputs
    assert spec.shape == (td.Dim("batch", 1, 2, 4), 3, 48, td.Dim("width", 32, 64, 96))


def test_int8_from_a_folder(command):
    if reason := td.backend.int8_refusal():
        pytest.skip(reason)
    os.mkdir("digits")
    assert "nothing to calibrate on" in command("mnist --build --precision int8 --calibration digits", code=1)
    shutil.copy(DIGIT, "digits")
    printed = command("mnist --build --batch 2 --precision int8 --calibration digits --run", DIGIT)
    assert "in int8" in printed
    assert "Digit: 7" in printed


def test_run_uses_the_saved_engine_while_it_fits(command):
    state = dict(td.read_checkpoint(MNIST_WEIGHTS))
    save_file(state | {key: np.roll(state[key], 1, 0) for key in ("fc2.weight", "fc2.bias")}, "shifted.safetensors")
    command("mnist --build --weights shifted.safetensors --precision fp32")
    assert "Digit: 8" in command("mnist --run", DIGIT)
    assert "Not using" not in command("mnist --weights shifted.safetensors --run", DIGIT)

    printed = command("mnist --precision fp16 --run", DIGIT)
    assert "another --precision" in printed
    assert "Digit: 7" in printed
    assert "another --precision" in command("mnist --plan mnist.plan --precision fp16 --run", DIGIT, code=1)
    assert "wasn't built by" in command("resnet18 --plan mnist.plan --run", DIGIT, code=1)
    os.utime("shifted.safetensors", (0, 0))
    assert "Not using" not in command("mnist --weights shifted.safetensors --run", DIGIT)
    save_file(state, "shifted.safetensors")
    assert "weights last changed" in command("mnist --weights shifted.safetensors --run", DIGIT)
    os.truncate("mnist.plan", 100)
    assert "cut off" in command("mnist --run", DIGIT)


def mnist_weights(path, shift=0, **changes):
    """Weights that add `shift` to each digit."""
    state = dict(td.read_checkpoint(MNIST_WEIGHTS))
    Path(path).parent.mkdir(exist_ok=True)
    save_file(state | {key: np.roll(state[key], shift, 0) for key in ("fc2.weight", "fc2.bias")} | changes, path)


@pytest.mark.parametrize("source", ["run", "run/model.safetensors"])
@pytest.mark.parametrize("repeated", [True, False])
def test_run_notices_new_weights_of_the_same_size_and_time(command, source, repeated):
    mnist_weights("run/model.safetensors", 1)
    command(f"mnist --build --weights {source}")
    line = f"mnist --weights {source}" if repeated else "mnist"
    Path("run/log.txt").write_text("epoch 2")
    assert "Not using" not in command(f"{line} --run", DIGIT)
    times = {path: os.stat(path).st_mtime_ns for path in ("run/model.safetensors", "run")}
    mnist_weights("run/model.safetensors", 2)
    for path, time in times.items():
        os.utime(path, ns=(time, time))
    printed = command(f"{line} --run", DIGIT)
    assert "weights last changed" in printed and "Digit: 9" in printed
    assert "command that built it again" in command(f"{line} --plan mnist.plan --run", DIGIT, code=1)
    command(f"mnist --weights {source} --build")
    assert "Digit: 9" in command(f"{line} --plan mnist.plan --run", DIGIT)


def test_advice_to_rename_can_be_followed(command):
    state = {key.replace("fc2", "out"): array for key, array in td.read_checkpoint(MNIST_WEIGHTS).items()}
    save_file(state | {"aux.weight": np.ones(3)}, "other.safetensors")
    assert "--rename REGEX=NEW" in command("mnist --weights other.safetensors --build", code=1)
    command("mnist --weights other.safetensors --rename ^out=fc2 --drop ^aux --build")
    assert "Digit: 7" in command("mnist --run", DIGIT)


def test_a_stale_plan_names_its_weights(command):
    mnist_weights("my run/model.safetensors", 1)
    command("mnist --build --batch 2 -o a.plan --weights", "my run")
    mnist_weights("my run/model.safetensors", 2)
    assert os.path.abspath("my run") in command("mnist --plan a.plan --run", DIGIT, code=1)


@pytest.mark.gpu
def test_a_plan_runs_where_its_weights_are_absent(command):
    mnist_weights("run/model.safetensors", 1)
    command("mnist --build --weights run")
    shutil.rmtree("run")
    assert "Digit: 8" in command("mnist --run", DIGIT)


@pytest.mark.parametrize("source", ["run", "run/model.safetensors"])
def test_a_plan_with_the_first_releases_notes_is_checked_by_time(command, source):
    mnist_weights("run/model.safetensors", 1)
    command(f"mnist --build --weights {source}")
    engine = td.load("mnist.plan")
    del engine.notes["zoo"]["checksums"]
    engine.notes["zoo"]["modified"] = os.stat(source).st_mtime_ns
    engine.save("mnist.plan")
    assert "Digit: 8" in command("mnist --plan mnist.plan --run", DIGIT)
    os.utime("run/model.safetensors", (2**32, 2**32))
    assert "weights last changed" in command("mnist --run", DIGIT)


def test_run_notices_other_calibration_pictures(command):
    if reason := td.backend.int8_refusal():
        pytest.skip(reason)
    os.mkdir("digits")
    shutil.copy(DIGIT, "digits")
    command("mnist --build --precision int8 --calibration digits")
    assert "Not using" not in command("mnist --run", DIGIT)
    shutil.copy(DIGIT, "digits/another.pgm")
    assert "calibration last changed" in command("mnist --run", DIGIT)


def test_the_output_never_replaces_an_input(command):
    mnist_weights("w.safetensors")
    shutil.copy(DIGIT, "digit.pgm")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    assert "given as --weights" in command("mnist --weights w.safetensors -o w.safetensors", code=1)
    assert "given as --run" in command("mnist -o digit.pgm --run digit.pgm", code=1)
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_nan_weights_are_an_error(command):
    mnist_weights("nan.safetensors", **{"fc2.bias": np.full(10, np.nan, np.float32)})
    assert "NaN or infinity: fc2.bias" in command("mnist --weights nan.safetensors --build", code=1)
    assert "NaN or infinity: fc2.bias" in command("mnist --weights nan.safetensors --run", DIGIT, code=1)
    assert not Path("mnist.plan").exists()


@pytest.mark.skipif(td.has_gpu(), reason="an engine's ReLU may turn NaN into 0")
def test_a_result_that_overflows_gets_advice_that_works(command):
    line = "mnist --mean 0 --std 0.00001"
    assert "try --precision fp32" in command(f"{line} --run", DIGIT, code=1)
    assert "Digit: 7" in command(f"{line} --precision fp32 --run", DIGIT)


@pytest.mark.skipif(td.has_gpu(), reason="an engine does run the whole batch")
def test_the_simulator_does_not_fill_a_huge_batch(command):
    assert "Digit: 7" in command("mnist --batch 100000 --run", DIGIT)


def test_an_animation_is_noted_once(command):
    digit = Image.open(DIGIT)
    digit.save("moving.gif", save_all=True, append_images=[digit.rotate(90)])
    printed = command("mnist --run moving.gif")
    assert printed.count("Note: moving.gif has 2 frames, and only the first is used") == 1 and "Digit: 7" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("resnet5 --build", "did you mean resnet50"),
        ("mnist", "say what to do"),
        ("vgg16 --build", "no default weights; pass a torchvision .pth"),
        ("yolov8n --build", "pass an Ultralytics .pt"),
        ("mnist --build --weights missing.pth", "missing.pth: No such file"),
        (f"resnet18 --build --weights {MNIST_WEIGHTS}", "doesn't fit the model"),
        (f"yolo11n --build --weights {MNIST_WEIGHTS}", "doesn't fit the model"),
        ("resnet50 --build --run missing.jpg", "can't read missing.jpg: No such file"),
        ("mnist --run blank.png", "blank.png is blank"),
        ("mnist --run .", "blank.png is blank"),
        (f"mnist --plan missing.plan --run {DIGIT}", "missing.plan"),
        (f"mnist --labels two.txt --run {DIGIT}", "but the model 10 classes"),
        ("all_minilm_l6_v2 --build --size 2:16:600", "at most 512 tokens"),
        ("resnet18 --random-weights --build --batch 1000000", "561 GiB; lower --batch"),
        (f"unet --save-to two.txt/out --run {DIGIT}", "choose another --save-to"),
        ("mnist --build --size 32", "only takes --size 28"),
        ("mnist --build --batch 8:4:1", "min <= opt <= max"),
        ("mnist --build --std 0", "positive"),
        ("resnet18 --build --size big", "must be a positive number"),
        ("resnet18 --build --threshold 0.5", "no use for --threshold"),
        ("alexnet --random-weights --build --size 16", "ShapeError"),
        ("vit_b_16 --build --size 224x112", "a single number"),
        ("yolov8n --random-weights --build --size 100", "multiples of 32"),
        ("yolov8n --random-weights --build --threshold 25", "from 0 to 1"),
    ],
)
def test_mistakes_get_a_short_message(command, line, message):
    Image.new("L", (9, 9)).save("blank.png")
    Path("two.txt").write_text("odd\neven\n")
    printed = command(line, code=1)
    assert message in printed
    assert len(printed.splitlines()) < 40


def test_no_network(tmp_path):
    with socket.socket() as closed:  # bound but not listening, so it refuses connections
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        result = python("-m", "zoo.resnet50", "--build", cwd=tmp_path, **hub, no_proxy="127.0.0.1")
    assert result.returncode == 1
    assert "can't be fetched from Hugging Face" in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.skipif(td.has_gpu(), reason="needs a machine with no GPU")
def test_no_driver(command):
    assert "needs a GPU" in command("mnist --bench", code=1)


def test_unknown_option_in_python():
    with pytest.raises(td.ArgumentError, match="no option 'classes'; it takes num_classes"):
        zoo.create("resnet18", classes=3)
