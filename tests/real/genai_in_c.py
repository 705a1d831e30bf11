"""Prints the greedy tokens that onnxruntime-genai's C library gives, on the runtime that ORT_LIB_PATH names.

genai_in_c.py LIBRARY FOLDER LENGTH TOKEN...
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_double, c_int32, c_size_t, c_void_p

genai = ctypes.CDLL(sys.argv[1])
genai.OgaResultGetError.restype = c_char_p
genai.OgaGenerator_GetSequenceData.restype = ctypes.POINTER(c_int32)


def call(name, *arguments):
    function = genai[name]
    function.restype = c_void_p
    if failure := function(*arguments):
        sys.exit(genai.OgaResultGetError(c_void_p(failure)).decode())


def create(name, *arguments):
    call(name, *arguments, byref(made := c_void_p()))
    return made


length, prompt = int(sys.argv[3]), [int(token) for token in sys.argv[4:]]
model = create("OgaCreateModel", sys.argv[2].encode())
parameters = create("OgaCreateGeneratorParams", model)
for limit in (b"min_length", b"max_length"):
    call("OgaGeneratorParamsSetSearchNumber", parameters, limit, c_double(length))
generator = create("OgaCreateGenerator", model, parameters)
call("OgaGenerator_AppendTokens", generator, (c_int32 * len(prompt))(*prompt), c_size_t(len(prompt)))
for _ in range(len(prompt), length):
    call("OgaGenerator_GenerateNextToken", generator)
print(*genai.OgaGenerator_GetSequenceData(generator, c_size_t(0))[:length])
genai.OgaDestroyGenerator(generator)
genai.OgaDestroyGeneratorParams(parameters)
genai.OgaDestroyModel(model)
genai.OgaShutdown()
