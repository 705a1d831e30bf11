using KeelRT;

/// <summary>KeelRT's own binding, on the models of tests/bindings/client_models.py.</summary>
internal sealed class BindingTests(string models, string device)
{
    private static readonly float[] Shift = [10, 20];

    public void DescribesTheModel()
    {
        using var engine = new Engine(File.ReadAllBytes(PathOf("affine")), new() { Device = device, Threads = 1 });
        Expect.Equal(engine.Info.Device, device);
        Expect.Items(engine.Inputs.Select(input => input.Name), "x", "shift");
        Expect.Items(engine.Inputs[0].Shape, -1, 2);
        Expect.Items(engine.Inputs[0].DimNames, "n", "");
        Expect.Equal(engine.Outputs[1].DType, DType.Int64);
        Expect.Equal(Engine.BuildInfo.Contains("CPU kernels"), true);
    }

    public void RunsOnSpansFromManyThreads()
    {
        using Engine engine = Open("halve");
        Parallel.For(0, 200, index =>
        {
            Span<float> output = stackalloc float[6];
            Expect.Equal(engine.Run<byte, float>([(byte)index, 2, 4, 255], [1, 4], output), 4);
            Expect.Items(output.ToArray(), index / 2f, 1, 2, 127.5f, 0, 0);
        });
        Expect.Equal(engine.Run<byte, float>([], [0, 4], []), 0);
    }

    public void BindingReadsItsMemoryAtEachRun()
    {
        using Engine engine = Open("affine");
        using Binding binding = engine.CreateBinding();
        float[] x = [1, 2, 3, 4], y = new float[4];
        binding.SetInput<float>("shift", Shift, [2]);
        binding.SetInput<float>("x", x, [2, 2]);
        binding.SetOutput<float>("y", y);
        binding.Run();
        Expect.Items(y, 14, 21, 18, 23);

        GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
        x[0] = -1;
        binding.Run();
        Expect.Items(y, 14, 19, 18, 23);

        binding.SetInput<float>("x", x.AsMemory(2), [1, 2]);
        binding.Run();
        Expect.Items(binding.OutputShape("y").ToArray(), 1, 2);
        Expect.Items(y[..2], 18, 23);
    }

    public void OneBufferIsAnInputAndItsUpdate()
    {
        using Engine engine = Open("affine");
        using Binding binding = engine.CreateBinding();
        float[] state = [1, 2];
        binding.SetInput<float>("shift", Shift, [2]);
        binding.SetInput<float>("x", state, [1, 2]);
        binding.SetOutput<float>("y", state);
        binding.Run();
        Expect.Items(state, 14, 21);
        binding.Run();
        Expect.Items(state, 52, 34);
    }

    public void NewTensorsOutliveTheirEngine()
    {
        Tensor[] outputs;
        using (Engine engine = Open("affine"))
        using (Binding binding = engine.CreateBinding())
        {
            binding.SetInput<float>("x", new float[] { 1, -2, 0, 4 }, [2, 2]);
            binding.SetInput<float>("shift", Shift, [2]);
            outputs = binding.RunToNewTensors();
        }
        Expect.Items(outputs[1].Shape.ToArray(), 1, 2);
        Expect.Items(outputs[1].AsSpan<long>().ToArray(), 0, 3);
        Expect.Throws<KeelException>("\"positive\" holds Int64", () => outputs[1].AsSpan<float>());
        outputs[1].Dispose();
        Expect.Throws<ObjectDisposedException>("Tensor", () => outputs[1].AsSpan<long>());
    }

    public void KeepsTensorsOnTheDevice()
    {
        using Engine engine = Open("affine");
        using Binding binding = engine.CreateBinding();
        using Tensor y = engine.Allocate(DType.Float32, [1, 2]), shift = engine.Allocate(DType.Float32, [2]);
        using (Tensor x = engine.Allocate(DType.Float32, [1, 2]))
        {
            x.CopyFrom<float>([1, 2]);
            binding.SetInput("x", x);
        }
        shift.CopyFrom<float>(Shift);
        binding.SetInput("shift", DType.Float32, [2], shift.Address, 8, Location.Device);
        binding.SetOutput("y", y);
        binding.Run();
        var result = new float[2];
        y.CopyTo<float>(result);
        Expect.Items(result, 14, 21);
        Expect.Throws<KeelException>("on the device", () => y.AsSpan<float>());
        Expect.Throws<KeelException>("used as Int32", () => y.CopyTo<int>(new int[2]));
        Expect.Throws<KeelException>("needs 8 bytes", () => y.CopyFrom<float>([1]));
    }

    public void RunsAllocateNothing()
    {
        using Engine single = Open("halve"), several = Open("affine");
        using Binding binding = several.CreateBinding();
        byte[] bytes = new byte[4];
        float[] x = new float[4], y = new float[4];
        long[] row = [1, 4], square = [2, 2], pair = [2];
        long before = 0;
        for (int call = 0; call < 1000; call++)
        {
            if (call == 2) before = GC.GetAllocatedBytesForCurrentThread();
            single.Run<byte, float>(bytes, row, y);
            binding.SetInput<float>("x", x, square);
            binding.SetInput<float>("shift", Shift, pair);
            binding.SetOutput<float>("y", y);
            binding.Run();
        }
        Expect.Equal(GC.GetAllocatedBytesForCurrentThread() - before, 0);
    }

    public void ErrorsNameTheirCause()
    {
        Expect.Equal(Expect.Throws<KeelException>("modèles", () => Open("absent")).Status, Status.NoSuchFile);
        Expect.Equal(Expect.Throws<KeelException>("garbage", () => Open("garbage")).Status, Status.NotOnnx);
        Expect.Throws<KeelException>("\"gpu\" is unknown", () => new Engine(PathOf("halve"), new() { Device = "gpu" }));

        Engine engine = Open("halve");
        Binding binding = engine.CreateBinding();
        Expect.Throws<KeelException>("needs 16 bytes", () => engine.Run<byte, float>(new byte[4], [1, 4], []));
        Expect.Throws<KeelException>("needs 8 bytes", () => engine.Run<byte, float>(new byte[4], [2, 4], new float[8]));
        Expect.Throws<KeelException>("holds Float32", () => engine.Run<byte, int>(new byte[4], [1, 4], new int[4]));
        Expect.Throws<KeelException>("13 axes", () => engine.Run<byte, float>([], new long[13], []));
        Expect.Throws<KeelException>("its inputs are \"x\"", () => binding.SetInput<byte>("z", new byte[4], [1, 4]));
        Expect.Throws<KeelException>("no output is set", binding.Run);
        Expect.Throws<KeelException>("\"x\" is missing", () => binding.RunToNewTensors());
        engine.Dispose();
        Expect.Throws<ObjectDisposedException>("", () => binding.RunToNewTensors());
        binding.Dispose();
        Expect.Throws<ObjectDisposedException>("Binding", binding.Run);
    }

    public void NoticesReachTheCallback()
    {
        var notices = new List<string>();
        void Keep(string notice)
        {
            notices.Add(notice);
            throw new InvalidOperationException("a callback that throws does no harm");
        }
        using var engine = new Engine(PathOf("halve"), new() { Device = "cpu", Precision = "fp16", OnNotice = Keep });
        Expect.Equal(notices.Single().Contains("fp16"), true);
    }

    private string PathOf(string name) => Path.Combine(models, name + ".onnx");

    private Engine Open(string name) => new(PathOf(name), new() { Device = device });
}
