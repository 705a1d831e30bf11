using System.Runtime.InteropServices;

namespace KeelRT;

/// <summary>A loaded model or engine file. Many threads may run it at once.</summary>
public sealed unsafe class Engine : IDisposable
{
    private delegate Status Loader(RawOptions* options, out EngineHandle engine);

    private readonly TensorInfo[] _inputs;
    private readonly TensorInfo[] _outputs;

    public Engine(string path, EngineOptions? options = null)
        : this(Load(options, (RawOptions* raw, out EngineHandle engine) =>
            Native.keelrt_engine_from_file(path, raw, out engine)))
    {
    }

    /// <summary>Loads a model from bytes, which are copied.</summary>
    public Engine(ReadOnlySpan<byte> model, EngineOptions? options = null) : this(Load(model, options))
    {
    }

    private Engine(EngineHandle handle)
    {
        Handle = handle;
        RawEngineInfo* info = Native.keelrt_engine_info(handle);
        Info = new(Native.Text(info->Device), Native.Text(info->DeviceName), Native.Text(info->Reason),
            Native.Text(info->Kernels), Native.Text(info->Precision));
        _inputs = new TensorInfo[info->InputCount];
        _outputs = new TensorInfo[info->OutputCount];
        for (uint i = 0; i < _inputs.Length; i++) _inputs[i] = Describe(Native.keelrt_engine_input(handle, i));
        for (uint i = 0; i < _outputs.Length; i++) _outputs[i] = Describe(Native.keelrt_engine_output(handle, i));
    }

    public static string Version => Native.Text(Native.keelrt_version());

    /// <summary>The CPU instruction sets and GPU tiers that the library holds.</summary>
    public static string BuildInfo => Native.Text(Native.keelrt_build_info());

    public EngineInfo Info { get; }
    public IReadOnlyList<TensorInfo> Inputs => _inputs;
    public IReadOnlyList<TensorInfo> Outputs => _outputs;
    internal EngineHandle Handle { get; }

    /// <summary>Runs a model of one input, and writes its first output. At a shape already seen it allocates nothing.
    /// </summary>
    /// <returns>The number of elements written.</returns>
    public int Run<TInput, TOutput>(ReadOnlySpan<TInput> input, ReadOnlySpan<long> shape, Span<TOutput> output)
        where TInput : unmanaged where TOutput : unmanaged
    {
        DTypes.Require(DTypes.Of<TOutput>(), _outputs[0].DType, _outputs[0].Name);
        fixed (TInput* from = input)
        fixed (TOutput* to = output)
        {
            RawTensor rawInput = RawTensor.Of(from, input.Length, shape);
            RawTensor rawOutput = RawTensor.Of(to, output.Length, []);
            Native.Check(Native.keelrt_run(Handle, &rawInput, 1, &rawOutput, 1));
            return (int)rawOutput.Length;
        }
    }

    /// <summary>For any number of inputs and outputs, and for memory on the GPU.</summary>
    public Binding CreateBinding() => new(this);

    /// <summary>An uninitialised tensor.</summary>
    public Tensor Allocate(DType dtype, ReadOnlySpan<long> shape, Location location = Location.Device)
    {
        var raw = new RawTensor(dtype, shape, null, 0, location);
        Native.Check(Native.keelrt_tensor_allocate(Handle, &raw));
        return new Tensor(this, "the tensor", raw);
    }

    /// <summary>Gives back the working memory that no run is using.</summary>
    public void ReleaseMemory() => Native.Check(Native.keelrt_engine_release_memory(Handle));

    /// <summary>Runs that are in progress on other threads finish first.</summary>
    public void Dispose() => Handle.Dispose();

    private static EngineHandle Load(ReadOnlySpan<byte> model, EngineOptions? options)
    {
        fixed (byte* pinned = model)
        {
            (nint first, int length) = ((nint)pinned, model.Length);
            return Load(options, (RawOptions* raw, out EngineHandle engine) =>
                Native.keelrt_engine_from_memory(new((void*)first, length), (nuint)length, raw, out engine));
        }
    }

    private static EngineHandle Load(EngineOptions? options, Loader load)
    {
        options ??= new();
        GCHandle onNotice = options.OnNotice is null ? default : GCHandle.Alloc(options.OnNotice);
        var raw = new RawOptions
        {
            StructSize = (nuint)sizeof(RawOptions),
            Device = Marshal.StringToCoTaskMemUTF8(options.Device),
            Precision = Marshal.StringToCoTaskMemUTF8(options.Precision),
            Threads = options.Threads,
            CpuIsa = Marshal.StringToCoTaskMemUTF8(options.CpuIsa),
            GpuTier = Marshal.StringToCoTaskMemUTF8(options.GpuTier),
            OnNotice = onNotice.IsAllocated ? &Notify : null,
            UserData = GCHandle.ToIntPtr(onNotice),
            GpuMemoryLimit = (nuint)options.GpuMemoryLimit,
        };
        try
        {
            Native.Check(load(&raw, out EngineHandle handle));
            (handle.OnNotice, onNotice) = (onNotice, default);
            return handle;
        }
        finally
        {
            if (onNotice.IsAllocated) onNotice.Free();
            foreach (nint text in new[] { raw.Device, raw.Precision, raw.CpuIsa, raw.GpuTier })
            {
                Marshal.FreeCoTaskMem(text);
            }
        }
    }

    [UnmanagedCallersOnly]
    private static void Notify(nint callback, nint message)
    {
        try
        {
            ((Action<string>)GCHandle.FromIntPtr(callback).Target!)(Native.Text(message));
        }
        catch (Exception error)
        {
            // An exception that reached native code would end the process.
            Console.Error.WriteLine($"keelrt: {Native.Text(message)}\nOnNotice failed: {error}");
        }
    }

    private static TensorInfo Describe(RawTensorInfo* raw)
    {
        if (raw->Rank < 0) return new(Native.Text(raw->Name), raw->DType, null, null);
        return new(Native.Text(raw->Name), raw->DType, new Span<long>(raw->Shape, raw->Rank).ToArray(),
            Array.ConvertAll(new Span<nint>(raw->DimNames, raw->Rank).ToArray(), Native.Text));
    }
}
