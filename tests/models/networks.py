"""Small networks of the four kinds that KeelRT is built for, and inputs for them."""

import math

import numpy as np
import onnx
from graphs import Graph, codes, normal


def conv(g, x, channels, out, size=3, group=1, bias=True, **attributes):
    weights = g.weights(out, channels // group, size, size, scale=math.sqrt(1.5 * group / channels) / size)
    attributes.setdefault("pads", [size // 2 * attributes.get("dilations", [1])[0]] * 4)
    return g.Conv(x, weights, *([g.weights(out, scale=0.2)] if bias else []), group=group, **attributes)


def batch_norm(g, x, channels):
    scale, variance = (g.weights(channels, scale=0.1, mean=1) for _ in range(2))
    return g.BatchNormalization(x, scale, g.weights(channels, scale=0.2), g.weights(channels, scale=0.2), variance)


def linear(g, x, width, out):
    return g.Add(g.weights(out, scale=0.2), g.MatMul(x, g.weights(width, out, scale=width**-0.5)))


def classifier(shape=("batch", 3, "height", "width")):
    """A ResNet stem and block, then a MobileNet block with squeeze and excitation."""
    g = Graph()
    x = g.Relu(batch_norm(g, conv(g, g.input("image", shape), 3, 32, 7, bias=False, strides=[2, 2]), 32))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    branch = batch_norm(g, conv(g, g.Relu(conv(g, x, 32, 64, strides=[2, 2])), 64, 64), 64)
    x = g.Relu(g.Add(branch, conv(g, x, 32, 64, 1, strides=[2, 2])))
    wide = g.Clip(conv(g, x, 64, 96, 1), 0.0, 6.0)
    wide = g.HardSwish(batch_norm(g, conv(g, wide, 96, 96, group=96), 96))
    gate = g.HardSigmoid(conv(g, g.Relu(conv(g, g.GlobalAveragePool(wide), 96, 6, 1)), 6, 96, 1))
    x = g.Add(x, conv(g, g.Mul(wide, gate), 96, 64, 1))
    logits = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weights(10, 64, scale=0.125), g.weights(10), transB=1)
    return g.model(logits, g.Softmax(logits), x)


def segmenter():
    """A U-Net with odd channel counts, and grouped, dilated and transposed convolutions. Sizes are multiples of 4."""
    g = Graph()
    top = g.LeakyRelu(conv(g, g.input("image", ("batch", 3, "height", "width")), 3, 10), alpha=0.1)
    middle = conv(g, g.AveragePool(top, kernel_shape=[2, 2], strides=[2, 2]), 10, 24, group=2)
    middle = g.Mul(middle, g.Sigmoid(middle))
    low = conv(g, g.MaxPool(middle, kernel_shape=[2, 2], strides=[2, 2]), 24, 32, dilations=[2, 2])
    low = g.PRelu(
        g.InstanceNormalization(low, g.weights(32, mean=1, scale=0.1), g.weights(32), epsilon=0.01),
        g.weights(32, 1, 1, scale=0.2),
    )
    up = g.ConvTranspose(low, g.weights(32, 12, 4, 4, scale=0.1), g.weights(12), strides=[2, 2], pads=[1, 1, 1, 1])
    x = g.Relu(conv(g, g.Concat(up, middle, axis=1), 36, 16))
    size = g.Concat(g.Slice(g.Shape(x), [0], [2]), g.Slice(g.Shape(top), [2], [4]), axis=0)
    smooth = g.Resize(x, "", "", size, mode="linear")
    blocky = g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    return g.model(conv(g, g.Concat(smooth, blocky, top, axis=1), 42, 5, 1))


def modulated_generator():
    """As in StyleGAN2: each image has weights of its own, made at run time and applied as groups."""
    g = Graph()
    x, style = g.input("x", (2, 8, 6, 6)), g.input("style", (2, 8))
    for upsample in (False, True):
        weights = g.Mul(g.weights(1, 8, 8, 3, 3), g.Reshape(linear(g, style, 8, 8), [2, 1, 8, 1, 1]))
        weights = g.Div(weights, g.Sqrt(g.Add(g.ReduceSum(g.Pow(weights, 2.0), [2, 3, 4]), 1e-8)))
        x = g.Reshape(x, [1, 16, 6, 6])
        if upsample:
            weights = g.Reshape(g.Transpose(weights, perm=[0, 2, 1, 3, 4]), [16, 8, 3, 3])
            x = g.Reshape(g.ConvTranspose(x, weights, group=2, strides=[2, 2]), [16, 1, 13, 13])
            x = g.Reshape(g.Conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), g.weights(1, 1, 4, 4, scale=0.25)), [2, 8, 12, 12])
        else:
            x = g.Reshape(g.Conv(x, g.Reshape(weights, [16, 8, 3, 3]), group=2, pads=[1, 1, 1, 1]), [2, 8, 6, 6])
        x = g.Mul(g.LeakyRelu(g.Add(x, g.weights(1, 8, 1, 1)), alpha=0.2), math.sqrt(2))
    return g.model(x)


