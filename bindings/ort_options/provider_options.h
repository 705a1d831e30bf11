// ONNX Runtime's execution providers and their options, read as KeelRT's devices, precisions and tuning. A failure is a
// keel::Error that names the option.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace keel::ort_options {

using Entries = std::map<std::string, std::string>;

enum class Provider : std::uint8_t { Cpu, Cuda, TensorRt };

// Such as "CUDAExecutionProvider".
const char* name_of(Provider provider);
// Takes that name or its short form, in any letter case.
Provider provider_named(const std::string& name);

// Whether an option that is unknown, or whose effect a program would miss, is an error (in Python) or is only added to
// `ignored` (in C).
enum class Strictness : std::uint8_t { Refuse, Report };

// The shapes of one input in one of TensorRT's profiles.
struct ProfileShapes {
  std::string input;
  int profile = 0;
  std::vector<int64_t> min, opt, max;
};

struct ProviderChoice {
  Provider provider = Provider::Cpu;
  int device_id = 0;
  std::string precision;        // empty for the default: an engine file's own, else tf32 where the card has it
  void* stream = nullptr;       // the caller's, whose work each run follows
  size_t gpu_memory_limit = 0;  // 0 for none
  std::vector<ProfileShapes> shapes;
  int level = 0;
  std::optional<int64_t> workspace_limit;
  std::string timing_cache;          // a file
  std::string engine_cache;          // a folder
  std::vector<std::string> ignored;  // the options that ask for something that is not done
  Entries listed;                    // the options that were given, and the defaults of those that take effect
};

// An empty value stands for the default. The shapes are matched up only if `is_final`, since a caller may set the three
// options of a profile in separate calls.
ProviderChoice read_provider(Provider provider, const Entries& entries, Strictness strictness, bool is_final = true);

}  // namespace keel::ort_options
