#include "onnxruntime_c/custom_ops.h"

#include <cstdio>

#include "keelrt/operators.hpp"
#include "onnxruntime_c/kernels.h"
#include "onnxruntime_c/op_schema.h"
#include "onnxruntime_c/options.h"
#include "onnxruntime_c/table.h"
#include "os/plugin.h"

namespace keel::compat {
namespace {

const OrtApi* own_api() { return api_base().GetApi(0); }

// Operators before version 16 can fail only by throwing. Their exception comes from another copy of the unwinder, and
// this library's copy cannot catch it before it has set itself up, which it does at its first own exception.
void prepare_unwinder() {
  try {
    refuse(ORT_FAIL, "");
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch)
  }
}

// The kernel of one node. It copies the operator's functions, since some libraries move their operators later.
class CustomKernel {
 public:
  CustomKernel(const CustomOps::Overloads& overloads, const KeelrtNode& node) : info_{&overloads, &node} {
    const OrtCustomOp& op = choose(overloads, node);
    const bool has_statuses = op.version >= 16;
    compute_ = op.KernelCompute;
    compute_with_status_ = has_statuses ? op.KernelComputeV2 : nullptr;
    destroy_ = op.KernelDestroy;
    if (has_statuses && op.CreateKernelV2 != nullptr && (compute_ == nullptr || op.CreateKernel == nullptr)) {
      check(op.CreateKernelV2(&op, own_api(), &info_, &kernel_));
    } else {
      kernel_ = not_null(op.CreateKernel, "the operator's CreateKernel")(&op, own_api(), &info_);
    }
  }
  ~CustomKernel() {
    if (destroy_ != nullptr) destroy_(kernel_);
  }
  CustomKernel(const CustomKernel&) = delete;
  CustomKernel& operator=(const CustomKernel&) = delete;

  void run(KeelrtCall* call, std::span<const KeelrtTensor> inputs) const {
    OrtKernelContext context(info_, call, inputs);
    if (compute_with_status_ != nullptr) {
      check(compute_with_status_(kernel_, &context));
    } else {
      not_null(compute_, "the operator's KernelCompute")(kernel_, &context);
    }
    context.deliver_strings();
  }

 private:
  const OrtCustomOp& choose(const CustomOps::Overloads& overloads, const KeelrtNode& node) {
    std::vector<std::string> misfits;
    for (const OrtCustomOp* op : overloads.ops) {
      const OpSchema schema(*op);
      std::string misfit = schema.misfit(node);
      if (misfit.empty()) {
        schema.set_output_types(node);
        info_.since_version = schema.first_version();
        return *op;
      }
      if (std::ranges::find(misfits, misfit) == misfits.end()) misfits.push_back(std::move(misfit));
    }
    refuse(ORT_FAIL, "the custom operator {}", joined(misfits, "; another form of it "));
  }

  OrtKernelInfo info_;
  void* kernel_ = nullptr;
  void (*compute_)(void*, OrtKernelContext*) = nullptr;
  OrtStatus* (*compute_with_status_)(void*, OrtKernelContext*) = nullptr;
  void (*destroy_)(void*) = nullptr;
};

void* create_kernel(void* overloads, KeelrtCall* call, const KeelrtNode* node) {
  CustomKernel* kernel = nullptr;
  keelrt::detail::report_to(
      call, [&] { kernel = new CustomKernel(*static_cast<const CustomOps::Overloads*>(overloads), *node); });
  return kernel;
}

void run_kernel(void* kernel, KeelrtCall* call, const KeelrtTensor* inputs, size_t count) {
  keelrt::detail::report_to(call, [&] { static_cast<const CustomKernel*>(kernel)->run(call, {inputs, count}); });
}

void destroy_kernel(void* kernel) { delete static_cast<CustomKernel*>(kernel); }

// `library` is null for the program itself.
void call_registration(OrtSessionOptions& options, void* library, const char* name, std::string_view place) {
  using Register = OrtStatus* (*)(OrtSessionOptions*, const OrtApiBase*);
  const auto function = reinterpret_cast<Register>(os::find_in_plugin(library, name));
  if (function == nullptr) refuse(ORT_FAIL, "{} has no function {}", place, name);
  prepare_unwinder();
  check(function(&options, &api_base()));
}

// The library is never unloaded here, since sessions may outlive the options.
void* register_library(OrtSessionOptions& options, const Path& path) {
  if (path.empty()) refuse(ORT_INVALID_ARGUMENT, "the library's path is empty");
  void* const library = os::open_plugin(path);
  call_registration(options, library, "RegisterCustomOps", path.string());
  return library;
}

}  // namespace

CustomOps::CustomOps(const OrtSessionOptions& options, const Logger& its_logger)
    : logger{its_logger}, config(options.config) {
  prepare_unwinder();
  for (const OrtCustomOpDomain& domain : options.custom_domains) {
    for (const OrtCustomOp* op : *domain.ops)
      overloads_[{domain.name, not_null(op->GetName(op), "an operator's name")}].ops.push_back(op);
  }
  for (auto& [name, overloads] : overloads_) {
    overloads.all = this;
    overloads.domain = name.first;
    overloads.op_type = name.second;
    callbacks_.push_back(
        {name.first.c_str(), name.second.c_str(), &overloads, create_kernel, run_kernel, destroy_kernel});
  }
  raw = {.struct_size = sizeof(raw), .callbacks = callbacks_.data(), .callback_count = callbacks_.size()};
}

void add_custom_ops(Table& table) {
  using Options = OrtSessionOptions&;
  using Domain = OrtCustomOpDomain;
  table.offer<Slot::CreateCustomOpDomain>([](const std::string& name, Domain*& out) { out = new Domain{name}; });
  table.offer_release<Slot::ReleaseCustomOpDomain, Domain>();
  table.offer<Slot::CustomOpDomain_Add>([](Domain& domain, const OrtCustomOp& op) { domain.ops->push_back(&op); });
  table.offer<Slot::AddCustomOpDomain>(
      [](Options options, Domain& domain) { options.custom_domains.push_back(domain); });
  table.offer<Slot::RegisterCustomOpsLibrary>([](Options options, const std::string& path, void** handle) {
    void* const library = register_library(options, path);
    if (handle != nullptr) *handle = library;
  });
  table.offer<Slot::RegisterCustomOpsLibrary_V2>(
      [](Options options, const Path& path) { register_library(options, path); });
  table.offer<Slot::RegisterCustomOpsUsingFunction>([](Options options, const std::string& name) {
    call_registration(options, nullptr, name.c_str(), "the program");
  });
}

}  // namespace keel::compat

// The Python package's way to a library's operators. Null, with the reason in `error`, if they cannot be loaded.
// Otherwise `*operators` lives until the result is released.
extern "C" KEEL_ORT_EXPORT void* keelrt_ort_load_operators(const char* path, const KeelrtOperators** operators,
                                                           char* error, size_t room) noexcept {
  using namespace keel::compat;
  try {
    OrtSessionOptions options;
    register_library(options, path);
    auto* const loaded = new CustomOps(options, Logger());
    *operators = &loaded->raw;
    return loaded;
  } catch (const std::exception& failure) {
    std::snprintf(error, room, "%s", failure.what());
    return nullptr;
  }
}

extern "C" KEEL_ORT_EXPORT void keelrt_ort_release_operators(void* loaded) noexcept {
  delete static_cast<keel::compat::CustomOps*>(loaded);
}
