"""keelrt.Generator: tokens and text from a language model."""

import functools
import numbers
import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict, Unpack, cast

from keelrt import _native
from keelrt._arrays import encoded_path
from keelrt._errors import InvalidArgument, NoSuchFile, Unsupported
from keelrt._loading import Settings
from keelrt._options import SessionOptions
from keelrt._records import EngineInfo

_INT32_END = 1 << 31


class Search(TypedDict, total=False):
    """What is left out, or is None, comes from the folder's genai_config.json."""

    max_new_tokens: int
    repetition_penalty: float
    temperature: float  # 0 takes the likeliest token
    top_k: int
    top_p: float
    seed: int  # new for each sequence, if the folder has none


def _checked(search: Search) -> Search:
    """With Python's own numbers in place of NumPy's, and without the values that are None."""
    checked: dict[str, object] = {}
    for name, value in search.items():
        if (kind := Search.__annotations__.get(name)) is None:
            raise TypeError(f"{name} is not one of {', '.join(Search.__annotations__)}")
        if isinstance(value, numbers.Integral if kind is int else numbers.Real):
            checked[name] = kind(value)
        elif value is not None:
            raise TypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
    return cast(Search, checked)


class Generator:
    """A model in a folder of onnxruntime-genai's, with the KV cache of one sequence."""

    def __init__(self, folder: str | os.PathLike[str], options: SessionOptions | None = None) -> None:
        settings = Settings.of(options or SessionOptions())
        if settings.build is not None:
            raise Unsupported("a Generator tunes nothing; name an engine file as the filename in genai_config.json")
        if options and options.optimized_model_filepath:
            raise Unsupported("a Generator does not write optimized_model_filepath; an InferenceSession does")
        self._operators = settings.operators  # The engine refers to callbacks only weakly.
        self._folder = os.path.realpath(folder)
        self._native = _native.open_generator(encoded_path(folder), settings)
        engine, self.vocabulary, self.max_length, sampling = self._native.info()
        self.info = EngineInfo(*engine)
        penalty, temperature, top_k, top_p, seed = sampling
        self._defaults = Search(repetition_penalty=penalty, temperature=temperature, top_k=top_k, top_p=top_p)
        if seed is not None:
            self._defaults["seed"] = seed
        self._sequence = object()

    def generate(self, prompt: Iterable[int], **search: Unpack[Search]) -> Iterator[int]:
        """The tokens after the prompt, up to but without an end-of-sequence token.

        The start that the prompt shares with the last sequence is not computed again. A `top_k` or `top_p` without a
        temperature samples at the folder's temperature, or at 1 if the folder does not sample.
        """
        search = _checked(search)
        chosen = self._defaults | search
        if "temperature" not in search and search.keys() & {"top_k", "top_p"}:
            chosen["temperature"] = chosen["temperature"] or 1.0
        tokens = [operator.index(token) for token in prompt]
        if any(abs(token) >= _INT32_END for token in tokens):
            raise InvalidArgument(f"the prompt has a token outside 0 to {self.vocabulary - 1}")
        most = chosen.get("max_new_tokens", self.max_length)
        for name, count in ("max_new_tokens", most), ("top_k", chosen["top_k"]):
            if count < 0:
                raise InvalidArgument(f"{name} is {count}, but must not be negative")
        self._native.start(
            tokens,
            chosen["repetition_penalty"],
            chosen["temperature"],
            min(chosen["top_k"], _INT32_END - 1),
            chosen["top_p"],
            chosen.get("seed", int.from_bytes(os.urandom(8))) % (1 << 64),
        )
        self._sequence = object()
        return self._tokens(self._sequence, most)

    def generate_text(self, prompt: str, *, add_special_tokens: bool = True, **search: Unpack[Search]) -> Iterator[str]:
        """As generate(), in pieces of text. It needs the extra `keelrt[text]`, and the folder's tokenizer.json.

        A prompt from a chat template has its special tokens already.
        """
        tokenizer = self._tokenizer
        ids = tokenizer.encode(prompt, add_special_tokens=add_special_tokens).ids
        tokens = self.generate(ids, **search)
        from tokenizers.decoders import DecodeStream

        # The stream needs the prompt, since a token's text depends on what it follows.
        stream = DecodeStream(ids=ids, skip_special_tokens=True)
        return (piece for token in tokens if (piece := stream.step(tokenizer, token)))

    def _tokens(self, sequence: object, most: int) -> Iterator[int]:
        for _ in range(most):
            if sequence is not self._sequence:
                raise InvalidArgument("the generator has started another sequence")
            token, is_end = self._native.next()
            if is_end:
                return
            yield token

    @functools.cached_property
    def _tokenizer(self) -> Any:
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise Unsupported('text needs the package tokenizers: pip install "keelrt[text]"') from error
        if not os.path.isfile(path := os.path.join(self._folder, "tokenizer.json")):
            raise NoSuchFile(f"{path}: there is no such file")
        with open(path, "rb") as file:
            return Tokenizer.from_buffer(file.read())
