#include "tools/server/models/merging.h"

#include <algorithm>

namespace keelrt::server {
namespace {

// Stands in for a variable size. Most image and text models accept it as a side or a length.
constexpr int64_t kSampleSize = 224;

KeelrtBatching batching_at(const Engine& engine, std::span<const TensorSpec> inputs, std::span<const Shape> shapes,
                           std::span<const TensorSpec> outputs) {
  std::vector<TensorView> views;
  views.reserve(inputs.size());
  for (const TensorSpec& input : inputs)
    views.emplace_back(input.name.c_str(), DType{}, shape_for_model(input, shapes[views.size()]), nullptr, 0);
  std::vector<const char*> names;
  names.reserve(outputs.size());
  for (const TensorSpec& output : outputs) names.push_back(output.name.c_str());
  return batching(engine, views, names);
}

}  // namespace

Shape shape_for_model(const TensorSpec& input, Shape shape) {
  return input.model_shape ? reshaped(shape, input.shape, *input.model_shape) : std::move(shape);
}

KeelrtBatching usual_batching(const Engine& engine, std::span<const TensorSpec> inputs,
                              std::span<const TensorSpec> outputs) {
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (const TensorSpec& input : inputs) shapes.push_back(input.shape);
  const KeelrtBatching general = batching_at(engine, inputs, shapes, outputs);
  if (general.rows_are_independent != 0) return general;
  // Sizes that a model computes in floating point, or divides into windows, can be followed only once they are numbers.
  for (Shape& shape : shapes) std::ranges::replace(shape, -1, kSampleSize);
  const KeelrtBatching sampled = batching_at(engine, inputs, shapes, outputs);
  const bool proves_more =
      sampled.rows_are_independent + sampled.outputs_have_batch_axis > general.outputs_have_batch_axis;
  return proves_more ? sampled : general;
}

bool are_rows_independent(const Engine& engine, const ModelSpec& model, std::span<const Shape> shapes) {
  return batching_at(engine, model.inputs, shapes, model.outputs).rows_are_independent != 0;
}

}  // namespace keelrt::server
