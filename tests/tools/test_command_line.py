import argparse
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import trtdsl as td
from tests.support import ROOT, noise, python, relative_error
from trtdsl import command
from trtdsl.cli import main

SOURCE = """
from trtdsl import nn

class Mlp(nn.Module):
    def __init__(self):
        self.fc, self.act = nn.Linear(16, 16), nn.ReLU()

    def forward(self, x):
        return self.act(self.fc(x))

class Wide(Mlp):
    def __init__(self, width): ...

def original(activation="ReLU"):
    import collections, torch
    parts = collections.OrderedDict(fc=torch.nn.Linear(16, 16), act=getattr(torch.nn, activation)())
    return torch.nn.Sequential(parts)

def other():
    return original("Tanh")

def broken():
    return 1 / 0

def scaled(x, ids):
    return x * ids
"""
WEIGHTS = {"fc.weight": noise(16, 16), "fc.bias": noise(16)}
BUILD = "build mlp.py:Mlp --input x=batch,16 --weights w.safetensors"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a model and its weights, and returns what it printed."""
    (tmp_path / "mlp.py").write_text(SOURCE)
    save_file(WEIGHTS, tmp_path / "w.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, code=0):
        found = main(line.split())
        text = "".join(capsys.readouterr())
        assert found == code, text
        return text

    yield run
    sys.modules.pop("mlp", None)


def test_building_needs_no_torch(cli, tmp_path):
    result = python("-X", "importtime", "-m", "trtdsl", *BUILD.split(), "--batch", "1:4:8", cwd=tmp_path)
    assert result.returncode == 0 and "Saved Mlp to Mlp.plan" in result.stdout, result.stderr
    assert not any(line.endswith("| torch") or " torch." in line for line in result.stderr.splitlines())
    text = cli("inspect Mlp.plan")
    assert "in fp16" in text and "x: float32 (batch, 16)" in text and "batch = 1:4:8" in text


def test_a_function_with_several_inputs_and_dims(cli):
    cli("build mlp.py:scaled --input x=batch,n --input ids=n/int32 --dim n=1:2:4 --batch 3 -o out/f.plan")
    assert list(map(str, td.load("out/f.plan").inputs)) == [
        "x: float32 (3, n), n in 1..4",
        "ids: int32 (n,), n in 1..4",
    ]


def test_summary_alone_needs_no_weights_and_builds_nothing(cli, tmp_path):
    text = cli("build mlp.py:Mlp --input x=2,16 --summary --module-precision fc=bf16")
    assert "272 parameters" in text and "bfloat16" in text and not list(tmp_path.glob("*.plan"))


def test_verify_passes_against_fp32_and_against_torch(cli):
    np.save("x.npy", noise(1, 16))
    alone = cli(f"{BUILD} --verify")
    assert "no independent reference" in alone and "NOT VERIFIED: the architecture and the weights" in alone
    assert "agree" not in alone
    assert "2 modules and the output agree" in cli(f"{BUILD} --verify --reference mlp.py:original --sample x.npy")


def test_a_network_that_fails_verify_is_not_saved(cli, tmp_path):
    assert "verification failed at act" in cli(f"{BUILD} --build --verify --reference mlp.py:other", code=1)
    assert not list(tmp_path.glob("*.plan"))


def test_calibration_from_a_folder_or_a_file(cli, tmp_path):
    (tmp_path / "data").mkdir()
    assert "holds no .npy" in cli(f"{BUILD} --summary --precision int8 --calibration data", code=1)
    np.save("data/a.npy", noise(1, 16))
    np.savez("data/b.npz", x=noise(1, 16, seed=1))
    assert "int8 to float16" in cli(f"{BUILD} --summary --precision int8 --calibration data")
    td.Calibration({"fc/input0": 3.0}, "max", 1).save("scales.json")
    assert "int8 to float16" in cli(f"{BUILD} --summary --precision int8 --calibration scales.json")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("build mlp.py --input x=1", "my_file.py:MyModel"),
        ("build nothing.py:Mlp --input x=1", "there is no file"),
        ("build no_such_module:Mlp --input x=1", "No module named"),
        ("build mlp.py:Mpl --input x=1", "did you mean 'Mlp'"),
        ("build mlp.py:Wide --input x=1", "name a function that returns it"),
        ("build mlp.py:broken --input x=1", "return 1 / 0"),
        ("build mlp.py:Mlp", "--input image="),
        ("build mlp.py:Mlp --input x=1,16", "--random-weights"),
        ("build mlp.py:Mlp --input x=1x16", "part sizes with commas"),
        ("build mlp.py:Mlp --input x=1,16 --batch 8", "no --input has the size 'batch'"),
        ("build mlp.py:Mlp --input x=1,8 --random-weights", "takes 16 input features"),
        (f"{BUILD} --batch 1:8", "min:opt:max"),
        (f"{BUILD} --batch 8:4:2", "min <= opt <= max"),
        (f"{BUILD} --module-precision fc", "PATTERN=PRECISION"),
        (f"{BUILD} --precision int8", "--calibration"),
        (f"{BUILD} --workspace lots", "workspace must be"),
        (f"{BUILD} --verify --sample mlp.py", "no .npy or .npz file"),
        (f"{BUILD} --batch 2000000000", "119 GiB; lower --batch"),
        ("inspect nothing.plan", "can't read"),
        ("inspect mlp.py", "mlp.py"),
        ("bench mlp.py", "no TensorRT plan"),
    ],
)
def test_mistakes_get_a_message_and_an_exit_code(cli, line, words):
    assert words in cli(line, code=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-o w.safetensors", "given as --weights"),
        ("-o link.plan", "given as --weights"),
        ("-o hard.plan", "given as --weights"),
        ("--weights . -o w.safetensors", "which is no engine"),
        ("--verify --sample x.npy -o x.npy", "given as --sample"),
        ("-o mlp.py", "which is no engine"),
        ("-o config", "config.json, which isn't an engine's"),
        ("-o pipe", "a pipe"),
        ("-o new/", "names a folder"),
        ("-o .", "is a folder"),
        ("-o mlp.py/net.plan", "Not a directory"),
        (f"-o {'n' * 300}", "too long"),
    ],
)
def test_a_bad_output_is_refused_before_the_model_is_traced(cli, tmp_path, monkeypatch, options, words):
    os.symlink("w.safetensors", "link.plan")
    os.link("w.safetensors", "hard.plan")
    os.mkfifo("pipe")
    np.save("x.npy", noise(1, 16))
    (tmp_path / "config.json").write_text("{}")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    before = contents()
    monkeypatch.setattr(command, "trace", lambda *args, **kwargs: pytest.fail("it was traced"))
    assert words in cli(f"{BUILD} {options}", code=1)
    assert contents() == before


def test_an_earlier_engine_is_replaced_under_any_name_or_if_damaged(cli):
    for name in "model.bin", "model.plan":
        cli(f"{BUILD} -o {name}")
    os.truncate("model.plan", 2)
    for name in "model.bin", "model.plan":
        cli(f"{BUILD} --batch 2 -o {name}")
        assert td.load(name).inputs[0].shape == (2, 16)


def test_nan_weights_are_not_saved(cli, tmp_path):
    save_file(WEIGHTS | {"fc.bias": np.full(16, np.nan, np.float32)}, "w.safetensors")
    assert "NaN or infinity: fc.bias" in cli(BUILD, code=1)
    assert "272 parameters" in cli(f"{BUILD} --summary") and not list(tmp_path.glob("*.plan"))


def test_keys_can_be_renamed_and_dropped(cli):
    state = {key.replace("fc", "head"): array for key, array in WEIGHTS.items()} | {"aux.bias": np.ones(2)}
    save_file(state, "w.safetensors")
    assert "--rename REGEX=NEW" in cli(BUILD, code=1)
    assert "Saved" in cli(f"{BUILD} --rename ^head=fc --drop ^aux")


def test_inspect_lists_a_checkpoint(cli):
    text = cli("inspect w.safetensors")
    assert "fc.weight  float32  (16, 16)" in text and "2 tensors, 272 numbers" in text


def test_inspect_reads_a_bare_plan_and_one_from_another_release(cli, tmp_path):
    cli(BUILD)
    plan = (tmp_path / "Mlp.plan").read_bytes()
    (tmp_path / "bare").write_bytes(plan)
    assert ("x: float32 (1, 16)" if td.has_gpu() else "no metadata") in cli("inspect bare")
    (tmp_path / "old").write_bytes(plan[:24] + bytes([0, 9, 0, 0]) + plan[28:])
    assert "0.9.0.0" in cli("inspect old")


def test_doctor(cli):
    lines = {line[:14].strip(): line[14:] for line in cli("doctor").splitlines()}
    assert lines["TensorRT"] == td.backend.release() and lines["Build"].startswith("yes")
    assert lines["Run"].startswith("yes" if td.has_gpu() else "no: that needs an NVIDIA GPU")


def test_doctor_explains_a_tensorrt_that_cannot_be_used():
    result = python("-m", "trtdsl", "doctor", TRTDSL_BACKEND="other")
    assert result.returncode == 1 and "TRTDSL_BACKEND is 'other'" in result.stdout and not result.stderr


@pytest.mark.skipif(td.has_gpu(), reason="there is a GPU")
def test_timing_says_that_it_needs_a_gpu(cli):
    assert "needs a GPU" in cli(f"{BUILD} --bench", code=1)
    cli(f"{BUILD} --batch 1:4:8")
    assert "needs a GPU" in cli("bench Mlp.plan", code=1)
    assert "batch in 1..8" in cli("bench Mlp.plan --size batch=9", code=1)


@pytest.mark.gpu
def test_on_a_gpu(cli, tmp_path):
    text = cli(f"{BUILD} --batch 1:4:8 --build --verify --bench --profile")
    assert "on the engine" in text and "ms a call, without copies, on x (4, 16)" in text and "in all" in text
    x = noise(3, 16)
    assert relative_error(td.load("Mlp.plan")(x), np.maximum(x @ WEIGHTS["fc.weight"].T + WEIGHTS["fc.bias"], 0)) < 1e-2
    assert "on x (8, 16)" in cli("bench Mlp.plan --size batch=8 --profile")
    assert "Run           yes" in cli("doctor")
    (tmp_path / "Mlp.plan.json").unlink()
    assert "x_0 = 1:4:8" in cli("inspect Mlp.plan")
    assert "on x (2, 16)" in cli("bench Mlp.plan --size x_0=2")


def test_a_script_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command.add_options(parser := argparse.ArgumentParser())
    inputs = [td.Input("x", (2,))]
    assert command.execute(parser.parse_args([]), td.relu, inputs, name="relu").engine is None
    result = command.execute(parser.parse_args(["--build"]), td.relu, inputs, name="relu", notes={"by": "me"})
    assert result.network.precision == "fp16" and td.load("relu.plan").notes == {"by": "me"}


def test_ctrl_c_is_quiet(capsys):
    def interrupted():
        raise KeyboardInterrupt

    assert command.guarded(interrupted) == 130 and capsys.readouterr().err == "Interrupted\n"


def test_a_lack_of_memory_gets_a_short_message(capsys):
    import torch

    for allocate in lambda: np.empty(2**60, np.uint8), lambda: torch.empty(2**60, dtype=torch.uint8):
        assert command.guarded(allocate) == 1 and "Out of memory; lower --batch" in capsys.readouterr().err
    with pytest.raises(RuntimeError, match="negative"):
        command.guarded(lambda: torch.empty(-1))


@pytest.mark.parametrize("line", ["trtdsl inspect weights/mnist.safetensors", "trtdsl --help", "zoo"])
def test_a_full_disk_gives_no_traceback(line):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        command = sys.executable, "-m", *line.split()
        result = subprocess.run(command, cwd=ROOT, env=environment, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "Can't write the output: No space left on device\n")


def test_a_closed_pipe_gives_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = sys.executable, "-m", "trtdsl", "inspect", ROOT / "weights" / "mnist.safetensors"
    result = subprocess.run(command, cwd=ROOT, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, "")
