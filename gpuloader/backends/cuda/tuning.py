"""Launch shapes. They change the speed and never the pixels."""

from dataclasses import dataclass

WARP = 32


@dataclass(frozen=True)
class Tuning:
    unstuff_threads: int = 512
    huffman_threads: int = 512
    min_piece_bits: int = 2048  # shorter pieces rarely fall into step within one round
    idct_threads: int = 128
    idct_blocks: int = 64  # the most thread blocks for one image
    taps_threads: int = 128
    resample_threads: int = 256


TUNING = Tuning()
