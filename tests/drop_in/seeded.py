"""Exports seeded networks in the forms of published ones that cannot be downloaded.

seeded.py NAME FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from uses import photograph


def conv(inputs, outputs, stride=1, dilation=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.BatchNorm2d(outputs), nn.ReLU())


def resized(x, like):
    return F.interpolate(x, like.shape[2:], mode="bilinear")


def halved(x):
    return F.max_pool2d(x, 2, ceil_mode=True)


class SmallU(nn.Module):
    """A stage of U2-Net. The deepest stages dilate where the others pool."""

    def __init__(self, depth, inputs, middle, outputs, dilates=False):
        super().__init__()
        rates = [2**level for level in range(depth)] if dilates else [1] * (depth - 1) + [2]
        self.dilates, self.entry = dilates, conv(inputs, outputs)
        self.down = nn.ModuleList(conv(middle if i else outputs, middle, 1, rate) for i, rate in enumerate(rates))
        self.up = nn.ModuleList(conv(2 * middle, middle if i else outputs, 1, rates[i]) for i in range(depth - 1))

    def forward(self, x):
        x = entry = self.entry(x)
        skips = []
        for level, layer in enumerate(self.down):
            x = layer(halved(x) if 0 < level < len(self.up) and not self.dilates else x)
            skips.append(x)
        for layer, skip in zip(self.up[::-1], skips[-2::-1], strict=True):
            x = layer(torch.cat([x if x.shape == skip.shape else resized(x, skip), skip], 1))
        return x + entry


class U2Net(nn.Module):
    def __init__(self):
        super().__init__()
        down = [
            (7, 3, 32, 64),
            (6, 64, 32, 128),
            (5, 128, 64, 256),
            (4, 256, 128, 512),
            *[(4, 512, 256, 512, True)] * 2,
        ]
        up = [(4, 1024, 256, 512, True), (4, 1024, 128, 256), (5, 512, 64, 128), (6, 256, 32, 64), (7, 128, 16, 64)]
        self.down, self.up = (nn.ModuleList(SmallU(*sizes) for sizes in stages) for stages in (down, up))
        self.sides = nn.ModuleList(nn.Conv2d(sizes[3], 1, 3, padding=1) for sizes in [down[-1], *up])
        self.fuse = nn.Conv2d(6, 1, 1)

    def forward(self, image):
        skips = []
        for stage in self.down:
            skips.append(stage(halved(skips[-1]) if skips else image))
        levels = [skips.pop()]
        for stage, skip in zip(self.up, reversed(skips), strict=True):
            levels.append(stage(torch.cat([resized(levels[-1], skip), skip], 1)))
        sides = [resized(side(level), image) for side, level in zip(self.sides, levels, strict=True)]
        return tuple(each.sigmoid() for each in [self.fuse(torch.cat(sides, 1)), *sides])


class Residual(nn.Module):
    def __init__(self, body, inputs, outputs, stride):
        super().__init__()
        self.body = body
        projection = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
        self.shortcut = projection if stride > 1 or inputs != outputs else nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


def stage(block, count, inputs, outputs, stride=2):
    return nn.Sequential(block(inputs, outputs, stride), *(block(outputs, outputs, 1) for _ in range(count - 1)))


class Scrfd(nn.Module):
    """Scores, boxes and five key points for two anchors, at strides of 8, 16 and 32."""

    def __init__(self):
        super().__init__()

        def block(inputs, outputs, stride):
            body = nn.Sequential(conv(inputs, outputs, stride), conv(outputs, outputs)[:2])
            return nn.Sequential(Residual(body, inputs, outputs, stride), nn.ReLU())

        self.stem = nn.Sequential(
            conv(3, 28, 2), conv(28, 28), conv(28, 56), nn.MaxPool2d(2), stage(block, 3, 56, 56, 1)
        )
        self.stages = nn.ModuleList(stage(block, *sizes) for sizes in [(4, 56, 88), (2, 88, 88), (3, 88, 224)])
        self.lateral = nn.ModuleList(nn.Conv2d(width, 56, 1) for width in (88, 88, 224))
        self.towers = nn.ModuleList(nn.Sequential(conv(56, 80), conv(80, 80), conv(80, 80)) for _ in range(3))
        self.heads = nn.ModuleList(nn.Conv2d(80, 2 * width, 3, padding=1) for width in (1, 4, 10))
        # Few anchors pass the threshold, and their boxes and points have a face's layout.
        face = torch.tensor([-1.0, -1, 1, -1, 0, 0, -1, 1, 1, 1])
        for head, bias in zip(self.heads, (torch.tensor([-1.0]), torch.full([4], 4.0), 2 * face), strict=True):
            head.bias.data = bias.repeat(2)

    def forward(self, x):
        x, levels = self.stem(x), []
        for layers, lateral in zip(self.stages, self.lateral, strict=True):
            x = layers(x)
            levels.append(lateral(x))
        for index in (1, 0):
            levels[index] = levels[index] + F.interpolate(levels[index + 1], levels[index].shape[2:])
        levels = [tower(level) for tower, level in zip(self.towers, levels, strict=True)]
        rows = [head(x).permute(2, 3, 0, 1).reshape(-1, head.out_channels // 2) for head in self.heads for x in levels]
        return *(scores.sigmoid() for scores in rows[:3]), *rows[3:]


def arcface():
    def block(inputs, outputs, stride):
        first, second = conv(inputs, outputs)[:2], conv(outputs, outputs, stride)[:2]
        return Residual(
            nn.Sequential(nn.BatchNorm2d(inputs), first, nn.PReLU(outputs), second), inputs, outputs, stride
        )

    stages = (stage(block, *sizes) for sizes in [(3, 64, 64), (4, 64, 128), (14, 128, 256), (3, 256, 512)])
    head = nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 49, 512)
    return nn.Sequential(conv(3, 64)[:2], nn.PReLU(64), *stages, *head)


def export(make, side, spread, path, dynamic_axes):
    torch.manual_seed(0)
    pixels = torch.from_numpy(np.array(photograph().resize((side, side)))).permute(2, 0, 1)[None]
    network, images = make(), (pixels - 127.5) / spread
    with torch.no_grad():
        # The norms take the statistics of this batch, which keeps the values of every layer in range.
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        network(images)
    options = {"input_names": ["image"], "dynamic_axes": {"image": dynamic_axes}, "opset_version": 11}
    torch.onnx.export(network.eval(), (images,), path, dynamo=False, **options)


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    if name == "u2net":
        export(U2Net, 320, 58, folder / "u2net.onnx", {})
    else:
        export(Scrfd, 640, 128, folder / "detection.onnx", {2: "height", 3: "width"})
        export(arcface, 112, 128, folder / "recognition.onnx", {0: "batch"})
