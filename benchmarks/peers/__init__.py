"""One module for each loader. Each imports only its own framework, in a process of its own."""

import importlib.util
import subprocess

from benchmarks.job import DENSE_SIZES

# Name: the module here, and the package that it needs.
CPU = {
    "gpuloader": ("ours", "gpuloader"),
    "tf.data": ("tf_data", "tensorflow"),
    "DALI": ("dali", "nvidia.dali"),
    "PyTorch DataLoader": ("torch_loader", "torchvision"),
}
GPU = {
    "gpuloader": CPU["gpuloader"],
    "DALI": CPU["DALI"],
    "torchvision on nvJPEG": ("torchvision_cuda", "torchvision"),
    "nvImageCodec, decoding only": ("nvimgcodec", "nvidia.nvimgcodec"),
}
# For the ImageNet recipes on the CPU. They need native libraries, so they may have an interpreter of their own.
OPTIONAL = {
    "FFCV, converted": ("ffcv_full", "ffcv"),
    "FFCV, converted, 500 pixels": ("ffcv_capped", "ffcv"),
    "SPDL": ("spdl_io", "spdl"),
}
RECIPES = {
    "gpuloader": CPU["gpuloader"],
    "DALI": ("dali_recipes", "nvidia.dali"),
    "PyTorch DataLoader": ("torch_recipes", "timm"),
}
DENSE = {
    "gpuloader": ("ours_dense", "gpuloader"),
    "DALI": ("dali_dense", "nvidia.dali"),
    "PyTorch DataLoader": ("torch_dense", "torchvision"),
}


def installed(gpu: bool, recipe: str) -> dict[str, str]:
    def found(package: str) -> bool:
        parts = package.split(".")
        return all(importlib.util.find_spec(".".join(parts[: end + 1])) for end in range(len(parts)))

    peers = DENSE if recipe in DENSE_SIZES else RECIPES if recipe != "imagenet" else GPU if gpu else CPU
    return {name: module for name, (module, package) in peers.items() if found(package)}


def optional(python: str) -> dict[str, str]:
    """Those that this interpreter has."""
    code = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
    found = subprocess.check_output([python, "-c", code, *(package for _, package in OPTIONAL.values())], text=True)
    return {name: module for name, (module, package) in OPTIONAL.items() if package in found.split()}
