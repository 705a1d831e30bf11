// The sizes of the request that a model is being imported for.
#pragma once

#include "shape/dim.h"

namespace keel {

// While one exists, its thread's builders assume nothing that these values of the first symbols refute.
class ExampleSizes {
 public:
  explicit ExampleSizes(SymbolValues values);
  ExampleSizes(const ExampleSizes&) = delete;
  ExampleSizes& operator=(const ExampleSizes&) = delete;
  ~ExampleSizes();

  static bool refute(const Dim& condition);

 private:
  SymbolValues outer_;
};

}  // namespace keel
