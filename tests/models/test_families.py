"""Decoders in the forms that onnxruntime-genai's builder writes for each family, over a prompt and several steps."""

import json
import re

import numpy as np
import onnx
import pytest
from checking import assert_close, load_oracle
from graphs import Graph, normal, value_info

import keelrt

VOCABULARY, WIDTH, HEADS, KV_HEADS, DEPTH, CAPACITY, WINDOW = 48, 64, 4, 2, 64, 16, 5
KINDS = ["key", "value", "conv", "recurrent"]
MICROSOFT = {"domain": "com.microsoft"}


def present_of(past):
    return past.replace("past", "present")


class Decoder(Graph):
    """Keeps the residual stream, and the names of the states."""

    def __init__(self, is_packed, evicts=True):
        super().__init__(opset=21)
        self.is_packed, self.evicts, self.states = is_packed, evicts, {}
        tokens = self.input("input_ids", ["batch", "new"], np.int64)
        mask = self.input("attention_mask", ["batch", "total"], np.int64)
        self.total = self.Gather(self.Shape(mask), 1)
        self.lengths = [
            self.Cast(self.Sub(self.ReduceSum(mask, [1], keepdims=0), [1]), to=6),
            self.Cast(self.total, to=6),
        ]
        if is_packed:
            table, scales = self.packed(VOCABULARY, WIDTH)
            table = self.Reshape(table, [VOCABULARY, WIDTH // 2])
            self.stream = self.GatherBlockQuantized(table, tokens, scales, bits=4, block_size=32, **MICROSOFT)
        else:
            self.stream = self.Gather(self.weights(VOCABULARY, WIDTH), tokens)
        self.normed = self.norm(self.stream, WIDTH)

    def packed(self, *shape):
        grid = (*shape[:-1], shape[-1] // 32)
        return self.random.integers(0, 256, (*grid, 16), np.uint8), self.weights(*grid, scale=0.2 * shape[-1] ** -0.5)

    def project(self, x, inputs, outputs):
        if not self.is_packed:
            return self.MatMul(x, self.weights(inputs, outputs, scale=inputs**-0.5))
        return self.MatMulNBits(x, *self.packed(outputs, inputs), K=inputs, N=outputs, block_size=32, **MICROSOFT)

    def norm(self, x, size):
        return self.SimplifiedLayerNormalization(x, self.weights(size, scale=0.1, mean=1), epsilon=1e-6, axis=-1)

    def norm_heads(self, x, heads):
        return self.Reshape(self.norm(self.Reshape(x, [0, -1, DEPTH]), DEPTH), [0, -1, heads * DEPTH])

    def add(self, y):
        scale = self.weights(WIDTH, scale=0.1, mean=1)
        self.normed, _, _, self.stream = self.SkipSimplifiedLayerNormalization(
            self.stream, y, scale, outputs=4, **MICROSOFT
        )
        self.nodes[-1].output[1:3] = ["", ""]

    def state(self, kind, shape):
        layer = sum(each.name.endswith(kind) for each in self.inputs)
        return self.input(f"past.{layer}.{kind}", ["batch", *shape])

    def tables(self, pairs, theta=1e4):
        angles = np.arange(32)[:, None] * theta ** -(np.arange(pairs) / pairs)
        return [np.float32(np.cos(angles)), np.float32(np.sin(angles))]

    def attend(self, qkv, extra=(), is_local=False, **attributes):
        evicts = is_local and self.evicts
        pasts = [self.state(kind, [KV_HEADS, "sliding" if evicts else "past", "kv_cache_dim"]) for kind in KINDS[:2]]
        attributes |= {"local_window_size": WINDOW, "sliding_window_cache": int(evicts)} if is_local else {}
        attributes |= {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": int(bool(extra)), **MICROSOFT}
        y, *presents = self.GroupQueryAttention(*qkv, *pasts, *self.lengths, *extra, outputs=3, **attributes)
        self.states |= zip(pasts, presents, strict=True)
        return y

    def packed_qkv(self):
        return [self.project(self.normed, WIDTH, (HEADS + 2 * KV_HEADS) * DEPTH), "", ""]

    def normed_qkv(self):
        q, k, v = self.Split(self.packed_qkv()[0], np.array([HEADS, KV_HEADS, KV_HEADS]) * DEPTH, axis=-1, outputs=3)
        return [self.norm_heads(q, HEADS), self.norm_heads(k, KV_HEADS), v]

    def merge_heads(self, y):
        return self.project(y, HEADS * DEPTH, WIDTH)

    def mlp(self, activate=None):
        gate, up = (self.project(self.normed, WIDTH, 96) for _ in range(2))
        return self.project(self.Mul(activate(gate) if activate else self.Mul(gate, self.Sigmoid(gate)), up), 96, WIDTH)

    def experts(self, **attributes):
        scores, parameters = self.Reshape(self.project(self.normed, WIDTH, 6), [-1, 6]), []
        for shape in [(6, 64, WIDTH), (6, WIDTH, 32)]:
            weights, scales = self.packed(*shape)
            parameters += [weights.reshape(*shape[:2], -1), scales] if self.is_packed else [self.weights(*shape) / 8]
            parameters.append(self.weights(*shape[:2], scale=0.1))
        attributes |= {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "normalize_routing_weights": 1}
        attributes |= {"block_size": 32, **MICROSOFT} if self.is_packed else MICROSOFT
        return (self.QMoE if self.is_packed else self.MoE)(self.normed, scores, *parameters, **attributes)

    def finish(self):
        outputs = {"logits": self.project(self.normed, WIDTH, VOCABULARY)}
        outputs |= {present_of(past): value for past, value in self.states.items()}
        self.nodes += [onnx.helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        model = self.model(*outputs)
        for output in model.graph.output:
            output.CopyFrom(value_info(output.name, None))
        return model


def llama(g):
    g.add(g.merge_heads(g.attend(g.packed_qkv(), g.tables(DEPTH // 2))))
    g.add(g.mlp())


def qwen3(g):
    g.add(g.merge_heads(g.attend(g.normed_qkv(), g.tables(DEPTH // 2))))
    g.add(g.mlp())


def gemma3(g):
    for is_local, theta in [(True, 1e4), (False, 1e6)]:
        y = g.attend(g.normed_qkv(), g.tables(DEPTH // 2, theta), is_local, scale=0.0625)
        g.add(g.norm(g.merge_heads(y), WIDTH))
        g.add(g.norm(g.mlp(lambda x: g.Gelu(x, approximate="tanh")), WIDTH))


def phi4(g):
    """Part of each head is rotated, by other tables once the sequence is long."""
    branches = {}
    for name, theta in [("then_branch", 1e5), ("else_branch", 1e4)]:
        inner = Graph(21)
        inner.numbers = g.numbers
        branches[name] = inner.model(*map(inner.Identity, g.tables(DEPTH * 3 // 8, theta))).graph
    g.add(g.merge_heads(g.attend(g.packed_qkv(), g.If(g.Greater(g.total, 9), outputs=2, **branches))))
    g.add(g.mlp())


def gpt_oss(g):
    for is_local in (True, False):
        g.add(g.merge_heads(g.attend(g.packed_qkv(), [*g.tables(DEPTH // 2), "", "", g.weights(HEADS)], is_local)))
        g.add(g.experts(activation_alpha=1.702, activation_beta=1.0, swiglu_limit=1.5))


def recurrent_layer(g, is_fused):
    convolved, recurrent = g.state("conv", [128, 3]), g.state("recurrent", [4, 16, 16])
    x = g.Transpose(g.project(g.normed, WIDTH, 128), perm=[0, 2, 1])
    taps = [g.weights(128, 1, 4), g.weights(128)]
    x, g.states[convolved] = g.CausalConvWithState(x, *taps, convolved, outputs=2, activation="silu", **MICROSOFT)
    qkv = g.Split(g.Transpose(x, perm=[0, 2, 1]), [32, 32, 64], axis=-1, outputs=3)
    q, k, v = (g.Reshape(each, [0, 0, -1, 16]) for each in qkv)
    decay, rate = (g.MatMul(g.normed, g.weights(WIDTH, 4) / 8) for _ in range(2))
    if is_fused:
        gates = {"gate_activation": "qwen", "beta_activation": "sigmoid", "qk_l2_norm": 1, **MICROSOFT}
        y, state = g.GatedDeltaNet(q, k, v, "", decay, rate, recurrent, g.weights(4), g.weights(4), outputs=2, **gates)
        y = g.Reshape(y, [0, 0, 64])
    else:
        q, k = (g.Reshape(g.LpNormalization(each), [0, 0, 32]) for each in (q, k))
        gates = g.LinearAttentionGate(decay, g.weights(4), -np.exp(g.weights(4)), rate, outputs=2, **MICROSOFT)
        counts = {"q_num_heads": 2, "kv_num_heads": 4, "scale": 1.0, **MICROSOFT}
        y, state = g.LinearAttention(g.Mul(q, 0.25), k, qkv[2], recurrent, *gates, outputs=2, **counts)
    g.states[recurrent] = state
    return g.project(g.GatedRMSNorm(y, g.weights(16), g.project(g.normed, WIDTH, 64), **MICROSOFT), 64, WIDTH)


def qwen35(g, is_fused=False):
    g.add(recurrent_layer(g, is_fused))
    g.add(g.GatedAdd(g.experts(), g.mlp(), g.Sigmoid(g.project(g.normed, WIDTH, 1)), **MICROSOFT))
    qkv, positions = g.normed_qkv(), g.input("position_ids", [3, "batch", "new"], np.int64)
    sections = {"rotary_embedding_dim": 16, "mrope_section": [3, 3, 2], "mrope_layout": 1, **MICROSOFT}
    for i, heads in enumerate([HEADS, KV_HEADS]):
        qkv[i] = g.MRotaryEmbedding(qkv[i], positions, *g.tables(8), num_heads=heads, **sections)
    g.add(g.merge_heads(g.Mul(g.attend(qkv), g.Sigmoid(g.project(g.normed, WIDTH, HEADS * DEPTH)))))


def qwen35_with_gated_delta_net(g):
    qwen35(g, is_fused=True)


def empty_states(g, batch, rows):
    sizes = {"batch": batch, "past": rows, "sliding": WINDOW + 3, "kv_cache_dim": DEPTH}
    shapes = {each.name: each.type.tensor_type.shape.dim for each in g.inputs if each.name in g.states}
    return {
        name: np.zeros([sizes.get(d.dim_param, d.dim_value) for d in dims], np.float32) for name, dims in shapes.items()
    }


def feed_of(g, tokens, mask):
    feed = {"input_ids": tokens, "attention_mask": mask}
    if any(each.name == "position_ids" for each in g.inputs):
        feed["position_ids"] = np.stack([mask.cumsum(1)[:, -tokens.shape[1] :] - 1] * 3)
    return feed


def feeds_of(g, lengths):
    """A prompt that is padded on the right, and then single tokens."""
    mask, new = np.int64(np.arange(max(lengths)) < np.array(lengths)[:, None]), max(lengths)
    random = np.random.default_rng(0)
    for _ in range(5):
        yield feed_of(g, random.integers(0, VOCABULARY, (len(lengths), new)), mask)
        mask, new = np.pad(mask, [(0, 0), (0, 1)], constant_values=1), 1


@pytest.mark.parametrize("is_packed", [False, True], ids=["float", "4 bits"])
@pytest.mark.parametrize("family", [llama, qwen3, gemma3, phi4, gpt_oss, qwen35, qwen35_with_gated_delta_net])
def test_steps_with_separate_and_shared_states(device, family, is_packed):
    family(g := Decoder(is_packed))
    # ONNX Runtime refuses padded prompts for a cache that evicts.
    family(plain := Decoder(is_packed, evicts=False))
    model = g.finish()
    session, oracle = device.load(model), load_oracle(plain.finish())
    for lengths in ([7], [7, 3, 5]):
        theirs, ours = (empty_states(each, len(lengths), 0) for each in (plain, g))
        shared = {
            name: keelrt.OrtValue.ortvalue_from_numpy(zeros, device.device)
            for name, zeros in empty_states(g, len(lengths), CAPACITY).items()
        }
        for step, feed in enumerate(feeds_of(g, lengths)):
            wanted, *presents = oracle.run(None, feed | theirs)
            theirs = dict(zip(g.states, presents, strict=True))
            separate, *presents = session.run(None, feed | ours)
            ours = dict(zip(g.states, presents, strict=True))

            binding = session.io_binding()
            binding.bind_output("logits")
            for name, value in feed.items():
                binding.bind_cpu_input(name, value)
            for past in g.states:
                binding.bind_ortvalue_input(past, shared[past])
                binding.bind_ortvalue_output(present_of(past), shared[past])
            session.run_with_iobinding(binding)

            is_real = feed["attention_mask"][:, -wanted.shape[1] :] == 1
            for got in (separate, binding.get_outputs()[0].numpy()):
                assert_close(got[is_real], wanted[is_real], what=f"step {step} after {lengths}")


@pytest.mark.parametrize("family", [gemma3, phi4, qwen35])
@pytest.mark.parametrize("max_length", [WINDOW - 1, 14], ids=["shorter than the window", "longer"])
def test_the_generator_runs_their_folders(device, family, max_length, tmp_path):
    family(g := Decoder(False))
    family(plain := Decoder(False, evicts=False))
    onnx.save(g.finish(), tmp_path / "model.onnx")
    decoder = {"num_hidden_layers": 2, "head_size": DEPTH, "sliding_window": {"window_size": WINDOW}}
    for side, state in [("inputs", "past"), ("outputs", "present")]:
        decoder[side] = {f"{state}_{kind}_names": f"{state}.%d.{kind}" for kind in KINDS}
    model = {"vocab_size": VOCABULARY, "context_length": max_length, "decoder": decoder}
    (tmp_path / "genai_config.json").write_text(
        json.dumps({"model": model, "search": {"past_present_share_buffer": True}})
    )

    oracle, states, tokens, new = load_oracle(plain.finish()), empty_states(plain, 1, 0), [7, 30], 2
    while len(tokens) < max_length:
        feed = feed_of(plain, np.array([tokens[-new:]]), np.ones((1, len(tokens)), np.int64))
        logits, *presents = oracle.run(None, feed | states)
        states, tokens, new = dict(zip(states, presents, strict=True)), [*tokens, logits[0, -1].argmax()], 1
    generator = keelrt.Generator(tmp_path, device.options())
    assert list(generator.generate(tokens[:2], max_new_tokens=max_length - 2)) == tokens[2:]


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_recurrent_layer_never_waits_for_the_host(dump, is_fused):
    g = Decoder(False)
    g.add(recurrent_layer(g, is_fused))
    assert not re.search(r"^ +(if|loop|read) ", dump(g.finish(), "plan", "cuda", "fp32"), re.MULTILINE)


@pytest.mark.parametrize("tokens", [(2, 3), (6,)], ids=["two axes", "one axis"])
@pytest.mark.parametrize(
    ("rule", "gate", "by_element", "is_packed"),
    [
        ("linear", "none", False, False),
        ("gated", "none", True, True),
        ("delta", "none", False, False),
        ("gated_delta", "softplus", False, True),
        ("gated_delta", "kda", True, False),
    ],
)
def test_gated_delta_net(device, tokens, rule, gate, by_element, is_packed):
    g = Graph(21)
    feed = {"q": normal(*tokens, 2 * 2 * 8 + 4 * 5)} if is_packed else {"q": normal(*tokens, 2, 8)}
    feed |= {} if is_packed else {"k": normal(*tokens, 2, 8, seed=1), "v": normal(*tokens, 4, 5)}
    elements = [8] if by_element else []
    feed |= {"decay": -np.abs(normal(*tokens, 4, *elements))} if "gated" in rule else {}
    feed |= {"beta": np.abs(normal(*tokens, 4, seed=2)) / 3} if "delta" in rule else {}
    feed["state"] = normal(2, 4, 5, 8)
    for name, value in feed.items():
        g.input(name, ["tokens", *value.shape[1:]] if name != "state" else value.shape)
    inputs = [name if name in feed else "" for name in ("q", "k", "v", "", "decay", "beta", "state")]
    inputs += [normal(4), normal(4, *elements, seed=3)] if gate != "none" else []
    outputs = g.GatedDeltaNet(*inputs, outputs=2, update_rule=rule, gate_activation=gate, qk_l2_norm=1, **MICROSOFT)
    device.check(g.model(*outputs), [feed])


@pytest.mark.parametrize("rule", ["gated_delta", "gated", "delta", "linear"])
@pytest.mark.parametrize("query_heads", [2, 4])
def test_prompts(device, rule, query_heads):
    """The keys are nearly alike, and a few decays wipe the state."""
    g = Graph(21)
    widths = {"q": query_heads * 8, "k": 16, "v": 10, "decay": 2, "rate": 2}
    inputs = [g.input(name, ["batch", "tokens", width]) for name, width in widths.items()]
    inputs.insert(3, g.input("state", ["batch", 2, 8, 5]))
    counts = {"q_num_heads": query_heads, "kv_num_heads": 2, "update_rule": rule, **MICROSOFT}
    feeds = []
    for batch, tokens in [(2, 75), (1, 1), (1, 32), (3, 2)]:
        feed = {name: normal(batch, tokens, width, seed=len(name)) for name, width in widths.items()}
        feed["k"] = (1 + feed["k"] / 20) / np.float32(np.sqrt(8.5))
        feed["decay"] = np.where(
            feed["decay"] > 2, -np.inf, np.where(feed["decay"] < -2, -1e5, -(feed["decay"] ** 2) / 50)
        )
        feeds.append(feed | {"rate": 1 - np.abs(feed["rate"]) / 10, "state": normal(batch, 2, 8, 5)})
    device.check(g.model(*g.LinearAttention(*inputs, outputs=2, **counts)), feeds)
