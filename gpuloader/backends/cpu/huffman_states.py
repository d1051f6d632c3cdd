"""The state machine that lets Huffman lanes run without a branch, and the memory that it shares with the tables.

Lanes run in rounds of STEPS steps, each of a symbol or a few. A state is a block of the MCU and a slot. Slots below 64
are the next coefficient's index, and a symbol adds its advance to the slot. From 64 on the block has ended. A code that
the fast table lacks, and any step after a block's end, consumes nothing and advances by STALL. After each round a lane
moves on to the next block if it is due; if it has stalled in the middle of one, the slow path serves it.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.jit import helper

LANES = 4  # one stream is bound by latency; this many fill the processor
STEPS = 3  # from one 56-bit window
MAX_STEP_BITS = 56 // STEPS
FAST_BITS = 11
SLOTS, STALL = 512, 128
STALLED = STALL << 8  # as a table entry
# A step takes several symbols only while those before the last cannot end the block. They advance at most this far.
MAX_JOINT_ADVANCE = 12

# A run is the MCUs that a lane decodes in one go. Its coefficients lie as the IDCT's vectors want them: for each
# block of the MCU, 8 rows of 8 values from each MCU.
RUN_MCUS = 16
RUN_ROW = 8 * (RUN_MCUS)
RUN_BLOCK = 8 * RUN_ROW
RUN_VALUES = 6 * RUN_BLOCK + RUN_ROW  # stalled lanes write into the last row
PAIRED = (0, 4, 2, 6, 1, 5, 3, 7)  # the IDCT multiplies these frequencies two by two

# One array of uint32 holds everything, so that a lane needs one base register. These are its sections.
_MCU_SIZES = (1, 3, 4, 6)
_STATES = 2 * sum(_MCU_SIZES) * SLOTS + 80  # the remainder spreads the sections over the cache's sets
(
    RESUME,  # the state after the round
    TABLE,  # the table to decode with
    PAIR_TABLE,  # the same, but where it can, an entry stands for two symbols, and has the second one's value
    WALK_TABLE,  # the table to skip with
    TARGET,  # where the symbol that led here is stored, from the MCU's place in the run
    MCU_STEP,  # how far that place moves on after the round
    BLOCK_STEP,  # 1 if the round has ended a block
    FAST,  # for each component, DC then AC: consumed bits | advance << 8 | value's offset << 16
) = range(0, 8 * _STATES, _STATES)
# From SHORT on, a table tells by the next SHORT_BITS of a pair's first symbol: advance | value << 16, or else STALL.
SHORT, SHORT_BITS = (1 << FAST_BITS) + 16, 8
FAST_SIZE, JOINT_SIZE = SHORT + (1 << SHORT_BITS) + 16, (2 << FAST_BITS) + 16  # vector stores overrun
_IDLE = FAST + 6 * FAST_SIZE  # a table of nothing but stalls
PAIRS = _IDLE + FAST_SIZE  # one for each FAST table
JOINT = PAIRS + 6 * FAST_SIZE  # for each component, tables of joint AC symbols for 0 to FAST_BITS bits
LIMITS = JOINT + 3 * JOINT_SIZE  # for each table and length, the first code that is too large, padded to 16 bits
FIRSTS = LIMITS + 6 * 17  # and the place in the file of the symbol of code 0
_END = FIRSTS + 6 * 17


def _zigzag() -> list[int]:
    """Each coefficient's place in a block of a run."""
    cells = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[0] if sum(cell) % 2 else cell[1]))
    ranks = [(PAIRED.index(row), PAIRED.index(column)) for row, column in cells]
    return [(row // 2 * 2 + column // 4) * RUN_ROW + column % 4 * 2 + row % 2 for row, column in ranks]


ZIGZAG = np.array(_zigzag())


@helper
def first_state(mcu_blocks: int, shared_chroma: bool) -> int:
    earlier = 0
    for size in _MCU_SIZES:
        earlier += 2 * size if size < mcu_blocks else 0
    return (earlier + shared_chroma * mcu_blocks) * SLOTS


@functools.cache
def empty_tables() -> NDArray[np.uint32]:
    """The machines for each size of MCU, with and without Cr using Cb's tables."""
    tables = np.zeros(_END, np.uint32)
    slots, first = np.arange(SLOTS), 0
    tables[_IDLE:PAIRS] = STALLED
    tables[FAST:PAIRS].reshape(-1, FAST_SIZE)[:, SHORT:] = STALL
    ended, stalled = slots % STALL >= 64, slots >= STALL
    index = np.where(ended, 0, slots % 64)
    for size in _MCU_SIZES:
        for last_component in 2, 1:
            for own in range(size):
                block = (own + ended) % size
                component = min(max(own - max(size - 2, 1) + 1, 0), last_component)
                table = np.where(ended, _IDLE, FAST + (2 * component + (index > 0)) * FAST_SIZE)
                joint = JOINT + component * JOINT_SIZE + (1 << FAST_BITS)
                states = first + own * SLOTS + slots
                tables[RESUME + states] = first + block * SLOTS + index + STALL * (stalled & ~ended)
                tables[TABLE + states] = table
                goes_on = ~ended & (index + MAX_JOINT_ADVANCE < 64)
                tables[PAIR_TABLE + states] = np.where(goes_on, table + PAIRS - FAST, table)
                tables[WALK_TABLE + states] = np.where(goes_on & (index > 0), joint, table)
                targets = own * RUN_BLOCK + ZIGZAG[np.clip(slots - 1, 0, 63)]
                tables[TARGET + states] = np.where(stalled, 6 * RUN_BLOCK, targets)
                tables[MCU_STEP + states] = 8 * (ended & (block == 0))
                tables[BLOCK_STEP + states] = ended
            first += size * SLOTS
    return tables
