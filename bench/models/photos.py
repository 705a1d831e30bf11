"""Makes JPEGs that cost as much to decode as photographs: objects with edges, texture at every scale, and grain."""

import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

WIDTH, HEIGHT, QUALITY = 500, 375, 90
SCENE_SIDE = 768
PER_SCENE = 250


def scene(random: np.random.Generator) -> Image.Image:
    objects = Image.new("RGB", (SCENE_SIDE, SCENE_SIDE), (120, 130, 120))
    draw = ImageDraw.Draw(objects)
    for radius in sorted(6 / random.uniform(0.0006, 1, 900) ** 0.5, reverse=True):
        x, y = random.uniform(0, SCENE_SIDE, 2)
        colour = random.uniform(50, 200) + random.normal(0, 22, 3)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(int(each) for each in colour))
    objects = objects.filter(ImageFilter.GaussianBlur(0.7))  # as a lens does
    # In photographs the amplitude falls as one over the frequency.
    frequency = np.hypot(np.fft.fftfreq(SCENE_SIDE)[:, None], np.fft.rfftfreq(SCENE_SIDE)) + 1 / SCENE_SIDE
    texture = np.fft.irfft2(np.exp(2j * np.pi * random.random(frequency.shape)) / frequency)
    texture = 8 * texture / texture.std() + random.normal(0, 1, texture.shape)
    return Image.fromarray((np.asarray(objects) + texture[..., None]).clip(0, 255).astype(np.uint8))


def _write_views(folder: Path, first: int, count: int) -> None:
    random = np.random.default_rng(first)
    whole = scene(random)
    for number in range(first, min(first + PER_SCENE, count)):
        left, top = int(random.integers(SCENE_SIDE - WIDTH)), int(random.integers(SCENE_SIDE - HEIGHT))
        whole.crop((left, top, left + WIDTH, top + HEIGHT)).save(folder / f"{number:06}.jpg", quality=QUALITY)


def make_photos(folder: Path, count: int) -> list[Path]:
    """Each is a different view of one of several scenes."""
    folder.mkdir(parents=True)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for future in [pool.submit(_write_views, folder, first, count) for first in range(0, count, PER_SCENE)]:
            future.result()
    return sorted(folder.iterdir())
