import pytest

import trtdsl as td

pytestmark = pytest.mark.filterwarnings("ignore:Triton needs a standard")
BATCH = td.Dim("batch", 1, 8, 32)


def parsed(folder):
    schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
    from google.protobuf import text_format

    config = text_format.Parse((folder / "config.pbtxt").read_text(), schema.ModelConfig())
    ports = {p.name: (schema.DataType.Name(p.data_type), list(p.dims)) for p in (*config.input, *config.output)}
    return config, ports


@pytest.fixture(scope="module")
def engine():
    spec = td.Input("x", (BATCH, td.Dim("length", 1, 4, 9), 3))
    return td.build(lambda x: {"y": x.relu(), "best": x.flatten(1).argmax(1)}, spec)


def test_batching_comes_from_the_profile(engine, tmp_path):
    folder = td.export_triton(engine, tmp_path / "models", "net", version=3)
    assert (folder / "3" / "model.plan").read_bytes() == engine.serialized.plans[0]
    config, ports = parsed(folder)
    assert (config.name, config.platform, config.max_batch_size) == ("net", "tensorrt_plan", 32)
    assert list(config.dynamic_batching.preferred_batch_size) == [8]
    assert ports == {"x": ("TYPE_FP32", [-1, 3]), "y": ("TYPE_FP32", [-1, 3]), "best": ("TYPE_INT64", [1])}
    assert config.output[1].HasField("reshape") and not config.output[1].reshape.shape


@pytest.mark.parametrize(
    ("model", "first", "dims"),
    [(td.relu, 4, [4, 3]), (lambda x: x.sum(0), BATCH, [-1, 3]), (td.relu, td.Dim("batch", 2, 4, 8), [-1, 3])],
    ids=["static", "an output without the batch", "no room for a lone request"],
)
def test_no_batching_where_requests_cannot_be_joined(model, first, dims, tmp_path):
    config, ports = parsed(td.export_triton(td.build(model, td.Input("x", (first, 3))), tmp_path, "net"))
    assert config.max_batch_size == 0 and not config.HasField("dynamic_batching") and ports["x"][1] == dims


def test_every_profile_is_offered(tmp_path):
    profiles = [[td.Dim("batch", 1, 2, 4)], [td.Dim("batch", 5, 16, 16)]]
    config, _ = parsed(td.export_triton(td.build(td.relu, td.Input("x", (BATCH, 3)), profiles=profiles), tmp_path, "n"))
    assert config.max_batch_size == 16 and list(config.instance_group[0].profile) == ["0", "1"]


@pytest.mark.parametrize(
    "profiles",
    [
        [[td.Dim("batch", size, size, size)] for size in (1, 8, 32)],
        [[td.Dim("batch", 1, 4, 4)], [td.Dim("length", 1, 2, 2)]],
    ],
    ids=["5 requests fit none", "5 long requests fit none"],
)
def test_no_batching_where_joined_requests_could_fit_no_profile(profiles, tmp_path):
    engine = td.build(td.relu, td.Input("x", (BATCH, td.Dim("length", 1, 4, 9))), profiles=profiles)
    config, ports = parsed(td.export_triton(engine, tmp_path, "net"))
    assert config.max_batch_size == 0 and not config.HasField("dynamic_batching") and ports["x"][1] == [-1, -1]


def test_names_stay_text(tmp_path):
    name = "<script>\"'é\n} max_batch_size: 99 #"
    engine = td.build(lambda x: {name + "\\": x.relu()}, td.Input(name, (2,)))
    config, ports = parsed(td.export_triton(engine, tmp_path, name))
    assert config.name == name and list(ports) == [name, name + "\\"] and config.max_batch_size == 0


@pytest.mark.skipif(not td.backend.is_rtx(), reason="the plan is a standard one")
def test_an_rtx_plan_is_warned_of(engine, tmp_path):
    with pytest.warns(UserWarning, match="Triton needs a standard TensorRT plan, but this one is from TensorRT-RTX"):
        td.export_triton(engine, tmp_path, "net")


@pytest.mark.parametrize(("name", "version"), [("..", 1), ("a/b", 1), ("", 1), ("net", 0), ("net", "../1")])
def test_bad_names_and_versions_write_nothing(engine, name, version, tmp_path):
    with pytest.raises(td.ArgumentError):
        td.export_triton(engine, tmp_path / "models", name, version=version)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(td.backend.has_plugins(), reason="custom nodes split an engine only where there are no plugins")
def test_a_split_engine_is_refused(tmp_path):
    class Twice(td.CustomNode):
        elementwise = "y = x * 2;"

        def reference(self, x):
            return x * 2

    with pytest.raises(td.UnsupportedError, match="split at the custom node Twice"):
        td.export_triton(td.build(Twice(), td.Input("x", (4,))), tmp_path, "net")
