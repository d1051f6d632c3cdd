"""One module for each loader. Each imports only its own framework, in a process of its own."""

import importlib.util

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


def installed(gpu: bool) -> dict[str, str]:
    def found(package: str) -> bool:
        parts = package.split(".")
        return all(importlib.util.find_spec(".".join(parts[: end + 1])) for end in range(len(parts)))

    return {name: module for name, (module, package) in (GPU if gpu else CPU).items() if found(package)}
