// Tuning a model while it is loaded, and engine files.
#pragma once

#include "python/engine.h"

namespace keelrt::python {

// Gives the session its engine. `tuning` is a keelrt.BuildOptions.
void build(Session& session, std::string_view source, bool is_path, const Options& options, nb::handle tuning);

void define_engine_files(nb::class_<Session>& engine);

}  // namespace keelrt::python
