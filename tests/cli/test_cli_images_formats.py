"""WebP, TIFF and BMP files, byte for byte against Pillow."""

import csv
import io
import random

import numpy as np
import pytest
from cli_support import BAD_IMAGES, keelrt
from image_files import bmp, other_bmps, tiff
from images_support import colours_model, picture, pixels_of
from PIL import Image, ImageOps

SIDE = 37
COLOUR = picture(SIDE, SIDE)
ALPHA = Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 1, 90, 254, 255]), (SIDE, SIDE)))
FORMS = {
    "RGB": COLOUR,
    "RGBA": Image.merge("RGBA", [*COLOUR.split(), ALPHA]),
    "CMYK": Image.merge("CMYK", [*COLOUR.split(), ALPHA]),
    "L": COLOUR.convert("L"),
    "LA": Image.merge("LA", [COLOUR.convert("L"), ALPHA]),
    "P": COLOUR.quantize(50),
    "1": COLOUR.convert("1"),
}


def encoded(form, kind, **options):
    file = io.BytesIO()
    (FORMS.get(form) or COLOUR.convert(form)).save(file, kind, **options)
    return file.getvalue()


def decoded(folder, files, suffix):
    """Nothing is resized."""
    for name, data in files.items():
        (folder / f"{name}.{suffix}").write_bytes(data)
    names = sorted(files, key=lambda name: f"{name}.{suffix}")
    return dict(zip(names, pixels_of(folder, (SIDE, SIDE), "--resize", SIDE), strict=True))


def check_like_pillow(folder, files, suffix):
    for name, pixels in decoded(folder, files, suffix).items():
        with Image.open(io.BytesIO(files[name])) as opened:
            np.testing.assert_array_equal(pixels, ImageOps.exif_transpose(opened).convert("RGB"), name)


def turned(kind, **options):
    files = {}
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x112] = orientation
        files[f"turned {orientation}"] = encoded("RGB", kind, exif=exif, **options)
    return files


def webps():
    files = {f"{form} {way}": encoded(form, "WEBP", lossless=way) for form in ("RGB", "RGBA", "L") for way in (0, 1)}
    inset = Image.new("RGBA", COLOUR.size)
    inset.paste(COLOUR.crop((0, 0, 10, 20)), (6, 8))
    inset.save(animation := io.BytesIO(), "WEBP", save_all=True, append_images=[FORMS["RGBA"]], lossless=True)
    return files | {"animation": animation.getvalue()}


def tiffs():
    files = {
        f"{form} {packing}": encoded(form, "TIFF", compression=packing)
        for form in FORMS
        for packing in ("raw", "tiff_lzw", "tiff_adobe_deflate", "packbits")
    }
    files |= {f"{form} jpeg": encoded(form, "TIFF", compression="jpeg") for form in ("RGB", "L", "CMYK", "YCbCr")}
    rgba = np.asarray(FORMS["RGBA"])
    deep = np.random.default_rng(0).integers(0, 65536, (SIDE, SIDE, 4), np.uint16)
    return files | {
        "fax": encoded("1", "TIFF", compression="group4"),
        "big": encoded("RGB", "TIFF", big_tiff=True),
        "pages": encoded("RGB", "TIFF", save_all=True, append_images=[FORMS["L"]]),
        "tiles": tiff(rgba, tile=16, tags={338: [2]}),
        "grey and alpha in tiles": tiff(rgba[..., 2:], tile=16, tags={338: [2]}),
        "planes": tiff(rgba, ">", planar=True, tags={338: [2]}),
        "premultiplied": tiff(rgba, tags={338: [1]}),
        "spare sample": tiff(rgba, tags={338: [0]}),
        "white is zero": tiff(rgba[..., :1], tags={262: [0]}),
        "16 bits": tiff(deep[..., :3]),
        "16 bits with alpha": tiff(deep, ">", tags={338: [2]}),
        "16 bits of inks": tiff(deep, tags={262: [5]}),
    }


def bmps():
    return {form: encoded(form, "BMP") for form in ("RGB", "RGBA", "L", "P", "1")} | other_bmps(SIDE, SIDE)


