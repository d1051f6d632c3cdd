"""Launch shapes. They change the speed and never the pixels; `make gpu-check` sweeps them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    unstuff_threads: int = 512
    huffman_threads: int = 512
    piece_bits: int = 2048
    guess_bits: int = 1024  # what the first round walks of a piece; shorter walks fall into step less often
    walk_steps: int = 6  # cheap steps in each turn of the two symbol loops
    decode_steps: int = 6
    idct_threads: int = 128
    idct_blocks: int = 64  # the most thread blocks for one image
    taps_threads: int = 128
    resample_threads: int = 256
    chunk_rows: int = 64  # the source rows that `resample` holds at once

    @property
    def section_bytes(self) -> int:
        return self.huffman_threads * self.piece_bits // 8


TUNING = Tuning()

CANDIDATES = {
    "unstuff_threads": (128, 256, 512, 1024),
    "huffman_threads": (128, 256, 512, 1024),
    "piece_bits": (1024, 2048, 4096, 8192),
    "guess_bits": (512, 1024, 2048, 8192),
    "walk_steps": (2, 4, 6, 8),
    "decode_steps": (2, 4, 6, 8),
    "idct_threads": (64, 128, 256),
    "idct_blocks": (16, 64, 256),
    "taps_threads": (64, 128, 256),
    "resample_threads": (128, 256),
    "chunk_rows": (32, 48, 64),
}
