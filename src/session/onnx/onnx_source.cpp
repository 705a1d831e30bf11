#include "session/onnx/onnx_source.h"

#include <algorithm>
#include <utility>

#include "frontend/declared_parts.h"
#include "onnx/format/metadata.h"
#include "onnx/format/node_order.h"
#include "onnx/import/import.h"
#include "os/mapped_file.h"
#include "piecewise/runner.h"

namespace keel::session {
namespace {

// For each name that the graph reads: a number for the one branch of an If that alone reads it, or else 0.
std::map<std::string_view, int64_t> branches_reading(const onnx::GraphProto& graph) {
  std::map<std::string_view, int64_t> readers;
  int64_t branches = 0;
  const auto reader = [&](int64_t branch) {
    return [&readers, branch](std::string_view name) {
      if (int64_t& known = readers.try_emplace(name, branch).first->second; known != branch) known = 0;
    };
  };
  for (const onnx::NodeProto& node : graph.nodes) {
    if (node.op_type != "If") continue;
    for (const onnx::Attribute& attribute : node.attributes) {
      if (const auto* nested = std::get_if<std::shared_ptr<const onnx::GraphProto>>(&attribute.value))
        onnx::for_each_outer_name(**nested, reader(++branches));
    }
  }
  if (readers.empty()) return readers;
  for (const onnx::NodeProto& node : graph.nodes) {
    if (node.op_type == "If") {
      std::ranges::for_each(node.inputs, reader(0));
    } else {
      onnx::for_each_name_used(node, reader(0));
    }
  }
  return readers;
}

}  // namespace

OnnxSource::OnnxSource(onnx::Model model)
    : model_(std::move(model)),
      signature_{.inputs = model_.graph.inputs,
                 .outputs = model_.graph.outputs,
                 .overridable = model_.overridable,
                 .branches = branches_reading(model_.graph),
                 .strings = model_.strings,
                 .calls_back = model_.callbacks != nullptr} {
  onnx::check_operators(model_);
}

Module OnnxSource::import(const InputSpecs& specs) const {
  return onnx::import_model(model_, specs.inputs, specs.symbol_count);
}

Metadata OnnxSource::metadata() const { return onnx::read_metadata(model_); }

std::vector<Origin> OnnxSource::origins() const { return onnx::all_origins(model_); }

void OnnxSource::check_unchanged() const { onnx::check_files_unchanged(model_); }

void OnnxSource::evict_weights() const {
  os::evict_mapped(model_.source.bytes);
  for (const auto& [location, file] : model_.data_files) os::evict_mapped(file.bytes);
}

std::unique_ptr<Source> OnnxSource::without_defaults(std::span<const size_t> replaced) const {
  onnx::Model model = model_;
  model.overridable.clear();
  for (const size_t index : replaced) model.graph.inputs.push_back(model_.overridable[index]);
  split_into_parts(model.graph.inputs, true);
  return std::make_unique<OnnxSource>(std::move(model));
}

std::unique_ptr<PieceRunner> OnnxSource::piece_runner(const PieceHost& host) const {
  return std::make_unique<piecewise::Runner>(piecewise::Host{host, model_});
}

}  // namespace keel::session
