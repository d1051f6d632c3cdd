"""Finding a GPU."""

import cupy


def find_gpu(number: int | None) -> int:
    """`number`, or the current GPU. Raises RuntimeError with the reason if there is none."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f"CUDA finds no GPU ({error})") from error
    if (number or 0) >= count:
        raise RuntimeError(f"CUDA finds {count} GPU(s), numbered from 0")
    return int(cupy.cuda.runtime.getDevice()) if number is None else number
