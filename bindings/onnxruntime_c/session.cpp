#include "onnxruntime_c/session.h"

#include <algorithm>
#include <filesystem>

#include "base/notice.h"
#include "keelrt/build.h"
#include "keelrt/model.h"
#include "onnxruntime_c/table.h"
#include "ort_options/default_precision.h"
#include "ort_options/provider_order.h"
#include "ort_options/session_config.h"
#include "os/path.h"

struct OrtPrepackedWeightsContainer {};

namespace keel::compat {
namespace {

struct Source {
  const char* path;
  std::string_view bytes;

  [[nodiscard]] bool is_engine_file() const {
    return ort_options::is_engine_file(path != nullptr ? path : bytes, path != nullptr);
  }
};

Logger logger_for(const OrtEnv& env, const Logger& own) {
  Logger logger = own.function != nullptr ? own : env.logger;
  logger.least_severity = own.least_severity >= 0 ? own.least_severity : env.logger.least_severity;
  logger.id = !own.id.empty() ? own.id : env.logger.id;
  return logger;
}

bool is_on(const OrtSessionOptions& options, const std::string& key) {
  return options.config.contains(key) && options.config.at(key) == "1";
}

std::vector<ProviderChoice> providers_of(const OrtSessionOptions& options) {
  if (options.providers.empty() && options.prefers_gpu)
    return {choice_of(Provider::Cuda, {}), {.provider = Provider::Cpu}};
  return options.providers;
}

OrtMemoryInfo memory_for(const ProviderChoice& choice) {
  if (choice.provider == Provider::Cpu) return {};
  return {.kind = OrtMemoryInfo::Kind::Cuda, .id = choice.device_id};
}

// KeelRT's form of the overrides. It points into the options.
struct Overrides {
  explicit Overrides(const OrtSessionOptions& options) {
    for (const auto& [name, size] : options.sizes_by_name) dims.push_back({name.c_str(), nullptr, size});
    for (const auto& [name, size] : options.sizes_by_denotation) dims.push_back({nullptr, name.c_str(), size});
    for (const auto& [name, value] : options.initializers) initializers.push_back(Views().of(value, name.c_str()));
    raw = {dims.data(), dims.size(), initializers.data(), initializers.size()};
  }

  std::vector<KeelrtDimOverride> dims;
  std::vector<KeelrtTensor> initializers;
  KeelrtOverrides raw{};
};

KeelrtStatus tune(const Source& source, const KeelrtEngineOptions& options, const ProviderChoice& choice,
                  KeelrtEngine** engine) {
  std::vector<KeelrtShapeRange> ranges;
  for (const ort_options::ProfileShapes& shapes : choice.shapes) {
    KeelrtShapeRange& range = ranges.emplace_back(
        KeelrtShapeRange{shapes.input.c_str(), shapes.profile, static_cast<int32_t>(shapes.opt.size())});
    std::ranges::copy(shapes.min, std::begin(range.min));
    std::ranges::copy(shapes.opt, std::begin(range.opt));
    std::ranges::copy(shapes.max, std::begin(range.max));
  }
  if (!choice.timing_cache.empty()) {
    std::filesystem::create_directories(os::system_path(Path(choice.timing_cache).parent_path()));
  }
  const KeelrtBuildOptions build{.struct_size = sizeof(KeelrtBuildOptions),
                                 .shapes = ranges.data(),
                                 .shape_count = ranges.size(),
                                 .has_level = 1,
                                 .level = choice.level,
                                 .has_workspace_limit = choice.workspace_limit.has_value(),
                                 .workspace_limit = choice.workspace_limit.value_or(0),
                                 .timing_cache = choice.timing_cache.c_str(),
                                 .engine_cache = choice.engine_cache.c_str()};
  if (source.path != nullptr) return keelrt_build_from_file(source.path, &options, &build, engine);
  return keelrt_build_from_memory(source.bytes.data(), source.bytes.size(), &options, &build, engine);
}

KeelrtStatus load(const Source& source, KeelrtEngineOptions options, const ProviderChoice& choice,
                  KeelrtEngine** engine) {
  const std::string name = memory_for(choice).device();
  options.device = name.c_str();
  options.gpu_memory_limit = choice.gpu_memory_limit;
  if (choice.provider != Provider::Cpu) {
    KeelrtDevice* device = nullptr;
    if (const KeelrtStatus status = keelrt_device_open(options.device, &device); status != KEELRT_OK) return status;
    if (!choice.precision.empty()) {
      options.precision = choice.precision.c_str();
    } else if (!source.is_engine_file()) {
      options.precision = ort_options::default_precision(*keelrt_device_info(device), "");
    }
  }
  if (choice.provider == Provider::TensorRt) return tune(source, options, choice, engine);
  if (source.path != nullptr) return keelrt_engine_from_file(source.path, &options, engine);
  return keelrt_engine_from_memory(source.bytes.data(), source.bytes.size(), &options, engine);
}

OrtSession* from_file(const OrtEnv& env, const Path& path, const OrtSessionOptions* options) {
  return new OrtSession(env, options != nullptr ? *options : OrtSessionOptions(), path.string().c_str(), {});
}

OrtSession* from_bytes(const OrtEnv& env, const void* bytes, size_t size, const OrtSessionOptions* options) {
  const std::span model = items(static_cast<const char*>(bytes), size);
  return new OrtSession(env, options != nullptr ? *options : OrtSessionOptions(), nullptr,
                        {model.data(), model.size()});
}

}  // namespace

void add_session(Table& table) {
  using Options = const OrtSessionOptions*;
  // Sessions do not share their packed weights.
  using Weights = OrtPrepackedWeightsContainer;
  table.offer_create<Slot::CreatePrepackedWeightsContainer, Weights>();
  table.offer_release<Slot::ReleasePrepackedWeightsContainer, Weights>();
  table.offer<Slot::CreateSession>([](const OrtEnv& env, const Path& path, Options options, OrtSession*& out) {
    out = from_file(env, path, options);
  });
  table.offer<Slot::CreateSessionWithPrepackedWeightsContainer>(
      [](const OrtEnv& env, const Path& path, Options options, Weights* /*weights*/, OrtSession*& out) {
        out = from_file(env, path, options);
      });
  table.offer<Slot::CreateSessionFromArray>([](const OrtEnv& env, const void* bytes, size_t size, Options options,
                                               OrtSession*& out) { out = from_bytes(env, bytes, size, options); });
  table.offer<Slot::CreateSessionFromArrayWithPrepackedWeightsContainer>(
      [](const OrtEnv& env, const void* bytes, size_t size, Options options, Weights* /*weights*/, OrtSession*& out) {
        out = from_bytes(env, bytes, size, options);
      });
  table.offer_release<Slot::ReleaseSession, OrtSession>();
  table.offer<Slot::SessionGetProfilingStartTimeNs>(
      [](const OrtSession& session, uint64_t& out) { out = session.profile ? session.profile->start_time_ns() : 0; });
  table.offer<Slot::SessionEndProfiling>([](OrtSession& session, OrtAllocator& allocator, char*& out) {
    out = hand_out_text(allocator, session.profile ? session.profile->finish() : "");
  });
}

}  // namespace keel::compat

