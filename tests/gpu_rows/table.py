"""The rows, in order of worth."""

from typing import NamedTuple

# For the default rows together. Time that one leaves unused goes to the later ones.
BUDGET_SECONDS = 470


class Row(NamedTuple):
    name: str
    function: str  # "module:name". It is called with a `Run` and the arguments, in a process of its own
    seconds: float
    needs: tuple[str, ...] = ()  # packages
    arguments: tuple[str, ...] = ()


def _suite(name, needs, files, selection=""):
    return Row(name, "gpu_rows.suites:run_tests", 600, ("pytest", *needs), (selection, *files.split()))


SETUP = Row("setup", "gpu_rows.setup:prepare", 25)
DEFAULT = [
    Row("pixels", "gpu_rows.pixels:check_recipe", 90),  # it compiles what most others run
    Row("throughput", "gpu_rows.throughput:beside_peers", 50),
    Row("kernels", "gpu_rows.times:of_kernels", 15),
    Row("epochs", "gpu_rows.epochs:compare_epochs", 15),
    Row("host", "gpu_rows.times:of_host", 20),
    Row("PyTorch", "gpu_rows.hand_offs:to_pytorch", 30, ("torch",)),
    Row("JAX", "gpu_rows.hand_offs:to_jax", 30, ("jax",)),
    Row("slow consumer", "gpu_rows.hand_offs:to_slow_consumer", 15),
    Row("ResNet-50", "gpu_rows.resnet:beside_training", 45, ("torch", "torchvision")),
    Row("ops", "gpu_rows.ops:check_ops", 45),
    Row("targets", "gpu_rows.targets:check_targets", 40),
    Row("aspect", "gpu_rows.aspect:check_shapes", 10),
    # These two keep what they have found when their time ends.
    Row("sanitizers", "gpu_rows.sanitizers:watch_ops", 20),
    Row("sweep", "gpu_rows.sweep:sweep", 20),
]
_BACK_END = "imagenet decoding progressive draft entry_points ops bad_files sources loader memory_cap sanitizers"
_LONGER = [
    _suite(
        "back end",
        ("torchvision", "scipy"),
        f"{_BACK_END} arrays functions finishing presets replacing slow_consumer",
        "not cpu- and not [cpu]",
    ),
    _suite("effects", ("timm", "scipy"), "effects", "cuda and not tensorflow"),
    _suite("target tests", ("timm",), "targets target_batches mosaic modes pixel_kernels", "cuda"),
    Row("recipes", "gpu_rows.recipes:measure", 600),
    Row("cache", "gpu_rows.caching:check_cache", 300),  # it fills through the CPU kernels, which compile for a minute
    _suite("PyTorch tests", ("torch",), "torch"),
    Row("from_dataloader", "gpu_rows.hand_offs:from_a_script", 300, ("torch", "timm")),
    _suite("JAX tests", ("jax",), "jax"),
    _suite("TensorFlow", ("tensorflow",), "tensorflow"),
    Row("TF targets", "gpu_rows.hand_offs:to_tensorflow", 120, ("tensorflow",)),
    *(Row(tool, "gpu_rows.sanitizers:watch_tour", 600, (), (tool,)) for tool in ("memcheck", "racecheck", "synccheck")),
]
ROWS = {row.name: row for row in DEFAULT + _LONGER}
