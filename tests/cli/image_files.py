"""TIFF and BMP files in the forms that Pillow reads but does not write."""

import struct

import numpy as np


def tiff(samples, order="<", planar=False, tile=None, tags=None):
    """Uncompressed, from an array of rows, columns and samples. `tags` maps numbers to lists of values."""
    height, width, count = samples.shape
    stored = samples.astype(samples.dtype.newbyteorder(order))
    planes = [stored[..., [each]] for each in range(count)] if planar else [stored]
    if tile:
        planes = [np.pad(plane, [(0, -height % tile), (0, -width % tile), (0, 0)]) for plane in planes]
    down, across = (tile, tile) if tile else (7, width)
    corners = [(y, x) for y in range(0, height, down) for x in range(0, width, across)]
    blocks = [plane[y : y + down, x : x + across].tobytes() for plane in planes for y, x in corners]
    sizes = [len(block) for block in blocks]
    offsets = np.cumsum([8, *sizes[:-1]]).tolist()
    fields = {256: [width], 257: [height], 258: [8 * samples.itemsize] * count, 259: [1], 262: [2 if count > 2 else 1]}
    fields |= {277: [count], 284: [2 if planar else 1]}
    fields |= {322: [tile], 323: [tile], 324: offsets, 325: sizes} if tile else {273: offsets, 278: [7], 279: sizes}
    body, entries = b"".join(blocks), b""
    for tag, values in sorted((fields | (tags or {})).items()):
        is_long = tag in (256, 257, 273, 279, 322, 323, 324, 325)
        data = struct.pack(f"{order}{len(values)}{'I' if is_long else 'H'}", *values)
        entries += struct.pack(f"{order}HHI", tag, 4 if is_long else 3, len(values))
        entries += data.ljust(4, b"\0") if len(data) <= 4 else struct.pack(f"{order}I", 8 + len(body))
        body += data
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


def bmp(size, bits, pixels, packing=0, tables=b"", header=40):
    """`size` is the height, negative for rows from the top, and the width. `tables` are the masks or the palette."""
    height, width = size
    if header == 12:
        info = struct.pack("<IHHHH", header, width, height, 1, bits) + tables
    else:
        info = struct.pack("<IiiHHI20x", header, width, height, 1, bits, packing)
        info = (info + tables).ljust(header, b"\0") if packing == 3 else info.ljust(header, b"\0") + tables
    return b"BM" + struct.pack("<I4xI", 14 + len(info) + len(pixels), 14 + len(info)) + info + pixels


def padded_rows(rows):
    return b"".join(row.tobytes() + bytes(-row.nbytes % 4) for row in rows)


def other_bmps(height, width):
    random = np.random.default_rng(0)
    palette = random.bytes(1024)
    noise = random.integers(0, 256, (height, 4 * width), np.uint8)
    rows = {bits: padded_rows(noise[:, : -(-width * bits // 8)]) for bits in (4, 8, 16, 24, 32)}
    size = (height, width)

    def runs(bits):
        """Each row has a run, six pixels as they are, and another run."""
        literal = 6 * bits // 8
        return b"".join(
            bytes([4, row[0], 0, 6, *row[1 : 1 + literal], *[0] * (literal % 2), width - 10, row[9], 0, 0])
            for row in noise
        )

    return {
        "from the top": bmp((-height, width), 24, rows[24]),
        "4 bits": bmp(size, 4, rows[4], tables=palette[:64]),
        "os2": bmp(size, 8, rows[8], tables=palette[:768], header=12),
        "555": bmp(size, 16, rows[16]),
        "565": bmp(size, 16, rows[16], 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        "rgba": bmp(size, 32, rows[32], 3, struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000), header=124),
        "xbgr": bmp(size, 32, rows[32], 3, struct.pack("<4I", 0xFF000000, 0xFF0000, 0xFF00, 0), header=108),
        "runs of 8 bits": bmp(size, 8, runs(8) + b"\0\1", 1, palette),
        "runs of 4 bits": bmp(size, 4, runs(4) + b"\0\1", 2, palette[:64]),
    }
