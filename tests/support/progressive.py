"""Writes progressive JPEGs of random coefficients with random scans, which Pillow's encoder cannot."""

import itertools

import numpy as np

FACTORS = {"gray": (1, 1), "4:4:4": (1, 1), "4:2:2": (1, 2), "4:4:0": (2, 1), "4:2:0": (2, 2)}  # down and across


def segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + bytes(payload)


def _script(components, rng):
    """Scans as (components, first, last, high, low), in a random order that the standard allows."""
    groups = [[(0,)]] if components == 1 else [[(0, 1, 2)], [(0,), (1, 2)], [(0, 2), (1,)], [(0,), (1,), (2,)]]
    bands = [(group, 0, 0) for group in groups[rng.integers(len(groups))]]
    for component in range(components):
        cuts = sorted({1, 64, *rng.integers(1, 64, rng.integers(3)).tolist()})
        bands += [((component,), first, end - 1) for first, end in itertools.pairwise(cuts)]
    firsts, chains = [], []
    for band in bands:
        top = int(rng.integers(4))
        chain = [(*band, 0, top), *((*band, low + 1, low) for low in reversed(range(top)))]
        firsts += [chain.pop(0)] if band[1] == 0 else []
        chains.append(chain)
    turns = rng.permutation([number for number, chain in enumerate(chains) for _ in chain])
    return firsts + [chains[number].pop(0) for number in turns]


def _number(value):
    size = abs(value).bit_length()
    return size, format(value if value > 0 else value - 1 & (1 << size) - 1, f"0{size}b") if size else ""


def _dc(blocks, high, low):
    """Symbols as numbers, and raw bits as text."""
    levels = {}
    for component, block in blocks:
        level = block[0] >> low
        yield from [str(level & 1)] if high else _number(level - levels.get(component, 0))
        levels[component] = level


def _ac(blocks, first, last, high, low):
    ended, waiting = 0, []

    def end_of_blocks():
        nonlocal ended, waiting
        tokens = [ended.bit_length() - 1 << 4, bin(ended)[3:], *waiting] if ended else []
        ended, waiting = 0, []
        return tokens

    for _, block in blocks:
        levels = [(abs(value) >> low) * (1 if value > 0 else -1) for value in block[first : last + 1]]
        new = [index for index, level in enumerate(levels) if (abs(level) == 1 if high else level)]
        run, corrections, end = 0, [], new[-1] + 1 if new else 0
        yield from end_of_blocks() if new else []
        for level in levels[:end]:
            if high and abs(level) > 1:
                corrections.append(str(level & 1))
            elif level or run == 15:
                size, bits = _number(level)
                yield from (run << 4 | size, bits, *corrections)
                run, corrections = 0, []
            else:
                run += 1
        if end < len(levels):
            ended, waiting = ended + 1, waiting + [str(level & 1) for level in levels[end:] if level]
    yield from end_of_blocks()


def _coded(intervals, kind, rng):
    """A Huffman table with codes of up to 16 bits, and the data."""
    symbols = rng.permutation(sorted({each for own in intervals for each in own if isinstance(each, int)})).tolist()
    lengths = sorted(rng.integers(max(len(symbols).bit_length(), 1), 17, len(symbols)).tolist())
    codes, code, before = {}, 0, 0
    for symbol, length in zip(symbols, lengths, strict=True):
        code <<= length - before
        codes[symbol], code, before = format(code, f"0{length}b"), code + 1, length
    data = b""
    for number, own in enumerate(intervals):
        bits = "".join(codes.get(each, each) for each in own)
        bits += "1" * (-len(bits) % 8)
        data += bytes([0xFF, 0xD0 + (number - 1) % 8]) * (number > 0)
        data += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return segment(0xC4, [kind, *map(lengths.count, range(1, 17)), *symbols]) if symbols else b"", data


def random_file(height, width, sampling, seed):
    rng, (down, across), count = np.random.default_rng(seed), FACTORS[sampling], 1 if sampling == "gray" else 3
    rows, columns, factors = -(-height // (8 * down)), -(-width // (8 * across)), [(down, across), (1, 1), (1, 1)]
    planes = []
    for tall, wide in factors[:count]:
        shape = rows * tall, columns * wide
        kept = rng.random((*shape, 64)) < rng.choice([0, 0, 0.03, 0.3, 1], (*shape, 1))
        plane = kept * rng.integers(-30, 31, (*shape, 64))
        plane[..., 0] = rng.integers(-300, 300, shape)
        planes.append(plane.tolist())
    frame = [8, *height.to_bytes(2), *width.to_bytes(2), count]
    frame += [each for index in range(count) for each in (index + 1, factors[index][1] << 4 | factors[index][0], 0)]
    data = b"\xff\xd8" + segment(0xDB, [0, *rng.integers(1, 4, 64).tolist()]) + segment(0xC2, frame)
    for members, first, last, high, low in _script(count, rng):
        grid = (-(-height // 8), -(-width // 8)) if members == (0,) else (rows, columns)
        shapes = [(each, factors[each] if len(members) > 1 else (1, 1)) for each in members]
        units = [
            [(each, planes[each][y * own[0] + i][x * own[1] + j]) for each, own in shapes for i, j in np.ndindex(own)]
            for y, x in np.ndindex(grid)
        ]
        restart = int(rng.choice([0, 0, 1, 7]))
        parts = [units[at : at + (restart or len(units))] for at in range(0, len(units), restart or len(units))]
        blocks = [list(itertools.chain(*part)) for part in parts]
        tokens = [list(_ac(own, first, last, high, low) if first else _dc(own, high, low)) for own in blocks]
        table, coded = _coded(tokens, 16 * bool(first) + (slot := int(rng.integers(4))), rng)
        scan = [len(members), *(each for own in members for each in (own + 1, slot * 17)), first, last, high << 4 | low]
        data += table + segment(0xDD, restart.to_bytes(2)) + segment(0xDA, scan) + coded
    return data + b"\xff\xd9"
