// What the axes of a model's inputs stand for, by the names and layouts that exporters conventionally use.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "keelrt/keelrt.hpp"

namespace keelrt::tools {

enum class AxisRole : std::uint8_t {
  Other,
  Batch,
  Sequence,  // the tokens or frames of this run
  Past,      // the tokens in a KV cache
  Total,     // both of those, as in a decoder's mask
  Source,    // the encoder's tokens, to which a decoder attends
  Samples,   // of a waveform
  Channels,
  Depth,
  Height,
  Width,
};

// For each input, a role for each declared axis.
std::vector<std::vector<AxisRole>> axis_roles(std::span<const TensorInfo> inputs);

// Whether the name holds one of the parts, which are in lower case, in any letter case.
bool name_holds(std::string_view name, std::initializer_list<std::string_view> parts);

bool is_float(DType dtype);

}  // namespace keelrt::tools
