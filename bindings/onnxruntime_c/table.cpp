// The way in, statuses, and the functions that stand in the slots that are not offered.
#include "onnxruntime_c/table.h"

#include <cstdio>
#include <memory>
#include <new>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "os/library.h"

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

struct OrtCompileApi;

namespace keel::compat {
namespace {

// Bindings read the API version from the second number. The Python package reports the same.
const char* reported_version() noexcept {
  static const std::string set = os::environment_variable("KEELRT_ONNXRUNTIME_VERSION").value_or("");
  return set.empty() ? "1.32.0" : set.c_str();
}

struct SlotFacts {
  const char* name;
  bool returns_status;
};

constexpr auto kFacts = std::to_array<SlotFacts>({
#define STATUS(name) {#name, true},
#define PLAIN(name) {#name, false},
#include "onnxruntime_c/slots.inc"
#undef STATUS
#undef PLAIN
});

// The table for compiling models is numbered on from the main one.
constexpr size_t kCompileSlots = 64;
constexpr auto kCompileFacts = std::to_array<SlotFacts>({
    {"ReleaseModelCompilationOptions", false},
    {"CreateModelCompilationOptionsFromSessionOptions", true},
});

SlotFacts facts_of(size_t slot) {
  if (slot < kFacts.size()) return kFacts[slot];
  if (slot < Table::kSlots) return {nullptr, true};
  slot -= Table::kSlots;
  return slot < kCompileFacts.size() ? kCompileFacts[slot] : SlotFacts{"OrtCompileApi", true};
}

// Stands for a status that there was no memory for.
OrtStatus no_memory{ORT_FAIL, "out of memory"};

OrtStatus* make_status(OrtErrorCode code, const char* subject, const char* message) noexcept {
  try {
    return new OrtStatus{code, subject != nullptr ? formatted("{}: {}", subject, message) : message};
  } catch (const std::exception&) {
    return &no_memory;
  }
}

OrtErrorCode code_of(int status) {
  switch (status) {
    case KEELRT_INVALID_ARGUMENT: return ORT_INVALID_ARGUMENT;
    case KEELRT_NO_SUCH_FILE: return ORT_NO_SUCHFILE;
    case KEELRT_NOT_ONNX: return ORT_INVALID_PROTOBUF;
    case KEELRT_INVALID_MODEL: return ORT_INVALID_GRAPH;
    case KEELRT_UNSUPPORTED: return ORT_NOT_IMPLEMENTED;
    case KEELRT_DEVICE_UNAVAILABLE:
    case KEELRT_DEVICE_FAILURE: return ORT_EP_FAIL;
    case KEELRT_INTERNAL: return ORT_RUNTIME_EXCEPTION;
    default: return ORT_FAIL;
  }
}

[[gnu::noinline]] OrtStatus* report_absent(size_t slot) noexcept {
  const auto [name, returns_status] = facts_of(slot);
  std::array<char, 160> message{};
  if (name != nullptr) {
    std::snprintf(message.data(), message.size(), "%s is not implemented by KeelRT", name);
  } else {
    std::snprintf(message.data(), message.size(),
                  "function %zu of OrtApi is newer than 1.29, and not implemented by KeelRT", slot);
  }
  if (returns_status) return make_status(ORT_NOT_IMPLEMENTED, nullptr, message.data());
  // An object that cannot be created needs no release.
  if (!std::string_view(name).starts_with("Release")) std::fprintf(stderr, "NOT_IMPLEMENTED: %s\n", message.data());
  return nullptr;
}

// One form serves every signature: the caller clears the arguments away, and null reads as 0, false or nothing.
template <size_t slot>
OrtStatus* absent() {
  return report_absent(slot);
}

template <size_t first, size_t... slots>
constexpr auto absent_functions(std::index_sequence<slots...> /*slots*/) {
  return std::array<OrtStatus* (*)(), sizeof...(slots)>{&absent<first + slots>...};
}

void add_basics(Table& table) {
  table.offer_plain<Slot::CreateStatus>(
      [](OrtErrorCode code, const char* message) { return make_status(code, nullptr, message ? message : ""); });
  table.offer_plain<Slot::GetErrorCode>([](const OrtStatus* status) { return status ? status->code : ORT_OK; });
  table.offer_plain<Slot::GetErrorMessage>(
      [](const OrtStatus* status) { return status ? status->message.c_str() : ""; });
  table.offer_plain<Slot::ReleaseStatus>([](OrtStatus* status) {
    if (status != &no_memory) delete status;
  });
  table.offer_plain<Slot::GetBuildInfoString>([] {
    static const std::string text = formatted("KeelRT {}\n{}", keelrt_version(), keelrt_build_info());
    return text.c_str();
  });
  // Microsoft's C# binding reads this table as it starts.
  table.offer_plain<Slot::GetCompileApi>([] {
    static constexpr auto kFunctions = absent_functions<Table::kSlots>(std::make_index_sequence<kCompileSlots>());
    return reinterpret_cast<const OrtCompileApi*>(kFunctions.data());
  });
}

}  // namespace

void check(KeelrtStatus status) {
  if (status != KEELRT_OK) throw Failure(code_of(status), keelrt_last_error());
}

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus> owned(status != &no_memory ? status : nullptr);
  throw Failure(status->code, status->message);
}

OrtStatus* current_status(Slot slot) noexcept {
  const char* function = kFacts[static_cast<size_t>(slot)].name;
  try {
    throw;
  } catch (const Failure& failure) {
    return make_status(failure.code, function, failure.what());
  } catch (const Error& error) {
    return make_status(code_of(static_cast<int>(error.code())), function, error.what());
  } catch (const std::bad_alloc&) {
    return make_status(ORT_FAIL, function, "out of host memory");
  } catch (const std::exception& error) {
    return make_status(ORT_RUNTIME_EXCEPTION, function, error.what());
  }
}

void detail::refuse_null(int place) { refuse(ORT_INVALID_ARGUMENT, "argument {} is null", place); }

Table::Table() {
  static constexpr auto kAbsent = absent_functions<0>(std::make_index_sequence<kSlots>());
  for (size_t slot = 0; slot < kSlots; ++slot) functions_[slot] = reinterpret_cast<Function>(kAbsent[slot]);
  for (const auto add :
       {add_basics, add_containers, add_custom_ops, add_environment, add_io_binding, add_kernels, add_memory,
        add_metadata, add_options, add_providers, add_run, add_session, add_types, add_values}) {
    add(*this);
  }
}

const Table& Table::whole() {
  static const Table table;
  return table;
}

// The table only ever grows at its end, so one serves every version.
const OrtApiBase& api_base() {
  static constexpr OrtApiBase kBase{
      [](uint32_t /*version*/) noexcept { return reinterpret_cast<const OrtApi*>(Table::whole().functions()); },
      reported_version};
  return kBase;
}

}  // namespace keel::compat

extern "C" KEEL_ORT_EXPORT const OrtApiBase* OrtGetApiBase() noexcept { return &keel::compat::api_base(); }
