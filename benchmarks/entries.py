"""Which loaders each part compares."""

from pathlib import Path

from benchmarks import peers
from benchmarks.compare import Entry
from benchmarks.job import Job

# Elsewhere the epochs are alike, or decoding is a small share of the work.
_EPOCHS_APART = "train", "eval", "photos"
# One gives no batches to train on, and the other reads only JPEG.
_UNFIT = {"resnet": "nvimgcodec", "png": "torchvision_cuda"}


def entries(part: str, job: Job, peer_python: str, against: Path | None) -> dict[str, Entry]:
    modules = peers.installed(job.gpu, job.recipe)
    ours = Entry(modules.pop("gpuloader"), job, None, "ours")
    found = {"gpuloader": ours}
    if part in _EPOCHS_APART:
        found = {"gpuloader, later epochs": ours, "gpuloader, first epoch": ours._replace(module="ours_first_epoch")}
    if part in ("train", "photos"):
        found["gpuloader, draft=True"] = Entry("ours_draft", job, None, "option")
    if part == "train":
        found["gpuloader, cache() of files"] = Entry("ours_cached", job, {"decoded": False}, "option")
        found["gpuloader, cache() of pixels"] = Entry("ours_cached", job, {"decoded": True}, "option")
    if against:
        found[f"gpuloader in {against.name}"] = ours._replace(role="peer", checkout=str(against))
    found |= {name: Entry(module, job, None) for name, module in modules.items() if module != _UNFIT.get(part)}
    if job.recipe == "imagenet" and not job.gpu:
        optional = peers.optional(peer_python)
        found |= {name: Entry(module, job, None, python=peer_python) for name, module in optional.items()}
    return found
