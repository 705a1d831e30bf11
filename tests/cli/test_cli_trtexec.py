"""`keelrt trtexec`: TensorRT's flags, and the lines that scripts parse."""

import json
import re

import numpy as np
import pytest
from cli_support import AFFINE, AFFINE_WEIGHTS, FAILURE, keelrt, save_model

QUICK = ["--warmUp=0", "--duration=0"]
DEVICES = ["cpu", pytest.param("0", marks=pytest.mark.gpu)]
NUMBER = r"([\d.e+-]+)"

# Those of versions 8.6, 10.13 and 11.1.
ALL_FLAGS = """
allocationStrategy allowGPUFallback allowWeightStreaming asyncFileReader avgRuns avgTiming best bf16
buildDLAStandalone builderOptimizationLevel calib calibProfile consistency device directIO distributiveIndependence
dumpKernelText dumpLayerInfo dumpOptimizationProfile dumpOutput dumpProfile dumpRawBindingsToFile dumpRefit duration
dynamicPlugins errorOnTimingCacheMiss excludeLeanRuntime exportLayerInfo exportOutput exportProfile exportTimes
exposeDMA fp16 fp8 getPlanVersionOnly hardwareCompatibilityLevel idleTime ignoreParsedPluginLibs infStreams
inputIOFormats int4 int8 iterations l2LimitForTiling layerDeviceTypes layerOutputTypes layerPrecisions leanDLLPath
loadEngine loadInputs markDebug markUnfusedTensorsAsDebugTensors maxAuxStreams maxShapes maxShapesCalib maxTactics
memPoolSize minShapes minShapesCalib monitorMemory noBuilderCache noCompilationCache noDataTransfers noTF32 onnx
optShapes optShapesCalib outputIOFormats percentile persistentCacheRatio pi pluginInstanceNorm plugins
precisionConstraints preview profile profilingVerbosity refit remoteAutoTuningConfig restricted runtimePlatform safe
safetyPlugins saveAllDebugTensors saveDebugTensors saveEngine separateProfileRun serialized setPluginsToSerialize
shapes skipInference sleepTime sparsity staticPlugins std streams stripAllWeights stripWeights stronglyTyped
tacticSources tempdir tempfileControls threads tilingOptimizationLevel timeDeserialize timeRefit timingCacheFile
uint8AsymmetricQuantizationDLA useCudaGraph useDLACore useManagedMemory useProfile useRuntime useSpinWait vc verbose
versionCompatible warmUp weightStreamingBudget weightless batch buildOnly deploy explicitBatch explicitPrecision
heuristic maxBatch minTiming model nvtxMode output uff uffInput uffNHWC workspace accuracyAlgorithm accuracyThreshold
adjustForDLA atol continue cpuOnly decomposableAttentions dryRun enablePluginOverride helpBuildRoute
includeDataTransfers loadRefOutputs noCudaGraph noSpinWait refPair refitFromOnnx reportCapabilityDLA rtol
saveAllEngines setBuildRoute tuneBuildRouteFile tuneBuildRoutes tuningCacheFile tuningResultFile tuningSearch
tuningTimeOut
"""


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model.onnx", AFFINE)


def trtexec(model, *flags, device="cpu", **options):
    source = "--onnx" if model.suffix == ".onnx" else "--loadEngine"
    result = keelrt("trtexec", f"{source}={model}", f"--device={device}", *QUICK, *flags, cwd=model.parent, **options)
    lines = result.stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING") and lines[-1].startswith(
        "&&&& FAILED" if result.returncode else "&&&& PASSED"
    )
    assert all(
        re.match(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[IWE]\] ", line)
        for line in lines[1:-1] + result.stderr.splitlines()
    )
    return result


