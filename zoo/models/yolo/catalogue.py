"""The classes that upstream's checkpoints name, and what stands for each."""

from trtdsl import nn

from . import attention, convolutions, heads, stages
from .described import DescribedYOLO

Classes = dict[str, type[nn.Module]]


def _same(module: object, names: str) -> Classes:
    """Classes that have upstream's names."""
    return {name: getattr(module, name) for name in names.split()}


def _all(cls: type[nn.Module], names: str) -> Classes:
    """Upstream's classes that differ only in how they are made."""
    return dict.fromkeys(names.split(), cls)


_CONVOLUTIONS = _same(convolutions, "Conv Focus GhostConv Concat") | {
    "DWConv": convolutions.Conv,
    "DWConvTranspose2d": nn.ConvTranspose2d,
}
_STAGES = _same(stages, "Bottleneck BottleneckCSP GhostBottleneck SPP SPPF") | _all(stages.C3, "C3 C3x C3TR C3Ghost")
_TRANSFORMER = _same(attention, "TransformerLayer TransformerBlock")

_ULTRALYTICS: dict[str, Classes] = {
    "conv": _CONVOLUTIONS
    | _same(convolutions, "Conv2 ConvTranspose LightConv RepConv Index")
    | _same(attention, "ChannelAttention SpatialAttention CBAM"),
    "block": _STAGES
    | _same(convolutions, "AConv ADown CBFuse CBLinear HGStem RepVGGDW SCDown")
    | _same(stages, "A2C2f C1 C2 C3f CIB HGBlock RepC3 ResNetBlock ResNetLayer SPPELAN")
    | _same(attention, "AAttn ABlock Attention C2PSA PSA PSABlock")
    | _same(heads, "DFL Proto Proto26 RealNVP")
    | _all(stages.C2f, "C2f C2fCIB C2fPSA C3k2")
    | _all(stages.C3, "C3k RepCSP")
    | _all(stages.ELAN, "RepNCSPELAN4 ELAN1")
    | {"RepBottleneck": stages.Bottleneck, "Silence": nn.Identity},
    "transformer": _TRANSFORMER,
    "head": _same(heads, "Detect Segment Segment26 Pose Pose26 OBB OBB26")
    | {"v10Detect": heads.Detect, "Classify": heads.SoftmaxClassify},
}
_MODELS = "DetectionModel SegmentationModel ClassificationModel"
_LATER_MOVED = _same(convolutions, "GhostConv") | {
    "GhostBottleneck": stages.GhostBottleneck,
    "CrossConv": stages.Bottleneck,
}
_PACKAGES: dict[str, Classes] = {
    **{f"ultralytics.nn.modules.{file}": classes for file, classes in _ULTRALYTICS.items()},
    # The first releases of 8.0 have them all in one file.
    "ultralytics.nn.modules": {name: cls for classes in _ULTRALYTICS.values() for name, cls in classes.items()},
    "ultralytics.nn.tasks": _all(DescribedYOLO, f"{_MODELS} PoseModel OBBModel YOLOv10DetectionModel"),
    # The original YOLOv5 repository.
    "models.common": _CONVOLUTIONS
    | _STAGES
    | _TRANSFORMER
    | _LATER_MOVED
    | _same(convolutions, "Contract Expand")
    | _same(heads, "Proto Classify")
    | {"C3SPP": stages.C3},
    "models.experimental": _LATER_MOVED | _same(convolutions, "MixConv2d"),
    "models.yolo": _all(DescribedYOLO, f"{_MODELS} Model")
    | {"Detect": heads.AnchorDetect, "Segment": heads.AnchorSegment},
    "utils.activations": _same(nn, "SiLU Hardswish") | _all(nn.Mish, "Mish MemoryEfficientMish"),
}

# By the name that a pickle gives.
STOCK: Classes = {f"{package}.{name}": cls for package, classes in _PACKAGES.items() for name, cls in classes.items()}

# Ultralytics' other models, by how the name of the head or of the model starts.
UNSUPPORTED = {
    "World": "YOLO-World",
    "YOLOE": "YOLOE",
    "RTDETR": "RT-DETR",
    "Depth": "depth estimation",
    "Semantic": "semantic segmentation",
}
