"""What each kernel's output must mean, for one image. How the work was cut up is left to the kernels."""

import math

import numpy as np

from gpuloader.backends.cuda import tuning
from gpuloader.backends.cuda.records import ENTRY, FRAME, MARKER_COUNTS, PIECE


class WrongOutput(Exception):
    pass


def _require(condition, message):
    if not condition:
        raise WrongOutput(message)


def _require_equal(what, actual, expected):
    if len(wrong := np.argwhere(actual != expected)):
        at = tuple(wrong[0].tolist())
        raise WrongOutput(f"{len(wrong)} of {what} differ; at {at} it has {actual[at]} for {expected[at]}")


class DecoderOutputs:
    """A method for each kernel. `scan` is the image's record, and `index` its place among the scans."""

    def __init__(self, buffers, jpeg, index, scan):
        self._read, self._jpeg, self._index, self._scan = buffers.read, jpeg, index, scan
        self._region = [int(scan["region"][name]) for name in ("top", "left", "rows", "columns")]
        self._blocks = {bit: block for block, bit in enumerate(jpeg.bits.tolist())}

    def count_markers(self):
        jpeg, start = self._jpeg, self._jpeg.scan_start
        data = np.frombuffer(jpeg.data, np.uint8)
        before, after = np.roll(data, 1) == 0xFF, np.roll(data, -1)
        is_data, is_restart = np.where(data == 0xFF, after == 0, ~before), before & (data >> 3 == 0xD0 >> 3)
        for number, counts in enumerate(self._read("marker counts", MARKER_COUNTS, *self._sections)):
            part, start = slice(start, min(counts["end"], jpeg.scan_end)), counts["end"]
            found, true = (
                (counts["data"], counts["restarts"]),
                (is_data[part].sum(), is_restart[part].sum()),
            )
            _require_equal(f"section {number}'s counts of data bytes and restarts", np.array(found), np.array(true))
            if counts["last"]:
                _require(start >= jpeg.scan_end, f"it ends the scan at byte {start}, before {jpeg.scan_end}")
                return
        raise WrongOutput("no section ends the scan")

    def unstuff(self):
        expected = np.frombuffer(self._jpeg.stream, np.uint8)
        words = self._read("streams", np.uint32, self._scan["stream"] // 4, -(-len(expected) // 4))
        _require_equal("the stream's bytes", words.byteswap().view(np.uint8)[: len(expected)], expected)
        self._check_entries(self._jpeg.intervals)

    def huffman_sync(self):
        if self._jpeg.intervals > 1 or self._scan["remembered"]:
            return
        (first, count), width = self._sections, tuning.TUNING.huffman_threads
        for section, pieces in enumerate(self._read("pieces", PIECE, first * width, count * width).reshape(count, -1)):
            # Only the first section knows where it starts.
            start = (0, 0) if section == 0 else (int(pieces[0]["start"]), int(pieces[0]["start_phase"]))
            for number, piece in enumerate(pieces, section * width):
                found = int(piece["start"]), int(piece["start_phase"])
                _require(found == start, f"piece {number} starts at bit and phase {found}, not at {start}")
                start = int(piece["end"]), int(piece["end_phase"])
                if piece["end"] >= self._jpeg.bits[-1]:  # it may go on through the padding
                    return
                self._check_piece(number, piece)

    def huffman_link(self):
        self._check_entries()

    def huffman_decode(self):
        expected = self._jpeg.region(*self._region)
        actual = self._read("coefficients", np.int16, 64 * self._scan["blocks"], expected.size)
        _require_equal(
            "the coefficients (by MCU row, column, block and place)", actual.reshape(expected.shape), expected
        )

    def idct(self):
        first = 64 * self._scan["blocks"]
        for name, expected in zip(("Y", "Cb", "Cr"), self._jpeg.planes(*self._region), strict=False):
            actual = self._read("planes", np.uint8, first, expected.size).reshape(expected.shape)
            _require_equal(f"the samples of {name}", actual, expected)
            first += expected.size

    @property
    def _sections(self):
        return int(self._scan["first_section"]), int(self._scan["sections"])

    def _check_piece(self, number, piece):
        jpeg, phases, first = self._jpeg, len(self._jpeg.mcu_components), self._blocks.get(int(piece["start"]))
        if first is None or first % phases != piece["start_phase"]:  # it has not fallen into step yet
            return
        end = self._blocks.get(int(piece["end"]))
        _require(end is not None, f"piece {number} ends at bit {piece['end']}, where no block does")
        found = np.array([piece["blocks"], piece["end_phase"], *piece["dc"]])
        true = np.array([end - first, end % phases, *(jpeg.predictors[end] - jpeg.predictors[first]) % 2**16])
        _require_equal(f"piece {number}'s blocks, last phase and DC sums", found, true)

    def _check_entries(self, expected_count=None):
        jpeg, count = self._jpeg, int(self._read("entry counts", np.int32, self._index, 1)[0])
        room = int(self._scan["sections"]) * tuning.TUNING.huffman_threads
        possible = count == (expected_count or count) and 0 < count <= max(room, jpeg.intervals)
        _require(possible, f"it counts {count} entries")
        *entries, last = self._read("entries", ENTRY, self._scan["entries"], count + 1)
        _require(entries[0]["bit"] == 0, f"the first entry is at bit {entries[0]['bit']}")
        ends = last["block"] == len(jpeg.coefficients) and jpeg.bits[-1] <= last["bit"] <= 8 * len(jpeg.stream)
        _require(ends, f"the entry for the end has bit {last['bit']} and block {last['block']}")
        for number, entry in enumerate(entries):
            if not jpeg.bits[-1] <= entry["bit"] <= last["bit"]:  # else it is in the padding
                block = self._blocks.get(int(entry["bit"]))
                _require(block is not None, f"entry {number} is at bit {entry['bit']}, where no block starts")
                found, true = [entry["block"], *entry["dc"]], [block, *jpeg.predictors[block] % 2**16]
                _require_equal(f"entry {number}'s block and DC values", np.array(found), np.array(true))


def check_taps(buffers, place):
    """For a bilinear resize without padding, as in the recipe."""
    frame = buffers.read("Frame", FRAME, place, 1)[0]
    for name, record, first in zip(("row", "column"), frame["axes"], frame["taps"], strict=True):
        axis = dict(zip(record.dtype.names, record.tolist(), strict=True))
        taps = buffers.read("taps", np.int32, first, (2 + axis["max_taps"]) * axis["output_length"])
        for output, (start, count, *weights) in enumerate(taps.reshape(-1, axis["output_length"]).T.tolist()):
            found = {start + tap: weight for tap, weight in enumerate(weights[:count]) if weight}
            position = axis["output_start"] + axis["output_step"] * output
            pillow = _bilinear_weights(axis["source_length"], axis["resized_length"], position)
            true = {axis["source_start"] + axis["source_step"] * at: weight for at, weight in pillow if weight}
            _require(found == true, f"{name} {output} has the weights {found} for {true}")


def _bilinear_weights(length, resized, position):
    scale = length / resized
    centre, support = (position + 0.5) * scale, max(scale, 1)
    places = range(max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), length))
    weights = [max(1 - abs((at - centre + 0.5) * (1 / support)), 0) for at in places]
    total = float(np.cumsum(weights)[-1])  # in order, which sum() does not promise
    return [(at, math.floor(0.5 + weight / total * 2**22)) for at, weight in zip(places, weights, strict=True)]
