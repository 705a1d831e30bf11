#include "tools/cli/trtexec/other_flags.h"

#include <array>

#include "tools/common/text.h"

namespace keelrt::tools::cli::trtexec {
namespace {

struct Kind {
  OtherFlag flag;
  std::string_view names;
};

constexpr auto kKinds = std::to_array<Kind>({
    {{false, ""},
     "useCudaGraph useSpinWait threads separateProfileRun explicitBatch explicitPrecision vc versionCompatible "
     "includeDataTransfers timeDeserialize noCompilationCache"},
    {{false, "KeelRT always replays a CUDA graph"}, "noCudaGraph"},
    {{false, "KeelRT waits as the driver does by default"}, "noSpinWait"},
    {{false, "KeelRT computes in these types only where the model is quantised, and does not calibrate"},
     "int8 fp8 int4"},
    {{false, "an engine file of KeelRT runs on any device and any later release"},
     "hardwareCompatibilityLevel runtimePlatform excludeLeanRuntime leanDLLPath useRuntime"},
    {{false, "KeelRT has its own kernels and search; --builderOptimizationLevel sets the effort"},
     "tacticSources avgTiming minTiming maxTactics heuristic noBuilderCache tilingOptimizationLevel l2LimitForTiling "
     "maxAuxStreams preview directIO decomposableAttentions pi pluginInstanceNorm remoteAutoTuningConfig setBuildRoute "
     "helpBuildRoute tuningCacheFile tuningSearch tuningTimeOut"},
    {{false, "KeelRT manages its memory itself, and keeps all weights on the device"},
     "allocationStrategy useManagedMemory persistentCacheRatio monitorMemory allowWeightStreaming "
     "weightStreamingBudget "
     "asyncFileReader tempdir tempfileControls"},
    {{false, "an engine file of KeelRT always holds its weights"},
     "refit dumpRefit timeRefit stripWeights stripAllWeights weightless"},
    {{false, "KeelRT does not use a DLA, so the model runs on the GPU"},
     "useDLACore allowGPUFallback layerDeviceTypes adjustForDLA reportCapabilityDLA uint8AsymmetricQuantizationDLA"},
    {{false, "`keelrt dump` and --dumpLayerInfo give the details that there are"},
     "verbose profilingVerbosity nvtxMode dumpKernelText"},
    {{false, "KeelRT has no plugins"}, "ignoreParsedPluginLibs enablePluginOverride"},
    {{false, "KeelRT does not calibrate"}, "calibProfile minShapesCalib optShapesCalib maxShapesCalib"},

    {{true, "KeelRT does not calibrate; quantise the ONNX model, and its Q/DQ nodes run in int8"}, "calib"},
    {{true, "KeelRT cannot load TensorRT's plugins"},
     "plugins staticPlugins dynamicPlugins safetyPlugins setPluginsToSerialize"},
    {{true, "KeelRT reads only ONNX models; give one with --onnx"}, "deploy model uff uffInput uffNHWC output"},
    {{true, "there is no implicit batch; give the batch size in --shapes"}, "batch maxBatch"},
    {{true, "KeelRT has no safety runtime, and makes nothing for a DLA"},
     "safe restricted consistency std serialized buildDLAStandalone"},
    {{true, "weights cannot be replaced in an engine; build from the new model"}, "refitFromOnnx"},
    {{true, "`keelrt verify` checks accuracy"}, "loadRefOutputs refPair atol rtol accuracyAlgorithm accuracyThreshold"},
    {{true, "only a model's outputs can be saved; `keelrt verify` compares the values inside it"},
     "markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors"},
    {{true, "KeelRT builds one engine at a time"},
     "tuneBuildRoutes tuneBuildRouteFile tuningResultFile saveAllEngines continue dryRun"},
    {{true, "the order of sums may depend on an element's place in a tensor"}, "distributiveIndependence"},
});

}  // namespace

std::optional<OtherFlag> other_flag(std::string_view name) {
  for (const Kind& kind : kKinds) {
    for (std::string_view rest = kind.names; !rest.empty();) {
      if (take_until(rest, " ") == name) return kind.flag;
    }
  }
  return std::nullopt;
}

}  // namespace keelrt::tools::cli::trtexec
