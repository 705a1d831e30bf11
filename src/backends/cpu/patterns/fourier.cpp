// DFT and STFT by a fast transform. The body multiplies by tables, which it computes in each run if the length varies.
#include "backends/cpu/ops/fourier.h"

#include <utility>

#include "backends/cpu/patterns/patterns.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class FourierKind final : public CpuKind {
 public:
  explicit FourierKind(Fourier fourier) : fourier_(std::move(fourier)) {}

  [[nodiscard]] std::string name() const override { return fourier_.name(); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return make_fourier_kernel(machine, fourier_, op);
  }

 private:
  Fourier fourier_;
};

}  // namespace

Graph take_fourier_transforms(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    // Up to this length a GEMM with a constant table is quicker.
    constexpr int64_t kLongestAsGemm = 128;
    const auto* fourier = kind_of<Fourier>(old);
    if (fourier == nullptr || (fourier->length.is_constant() && fourier->length.value() <= kLongestAsGemm))
      return Value();
    const auto kind = std::make_shared<FourierKind>(*fourier);
    const op::Composite& given = *old.as<op::Composite>();
    Values operands = rewriter.inputs(old);
    if (register_type(old.dtype()) == old.dtype()) return add_composite({kind, given.body}, operands)[0];
    // The kernel takes 16-bit signals in float32.
    operands[Fourier::kSignal] = cast(operands[Fourier::kSignal], DType::F32);
    const auto body = [&](Values wide) {
      wide[Fourier::kSignal] = cast(wide[Fourier::kSignal], old.dtype());
      return Values{cast(inline_body(given, wide)[0], DType::F32)};
    };
    return cast(add_composite(kind, operands, body)[0], old.dtype());
  });
}

}  // namespace keel::cpu
