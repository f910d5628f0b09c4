"""ViT, DINOv2, DETR and the sentence encoder against transformers: seeded, and with their real weights."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import trtdsl as td
import zoo
from tests.support import relative_error
from tests.zoo.references import PHOTOS, prepared, real_weights, task_for
from tests.zoo.seeded import check, images, seed
from zoo.command import main, references
from zoo.models.dinov2 import DINOv2
from zoo.models.spec import Preprocessing
from zoo.models.vit import VisionTransformer

transformers = pytest.importorskip("transformers")
BATCH = td.Dim("batch", 1, 2, 4)
PICTURE = td.Input("image", (BATCH, 3, td.Dim("height", 64, 96, 160), td.Dim("width", 64, 128, 160)))
TOKENS = [td.Input(name, (BATCH, td.Dim("length", 2, 16, 64)), "int64") for name in ("input_ids", "attention_mask")]
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def trained(kind, config, weights, folder):
    """transformers' own loading of these weights, which needs no download of a config."""
    state = {key: torch.tensor(array) for key, array in td.read_checkpoint(weights).items()}
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    model, info = kind.from_pretrained(folder, config=config, dtype=torch.float32, output_loading_info=True)
    (folder / "model.safetensors").unlink()
    assert not info["missing_keys"]
    return model.eval().requires_grad_(False)


def detr_config(**options):
    pytest.importorskip("timm")
    backbone = transformers.TimmBackboneConfig(backbone="resnet50", out_indices=[1, 2, 3, 4])
    return transformers.DetrConfig(backbone_config=backbone, **options)


def embed(reference, ids, mask):
    states = reference(torch.tensor(ids), torch.tensor(mask)).last_hidden_state
    means = torch.stack([row[torch.tensor(kept) > 0].mean(0) for row, kept in zip(states, mask)])
    return torch.nn.functional.normalize(means)


def test_seeded_vit(runner, tmp_path, record_property):
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    x, config = images(2, 32, 32), transformers.ViTConfig(**sizes, image_size=32, patch_size=8, num_labels=9)
    reference = seed(transformers.ViTForImageClassification(config), x)
    model = VisionTransformer(8, 64, 2, 4, num_classes=9, image_size=32).load(saved(reference, tmp_path))
    run = runner(td.trace(model, td.Input("image", (BATCH, 3, 32, 32))))
    check(run(x), reference(torch.tensor(x)).logits, runner, record_property, gpu_limit=1.5e-3)


def test_real_vit(runner, tmp_path, record_property):
    weights, config = real_weights("vit_b_16"), transformers.ViTConfig(num_labels=1000)
    model = zoo.load("vit_b_16", weights)
    task = task_for("vit_b_16", "--batch=1:2:4", weights=weights, model=model)
    x = prepared(task, *PHOTOS[:2])
    theirs = transformers.ViTImageProcessor()([Image.open(path) for path in PHOTOS[:2]], return_tensors="np")
    np.testing.assert_allclose(x, theirs.pixel_values, atol=0.01)
    expected = trained(transformers.ViTForImageClassification, config, weights, tmp_path)(torch.tensor(x)).logits
    check(actual := runner(td.trace(model, *task.inputs()))(x), expected, runner, record_property, gpu_limit=1.2e-3)
    assert actual.argmax(1).tolist() == [285, 967]  # Egyptian cat, espresso


def test_torchvisions_vit_gets_the_eps_of_transformers_weights():
    model = zoo.load("vit_b_16", real_weights("vit_b_16"))
    reference = references.find("vit_b_16", model, td.read_checkpoint(real_weights("vit_b_16")), {})()
    assert {module.eps for module in reference.modules() if isinstance(module, torch.nn.LayerNorm)} == {1e-12}


def test_seeded_dinov2_at_dynamic_sizes(runner, tmp_path, record_property):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 70, "patch_size": 14}
    x = images(2, 75, 130)
    reference = seed(transformers.Dinov2Model(transformers.Dinov2Config(**sizes)), x)
    for name, scale in reference.named_parameters():
        if "lambda" in name:
            scale += 0.7
    run = runner(td.trace(DINOv2(64, 2, 70, 4).load(saved(reference, tmp_path)), PICTURE))
    check(run(x), reference(torch.tensor(x)).pooler_output, runner, record_property, gpu_limit=1.5e-3)
    assert DINOv2(64, 2, 70).load(reference.state_dict())  # the model's keys differ from its file's


def test_real_dinov2(runner, tmp_path, record_property):
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    weights, task = real_weights("dinov2_small"), task_for("dinov2_small", "--batch=1:2:4")
    x, sizes = prepared(task, *PHOTOS[:2]), {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}
    processor = transformers.BitImageProcessor(**sizes, image_mean=Preprocessing.mean, image_std=Preprocessing.std)
    theirs = processor([Image.open(path) for path in PHOTOS[:2]], return_tensors="np").pixel_values
    np.testing.assert_allclose(x, theirs, atol=0.04)
    expected = trained(transformers.Dinov2Model, config, weights, tmp_path)(torch.tensor(x)).pooler_output
    run = runner(td.trace(zoo.load("dinov2_small", weights), *task.inputs()))
    check(run(x), expected, runner, record_property, gpu_limit=2.5e-3)


