"""BeamSearch, WhisperBeamSearch and GreedySearch over small seeded decoders, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from checking import Setting, assert_close, load_oracle
from graphs import Graph, normal, value_info
from onnx import helper

import keelrt

VOCABULARY, HEADS, DEPTH, LAYERS = 24, 2, 32, 2
WIDTH = HEADS * DEPTH
END, PAD, START = 3, 0, 4
WHISPER_TOKENS = {
    "translate_token_id": 5,
    "transcribe_token_id": 6,
    "start_of_lm_token_id": 7,
    "no_timestamps_token_id": 8,
    "beginning_timestamp_token_id": 9,
}
MICROSOFT = {"domain": "com.microsoft"}
NUMBERS = itertools.count()


class Subgraph(Graph):
    """ONNX Runtime finds a search's inputs and outputs by their names, and its sizes in their declarations."""

    def __init__(self, vocabulary=VOCABULARY):
        super().__init__()
        self.numbers, self.outputs, self.vocabulary = NUMBERS, [], vocabulary

    def output(self, name, value, shape):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(value_info(name, shape))

    def project(self, x, seed, columns=WIDTH):
        return self.MatMul(x, normal(WIDTH, columns, seed=seed) / 8)

    def embed(self, tokens):
        return self.Gather(normal(self.vocabulary, WIDTH), tokens)

    def predict(self, x, padding=0):
        favour = np.zeros(self.vocabulary, np.float32)
        favour[[END, PAD]] = 1.5, -9
        logits = self.Mul(self.Add(self.project(self.Tanh(x), 99, self.vocabulary), favour), 2.0)
        self.output("logits", self.Pad(logits, [0] * 5 + [padding], 9.0), ["rows", "new", self.vocabulary + padding])

    def graph(self):
        return helper.make_graph(self.nodes, "inner", self.inputs, self.outputs, self.initializers)


def gpt_decoder(has_buffers=False, padding=0, operator="Attention"):
    g = Subgraph()
    tokens, positions = (g.input(name, ["rows", "new"], np.int32) for name in ("input_ids", "position_ids"))
    mask = g.input("attention_mask", ["rows", "total"], np.int32)
    pasts = [g.input(f"past_{layer}", [2, "rows", HEADS, "past", DEPTH]) for layer in range(LAYERS)]
    used = ["", g.input("past_sequence_length", [1], np.int32)] if has_buffers else []
    if operator != "Attention":
        used += [
            g.input("beam_width", [1], np.int32),
            g.input("cache_indirection", ["batch", "beams", "most"], np.int32),
        ]
    x, presents = g.Add(g.embed(tokens), g.Gather(normal(32, WIDTH), positions)), []
    for layer, past in enumerate(pasts):
        weights = [normal(WIDTH, 3 * WIDTH, seed=layer) / 8, normal(3 * WIDTH)]
        attributes = {"num_heads": HEADS, "unidirectional": 1, "past_present_share_buffer": int(has_buffers)}
        if operator != "Attention":
            del attributes["unidirectional"]
        y, present = getattr(g, operator)(x, *weights, mask, past, *used, outputs=2, **attributes, **MICROSOFT)
        x = g.Add(x, y)
        presents.append(present)
    g.predict(x, padding)
    for layer, present in enumerate(presents):
        g.output(f"present_{layer}", present, [2, "rows", HEADS, "total", DEPTH])
    return g.graph()


def cache_names(kind):
    return [f"{part}_{kind}_{layer}" for layer in range(LAYERS) for part in ("key", "value")]


