// `keelrt run`: one run, a summary of each output, and the outputs in a file.
#include <cmath>
#include <limits>

#include "cli/commands.h"
#include "cli/tensor_files.h"
#include "cli/text.h"

namespace keelrt::cli {
namespace {

constexpr size_t kShownValues = 8;

template <class T>
auto as_number(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return +value;
  } else {
    return static_cast<float>(value);
  }
}

// Integers keep all their digits.
template <class Number>
std::string number_text(Number value) {
  if constexpr (std::is_integral_v<Number>) {
    return std::to_string(value);
  } else {
    return formatted("{:.6g}", value);
  }
}

template <class T>
void print_statistics(std::span<T> elements) {
  using Number = decltype(as_number(T{}));
  Number low = std::numeric_limits<Number>::max();
  Number high = std::numeric_limits<Number>::lowest();
  double sum = 0;
  size_t finite = 0;
  for (const T element : elements) {
    const Number value = as_number(element);
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
    sum += static_cast<double>(value);
    ++finite;
  }
  if (finite > 0) print_line("  min {}, max {}, mean {:.6g}", number_text(low), number_text(high), sum / finite);
  if (finite < elements.size()) print_line("  {} values are NaN or infinite", elements.size() - finite);
}

void print_summary(const TensorView& output) {
  print_line("{}", describe(output));
  with_elements(output, []<class T>(std::span<T> elements) {
    std::vector<std::string> shown;
    for (const T value : elements.first(std::min(elements.size(), kShownValues))) {
      shown.push_back(number_text(as_number(value)));
    }
    const bool more = elements.size() > shown.size();
    print_line("  [{}{}]", joined(shown, ", "), more ? ", ..." : "");
    if (more) print_statistics(elements);
  });
}

}  // namespace

void run_command(const ModelArguments& model, const InputArguments& input_arguments, const std::string& output) {
  if (!output.empty()) check_npz_path(output);
  Inputs inputs(input_arguments);
  const Engine engine = load_engine(model);
  inputs.fall_back_on(engine);
  const std::vector<Tensor> outputs = engine.run(inputs.complete(engine.inputs()));
  if (!output.empty()) {
    write_npz(output, outputs);
    tell("Saved the outputs in {}", output);
  }
  for (const Tensor& each : outputs) print_summary(each);
}

}  // namespace keelrt::cli
