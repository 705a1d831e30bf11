#include "tools/images/settings.h"

#include <utility>

#include "keelrt/batching.hpp"
#include "keelrt/model.h"
#include "os/threads.h"
#include "tools/diagnose/wording.h"

#include "keelrt/build.hpp"
#include "tools/common/text.h"
#include "tools/images/recipe.h"

namespace keelrt::tools::images {
namespace {

// The pixels of a default batch: 64 images of the usual size fill a GPU, and 8 keep a CPU's work in its caches.
constexpr int64_t kGpuBatchPixels = int64_t{64} * 224 * 224;
constexpr int64_t kCpuBatchPixels = int64_t{8} * 224 * 224;
constexpr int64_t kLargestDefaultBatch = 256;

// Of an engine file's first profile, channels last. Empty if there is none.
Shape tuned_shape(const Engine& engine, const KeelrtImageInput& image) {
  const std::vector<Profile> all = profiles(engine);
  if (all.empty() || all.front().empty()) return {};
  Shape shape = all.front().begin()->second.opt;
  if (shape.size() != 4) return {};
  if (image.layout == KEELRT_LAYOUT_NCHW) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

Size crop_for(const ImageArguments& arguments, std::span<const TensorInfo::Axis> axes, const Shape& tuned,
              Size exported) {
  const auto side = [&](size_t axis) {
    if (axes[axis].size >= 0) return axes[axis].size;
    return !tuned.empty() ? tuned[axis] : (axis == 1 ? exported.height : exported.width);
  };
  const Size crop = arguments.size.empty() ? Size{side(1), side(2)} : parse_size("--size", arguments.size);
  if (crop.height <= 0 || crop.width <= 0) reject("the model takes images of any size, so give one, as in --size 224");
  for (const auto& [declared, asked] : {std::pair(axes[1].size, crop.height), std::pair(axes[2].size, crop.width)}) {
    if (declared >= 0 && declared != asked)
      reject("--size is {}, but the model fixes a side at {}", size_text(crop), declared);
  }
  return crop;
}

const KeelrtTensorInfo& inferred_output(const Engine& engine, std::string_view name) {
  const auto found = std::ranges::find(engine.outputs(), name, &TensorInfo::name);
  return *keelrt_engine_inferred_output(engine.raw(), found - engine.outputs().begin());
}

bool starts_with_axis(const KeelrtTensorInfo& output, const TensorInfo::Axis& batch) {
  if (output.rank < 1) return false;
  return batch.size >= 0 ? output.shape[0] == batch.size : output.shape[0] < 0 && output.dim_names[0] == batch.name;
}

// So that no image changes another's row, they share a run only if the compiler proves that they stay apart.
void keep_images_apart(Job& job) {
  const Preparation& each = job.preparation;
  const TensorView pixels(nullptr, DType::UInt8, {job.fixed_batch, each.crop.height, each.crop.width, each.channels},
                          nullptr, 0);
  const KeelrtBatching facts = batching(job.engine, {pixels}, job.outputs);
  if (facts.rows_are_independent != 0) return;
  const std::string cause = diagnose::printable(facts.why_not_independent);
  const int64_t asked = std::exchange(job.batch, 1);
  if (job.fixed_batch > 0) {
    advise(formatted("The images run one at a time, each in a batch of {} copies, since {}", job.fixed_batch, cause),
           "export the model with a batch of 1");
    return;
  }
  if (asked > 1) advise("The images run one at a time, since " + cause, "change that, or give --batch 1");
  // A batch of one may be squeezed away.
  for (size_t index = 0; index < job.outputs.size() && facts.outputs_have_batch_axis == 0; ++index) {
    if (batching(job.engine, {pixels}, {job.outputs[index]}).outputs_have_batch_axis == 0)
      job.format.has_batch_axis[index] = false;
  }
}

int64_t batch_for(const ImageArguments& arguments, const Job& job, const Shape& tuned) {
  const int64_t fixed = job.fixed_batch;
  if (fixed == 0 || (fixed > 0 && arguments.batch > 0 && arguments.batch != fixed))
    reject("the model takes only batches of {}", fixed);
  const int64_t asked = std::max(fixed, arguments.batch);
  for (size_t index = 0; index < job.outputs.size() && asked != 1; ++index) {
    if (job.format.has_batch_axis[index]) continue;
    const std::string fault =
        formatted("the output \"{}\" is not known to have a row for each image", job.outputs[index]);
    if (asked > 1) reject("{}, so the batch must be 1; or choose others with --output-name", fault);
    advise("The images run one at a time, since " + fault, "choose others with --output-name, or give --batch 1");
    return 1;
  }
  if (fixed > 0) return fixed;
  const int64_t pixels = job.preparation.crop.height * job.preparation.crop.width;
  int64_t batch =
      std::clamp<int64_t>((job.is_on_gpu ? kGpuBatchPixels : kCpuBatchPixels) / pixels, 1, kLargestDefaultBatch);
  if (!tuned.empty() && tuned[0] > 1) batch = tuned[0];
  return std::min(asked > 0 ? asked : batch, std::ssize(job.folder.names));
}

}  // namespace

RowFormat row_format_for(const ImageArguments& arguments, const std::filesystem::path& output) {
  std::string name = arguments.format;
  if (name.empty()) name = output.empty() ? "csv" : trimmed(lower_case(output.extension().string()), ".");
  const auto rows_as = [&](Format format) { return RowFormat{format, arguments.top, arguments.softmax}; };
  if (name == "csv") return rows_as(Format::Csv);
  if (name == "jsonl" || name == "ndjson") return rows_as(Format::JsonLines);
  if (name != "npy") reject("{}: its name must end in .csv, .jsonl or .npy, or give --format", output.string());
  if (output.empty()) reject("a .npy file cannot go to standard output; give --output");
  if (arguments.top > 0) reject("--top gives classes and scores, which one array cannot hold; write .csv or .jsonl");
  return rows_as(Format::Npy);
}

std::vector<const char*> outputs_for(const ImageArguments& arguments, Format format, const Engine& engine) {
  std::vector<const char*> all;
  std::vector<const char*> chosen;
  for (const TensorInfo& output : engine.outputs()) {
    all.push_back(output.name.c_str());
    if (!arguments.output_names.empty() && std::ranges::count(arguments.output_names, output.name) == 0) continue;
    if (!holds_numbers(output.dtype) || output.dtype > DType::BFloat16)
      reject("the output \"{}\" is not a tensor of plain numbers; choose others with --output-name", output.name);
    chosen.push_back(all.back());
  }
  for (const std::string& name : arguments.output_names) {
    if (std::ranges::count(engine.outputs(), name, &TensorInfo::name) == 0)
      reject("the model has no output \"{}\", only \"{}\"", name, joined(all, "\", \""));
  }
  if (chosen.empty()) reject("the model has no output");
  if (chosen.size() > 1 && (arguments.top > 0 || arguments.softmax || format == Format::Npy)) {
    reject("{} is for one output, so choose among \"{}\" with --output-name",
           arguments.top > 0 ? "--top" : (arguments.softmax ? "--softmax" : "a .npy file"), joined(chosen, "\", \""));
  }
  return chosen;
}

Job job_for(const ImageArguments& arguments, const RowFormat& format, const Engine& engine,
            const KeelrtImageInput& image, const Folder& folder) {
  const std::vector<TensorInfo::Axis>& axes = *engine.inputs().front().shape;
  const Shape tuned = tuned_shape(engine, image);
  const KeelrtMetadata& metadata = *keelrt_engine_metadata(engine.raw());
  const Size size = crop_for(arguments, axes, tuned, exported_size({metadata.properties, metadata.property_count}));
  const Preparation preparation = preparation_for(arguments, size, axes[3].size, engine.info().kernels);

  Job job{.engine = engine,
          .folder = folder,
          .preparation = preparation,
          .format = format,
          .outputs = outputs_for(arguments, format.format, engine),
          .fixed_batch = axes[0].size,
          .workers = arguments.workers > 0 ? arguments.workers : keel::os::usable_threads(),
          .is_on_gpu = std::string_view(engine.info().device) != "cpu"};
  job.format.has_placement = preparation.letterboxes;
  bool gives_vectors = true;
  for (const char* name : job.outputs) {
    const KeelrtTensorInfo& output = inferred_output(engine, name);
    job.format.has_batch_axis.push_back(starts_with_axis(output, axes[0]));
    gives_vectors = gives_vectors && output.rank <= 2 && job.format.has_batch_axis.back();
  }
  job.batch = batch_for(arguments, job, tuned);
  if (job.fixed_batch != 1) keep_images_apart(job);
  if (!gives_vectors && arguments.resize.empty() && preparation.shorter_side > 0) {
    advise("The pictures' edges are cropped, as for a classifier",
           formatted("give --letterbox or --resize {} to keep them", size_text(preparation.crop)));
  }
  return job;
}

}  // namespace keelrt::tools::images
