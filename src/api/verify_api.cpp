// The function of verify.h.
#include <cmath>
#include <utility>

#include "api/boundary.h"
#include "keelrt/verify.h"
#include "verify/verify.h"

using namespace keel;
using namespace keel::api;

namespace {

struct HeldReport {
  explicit HeldReport(verify::Report given) : report(std::move(given)) {
    for (const auto& [name, error, limit] : report.outputs) outputs.push_back({name.c_str(), error, limit});
    raw = {static_cast<int32_t>(report.finding.verdict),
           report.finding.text.c_str(),
           report.finding.nodes.c_str(),
           report.finding.kernel.c_str(),
           static_cast<size_t>(report.kernels_checked),
           outputs.size(),
           outputs.data()};
  }

  verify::Report report;
  std::vector<KeelrtOutputCheck> outputs;
  KeelrtVerification raw{};
};

}  // namespace
KeelrtStatus keelrt_verify(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count, double tolerance,
                           const KeelrtVerification** verification, KeelrtOwner** owner) {
  return guarded([&] {
    given(verification, "verification") = nullptr;
    given(owner, "owner") = nullptr;
    if (!std::isfinite(tolerance) || tolerance < 0)
      fail(ErrorCode::InvalidArgument, "the tolerance is {}, but must be a finite number from 0 up", tolerance);
    const auto held = std::make_shared<const HeldReport>(
        given(engine, "engine").verify(given(inputs, input_count, "inputs"), tolerance));
    *owner = new KeelrtOwner{held, {}};
    *verification = &held->raw;
  });
}
