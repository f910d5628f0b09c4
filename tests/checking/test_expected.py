"""Results that are stored with an engine, for a check where it is deployed."""

import dataclasses
import json

import numpy as np
import pytest

import trtdsl as td
from tests.checking.faulty import Mistaken, Twice, around
from tests.support import noise, python
from trtdsl import nn
from trtdsl.core.signature import leaves
from trtdsl.runtime import expected

IMAGE = td.Input("x", (td.Dim("batch", 1, 2, 8), 3, 16, 16))


def network(node=None):
    return td.trace(around(node or nn.Identity(), 8, 8), IMAGE, precision="fp16")


@pytest.mark.parametrize("node", [None, Twice()], ids=["plan", "bundle"])
def test_they_are_the_simulators_and_are_saved(node, tmp_path):
    net, own = network(node), noise(5, 3, 16, 16)
    net.build(store_expected=True, check=[own]).save(tmp_path / "net.plan")
    cases = expected.decode(td.load(tmp_path / "net.plan").serialized)
    assert [len(case.inputs[0]) for case in cases] == [5, 2, 3]
    assert np.array_equal(cases[0].inputs[0], own)
    for case in cases:
        result = net.simulate(*case.inputs)
        assert case.mismatch(["output"], [result]) is None
        assert "'output' is off by" in case.mismatch(["output"], [result[::-1]])


def test_every_type_is_stored():
    inputs = [td.Input(name, (3,), name) for name in ("bfloat16", "float16", "uint8", "bool", "int64")]
    net = td.trace(lambda a, b, c, d, e: (a + b + c, ~d, e + 2**40), *inputs, output_dtype="bfloat16")
    (case,) = expected.decode(net.build(store_expected=True).serialized)
    assert [array.dtype for array in case.inputs] == [spec.dtype for spec in inputs]
    assert case.mismatch("abc", leaves(net.simulate(*case.inputs))) is None


def test_a_part_of_a_large_result_is_stored():
    net = td.trace(lambda x: x[:, None].sin() * x.cos(), td.Input("x", (2048,)))
    serialized = net.build(store_expected=True).serialized
    assert len(serialized.expected) < 2 * 2**20
    (case,) = expected.decode(serialized)
    result = net.simulate(*case.inputs)
    assert case.mismatch(["y"], [result]) is None
    result[:, 1000] += 1
    assert case.mismatch(["y"], [result])


def test_none_are_stored_unless_asked_for(tmp_path):
    network().build().save(tmp_path / "net.plan")
    done = python("-m", "trtdsl", "check", tmp_path / "net.plan")
    assert done.returncode == 1
    assert "holds no expected results; build it with store_expected=True" in done.stderr


def test_damaged_ones_are_refused():
    serialized = network().build(store_expected=True).serialized
    for text in serialized.expected[:-200], serialized.expected[:500] + "A" * 40 + serialized.expected[540:], "!", 7:
        with pytest.raises(td.EngineError, match="expected results are damaged"):
            td.Engine(dataclasses.replace(serialized, expected=text)).check()


def test_a_network_that_made_up_inputs_dont_suit_needs_the_users():
    net = td.trace(lambda x: (x - 100).sqrt(), td.Input("x", (4,)))
    with pytest.raises(td.CheckError, match="no expected results to store.*pass check="):
        net.build(store_expected=True, check=False)
    assert net.build(store_expected=True, check=[np.full(4, 200.0)]).serialized.expected


def test_a_file_without_the_checks_keys_opens(tmp_path):
    network().build().save(tmp_path / "net.plan")
    data = json.loads((tmp_path / "net.plan.json").read_text())
    del data["verdict"]
    (tmp_path / "net.plan.json").write_text(json.dumps(data))
    assert td.load(tmp_path / "net.plan").verdict == "Not checked: its file records no check"


PROGRAM = """
import sys, trtdsl as td
model = td.nn.Sequential(td.nn.Linear(8, 8), td.nn.GELU()).init_random()
engine = td.build(model, td.Input("x", (td.Dim("n", max=4), 8)), precision="fp16", store_expected=True, cache=False)
print(engine.verdict, engine.check() if td.has_gpu() else "", len(engine.serialized.expected), "torch" in sys.modules)
"""


@pytest.mark.parametrize("words", ["", pytest.param("agrees with the simulator", marks=pytest.mark.gpu)])
def test_a_program_that_never_imports_torch_still_doesnt(words):
    done = python("-W", "error", "-c", PROGRAM)
    assert (done.stdout.split()[-1:], done.stderr) == (["False"], "")
    assert words in done.stdout


def test_the_commands_store_them_and_say_so(tmp_path):
    built = python("-m", "zoo.mnist", "--build", "--store-expected", "--no-check", cwd=tmp_path)
    assert "Not checked: the check was turned off" in built.stdout, built.stderr
    assert "holds expected results" in python("-m", "trtdsl", "inspect", tmp_path / "mnist.plan").stdout


@pytest.mark.gpu
def test_the_command_tells_a_right_engine_from_a_wrong_one(tmp_path):
    network(Twice()).build(store_expected=True, check=False).save(tmp_path / "right.plan")
    network(Mistaken()).build(store_expected=True, check=False).save(tmp_path / "wrong.plan")
    right, wrong = (python("-m", "trtdsl", "check", tmp_path / name) for name in ("right.plan", "wrong.plan"))
    assert (right.returncode, wrong.returncode) == (0, 1), right.stderr
    assert "agrees with its expected results" in right.stdout
    assert "CheckError: this engine is wrong on" in wrong.stderr
