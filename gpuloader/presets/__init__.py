"""The input pipelines of published training recipes.

Each preset takes a source and returns a whole pipeline. Training shuffles and drops a short last batch. Evaluation,
with `train=False`, pads its last batch and has the field "valid" to tell real samples from padding.
"""

from gpuloader.presets.dense import lsj, segmentation, ssd, yolo
from gpuloader.presets.whole_images import amoebanet, cifar, deit, dino, resnet_v2, simclr

__all__ = ["amoebanet", "cifar", "deit", "dino", "lsj", "resnet_v2", "segmentation", "simclr", "ssd", "yolo"]
