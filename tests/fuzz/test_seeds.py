"""A few random programs. `python -m tests.fuzz` runs many."""

import pytest

from tests.fuzz.generator import PRECISIONS, generate
from tests.fuzz.judging import judge
from tests.fuzz.shrinking import shrink
from tests.support import ROOT, python


@pytest.mark.parametrize("on_engine", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_equals_torch(seed, on_engine):
    program = generate(seed, [PRECISIONS[seed % len(PRECISIONS)]])
    verdict = judge(program, on_engine)
    assert not verdict.is_fault, f"{verdict}\n{program}"


@pytest.mark.parametrize("on_engine", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", range(6))
def test_a_random_program_with_our_kernels_equals_torch(seed, on_engine):
    program = generate(seed, [("fp16", "bf16")[seed % 2]], kernels=True)
    verdict = judge(program, on_engine)
    assert verdict.kind == "right", f"{verdict}\n{program}"


def test_a_seed_gives_one_program():
    assert generate(3) == generate(3) != generate(4)


def test_shrinking_keeps_only_what_a_failure_needs():
    def convolves(program):
        return any(step.layer.startswith("Conv") for step in program.steps)

    program = next(p for p in map(generate, range(100)) if len(p.steps) > 8 and convolves(p))
    small = shrink(program, convolves)
    assert (len(small.steps), small.outputs, small.declared) == (1, (1,), small.shape)
    assert convolves(small)


def test_the_command():
    done = python("-m", "tests.fuzz", "--first", 20, "--count", 2, "--jobs", 1, "--precisions", "fp16", cwd=ROOT)
    assert done.stdout.endswith("simulator: 2 right\n"), done.stdout + done.stderr
