"""keelrt.Generator, against a loop over ONNX Runtime and against the definition of each way to sample."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import keelrt
from models import decoder

EXAMPLE = Path(__file__).parents[2] / "examples/chat.py"
PROMPT = [5, 17, 900, 3, 3, 41]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def opened(request):
    return lambda folder: keelrt.Generator(folder, keelrt.SessionOptions(device=request.param))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    decoder.write_folder(folder, "tiny", "f32")
    return folder


def with_config(source, folder, model=(), search=()):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"].update(model)
    config["search"].update(search)
    (folder / "genai_config.json").write_text(json.dumps(config))
    return folder


def greedy(folder, prompt, count, penalty=1.0):
    """Runs the whole sequence again for each token, so that no cache is involved."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    empty = {p.name: np.zeros((1, p.shape[1], 0, p.shape[3]), np.float32) for p in session.get_inputs()[2:]}
    tokens = list(prompt)
    for _ in range(count):
        ids = np.array([tokens])
        logits = session.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty})[0][0, -1]
        logits[tokens] = np.where(logits[tokens] < 0, logits[tokens] * penalty, logits[tokens] / penalty)
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


def table_model(folder, logits, search=()):
    """The logits after each token are its row of the table. The cache only collects the tokens."""
    folder.mkdir(exist_ok=True)
    rows, vocabulary = logits.shape
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        table (int32[1, n] input_ids, float[1, 1, past, 1] past_0)
            => (float[1, n, {vocabulary}] logits, float[1, 1, all, 1] now_0) {{
            rows = Constant <value = int32 {{{rows}}}> ()
            row = Mod(input_ids, rows)
            logits = Gather(table, row)
            floats = Cast <to = 1> (input_ids)
            axes = Constant <value = int64[2] {{1, 3}}> ()
            new = Unsqueeze(floats, axes)
            now_0 = Concat <axis = 2> (past_0, new)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(logits.astype(np.float32), "table"))
    onnx.save(model, folder / "model.onnx")
    names = {"inputs": {"past_key_names": "past_%d"}, "outputs": {"present_key_names": "now_%d"}}
    config = {"vocab_size": vocabulary, "context_length": 9000, "decoder": {"num_hidden_layers": 1, **names}}
    (folder / "genai_config.json").write_text(json.dumps({"model": config, "search": dict(search)}))
    return folder


@pytest.mark.parametrize("shares_buffer", [True, False])
def test_greedy_tokens_are_onnx_runtimes(opened, llama, tmp_path, shares_buffer):
    generator = opened(with_config(llama, tmp_path, search={"past_present_share_buffer": shares_buffer}))
    assert list(generator.generate(PROMPT, max_new_tokens=23)) == greedy(llama, PROMPT, 23)


def test_a_new_prompt_keeps_only_the_start_that_it_shares(opened, llama):
    generator = opened(llama)
    first = list(generator.generate(PROMPT, max_new_tokens=7))
    for prompt in [*PROMPT, *first, 8, 9], [*PROMPT, *first[:3]], PROMPT, PROMPT[:2], [6, *PROMPT]:
        assert list(generator.generate(prompt, max_new_tokens=6)) == greedy(llama, prompt, 6)


@pytest.mark.parametrize("shares_buffer", [True, False])
def test_a_long_prompt_runs_in_pieces_and_the_cache_grows(opened, llama, tmp_path, shares_buffer):
    generator = opened(with_config(llama, tmp_path, search={"past_present_share_buffer": shares_buffer}))
    prompt = np.random.default_rng(0).integers(0, generator.vocabulary, 1020).tolist()
    assert list(generator.generate(prompt, max_new_tokens=10)) == greedy(llama, prompt, 10)


def test_phi_never_mixes_the_keys_of_short_and_long_sequences(opened, tmp_path):
    """Each key records whether its sequence was long. The token is 1 if none was, 2 if all were, and otherwise 0."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        phi (int64[1, n] input_ids, int64[1, all] attention_mask, float[1, 1, rows, 1] past_0)
            => (float[1, 1, 3] logits, float[1, 1, rows, 1] now_0)
        <int64 zero = {0}, int64 one = {1}, int64 short = {4096}, int64[2] column = {-1, 1},
         int64[3] row = {1, 1, 3}, float[1] zeros = {0}, float[1] ones = {1}, float[1] mixed = {0.5}> {
            mask_shape = Shape(attention_mask)
            total = Gather(mask_shape, one)
            count = Size(input_ids)
            before = Sub(total, count)
            capacity = Size(past_0)
            numbers = Range(zero, capacity, one)
            places = Reshape(numbers, column)
            is_long = Greater(total, short)
            key = Cast <to = 1> (is_long)
            is_old = Less(places, before)
            now_0 = Where(is_old, past_0, key)
            is_used = Less(places, total)
            used = Where(is_used, now_0, key)
            least = ReduceMin <keepdims = 0> (used)
            greatest = ReduceMax <keepdims = 0> (used)
            all_long = Add(least, zeros)
            all_short = Sub(ones, greatest)
            scores = Concat <axis = 0> (mixed, all_short, all_long)
            logits = Reshape(scores, row)
        }""")
    onnx.save(model, table_model(tmp_path / "table", np.zeros((1, 3))) / "model.onnx")
    folder = with_config(tmp_path / "table", tmp_path / "phi", {"type": "phi3"}, {"past_present_share_buffer": True})
    generator = opened(folder)
    for length in 4094, 5000, 4500, 4097, 4096, 100, 4200:
        wanted = [2 if total > 4096 else 1 for total in range(length, length + 7)]
        assert list(generator.generate([1] * length, max_new_tokens=7)) == wanted


