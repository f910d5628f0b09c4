"""ONNX files on the command line, as checkpoints, and from elsewhere."""

import sys

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download

import trtdsl as td
import zoo
from tests.onnx_files.models import BATCH, exported, node, written
from tests.support import ROOT, noise, relative_error
from tests.zoo.references import PHOTOS, network_is_missing, prepared, real_weights, task_for
from tests.zoo.seeded import images, seed
from trtdsl import backend
from trtdsl.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    steps = [node("MatMul x w > a", name="/fc/MatMul"), node("Swish a > y")]
    model = written(steps, ("batch_size", "length", 16), w=noise(16, 16))
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data")
    (tmp_path / "batches").mkdir()
    np.save(tmp_path / "batches" / "a.npy", noise(1, 3, 16))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, code=0):
        mapped = ["--node", f"Swish={ROOT}/tests/plugins/nodes.py:HardSwish"] * ("--node" not in line)
        found = main(["build", *line.split(), *mapped])
        text = "".join(capsys.readouterr())
        assert found == code, text
        return text

    yield run
    sys.modules.pop("nodes", None)


def test_the_command_takes_the_inputs_from_the_file(cli):
    assert "Precision and rewrites change the output by" in cli(
        "net.onnx --batch 1:2:8 --dim length=3 --build --verify"
    )
    engine = td.load("net.plan")
    assert engine.inputs[0].shape == (BATCH, 3, 16) and "in fp16" in repr(engine)
    assert "(2, 5, 16)" in cli("net.onnx --input x=2,5,16 --summary")
    assert "int8 to float16" in cli("net.onnx --dim length=3 --precision int8 --calibration batches --summary")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.onnx", "--dim 'length=1:64:512'"),
        ("net.onnx --dim length=3 --dim width=2", "no dynamic axis for 'width'"),
        ("net.onnx --dim length=3 --random-weights", "holds its own weights"),
        ("net.onnx --dim length=3 --node Swish", "--node takes OPERATOR="),
        ("net.onnx --dim length=3 -o net.onnx", "would replace"),
        ("absent.onnx", "can't read"),
        ("net.py:Net --input x=1", "--node is for"),
    ],
)
def test_the_commands_mistakes_are_named(cli, line, message):
    assert message in cli(line, code=1)


def mlp(layers):
    return layers.Sequential(layers.Linear(8, 8), layers.LayerNorm(8), layers.Linear(8, 8), layers.LayerNorm(8))


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_files_weights_load_into_a_model(tmp_path, dynamo):
    model, x = seed(mlp(torch.nn), noise(2, 3, 8)), noise(2, 3, 8)
    model[3].weight.copy_(model[1].weight)  # which an exporter may store once
    content = onnx.load_from_string(exported(model, x, dynamo=dynamo))
    onnx.save(content, tmp_path / "a.onnx", save_as_external_data=True, location="a.data", size_threshold=0)
    if dynamo and "3.weight" not in [tensor.name for tensor in content.graph.initializer]:
        with pytest.warns(UserWarning), pytest.raises(td.CheckpointError, match="3.weight"):
            mlp(td.nn).load(tmp_path)
        return
    with pytest.warns(UserWarning, match="2 weights .* lost their names"):
        ours = mlp(td.nn).load(tmp_path)
    assert relative_error(ours(x), model(torch.from_numpy(x))) < 1e-6


def test_a_file_that_cannot_be_read_is_named(cli, tmp_path):
    np.testing.assert_array_equal(td.read_checkpoint("net.onnx")["w"], noise(16, 16))
    (tmp_path / "net.data").unlink()
    with pytest.raises(td.CheckpointError, match="net.data beside the model"):
        td.read_checkpoint("net.onnx")
    (tmp_path / "net.onnx").write_bytes((tmp_path / "net.onnx").read_bytes()[:50])
    with pytest.raises(td.CheckpointError, match="cut off or damaged"):
        td.read_checkpoint("net.onnx")


def test_resnet_50_in_fp16_matches_torch(runner, record_property):
    x = images(4, 224, 224)
    model = seed(pytest.importorskip("torchvision").models.resnet50(), x)
    network = td.from_onnx(exported(model, x), td.Input("x0", x.shape), precision="fp16")
    traced = td.trace(zoo.load("resnet50", model), td.Input("x0", x.shape), precision="fp16")
    assert sorted(site.rewrite for site in network.sites) == sorted(site.rewrite for site in traced.sites)
    record_property("error", error := relative_error(runner(network)(x), model(torch.from_numpy(x))))
    assert error < 1e-2


def test_a_trained_resnet_50_keeps_its_classes_in_int8():
    model = pytest.importorskip("torchvision").models.resnet50().eval().requires_grad_(False)
    model.load_state_dict({key: torch.tensor(x) for key, x in td.read_checkpoint(real_weights("resnet50")).items()})
    x = prepared(task_for("resnet50", "--batch", 4), *PHOTOS)
    network = td.from_onnx(exported(model, x), td.Input("x0", x.shape), precision="int8", calibration=[x[..., ::-1]])
    assert network.simulate(x).argmax(1).tolist() == model(torch.from_numpy(x)).argmax(1).tolist()
    assert len(network._trace.quantized) == 70 and len(x) == 4
    if not backend.int8_refusal():
        assert "in int8" in repr(network.build(cache=False, check=False))


def test_hugging_faces_minilm_in_fp16(runner, record_property):
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        if not network_is_missing(error) and type(error).__name__ != "LocalEntryNotFoundError":
            raise
        pytest.skip("needs the Hugging Face hub")
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False).eval()
    with pytest.warns(UserWarning, match="36 weights"):
        weights = {key: torch.tensor(x) for key, x in td.read_checkpoint(path).items() if "position_ids" not in key}
    model.requires_grad_(False).load_state_dict(weights)
    names, shape = ("input_ids", "attention_mask", "token_type_ids"), (BATCH, td.Dim("length", 1, 16, 128))
    run = runner(td.from_onnx(path, *(td.Input(name, shape, "int64") for name in names), precision="fp16"))
    for lengths in [16, 7], [45, 3, 20]:
        mask = (np.arange(lengths[0]) < np.array(lengths)[:, None]).astype(np.int64)
        ids = np.random.default_rng(0).integers(1000, 30000, mask.shape)
        expected = model(torch.from_numpy(ids), torch.from_numpy(mask)).last_hidden_state
        record_property("error", error := relative_error(run(ids, mask, ids * 0), expected))
        assert error < 5e-3
