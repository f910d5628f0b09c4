"""Unmodified models of transformers, Ultralytics, timm and torchvision."""

import numpy as np
import pytest
import torch
from PIL import Image

import trtdsl as td
from tests.pytorch.support import BATCH, assert_same, data
from tests.support import relative_error
from tests.zoo.references import PHOTOS, network_is_missing
from tests.zoo.seeded import enliven, images, seed
from tests.zoo.test_yolo import ultralytics

transformers = pytest.importorskip("transformers")
LENGTH = td.Dim("length", 1, 16, 64)
TOKENS = {name: td.Input(name, (BATCH, LENGTH), "int64") for name in ("input_ids", "attention_mask")}
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def pretrained(kind, name):
    try:
        return kind.from_pretrained(name)
    except OSError as error:
        if not network_is_missing(error) and not transformers.utils.hub.is_offline_mode():
            raise
        pytest.skip(f"{name} can't be downloaded")


def photos(height, width):
    pixels = np.stack([Image.open(path).convert("RGB").resize((width, height)) for path in PHOTOS[:3]])
    return torch.from_numpy((pixels.transpose(0, 3, 1, 2) / 255 - 0.45) / 0.225).float()


def tokens():
    ids = torch.randint(1000, 9000, (3, 11), generator=torch.Generator().manual_seed(0))
    return {"input_ids": ids, "attention_mask": (torch.arange(11) < torch.tensor([[11], [4], [7]])).long()}


def check_in_both_precisions(build, model, declared, given, limit):
    network = td.trace(model, **declared)
    assert_same(network.simulate, model, **given, limit=1e-4)
    assert_same((half := network.retrace(precision="fp16")).simulate, model, **given, limit=limit)
    build(half)


def test_real_dinov2(build):
    model = pretrained(transformers.Dinov2Model, "facebook/dinov2-small")
    declared = {"pixel_values": td.Input("x", (BATCH, 3, 112, 140))}
    check_in_both_precisions(build, model, declared, {"pixel_values": photos(112, 140)}, 0.02)


@pytest.mark.slow
def test_real_bert(build):
    check_in_both_precisions(
        build, pretrained(transformers.BertModel, "google-bert/bert-base-uncased"), TOKENS, tokens(), 0.01
    )


def test_real_detr(build):
    pytest.importorskip("timm")
    model = pretrained(transformers.DetrForObjectDetection, "facebook/detr-resnet-50")
    declared = {"pixel_values": td.Input("x", (BATCH, 3, 160, 192))}
    check_in_both_precisions(build, model, declared, {"pixel_values": photos(160, 192)}, 0.03)


def test_real_whisper_encoder(build):
    model = pretrained(transformers.WhisperModel, "openai/whisper-tiny").encoder
    sweep = np.sin(np.linspace(0, 300, 160000) ** 2 / 9)
    features = transformers.WhisperFeatureExtractor()(sweep, sampling_rate=16000, return_tensors="pt")
    check_in_both_precisions(build, model, {"input_features": td.Input("x", (BATCH, 80, 3000))}, dict(features), 0.02)


def test_output_classes_and_keywords(runner):
    model = transformers.BertModel(transformers.BertConfig(**SMALL)).eval()
    network = td.trace(model, **TOKENS, output_hidden_states=True)
    assert [output.name for output in network.outputs][:3] == ["last_hidden_state", "pooler_output", "hidden_states.0"]
    assert_same(runner(network), model, **tokens(), output_hidden_states=True)
    assert td.compare(network, model, **tokens()).ok
    picked = td.trace(lambda ids, mask: model(ids, mask).pooler_output, *TOKENS.values())
    assert relative_error(picked.simulate(*tokens().values()), model(**tokens()).pooler_output) < 1e-5


def test_a_decoder_needs_its_cache_turned_off(runner):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, num_key_value_heads=1)).eval()
    with pytest.raises(td.TraceError, match="use_cache=False"):
        td.trace(model, **tokens())
    longer = {name: td.Input(name, (BATCH, td.Dim("length", 2, 16, 64)), "int64") for name in TOKENS}
    assert_same(runner(td.trace(model, **longer, use_cache=False)), model, **tokens(), use_cache=False)


