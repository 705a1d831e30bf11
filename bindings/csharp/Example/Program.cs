// Calls a small model a million times on one CPU thread, and prints what a call costs.
// The model takes one uint8 tensor and gives float32, as tiny_int8 of the benchmark suite does.

using System.Diagnostics;
using KeelRT;

const int Calls = 1_000_000;

if (args.Length != 1)
{
    Console.Error.WriteLine("usage: Example MODEL.onnx");
    return 2;
}

try
{
    using var engine = new Engine(args[0], new EngineOptions { Device = "cpu", Threads = 1 });
    long[] shape = SmallestShape(engine.Inputs[0]);
    var input = new byte[Count(shape)];
    var output = new float[Count(SmallestShape(engine.Outputs[0]))];
    new Random(0).NextBytes(input);

    // The first call binds the shape.
    engine.Run<byte, float>(input, shape, output);

    long allocated = GC.GetAllocatedBytesForCurrentThread();
    long start = Stopwatch.GetTimestamp();
    for (int call = 0; call < Calls; call++)
    {
        input[call % input.Length] ^= (byte)call;
        engine.Run<byte, float>(input, shape, output);
    }
    TimeSpan elapsed = Stopwatch.GetElapsedTime(start);
    allocated = GC.GetAllocatedBytesForCurrentThread() - allocated;

    Console.WriteLine($"{engine.Info.DeviceName} ({engine.Info.Kernels}), input {string.Join('x', shape)}");
    Console.WriteLine($"{Calls} calls, {elapsed.TotalMicroseconds / Calls:F2} us each, {allocated} bytes allocated");
    return 0;
}
catch (KeelException error)
{
    Console.Error.WriteLine(error.Message);
    return 1;
}

// A dynamic axis gets the size 1.
static long[] SmallestShape(TensorInfo tensor) => [.. (tensor.Shape ?? []).Select(size => Math.Max(size, 1))];

static long Count(long[] shape) => shape.Aggregate(1L, (count, size) => count * size);
