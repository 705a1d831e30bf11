#include "onnx/operators/attention/search_caches.h"

#include "ir/composite.h"
#include "onnx/operators/attention/cached_step.h"

namespace keel::onnx {

Value BufferedCache::of(Value buffer, Value beams, const Dim& length, const Dim& shown) {
  return add_composite(std::make_shared<BufferedCache>(length), {buffer, beams}, [&](const Values& x) {
    const auto in_use = [&](Value rows) {
      rows = pad_zeros(rows, 2, 0, length);
      return pad_zeros(x[kBeams] ? following_beams(rows, x[kBeams], rows.builder().size(length)) : rows, 2, 0, shown);
    };
    if (buffer.rank() == 4) return Values{in_use(x[kBuffer])};
    const auto half = [&](int64_t which) {
      return in_use(reshape(slice(x[kBuffer], 0, which, 1), subshape(buffer.shape(), 1, 5)));
    };
    return Values{stack({half(0), half(1)}, 0)};
  })[0];
}

Value SharedByBeams::of(Value cache, const Dim& beams) {
  return add_composite(std::make_shared<SharedByBeams>(beams), {cache},
                       [&](const Values& x) { return Values{repeat_each(x[0], 0, beams)}; })[0];
}

}  // namespace keel::onnx
