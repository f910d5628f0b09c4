import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import numpy as np
import pytest
from safetensors.numpy import save_file

from trtdsl.checkpoints import read_checkpoint
from trtdsl.command import hub_id
from trtdsl.errors import CheckpointError
from zoo.command import stamps


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """An empty cache and working folder, and no network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_download_and_then_the_cache_alone(monkeypatch):
    checkpoint = read_checkpoint("timm/resnet18.a1_in1k")
    assert checkpoint["fc.weight"].shape == (1000, 512)
    monkeypatch.setattr(huggingface_hub, "model_info", None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    for name in ("timm/resnet18.a1_in1k", "hf://timm/resnet18.a1_in1k/model.safetensors"):
        np.testing.assert_array_equal(read_checkpoint(name)["fc.bias"], checkpoint["fc.bias"])


def test_files_beside_the_weights_are_those_of_their_commit(offline, monkeypatch):
    (snapshot := Path("cache/models--me--net/snapshots", commit := "c" * 40)).mkdir(parents=True)
    save_file({"a": np.zeros(1)}, snapshot / "model.safetensors")
    (snapshot / "cached.json").touch()
    checkpoint = read_checkpoint(f"me/net@{commit}")
    assert checkpoint.beside("cached.json") == snapshot.absolute() / "cached.json"
    with pytest.warns(UserWarning, match="can't fetch config.json of me/net"):
        assert checkpoint.beside("config.json") is None

    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(commit)
    info = SimpleNamespace(siblings=[SimpleNamespace(rfilename="config.json")])
    monkeypatch.setattr(huggingface_hub, "model_info", lambda repo, revision, timeout: info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, file, revision: f"{revision}/{file}")
    checkpoint = read_checkpoint("me/net").renamed(str.upper)
    assert (checkpoint.beside("config.json"), checkpoint.beside("other.json")) == (Path(commit, "config.json"), None)
    assert checkpoint.renames == {"a": "A"}


def test_offline_without_the_file(offline):
    with pytest.raises(CheckpointError, match="can't be fetched from Hugging Face") as caught:
        read_checkpoint("timm/resnet18.a1_in1k")
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("name", ["weights/model.pth", "weights/a.pth.tar", "runs/best", "./a/b", "a", Path("a/b")])
def test_a_missing_file_is_no_id(name, offline):
    Path("runs").mkdir()
    with pytest.raises(CheckpointError, match="No such file"):
        read_checkpoint(name)


def test_shards_and_unusual_names(offline, monkeypatch):
    files = ["unet/net.index.json", "unet/a.safetensors", "unet/b.safetensors"]
    Path("unet").mkdir()
    Path(files[0]).write_text(json.dumps({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}))
    save_file({"a": np.zeros(1)}, files[1])
    save_file({"b": np.ones(1)}, files[2])
    info = SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in files])
    monkeypatch.setattr(huggingface_hub, "model_info", lambda repo, revision, timeout: info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, file, revision: file)
    with pytest.raises(CheckpointError, match="hf://me/net/unet/a.safetensors"):
        read_checkpoint("me/net")
    assert dict(read_checkpoint("hf://me/net/unet/net.index.json")) == {"a": 0, "b": 1}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("me/net", ("me/net", None, "")),
        ("hf://me/net/unet/a@b.bin", ("me/net", None, "unet/a@b.bin")),
        ("me/net@v1.0", ("me/net", "v1.0", "")),
        ("hf://me/net@refs/pr/7/unet/a.bin", ("me/net", "refs/pr/7", "unet/a.bin")),
        ("me/net@team%2Fnext", ("me/net", "team/next", "")),
        ("hf://gpt2@v2", ("gpt2", "v2", "")),
    ],
)
def test_the_parts_of_an_id(name, parts):
    assert hub_id(name) == parts


def test_a_revision_gets_its_own_weights_and_never_the_main_branchs(offline, tmp_path):
    repo = tmp_path / "cache" / "models--me--net"
    (repo / "refs").mkdir(parents=True)
    for value, (branch, commit) in enumerate({"main": "a" * 40, "v1.0": "b" * 40}.items()):
        (repo / "refs" / branch).write_text(commit)
        (repo / "snapshots" / commit).mkdir(parents=True)
        save_file({"w": np.full(1, value)}, repo / "snapshots" / commit / "model.safetensors")
    names = "me/net", "me/net@v1.0", f"me/net@{'b' * 40}", "hf://me/net@v1.0/model.safetensors"
    assert [read_checkpoint(name)["w"].item() for name in names] == [0, 1, 1, 1]
    assert stamps.of_weights(names[0]) != stamps.of_weights(names[1]) == stamps.of_weights(names[3])
    with pytest.raises(CheckpointError, match="me/net@v2 is no local path, and can't be fetched"):
        read_checkpoint("me/net@v2")
    with pytest.raises(CheckpointError, match="no revision after its @"):
        read_checkpoint("hf://me/net@")