def decode(g, tokens, mask, crossed, pasts=None, buffers=None, scores=None):
    """Gives the self-attention caches. `buffers` are the length in use, the beam width and the indirection.

    A list of `scores` receives the declaration of those of each cross-attention.
    """
    x, presents = g.embed(tokens), []
    for layer in range(LAYERS):
        qkv = [g.project(x, 10 * layer + i) for i in range(3)]
        past, cross = (pasts or [""] * 2 * LAYERS)[2 * layer : 2 * layer + 2], crossed[2 * layer : 2 * layer + 2]
        attributes = {"num_heads": HEADS, **MICROSOFT}
        if buffers:
            attributes["past_present_share_buffer"] = 1
            y, *present = g.DecoderMaskedMultiHeadAttention(*qkv, "", "", *past, *buffers, outputs=3, **attributes)
            z = g.DecoderMaskedMultiHeadAttention(g.Add(x, y), *cross, mask, "", "", "", *buffers, **attributes)
        else:
            y, *present = g.MultiHeadAttention(*qkv, "", "", "", *past, outputs=3, unidirectional=1, **attributes)
            count = 1 if scores is None else 4
            z, *rest = g.MultiHeadAttention(g.Add(x, y), *cross, "", mask, outputs=count, **attributes)
            if rest:
                g.nodes[-1].output[1:] = "", "", f"output_cross_qk_{layer}"
                scores.append(value_info(f"output_cross_qk_{layer}", ["rows", HEADS, 1, "source"]))
        x, presents = g.Add(g.Add(x, y), z), presents + present
    g.predict(x)
    return presents


def add_caches(g, kind, caches):
    for name, cache in zip(cache_names(kind), caches, strict=True):
        g.output(f"present_{name}", cache, ["rows", HEADS, f"{kind}_length", DEPTH])


def encoder(family, vocabulary, decodes=True):
    g, mask = Subgraph(vocabulary), ""
    if family == "t5":
        hidden = g.embed(g.input("encoder_input_ids", ["rows", "source"], np.int32))
        mask = g.input("encoder_attention_mask", ["rows", "source"], np.int32)
    else:
        hidden = g.Transpose(g.input("encoder_input_ids", ["rows", WIDTH, "source"]), perm=[0, 2, 1])
    crossed = [g.Reshape(g.project(hidden, 50 + i), [0, 0, HEADS, DEPTH]) for i in range(2 * LAYERS)]
    crossed = [g.Transpose(each, perm=[0, 2, 1, 3]) for each in crossed]
    if decodes:
        presents = decode(g, g.input("decoder_input_ids", ["rows", "new"], np.int32), mask, crossed)
        g.output("encoder_hidden_states", hidden, ["rows", "source", WIDTH])
        add_caches(g, "self", presents)
    add_caches(g, "cross", crossed)
    return g.graph()


def decoder(family, vocabulary, has_buffers, gives_scores=False):
    g = Subgraph(vocabulary)
    tokens = g.input("input_ids", ["rows", 1], np.int32)
    mask = g.input("encoder_attention_mask", ["rows", "source"], np.int32) if family == "t5" else ""
    pasts, crossed = (
        [g.input(f"past_{name}", ["rows", HEADS, f"past_{kind}", DEPTH]) for name in cache_names(kind)]
        for kind in ("self", "cross")
    )
    shapes = {"past_sequence_length": [1], "beam_width": [1], "cache_indirection": ["batch", "beams", "most"]}
    buffers = [g.input(name, shape, np.int32) for name, shape in shapes.items() if has_buffers]
    scores = [] if gives_scores else None
    add_caches(g, "self", decode(g, tokens, mask, crossed, pasts, buffers, scores))
    g.outputs += scores or []
    return g.graph()


BEAM_INPUTS = [
    *["input_ids", "max_length", "min_length", "num_beams", "num_return_sequences", "length_penalty"],
    *["repetition_penalty", "vocab_mask", "prefix_vocab_mask", "attention_mask", "decoder_input_ids"],
    *["logits_processor", "cross_qk_layer_head", "extra_decoding_ids", "temperature"],
]
GREEDY_INPUTS = [*BEAM_INPUTS[:3], *BEAM_INPUTS[6:10]]


