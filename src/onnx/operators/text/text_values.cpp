#include "onnx/operators/text/text_values.h"

#include <algorithm>
#include <cmath>

#include "base/scalar_math.h"
#include "base/scan.h"

namespace keel::onnx {
namespace {

std::string real_text(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "INF" : "-INF";
  return formatted("{:.8g}", number);
}

// An integer may be written as any number, and is then rounded towards zero.
template <class T>
T parsed(StringTable& strings, int64_t id) {
  constexpr std::string_view kSpaces = " \t\r\n";
  std::string_view text = strings.text(id);
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  if (text.starts_with('+')) text.remove_prefix(1);
  if (const std::optional<T> exact = parse_as<T>(text)) return *exact;
  if (const std::optional<double> real = parse_as<double>(text)) return scalar::convert<T>(*real);
  fail(ErrorCode::InvalidArgument, "the string \"{}\" is not a number", strings.text(id).substr(0, 100));
}

template <class T>
Value integers_to_text(NodeContext& node, Value x) {
  return map_on_host<T, int64_t>(node, "format numbers", x, DType::I64,
                                 [](StringTable& strings, T number) { return strings.intern(std::to_string(number)); });
}

}  // namespace

Tensor ids_of(const NodeContext& node, const Texts& texts) {
  Integers ids;
  for (const std::string_view text : texts) ids.push_back(node.scope().state().strings.id_of(text));
  return Tensor::of(DType::I64, {std::ssize(ids)}, ids);
}

Value text_input(const NodeContext& node, size_t index) {
  const Item& item = node.item(index);
  if (!item.form.is_text)
    fail(ErrorCode::InvalidModel, "its input {} is {}, but must hold strings", index, item.description());
  return item.tensor();
}

Values on_host(NodeContext& node, HostFunction function, const Values& inputs, std::vector<Type> results,
               const Dims& sizes) {
  op::Host host{std::make_shared<const HostFunction>(std::move(function)), {}};
  for (const Dim& size : sizes) host.symbols.push_back(size.symbol()->id);
  return node.builder().append(std::move(host), inputs, std::move(results));
}

Value numbers_to_text(NodeContext& node, Value x) {
  if (x.dtype() == DType::U64) return integers_to_text<uint64_t>(node, x);
  if (!is_float(x.dtype())) return integers_to_text<int64_t>(node, cast(x, DType::I64));
  return map_on_host<double, int64_t>(
      node, "format numbers", cast(x, DType::F64), DType::I64,
      [](StringTable& strings, double real) { return strings.intern(real_text(real)); });
}

Value text_to_numbers(NodeContext& node, Value ids, DType to) {
  constexpr const char* kName = "parse numbers";
  if (to == DType::U64) return map_on_host<int64_t, uint64_t>(node, kName, ids, to, parsed<uint64_t>);
  if (is_integer(to)) return map_on_host<int64_t, int64_t>(node, kName, ids, DType::I64, parsed<int64_t>);
  return map_on_host<int64_t, double>(node, kName, ids, DType::F64, parsed<double>);
}

Value alphabetical_ranks(NodeContext& node, Value ids) {
  const auto run = [](const std::vector<Tensor>& inputs, std::span<int64_t> /*sizes*/) {
    const StringTable& strings = RunStrings::current();
    const auto text = [&](int64_t id) { return strings.text(id); };
    Integers sorted = inputs[0].integers();
    std::ranges::sort(sorted, {}, text);
    const Tensor ranks(DType::I64, inputs[0].shape());
    std::ranges::transform(inputs[0].elements<int64_t>(), ranks.elements<int64_t>().begin(), [&](int64_t id) {
      return std::ranges::lower_bound(sorted, text(id), {}, text) - sorted.begin();
    });
    return std::vector{ranks};
  };
  return on_host(node, {"sort strings", run}, {ids}, {ids.type()})[0];
}

}  // namespace keel::onnx
