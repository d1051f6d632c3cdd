"""A baseline JPEG decoder in plain Python, which keeps what it sees on the way. It takes sound files only."""

import itertools
import re

import numpy as np

# For each place in zigzag order, its place in the rows of a block.
_ZIGZAG = sorted(range(64), key=lambda at: (at // 8 + at % 8, at // 8 if (at // 8 + at % 8) % 2 else at % 8))
_SCAN_END = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff+[\xd0-\xd7]")


class Jpeg:
    """Blocks are numbered in the scan's order. `bits` and `predictors` have a last row for the end of the last one."""

    def __init__(self, data):
        self.data, self._restart_mcus, self._huffman, self._quantization = data, 0, {}, {}
        self._read_header()
        self.scan_end = _SCAN_END.search(data, self.scan_start).start()
        parts = _RESTART.split(data[self.scan_start : self.scan_end])
        self._intervals = [re.sub(rb"\xff+\x00", b"\xff", part.rstrip(b"\xff")) for part in parts]
        self.stream, self.intervals = b"".join(self._intervals), len(parts)
        rows, columns = self.luma_blocks
        self.mcu_grid = -(-self.height // (8 * rows)), -(-self.width // (8 * columns))
        self.mcu_components = [0] * (rows * columns) + list(range(1, len(self._table_numbers)))
        self._read_blocks()

    def _read_header(self):
        position, marker = 2, None
        while marker != 0xDA:
            while self.data[position + 1] == 0xFF:
                position += 1
            marker, end = self.data[position + 1], position + 2 + int.from_bytes(self.data[position + 2 : position + 4])
            self._read_segment(marker, self.data[position + 4 : end])
            self.scan_start = position = end

    def _read_segment(self, marker, body):
        if marker in (0xC0, 0xC1):
            self.height, self.width = int.from_bytes(body[1:3]), int.from_bytes(body[3:5])
            self.luma_blocks = (body[7] & 15, body[7] >> 4) if body[5] > 1 else (1, 1)
            self._quantization_numbers = body[8::3]
        elif marker == 0xDD:
            self._restart_mcus = int.from_bytes(body)
        elif marker == 0xDA:
            self._table_numbers = body[2 : 2 + 2 * body[0] : 2]
        while marker == 0xDB and body:
            self._quantization[body[0]], body = np.array(list(body[1:65])), body[65:]
        while marker == 0xC4 and body:
            lengths = [length for length in range(1, 17) for _ in range(body[length])]
            # For each 16 bits, the length and the symbol of the code that they start with.
            table = self._huffman[body[0]] = []
            for length, symbol in zip(lengths, body[17:], strict=False):
                table += [(length, symbol)] * (1 << 16 - length)
            body = body[17 + len(lengths) :]

    def _read_blocks(self):
        mcus, padded = self.mcu_grid[0] * self.mcu_grid[1], self.stream + bytes(8)
        starts = itertools.accumulate((8 * len(part) for part in self._intervals), initial=0)
        bits, predictors, blocks, self.symbols = [], [], [], 0
        for mcu in range(mcus):
            if mcu % (self._restart_mcus or mcus) == 0:
                bit, dc = next(starts), [0, 0, 0]
            for component in self.mcu_components:
                bits.append(bit)
                predictors.append(dc.copy())
                block, bit = self._read_block(padded, bit, self._table_numbers[component])
                dc[component] = block[0] = block[0] + dc[component]
                blocks.append(block)
        if bit > 8 * len(self.stream):
            raise ValueError("the scan ends before its last block")
        self.bits, self.predictors = np.array([*bits, bit]), np.array([*predictors, dc])
        self.coefficients = np.array(blocks)  # in zigzag order

    def _read_block(self, stream, bit, numbers):
        block, index, table = [0] * 64, 0, self._huffman[numbers >> 4]
        while index < 64:
            window = int.from_bytes(stream[bit // 8 : bit // 8 + 5]) >> 8 - bit % 8 & 0xFFFFFFFF
            length, symbol = table[window >> 16]
            zeros, size = divmod(symbol, 16)
            bit, self.symbols = bit + length + size, self.symbols + 1
            if index and symbol == 0:
                break
            if size:
                value = window >> 32 - length - size & (1 << size) - 1
                block[index + zeros] = value if value >> size - 1 else value + 1 - (1 << size)
            index, table = index + zeros + 1, self._huffman[16 + numbers % 16]
        return block, bit

    def region(self, top, left, rows, columns):
        """The coefficients of these MCUs, by row, column and block."""
        return self.coefficients.reshape(*self.mcu_grid, -1, 64)[top : top + rows, left : left + columns]

    def planes(self, *region):
        coefficients, planes = self.region(*region), []
        for component, number in enumerate(self._quantization_numbers):
            own = coefficients[:, :, np.equal(self.mcu_components, component)] * self._quantization[number]
            down, across = (1, 1) if component else self.luma_blocks
            blocks = own[..., np.argsort(_ZIGZAG)].reshape(*own.shape[:2], down, across, 8, 8)
            samples = _inverse_dct(_inverse_dct(blocks.swapaxes(-1, -2), 11).swapaxes(-1, -2), 18) + 128
            planes.append(samples.clip(0, 255).transpose(0, 2, 4, 1, 3, 5).reshape(8 * down * len(own), -1))
        return planes


# What libjpeg's accurate integer IDCT comes to as a matrix: the first four outputs, by the eight inputs.
_HALF = np.array(
    [
        [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
        [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
        [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
        [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    ]
)
_MATRIX = np.vstack([_HALF, _HALF[::-1] * np.tile([1, -1], 4)])


def _inverse_dct(values, shift):
    return values @ _MATRIX.T + (1 << shift - 1) >> shift
