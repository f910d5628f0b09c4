"""One file for each family of models, which declares them in its `MODELS`."""

# In the order of `zoo.names()`.
FAMILIES = (
    "mnist", "resnet", "alexnet", "vgg", "googlenet", "inception", "squeezenet", "densenet", "mobilenet", "mnasnet",
    "shufflenet", "efficientnet", "convnext", "swin", "vit", "yolo", "detr", "unet", "bert", "regnet",
    "efficientnet_v2", "dinov2", "rcnn", "deeplab", "esrgan", "retinaface", "arcface", "dbnet", "crnn",
)  # fmt: skip
