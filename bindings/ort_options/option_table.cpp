#include "ort_options/option_table.h"

#include <algorithm>
#include <array>

namespace keel::ort_options {
namespace {

using enum Treatment;

constexpr auto kCpuOptions = std::to_array<Option>({{"use_arena", Moot}});

constexpr auto kGpuOptions = std::to_array<Option>({
    {"device_id", Value, "0"},
    {"use_tf32", Flag, "1"},
    {"user_compute_stream", Value, "0"},
    {"has_user_compute_stream", Moot, "0"},
});

template <size_t count>
constexpr auto with_gpu_options(const std::array<Option, count>& own) {
  std::array<Option, kGpuOptions.size() + count> all{};
  std::ranges::copy(own, std::ranges::copy(kGpuOptions, all.begin()).out);
  return all;
}

constexpr auto kCudaOptions = with_gpu_options(std::to_array<Option>({
    {"gpu_mem_limit", Value, "18446744073709551615"},
    {"arena_extend_strategy", Moot},
    {"cudnn_conv1d_pad_to_nc1d", Moot},
    {"cudnn_conv_algo_search", Moot},
    {"cudnn_conv_use_max_workspace", Moot},
    {"do_copy_in_default_stream", Moot},
    {"enable_cuda_graph", Moot},
    {"prefer_nhwc", Moot},
    {"tunable_op_enable", Moot},
    {"tunable_op_max_tuning_duration_ms", Moot},
    {"tunable_op_tuning_enable", Moot},
    {"enable_skip_layer_norm_strict_mode", Ignored},
    {"fuse_conv_bias", Ignored},
    {"gpu_external_alloc", Ignored},
    {"gpu_external_empty_cache", Ignored},
    {"gpu_external_free", Ignored},
    {"sdpa_kernel", Ignored},
    {"use_ep_level_unified_stream", Ignored},
}));

constexpr auto kTensorRtOptions = with_gpu_options(std::to_array<Option>({
    {"gpu_mem_limit", Value},
    {"trt_bf16_enable", Flag, "0"},
    {"trt_builder_optimization_level", Value, "3"},
    {"trt_engine_cache_enable", Flag, "0"},
    {"trt_engine_cache_path", Value, ""},
    {"trt_fp16_enable", Flag, "0"},
    {"trt_max_workspace_size", Value, "0"},
    {"trt_profile_max_shapes", Value, ""},
    {"trt_profile_min_shapes", Value, ""},
    {"trt_profile_opt_shapes", Value, ""},
    {"trt_timing_cache_enable", Flag, "0"},
    {"trt_timing_cache_path", Value, ""},
    {"trt_context_memory_sharing_enable", Moot},
    {"trt_cuda_graph_enable", Moot},
    {"trt_force_sequential_engine_build", Moot},
    {"trt_max_partition_iterations", Moot},
    {"trt_min_subgraph_size", Moot},
    {"trt_auxiliary_streams", Ignored},
    {"trt_build_heuristics_enable", Ignored},
    {"trt_detailed_build_log", Ignored},
    {"trt_dla_core", Ignored},
    {"trt_engine_cache_prefix", Ignored},
    {"trt_engine_hw_compatible", Ignored},
    {"trt_ep_context_embed_mode", Ignored},
    {"trt_ep_context_file_path", Ignored},
    {"trt_force_timing_cache", Ignored},
    {"trt_int8_enable", Ignored},
    {"trt_int8_use_native_calibration_table", Ignored},
    {"trt_layer_norm_fp32_fallback", Ignored},
    {"trt_onnx_model_folder_path", Ignored},
    {"trt_op_types_to_exclude", Ignored},
    {"trt_preview_features", Ignored},
    {"trt_sparsity_enable", Ignored},
    {"trt_tactic_sources", Ignored},
    {"trt_dla_enable", Refused, nullptr, "it does not run on a DLA"},
    {"trt_dump_ep_context_model", Refused, nullptr, "it writes engine files instead; see InferenceSession.save()"},
    {"trt_dump_subgraphs", Refused, nullptr, "it does not split a model; see keelrt.dump()"},
    {"trt_engine_decryption_enable", Refused, nullptr, "it does not encrypt engine files"},
    {"trt_engine_decryption_lib_path", Refused, nullptr, "it does not encrypt engine files"},
    {"trt_extra_plugin_lib_paths", Refused, nullptr, "it cannot load TensorRT's plugins"},
    {"trt_int8_calibration_table_name", Refused, nullptr,
     "it does not quantise; give it a model with QuantizeLinear nodes"},
    {"trt_weight_stripped_engine_enable", Refused, nullptr, "its engine files always hold the weights"},
}));

}  // namespace

std::span<const Option> options_of(Provider provider) {
  if (provider == Provider::Cuda) return kCudaOptions;
  if (provider == Provider::TensorRt) return kTensorRtOptions;
  return kCpuOptions;
}

}  // namespace keel::ort_options