def search(operator, feed, outputs=2, **attributes):
    """A model that takes the inputs of `feed`."""
    g = Graph()
    for name, value in feed.items():
        g.input(name, [f"{name}_{axis}" for axis in range(value.ndim)] if value.ndim > 1 else value.shape, value.dtype)
    order = GREEDY_INPUTS if operator == "GreedySearch" else BEAM_INPUTS
    inputs = [name if name in feed else "" for name in order[: max(map(order.index, feed)) + 1]]
    names = getattr(g, operator)(
        *inputs, outputs=outputs, eos_token_id=END, pad_token_id=PAD, **attributes, **MICROSOFT
    )
    model = g.model(*names)
    for output, dtype in zip(model.graph.output, [np.int32, *[np.float32] * 4], strict=False):
        output.CopyFrom(value_info(output.name, None, dtype))
    return model


def encoder_decoder(family, feed, has_buffers=False, decodes=True, vocabulary=VOCABULARY, **attributes):
    gives_scores = "decoder_output_cross_qk" in attributes
    graphs = {
        "encoder": encoder(family, vocabulary, decodes),
        "decoder": decoder(family, vocabulary, has_buffers, gives_scores),
    }
    attributes |= {"decoder_start_token_id": START, **graphs}
    if family == "t5":
        return search("BeamSearch", feed, model_type=1, **attributes)
    return search("WhisperBeamSearch", feed, model_type=2, **attributes)


def settings(**given):
    defaults = {"max_length": 14, "min_length": 0, "num_beams": 3, "num_return_sequences": 2}
    defaults |= {"length_penalty": 1.0, "repetition_penalty": 1.0}
    return {
        name: np.atleast_1d(value).astype(np.float32 if np.asarray(value).dtype.kind == "f" else np.int32)
        for name, value in (defaults | given).items()
    }


def prompts(batch, length, seed=0):
    """The second is padded on the left."""
    tokens = np.random.default_rng(seed).integers(5, VOCABULARY, (batch, length))
    tokens[1:2, : length // 2] = PAD
    return tokens


def variations(inputs):
    """Feeds that differ in every size and setting that a run gives. `inputs` makes the prompts of a batch."""
    return [
        settings(**inputs(3, 0)),
        settings(**inputs(1, 1), num_beams=1, num_return_sequences=1, max_length=9),
        settings(**inputs(2, 2), num_beams=4, num_return_sequences=4, min_length=8, repetition_penalty=1.6),
        settings(**inputs(2, 3), length_penalty=0.3, max_length=20, num_return_sequences=3),
        settings(**inputs(2, 4), length_penalty=2.0, max_length=7),
    ]


def text(batch, seed):
    return {"input_ids": prompts(batch, 5 - seed, seed)}


def audio(batch, seed):
    return {"input_ids": normal(batch, WIDTH, 4 + seed)}


def masks(batch, seed):
    random = np.random.default_rng(seed)
    shapes = {"vocab_mask": VOCABULARY, "prefix_vocab_mask": (batch, VOCABULARY)}
    return {name: random.random(shape) > 0.2 for name, shape in shapes.items()}


def masked_text(batch, seed):
    inputs = text(batch, seed) | masks(batch, seed)
    mask = inputs["input_ids"] != PAD
    mask[0, 0] = mask.shape[1] == 1
    return inputs | {"attention_mask": mask}


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        (text, {}),
        (masked_text, {"no_repeat_ngram_size": 2}),
        (text, {"no_repeat_ngram_size": 1, "init_decoder": gpt_decoder()}),
        (text, {"no_repeat_ngram_size": 3}),
    ],
    ids=["plain", "masks", "init_decoder", "trigrams"],
)
def test_gpt(device, inputs, attributes):
    feeds = variations(inputs)
    device.check(search("BeamSearch", feeds[0], decoder=gpt_decoder(), early_stopping=1, **attributes), feeds)


