import pytest

from trtdsl.checkpoints import match, read_checkpoint
from trtdsl.errors import CheckpointError

SAMPLE = "3\nfc.weight 4  3f800000 c0000000 00000000 3f000000\nsteps 1  40400000\nfc.bias 2  3e800000 bf800000\n"
SHAPES = {"fc.weight": (2, 2), "steps": (), "fc.bias": (2,)}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "model.wts").write_bytes(text.encode(encoding))
        return read_checkpoint(tmp_path / "model.wts")

    return read


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        SAMPLE.rstrip(),
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", " \r\n\r\n"),
        SAMPLE.replace(" ", " \t "),
        SAMPLE.replace(" 3f", " 0x3f").replace(" c0", " 0XC0"),
        SAMPLE.replace(" 00000000", " 0"),
    ],
)
def test_spellings(text, read):
    arrays = match(SHAPES, read(text)).arrays
    values = {key: array.tolist() for key, array in arrays.items()}
    assert values == {"fc.weight": [[1, -2], [0, 0.5]], "steps": 3, "fc.bias": [0.25, -1]}
    assert arrays["steps"].dtype == "float32"


def test_a_wrong_count_of_values(read):
    with pytest.raises(CheckpointError, match=r"fc.weight: the model has \(3, 2\), the checkpoint has 4 values"):
        match(SHAPES | {"fc.weight": (3, 2)}, read(SAMPLE))


def test_cut_off_anywhere(read):
    for size in range(1, len(SAMPLE) - 1):
        with pytest.raises(CheckpointError, match="is cut off"):
            read(SAMPLE[:size])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (SAMPLE[2:], "line 1, should be the number of tensors"),
        ("2" + SAMPLE[1:], "announces 2 tensors and holds 3"),
        (SAMPLE.replace("steps", "fc.bias"), "line 4, repeats 'fc.bias'"),
        (SAMPLE.replace("40400000", "3.0"), "line 3, has a value of 'steps'"),
        (SAMPLE.replace("40400000", "4008000000000000"), "isn't float32"),
        ("1\nw 2 3c00 c000\n", "16-bit"),
    ],
)
def test_malformed(text, problem, read):
    with pytest.raises(CheckpointError, match=problem):
        read(text)


def test_another_encoding(read):
    with pytest.raises(CheckpointError, match="isn't UTF-8"):
        read(SAMPLE, "utf-16")
