#include "compiler/planning/arrange_constants.h"

#include <algorithm>

#include "base/checked.h"
#include "ir/build.h"

namespace keel::compiler {
namespace {

// An innermost loop shorter than this leaves vectors mostly empty.
constexpr int64_t kShortLoop = 16;

bool is_dense_or_fixed(const Dim& stride) { return stride == 0 || stride == 1; }

class Arranger {
 public:
  Arranger(loop::Program& program, const std::vector<std::optional<int64_t>>& constant_sizes)
      : program_(program), constant_sizes_(constant_sizes) {
    for (loop::Instruction& instruction : program.code) {
      if (auto* load = std::get_if<loop::Load>(&instruction.op)) loads_.push_back(load);
    }
  }

  std::vector<std::optional<Arrangement>> run() {
    lengthen_innermost_reduction();
    std::vector<std::optional<Arrangement>> arrangements(constant_sizes_.size());
    const size_t last_parallel = program_.extents.size() - 1;
    for (loop::Load* load : loads_) {
      const std::vector<Dim>& strides = load->offset.strides;
      const bool reads_along = strides.back() == 1 || strides[last_parallel] == 1 || strides.back() == 0;
      if (reads_along) continue;
      arrangements[load->input] = arrangement_of(*load);
      if (arrangements[load->input]) read_densely(*load);
    }
    return arrangements;
  }

 private:
  [[nodiscard]] Shape all_extents() const { return spliced(program_.reduced_extents, 0, 0, program_.extents); }

  [[nodiscard]] std::optional<Arrangement> arrangement_of(const loop::Load& load) const {
    const loop::Offset& offset = load.offset;
    const std::optional<int64_t> size = constant_sizes_[load.input];
    if (!size || load.guard || !offset.terms.empty() || !offset.base.is_constant() || !is_static(offset.strides) ||
        std::ranges::count(loads_, load.input, &loop::Load::input) != 1) {
      return std::nullopt;
    }
    Arrangement arrangement{{}, {}, offset.base.value()};
    const Shape extents = all_extents();
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (offset.strides[axis] == 0) continue;
      if (!extents[axis].is_constant()) return std::nullopt;
      arrangement.sizes.push_back(extents[axis].value());
      arrangement.strides.push_back(offset.strides[axis].value());
    }
    return checked_product(arrangement.sizes) <= *size ? std::optional(arrangement) : std::nullopt;
  }

  void read_densely(loop::Load& load) const {
    const Shape extents = all_extents();
    load.offset.base = 0;
    Dim stride = 1;
    for (size_t axis = extents.size(); axis-- > 0;) {
      if (load.offset.strides[axis] == 0) continue;
      load.offset.strides[axis] = stride;
      stride = stride * extents[axis];
    }
  }

  // Swaps the last two reduced axes if the inner one is short, and only constants would mind.
  void lengthen_innermost_reduction() {
    Shape& extents = program_.reduced_extents;
    if (extents.size() < 2 || !provably_at_most(extents.back() + 1, kShortLoop) ||
        !provably_at_most(kShortLoop, extents[extents.size() - 2]))
      return;
    const size_t outer = program_.extents.size() + extents.size() - 2;
    const auto can_follow = [&](const loop::Load* load) {
      return is_dense_or_fixed(load->offset.strides[outer]) || arrangement_of(*load);
    };
    if (!std::ranges::all_of(loads_, can_follow)) return;
    std::swap(extents[extents.size() - 2], extents.back());
    for (loop::Instruction& instruction : program_.code) {
      if (loop::Offset* offset = loop::offset_of(instruction))
        std::swap(offset->strides[outer], offset->strides.back());
    }
  }

  loop::Program& program_;
  const std::vector<std::optional<int64_t>>& constant_sizes_;
  std::vector<loop::Load*> loads_;
};

}  // namespace

std::vector<std::optional<Arrangement>> arrange_constants(loop::Program& program,
                                                          const std::vector<std::optional<int64_t>>& constant_sizes) {
  return Arranger(program, constant_sizes).run();
}

}  // namespace keel::compiler
