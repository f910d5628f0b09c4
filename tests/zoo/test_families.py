"""How families are declared, added and imported."""

import importlib
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import zoo
from tests.support import ROOT, python
from zoo import registry
from zoo.models import FAMILIES

FAMILY = '''
"""A classifier of a picture's mean colour."""

from trtdsl import Tensor, nn

from .spec import ModelSpec, Preprocessing


class Tint(nn.Module):
    def __init__(self, num_classes: int = 10) -> None:
        self.fc = nn.Linear(3, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(x.mean(dim=(2, 3)))


MODELS = {"tint": ModelSpec(Tint, Preprocessing(0, 8, mean=(1, 0, 0), std=(1, 1, 1)), weights="tint.safetensors")}
'''


def test_a_new_family_takes_one_file_and_one_line(tmp_path):
    shutil.copytree(ROOT / "zoo", tmp_path / "zoo", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "zoo/models/tints.py").write_text(FAMILY)
    with open(tmp_path / "zoo/models/__init__.py", "a") as file:
        file.write('FAMILIES += ("tints",)\n')
    state = {"fc.weight": np.eye(3, dtype=np.float32), "fc.bias": np.zeros(3, np.float32)}
    save_file(state, tmp_path / "tint.safetensors")
    Image.new("RGB", (20, 10), (255, 255, 0)).save(tmp_path / "yellow.png")

    def printed(*arguments):
        result = python(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert printed("-c", "import zoo; print(zoo.names()[-1], type(zoo.create('tint')).__name__)") == "tint Tint\n"
    assert "\ntints            tint*\n" in printed("-m", "zoo")
    ran = printed("-m", "zoo", "tint", "--build", "--verify", "--run", "yellow.png")
    assert "Loaded tint.safetensors, num_classes=3" in ran
    assert "(1, 3, 8, 8)" in ran
    assert "NOT VERIFIED" in ran
    assert "57.6%  class 1" in ran  # less the family's mean, yellow is (0, 1, 0), and e / (e + 2) is 0.576


def test_no_two_families_share_a_name():
    assert [name for specs in registry.BY_FAMILY.values() for name in specs] == zoo.names()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_short_path_gives_the_same_objects(family):
    short, module = importlib.import_module(f"zoo.{family}"), importlib.import_module(f"zoo.models.{family}")
    assert getattr(zoo, family) is short
    assert [name for name, value in vars(module).items() if name[0] != "_" and getattr(short, name) is not value] == []


def test_importing_loads_neither_torch_nor_the_tasks():
    result = python("-c", "import sys, zoo.resnet; print({'torch', 'PIL', 'zoo.tasks'} & set(sys.modules))", cwd=ROOT)
    assert result.stdout == "set()\n", result.stderr


def test_public_functions_and_model_classes_have_docstrings():
    constructors = [registry.find(name).constructor for name in zoo.names()]
    public = {getattr(zoo, name) for name in zoo.__all__} | {getattr(c, "func", c) for c in constructors}
    assert [value.__name__ for value in public if not value.__doc__] == []
