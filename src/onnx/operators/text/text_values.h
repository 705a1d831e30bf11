// Tensors of strings: in attributes, in host steps, and to and from numbers.
#pragma once

#include <functional>

#include "base/host_function.h"
#include "frontend/strings.h"
#include "onnx/import/node_context.h"

namespace keel::onnx {

using Texts = std::vector<std::string_view>;

// The ids of strings that the model holds, as a vector.
Tensor ids_of(const NodeContext& node, const Texts& texts);

// Fails unless the input is a tensor of strings.
Value text_input(const NodeContext& node, size_t index);

// `sizes` are the new symbols among the results' dims.
Values on_host(NodeContext& node, HostFunction function, const Values& inputs, std::vector<Type> results,
               const Dims& sizes = {});

// A host step that gives one element for each of x's. From and To are the types that store them.
template <class From, class To, class Function>
Value map_on_host(NodeContext& node, std::string name, Value x, DType dtype, Function function) {
  const auto run = [dtype, function](const std::vector<Tensor>& inputs, std::span<int64_t> /*sizes*/) {
    const Tensor result(dtype, inputs[0].shape());
    StringTable& strings = RunStrings::current();
    std::ranges::transform(inputs[0].elements<From>(), result.elements<To>().begin(),
                           [&](From element) { return function(strings, element); });
    return std::vector{result};
  };
  return on_host(node, {std::move(name), run, true}, {x}, {{dtype, x.shape()}})[0];
}

Value numbers_to_text(NodeContext& node, Value x);
// In I64, U64 or F64, whichever holds every value of `to`.
Value text_to_numbers(NodeContext& node, Value ids, DType to);

// Numbers that order as the strings do.
Value alphabetical_ranks(NodeContext& node, Value ids);

}  // namespace keel::onnx
