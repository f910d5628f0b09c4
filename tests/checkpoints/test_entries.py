import numpy as np
import pytest
import torch

from trtdsl.checkpoints import read_checkpoint
from trtdsl.errors import CheckpointError


def layer(value):
    return {"fc.weight": np.full(2, value)}


@pytest.mark.parametrize("name", ["state_dict", "model", "ema", "generator"])
def test_weights_beside_training_state(name, model, save, assert_same):
    optimizer = torch.optim.Adam(model.parameters())
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    contents = {"model": None, name: model.state_dict(), "opt": optimizer.state_dict(), "whole": optimizer}
    contents |= {"optimizer_state": layer(0), "loss": torch.ones(()), "metrics": {"mAP0.5": torch.ones(())}}
    contents |= {"rng": torch.get_rng_state(), "class_weights": torch.ones(3)}
    for source in (contents, save(contents)):
        checkpoint = read_checkpoint(source)
        assert checkpoint.entry == name
        assert_same(checkpoint, model.state_dict())
        with pytest.raises(CheckpointError, match=f"no weights under entry='opt'.*'{name}'"):
            read_checkpoint(source, entry="opt")
    with pytest.raises(CheckpointError, match="holds no model weights"):
        read_checkpoint(optimizer)


def test_the_user_chooses_among_several():
    contents = {"model": layer(1), "ema": {"module": layer(2), "decay": np.array(0.9)}}
    with pytest.raises(CheckpointError, match="'model', 'ema.module'.*entry='model'"):
        read_checkpoint(contents)
    assert read_checkpoint(contents, entry="model")["fc.weight"][0] == 1
    for entry in ("ema", "ema.module"):
        checkpoint = read_checkpoint(contents, entry=entry)
        assert (checkpoint.entry, checkpoint["fc.weight"][0]) == ("ema.module", 2)


def test_one_state_dict_under_two_names():
    state = layer(1)
    assert read_checkpoint({"model": state, "ema": state}, entry="ema").entry == "ema"


def test_models_in_wrappers(model, assert_same):
    checkpoint = read_checkpoint({"run": [model, 3]})
    assert checkpoint.entry == "run.0"
    assert_same(checkpoint, model.state_dict())


def test_an_entry_as_a_prefix_of_flat_keys():
    both = read_checkpoint({"model.w": np.zeros(1), "ema.w": np.ones(1)})
    assert dict(read_checkpoint(both, entry="ema")) == {"w": 1}
    with pytest.raises(CheckpointError, match="leave entry out"):
        read_checkpoint(both, entry="em")


def test_a_model_without_weights():
    assert len(read_checkpoint(torch.nn.ReLU())) == 0
