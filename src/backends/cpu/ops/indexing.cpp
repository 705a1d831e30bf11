// Sort, CumSum, NonZero, Scatter and NMS: operations whose order of work depends on the data.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "backends/cpu/ops/operations.h"
#include "base/scalar_math.h"

namespace keel::cpu {
namespace {

// Calls `function(T{})` with the type of an F32, F64, I32 or I64 operand.
template <class Function>
auto with_number_type(DType dtype, const Function& function) {
  if (dtype == DType::F32) return function(float{});
  if (dtype == DType::F64) return function(double{});
  if (dtype == DType::I32) return function(int32_t{});
  ensure(dtype == DType::I64, "this CPU kernel takes only float32, float64, int32 and int64");
  return function(int64_t{});
}

// Flattened, so that the loops around it hold one operation and can be vectorised.
template <ReduceOp kOp, class T>
[[gnu::flatten]] T combined(T a, T b) {
  return scalar::apply(combiner(kOp), a, b);
}

// A key as an integer of the same order, then its position, which settles ties.
using Ranked = std::pair<int64_t, int64_t>;

template <class T>
int64_t rank_of(T key) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(key)) return std::numeric_limits<int64_t>::max();
    const auto size = std::bit_cast<int64_t>(std::abs(static_cast<double>(key)));
    return key < 0 ? -size : size;
  } else {
    return key;
  }
}

// What a key must beat to be among the first `keep`, going by the last `keep` keys, if that is stricter than `bar`.
// Without it, every key of a row that steadily improves would enter the shortlist.
template <class T, bool kDescending>
T bar_from_end(std::span<const T> last, T bar) {
  const auto beats = [](T a, T b) { return kDescending ? a > b : a < b; };
  if (!std::ranges::all_of(last, [&](T key) { return beats(key, bar); })) return bar;
  const T worst = std::ranges::max(last, beats);
  if constexpr (std::is_floating_point_v<T>) {
    return std::nextafter(worst, bar);
  } else {
    return worst + (kDescending ? -1 : 1);
  }
}

// The position of the first of the best among 16 keys or more, or nothing if some key is NaN.
template <class T, bool kDescending>
std::optional<int64_t> position_of_best(std::span<const T> keys) {
  constexpr size_t kChains = 16;
  const auto better = [](T a, T b) { return kDescending ? std::max(a, b) : std::min(a, b); };
  std::array<T, kChains> chains;
  chains.fill(keys[0]);
  int unordered = 0;
  for (size_t first = 0; first < keys.size(); first += kChains) {
    const T* block = &keys[std::min(first, keys.size() - kChains)];
#pragma GCC unroll 1
    for (size_t i = 0; i < kChains; ++i) {
      chains[i] = better(chains[i], block[i]);
      unordered |= std::isnan(block[i]) ? -1 : 0;
    }
  }
  if (unordered != 0) return std::nullopt;
  return std::ranges::find(keys, std::reduce(chains.begin(), chains.end(), keys[0], better)) - keys.begin();
}

// Leaves a superset of the row's first `keep` elements in `buffer`, and returns their number. Each time the buffer
// fills, it is cut to `keep`, and later elements must beat the last of those; so the time is linear in the row.
template <class T, bool kDescending>
int64_t shortlist(const void* rows, Interval row, int64_t keep, std::span<Ranked> buffer) {
  // So few are kept in order instead, which raises the bar with each element that passes it.
  constexpr int64_t kMostInOrder = 16;
  constexpr int64_t kBlock = 16;
  const T* keys = static_cast<const T*>(rows) + row.first;
  const auto ranked = [&](int64_t i) { return Ranked{rank_of(keys[i]) ^ (kDescending ? -1 : 0), i}; };
  // In a short row, the few keys that raise the bar would take most of the time.
  constexpr int64_t kShortRow = 256;
  if (keep == 1 && row.count >= kBlock && row.count <= kShortRow) {
    if (const std::optional<int64_t> best = position_of_best<T, kDescending>({keys, keys + row.count})) {
      buffer[0] = ranked(*best);
      return 1;
    }
  }
  const int64_t room = keep <= kMostInOrder ? keep : std::ssize(buffer);
  for (int64_t i = 0; i < room; ++i) buffer[i] = ranked(i);
  if (room == row.count) return room;
  const auto cut = [&] { std::nth_element(buffer.data(), &buffer[keep - 1], buffer.data() + room); };
  keep <= kMostInOrder ? std::sort(buffer.data(), buffer.data() + keep) : cut();
  int64_t count = keep;
  T bar = bar_from_end<T, kDescending>({keys + row.count - keep, keys + row.count}, keys[buffer[keep - 1].second]);
  // True of NaN too, which only its rank can place.
  const auto may_beat = [&](T key) { return kDescending ? !(key <= bar) : !(key >= bar); };
  for (int64_t first = room; first < row.count; first += kBlock) {
    if (first + kBlock <= row.count) {
      int any = 0;
#pragma GCC unroll 1
      for (int64_t i = 0; i < kBlock; ++i) any |= may_beat(keys[first + i]) ? -1 : 0;
      if (any == 0) continue;
    }
    for (int64_t i = first; i < std::min(first + kBlock, row.count); ++i) {
      if (!may_beat(keys[i]) || ranked(i).first >= buffer[keep - 1].first) continue;
      if (keep <= kMostInOrder) {
        const Ranked entry = ranked(i);
        int64_t place = keep - 1;
        for (; place > 0 && entry.first < buffer[place - 1].first; --place) buffer[place] = buffer[place - 1];
        buffer[place] = entry;
      } else {
        buffer[count++] = ranked(i);
        if (count < room) continue;
        cut();
        count = keep;
      }
      if (const T last = keys[buffer[keep - 1].second]; may_beat(last)) bar = last;
    }
  }
  return count;
}