def quantised():
    """In QDQ form: a convolution, a depthwise one, a max pool and a product; then a product with 4-bit weights."""
    g = Graph(19)

    def rounded(x):
        return g.DequantizeLinear(g.QuantizeLinear(x, 0.05, np.uint8(128)), 0.05, np.uint8(128))

    def weights(*shape):
        return g.DequantizeLinear(codes(np.int8, *shape), 0.002, np.int8(0))

    x = rounded(g.Conv(rounded(g.input("image", ("batch", 3, "height", "width"))), weights(32, 3, 3, 3)))
    x = rounded(g.Conv(x, weights(32, 1, 3, 3), group=32, pads=[1, 1, 1, 1]))
    x = g.MatMul(g.Transpose(rounded(g.MaxPool(x, kernel_shape=[2, 2])), perm=[0, 2, 3, 1]), weights(32, 32))
    narrow = codes(np.uint8, 8, 1, 16), g.weights(8)
    return g.model(g.MatMulNBits(x, *narrow, K=32, N=8, block_size=32, domain="com.microsoft"))


def images(*shapes):
    return [{"image": normal(batch, 3, height, width)} for batch, height, width in shapes]


def spelled_gelu(g, x, root=2**0.5, one=1.0, half=0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, root)), one)), half)


def spelled_tanh_gelu(g, x, cubic=0.044715, power=3.0):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, power), cubic)), math.sqrt(2 / math.pi))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


def spelled_norm(g, x, mean_axis=-1, variance_axis=-1, power=2.0, epsilon=1e-5):
    centred = g.Sub(x, g.ReduceMean(x, axes=[mean_axis]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, power), axes=[variance_axis]), epsilon)))


# How attention, LayerNorm and GELU are written: by PyTorch's exporter from plain modules, by the same from
# scaled_dot_product_attention, or with every operator of opset 20.
SPELLINGS = {"eager": 14, "sdpa": 17, "operators": 20}
WIDTH, HEADS, LAYERS, VOCABULARY = 128, 4, 2, 100


class Encoder:
    """BERT in small."""

    def __init__(self, spelling):
        self.spelling = spelling
        self.g = Graph(SPELLINGS[spelling])

    def size(self, x, axis):
        return self.g.Unsqueeze(self.g.Gather(self.g.Shape(x), axis), [0])

    def reshaped(self, x, *tail):
        return self.g.Reshape(x, self.g.Concat(self.size(x, 0), self.size(x, 1), tail, axis=0))

    def norm(self, x):
        g = self.g
        scale, shift = g.weights(WIDTH, mean=1, scale=0.1), g.weights(WIDTH, scale=0.1)
        if self.spelling == "eager":
            return g.Add(g.Mul(spelled_norm(g, x), scale), shift)
        return g.LayerNormalization(x, scale, shift)

    def bias(self, mask):
        g = self.g
        mask = g.Unsqueeze(mask, [1, 2])
        lowest = np.finfo(np.float32).min
        if self.spelling == "eager":
            return g.Mul(g.Sub(1.0, g.Cast(mask, to=onnx.TensorProto.FLOAT)), lowest)
        shape = g.Concat(self.size(mask, 0), [1], self.size(mask, 3), self.size(mask, 3), axis=0)
        shape = g.Where(
            g.Equal(shape, -1), g.ConstantOfShape([4], value=onnx.numpy_helper.from_array(np.array([1]))), shape
        )
        inverted = g.Sub(1.0, g.Cast(g.Expand(mask, shape), to=onnx.TensorProto.FLOAT))
        return g.Where(g.Cast(inverted, to=onnx.TensorProto.BOOL), lowest, inverted)

    def attention(self, x, bias):
        g, depth = self.g, WIDTH // HEADS
        q, k, v = (linear(g, x, WIDTH, WIDTH) for _ in range(3))
        q, v = (g.Transpose(self.reshaped(each, HEADS, depth), perm=[0, 2, 1, 3]) for each in (q, v))
        k = g.Transpose(self.reshaped(k, HEADS, depth), perm=[0, 2, 3, 1])
        if self.spelling == "eager":
            scores = g.Div(g.MatMul(q, k), math.sqrt(depth))
        else:
            root = g.Sqrt(g.Div(1.0, g.Sqrt(g.Cast(g.Slice(g.Shape(q), [-1], [2**63 - 1]), to=onnx.TensorProto.FLOAT))))
            scores = g.MatMul(g.Mul(q, root), g.Mul(k, root))
        heads = g.MatMul(g.Softmax(g.Add(scores, bias), axis=-1), v)
        return self.reshaped(g.Transpose(heads, perm=[0, 2, 1, 3]), WIDTH)

    def model(self):
        g = self.g
        ids, mask = (g.input(name, ("batch", "sequence"), np.int64) for name in ("input_ids", "attention_mask"))
        positions = g.Slice(np.arange(512)[None], [0], self.size(ids, 1), [1])
        x = self.norm(g.Add(g.Gather(g.weights(VOCABULARY, WIDTH), ids), g.Gather(g.weights(512, WIDTH), positions)))
        bias = self.bias(mask)
        for _ in range(LAYERS):
            x = self.norm(g.Add(linear(g, self.attention(x, bias), WIDTH, WIDTH), x))
            wide = linear(g, x, WIDTH, 2 * WIDTH)
            wide = g.Gelu(wide) if self.spelling == "operators" else spelled_gelu(g, wide)
            x = self.norm(g.Add(linear(g, wide, 2 * WIDTH, WIDTH), x))
        return g.model(x, g.Tanh(g.Gemm(g.Gather(x, 0, axis=1), g.weights(WIDTH, WIDTH, scale=0.1), transB=1)))


