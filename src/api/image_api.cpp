// The functions of image.h. ONNX nodes are put before the model's input, so every stage treats them as the model's own.
#include <array>
#include <cmath>
#include <cstring>
#include <future>

#include "api/boundary.h"
#include "api/building.h"
#include "base/hash.h"
#include "base/text.h"
#include "keelrt/image.h"

namespace keel::api {
namespace {

constexpr std::string_view kPixels = "keelrt.pixels";
constexpr std::array kImageNetMean{0.485F, 0.456F, 0.406F};
constexpr std::array kImageNetStd{0.229F, 0.224F, 0.225F};

using Axes = std::vector<DeclaredDim>;

[[noreturn]] void refuse_rank(std::string_view input) {
  fail(ErrorCode::InvalidArgument, "its input \"{}\" is not declared with the four axes of a batch of images", input);
}

Declaration& image_input(onnx::GraphProto& graph) {
  if (graph.inputs.size() != 1)
    fail(ErrorCode::InvalidArgument, "it has {} inputs, but images must be its only one", graph.inputs.size());
  Declaration& input = graph.inputs.front();
  if (!input.shape || input.shape->size() != 4 || input.whole) refuse_rank(input.name);
  return input;
}

bool may_be_channels(const DeclaredDim& axis) { return axis.size < 0 || axis.size == 1 || axis.size == 3; }

int32_t layout_of(const Axes& axes) {
  const auto likelihood = [](const DeclaredDim& axis) {
    if (!may_be_channels(axis)) return 0;
    return axis.size > 0 || lower_case(axis.name).find("channel") != std::string::npos ? 2 : 1;
  };
  return likelihood(axes[3]) > likelihood(axes[1]) ? KEELRT_LAYOUT_NHWC : KEELRT_LAYOUT_NCHW;
}

void complete(std::span<float, 3> values, int32_t& count, int32_t channels, const std::array<float, 3>& fallback,
              std::string_view name) {
  if (count != 0 && count != 1 && count != channels)
    fail(ErrorCode::InvalidArgument, "the {} has {} values, but the model takes {} channels", name, count, channels);
  if (count == 0) std::ranges::copy(fallback, values.begin());
  if (count == 1) values[1] = values[2] = values[0];
  count = channels;
}

void complete_normalisation(KeelrtImageInput& image, int32_t channels) {
  const auto fallback = [&](std::array<float, 3> imagenet, float plain) {
    if (image.is_bgr != 0) std::ranges::reverse(imagenet);
    return channels == 3 && image.scale == 0 ? imagenet : std::array{plain, plain, plain};
  };
  complete(image.mean, image.mean_count, channels, fallback(kImageNetMean, 0), "mean");
  complete(image.std, image.std_count, channels, fallback(kImageNetStd, 1), "std");
  if (image.scale == 0) image.scale = 1.F / 255;
  for (int32_t channel = 0; channel < channels; ++channel) {
    if (std::isnormal(image.scale / image.std[channel]) && std::isfinite(image.mean[channel] / image.std[channel]))
      continue;
    fail(ErrorCode::InvalidArgument, "a scale of {}, a mean of {} and a std of {} give no usable numbers", image.scale,
         image.mean[channel], image.std[channel]);
  }
}

// Fills in what the caller left open, and puts the axes in the order of pixels: channels last, and of a known size.
void complete_for_input(KeelrtImageInput& image, std::string_view name, DType dtype, Axes& axes) {
  if (image.layout == KEELRT_LAYOUT_FROM_SHAPE) image.layout = layout_of(axes);
  if (image.layout != KEELRT_LAYOUT_NCHW && image.layout != KEELRT_LAYOUT_NHWC)
    fail(ErrorCode::InvalidArgument, "the layout {} is unknown", image.layout);
  const bool is_planar = image.layout == KEELRT_LAYOUT_NCHW;
  if (is_planar) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  if (!may_be_channels(axes[3])) {
    fail(ErrorCode::InvalidArgument, "as {}, its input \"{}\" has {} channels, but an image has 1 or 3",
         is_planar ? "NCHW" : "NHWC", name, axes[3].size);
  }
  if (axes[3].size < 0) axes[3] = {.size = 3};
  if (is_float(dtype)) {
    complete_normalisation(image, static_cast<int32_t>(axes[3].size));
  } else if (dtype != DType::U8) {
    fail(ErrorCode::InvalidArgument, "its input \"{}\" is {}, but images are given as floats or uint8", name, dtype);
  } else if (image.scale != 0 || image.mean_count != 0 || image.std_count != 0) {
    fail(ErrorCode::InvalidArgument, "its input \"{}\" is uint8, so no scale, mean or std can be applied", name);
  }
}

void hand_back(KeelrtImageInput chosen, KeelrtImageInput& callers) {
  chosen.struct_size = callers.struct_size;
  std::memcpy(&callers, &chosen, std::min(chosen.struct_size, sizeof(chosen)));
}

// Returns the factor and the offset of each channel.
std::array<Tensor, 2> normalisation(const KeelrtImageInput& image) {
  const int32_t channels = image.mean_count;
  std::vector<float> factors;
  std::vector<float> offsets;
  for (int32_t channel = 0; channel < channels; ++channel) {
    factors.push_back(image.scale / image.std[channel]);
    offsets.push_back(-image.mean[channel] / image.std[channel]);
  }
  return {Tensor::of(DType::F32, {channels}, factors), Tensor::of(DType::F32, {channels}, offsets)};
}

// So that the outputs' first axes are inferred: exporters call anything the batch, even a list of detections.
void forget_first_axes(onnx::GraphProto& graph) {
  for (Declaration& output : graph.outputs) {
    if (output.shape && !output.shape->empty() && !output.whole) output.shape->front() = {};
  }
}

void take_pixels(onnx::GraphProto& graph, KeelrtImageInput& image) {
  Declaration& input = image_input(graph);
  Axes& axes = *input.shape;
  const DType dtype = element_type(input.element_type);
  complete_for_input(image, input.name, dtype, axes);
  if (axes[0].size < 0 && axes[0].name.empty()) axes[0].name = "keelrt.batch";

  std::vector<onnx::NodeProto> nodes;
  const auto add = [&](std::string_view name, std::string_view type) -> onnx::NodeProto& {
    const std::string_view operand = nodes.empty() ? kPixels : nodes.back().name;
    return nodes.emplace_back(onnx::NodeProto{.name = name, .op_type = type, .inputs = {operand}, .outputs = {name}});
  };
  if (is_float(dtype)) {
    const auto [factors, offsets] = normalisation(image);
    add("keelrt.floats", "Cast").attributes = {{"to", int64_t{KEELRT_FLOAT32}}};
    add("keelrt.scaled", "Mul").inputs.push_back(graph.initializers.emplace_back("keelrt.factors", factors).name);
    add("keelrt.normalised", "Add").inputs.push_back(graph.initializers.emplace_back("keelrt.offsets", offsets).name);
    if (dtype != DType::F32) add("keelrt.converted", "Cast").attributes = {{"to", input.element_type}};
  }
  if (image.layout == KEELRT_LAYOUT_NCHW)
    add("keelrt.planes", "Transpose").attributes = {{"perm", std::vector<int64_t>{0, 3, 1, 2}}};
  if (nodes.empty()) add("keelrt.bytes", "Identity");
  nodes.back().outputs = {input.name};
  graph.nodes.insert(graph.nodes.begin(), nodes.begin(), nodes.end());
  input.name = kPixels;
  input.element_type = KEELRT_UINT8;
}

}  // namespace
}  // namespace keel::api