def test_a_decoder_that_cuts_its_mask_from_a_table(device):
    """As PyTorch exports GPT-2. Each layer broadcasts against a slice that would be too short past the table's end."""
    g = Subgraph()
    tokens = g.input("input_ids", ["rows", "new"], np.int32)
    for name in ("position_ids", "attention_mask"):
        g.input(name, ["rows", name], np.int32)
    x, presents = g.Unsqueeze(g.embed(tokens), [1]), []
    for layer in range(6):
        past = g.input(f"past_{layer}", [2, "rows", 1, "past", WIDTH])
        presents.append(g.Concat(past, g.Concat(*[g.Unsqueeze(g.project(x, i), [0]) for i in (1, 2)], axis=0), axis=3))
        keys, values = (g.Gather(presents[-1], i) for i in (0, 1))
        total, new = (g.Shape(each, start=2, end=3) for each in (keys, x))
        table = g.Slice(g.Slice(np.tri(10, dtype=bool), g.Sub(total, new), total, [0]), [0], total, [1])
        scores = g.Where(table, g.Div(g.MatMul(x, g.Transpose(keys, perm=[0, 1, 3, 2])), 8.0), -1e4)
        scores = g.Add(scores, g.Slice(g.Cast(g.Unsqueeze("attention_mask", [1, 2]), to=1), [0], total, [3]))
        x = g.Add(x, g.Reshape(g.MatMul(g.Softmax(scores), values), [0, 0, -1, WIDTH]))
    g.predict(g.Squeeze(x, [1]))
    for layer, present in enumerate(presents):
        g.output(f"present_{layer}", present, [2, "rows", 1, "total", WIDTH])
    feed = settings(**text(2, 0), max_length=11, min_length=30)
    session = device.check(search("BeamSearch", feed, decoder=g.graph()), [feed])
    with pytest.raises(keelrt.InvalidArgument, match=r"lower max_length|cannot be broadcast"):
        session.run(None, feed | {"max_length": np.int32([12])})


def test_logits_past_the_vocabulary_are_ignored(device):
    feed = settings(**text(1, 0))
    padded = search("BeamSearch", feed, decoder=gpt_decoder(padding=4), vocab_size=VOCABULARY)
    plain = search("BeamSearch", feed, decoder=gpt_decoder())
    assert_close(device.load(padded).run(None, feed), load_oracle(plain).run(None, feed))


def test_each_sample_stops_by_its_own_scores(device):
    """Without early_stopping, ONNX Runtime lets a sample's neighbours count too, so it gets each alone."""
    model = search("BeamSearch", settings(**text(1, 0)), decoder=gpt_decoder())
    session, oracle = device.load(model), load_oracle(model)
    for feed in variations(text):
        alone = [oracle.run(None, feed | {"input_ids": row[None]}) for row in feed["input_ids"]]
        assert_close(session.run(None, feed), list(map(np.concatenate, zip(*alone, strict=True))))


def test_scores_of_each_step(device):
    feed = settings(**text(2, 0), min_length=14)
    model = search("BeamSearch", feed, outputs=3, decoder=gpt_decoder())
    got, wanted = (np.maximum(each.run(None, feed)[2], -100) for each in (device.load(model), load_oracle(model)))
    assert_close(got, wanted)


@pytest.mark.parametrize("inputs", [text, masked_text])
def test_greedy(device, inputs):
    feeds = [{name: feed[name] for name in feed if name in GREEDY_INPUTS} for feed in variations(inputs)]
    model = search("GreedySearch", feeds[0], outputs=1, decoder=gpt_decoder(), no_repeat_ngram_size=2)
    session, oracle = device.load(model), load_oracle(model)
    for feed in feeds:
        (wanted,) = oracle.run(None, feed)
        # ONNX Runtime leaves the rest unwritten once every sequence has ended.
        generated = wanted[:, feed["input_ids"].shape[1] :]
        generated[np.cumsum(generated == PAD, 1) > 0] = PAD
        assert_close(session.run(None, feed), [wanted])


