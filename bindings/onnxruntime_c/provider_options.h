// ONNX Runtime's execution providers and their options, read as KeelRT's devices, precisions and tuning.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnxruntime_c/environment.h"

namespace keel::compat {

enum class Provider { Cpu, Cuda, TensorRt };

// Such as "CUDAExecutionProvider".
const char* name_of(Provider provider);
// Takes that name or its short form, in any letter case.
Provider provider_named(const std::string& name);

// The shapes of one input in one of TensorRT's profiles.
struct ProfileShapes {
  std::string input;
  int profile = 0;
  std::vector<int64_t> min, opt, max;
};

struct ProviderChoice {
  Provider provider = Provider::Cpu;
  int device_id = 0;
  bool use_tf32 = true;
  std::string half_precision;  // "fp16", "bf16" or nothing
  void* stream = nullptr;      // the caller's, whose work each run follows
  size_t gpu_memory_limit = 0;
  std::vector<ProfileShapes> shapes;
  std::optional<int> level;
  std::optional<int64_t> workspace_limit;
  std::string timing_cache;          // a file
  std::string engine_cache;          // a folder
  std::vector<std::string> ignored;  // the options that ask for something that is not done
};

// Refuses a value that is not of its option's kind. The shapes are read only if `is_final`, since a caller may set the
// three options of a profile in separate calls.
ProviderChoice read_provider(Provider provider, const Entries& entries, bool is_final = true);

}  // namespace keel::compat
