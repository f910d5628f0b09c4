"""The benchmarks' harness, which must never mix rows from different setups."""

import json

import pytest

from benchmarks import turns


def doubled(number):
    if number < 0:
        raise ValueError("a peer refuses it")
    yield
    return 2 * number


def test_a_run_goes_on_from_its_journal_and_past_a_failure(tmp_path):
    turns.Journal(path := tmp_path / "results.json").add("doubled 1", "from before")
    turns.finish([turns.Job(doubled, (number,)) for number in (1, -1, 3)], turns.Journal(path), workers=1)
    assert turns.Journal(path).results == {"doubled 1": "from before", "doubled 3": 6}


def test_a_journal_from_another_setup_is_refused_and_kept(tmp_path):
    text = json.dumps({"setup": turns.setup() | {"TensorRT": "another"}, "results": {"doubled 1": 2}})
    (path := tmp_path / "results.json").write_text(text)
    with pytest.raises(SystemExit, match="another TensorRT"):
        turns.Journal(path)
    assert path.read_text() == text
