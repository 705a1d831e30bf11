// Custom operators that were written for ONNX Runtime, as KeelRT's callbacks.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "keelrt/operators.h"
#include "onnxruntime_c/environment.h"

struct OrtSessionOptions;

// A copy shares the list, since an operator may join a domain after that has been added to a session's options.
struct OrtCustomOpDomain {
  std::string name;
  std::shared_ptr<std::vector<const OrtCustomOp*>> ops = std::make_shared<std::vector<const OrtCustomOp*>>();
};

struct OrtLogger : keel::compat::Logger {};

namespace keel::compat {

// The operators of a session's options.
class CustomOps {
 public:
  // Those of one name, which may differ in their provider, their versions and their types.
  struct Overloads {
    const CustomOps* all = nullptr;
    std::vector<const OrtCustomOp*> ops;
    std::string_view domain, op_type;
  };

  CustomOps(const OrtSessionOptions& options, const Logger& its_logger);
  CustomOps(const CustomOps&) = delete;
  CustomOps& operator=(const CustomOps&) = delete;

  OrtLogger logger;
  Entries config;
  KeelrtOperators raw{};

 private:
  std::map<std::pair<std::string, std::string>, Overloads> overloads_;
  std::vector<KeelrtCallback> callbacks_;
};

}  // namespace keel::compat