def test_webp(tmp_path):
    check_like_pillow(tmp_path, webps() | turned("WEBP"), "WebP")


def test_tiff(tmp_path):
    check_like_pillow(tmp_path, tiffs() | turned("TIFF", compression="tiff_lzw"), "tif")


def test_bmp(tmp_path):
    check_like_pillow(tmp_path, bmps(), "bmp")


def test_the_contents_decide_the_format(tmp_path):
    check_like_pillow(tmp_path, {kind: encoded("RGB", kind) for kind in ("WEBP", "TIFF", "BMP", "PNG")}, "jpg")


def test_16_bits_of_grey_keep_their_high_byte(tmp_path):
    """Pillow would clip them to white."""
    grey = np.random.default_rng(0).integers(0, 65536, (SIDE, SIDE, 2), np.uint16)
    files = {"little": tiff(grey[..., :1]), "big": tiff(grey[..., :1], ">"), "tiles": tiff(grey[..., :1], tile=16)}
    files |= {"alpha": tiff(grey, tags={338: [2]}), "alpha in tiles": tiff(grey, tile=16, tags={338: [2]})}
    for name, pixels in decoded(tmp_path, files, "tiff").items():
        np.testing.assert_array_equal(pixels, np.broadcast_to(grey[..., :1] >> 8, pixels.shape), name)


def errors_of(folder, files, *flags):
    for name, data in (files | {"whole": encoded("RGB", "BMP")}).items():
        (folder / f"{name}.bmp").write_bytes(data)
    rows = keelrt("run", colours_model(folder), "--device", "cpu", "--images", folder, *flags, status=BAD_IMAGES).stdout
    return {row["file"].removesuffix(".bmp"): row["error"] for row in csv.DictReader(io.StringIO(rows))}


def test_bad_files_say_why(tmp_path):
    webp, rgb, runs = encoded("RGBA", "WEBP"), np.asarray(COLOUR), bmps()["runs of 8 bits"]
    jpeg = encoded("RGB", "TIFF", compression="jpeg")
    files = {
        "half a webp": (webp[: len(webp) // 2], "the WebP is truncated"),
        "half a tiff": (encoded("RGB", "TIFF")[:2000], "the TIFF cannot be decoded"),
        "lost jpeg": (jpeg[:400] + b"\xff\xd9" + jpeg[402:], "the TIFF cannot be decoded"),
        "half a bmp": (encoded("RGB", "BMP")[:2000], "the BMP is truncated"),
        "half the runs": (runs[:-100], "the BMP is truncated"),
        "vast tiff": (tiff(rgb, tags={256: [60000], 257: [60000]}), "too large: 60000x60000"),
        "vast bmp": (bmp((2**31 - 1, 2**31 - 1), 24, b""), "too large"),
        "thin bmp": (bmp((1, 10**8), 8, b"\0\1", 1, bytes(1024)), "a side may have 1000000"),
        "vast tiles": (tiff(rgb, tile=48, tags={322: [32768], 323: [32768]}), "far larger than its picture"),
        "floats": (tiff(rgb.astype(np.float32), tags={339: [3] * 3}), "floating-point"),
        "png within": (bmp((1, 1), 24, b"", packing=5), "compression 5"),
    }
    errors = errors_of(tmp_path, {name: data for name, (data, _) in files.items()})
    assert errors.pop("whole") == ""
    assert {name: error for name, error in errors.items() if files[name][1] not in error} == {}


@pytest.mark.parametrize("seeds", [webps, tiffs, bmps])
def test_damaged_files_each_get_a_row(tmp_path, seeds):
    chance, whole, files = random.Random(0), list(seeds().values()), {}
    for number in range(400):
        data = files[str(number)] = bytearray(chance.choice(whole))
        for _ in range(chance.randint(1, 4)):
            data[chance.choice([1, -1]) * chance.randrange(chance.choice([60, 200, len(data)]))] = chance.randrange(256)
    errors = errors_of(tmp_path, files, "--max-pixels", 100_000)
    assert len(errors) == 401 and sum(not error for error in errors.values()) > 1
