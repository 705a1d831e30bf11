// What a composite computes. Each kind is a subclass, which holds its attributes; ir/composite.h explains composites.
#pragma once

#include <string>

namespace keel {

class CompositeKind {
 public:
  virtual ~CompositeKind() = default;

  // The name and the attributes, as dumps show them.
  [[nodiscard]] virtual std::string name() const = 0;
  // An imported composite falls to its body at once if no back end takes it, so that every pass works on the body. One
  // that back ends take only together with its users stays until the graph is legalised.
  [[nodiscard]] virtual bool waits_for_users() const { return false; }
  // Whether its body is compiled even for the sizes that its kernel serves, so that a build can time both.
  [[nodiscard]] virtual bool competes_with_body() const { return false; }
};

}  // namespace keel
