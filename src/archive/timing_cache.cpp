#include "archive/timing_cache.h"

#include <array>

#include "archive/engine_file.h"
#include "archive/record_sets.h"
#include "base/text.h"
#include "onnx/format/wire.h"
#include "os/file.h"
#include "os/path.h"

namespace keel::archive {
namespace {

namespace fs = std::filesystem;

constexpr Format kCacheFormat{"\x89KEELTIM", "timing cache", 1};

// Of a missing file too.
SharedBytes contents_of(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(os::system_path(path), ignored) ? os::map_file(path) : SharedBytes();
}

// It may be TensorRT's own cache, or any file that was named by mistake.
void set_aside(const fs::path& path, Notify notify) {
  std::error_code error;
  fs::path kept = path.string() + ".old";
  for (int number = 2; fs::exists(os::system_path(kept), error); ++number)
    kept = formatted("{}.old{}", path.string(), number);
  fs::copy_file(os::system_path(path), os::system_path(kept), error);
  if (error) fail(ErrorCode::NoSuchFile, "cannot keep a copy of it: {}", error.message());
  notify(formatted("{}: its old contents are kept as {}", path.string(), kept.string()));
}

}  // namespace

tuning::RecordSets read_timing_cache(SharedBytes bytes) {
  if (!bytes.bytes.starts_with(kCacheFormat.magic))
    fail_damaged(kCacheFormat, "it does not start as one of KeelRT's does");
  return read_timing_cache_body(unseal(kCacheFormat, std::move(bytes)).body.bytes);
}

tuning::RecordSets read_timing_cache_body(std::string_view body) {
  tuning::RecordSets sets;
  try {
    for (onnx::WireReader wire(body); wire.next();) {
      if (wire.field() == 1) read_record_set(wire.bytes(), sets);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotOnnx) throw;
    fail_damaged(kCacheFormat, error.what());
  }
  return sets;
}

tuning::RecordSets load_timing_cache(const fs::path& path, Notify notify) {
  SharedBytes bytes;
  try {
    os::check_replaceable(path);
    bytes = contents_of(path);
    if (is_engine_file(bytes.bytes) || (!bytes.bytes.empty() && lower_case(path.extension().string()) == ".onnx"))
      fail(ErrorCode::InvalidArgument, "it is a model, which would be overwritten");
  } catch (const Error& error) {
    fail(error.code(), "the timing cache {}: {}", path.string(), error.what());
  }
  try {
    if (!bytes.bytes.empty()) return read_timing_cache(bytes);
  } catch (const Error& error) {
    notify(formatted("{}: {}; {}", path.string(), error.what(),
                     error.code() == ErrorCode::Unsupported ? "it is left as it is" : "it is being rebuilt"));
  }
  return {};
}

void add_to_timing_cache(const fs::path& path, const tuning::Conditions& conditions, const tuning::Records& records,
                         Notify notify) {
  const auto update = [&] {
    const SharedBytes bytes = contents_of(path);
    std::optional<tuning::RecordSets> old;
    try {
      old = read_timing_cache(bytes);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Unsupported) return;
      if (!bytes.bytes.empty() && !bytes.bytes.starts_with(kCacheFormat.magic)) set_aside(path, notify);
    }
    tuning::RecordSets sets = old.value_or(tuning::RecordSets());
    if (!records.empty()) tuning::merge(sets[conditions], records);
    if (old == sets) return;
    WireWriter wire;
    write_record_sets(wire, 1, sets);
    os::replace_file(path,
                     [&](std::ostream& out) { write_sealed(out, kCacheFormat, std::array{SharedBytes{wire.text()}}); });
  };
  try {
    os::with_folder_locked(path, update);
  } catch (const Error& error) {
    notify(formatted("the timing cache {} was not updated: {}", path.string(), error.what()));
  }
}

}  // namespace keel::archive
