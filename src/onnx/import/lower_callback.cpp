#include "onnx/import/lower_callback.h"

#include <algorithm>

#include "base/host_function.h"
#include "frontend/call_journal.h"
#include "onnx/import/callbacks.h"
#include "onnx/import/rank_guesser.h"
#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

struct CallbackAxis {
  int64_t size = -1;
  size_t symbol = 0;  // without a size: which of the step's symbols it is
};

struct PlannedResult {
  size_t output = 0;
  std::optional<std::vector<CallbackAxis>> axes;  // absent if it has the shape of an input
};

// Sets the symbols, which start at -1, and returns whether the results are as planned.
bool measure_results(const std::vector<PlannedResult>& planned, const std::vector<Tensor>& results,
                     std::span<int64_t> symbols) {
  const auto fits = [&](const CallbackAxis& axis, int64_t size) {
    if (axis.size >= 0) return axis.size == size;
    if (symbols[axis.symbol] < 0) symbols[axis.symbol] = size;
    return symbols[axis.symbol] == size;
  };
  return std::ranges::equal(planned, results, [&](const PlannedResult& plan, const Tensor& result) {
    return !plan.axes || std::ranges::equal(*plan.axes, result.shape(), fits);
  });
}

// The step's first symbol says whether the results are as planned. If not, the plan stops before anything reads them.
std::vector<Tensor> run_planned(const CallbackKernel& kernel, const std::vector<PlannedResult>& planned,
                                const std::vector<Tensor>& inputs, std::span<int64_t> symbols) {
  const CallbackResults all = CallJournal::call(kernel, inputs, true);
  std::vector<Tensor> results;
  results.reserve(planned.size());
  for (const PlannedResult& plan : planned) results.push_back(all[plan.output]);
  std::ranges::fill(symbols, -1);
  if (measure_results(planned, results, symbols)) {
    symbols[0] = 1;
    return results;
  }
  std::ranges::fill(symbols, 0);
  for (size_t i = 0; i < planned.size(); ++i) {
    const std::optional<std::vector<CallbackAxis>>& axes = planned[i].axes;
    if (!axes) continue;
    std::vector<int64_t> shape;
    for (const CallbackAxis& axis : *axes) shape.push_back(std::max<int64_t>(axis.size, 0));
    results[i] = Tensor(results[i].dtype(), std::move(shape));
  }
  return results;
}

class CallbackStep {
 public:
  explicit CallbackStep(Scope& scope) : scope_(scope), symbols_{scope.new_symbol({0, 1})} {}

  void add_like(size_t output, DType dtype, const Shape& shape) {
    planned_.push_back({output});
    types_.push_back({dtype, shape});
  }

  // Axes of one name are taken to be equal.
  void add(size_t output, DType dtype, const std::vector<DeclaredDim>& dims) {
    std::vector<CallbackAxis> axes;
    Shape shape;
    for (const DeclaredDim& dim : dims) {
      const CallbackAxis axis = axes.emplace_back(dim.size, dim.size < 0 ? symbol_named(dim.name) : 0);
      shape.push_back(dim.size >= 0 ? Dim(dim.size) : symbols_[axis.symbol]);
    }
    planned_.push_back({output, std::move(axes)});
    types_.push_back({dtype, std::move(shape)});
  }

  std::vector<std::optional<Item>> finish(const NodeProto& node, const std::shared_ptr<const CallbackKernel>& kernel,
                                          const Values& inputs, bool assumes) {
    const auto run = [kernel, planned = planned_](const std::vector<Tensor>& given, std::span<int64_t> symbols) {
      return run_planned(*kernel, planned, given, symbols);
    };
    op::Host host{std::make_shared<const HostFunction>(HostFunction{callback_step_name(node), run, false, false}), {}};
    for (const Dim& symbol : symbols_) host.symbols.push_back(symbol.symbol()->id);
    const Values results = scope_.builder().append(std::move(host), inputs, types_);
    if (assumes) assume_of_run(scope_.builder(), symbols_[0]);
    std::vector<std::optional<Item>> items(kernel->outputs.size());
    for (size_t i = 0; i < planned_.size(); ++i) {
      const size_t output = planned_[i].output;
      items[output] = Item(results[i], kernel->outputs[output].element_type == kStringType);
    }
    return items;
  }

 private:
  size_t symbol_named(std::string_view name) {
    if (const auto known = named_.find(name); known != named_.end()) return known->second;
    if (!name.empty()) named_[name] = symbols_.size();
    symbols_.push_back(scope_.new_symbol({0, kDimLimit}));
    return symbols_.size() - 1;
  }

  Scope& scope_;
  std::vector<Dim> symbols_;
  std::map<std::string_view, size_t> named_;
  std::vector<PlannedResult> planned_;
  std::vector<Type> types_;
};

// Declarations are often careless, so no more is assumed than helps a later node. Some exporters write 0 for any size.
std::vector<DeclaredDim> assumed_shape(const Callbacks::Use& use, std::string_view name) {
  if (!use.declared.shape)
    throw DecidedByData(formatted("the model does not declare the rank of its output \"{}\"", name));
  std::vector<DeclaredDim> dims = *use.declared.shape;
  for (DeclaredDim& dim : dims) {
    if (!use.by_node || dim.size == 0 || dim.size > kDimLimit) dim = {};
  }
  return dims;
}

}  // namespace

std::vector<std::optional<Item>> lower_callback(Scope& scope, const NodeProto& node, const Items& inputs) {
  if (scope.state().leaves_callbacks_out) throw DecidedByData("it is a callback");
  Values given;
  std::vector<int64_t> types;
  for (const Item& input : inputs) {
    types.push_back(0);
    if (input.is(Container::Nothing)) continue;
    given.push_back(input.tensor());
    types.back() = input.form.is_text ? kStringType : static_cast<int64_t>(given.back().dtype());
  }
  Callbacks& callbacks = *scope.state().callbacks;
  const std::shared_ptr<const CallbackKernel> kernel = callbacks.kernel_for(node, types);
  CallbackStep step(scope);
  bool assumes = false;
  for (size_t index = 0; index < kernel->outputs.size(); ++index) {
    const CallbackOutput& output = kernel->outputs[index];
    if (!output.is_used) continue;
    const DType dtype = output.element_type == kStringType ? DType::I64 : element_type(output.element_type);
    if (output.like_input) {
      step.add_like(index, dtype, inputs[*output.like_input].tensor().shape());
    } else if (output.shape) {
      std::vector<DeclaredDim> dims;
      for (const int64_t size : *output.shape) dims.push_back({size});
      step.add(index, dtype, dims);
    } else {
      step.add(index, dtype, assumed_shape(callbacks.uses_of(node)[index], node.outputs[index]));
      assumes = true;
    }
  }
  return step.finish(node, kernel, given, assumes);
}

}  // namespace keel::onnx
