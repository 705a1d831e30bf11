#include "tuning/output_check.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

namespace keel::tuning {
namespace {

constexpr int64_t kPartBytes = int64_t{64} << 10;
constexpr int64_t kMostParts = 16;
// As a float of any width this is a NaN or near the greatest value, and as an integer it is far from the usual.
constexpr char kPoison = '\x7f';

std::vector<Written> parts_of(const std::vector<Written>& outputs) {
  std::vector<Written> parts;
  for (const Written& output : outputs) {
    if (output.bytes <= kMostParts * kPartBytes) {
      parts.push_back(output);
      continue;
    }
    const int64_t size = size_of(output.dtype);
    const int64_t last = (output.bytes - kPartBytes) / size;
    for (int64_t part = 0; part < kMostParts; ++part)
      parts.push_back({output.data + (last * part / (kMostParts - 1) * size), kPartBytes, output.dtype});
  }
  return parts;
}

// Returns the limit on the relative L2 error. Sums in another order change a last digit, but float32 may also have gone
// through tf32.
double tolerance(DType dtype) {
  if (dtype == DType::BF16) return 2e-2;
  return dtype == DType::F16 ? 4e-3 : 2e-3;
}

template <class T>
bool agree(const T* expected, const T* actual, size_t count, DType dtype) {
  const auto value = [](T element) {
    if constexpr (std::is_class_v<T>) {
      return static_cast<double>(static_cast<float>(element));
    } else {
      return static_cast<double>(element);
    }
  };
  const auto is_poison = [](const T& element) {
    return std::ranges::all_of(std::as_bytes(std::span(&element, 1)),
                               [](std::byte b) { return b == std::byte{kPoison}; });
  };
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < count; ++i) {
    const double a = value(expected[i]);
    const double b = value(actual[i]);
    if (is_float(dtype) && is_poison(expected[i])) {
      // The default did not write here: the place belongs to another step.
      if (!is_poison(actual[i])) return false;
    } else if (!is_float(dtype)) {
      // Requantised sums may round the other way.
      if (std::abs(a - b) > (dtype == DType::U8 || dtype == DType::I8 ? 1 : 0)) return false;
    } else if (std::isfinite(a)) {
      error += (a - b) * (a - b);
      norm += a * a;
    }
  }
  return error <= tolerance(dtype) * tolerance(dtype) * norm;
}

using Contents = std::vector<std::string>;

Contents download(Stream& stream, const std::vector<Written>& parts) {
  Contents contents;
  for (const Written& part : parts)
    stream.download(contents.emplace_back(part.bytes, '\0').data(), part.data, part.bytes);
  return contents;
}

}  // namespace

bool writes_the_same(SegmentReplay& replay, Stream& stream, size_t step, Launch& baseline, Launch& candidate) {
  const std::vector<Written> parts = parts_of(replay.written(step));
  const std::string poison(kMostParts * kPartBytes, kPoison);
  const auto results_of = [&](Launch& launch) {
    for (const Written& part : parts) stream.upload(part.data, poison.data(), part.bytes);
    replay.run(step, launch);
    return download(stream, parts);
  };
  // The step may write only a share of its buffer, beside that of earlier steps.
  const Contents before = download(stream, parts);
  const Contents actual = results_of(candidate);
  const Contents expected = results_of(baseline);
  bool same = true;
  for (size_t index = 0; index < parts.size(); ++index) {
    const Written& part = parts[index];
    stream.upload(part.data, before[index].data(), part.bytes);
    if (!same || expected[index] == actual[index]) continue;
    same = with_storage_type(part.dtype, [&]<class T>(std::type_identity<T>) {
      return agree(reinterpret_cast<const T*>(expected[index].data()), reinterpret_cast<const T*>(actual[index].data()),
                   part.bytes / sizeof(T), part.dtype);
    });
  }
  replay.run(step, baseline);
  return same;
}

}  // namespace keel::tuning
