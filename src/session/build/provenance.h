// How an engine was built, as its engine file would say and as the C API tells it.
#pragma once

#include <vector>

#include "archive/engine_file.h"
#include "keelrt/build.h"

namespace keel::session {

struct Provenance {
  archive::Recipe recipe;
  bool is_overridden = false;  // its model is no longer the one in its bytes, so it cannot be saved
  KeelrtBuildInfo info{};
  std::vector<KeelrtShapeRange> shapes;  // for `info`
};

}  // namespace keel::session
