"""Strings, against ONNX Runtime."""

import numpy as np
import pytest
from checking import assert_close, load_oracle
from graphs import Graph
from onnx import TensorProto

import keelrt

WORDS = ["", "a", "Ärger", "straße", "日本語", "a b  c", " lead", "x,y,,z", "Δέλτα", "a", "🙂 ok"]


def strings(value):
    return np.array(value, dtype=object)


def feeds():
    return [{"x": strings(WORDS)}, {"x": strings(WORDS[::-2])}, {"x": strings(["new", "words"])}]


def moved(g, x):
    both = g.Concat(x, strings(["a", "other"]), axis=0)
    return g.Where(g.Equal(both, strings("a")), strings(["it was a"]), both)


OPERATORS = {
    "moved and compared": moved,
    "joined": lambda g, x: g.StringConcat(g.Unsqueeze(x, [1]), g.StringConcat(strings("-"), x)),
    "joined and compared": lambda g, x: g.Equal(g.StringConcat(x, strings("b")), strings("ab")),
    "split at spaces": lambda g, x: g.StringSplit(x, outputs=2),
    "split at commas": lambda g, x: g.StringSplit(x, delimiter=",", maxsplit=2, outputs=2),
    "matched": lambda g, x: g.RegexFullMatch(x, pattern=r"(?i)ä\w+|.{3}|[^\d\s]\x{20}ok"),
    "unique": lambda g, x: g.Unique(x, outputs=4),
    "unique unsorted": lambda g, x: g.Unique(x, sorted=0, outputs=4),
    "tokens": lambda g, x: g.Tokenizer(
        x, mark=1, mincharnum=1, pad_value="#", tokenexp="[a-z]+|ß", domain="com.microsoft"
    ),
    "letters": lambda g, x: g.Tokenizer(
        x, mark=0, mincharnum=3, pad_value="#", tokenexp=r"\p{Greek}|\p{L}+", domain="com.microsoft"
    ),
    "separated": lambda g, x: g.Tokenizer(
        x, mark=0, mincharnum=2, pad_value="#", separators=[" ", ","], domain="com.microsoft"
    ),
    "characters": lambda g, x: g.Tokenizer(
        x, mark=0, mincharnum=1, pad_value="#", separators=[""], domain="com.microsoft"
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(device, name):
    g = Graph(opset=20)
    outputs = OPERATORS[name](g, g.input("x", ["n"], object))
    model = g.model(*np.atleast_1d(outputs))
    if not model.graph.output[0].type.HasField("tensor_type"):
        model.graph.output[0].type.tensor_type.elem_type = TensorProto.STRING
    device.check(model, feeds())


def test_letter_case_and_stop_words(device):
    g = Graph()
    y = g.StringNormalizer(g.input("x", ["n"], object), case_change_action="UPPER", stopwords=["äRGER"])
    assert device.load(g.model(y)).run(None, {"x": ["Ärger", "Δέλτα", "ab"]})[0].tolist() == ["ΔΈΛΤΑ", "AB"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint64, np.int8])
def test_casts_to_text_and_back(device, dtype):
    g = Graph()
    x = g.input("x", ["n"], dtype)
    text = g.Cast(x, to=TensorProto.STRING)
    is_real = np.issubdtype(dtype, np.floating)
    values = [0, -1.5, 1e-7, 123456.789, 1e20, np.inf, -np.inf, np.nan] if is_real else [0, 7, np.iinfo(dtype).max]
    device.check(g.model(text, g.CastLike(text, x)), [{"x": np.array(values, dtype)}])


def test_a_string_that_is_no_number_is_named(device):
    session = device.load("g (string[n] x) => (int32[n] y) { y = Cast<to = 6>(x) }")
    with pytest.raises(keelrt.InvalidArgument, match='"12 apples" is not a number'):
        session.run(None, {"x": ["1", "12 apples"]})
    assert session.run(None, {"x": [" +100.5 ", "-3", "1e2"]})[0].tolist() == [100, -3, 100]


def test_any_bytes_and_any_kind_of_array_pass_through(device):
    session = device.load("g (string[n] x) => (string[n] y) { y = Identity(x) }")
    for given in (["a\0b", "é"], np.array(["a\0b", "é"]), np.array([b"a\0b", "é".encode()])):
        assert session.run(None, {"x": given})[0].tolist() == ["a\0b", "é"]
    assert session.run(None, {"x": [b"\xff"]})[0][0].encode(errors="surrogateescape") == b"\xff"
    with pytest.raises(keelrt.InvalidArgument, match="declares string"):
        session.run(None, {"x": np.int64([1])})


def test_strings_in_control_flow(device):
    model = """<ir_version: 9, opset_import: ["" : 20]>
    g (string[n] x, int64 trips) => (string[n] y, string[?, n] each, seq(string[n]) all) {
      none = SequenceConstruct(x)
      going = Constant<value = bool {1}>()
      y, all, each = Loop(trips, going, x, none) <body = b (int64 i, bool c, string[n] s, seq(string[n]) before)
                                                    => (bool d, string[n] t, seq(string[n]) after, string[n] u) {
        d = Identity(c) number = Cast<to = 8>(i) t = StringConcat(s, number) u = Identity(s)
        after = SequenceInsert(before, t)
      }>
    }"""
    session = device.load(model)
    for trips in (3, 1, 12):
        steps = [strings(WORDS) + "".join(map(str, range(trip))) for trip in range(trips + 1)]
        got = session.run(None, {"x": strings(WORDS), "trips": np.array(trips)})
        assert_close(got, [steps[-1], np.stack(steps[:-1]), steps])


def test_only_work_on_characters_is_a_host_step(device):
    g = Graph(opset=20)
    session = device.load(g.model(g.StringConcat(moved(g, g.input("x", ["n"], object)), strings("!"))))
    on_host = [step for step in session.profile(feeds()[0]) if step.kernel.startswith("host")]
    assert [(step.kernel, step.device) for step in on_host] == [("host join strings", "cpu")]
    assert "StringConcat" in on_host[0].nodes
    first = session.profile(feeds()[0])[0]
    assert (first.kernel, first.device) == ("convert inputs", "cpu") and first.seconds > 0


@pytest.mark.parametrize(("node", "message"), [("Add(x, x)", "not defined on strings"), ("Equal(x, n)", "strings")])
def test_strings_are_no_numbers(device, node, message):
    with pytest.raises(keelrt.InvalidModel, match=message):
        device.load(f"g (string[2] x, int64[2] n) => (bool[2] y) {{ y = {node} }}")


def matcher(pattern):
    g = Graph(opset=20)
    return g.model(g.RegexFullMatch(g.input("x", ["n"], object), pattern=pattern))


def test_tokens_keep_bytes_that_are_not_utf8(device):
    model = """<ir_version: 9, opset_import: ["com.microsoft" : 1]> g (string[1] x) => (string[1, n] y) {
      y = com.microsoft.Tokenizer<mark = 0, mincharnum = 1, pad_value = "#", separators = [""]>(x)
    }"""
    (got,) = device.load(model).run(None, {"x": [b"a\xff\xc3\xa9\xc3"]})
    assert [token.encode(errors="surrogateescape") for token in got[0]] == [b"a", b"\xff", b"\xc3\xa9", b"\xc3"]


@pytest.mark.parametrize(
    "pattern",
    [
        r"\Qa.\Eb*",
        "[[:alpha:]][[:^alpha:]]",
        r"(?s:.)(?P<n>.)",
        r"(?m)a$\n^b",
        "[]a-]+",
        "a{,2}",
        r"\101\x2e",
        r"\p{Lu}\PL",
    ],
)
def test_syntax_of_re2(device, pattern):
    feed = {"x": strings(["a.", "a.bb", "ax", "\nb", "b\n", "a\nb", "]-a", "a{,2}", "A."])}
    wanted = load_oracle(matcher(pattern)).run(None, feed)[0]
    assert wanted.any()
    assert device.load(matcher(pattern)).run(None, feed)[0].tolist() == wanted.tolist()


def test_a_pattern_that_would_backtrack_for_ever(device):
    session = device.load(matcher("(a*)*(a|aa)+b"))
    assert session.run(None, {"x": ["a" * 50_000, "a" * 50_000 + "b"]})[0].tolist() == [False, True]


@pytest.mark.parametrize(
    "pattern",
    [
        "(",
        "a)",
        "[a",
        "*a",
        "a**",
        "\\",
        r"(a)\1",
        "(?=a)",
        "[z-a]",
        "a{1001}",
        r"\p{Elvish}",
        "(" * 9999,
        "(a{999}){999}",
    ],
    ids=lambda pattern: pattern[:15],
)
def test_a_bad_pattern_is_refused_at_load(device, pattern):
    with pytest.raises((keelrt.InvalidModel, keelrt.Unsupported), match=r"the pattern .* cannot be used"):
        device.load(matcher(pattern))
