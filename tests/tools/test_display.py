import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import trtdsl as td
from tests.support import noise, python
from tests.tools.twins import IMAGE, X, port, reference
from trtdsl import functional as F
from trtdsl import nn
from zoo import resnet

SVG = "{http://www.w3.org/2000/svg}"
NASTY = '<script>alert("x")</script>\'&\n\x1b[2J'


def boxes(drawing):
    return [title.text for title in ET.fromstring(drawing.svg).iter(f"{SVG}title")]


def arrows(drawing):
    return list(ET.fromstring(drawing.svg).iter(f"{SVG}path"))[1].get("d").count("z")


def torch_flops(model, *inputs):
    with FlopCounterMode(display=False) as counter:
        model(*inputs)
    return counter.get_total_flops()


@pytest.fixture(scope="module")
def resnet50():
    return td.trace(resnet.resnet50(), td.Input("image", (td.Dim("batch", 1, 2, 8), 3, 224, 224)), rewrites=False)


def test_resnet50s_totals_are_torchvisions(resnet50):
    torchvision = pytest.importorskip("torchvision")
    with torch.device("meta"):
        model = torchvision.models.resnet50().eval()
        expected = torch_flops(model, torch.empty(2, 3, 224, 224))
    found = resnet50.summary()
    assert found.flops == expected and found.parameters == sum(p.numel() for p in model.parameters())
    assert sum(row.flops for row in resnet50.summary(depth=1).rows) == expected


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda nn: nn.Conv1d(4, 6, 3, stride=2, groups=2), (2, 4, 9)),
        (lambda nn: nn.ConvTranspose2d(4, 6, 2, stride=2, groups=2), (2, 4, 5, 5)),
        (lambda nn: nn.Linear(4, 6), (2, 3, 4)),
    ],
)
def test_flops_are_counted_as_torch_counts_them(make, shape):
    net = td.trace(make(nn), td.Input("x", shape), rewrites=False)
    assert net.summary().flops == torch_flops(make(torch.nn), torch.zeros(shape))


@pytest.mark.parametrize("as_layer", [True, False])
def test_a_transposed_convolution_counts_as_it_is_emitted(as_layer, monkeypatch):
    monkeypatch.setattr(td.backend, "has_sound_deconvolution", lambda dtype: as_layer)
    shape, arguments = (2, 4, 5, 5), {"stride": 2, "groups": 2}
    net = td.trace(nn.ConvTranspose2d(4, 6, 3, **arguments), td.Input("x", shape), rewrites=False)
    # The plain form has 2×2 taps for each of the four positions within a stride.
    twin = torch.nn.ConvTranspose2d(4, 6, 3, **arguments) if as_layer else torch.nn.Conv2d(4, 24, 2, 1, 1, groups=2)
    assert net.summary().flops == torch_flops(twin, torch.zeros(shape))


def fused_attention(x):
    if not td.backend.has_layer("attention"):
        pytest.skip("this TensorRT has no attention layer")
    softmax = td.backend.trt.AttentionNormalizationOp.SOFTMAX
    return x.network.wrap(x.network.raw.add_attention(x.raw, x.raw, x.raw, softmax, False))


@pytest.mark.parametrize("attention", [lambda x: F.scaled_dot_product_attention(x, x, x), fused_attention])
def test_attention_counts_the_same_however_it_is_emitted(attention):
    net = td.trace(attention, td.Input("x", (2, 3, 16, 8)), precision="fp16")
    assert net.summary().flops == 2 * 2 * (2 * 3 * 16 * 16 * 8)


def test_a_loop_counts_every_round():
    net = td.trace(nn.LSTM(4, 6), td.Input("x", (td.Dim("time", 1, 7, 9), 2, 4)))
    assert net.summary().flops == 7 * 2 * 2 * (4 + 6) * 4 * 6
    assert boxes(net.draw())[0] == "x float32 (time, 2, 4)"


def test_rows_follow_the_model():
    net = td.trace(port(), IMAGE, precision="fp16", module_precision={"head": "fp32"})
    flops = net.summary().flops
    net.fetch("stem", X)  # it emits a convolution that no output needs
    layers, found = net.raw.num_layers, net.summary()
    rows = {row.path: row for row in found.rows}
    assert list(rows)[:5] == ["stem", "norm", "blocks", "blocks.0", "blocks.0.conv1"]
    assert (rows["stem"].shapes, rows["stem"].dtype) == ([("batch", 8, 16, 16)], "float16")
    assert (rows["head"].dtype, rows["head"].parameters) == ("float32", 45)
    assert (rows["norm"].note, rows["blocks.0.relu"].note) == ("folded", "2 calls")
    assert found.flops == flops and net.raw.num_layers == layers
    assert "blocks.1.conv2" in str(found) and "with batch = 2" in str(found)


