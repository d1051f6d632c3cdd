"""One module for each loader. Each imports only its own framework, in a process of its own."""

import importlib.util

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