// Over `lanes` of the inner axis, from the start of one outer position.
template <class T>
void running_sums(const Call& call, Interval lanes, int64_t length, int64_t inner) {
  const T* x = call.operand<T>(0) + lanes.first;
  T* y = call.operand<T>(1) + lanes.first;
  std::copy_n(x, lanes.count, y);
  if (inner == 1) {
    T sum = *x;
    for (int64_t i = 1; i < length; ++i) y[i] = sum = combined<ReduceOp::Sum>(sum, x[i]);
    return;
  }
  for (int64_t row = inner; row < length * inner; row += inner) {
    for (int64_t i = row; i < row + lanes.count; ++i) y[i] = combined<ReduceOp::Sum>(y[i - inner], x[i]);
  }
}

struct Updates {
  int64_t rows, columns, count;
};

template <class T, ReduceOp kOp>
void combine_rows(const Call& call, Updates updates) {
  const auto* positions = call.operand<int64_t>(1);
  const T* x = call.operand<T>(2);
  T* y = call.operand<T>(3);
  const auto apply = [&](auto columns) {
    for (int64_t i = 0; i < updates.count; ++i, x += columns) {
      if (positions[i] < 0 || positions[i] >= updates.rows) continue;
      T* row = y + (positions[i] * columns);
      for (int64_t column = 0; column < columns; ++column) row[column] = combined<kOp>(row[column], x[column]);
    }
  };
  updates.columns == 1 ? apply(std::integral_constant<int64_t, 1>()) : apply(updates.columns);
}

template <class T>
auto row_combiner(ReduceOp op) {
  if (op == ReduceOp::Sum) return &combine_rows<T, ReduceOp::Sum>;
  if (op == ReduceOp::Product) return &combine_rows<T, ReduceOp::Product>;
  return op == ReduceOp::Min ? &combine_rows<T, ReduceOp::Min> : &combine_rows<T, ReduceOp::Max>;
}

struct Box {
  float low_y, low_x, high_y, high_x;

  [[nodiscard]] float area() const { return (high_y - low_y) * (high_x - low_x); }
  [[nodiscard]] bool has_area() const { return high_y > low_y && high_x > low_x && area() > 0; }

  [[nodiscard]] float overlap(const Box& other) const {
    const float height = std::min(high_y, other.high_y) - std::max(low_y, other.low_y);
    const float width = std::min(high_x, other.high_x) - std::max(low_x, other.low_x);
    const float intersection = std::max(height, 0.0F) * std::max(width, 0.0F);
    return intersection / (area() + other.area() - intersection);
  }
};

// Some kept boxes, coordinate by coordinate, so that a candidate meets them in vectors.
struct BoxBlock {
  static constexpr int64_t kSize = 16;

  std::array<float, kSize> low_y, low_x, high_y, high_x;

  // It fills the later places too, which then change no answer.
  void set_from(int64_t place, const Box& box) {
    for (int64_t i = place; i < kSize; ++i)
      std::tie(low_y[i], low_x[i], high_y[i], high_x[i]) = std::tie(box.low_y, box.low_x, box.high_y, box.high_x);
  }

  [[nodiscard, gnu::flatten]] bool suppresses(Box box, float threshold) const {
    int any = 0;
#pragma GCC unroll 1
    for (int64_t i = 0; i < kSize; ++i)
      any |= Box{low_y[i], low_x[i], high_y[i], high_x[i]}.overlap(box) > threshold ? -1 : 0;
    return any != 0;
  }
};