def test_the_repetition_penalty_covers_the_prompt_and_the_new_tokens(opened, llama):
    wanted = greedy(llama, PROMPT, 60, penalty=3)
    assert wanted != greedy(llama, PROMPT, 60)
    assert list(opened(llama).generate(PROMPT, max_new_tokens=60, repetition_penalty=3)) == wanted


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.5, 0, 1), (2, 3, 1), (1, 0, 0.7), (1.5, 5, 0.8), (1, 200, 1)]
)
def test_samples_follow_the_distribution(opened, tmp_path, temperature, top_k, top_p):
    logits = np.full(301, -30.0)
    logits[[7, 8, 150, 299, 300, 0]] = [1.5, -0.5, 1, 0.5, 2, 0]
    logits[20:40] = -np.inf
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp(logits[order] / temperature)
    kept = weights.cumsum() - weights < top_p * weights.sum()
    shares = dict(zip(order[kept].tolist(), weights[kept] / weights[kept].sum(), strict=True))
    draws = 1200
    generator = opened(table_model(tmp_path, logits[None]))
    counts = Counter(
        generator.generate([1], max_new_tokens=draws, temperature=temperature, top_k=top_k, top_p=top_p, seed=1)
    )
    assert counts.keys() == {token for token, share in shares.items() if share > 1e-3}
    for token, count in counts.items():
        assert abs(count - draws * shares[token]) < 4 * np.sqrt(draws * shares[token])


def test_a_seed_decides_the_tokens_wherever_a_sequence_is_resumed(opened, llama):
    generator = opened(llama)
    search = {"temperature": 1.0, "top_k": 40, "top_p": 0.95}
    whole = list(generator.generate(PROMPT, max_new_tokens=14, seed=7, **search))
    assert list(generator.generate(PROMPT + whole[:6], max_new_tokens=8, seed=7, **search)) == whole[6:]
    assert list(generator.generate(PROMPT, max_new_tokens=14, seed=8, **search)) != whole
    assert list(generator.generate(PROMPT, max_new_tokens=14, **search)) != whole


def test_the_folder_gives_the_sampling_and_the_end(opened, llama, tmp_path):
    wanted = greedy(llama, PROMPT, 9)
    end = wanted.index(wanted[6])
    generator = opened(with_config(llama, tmp_path, {"eos_token_id": [1002, wanted[6]]}, {"do_sample": True}))
    assert list(generator.generate(PROMPT, temperature=0)) == wanted[:end]
    assert list(generator.generate(PROMPT, max_new_tokens=end, seed=0)) != wanted[:end]


@pytest.mark.parametrize("seed", [-1, 0, 7])
def test_the_folder_may_give_the_seed(llama, tmp_path, seed):
    generator = keelrt.Generator(with_config(llama, tmp_path, search={"do_sample": True, "random_seed": seed}))
    search = {"max_new_tokens": 14, "temperature": 5}
    drawn = list(generator.generate(PROMPT, **search))
    assert (drawn == list(generator.generate(PROMPT, seed=max(seed, 0), **search))) == (seed >= 0)


