// Makes engines: from a file as it is, or with tuning and its caches. Also writes them.
#pragma once

#include <memory>
#include <ostream>

#include "api/boundary.h"
#include "session/build/build_request.h"
#include "session/onnx/model_file.h"

namespace keel::api {

// Times nothing. An engine file's records apply if they were made under these conditions, and else there is a notice.
std::unique_ptr<KeelrtEngine> load_engine(ModelFile file, Options options);
std::unique_ptr<KeelrtEngine> build_engine(ModelFile file, Options options, const BuildRequest& request);

void write_engine(std::ostream& out, const KeelrtEngine& engine);

}  // namespace keel::api