KeelrtStatus keelrt_engine_for_images(const char* path, const KeelrtEngineOptions* options, KeelrtImageInput* image,
                                      KeelrtEngine** engine) {
  using namespace keel::api;
  return guarded(
      [&] {
        given(engine, "engine") = nullptr;
        KeelrtImageInput chosen = in_this_version(&given(image, "image"));
        ModelFile file = read_model_file(&given(path, "path"));
        take_pixels(file.model.graph, chosen);
        forget_first_axes(file.model.graph);
        std::future<uint64_t> hash = std::async(std::launch::async, hash_of_model, file.model);
        std::unique_ptr<KeelrtEngine> loaded = load_engine(std::move(file), Options(options));
        loaded->provenance.is_overridden = true;
        chosen.model_hash = hash.get();
        // A job must not resume with other definitions of its operators.
        if (const auto& functions = loaded->model().function_sources; !functions.empty())
          chosen.model_hash ^= keel::hash_of(functions);
        *engine = loaded.release();
        hand_back(chosen, *image);
      },
      path);
}

KeelrtStatus keelrt_image_input_for(const KeelrtTensorInfo* input, KeelrtImageInput* image) {
  using namespace keel::api;
  return guarded([&] {
    KeelrtImageInput chosen = in_this_version(&given(image, "image"));
    const std::string_view name = &given(given(input, "input").name, "input->name");
    if (input->rank != 4) refuse_rank(name);
    Axes axes;
    for (size_t axis = 0; const int64_t size : given(input->shape, 4, "input->shape"))
      axes.push_back(
          {.size = size, .name = &given(given(input->dim_names, 4, "input->dim_names")[axis++], "dim_names[]")});
    complete_for_input(chosen, name, keel::element_type(input->dtype), axes);
    hand_back(chosen, *image);
  });
}
