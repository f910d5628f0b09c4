import contextlib
import json
import pickle
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from trtdsl.checkpoints import read_checkpoint
from trtdsl.errors import ArgumentError, CheckpointError

WRITERS = {
    "model.safetensors": save_file,
    "model.pth": torch.save,
    "legacy.pth.tar": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "model.npz": lambda state, path: np.savez(path, **{key: tensor.numpy() for key, tensor in state.items()}),
}
PLACEHOLDERS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_are_told_by_content(name, model, tmp_path, assert_same):
    WRITERS[name](model.state_dict(), tmp_path / name)
    assert_same(read_checkpoint(tmp_path), model.state_dict())
    path = (tmp_path / name).rename(tmp_path / "misnamed.safetensors")
    before = path.read_bytes()
    checkpoint = read_checkpoint(str(path))
    assert_same(checkpoint, model.state_dict())
    assert not any(array.flags.writeable for array in checkpoint.values())
    assert checkpoint.entry is None and path.read_bytes() == before
    assert read_checkpoint(checkpoint) is checkpoint


@pytest.mark.parametrize("write", [save_file, torch.save, None])
def test_dtypes_are_kept_exactly(write, tmp_path, assert_same):
    names = ["float64", "float16", "bfloat16", "float8_e4m3fn", "int64", "int8", "uint8", "bool"]
    state = {name: (torch.rand(2, 3) * 9).to(getattr(torch, name)) for name in names}
    state |= {"scalar": torch.tensor(1.5, dtype=torch.bfloat16), "none": torch.zeros(0, 3)}
    if write:
        write(state, tmp_path / "model.bin")
    assert_same(read_checkpoint(tmp_path / "model.bin" if write else state), state)


@pytest.mark.parametrize("name", ["model.pth", "model.npz"])
def test_changed_bytes_are_refused_where_there_are_checksums(name, tmp_path):
    WRITERS[name]({"w": torch.full((64,), 3.0)}, path := tmp_path / name)
    content = path.read_bytes()
    path.write_bytes(content.replace(np.float32(3).tobytes(), np.float32(4).tobytes(), 1))
    with pytest.raises(CheckpointError, match="damaged.*CRC"):
        read_checkpoint(path)
    for place in range(0, len(content), 5):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x41]) + content[place + 1 :])
        with contextlib.suppress(CheckpointError):  # some bytes are only padding
            assert {key: array.tolist() for key, array in read_checkpoint(path).items()} == {"w": [3] * 64}, place


def test_a_torch_file_that_was_saved_without_checksums_loads(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.ones(2)}, tmp_path / "model.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_checkpoint(tmp_path)["w"].tolist() == [1, 1]


