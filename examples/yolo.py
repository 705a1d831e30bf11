"""Finds objects in a photograph, with a YOLOv8 or YOLO11 detector that Ultralytics exported.

python examples/yolo.py MODEL PHOTO
"""

import argparse
import ast
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import keelrt

parser = argparse.ArgumentParser(description="Finds objects in a photograph.")
parser.add_argument("model", type=Path)
parser.add_argument("photo", type=Path)
parser.add_argument("--confidence", type=float, default=0.25, help="the least score of a box")
parser.add_argument("--iou", type=float, default=0.7, help="the overlap past which two boxes are one object")
given = parser.parse_args()

session = keelrt.InferenceSession(given.model)
metadata = session.get_modelmeta().custom_metadata_map
if "names" not in metadata or "imgsz" not in metadata:
    parser.error(f"{given.model} lacks the class names and the image size that Ultralytics exports")
names, (height, width) = ast.literal_eval(metadata["names"]), ast.literal_eval(metadata["imgsz"])

# The model was trained on letterboxed images: scaled to fit, and centred on grey.
photo = ImageOps.exif_transpose(Image.open(given.photo)).convert("RGB")
scale = min(width / photo.width, height / photo.height)
scaled = photo.resize((round(photo.width * scale), round(photo.height * scale)), Image.Resampling.BILINEAR)
left, top = (width - scaled.width) // 2, (height - scaled.height) // 2
canvas = Image.new("RGB", (width, height), (114, 114, 114))
canvas.paste(scaled, (left, top))
pixels = np.asarray(canvas, np.float32).transpose(2, 0, 1)[None] / 255

# Each candidate has its centre, its size, and a score for each class.
candidates = session.run(None, {session.get_inputs()[0].name: pixels})[0][0].T
if candidates.shape[1] != 4 + len(names):
    parser.error(f"{given.model} is not a plain detector; export one without nms or end2end")
candidates = candidates[candidates[:, 4:].max(axis=1) > given.confidence]
centres, sizes, scores = candidates[:, :2] - (left, top), candidates[:, 2:4], candidates[:, 4:]
boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]) / scale
classes, areas = scores.argmax(axis=1), sizes.prod(axis=1) / scale**2

# Non-maximum suppression keeps the best box, drops those of its class that overlap it, and repeats.
order = np.argsort(-scores.max(axis=1), kind="stable")
if not order.size:
    print(f"No object scores above {given.confidence}.")
while order.size:
    best, rest = order[0], order[1:]
    corners = boxes[best].clip(0, photo.size * 2).round().astype(int)
    print(f"{names[classes[best]]}  {scores[best].max():.2f} ", *corners)
    sides = np.minimum(boxes[best, 2:], boxes[rest, 2:]) - np.maximum(boxes[best, :2], boxes[rest, :2])
    shared = sides.clip(0).prod(axis=1)
    is_same = (classes[rest] == classes[best]) & (shared > given.iou * (areas[best] + areas[rest] - shared))
    order = rest[~is_same]