def test_dinov2_finds_two_views_of_a_cat_alike(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.open(PHOTOS[0]).rotate(15).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save("turned.png")
    options = "--weights", real_weights("dinov2_small"), "--size=112", "--verify", "--run", PHOTOS[0], "turned.png"
    assert main(["dinov2_small", *options, PHOTOS[1]]) == 0
    _, cat, coffee = map(float, capsys.readouterr().out.splitlines()[-3].split()[1:])
    assert cat > 0.7 and coffee < 0.2 and [path.name for path in tmp_path.iterdir()] == ["turned.png"]


def test_seeded_detr(runner, tmp_path, record_property):
    x, config = images(2, 96, 160), detr_config(encoder_layers=1, decoder_layers=1, num_queries=10, num_labels=5)
    reference = seed(transformers.DetrForObjectDetection(config), x)
    run = runner(td.trace(zoo.load("detr_resnet50", saved(reference, tmp_path), depth=1), PICTURE))
    for batch in images(3, 130, 70), x:
        actual, expected = run(batch), reference(torch.tensor(batch))
        assert relative_error(actual["boxes"], expected.pred_boxes) < (6e-4 if runner.on_gpu else 1e-4)
    check(actual["logits"], expected.logits, runner, record_property, gpu_limit=4.5e-3)


def test_real_detr_finds_the_same_objects(runner, tmp_path, record_property):
    weights, photo = real_weights("detr_resnet50"), Image.open(PHOTOS[1])
    reference = trained(transformers.DetrForObjectDetection, detr_config(num_labels=91), weights, tmp_path)
    task = task_for("detr_resnet50", "--size=64:320:640", "--batch=1:1:2")
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 320, "longest_edge": 640})
    outputs = reference(**processor(photo, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, task.threshold, [photo.size[::-1]])
    order = expected["scores"].argsort(descending=True)

    run = runner(td.trace(zoo.load("detr_resnet50", weights), *task.inputs()))
    found, actual = zoo.Predictor._of(task, run)(PHOTOS[1]), run(prepared(task, PHOTOS[1]))
    assert {"cup", "spoon"} <= set(found.labels)
    assert found.classes.tolist() == expected["labels"][order].tolist()
    boxes = expected["boxes"][order].numpy().clip(0, photo.size * 2)
    record_property("pixels", pixels := float(np.abs(found.boxes - boxes).max()))
    record_property("error", error := relative_error(actual["logits"], outputs.logits))
    assert pixels < 0.07
    assert error < (2.5e-3 if runner.on_gpu else 1e-4)


@pytest.mark.parametrize("size", [(480, 320), (333, 500), (1000, 301), (517, 517)])
def test_detr_preprocessing(size, tmp_path):
    (photo := Image.open(PHOTOS[1]).resize(size)).save(tmp_path / "photo.png")
    expected = transformers.DetrImageProcessor()(photo, return_tensors="pt").pixel_values
    np.testing.assert_allclose(prepared(task_for("detr_resnet50"), tmp_path / "photo.png"), expected, atol=0.04)


def test_seeded_sentence_encoder(runner, tmp_path, record_property):
    ids, mask = np.random.default_rng(0).integers(0, 100, (3, 20)), np.int64(np.arange(20) < [[20], [3], [11]])
    reference = seed(
        transformers.BertModel(transformers.BertConfig(**MINILM, num_hidden_layers=2, vocab_size=100)), ids
    )
    run = runner(td.trace(zoo.load("all_minilm_l6_v2", saved(reference, tmp_path), depth=2, vocab_size=100), *TOKENS))
    check(run(ids, mask), embed(reference, ids, mask), runner, record_property, gpu_limit=1.2e-3)
    assert relative_error(run(ids[1:2, :3], mask[1:2, :3])[0], run(ids, mask)[1]) < (1e-3 if runner.on_gpu else 1e-5)


def test_real_sentence_encoder(runner, tmp_path, record_property):
    weights, config = real_weights("all_minilm_l6_v2"), transformers.BertConfig(**MINILM, num_hidden_layers=6)
    ids = np.array([[101, 1037, 4937, 25126, 102], [101, 15768, 3062, 102, 0]])  # "a cat sleeps", "stocks fell"
    mask, reference = np.sign(ids), trained(transformers.BertModel, config, weights, tmp_path)
    run = runner(td.trace(zoo.load("all_minilm_l6_v2", weights), *TOKENS))
    check(run(ids, mask), embed(reference, ids, mask), runner, record_property, gpu_limit=1.2e-3)


def test_sentences_from_the_command(tmp_path, monkeypatch, capsys):
    if real_weights("all_minilm_l6_v2").endswith(".safetensors"):
        pytest.skip("needs the tokenizer from Hugging Face")
    monkeypatch.chdir(tmp_path)
    assert (
        main(["all_minilm_l6_v2", "--batch=2", "--run", "A cat sleeps", "The kitten naps", "Stocks fell " * 200]) == 0
    )
    itself, kitten, stocks = map(float, capsys.readouterr().out.splitlines()[-3].split()[1:])
    assert itself == pytest.approx(1, abs=2e-3)
    assert kitten > 0.5 > 0.2 > stocks