def test_safetensors_are_mapped_and_survive_a_new_save(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file({"w": torch.ones(100_000)}, path)
    array = read_checkpoint(path)["w"]
    with path.open("r+b") as file:
        file.seek(-4, 2)
        file.write(np.float32(7).tobytes())
    assert array[-1] == 7
    save_file({"w": torch.zeros(1)}, path)
    assert array.sum() == 100_006


def test_torch_is_not_imported_for_other_formats(tmp_path):
    save_file({"w": torch.ones(1, dtype=torch.bfloat16)}, tmp_path / "a.safetensors")
    np.savez(tmp_path / "a.npz", w=np.ones(1))
    (tmp_path / "a.wts").write_text("1\nw 1 3f800000\n")
    code = (
        "import sys; from trtdsl.checkpoints import match, read_checkpoint\n"
        "for path in sys.argv[1:]: assert match({'w': (1,)}, read_checkpoint(path)).arrays['w'] == 1\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, *tmp_path.iterdir()], check=True)


def test_awkward_arrays():
    grid = np.arange(6.0).reshape(2, 3)
    state = {"view": grid.T, "unpickled": pickle.loads(pickle.dumps(grid)), "big": grid.astype(">f4")}
    state |= {"0-d": np.array(3.0), "scalar": np.float32(2), "grad": torch.ones(2, 3, requires_grad=True).T}
    checkpoint = read_checkpoint(state | {"note": np.array("text"), "epoch": 3})
    assert list(checkpoint) == list(state)
    for key, value in state.items():
        assert checkpoint[key].tolist() == value.tolist() and checkpoint[key].dtype.isnative
    assert state["view"].flags.writeable


def test_later_training_changes_nothing(model):
    checkpoint = read_checkpoint(model)
    model[1].weight.data += 1
    assert checkpoint["1.weight"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("tensor", [torch.ones(2, device="meta"), torch.ones(2).to_sparse()])
def test_tensors_without_dense_values(tensor):
    with pytest.raises(CheckpointError, match="'w' .* isn't a dense tensor"):
        read_checkpoint({"w": tensor})


@pytest.mark.parametrize(("suffix", "write"), [("safetensors", save_file), ("bin", torch.save)])
def test_shards(suffix, write, model, tmp_path, assert_same):
    state = model.state_dict()
    places = {key: f"part-{key[0]}.{suffix}" for key in state}
    for shard in set(places.values()):
        write({key: state[key] for key in state if places[key] == shard}, tmp_path / shard)
    with pytest.raises(CheckpointError, match="several checkpoints.*part-0"):
        read_checkpoint(tmp_path)
    index = tmp_path / f"net.{suffix}.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    assert_same(read_checkpoint(tmp_path), state)
    assert_same(read_checkpoint(index), state)
    index.write_text(json.dumps({"weight_map": places | {"gone": f"part-1.{suffix}"}}))
    with pytest.raises(CheckpointError, match="places 'gone' in part-1"):
        read_checkpoint(index)
    (tmp_path / f"part-1.{suffix}").unlink()
    with pytest.raises(CheckpointError, match="missing: 'part-1"):
        read_checkpoint(index)


def test_a_trainer_folder_and_the_home_folder(model, tmp_path, monkeypatch, assert_same):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(CheckpointError, match="holds no checkpoint"):
        read_checkpoint("~")
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    for name in ("training_args.bin", "optimizer.pt", "pytorch_model.bin"):
        (tmp_path / name).touch()
    assert_same(read_checkpoint("~"), model.state_dict())


@pytest.mark.parametrize("name", [*WRITERS, "model.wts", "model.index.json"])
@pytest.mark.parametrize("problem", PLACEHOLDERS)
def test_failed_downloads(name, problem, tmp_path):
    (tmp_path / name).write_bytes(PLACEHOLDERS[problem])
    with pytest.raises(CheckpointError, match=problem):
        read_checkpoint(tmp_path / name)


@pytest.mark.parametrize("name", WRITERS)
def test_cut_off_anywhere(name, model, tmp_path):
    path = tmp_path / name
    WRITERS[name](model.state_dict(), path)
    data = path.read_bytes()
    for size in [*range(1, len(data), 13), len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(CheckpointError, match="is cut off"):
            read_checkpoint(path)


def test_other_kinds_of_file(tmp_path):
    (tmp_path / "config.json").write_text('{"layers": 3}')
    (tmp_path / "notes.pt").write_text("these are not the weights\n")
    np.savez(tmp_path / "objects.npz", state={"w": np.ones(1)})
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped, tarfile.open(tmp_path / "a.tar", "w") as tar:
        zipped.write(tmp_path / "notes.pt", "notes.pt")
        tar.add(tmp_path / "notes.pt", "notes.pt")
    problems = {"config.json": "isn't an index", "notes.pt": "known format", "objects.npz": "its own name"}
    for name, problem in (problems | {"a.zip": "unpack", "a.tar": "unpack", "absent.pt": "No such file"}).items():
        with pytest.raises(CheckpointError, match=problem):
            read_checkpoint(tmp_path / name)


@pytest.mark.parametrize("source", [None, 3, np.ones(2), torch.nn.Linear])
def test_things_that_are_no_source(source):
    with pytest.raises(ArgumentError, match="pass a path"):
        read_checkpoint(source)
