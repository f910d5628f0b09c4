import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from trtdsl.checkpoints import read_checkpoint
from trtdsl.errors import CheckpointError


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
    monkeypatch.setattr(huggingface_hub, "model_info", lambda repo, timeout: info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda repo, file: file)
    with pytest.raises(CheckpointError, match="hf://me/net/unet/a.safetensors"):
        read_checkpoint("me/net")
    assert dict(read_checkpoint("hf://me/net/unet/net.index.json")) == {"a": 0, "b": 1}
