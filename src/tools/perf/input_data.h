// The values that requests carry: made up, or from perf_analyzer's kinds of files.
#pragma once

#include "tools/perf/served_model.h"

namespace keelrt::perf {

// The inputs of one item of a batch, with their contents decoded.
using Item = std::vector<server::Input>;

// `inputs` have the shapes that --shape gives, which may still be open. At least `batch` items if they are made up.
std::vector<Item> items_for(std::span<const TensorSpec> inputs, const RequestArguments& arguments);

// Fails if memory cannot hold so many items like this one.
void check_room_for_batch(const Item& item, int64_t size);

// Whether the items are random or zeros, and come from no file.
bool makes_up_data(const RequestArguments& arguments);

}  // namespace keelrt::perf