def test_a_full_cache_is_an_error_and_the_generator_works_afterwards(opened, llama, tmp_path):
    generator = opened(with_config(llama, tmp_path, search={"max_length": 13}))
    given = []
    with pytest.raises(keelrt.InvalidArgument, match=r"the cache is full.* 13 tokens"):
        given.extend(generator.generate(PROMPT))
    with pytest.raises(keelrt.InvalidArgument, match="a prompt of 13 tokens leaves no room"):
        generator.generate(PROMPT + given)
    assert given == greedy(llama, PROMPT, 7) == list(generator.generate(PROMPT, max_new_tokens=7))


@pytest.mark.parametrize(
    ("prompt", "search", "message"),
    [
        ([], {}, "no tokens"),
        ([1, 1003], {}, "the token 1003 at position 1"),
        ([1 << 40], {}, "a token outside 0 to 1002"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 1.5}, "top_p is 1.5"),
        ([1], {"top_k": -1}, "top_k is -1"),
    ],
)
def test_bad_arguments(llama, prompt, search, message):
    with pytest.raises(keelrt.InvalidArgument, match=message):
        keelrt.Generator(llama).generate(prompt, **search)


def test_settings_may_be_numpys_or_none(llama):
    generator = keelrt.Generator(llama)
    search = {"max_new_tokens": np.int8(9), "temperature": np.float32(2), "top_k": np.uint8(50), "seed": np.int64(3)}
    wanted = list(generator.generate(PROMPT, **{name: value.item() for name, value in search.items()}))
    assert list(generator.generate(PROMPT, top_p=None, **search)) == wanted
    assert list(generator.generate(PROMPT, max_new_tokens=3, seed=None, top_k=None)) == greedy(llama, PROMPT, 3)
    with pytest.raises(TypeError, match="top_k must be int, not float"):
        generator.generate(PROMPT, top_k=2.5)


def test_an_older_iterator_does_not_continue_a_newer_sequence(llama):
    generator = keelrt.Generator(llama)
    older = generator.generate(PROMPT)
    generator.generate([1])
    with pytest.raises(keelrt.InvalidArgument, match="another sequence"):
        next(older)


@pytest.mark.parametrize(
    ("model", "search", "message"),
    [
        ({"vocab_size": "many"}, {}, "/model/vocab_size must be a whole number"),
        ({"vocab_size": 1000}, {}, "1003 logits for each token, but vocab_size is 1000"),
        ({"decoder": {"num_hidden_layers": 1}}, {}, 'no value for the model\'s input "past_key_values.1.key"'),
        ({"decoder": {"num_hidden_layers": 2, "filename": "gone.onnx"}}, {}, "gone.onnx"),
        ({}, {"num_beams": 4}, "/search/num_beams is 4"),
        ({}, {"top_p": []}, "/search/top_p has the wrong type"),
    ],
)
def test_bad_folders(llama, tmp_path, model, search, message):
    with pytest.raises(keelrt.Error, match=message):
        keelrt.Generator(with_config(llama, tmp_path, model, search))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it(llama, tmp_path, encoding):
    config = with_config(llama, tmp_path) / "genai_config.json"
    config.write_text(config.read_text().replace(",", ",\r\n"), encoding=encoding)
    assert keelrt.Generator(tmp_path).vocabulary == 1003


def test_the_chat_example_streams_text(tmp_path, build_dir):
    words = ["<end>", "you:", "me:", "hello", "grüß", "dich"]
    follows = {"me:": "grüß", "grüß": "dich"}
    table_model(tmp_path, np.eye(len(words))[[words.index(follows.get(word, "<end>")) for word in words]])
    with_config(tmp_path, tmp_path / "chat", {"eos_token_id": 0})
    tokenizer = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, "hello"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "chat/tokenizer.json"))
    template = "{% for message in messages %}you: {{ message.content }} {% endfor %}me:"
    (tmp_path / "chat/tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    said = subprocess.check_output(
        [sys.executable, EXAMPLE, tmp_path / "chat"],
        input="hello\nhello again\n",
        encoding="utf-8",
        env=os.environ | {"PYTHONPATH": str(build_dir / "python"), "PYTHONUTF8": "1"},
    )
    assert said.split() == [">", "grüß", "dich", ">", "grüß", "dich", ">"]
