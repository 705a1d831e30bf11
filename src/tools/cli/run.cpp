// `keelrt run`: one run, a summary of each output, and the outputs in a file.
#include "tools/cli/commands.h"
#include "tools/common/tensor_files.h"
#include "tools/common/text.h"
#include "tools/common/values.h"
#include "tools/images/scores.h"
#include "tools/images/settings.h"

namespace keelrt::tools::cli {
namespace {

std::vector<TensorView> rows_of(const TensorView& scores) {
  if (scores.shape().size() < 2) return {scores};
  std::vector<TensorView> rows;
  for (int64_t row = 0; row < scores.shape()[0]; ++row) rows.push_back(images::row_at(scores, row));
  return rows;
}

std::string top_text(const TensorView& scores, int64_t count) {
  std::string text = describe(scores);
  images::TopK top_k;
  const std::vector<TensorView> rows = rows_of(scores);
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::vector<TensorView> best = top_k.of(rows[row], count);
    for (int64_t rank = 0; rank < count; ++rank) {
      text += formatted("\n  {}class {}: {:.6g}", rows.size() > 1 ? formatted("row {}, ", row) : "",
                        best[0].values<int64_t>()[rank], best[1].values<float>()[rank]);
    }
  }
  return text;
}

}  // namespace

void run_command(const ModelArguments& model, const InputArguments& input_arguments, const std::string& output) {
  const ImageArguments& asked = input_arguments.images;
  if (!output.empty()) check_npz_path(output);
  Inputs inputs(input_arguments);
  const Engine engine = load_engine(model);
  std::vector<const char*> names;
  for (const std::string& name : asked.output_names) names.push_back(name.c_str());
  if (asked.top > 0 || asked.softmax) names = images::outputs_for(asked, images::Format::Csv, engine);
  const std::vector<Tensor> outputs = engine.run(inputs.complete(engine), names);
  if (asked.softmax) std::ranges::for_each(rows_of(outputs.front()), images::apply_softmax);
  const std::string best = asked.top > 0 ? top_text(outputs.front(), asked.top) : "";
  if (!output.empty()) {
    write_npz(output, outputs);
    tell("Saved the outputs in {}", output);
  }
  if (!best.empty()) return print_line("{}", best);
  for (const Tensor& each : outputs) print_summary(each);
}

}  // namespace keelrt::tools::cli