def test_a_waveform_model(runner):
    config = transformers.Wav2Vec2Config(**SMALL, conv_dim=[16] * 7, num_conv_pos_embedding_groups=2)
    model = transformers.Wav2Vec2Model(config).eval()
    run = runner(td.trace(model, td.Input("x", (BATCH, td.Dim("samples", 2000, 4000, 8000)))))
    assert_same(run, model, data(3, 3000))


YOLOS = {
    "yolo26n": "DetectionModel",
    "yolov8n-seg": "SegmentationModel",
    "yolo11n-pose": "PoseModel",
    "yolo11n-cls": "ClassificationModel",
    "yolo11n-obb": "OBBModel",
    "yolov5n": "DetectionModel",
    "yolov10n": "DetectionModel",
    "yolo12n": "DetectionModel",
}


@pytest.mark.parametrize("name", [*list(YOLOS)[:4], *slow(*list(YOLOS)[4:])])
def test_ultralytics(name, build):
    """Seeding runs the model, so its head has cached the anchors for one batch size."""
    model = getattr(ultralytics("nn.tasks"), YOLOS[name])(f"{name}.yaml", nc=3, verbose=False)
    x = torch.from_numpy(images(3, 64, 96))
    network = td.trace(seed(model, x, gated=True), td.Input("x", (BATCH, 3, 64, 96)))
    assert_same(network.simulate, model, x, limit=1e-3)
    build(network.retrace(precision="fp16"), check=False)


def test_ultralytics_with_dynamic_sizes(runner):
    x, model = (
        torch.from_numpy(images(3, 64, 96)),
        ultralytics("nn.tasks").DetectionModel("yolo11n.yaml", verbose=False),
    )
    seed(model, x, gated=True).model[-1].dynamic = True
    sizes = td.Dim("height", 32, 96, 128), td.Dim("width", 32, 64, 128)
    run = runner(td.trace(lambda x: model(x)[0], td.Input("x", (BATCH, 3, *sizes))))
    assert_same(run, lambda x: model(x)[0], x, limit=1e-3)


def rt_detr(library):
    if library == "ultralytics":
        return ultralytics("nn.tasks").RTDETRDetectionModel("rtdetr-l.yaml", nc=3, verbose=False)
    backbone = transformers.RTDetrResNetConfig(depths=[1] * 4, out_indices=[2, 3, 4])
    return transformers.RTDetrForObjectDetection(transformers.RTDetrConfig(backbone_config=backbone, decoder_layers=2))


@pytest.mark.parametrize("library", [*slow("ultralytics"), "transformers"])
def test_rt_detr(library, build):
    """Queries with nearly equal scores may be picked in either order, so each is held to the nearest of torch's."""

    def queries(result):
        parts = (
            [part[0] for part in result[1][:2]]
            if library == "ultralytics"
            else [result["pred_boxes"], result["logits"]]
        )
        return torch.cat([torch.as_tensor(part) for part in parts], -1).double()

    x = torch.from_numpy(images(2, 256, 256))
    network = td.trace(model := enliven(rt_detr(library), x), td.Input("x", (BATCH, 3, 256, 256)))
    actual, expected = queries(network.simulate(x)), queries(model(x))
    gaps = torch.cdist(actual, expected)
    assert max(gaps.amin(1).max(), gaps.amin(2).max()) < 1e-3 * torch.cdist(expected, expected).median()
    build(network.retrace(precision="fp16"), check=False)


@pytest.mark.parametrize(
    "name",
    [
        *slow("timm/xcit_nano_12_p8_224"),
        "timm/edgenext_xx_small",
        "timm/mobilevit_xxs",
        "torchvision/lraspp_mobilenet_v3_large",
    ],
)
def test_a_sample_of_the_sweep(name):
    pytest.importorskip("timm")
    from tests.sweep.judging import judge

    assert judge(name).kind == "equal"