@pytest.mark.parametrize("decodes", [True, False], ids=["encoder with a first step", "encoder alone"])
@pytest.mark.parametrize("inputs", [text, masked_text])
def test_t5(device, inputs, decodes):
    feeds = variations(inputs)
    device.check(encoder_decoder("t5", feeds[0], decodes=decodes, early_stopping=1), feeds)


def forced_audio(batch, seed):
    forced = np.tile([START, 6, 9][: 1 + seed % 3], (batch, 1))
    return audio(batch, seed) | {"decoder_input_ids": forced, "logits_processor": seed != 4, "temperature": 0.8}


@pytest.mark.parametrize("vocabulary", [VOCABULARY, 80], ids=["few timestamps", "many timestamps"])
@pytest.mark.parametrize("inputs", [audio, forced_audio])
def test_whisper(device, inputs, vocabulary):
    feeds = variations(inputs)
    device.check(encoder_decoder("whisper", feeds[0], vocabulary=vocabulary, early_stopping=1, **WHISPER_TOKENS), feeds)


@pytest.mark.parametrize("family", ["gpt", "masked gpt", "t5", "whisper"])
def test_decoders_that_write_into_buffers(device, family):
    """ONNX Runtime searches with these only on a GPU, so it gets the same weights with caches that grow."""
    feeds = variations(forced_audio if family == "whisper" else text)

    def model(has_buffers):
        if family == "masked gpt" and has_buffers:
            graphs = {"init_decoder": gpt_decoder(True), "decoder": gpt_decoder(True, 0, "DecoderMaskedSelfAttention")}
            return search("BeamSearch", feeds[0], early_stopping=1, **graphs)
        if family.endswith("gpt"):
            return search("BeamSearch", feeds[0], decoder=gpt_decoder(has_buffers), early_stopping=1)
        tokens = WHISPER_TOKENS if family == "whisper" else {}
        return encoder_decoder(family, feeds[0], has_buffers, early_stopping=1, **tokens)

    session, oracle = device.load(model(True)), load_oracle(model(False))
    for feed in feeds:
        assert_close(session.run(None, feed), oracle.run(None, feed))


def test_wrong_settings_are_named_and_the_session_goes_on(device):
    good = settings(**text(2, 0))
    model = search("BeamSearch", good, decoder=gpt_decoder(), early_stopping=1)
    session = device.load(model)
    for wrong, cause in [
        ({"max_length": 5}, "max_length is 5, but the prompts already have 5"),
        ({"num_beams": 0}, "num_beams is 0"),
        *[
            ({"repetition_penalty": value}, "repetition_penalty must be greater than 0")
            for value in (0.0, -1.0, np.nan)
        ],
        ({"num_return_sequences": 4}, "num_return_sequences is 4"),
        ({"input_ids": [[1, VOCABULARY]]}, "out of range"),
        ({"input_ids": np.zeros((2, 0), int)}, "empty"),
    ]:
        with pytest.raises(keelrt.InvalidArgument, match=cause):
            session.run(None, settings(**text(2, 0) | wrong))
    assert_close(session.run(None, good), load_oracle(model).run(None, good))


@pytest.mark.parametrize("has_buffers", [False, True])
def test_caches_grow_and_are_not_copied(device, has_buffers, tmp_path):
    feeds = [settings(**audio(2, 0), max_length=length, min_length=length) for length in (70, 5)]
    model = encoder_decoder("whisper", feeds[0], has_buffers)
    session, oracle = device.load(model), load_oracle(encoder_decoder("whisper", feeds[0]))
    for feed in feeds:
        assert_close(session.run(None, feed), oracle.run(None, feed))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert keelrt.dump(path, "plan", Setting("cpu").options()).count("cached_attention") == LAYERS


