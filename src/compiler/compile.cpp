#include "compiler/compile.h"

#include <algorithm>
#include <array>

#include "compiler/passes/near_matches.h"
#include "compiler/passes/passes.h"
#include "compiler/planning/build_plan.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace keel::compiler {
namespace {

struct Options {
  const passes::Precisions& precision;
  const Target& target;
};

struct Stage {
  const char* name;
  Graph (*run)(Graph&& graph, const Options& options);
};

template <Graph (*kPass)(const Graph&)>
Graph without_options(Graph&& graph, const Options& /*options*/) {
  return kPass(graph);
}

template <Graph (*kPass)(const Graph&, const passes::TargetRules&)>
Graph for_target(Graph&& graph, const Options& options) {
  return kPass(graph, options.target);
}

template <passes::Phase kPhase>
Graph patterns(Graph&& graph, const Options& options) {
  return options.target.apply_patterns(kPhase, std::move(graph));
}

Graph offer_composites(Graph&& graph, const Options& options) {
  return passes::expand_composites(patterns<passes::Phase::Imported>(std::move(graph), options), true);
}

constexpr auto kGraphStages = std::to_array<Stage>({
    {"import", nullptr},
    {"composites", offer_composites},
    {"recognise", without_options<passes::recognise>},
    {"integers", for_target<passes::find_integer_products>},
    {"layout", for_target<passes::sink_movement>},
    {"epilogues", for_target<passes::fold_epilogues>},
    {"merge", without_options<passes::merge_products>},
    {"precision", [](Graph&& graph, const Options& o) { return passes::fix_precision(graph, o.precision, o.target); }},
    {"widen", patterns<passes::Phase::Typed>},
    {"legalise", for_target<passes::legalise>},
    {"patterns", patterns<passes::Phase::Legal>},
    {"gates", [](Graph&& graph,
                 const Options& o) { return passes::fold_late_epilogues(std::move(graph), o.precision, o.target); }},
    {"rows", patterns<passes::Phase::Gated>},
});

// Runs up to the stage `last`, and returns whether there is one of that name.
bool run_graph_stages(Graph& graph, const passes::Precisions& precision, const Target& target, std::string_view last) {
  const Options options{precision, target};
  for (const Stage& stage : kGraphStages) {
    if (stage.run != nullptr) graph = stage.run(std::move(graph), options);
    verify(graph, stage.name);
    if (stage.name == last) return true;
  }
  return false;
}

}  // namespace

ModelPlan compile(Module module, const passes::Precisions& precision, const Backend& backend,
                  UploadedWeights& weights) {
  const std::unique_ptr<Target> target = backend.make_target();
  run_graph_stages(module.graph, precision, *target, {});
  return build_plan(module, precision, *target, backend.device().get(), &weights);
}

ModelPlan outline(Module module, const passes::Precisions& precision, Target& target) {
  run_graph_stages(module.graph, precision, target, {});
  return build_plan(module, precision, target, nullptr);
}

Graph legalised(Graph graph, const passes::Precisions& precision, const Backend& backend) {
  run_graph_stages(graph, precision, *backend.make_target(), {});
  return graph;
}

std::span<const char* const> stage_names() {
  static const auto names = [] {
    std::vector<const char*> all;
    std::ranges::transform(kGraphStages, std::back_inserter(all), &Stage::name);
    all.insert(all.end(), {"plan", "source"});
    return all;
  }();
  return names;
}

std::string dump(Module module, const passes::Precisions& precision, Target& target, std::string_view stage) {
  if (std::ranges::find(stage_names(), stage) == stage_names().end()) {
    fail(ErrorCode::InvalidArgument, "there is no stage \"{}\"; the stages are {}", stage, joined(stage_names(), ", "));
  }
  if (run_graph_stages(module.graph, precision, target, stage)) {
    return to_string(module.graph, module.origins) +
           (stage == "recognise" ? passes::near_matches(module.graph, module.origins) : "");
  }
  const ModelPlan model = build_plan(module, precision, target, nullptr);
  return stage == "plan" ? to_string(model.plan) : target.generated_source();
}

}  // namespace keel::compiler