def test_the_usual_command_works_as_written(tmp_path):
    graph = """net (float[n, 3, h, w] input) => (float[n, 1, a, b] output) <float[1, 3, 1, 1] k = {1, 2, 3}> {
        output = Conv<strides = [8, 8]>(input, k)
    }"""
    save_model(tmp_path / "model.onnx", graph)
    command = (
        "trtexec --onnx=model.onnx --minShapes=input:1x3x1024x1024 --optShapes=input:2x3x1024x1024 "
        "--maxShapes=input:4x3x1024x1024 --fp16 --builderOptimizationLevel=5 --saveEngine=model.plan"
    )
    output = keelrt(*command.split(), cwd=tmp_path).stdout
    for milestone in ("Engine built in", "Created engine with size", "input: float32 2x3x1024x1024", "Throughput:"):
        assert milestone in output
    loaded = trtexec(tmp_path / "model.plan", "--shapes=input:1x3x64x64", "--iterations=1").stdout
    assert "Engine deserialized in" in loaded and "input: float32 1x3x64x64" in loaded


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["--useCudaGraph", "--exposeDMA", "--noDataTransfers", "--infStreams=3"])
def test_the_summary_is_that_of_the_exported_times(model, device, mode):
    output = trtexec(
        model, mode, "--iterations=40", "--percentile=50,90", "--exportTimes=times.json", device=device
    ).stdout
    times = json.loads(model.with_name("times.json").read_text())
    assert len(times) == (120 if "Streams" in mode else 40)
    assert output.count("Average on 10 runs - GPU latency") == len(times) // 10
    summary = dict(re.findall(r"\[I\] ([\w ]+): (.*)", output.split("=== Performance summary ===")[1]))
    assert list(summary) == [
        *("Throughput", "Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"),
        *("Total Host Walltime", "Total GPU Compute Time"),
    ]
    series = {"Latency": "latencyMs", "H2D Latency": "h2dMs", "GPU Compute Time": "computeMs", "D2H Latency": "d2hMs"}
    for label, key in series.items():
        values = sorted(query[key] for query in times)
        count = len(values)
        expected = [
            values[0],
            values[-1],
            np.mean(values),
            np.median(values),
            values[count // 2 - 1],
            values[count * 9 // 10 - 1],
        ]
        assert list(map(float, re.findall(f"= {NUMBER} ms", summary[label]))) == pytest.approx(expected, rel=1e-5)
        assert (values[-1] > 0) == ("2" not in label or (device != "cpu" and mode != "--noDataTransfers"))
    wall = max(query["endD2hMs"] for query in times) - min(query["startH2dMs"] for query in times)
    assert float(summary["Throughput"].removesuffix(" qps")) == pytest.approx(len(times) / wall * 1e3, rel=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_loaded_inputs_give_the_exported_outputs(model, device):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    x.tofile(model.with_name("a:b.bin"))
    flags = [
        "--shapes='x':2x3,shift:2x3",
        "--loadInputs='*':a:b.bin",
        "--exportOutput=out.json",
        "--dumpRawBindingsToFile",
    ]
    output = trtexec(model, *flags, "--dumpOutput", device=device).stdout
    expected = 2 * x @ AFFINE_WEIGHTS
    assert json.loads(model.with_name("out.json").read_text())[0] == {
        "name": "y",
        "dimensions": "2x2",
        "values": expected.ravel().tolist(),
    }
    assert model.with_name("y.output.2.2.float32.raw").read_bytes() == expected.tobytes()
    assert "y: (2x2)" in output and "[I] 26 32 80 104" in output


def test_layers_are_listed_and_profiled(model):
    output = trtexec(
        model, "--dumpProfile", "--dumpLayerInfo", "--exportProfile=p.json", "--exportLayerInfo=l.json"
    ).stdout
    assert "=== Profile (5 iterations ) ===" in output and re.search(r"100\.0   Total", output)
    count, *layers = json.loads(model.with_name("p.json").read_text())
    assert count == {"count": 5} and sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    names = [layer["Name"] for layer in json.loads(model.with_name("l.json").read_text())["Layers"]]
    assert names == [layer["name"] for layer in layers] and any("the_product" in name for name in names)


def test_the_run_has_the_opt_shape_of_the_chosen_profile(model):
    profiles = ["--profile=0", "--optShapes=x:2x3", "--profile=1", "--minShapes=x:4x3", "--maxShapes=x:9x3"]
    result = trtexec(model, *profiles, "--useProfile=1")
    assert "x: float32 9x3" in result.stdout and "shift: float32 9x3" in result.stdout
    assert "Profile 1 lacks some of" in result.stderr
    assert "set others with --shapes=x:1x3" in trtexec(model).stderr


def test_flags_without_meaning_get_a_notice(model):
    flags = [
        "--tacticSources=-CUDNN",
        "--useDLACore=0",
        "--int8",
        "--memPoolSize=workspace:4GB,dlaSRAM:1",
        "--buildOnly",
    ]
    result = trtexec(model, *flags, "--inputIOFormats=fp32:chw", "--layerPrecisions=absent:fp32")
    assert re.findall(r"(--\S+) is ignored", result.stderr) == [
        "--memPoolSize=dlaSRAM",
        "--tacticSources",
        "--useDLACore",
        "--int8",
    ]
    assert "count only with --precisionConstraints" in result.stderr and "Throughput" not in result.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--FP16", "Unknown option: --FP16"),
        ("--speed=9", "Unknown option: --speed 9"),
        ("--iterations 5", "--flag=value"),
        ("--fp16=1", "takes no value"),
        ("--saveEngine", "needs a value"),
        ("--saveEngine=absent/e.plan", "there is no folder"),
        ("--duration=nan", "is not a number"),
        ("--builderOptimizationLevel=6", "from 0 to 5"),
        ("--memPoolSize=heap:1", 'no memory pool "heap"'),
        ("--calib=table", "--calib is refused"),
        ("--plugins=a.so", "--plugins is refused"),
        ("--sparsity=force", "would change the weights"),
        ("--inputIOFormats=fp16:chw", '"x" is fp32:chw in the model'),
        ("--outputIOFormats=fp32:hwc", '"y" is fp32:chw in the model'),
        ("--stronglyTyped --fp16", "cannot go with"),
        ("--precisionConstraints=obey --layerPrecisions=the_product:int8", "cannot be made int8"),
        ("--precisionConstraints=prefer --layerPrecisions=absent:fp32", "no node has such a name"),
        ("--profile=1 --optShapes=x:1x3", "no shapes are given for profile 0"),
        ("--useProfile=1", "has 1 profiles"),
        ("--loadInputs=x:model.onnx", "needs 12"),
        ("--loadInputs=z:model.onnx", 'no input "z"'),
    ],
)
def test_mistakes_and_flags_that_change_results_are_refused(model, flags, message):
    assert message in trtexec(model, *flags.split(), status=FAILURE).stderr


def test_no_flag_of_trtexec_is_unknown():
    # Without a model each command fails, but only after its flags have been judged.
    for name in ALL_FLAGS.split():
        assert "Unknown option" not in keelrt("trtexec", f"--{name}", status=FAILURE).stderr, name
    assert "--minShapes" in keelrt("trtexec", "--help").stdout


@pytest.mark.gpu
def test_a_miss_in_the_timing_cache_can_be_an_error(model):
    flags = ["--shapes=x:2x3", "--timingCacheFile=timings", "--errorOnTimingCacheMiss", "--skipInference"]
    assert "not in the timing cache" in trtexec(model, *flags, device="0", status=FAILURE).stderr
    assert "(0 timed" in trtexec(model, *flags, device="0").stdout
