"""Valid files with Huffman tables that no common encoder writes, made symbol by symbol."""

import itertools
import random
import struct

import pytest

import gpuloader as gl
from support import jpegs
from support.reference import assert_same, replay, upright
from support.running import load, samples

END_OF_BLOCK, SIXTEEN_ZEROS = 0x00, 0xF0
# Large values overflow the IDCT, where libjpeg's builds disagree. So they go only where the quantizer is zero.
QUANTIZERS = bytes(0 if place % 4 == 2 else 1 for place in range(64))
SMALL_BITS = 7

# Code lengths, shortest first. The code of all ones is reserved, so no table is complete.
SHAPES = {
    "one bit": [1],
    "one long code": [16],
    "every length": list(range(1, 17)),
    "short": [2, 2, 3, 3, 4, 4, 4],
    "around the look-up's width": [9, 10, 11] * 60,
    "all long": [16] * 255,
    "one bit and long": [1] + [16] * 255,
    "gaps": [1, 3, 6, 6, 10, 10, 15],
}


def make_table(rng, lengths, is_ac):
    """Each symbol with its code, as text. Symbols may repeat."""
    if is_ac:
        # The common ones make long runs of short symbols. The first fits anywhere, so every block can end.
        common = [END_OF_BLOCK, SIXTEEN_ZEROS, 0x30, 0x01, 0x01, 0x02, 0x06, 0x07, 0x11, 0x61, 0x71, 0x81]
        symbols = [rng.choice(common), *(rng.choice([rng.choice(common), rng.randrange(256)]) for _ in lengths[1:])]
    else:
        symbols = [rng.randrange(10) for _ in lengths]
    rng.shuffle(symbols)
    table, code = [], 0
    for symbol, length in zip(symbols, sorted(lengths), strict=True):
        table.append((symbol, f"{code:016b}"[:length]))
        code += 1 << (16 - length)
    return table


def value_text(value, bits):
    return f"{value if value > 0 else value + (1 << bits) - 1:0{bits}b}" if bits else ""


def magnitude(rng, bits):
    return rng.randrange(1 << bits >> 1, 1 << bits)


def make_block(rng, dc, ac, level):
    """Its bits and its DC level. A last run may pass the block's end, which libjpeg allows."""
    bits, code = rng.choice(dc)
    difference = magnitude(rng, bits) * (-1 if level > 0 else 1)
    text, place, full = [code, value_text(difference, bits)], 1, rng.random() < 0.5
    while place < 64:
        symbol, code = rng.choice(ac)
        zeros, bits = divmod(symbol, 16)
        ends = not bits and symbol != SIXTEEN_ZEROS
        if (bits > SMALL_BITS and QUANTIZERS[min(place + zeros, 63)]) or (ends and full and rng.random() < 0.9):
            continue
        text += code, value_text(magnitude(rng, bits) * rng.choice([-1, 1]), bits)
        place = 64 if ends else place + zeros + 1
    return "".join(text), level + difference


def segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def make_file(rng, shape, height, width, sampling, interval):
    """Luma's AC table has the shape, and the other tables any. `sampling` is luma's factors, or None for gray."""
    components, (columns, rows) = range(3 if sampling else 1), sampling or (1, 1)
    shapes = [[rng.choice(list(SHAPES)), rng.choice(list(SHAPES)) if index else shape] for index in components]
    tables = [[make_table(rng, SHAPES[name], is_ac) for is_ac, name in enumerate(pair)] for pair in shapes]
    frame = b"".join(bytes([index + 1, 0x11 if index else 16 * columns + rows, 0]) for index in components)
    data = b"\xff\xd8" + segment(0xDB, b"\0" + QUANTIZERS) + segment(0xDD, interval.to_bytes(2))
    data += segment(0xC0, struct.pack(">BHHB", 8, height, width, len(components)) + frame)
    for index, is_ac in itertools.product(components, range(2)):
        symbols, codes = zip(*tables[index][is_ac], strict=True)
        counts = [sum(len(code) == length for code in codes) for length in range(1, 17)]
        data += segment(0xC4, bytes([16 * is_ac + index, *counts, *symbols]))
    selectors = b"".join(bytes([index + 1, 0x11 * index]) for index in components)
    data += segment(0xDA, bytes([len(components)]) + selectors + b"\0\x3f\0")

    mcus = -(-height // (8 * rows)) * -(-width // (8 * columns))
    for number, first in enumerate(range(0, mcus, interval or mcus)):
        text, levels = "", [0, 0, 0]
        for index in ([0] * columns * rows + [*components[1:]]) * min(interval or mcus, mcus - first):
            block, levels[index] = make_block(rng, *tables[index], levels[index])
            text += block
        text += "1" * (-len(text) % 8)
        data += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
        data += int(text, 2).to_bytes(len(text) // 8).replace(b"\xff", b"\xff\0")
    return data + b"\xff\xd9"


def assert_decoded_and_cropped(paths, device):
    decoded = gl.image_files(paths).map(gl.decode())
    for path, element in zip(paths, load(decoded, device), strict=True):
        assert_same(element["image"], upright(path), path.name)
    # A crop skips pieces, so it rests on the walk's block counts and DC sums.
    for path, sample in zip(paths, samples(decoded.map(gl.random_crop(9)).batch(len(paths)), device), strict=True):
        assert_same(sample["image"], replay(path, sample), path.name)


@pytest.mark.parametrize("shape", SHAPES)
def test_unusual_tables(tmp_path, device, shape):
    rng = random.Random(shape)
    files = [
        make_file(rng, shape, rng.randrange(9, 80), rng.randrange(9, 80), sampling, interval)
        for sampling, interval in itertools.product([None, (1, 1), (2, 1), (1, 2), (2, 2)], [0, 0, 3])
    ]
    assert_decoded_and_cropped(jpegs.write(tmp_path, files), device)


def test_long_codes_across_sections(tmp_path, device):
    data = make_file(random.Random(0), "all long", 640, 720, None, 0)
    assert len(data) > 1 << 17
    assert_decoded_and_cropped(jpegs.write(tmp_path, [data]), device)
