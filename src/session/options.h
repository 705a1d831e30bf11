// The options of an engine, and the choice of its device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/node_precision.h"
#include "compiler/target.h"
#include "keelrt/keelrt.h"
#include "tuning/records.h"

namespace keel::session {

class GpuBudget;

enum class DeviceKind : std::uint8_t { Auto, Cpu, Cuda };

struct Options {
  // `given` may be null.
  explicit Options(const KeelrtEngineOptions* given);

  void notify(const std::string& message) const;

  DeviceKind device = DeviceKind::Auto;
  BackendOptions cpu;
  BackendOptions gpu;
  std::shared_ptr<GpuBudget> gpu_budget;  // of every plan of the engine; null without a limit
  bool has_precision = false;             // otherwise an engine file's stands
  std::vector<NodePrecision> node_precisions;
  std::shared_ptr<tuning::Choices> choices = std::make_shared<tuning::Choices>();  // of every plan of the engine
  void (*on_notice)(void* user_data, const char* message) = nullptr;
  void* user_data = nullptr;
  const KeelrtOverrides* overrides = nullptr;  // the caller's memory, so it is dropped once it is applied
  const KeelrtOperators* operators = nullptr;  // likewise
};

// In lower case.
Precision parse_precision(const std::string& text);

struct ChosenBackend {
  std::unique_ptr<Backend> backend;
  Precision precision = Precision::Fp32;
  std::string reason;
};

ChosenBackend choose_backend(const Options& options);

}  // namespace keel::session
