using KeelRT;

/// <summary>Needs a GPU, or the simulated one.</summary>
internal sealed class GpuMemoryTests(string models, string device)
{
    public void TheLimitHoldsAndMemoryGoesBack()
    {
        const int Limit = 1 << 20, Rows = 40_000;
        var options = new EngineOptions { Device = device, GpuMemoryLimit = Limit };
        using var engine = new Engine(Path.Combine(models, "halve.onnx"), options);
        engine.Run<byte, float>(new byte[4 * Rows], [Rows, 4], new float[4 * Rows]);
        // The run's idle working memory makes way for the first tensor, but that one does not for a second.
        using (engine.Allocate(DType.UInt8, [3 * Limit / 4]))
        {
            Expect.Throws<KeelException>("GPU memory limit", () => engine.Allocate(DType.UInt8, [Limit / 2]));
        }
        engine.ReleaseMemory();
        engine.Allocate(DType.UInt8, [Limit / 2]).Dispose();
    }
}
