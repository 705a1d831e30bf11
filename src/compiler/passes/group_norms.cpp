// Finds group and instance norms whose image comes from a channels-last kernel, and keeps them in that layout.
#include <optional>

#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace keel::passes {
namespace {

// The norm, the reshape back, and a scale and a shift on each side of that.
constexpr int kLongestChain = 6;

struct Match {
  Ref norm;
  Value scale, shift;  // F32, for each channel; absent for 1 and 0
};

class Matcher {
 public:
  Matcher(Rewriter& rewriter, const Shape& image) : rewriter_(rewriter), image_(image) {}

  [[nodiscard]] std::optional<Match> match(Ref value, int steps) const {
    if (steps == 0 || !divides_channels(value)) return std::nullopt;
    if (const auto* norm = value.as<op::Norm>()) {
      const bool is_plain = norm->centred && norm->groups == 0 && !value.input(1) && !value.input(2);
      return is_plain && value.rank() == 3 ? std::optional(Match{value}) : std::nullopt;
    }
    if (value.as<op::Reshape>() != nullptr) return match(value.input(0), steps - 1);
    const bool scales = value.is_map(MapOp::Mul);
    for (size_t side = 0; side < 2 && (scales || value.is_map(MapOp::Add)); ++side) {
      const Ref other = value.input(1 - side);
      if (value.input(side).shape() != value.shape() || (other.rank() > 0 && other.size() != other.dim(1))) continue;
      // A norm that has other users, as in a leaky ReLU, would be computed twice.
      if (rewriter_.uses(value.input(side)) != 1) continue;
      std::optional<Match> found = match(value.input(side), steps - 1);
      if (!found) continue;
      const Value vector = for_each_channel(other);
      if (scales) found->scale = found->scale ? found->scale * vector : vector;
      if (found->shift) found->shift = scales ? found->shift * vector : found->shift + vector;
      if (!found->shift && !scales) found->shift = vector;
      return found;
    }
    return std::nullopt;
  }

 private:
  // Whether axis 0 is the image's, and each position on axis 1 a run of its channels.
  [[nodiscard]] bool divides_channels(Ref value) const {
    return value.rank() >= 3 && value.dim(0) == image_[0] && value.dim(1).is_constant() && value.dim(1) != 0 &&
           image_[1].divisible_by(value.dim(1).value());
  }

  [[nodiscard]] Value for_each_channel(Ref parameter) const {
    return repeat_each(flat(cast(rewriter_(parameter), DType::F32)), 0, floor_div(image_[1], parameter.size()));
  }

  Rewriter& rewriter_;
  const Shape& image_;
};

}  // namespace

Value as_group_norm(Rewriter& rewriter, Ref old) {
  if (old.rank() < 3 || !old.dim(1).is_constant() || register_type(old.dtype()) != DType::F32) return {};
  const std::optional<Match> found = Matcher(rewriter, old.shape()).match(old, kLongestChain);
  if (!found) return {};
  const Value image = reshape(rewriter(found->norm.input(0)), old.shape());
  if (image.dtype() != old.dtype() || !is_channels_first(image)) return {};
  rewriter.absorb(old, {found->norm.input(0)});
  const Value x = move_axis(image, 1, old.rank() - 1);
  const op::Norm norm{.epsilon = found->norm.as<op::Norm>()->epsilon, .groups = found->norm.dim(1).value()};
  return move_axis(rewriter.builder().add(norm, {x, found->scale, found->shift}, x.type()), old.rank() - 1, 1);
}

}  // namespace keel::passes
