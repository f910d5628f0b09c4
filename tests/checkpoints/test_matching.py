import numpy as np
import pytest

from trtdsl.checkpoints import match, read_checkpoint
from trtdsl.errors import ArgumentError, CheckpointError


def stored(*keys):
    return read_checkpoint({key: np.full(2, index) for index, key in enumerate(keys)})


def shapes(*keys):
    return dict.fromkeys(keys, (2,))


def origins(result):
    return {key: int(array[0]) for key, array in result.arrays.items()}


SPELLINGS = ["{}.{}", "module.{}.{}", "_orig_mod.module.{}.{}", "{}._orig_mod.{}", "model.{}.module.{}", "a.net.{}.{}"]


@pytest.mark.parametrize("ours", SPELLINGS)
@pytest.mark.parametrize("theirs", SPELLINGS)
def test_wrappers_on_either_side(ours, theirs):
    parts = [("conv", "weight"), ("conv", "bias"), ("submodule", "weight")]
    keys = [ours.format(*part) for part in parts]
    result = match(shapes(*keys), stored(*(theirs.format(*part) for part in parts)))
    assert origins(result) == {key: index for index, key in enumerate(keys)}


def test_a_wrapper_named_like_the_models_own_prefix():
    result = match(shapes("model.0.w", "model.1.w"), stored("model.model.0.w", "model.model.1.w"))
    assert origins(result) == {"model.0.w": 0, "model.1.w": 1}


def test_a_real_submodule_named_module():
    assert origins(match(shapes("w", "module.w"), stored("module.w", "w"))) == {"w": 1, "module.w": 0}


def test_a_wrapper_with_keys_of_its_own():
    result = match(shapes("a.w", "b.w"), stored("loss.w", "net.a.w", "net.b.w"), strict=False)
    assert (origins(result), result.unexpected) == ({"a.w": 1, "b.w": 2}, ["loss.w"])


def test_ambiguous_prefixes_are_not_guessed():
    with pytest.raises(CheckpointError, match="'teacher.', 'student.'.*entry="):
        match(shapes("fc.w"), stored("teacher.fc.w", "student.fc.w"), strict=False)


def test_one_layer_is_not_loaded_into_another():
    assert match(shapes("head.weight"), stored("stem.weight"), strict=False) == ({}, ["head.weight"], ["stem.weight"])


@pytest.mark.parametrize("prefix", ["", "model."])
def test_one_error_lists_everything(prefix):
    state = {"conv.weight": np.ones(2), "norm.gamma": np.ones(2), "head.weight": np.ones((2, 16))}
    expected = {"conv.weight": (2,), "norm1.gamma": (2,), "head.weight": (80, 16)}
    checkpoint = read_checkpoint({"ema": {prefix + key: array for key, array in state.items()}})
    with pytest.raises(CheckpointError) as caught:
        match(expected, checkpoint)
    assert str(caught.value).splitlines()[:-1] == [
        "the given dict (entry 'ema') doesn't fit the model",
        "  1 missing from the checkpoint:",
        f"    norm1.gamma (nearest: {prefix}norm.gamma)",
        "  1 unexpected in the checkpoint:",
        f"    {prefix}norm.gamma",
        "  1 of another shape:",
        "    head.weight: the model has (80, 16), the checkpoint has (2, 16)",
    ]
    with pytest.raises(CheckpointError, match="head.weight"):
        match(expected, checkpoint, strict=False)


def test_the_error_stays_short():
    expected = shapes(*(f"layers.{index}.attention.weight" for index in range(5000)))
    with pytest.raises(CheckpointError, match=r"(?s)5000 missing.*nearest: layers.0.attn.weight.*4990 more") as caught:
        match(expected, stored(*(f"layers.{index}.attn.weight" for index in range(5000))))
    assert len(str(caught.value)) < 2000


def test_only_shapeless_formats_are_reshaped():
    with pytest.raises(CheckpointError, match=r"\(1, 2\), the checkpoint has \(2,\)"):
        match({"w": (1, 2)}, stored("w"))
    assert match({"steps": ()}, read_checkpoint({"steps": np.ones(1)})).arrays["steps"].shape == ()


def test_rename_comes_first():
    names = {"net.old.w": "net.b.w", "aux.w": None}
    result = match(shapes("a.w", "b.w"), stored("net.a.w", "net.old.w", "aux.w"), rename=lambda k: names.get(k, k))
    assert origins(result) == {"a.w": 0, "b.w": 1}
    with pytest.raises(CheckpointError, match="both 'a' and 'b' into 'w'"):
        match(shapes("w"), stored("a", "b"), rename=lambda key: "w")
    for rename in (names, len):
        with pytest.raises(ArgumentError, match="rename"):
            match(shapes("w"), stored("w"), rename=rename)


def test_tied_weights():
    expected, tied = shapes("embed.w", "head.w"), [{"embed.w", "head.w"}]
    copies = read_checkpoint({"embed.w": np.array([np.nan, 1]), "head.w": np.array([np.nan, 1])})
    for checkpoint in (stored("embed.w"), stored("model.head.w"), copies):
        arrays = match(expected, checkpoint, tied=iter(tied)).arrays
        assert arrays["embed.w"] is arrays["head.w"]
    with pytest.raises(CheckpointError, match="tied in the model, but different"):
        match(expected, stored("embed.w", "head.w"), tied=tied, strict=False)
    assert match(expected, stored(), tied=tied, strict=False).missing == ["embed.w", "head.w"]


def test_optional_keys():
    for keys in (["w"], ["w", "steps"]):
        result = match(shapes("w", "steps"), stored(*keys), optional=["steps"])
        assert (list(result.arrays), result.missing) == (keys, [])
