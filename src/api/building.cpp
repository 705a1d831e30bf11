#include "api/building.h"

#include <algorithm>
#include <array>
#include <utility>

#include "archive/timing_cache.h"
#include "base/notice.h"
#include "os/file.h"
#include "os/path.h"
#include "session/build/raw_range.h"
#include "session/build/tune_session.h"
#include "session/onnx/overrides.h"

namespace keel::api {
namespace {

namespace fs = std::filesystem;

tuning::Conditions conditions_of(const KeelrtEngine& engine) {
  const KeelrtEngineInfo& info = engine.info();
  return {info.device_name, info.kernels, info.precision, KEELRT_VERSION, engine.provenance.recipe.workspace_limit};
}

std::string text_of(const tuning::Conditions& conditions) {
  return formatted("{} ({} kernels, {}, KeelRT {})", conditions.device, conditions.kernels, conditions.precision,
                   conditions.release);
}

tuning::Records records_for(const tuning::RecordSets& sets, const tuning::Conditions& conditions) {
  const auto found = sets.find(conditions);
  return found != sets.end() ? found->second : tuning::Records();
}

std::unique_ptr<KeelrtEngine> open(ModelFile file, Options options) {
  file.agree_with(options);
  const bool is_overridden =
      options.overrides != nullptr && options.overrides->initializer_count + options.overrides->dim_count > 0;
  onnx::Model model = overridden(std::move(file.model), std::exchange(options.overrides, nullptr));
  auto engine = std::make_unique<KeelrtEngine>(std::move(model), std::move(options));
  engine->provenance = {std::move(file.recipe), is_overridden, {.format_version = file.format_version}};
  engine->options().choices->records = records_for(engine->provenance.recipe.record_sets, conditions_of(*engine));
  return engine;
}

void publish(KeelrtEngine& engine, const TuningEffort& effort) {
  auto& [recipe, is_overridden, info, shapes] = engine.provenance;
  shapes.clear();
  for (const tuning::ShapeRange& range : recipe.shapes) shapes.push_back(raw_range(range));
  const tuning::Records& records = engine.options().choices->records;
  info.level = recipe.level;
  info.shapes = shapes.data();
  info.shape_count = shapes.size();
  info.records = records.size();
  info.timed = effort.sites;
  info.improved = std::ranges::count_if(records, [](const auto& entry) { return entry.second.improves; });
  info.tactics = effort.tactics;
}

// The engine file that a folder keeps for one model, whatever the options and devices.
class CachedEngine {
 public:
  CachedEngine(const fs::path& folder, const KeelrtEngine& engine) : engine_(engine) {
    std::error_code error;
    fs::create_directories(os::system_path(folder), error);
    if (error) fail(ErrorCode::NoSuchFile, "cannot make the engine cache {}: {}", folder.string(), error.message());
    path_ = folder / formatted("keelrt-{:016x}.plan", hash_of_model(engine.model()));
    try {
      if (fs::exists(os::system_path(path_), error)) recipe_ = read();
    } catch (const Error& fault) {
      engine.options().notify(notice_text(formatted("{}: {}; it is being rebuilt", path_.string(), fault.what()),
                                          "check the disk if this happens again"));
    }
  }

  [[nodiscard]] tuning::Records records() const {
    return recipe_ ? records_for(recipe_->record_sets, conditions_of(engine_)) : tuning::Records();
  }

  void update() const {
    archive::Recipe recipe = engine_.provenance.recipe;
    if (recipe_) {
      for (const auto& [conditions, records] : recipe_->record_sets)
        tuning::merge(recipe.record_sets[conditions], records);
      if (recipe.record_sets == recipe_->record_sets) return;
    }
    const onnx::Model& model = engine_.model();
    try {
      os::replace_file(path_, [&](std::ostream& out) {
        archive::write_engine_file(out, {0, recipe, model.source, model.data_files});
      });
    } catch (const Error& error) {
      engine_.options().notify(
          notice_text(formatted("the cached engine {} was not written: {}", path_.string(), error.what()),
                      "choose a folder that can be written"));
    }
  }

 private:
  [[nodiscard]] archive::Recipe read() const {
    SharedBytes bytes = os::map_file(path_);
    if (!archive::is_engine_file(bytes.bytes)) fail(ErrorCode::InvalidModel, "this is not an engine file");
    return archive::read_engine_file(std::move(bytes)).recipe;
  }

  const KeelrtEngine& engine_;
  fs::path path_;
  std::optional<archive::Recipe> recipe_;
};

}  // namespace

std::unique_ptr<KeelrtEngine> load_engine(ModelFile file, Options options) {
  std::unique_ptr<KeelrtEngine> engine = open(std::move(file), std::move(options));
  const tuning::RecordSets& sets = engine->provenance.recipe.record_sets;
  const tuning::Conditions here = conditions_of(*engine);
  // One CPU is as good as another where nothing was tuned.
  const auto serves = [&](const auto& set) {
    return set.first == here || (engine->device().info().is_host && set.second.empty() &&
                                 set.first.kernels == here.kernels && set.first.release == here.release);
  };
  if (!sets.empty() && std::ranges::none_of(sets, serves)) {
    std::vector<std::string> others;
    for (const auto& [conditions, records] : sets) others.push_back(text_of(conditions));
    engine->options().notify(notice_text(
        formatted("this engine was built for {}, so on {} it runs untuned", first_few(others, 1), text_of(here)),
        engine->may_have_tactics() ? "run `keelrt build` on the engine file to tune it here too"
                                   : "ignore this, since there is nothing to tune here"));
  }
  publish(*engine, {});
  return engine;
}

std::unique_ptr<KeelrtEngine> build_engine(ModelFile file, Options options, const BuildRequest& request) {
  const auto notify = [options](const std::string& message) { options.notify(message); };
  request.amend(file.recipe, file.format_version != 0);
  const tuning::RecordSets cache =
      request.timing_cache.empty() ? tuning::RecordSets() : archive::load_timing_cache(request.timing_cache, notify);
  const bool may_time = request.report(0, "compiling");
  std::unique_ptr<KeelrtEngine> engine = open(std::move(file), std::move(options));
  archive::Recipe& recipe = engine->provenance.recipe;
  recipe.shapes = fit_ranges(recipe.shapes, engine->inputs());
  const tuning::Conditions here = conditions_of(*engine);
  tuning::Records& records = engine->options().choices->records;

  std::optional<CachedEngine> cached;
  if (!request.engine_cache.empty()) tuning::merge(records, cached.emplace(request.engine_cache, *engine).records());
  const TuningEffort effort = may_time ? tune(*engine, recipe, records_for(cache, here), request) : TuningEffort();
  recipe.record_sets[here] = records;
  if (!request.timing_cache.empty()) archive::add_to_timing_cache(request.timing_cache, here, records, notify);
  if (cached) cached->update();
  publish(*engine, effort);
  static_cast<void>(request.report(1, "done"));
  return engine;
}

void write_engine(std::ostream& out, const KeelrtEngine& engine) {
  if (engine.provenance.is_overridden)
    fail(ErrorCode::Unsupported,
         "an engine whose sizes or initializers were replaced at load cannot be saved; change the ONNX model instead");
  const onnx::Model& model = engine.model();
  onnx::check_files_unchanged(model);
  archive::write_engine_file(out, {0, engine.provenance.recipe, model.source, model.data_files});
}

}  // namespace keel::api
