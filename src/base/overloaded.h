// Builds a std::visit visitor from lambdas.
#pragma once

namespace keel {

template <class... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};

}  // namespace keel