def sentences(*shapes, vocabulary=VOCABULARY):
    """Each sentence after the first is shorter, and padded."""
    random = np.random.default_rng(0)
    return [
        {
            "input_ids": random.integers(vocabulary, size=(batch, length)),
            "attention_mask": (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype(np.int64),
        }
        for batch, length in shapes
    ]


def vision_transformer():
    """Patches, a class token and one pre-norm block with a fused q, k and v projection, as timm writes them."""
    g = Graph()
    image = g.input("image", ("batch", 3, 32, 32))
    x = g.Transpose(g.Reshape(conv(g, image, 3, 64, 8, strides=[8, 8], pads=[0] * 4), [0, 64, -1]), perm=[0, 2, 1])
    token = g.Expand(g.weights(1, 1, 64), g.Concat(g.Shape(image, end=1), [1, 1], axis=0))
    x = g.Add(g.Concat(token, x, axis=1), g.weights(1, 17, 64))
    qkv = linear(g, g.LayerNormalization(x, g.weights(64, mean=1, scale=0.1)), 64, 192)
    qkv = g.Transpose(g.Reshape(qkv, [0, 17, 3, 2, 32]), perm=[2, 0, 3, 1, 4])
    q, k, v = (g.Squeeze(part, [0]) for part in g.Split(qkv, [1, 1, 1], outputs=3))
    heads = g.MatMul(g.Softmax(g.MatMul(g.Mul(q, 32**-0.5), g.Transpose(k, perm=[0, 1, 3, 2]))), v)
    x = g.Add(x, linear(g, g.Reshape(g.Transpose(heads, perm=[0, 2, 1, 3]), [0, 17, 64]), 64, 64))
    x = g.Add(x, linear(g, spelled_tanh_gelu(g, linear(g, x, 64, 100)), 100, 64))
    return g.model(linear(g, g.Gather(x, 0, axis=1), 64, 7))


def detector_tail():
    """From YOLO's rows of (x, y, width, height, score for each class) to boxes, scores and classes, best first."""
    g = Graph()
    rows = g.input("rows", ("batch", "anchors", 7))
    centre, size, scores = g.Split(rows, [2, 2, 3], axis=2, outputs=3)
    boxes = g.Concat(g.Sub(centre, g.Mul(size, 0.5)), g.Add(centre, g.Mul(size, 0.5)), axis=2)
    scores = g.Transpose(scores, perm=[0, 2, 1])
    kept = g.NonMaxSuppression(boxes, scores, [40], [0.45], [0.5])
    best = g.GatherND(scores, kept)
    best, order = g.TopK(best, g.Min(g.Shape(best), [50]), outputs=2)
    kept = g.Gather(kept, order)
    return g.model(g.GatherND(boxes, g.Gather(kept, [0, 2], axis=1)), best, g.Gather(kept, 1, axis=1))


def detections(batch, anchors, above_threshold):
    random = np.random.default_rng(anchors)
    scores = np.linspace(0.0, 0.49, batch * anchors * 3)
    scores[:above_threshold] += 0.505
    boxes = np.concatenate(
        [random.integers(0, 100, (batch, anchors, 2)), random.integers(10, 40, (batch, anchors, 2))], 2
    )
    return {"rows": np.concatenate([boxes, random.permutation(scores).reshape(batch, anchors, 3)], 2, dtype=np.float32)}


def recurrence():
    """A Loop with an If inside. Both read values of the outer graph, and the loop ends early once `limit` is passed."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 17]>
        recurrence (float[batch, 16] x, int64 trips, int64 limit)
                => (float[batch, 16] last, float[steps, batch, 16] all)
        <bool yes = {1}, int64 zero = {0}, int64 two = {2}> {
            drive = Sigmoid(x)
            last, all = Loop(trips, yes, x) <body = step (int64 i, bool go, float[batch, 16] state)
                                                    => (bool again, float[batch, 16] next, float[batch, 16] seen) {
                parity = Mod(i, two)
                is_even = Equal(parity, zero)
                next = If(is_even) <
                    then_branch = mix () => (float[batch, 16] mixed) { m = MatMul(state, w)  mixed = Tanh(m) },
                    else_branch = push () => (float[batch, 16] pushed) { pushed = Add(state, drive) }>
                seen = Mul(next, x)
                again = Less(i, limit)
            }>
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(16, 16) / 4, "w"))
    return model


def steps(batch, trips, limit=1000):
    return {"x": normal(batch, 16), "trips": np.array(trips), "limit": np.array(limit)}