// `winners` has room for each box that can be kept.
void nms_row(const Call& call, Interval row, int64_t limit, BoxBlock* winners) {
  const float threshold = *call.operand<float>(2);
  int64_t count = 0;
  for (int64_t i = row.first; i < row.end(); ++i) {
    const Box box = call.operand<Box>(0)[i];
    bool keep = limit > 0 && call.operand<uint8_t>(1)[i] != 0;
    if (keep && box.has_area()) {
      keep = std::none_of(winners, winners + ceil_div(count, BoxBlock::kSize),
                          [&](const BoxBlock& block) { return block.suppresses(box, threshold); });
      if (keep) winners[count / BoxBlock::kSize].set_from(count % BoxBlock::kSize, box);
      if (keep) ++count;
    }
    call.operand<uint8_t>(3)[i] = keep ? 1 : 0;
    if (keep) --limit;
  }
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Sort& op) {
  const auto select = with_number_type(
      op.dtype, [&]<class T>(T) { return op.descending ? &shortlist<T, true> : &shortlist<T, false>; });
  return kernel_of([=](SymbolValues symbols) {
    const int64_t columns = op.columns.evaluate(symbols);
    const int64_t keep = op.keep ? std::clamp<int64_t>(op.keep->evaluate(symbols), 1, columns) : columns;
    const int64_t room = std::min(columns, (2 * keep) + 16);
    const Split split(machine, op.rows.evaluate(symbols), static_cast<double>(columns + (100 * room)));
    ScratchLayout layout;
    layout.add<Ranked>(room);
    return launch_of("sort", checked_mul(split.threads(), layout.bytes()), [=](const Call& call) {
      split.run(call.team, [&](int64_t first, int64_t end, int seat) {
        auto* ranked = call.scratch<Ranked>(seat * layout.bytes());
        for (int64_t at = first * columns; at < end * columns; at += columns) {
          const int64_t count = select(call.operands[0], {at, columns}, keep, std::span(ranked, room));
          if (count > keep) std::nth_element(ranked, ranked + keep, ranked + count);
          std::sort(ranked, ranked + keep);
          for (int64_t i = 0; i < keep; ++i) call.operand<int64_t>(1)[at + i] = ranked[i].second;
        }
      });
    });
  });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::CumSum& op) {
  const auto sums = with_number_type(op.dtype, []<class T>(T) { return &running_sums<T>; });
  return kernel_of([=](SymbolValues symbols) {
    const int64_t length = op.length.evaluate(symbols);
    const int64_t inner = op.inner.evaluate(symbols);
    const int64_t outer = op.outer.evaluate(symbols);
    // A thread takes up to a page of each row. With narrower parts, its prefetcher would take lines from the others.
    constexpr int64_t kPageBytes = 4096;
    const int64_t width = even_part(inner, kPageBytes / size_of(op.dtype), 16);
    const int64_t parts = ceil_div(inner, width);
    const Split split(machine, outer * parts,
                      static_cast<double>(length) * ((static_cast<double>(std::min(width, inner)) / 2) + 3));
    return launch_of("cumsum", 0, [=](const Call& call) {
      split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
        for (int64_t item = first; item < end; ++item) {
          const Interval lanes = part_of(inner, width, item % parts);
          sums(call, {(item / parts * length * inner) + lanes.first, lanes.count}, length, inner);
        }
      });
    });
  });
}

std::unique_ptr<Kernel> make_kernel(const Machine& /*machine*/, const operation::NonZero& op) {
  return kernel_of([=](SymbolValues symbols) {
    return launch_of("nonzero", 0, [size = op.size.evaluate(symbols)](const Call& call) {
      const auto* mask = call.operand<uint8_t>(0);
      auto* positions = call.operand<int64_t>(1);
      int64_t count = 0;
      for (int64_t i = 0; i < size; ++i) {
        positions[count] = i;  // written in any case, as a branch on the mask would be hard to predict
        count += mask[i] != 0 ? 1 : 0;
      }
      *call.operand<int64_t>(2) = count;
    });
  });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Scatter& op) {
  const auto combine =
      op.combine ? with_number_type(op.dtype, [&]<class T>(T) { return row_combiner<T>(*op.combine); }) : nullptr;
  return kernel_of([=](SymbolValues symbols) {
    const int64_t rows = op.rows.evaluate(symbols);
    const int64_t columns = op.columns.evaluate(symbols);
    const int64_t updates = op.updates.evaluate(symbols);
    const int64_t row_bytes = columns * size_of(op.dtype);
    return launch_of("scatter", 0, [=](const Call& call) {
      auto* y = call.operand<std::byte>(3);
      if (y != call.operands[0]) {
        copy_bytes(machine, call.team, y, call.operands[0], rows * row_bytes);
      } else if (call.fault != 0) {
        return;
      }
      if (combine != nullptr) return combine(call, {rows, columns, updates});
      for (int64_t i = 0; i < updates; ++i) {
        const int64_t row = call.operand<int64_t>(1)[i];
        if (row >= 0 && row < rows)
          std::memcpy(y + (row * row_bytes), call.operand<std::byte>(2) + (i * row_bytes), row_bytes);
      }
    });
  });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::NonMaxSuppression& op) {
  return kernel_of([=](SymbolValues symbols) {
    const int64_t boxes = op.boxes.evaluate(symbols);
    const int64_t limit = std::clamp<int64_t>(op.limit.evaluate(symbols), 0, boxes);
    const Split split(machine, op.rows.evaluate(symbols), static_cast<double>(boxes * std::min<int64_t>(limit, 50)));
    ScratchLayout layout;
    layout.add<BoxBlock>(ceil_div(limit, BoxBlock::kSize));
    return launch_of("nms", checked_mul(split.threads(), layout.bytes()), [=](const Call& call) {
      split.run(call.team, [&](int64_t first, int64_t end, int seat) {
        for (int64_t row = first; row < end; ++row) {
          nms_row(call, {row * boxes, boxes}, limit, call.scratch<BoxBlock>(seat * layout.bytes()));
        }
      });
    });
  });
}

}  // namespace keel::cpu
