// Threads share the rows. Short float32 rows go through pocketfft several at a time, one in each lane of a vector.
#include "backends/cpu/ops/fourier.h"

#define POCKETFFT_NO_MULTITHREADING
#include <pocketfft.h>

#include <array>
#include <cmath>
#include <mutex>
#include <type_traits>

#include "os/memory.h"

namespace keel::cpu {
namespace {

namespace pocket = pocketfft::detail;

// Longer rows would leave the second-level cache if several went together.
constexpr int64_t kLongestInVectors = 16384;
constexpr auto kFourierLanes = static_cast<int64_t>(pocket::VLEN<float>::val);

// A plan's tables are as large as its signal, so a kernel keeps only those of its latest length.
template <class Plan>
class LatestPlan {
 public:
  // `bytes` bounds what the plan and the transforms with it allocate.
  std::shared_ptr<const Plan> of_length(size_t length, int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (plan_ == nullptr || plan_->length() != length) {
      plan_.reset();
      os::check_room(bytes);
      plan_ = std::make_shared<const Plan>(length);
    }
    return plan_;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const Plan> plan_;
};

// The signal has `kParts` numbers for each time.
template <class T, int64_t kParts>
struct Transform {
  using Plan = std::conditional_t<kParts == 1, pocket::pocketfft_r<T>, pocket::pocketfft_c<T>>;

  int64_t times, length, frequencies;
  int64_t factor_step;
  bool is_inverse;

  // A Pack is a T or a vector of them, and holds one number of each of that many rows.
  template <class Pack>
  void run(const Plan& plan, const Call& call, int64_t first_row, T* numbers) const {
    constexpr int64_t kRows = std::is_same_v<Pack, T> ? 1 : kFourierLanes;
    const double* factors = call.operand<double>(Fourier::kFactors);
    const T* x = call.operand<T>(Fourier::kSignal) + (first_row * times * kParts);
    for (int64_t i = 0; i < times * kParts; ++i) {
      const auto factor = static_cast<T>(factors[i / kParts * factor_step]);
      for (int64_t row = 0; row < kRows; ++row) numbers[(i * kRows) + row] = x[(row * times * kParts) + i] * factor;
    }
    std::fill(numbers + (times * kParts * kRows), numbers + (length * kParts * kRows), T{0});
    if constexpr (kParts == 1) {
      plan.exec(reinterpret_cast<Pack*>(numbers), T{1}, true);
    } else {
      plan.exec(reinterpret_cast<pocket::cmplx<Pack>*>(numbers), T{1}, !is_inverse);
    }
    for (int64_t row = 0; row < kRows; ++row)
      store<kRows>(numbers + row, call.operand<T>(Fourier::kSpectrum) + ((first_row + row) * frequencies * 2));
  }

  template <int64_t kStep>
  void store(const T* numbers, T* y) const {
    if constexpr (kParts == 2) {
      for (int64_t i = 0; i < 2 * frequencies; ++i) y[i] = numbers[i * kStep];
    } else {
      // pocketfft gives half of a real signal's spectrum, without the imaginary parts that are always zero. The other
      // half and the inverse transform are conjugates.
      const T sign = is_inverse ? -1 : 1;
      y[0] = numbers[0];
      y[1] = is_inverse ? 0 : y[0] * static_cast<T>(Fourier::kVanishing);
      for (int64_t k = 1; k < std::min(frequencies, (length / 2) + 1); ++k) {
        y[2 * k] = numbers[((2 * k) - 1) * kStep];
        y[(2 * k) + 1] = 2 * k < length ? sign * numbers[2 * k * kStep] : 0;
      }
      for (int64_t k = (length / 2) + 1; k < frequencies; ++k) {
        y[2 * k] = y[2 * (length - k)];
        y[(2 * k) + 1] = -y[(2 * (length - k)) + 1];
      }
    }
  }

  void run_rows(const Plan& plan, const Call& call, Interval rows, T* numbers) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rows.count == kFourierLanes) return run<pocket::vtype_t<T>>(plan, call, rows.first, numbers);
    }
    for (int64_t row = rows.first; row < rows.end(); ++row) run<T>(plan, call, row, numbers);
  }
};

template <class T, int64_t kParts>
std::unique_ptr<Kernel> fourier_kernel(const Machine& machine, const Fourier& fourier, const operation::Composite& op) {
  using Plan = Transform<T, kParts>::Plan;
  const Shape& signal = op.operands[Fourier::kSignal].shape;
  const Shape dims{signal[0], signal[1], fourier.length, op.results[0].shape[1],
                   product(op.operands[Fourier::kFactors].shape)};
  return kernel_of([machine, dims, is_inverse = fourier.is_inverse,
                    plans = std::make_shared<LatestPlan<Plan>>()](SymbolValues symbols) {
    const std::vector<int64_t> sizes = keel::evaluate(dims, symbols);
    const int64_t rows = sizes[0];
    // An empty signal has one frequency, which is zero.
    const int64_t length = std::max<int64_t>(sizes[2], 1);
    const Transform<T, kParts> transform{sizes[1], length, sizes[3], sizes[4] == 1 ? 0 : 1, is_inverse};
    const int64_t together =
        std::is_same_v<T, float> && length <= kLongestInVectors && rows >= kFourierLanes ? kFourierLanes : 1;
    const Split split(machine, ceil_div(rows, together),
                      static_cast<double>(length * kParts) * (std::log2(length) + static_cast<double>(2 * together)));
    ScratchLayout layout;
    layout.add<T>(checked_mul(length, kParts * together));
    const int64_t workspace = checked_mul(split.threads(), layout.bytes());
    // Bluestein's method, for a length with a large prime factor, keeps several complex arrays of twice that length.
    const int64_t most_allocated = checked_mul(workspace, 20 / kParts);
    return launch_of(formatted("fft {}x{}", rows, length), workspace, [=](const Call& call) {
      const std::shared_ptr<const Plan> plan = plans->of_length(length, most_allocated);
      const os::FloatModeScope mode(std::is_same_v<T, float> ? os::FloatMode::FlushSubnormals
                                                             : os::FloatMode::Standard);
      split.run(call.team, [&](int64_t first, int64_t end, int seat) {
        for (int64_t item = first; item < end; ++item)
          transform.run_rows(*plan, call, part_of(rows, together, item), call.scratch<T>(seat * layout.bytes()));
      });
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> make_fourier_kernel(const Machine& machine, const Fourier& fourier,
                                            const operation::Composite& op) {
  const operation::Operand& signal = op.operands[Fourier::kSignal];
  const bool is_real = signal.shape[2] == 1;
  if (signal.dtype == DType::F64)
    return (is_real ? fourier_kernel<double, 1> : fourier_kernel<double, 2>)(machine, fourier, op);
  return (is_real ? fourier_kernel<float, 1> : fourier_kernel<float, 2>)(machine, fourier, op);
}

}  // namespace keel::cpu
