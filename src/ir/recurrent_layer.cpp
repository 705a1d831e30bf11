#include "ir/recurrent_layer.h"

#include <array>
#include <cmath>

namespace keel {

std::string RecurrentLayer::name() const {
  constexpr std::array kCells{"rnn", "gru", "gru linear_before_reset", "lstm"};
  return formatted("{}{}{}{}", kCells.at(static_cast<size_t>(rules.cell)), rules.couples_gates ? " input_forget" : "",
                   rules.is_reversed ? " reverse" : "",
                   std::isinf(rules.limit) ? "" : formatted(" clip={}", rules.limit));
}

}  // namespace keel
