#include "archive/timing_cache.h"

#include <array>

#include "archive/engine_file.h"
#include "archive/record_sets.h"
#include "base/file_magic.h"
#include "base/notice.h"
#include "base/text.h"
#include "onnx/format/wire.h"
#include "os/file.h"
#include "os/path.h"

namespace keel::archive {
namespace {

namespace fs = std::filesystem;

constexpr Format kCacheFormat{kTimingCacheMagic, "timing cache", 1};

// A missing file has empty contents.
SharedBytes contents_of(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(os::system_path(path), ignored) ? os::map_file(path) : SharedBytes();
}

// The file may be TensorRT's own cache, or any that was named by mistake. The records then go beside it.
fs::path own_cache_for(fs::path path) {
  while (true) {
    os::check_replaceable(path);
    const SharedBytes file = contents_of(path);
    if (kCacheFormat.magic.starts_with(file.bytes.substr(0, kCacheFormat.magic.size()))) return path;
    path += ".keelrt";
  }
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

tuning::RecordSets load_timing_cache(const fs::path& named, Notify notify) {
  fs::path path;
  SharedBytes bytes;
  try {
    path = own_cache_for(named);
    if (path != named &&
        (is_engine_file(contents_of(named).bytes) || lower_case(named.extension().string()) == ".onnx"))
      fail(ErrorCode::InvalidArgument, "it is a model, which would be overwritten");
    bytes = contents_of(path);
  } catch (const Error& error) {
    fail(error.code(), "the timing cache {}: {}", named.string(), error.what());
  }
  if (path != named) {
    notify(notice_text(formatted("{} is not a timing cache of KeelRT's, so it is left alone and {} is used",
                                 named.string(), path.filename().string()),
                       "name that file instead"));
  }
  try {
    if (!bytes.bytes.empty()) return read_timing_cache(bytes);
  } catch (const Error& error) {
    const bool is_kept = error.code() == ErrorCode::Unsupported;
    notify(notice_text(
        formatted("{}: {}; {}", path.string(), error.what(), is_kept ? "it is left as it is" : "it is being rebuilt"),
        is_kept ? "name another file for this release" : "check the disk if this happens again"));
  }
  return {};
}

void add_to_timing_cache(const fs::path& path, const tuning::Conditions& conditions, const tuning::Records& records,
                         Notify notify) {
  const auto update = [&] {
    const fs::path own = own_cache_for(path);
    const SharedBytes bytes = contents_of(own);
    std::optional<tuning::RecordSets> old;
    try {
      old = read_timing_cache(bytes);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Unsupported) return;
    }
    tuning::RecordSets sets = old.value_or(tuning::RecordSets());
    if (!records.empty()) tuning::merge(sets[conditions], records);
    if (old == sets) return;
    WireWriter wire;
    write_record_sets(wire, 1, sets);
    os::replace_file(own,
                     [&](std::ostream& out) { write_sealed(out, kCacheFormat, std::array{SharedBytes{wire.text()}}); });
  };
  try {
    os::with_folder_locked(path, update);
  } catch (const Error& error) {
    notify(notice_text(formatted("the timing cache {} was not updated: {}", path.string(), error.what()),
                       "name a file that can be written"));
  }
}

}  // namespace keel::archive
