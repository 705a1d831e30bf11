// The classification extension.
#pragma once

#include "tools/kserve/inference.h"

namespace keelrt::server {

// The best `count` elements of each row, as "value:index" or "value:index:label". Without a batch axis the whole tensor
// is one row.
Output best_classes(const Output& scores, bool has_batch_axis, size_t count, std::span<const std::string> labels);

}  // namespace keelrt::server