def test_extra_decoding_ids_are_as_a_longer_prompt(device):
    """ONNX Runtime forces them only on a GPU."""
    forced = np.array([[6, 9, 11], [5, 8, -1]])
    feed = settings(**audio(2, 0), **masks(2, 0), decoder_input_ids=[[START]] * 2, extra_decoding_ids=forced)
    feed["prefix_vocab_mask"][1] = 1
    got = device.load(encoder_decoder("whisper", feed, early_stopping=1)).run(None, feed)
    for sample, tokens in enumerate(forced):
        alone = {name: value[sample : sample + 1] if value.ndim > 1 else value for name, value in feed.items()}
        alone["decoder_input_ids"] = np.int32([[START, *tokens[tokens >= 0]]])
        del alone["extra_decoding_ids"]
        wanted = load_oracle(encoder_decoder("whisper", alone, early_stopping=1)).run(None, alone)
        assert_close([each[sample : sample + 1] for each in got], wanted)


@pytest.mark.parametrize("chosen", [None, [[1, 0], [0, 1], [1, 1]]])
def test_cross_scores_and_no_speech(device, chosen):
    """ONNX Runtime gives them only on a GPU, so it runs the two graphs over each sequence that was found."""
    feed = settings(**audio(2, 0), min_length=4, **({"cross_qk_layer_head": chosen} if chosen else {}))
    model = encoder_decoder("whisper", feed, outputs=5, decoder_output_cross_qk=1, no_speech_token_id=7)
    sequences, _, _, cross, no_speech = device.load(model).run(None, feed)
    graphs = encoder("whisper", VOCABULARY), decoder("whisper", VOCABULARY, False, True)
    first, later = (
        load_oracle(helper.make_model(graph, ir_version=10, opset_imports=model.opset_import)) for graph in graphs
    )
    pairs, wanted = chosen or list(np.ndindex(LAYERS, HEADS)), np.zeros_like(cross)
    assert (sequences == PAD).any()
    for sample, which in np.ndindex(2, 2):
        inputs = {"encoder_input_ids": feed["input_ids"][sample, None], "decoder_input_ids": np.int32([[START]])}
        logits, _, *caches = first.run(None, inputs)
        assert_close(no_speech[sample, None], np.exp(logits[0, :, 7]) / np.exp(logits).sum(), device.limit)
        for step, token in enumerate(itertools.takewhile(lambda token: token != PAD, sequences[sample, which, 1:-1])):
            names = [each.name for each in later.get_inputs()]
            _, *outputs = later.run(None, dict(zip(names, [np.int32([[token]]), *caches], strict=True)))
            caches[: 2 * LAYERS] = outputs[: 2 * LAYERS]
            wanted[sample, which, :, step] = [outputs[2 * LAYERS + layer][0, head, 0] for layer, head in pairs]
    assert_close(cross, wanted)


@pytest.mark.parametrize(
    ("is_bidirectional", "starts"),
    [
        (1, [*range(9), 12, 16, 23, 32, 46, 64, 91]),
        (0, [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]),
    ],
    ids=["encoder", "decoder"],
)
def test_relative_position_bias(device, is_bidirectional, starts):
    """ONNX Runtime has it only on a GPU. `starts` has the least distance of each of T5's buckets."""
    g, table = Graph(), normal(3, 32)
    length = g.Gather(g.Shape(g.input("x", ["n"])), 0)
    attributes = {"max_distance": 128, "is_bidirectional": is_bidirectional, **MICROSOFT}
    session = device.load(g.model(g.RelativePositionBias(table.reshape(32, 3), length, length, **attributes)))
    behind = np.subtract.outer(np.arange(150), np.arange(150))
    buckets = np.searchsorted(starts, np.abs(behind), "right") - 1
    buckets = np.where(behind >= 0, buckets, buckets + 16 if is_bidirectional else 0)
    np.testing.assert_array_equal(session.run(None, {"x": normal(150)})[0], table[None, :, buckets])