using namespace keel;
using namespace keel::compat;

OrtSession::OrtSession(const OrtEnv& env, const OrtSessionOptions& options, const char* path, std::string_view bytes)
    : logger(logger_for(env, options.logger)) {
  if (is_on(options, "ep.context_enable")) refuse(ORT_NOT_IMPLEMENTED, "KeelRT does not write ep.context models");
  const Overrides overrides(options);
  if (!options.custom_domains.empty()) custom_ops = std::make_unique<CustomOps>(options, logger);
  const bool spins = options.has_own_threads ? ort_options::allows_spinning(options.config) : env.threading.spins;
  const KeelrtEngineOptions common{
      .struct_size = sizeof(KeelrtEngineOptions),
      .threads = std::max(options.has_own_threads ? options.threads : env.threading.threads, 0),
      .on_notice = [](void* to, const char* text) { static_cast<Logger*>(to)->log(ORT_LOGGING_LEVEL_WARNING, text); },
      .user_data = &logger,
      .overrides = &overrides.raw,
      .no_spinning = spins ? 0 : 1,
      .operators = custom_ops ? &custom_ops->raw : nullptr};

  std::string passed_over;
  const char* name = nullptr;  // of the provider that is used
  for (const auto& [choice, may_fall_back] : ort_options::attempts_for(providers_of(options), options.config)) {
    KeelrtEngine* loaded = nullptr;
    const KeelrtStatus status = load({path, bytes}, common, choice, &loaded);
    engine.reset(loaded);
    if (status == KEELRT_DEVICE_UNAVAILABLE && may_fall_back) {
      if (passed_over.empty())
        passed_over = formatted("{} cannot be: {}", name_of(choice.provider), keelrt_last_error());
      continue;
    }
    check(status);
    name = name_of(choice.provider);
    if (!passed_over.empty())
      logger.log(ORT_LOGGING_LEVEL_WARNING, keel::notice_text(formatted("{} is used, because {}", name, passed_over),
                                                              "append it first if that is meant"));
    if (!choice.ignored.empty()) {
      logger.log(ORT_LOGGING_LEVEL_WARNING, keel::notice_text(formatted("KeelRT ignores these options of {}: {}", name,
                                                                        joined(choice.ignored, ", ")),
                                                              "drop them"));
    }
    memory = memory_for(choice);
    stream = choice.stream;
    break;
  }

  const KeelrtEngineInfo& info = *keelrt_engine_info(engine.get());
  logger.log(ORT_LOGGING_LEVEL_INFO,
             formatted("the session runs on {} ({}) in {}", info.device, info.device_name, info.precision));
  if (!options.saved_model_path.empty()) {
    ort_options::save_optimized_model(path != nullptr ? path : bytes, path != nullptr, &overrides.raw, options.config,
                                      options.saved_model_path);
  }
  if (options.profile_prefix) profile = std::make_unique<Profile>(*options.profile_prefix, name, logger);
}

void OrtSession::require_reach(const OrtMemoryInfo& wanted, const char* role, std::string_view name) const {
  if (!wanted.is_on_gpu() || (memory.is_on_gpu() && memory.id == wanted.id)) return;
  refuse(ORT_INVALID_ARGUMENT, "the {}{} is on {}, but the session runs on {}", role,
         name.empty() ? "" : formatted(" \"{}\"", name), wanted.device(), memory.device());
}

void OrtSession::follow_stream() const {
  if (stream != nullptr) check(keelrt_device_wait_for_stream(open_device(memory), stream));
}
