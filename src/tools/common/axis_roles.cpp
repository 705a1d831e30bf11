#include "tools/common/axis_roles.h"

#include <algorithm>
#include <map>

#include "base/dtype.h"
#include "base/text.h"
#include "keelrt/values.hpp"

namespace keelrt::tools {
namespace {

using Axes = std::vector<TensorInfo::Axis>;
using Roles = std::vector<AxisRole>;

AxisRole role_by_name(const std::string& given) {
  using enum AxisRole;
  const std::string name = keel::lower_case(given);
  if (name_holds(name, {"batch"})) return Batch;
  if (name_holds(name, {"total"}) || (name_holds(name, {"past"}) && name_holds(name, {"+"}))) return Total;
  if (name_holds(name, {"past"})) return Past;
  if (name_holds(name, {"encoder_seq"})) return Source;
  if (name == "h" || name_holds(name, {"height"})) return Height;
  if (name == "w" || name_holds(name, {"width"})) return Width;
  if (name_holds(name, {"channel"})) return Channels;
  return name_holds(name, {"seq", "token", "length", "time", "frame", "phoneme"}) ? Sequence : Other;
}

bool holds_indices(const TensorInfo& input) { return input.dtype == DType::Int64 || input.dtype == DType::Int32; }
bool is_mask(const TensorInfo& input) { return name_holds(input.name, {"mask"}); }
bool is_of_encoder(const TensorInfo& input) { return name_holds(input.name, {"encoder", "cross"}); }

bool is_cache(const TensorInfo& input) {
  return input.shape && input.shape->size() >= 3 && !is_mask(input) && name_holds(input.name, {"past", "cache"});
}

bool is_recurrent_state(const TensorInfo& input) {
  const std::string& name = input.name;
  return name == "h" || name == "c" || name == "h0" || name == "c0" ||
         (name_holds(name, {"state"}) && !name_holds(name, {"hidden_state"}));
}

// A cache is [..., tokens, depth], or has its tokens on its only open axis.
void name_cache_axes(const TensorInfo& input, Roles& roles) {
  using enum AxisRole;
  const Axes& axes = *input.shape;
  const auto is_open = [&](size_t axis) { return axes[axis].size < 0 && roles[axis] != Batch; };
  auto tokens = std::ranges::find_if(roles, [](AxisRole role) { return role >= Sequence && role <= Source; });
  if (tokens == roles.end() && is_open(axes.size() - 2)) tokens = roles.end() - 2;
  for (size_t axis = axes.size(); tokens == roles.end() && axis-- > 0;) {
    if (is_open(axis)) tokens = roles.begin() + static_cast<std::ptrdiff_t>(axis);
  }
  if (tokens != roles.end()) *tokens = is_of_encoder(input) || *tokens == Source ? Source : Past;
}

// Of the axes after the batch, by the input's type and rank.
Roles usual_layout(const TensorInfo& input) {
  using enum AxisRole;
  const Axes& axes = *input.shape;
  const auto is_colour = [&](size_t axis) {
    return (axes[axis].size > 0 && axes[axis].size <= 4) || role_by_name(axes[axis].name) == Channels;
  };
  if (axes.size() == 2 && holds_indices(input)) return {is_of_encoder(input) ? Source : Sequence};
  if (!is_float(input.dtype) && input.dtype != DType::UInt8) return {};
  if (axes.size() == 5) return {Channels, Depth, Height, Width};
  if (axes.size() == 4 && !is_mask(input))
    return is_colour(3) && !is_colour(1) ? Roles{Height, Width, Channels} : Roles{Channels, Height, Width};
  if (axes.size() == 3 && (axes[1].size < 0) != (axes[2].size < 0)) return {Sequence, Sequence};
  return {};
}

Roles roles_of(const TensorInfo& input, bool model_has_cache) {
  using enum AxisRole;
  if (!input.shape || input.shape->empty() || !holds_numbers(input.dtype)) return {};
  const Axes& axes = *input.shape;
  Roles roles;
  for (const TensorInfo::Axis& axis : axes) roles.push_back(role_by_name(axis.name));
  if (roles[0] == Other) roles[0] = Batch;
  if (is_cache(input)) {
    name_cache_axes(input, roles);
    return roles;
  }
  // An image may come without a batch, as torchvision's detectors take it.
  if (axes.size() == 3 && axes[0].size == 3 && axes[1].size < 0 && axes[2].size < 0) return {Channels, Height, Width};
  // A recurrent layer's state is [layers, batch, width].
  if (axes.size() == 3 && axes[0].size > 0 && roles[1] == Other && is_recurrent_state(input))
    return {Other, Batch, Other};
  for (size_t axis = 1; const AxisRole usual : usual_layout(input)) {
    if (roles[axis] == Other) roles[axis] = usual;
    ++axis;
  }
  if (axes.size() < 2) return roles;
  if (model_has_cache && is_mask(input) && !is_of_encoder(input) && axes.size() != 3) roles.back() = Total;
  if (is_float(input.dtype) && axes.size() <= 3 && (axes.size() == 2 || axes[1].size == 1) &&
      (name_holds(input.name, {"input_values", "audio", "wav", "pcm"}) || name_holds(axes.back().name, {"samples"})))
    roles.back() = Samples;
  return roles;
}

}  // namespace

bool name_holds(std::string_view name, std::initializer_list<std::string_view> parts) {
  const std::string lower = keel::lower_case(name);
  return std::ranges::any_of(parts, [&](std::string_view part) { return lower.find(part) != std::string::npos; });
}

bool is_float(DType dtype) { return holds_numbers(dtype) && keel::is_float(static_cast<keel::DType>(dtype)); }

std::vector<std::vector<AxisRole>> axis_roles(std::span<const TensorInfo> inputs) {
  const bool has_cache = std::ranges::any_of(inputs, [](const TensorInfo& input) {
    return is_cache(input) && std::ranges::count(roles_of(input, false), AxisRole::Past) > 0;
  });
  std::vector<Roles> all;
  std::map<std::string, AxisRole> by_name;
  for (const TensorInfo& input : inputs) {
    for (size_t axis = 0; const AxisRole role : all.emplace_back(roles_of(input, has_cache))) {
      const std::string& name = (*input.shape)[axis++].name;
      if (!name.empty() && role != AxisRole::Other) by_name.emplace(name, role);
    }
  }
  // Axes that share a name share a size, so they take the first one's role.
  for (size_t index = 0; index < inputs.size(); ++index) {
    for (size_t axis = 0; axis < all[index].size(); ++axis) {
      if (const auto found = by_name.find((*inputs[index].shape)[axis].name); found != by_name.end())
        all[index][axis] = found->second;
    }
  }
  return all;
}

}  // namespace keelrt::tools
