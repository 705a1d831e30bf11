"""The options of ONNX Runtime's CUDA and TensorRT providers, read as KeelRT's."""

import os
from dataclasses import dataclass

from keelrt._errors import InvalidArgument, Unsupported
from keelrt._options import BuildOptions, Profile, ProviderOptions

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
TIMING_CACHE_NAME = "keelrt.timing"

# Options that take effect, with their defaults.
_COMMON = {"device_id": "0", "use_tf32": "1", "has_user_compute_stream": "0", "user_compute_stream": "0"}
_DEFAULTS = {
    CUDA: _COMMON | {"gpu_mem_limit": str(2**64 - 1)},
    TENSORRT: _COMMON
    | dict.fromkeys(["trt_fp16_enable", "trt_bf16_enable", "trt_engine_cache_enable", "trt_timing_cache_enable"], "0")
    | dict.fromkeys(["trt_engine_cache_path", "trt_timing_cache_path"], "")
    | dict.fromkeys(["trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes"], "")
    | {"trt_max_workspace_size": "0", "trt_builder_optimization_level": "3"},
}

# Options that steer what KeelRT does not have, and change no result.
_WITHOUT_EFFECT = {
    CUDA: """arena_extend_strategy cudnn_conv1d_pad_to_nc1d cudnn_conv_algo_search cudnn_conv_use_max_workspace
        do_copy_in_default_stream enable_cuda_graph enable_skip_layer_norm_strict_mode fuse_conv_bias
        gpu_external_alloc gpu_external_empty_cache gpu_external_free prefer_nhwc sdpa_kernel
        tunable_op_enable tunable_op_max_tuning_duration_ms tunable_op_tuning_enable use_ep_level_unified_stream""",
    TENSORRT: """trt_auxiliary_streams trt_build_heuristics_enable trt_context_memory_sharing_enable
        trt_cuda_graph_enable trt_detailed_build_log trt_dla_core trt_engine_cache_prefix trt_engine_hw_compatible
        trt_ep_context_embed_mode trt_ep_context_file_path trt_force_sequential_engine_build trt_force_timing_cache
        trt_int8_enable trt_int8_use_native_calibration_table trt_layer_norm_fp32_fallback
        trt_max_partition_iterations trt_min_subgraph_size trt_onnx_model_folder_path trt_op_types_to_exclude
        trt_preview_features trt_sparsity_enable trt_tactic_sources""",
}

# Options that are refused unless they are off or empty.
_REFUSED = {
    "trt_int8_calibration_table_name": "it does not quantise; give it a model with QuantizeLinear nodes",
    "trt_dla_enable": "it does not run on a DLA",
    "trt_dump_subgraphs": "it does not split a model; see keelrt.dump()",
    "trt_dump_ep_context_model": "it writes engine files instead; see InferenceSession.save()",
    "trt_weight_stripped_engine_enable": "its engine files always hold the weights",
    "trt_engine_decryption_enable": "it does not encrypt engine files",
    "trt_engine_decryption_lib_path": "it does not encrypt engine files",
    "trt_extra_plugin_lib_paths": "it cannot load TensorRT's plugins",
}


@dataclass(frozen=True)
class GpuRequest:
    ordinal: int
    precision: str  # "" for the providers' default: tf32 where the card has it
    stream: int
    memory_limit: int
    build: BuildOptions | None
    options: dict[str, str]  # as get_provider_options() gives them


def read_gpu_options(provider: str, given: ProviderOptions) -> GpuRequest:
    options = _Options(provider, given)
    precision = "" if options.flag("use_tf32") and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" else "fp32"
    build = None
    if provider == TENSORRT:
        halves = [name for name in ("fp16", "bf16") if options.flag(f"trt_{name}_enable")]
        precision = halves[0] if halves else precision
        build = _build_options(options)
    stream = options.count("user_compute_stream")
    options.values["has_user_compute_stream"] = str(int(stream != 0))
    memory_limit = options.count("gpu_mem_limit", 2**64) if provider == CUDA else 0
    return GpuRequest(options.count("device_id", 2**31), precision, stream, memory_limit, build, options.values)


class _Options:
    def __init__(self, provider: str, given: ProviderOptions) -> None:
        self.provider = provider
        self.values = dict(_DEFAULTS[provider])
        for name, value in given.items():
            key, text = str(name), {"true": "1", "false": "0"}.get(str(value).lower(), str(value))
            if provider == TENSORRT and key in _REFUSED:
                if text not in ("", "0"):
                    raise Unsupported(f"KeelRT refuses the option {key} of {provider}: {_REFUSED[key]}")
            elif key not in self.values and key not in _WITHOUT_EFFECT[provider].split():
                raise InvalidArgument(f"{provider} has no option {key!r}")
            self.values[key] = text

    def refusal(self, key: str, need: str) -> InvalidArgument:
        return InvalidArgument(f"the option {key} of {self.provider} is {self.values[key]!r}, but must be {need}")

    def flag(self, key: str) -> bool:
        if self.values[key] not in ("0", "1"):
            raise self.refusal(key, "True, False, 1 or 0")
        return self.values[key] == "1"

    def count(self, key: str, limit: int = 2**63) -> int:
        text = self.values[key].strip()
        if not (text.isdecimal() and len(text) <= 20 and int(text) < limit):
            raise self.refusal(key, f"a whole number from 0 to {limit - 1}")
        return int(text)

    def shapes(self, key: str) -> dict[str, list[list[int]]]:
        """Reads "a:1x3,b:2,a:8x3", in which an input's second shape belongs to the second profile."""
        shapes: dict[str, list[list[int]]] = {}
        for entry in filter(None, map(str.strip, self.values[key].split(","))):
            name, _, sizes = (part.strip() for part in entry.rpartition(":"))
            axes = [size.strip() for size in sizes.lower().split("x")] if sizes else []
            if not name or not all(size.isdecimal() and len(size) < 19 for size in axes):
                raise self.refusal(key, "like 'input:1x3x224x224,mask:1x128'")
            shapes.setdefault(name.strip("'"), []).append([int(size) for size in axes])
        return shapes


def _build_options(options: _Options) -> BuildOptions:
    engine_folder = options.values["trt_engine_cache_path"] or "."
    timing_folder = options.values["trt_timing_cache_path"] or engine_folder
    return BuildOptions(
        profiles=_profiles(options),
        level=options.count("trt_builder_optimization_level", 6),
        workspace_limit=options.count("trt_max_workspace_size") or None,
        timing_cache=os.path.join(timing_folder, TIMING_CACHE_NAME)
        if options.flag("trt_timing_cache_enable")
        else None,
        engine_cache=engine_folder if options.flag("trt_engine_cache_enable") else None,
    )


def _profiles(options: _Options) -> list[Profile]:
    least, usual, most = (options.shapes(f"trt_profile_{kind}_shapes") for kind in ("min", "opt", "max"))
    counts = {len(shapes) for kind in (least, usual, most) for shapes in kind.values()}
    if len(counts) > 1 or not least.keys() == usual.keys() == most.keys():
        raise InvalidArgument(
            "trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes must name the same inputs, "
            "each as many times as there are profiles"
        )
    return [
        {name: (least[name][index], usual[name][index], most[name][index]) for name in usual}
        for index in range(max(counts, default=0))
    ]
