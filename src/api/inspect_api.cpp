// The function of inspect.h.
#include <set>

#include "api/boundary.h"
#include "keelrt/inspect.h"
#include "onnx/format/metadata.h"
#include "onnx/import/registry.h"
#include "session/build/raw_range.h"
#include "session/io/call.h"
#include "session/io/value_signature.h"
#include "session/onnx/model_file.h"

namespace keel::api {
namespace {

// Holds all that its KeelrtContents points to.
class Contents {
 public:
  explicit Contents(ModelFile file)
      : file_(std::move(file)),
        inputs_(file_.model.graph.inputs, "input"),
        outputs_(file_.model.graph.outputs, "output"),
        metadata_(onnx::read_metadata(file_.model)) {
    producer_ = metadata_.producer_name + (metadata_.producer_version.empty() ? "" : " " + metadata_.producer_version);
    raw_ = {.producer = producer_.c_str(), .ir_version = file_.model.ir_version, .opset = file_.model.opset};
    list_values();
    count_operators();
    list_recipe();
    for (const auto& [key, value] : metadata_.properties) properties_.push_back({key.c_str(), value.c_str()});
    raw_.properties = properties_.data();
    raw_.property_count = properties_.size();
    if (file_.format_version != 0) return;
    raw_.data_file_count = file_.model.data_files.size();
    for (const auto& [location, file] : file_.model.data_files) raw_.data_file_bytes += std::ssize(file.bytes);
  }
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;

  [[nodiscard]] const KeelrtContents& raw() const { return raw_; }

 private:
  void list_values() {
    for (const ValueList* list : {&inputs_, &outputs_}) {
      for (size_t i = 0; i < list->declarations().size(); ++i)
        values_.push_back({list->type(i)->text, *list->declarations().at(i)});
    }
    raw_.inputs = values_.data();
    raw_.input_count = inputs_.declarations().size();
    raw_.outputs = values_.data() + raw_.input_count;
    raw_.output_count = outputs_.declarations().size();
  }

  void count_operators() {
    std::vector<const onnx::GraphProto*> graphs{&file_.model.graph};
    std::set<const onnx::FunctionProto*> called;
    for (size_t next = 0; next < graphs.size(); ++next) {
      const onnx::GraphProto& graph = *graphs[next];
      for (const onnx::NamedTensor& initializer : graph.initializers) raw_.weights += initializer.tensor.size();
      for (const onnx::NodeProto& node : graph.nodes) {
        const std::string name = onnx::full_name(node);
        const onnx::FunctionProto* function = onnx::find_function(file_.model.functions, node);
        if (function != nullptr && called.insert(function).second) graphs.push_back(&function->body);
        KeelrtOperatorCount& count = counts_[name];
        ++count.nodes;
        count.is_supported = function != nullptr || onnx::find_operator(name) != nullptr ? 1 : 0;
        for (const onnx::Attribute& attribute : node.attributes) {
          if (const auto* nested = std::get_if<std::shared_ptr<const onnx::GraphProto>>(&attribute.value))
            graphs.push_back(nested->get());
          // Paddle's exports hold their weights in Constant nodes.
          if (const auto* constant = std::get_if<Tensor>(&attribute.value); constant != nullptr && name == "Constant")
            raw_.weights += constant->size();
        }
      }
    }
    for (const auto& [name, count] : counts_) operators_.push_back({name.c_str(), count.nodes, count.is_supported});
    raw_.operators = operators_.data();
    raw_.operator_count = operators_.size();
  }

  void list_recipe() {
    const archive::Recipe& recipe = file_.recipe;
    for (const auto& [nodes, precision] : recipe.node_precisions)
      precisions_.push_back({nodes.c_str(), to_string(precision).data()});
    for (const tuning::ShapeRange& range : recipe.shapes) shapes_.push_back(raw_range(range));
    for (const auto& [conditions, records] : recipe.record_sets) {
      const auto improved = std::ranges::count_if(records, [](const auto& entry) { return entry.second.improves; });
      tunings_.push_back({conditions.device.c_str(), conditions.kernels.c_str(), conditions.precision.c_str(),
                          conditions.release.c_str(), records.size(), static_cast<size_t>(improved)});
    }
    raw_.format_version = file_.format_version;
    raw_.level = recipe.level;
    raw_.precision = to_string(recipe.precision).data();
    raw_.workspace_limit = recipe.workspace_limit == tuning::kNoLimit ? -1 : recipe.workspace_limit;
    raw_.node_precisions = precisions_.data();
    raw_.node_precision_count = precisions_.size();
    raw_.shapes = shapes_.data();
    raw_.shape_count = shapes_.size();
    raw_.tunings = tunings_.data();
    raw_.tuning_count = tunings_.size();
  }

  ModelFile file_;
  ValueList inputs_;
  ValueList outputs_;
  Metadata metadata_;
  std::vector<KeelrtProperty> properties_;
  std::string producer_;
  std::vector<KeelrtDeclaredValue> values_;
  std::map<std::string, KeelrtOperatorCount> counts_;
  std::vector<KeelrtOperatorCount> operators_;
  std::vector<KeelrtNodePrecision> precisions_;
  std::vector<KeelrtShapeRange> shapes_;
  std::vector<KeelrtTuning> tunings_;
  KeelrtContents raw_{};
};

}  // namespace
}  // namespace keel::api

using namespace keel::api;

KeelrtStatus keelrt_inspect(const char* path, const KeelrtContents** contents, KeelrtOwner** owner) {
  return guarded(
      [&] {
        given(contents, "contents") = nullptr;
        given(owner, "owner") = nullptr;
        const auto read = std::make_shared<const Contents>(read_model_file(&given(path, "path")));
        *owner = new KeelrtOwner{read};
        *contents = &read->raw();
      },
      path);
}