def test_quantized_layers_say_so():
    net = td.trace(port(), IMAGE, precision="int8", calibration=[X])
    assert net.summary().rows[0].dtype == "int8 to float16"
    assert "stem Conv2d + BatchNorm2d (batch, 8, 16, 16)" in boxes(net.draw())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_onnx_network_is_listed_by_layer(tmp_path):
    pytest.importorskip("onnx")
    model, x = (
        torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(16, 2)),
        noise(1, 3, 4, 4),
    )
    torch.onnx.export(model.eval(), (torch.from_numpy(x),), tmp_path / "m.onnx", dynamo=False)
    net = td.from_onnx(tmp_path / "m.onnx")
    found = net.summary()
    assert found.flops == torch_flops(model, torch.from_numpy(x)) and found.rows[0].kind == "conv"
    assert found.parameters == sum(p.numel() for p in model.parameters())
    assert boxes(net.draw())[1] == "conv (1, 4, 2, 2)"
    assert td.compare(net, model, x).ok


def test_resnet50_is_drawn_by_block(resnet50):
    drawing = resnet50.draw()
    assert len(boxes(drawing)) < 30 and sum("Bottleneck" in box for box in boxes(drawing)) == 16
    assert drawing._repr_html_().count("<details>") >= 16
    assert [box.split()[0] for box in boxes(resnet50.draw(1))][4:8] == ["layer1", "layer2", "layer3", "layer4"]


def test_skips_are_arrows_and_a_shared_module_is_drawn_for_each_call():
    drawing = td.trace(port(), IMAGE, precision="fp16").draw(depth=3)
    assert sum(box.startswith("blocks.0.relu") for box in boxes(drawing)) == 2
    assert arrows(drawing) == len(boxes(drawing)) - 1 + 2


def test_a_custom_node_is_drawn_and_can_be_defined_again():
    for factor in (2, 3):

        class Times(td.CustomNode):
            elementwise = f"y = x * {factor};"

            def reference(self, x, *, factor=factor):
                return x * factor

        net = td.trace(nn.Sequential(nn.ReLU(), Times(), nn.Tanh()), td.Input("x", (4,)))
        drawing = net.draw()
        assert boxes(drawing)[1:4] == ["0 ReLU (4,)", "1 Times (4,)", "2 Tanh (4,)"] and arrows(drawing) == 4
        assert net.fetch("1", [1.0] * 4).tolist() == [factor] * 4
    assert "Custom nodes: Times" in net.build()._repr_html_()


def test_saving(tmp_path):
    drawing = td.trace(port(), IMAGE).draw()
    drawing.save(tmp_path / "net.svg")
    drawing.save(tmp_path / "net.html")
    assert ET.parse(tmp_path / "net.svg").getroot().tag == f"{SVG}svg"
    assert "http" not in (tmp_path / "net.html").read_text().replace(SVG[1:-1], "")  # nothing to fetch
    for path, words in ("net.png", ".svg or .html"), ("net.svg/net.svg", "can't write"):
        with pytest.raises(td.Error, match=words):
            drawing.save(tmp_path / path)
    with pytest.raises(td.Error, match="1 or more"):
        td.trace(port(), IMAGE).draw(depth=0)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text():
    def define(nn):
        model = type(NASTY, (nn.Sequential,), {})()
        model.add_module(NASTY, nn.Sequential(type(NASTY, (nn.Linear,), {})(4, 4), nn.ReLU()))
        return model

    theirs = define(torch.nn)
    model = define(nn).load(theirs.state_dict())
    net = td.trace(model, td.Input(NASTY, (td.Dim(NASTY, max=2), 4)), precision="fp16")
    engine, x = net.build(), noise(2, 4)
    engine.notes[NASTY] = 1
    pictures = [net.draw(1), net.draw(), td.compare(net, theirs, x), td.precision_report(net, x)]
    pages = [model._repr_html_(), net._repr_html_(), engine._repr_html_()]
    pages += [shown._repr_html_() for shown in (net.summary(), *pictures)]
    for page in map(Page, pages):
        assert "script" not in page.tags and '<script>alert("x")</script>\'&\\n' in page.text
    for picture in pictures:
        root = ET.fromstring(picture.svg)
        assert not list(root.iter(f"{SVG}script")) and "<script>" in "".join(root.itertext())
    assert not any("\x1b" in str(shown) for shown in (net.summary(), *pictures))


def test_a_model_shows_its_tree_and_whether_it_has_weights():
    assert "wait for weights" in Page(nn.Linear(2, 3)._repr_html_()).text
    text = Page(port()._repr_html_()).text
    assert "wait for weights" not in text and "head Linear(8, 5)" in text
    assert f"{sum(p.numel() for p in reference().parameters()):,} parameters" in text


def test_importing_stays_light():
    code = "import sys, trtdsl, trtdsl.cli; print(*{'torch', 'rich', 'matplotlib', 'PIL'} & set(sys.modules))"
    result = python("-c", code)
    assert (result.returncode, result.stdout.strip()) == (0, ""), result.stderr
