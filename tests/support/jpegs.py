"""Generated JPEG files, sound and damaged."""

import io

import numpy as np
from PIL import Image

SAMPLINGS = ("gray", "4:4:4", "4:2:2", "4:4:0", "4:2:0")


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def picture(height, width, seed=0):
    """Smooth colours with some grain, which compress much as a photo does."""
    coarse = Image.fromarray(noise(height // 12 + 2, width // 12 + 2, seed))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return smooth // 16 * 15 + noise(height, width, seed + 1) // 16


def encode(pixels, sampling="4:2:0", orientation=None, **options):
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    if sampling == "4:4:0":
        # Pillow cannot write it. A 4:2:2 scan is a valid one for the transposed size, with its blocks moved about.
        data = bytearray(encode(pixels.transpose(1, 0, 2), "4:2:2", **options))
        frame = find_segment(data, 0xC2 if options.get("progressive") else 0xC0) + 5
        data[frame : frame + 4] = data[frame + 2 : frame + 4] + data[frame : frame + 2]
        data[frame + 6] = 0x12
        return bytes(data)
    image, file = Image.fromarray(pixels), io.BytesIO()
    if sampling == "gray":
        image.convert("L").save(file, "JPEG", **options)
    else:
        image.save(file, "JPEG", subsampling=sampling, **options)
    return file.getvalue()


def find_segment(data, marker):
    position = 2
    while data[position + 1] != marker:
        position += 2 + int.from_bytes(data[position + 2 : position + 4])
    return position


def scan_start(data):
    position = find_segment(data, 0xDA)
    return position + 2 + int.from_bytes(data[position + 2 : position + 4])


def with_segment(data, marker, payload):
    return data[:2] + bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload + data[2:]


def write(folder, files):
    paths = [folder / f"{index:04}.jpg" for index in range(len(files))]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    return paths


def variety(count, seed, largest=150, **fixed):
    """Files that vary in everything the decoders branch on."""
    rng, files = np.random.default_rng(seed), []
    for index in range(count):
        height, width = rng.integers(1, [largest, 20][index % 7 == 0], 2).tolist()
        options = {"quality": int(rng.choice([5, 50, 90, 100])), "optimize": bool(rng.integers(2))}
        options |= rng.choice([{}, {}, {"restart_marker_rows": 1}, {"restart_marker_blocks": int(rng.integers(1, 40))}])
        pixels = (noise if index % 3 == 0 else picture)(height, width, index)
        files.append(encode(pixels, SAMPLINGS[index % 5], index % 8 + 1, **options, **fixed))
    return files


def damage(data, rng, header=False):
    """One to three wounds, in the scan or in the header. The end marker stays."""
    data = bytearray(data)
    low, high = (2, scan_start(data)) if header else (scan_start(data), len(data) - 2)
    for at in sorted(rng.integers(low, high, rng.integers(1, 4)).tolist(), reverse=True):
        end = min(at + int(rng.integers(1, 200)), high, len(data) - 2)
        match rng.integers(2 if header else 7):
            case 0:
                data[at] ^= 1 << rng.integers(8)
            case 1:
                data[at] = rng.choice([0, 1, 0x11, 0xFF, rng.integers(256)])
            case 2:
                del data[at:end]
            case 3:
                data[at:end] = rng.bytes(end - at)
            case 4:
                data[at:at] = b"\xff\0" * 8  # no code is all ones
            case 5:
                data[at:at] = bytes([0xFF, rng.choice([0xD0, 0xD1, 0xD5, 0xD9, 0xFF, 0xC4])])
            case 6:
                data[at:end] = bytes(end - at)
    return bytes(data)
