using System.Runtime.InteropServices;

/// <summary>Makes the calls that Microsoft.ML.OnnxRuntime makes as it starts, opens a session and runs it.</summary>
internal sealed unsafe class OrtTableTests(string models, string device)
{
    private enum Slot
    {
        GetErrorMessage = 2,
        CreateEnv = 3,
        CreateSession = 7,
        Run = 9,
        CreateSessionOptions = 10,
        SessionGetInputCount = 30,
        SessionGetOverridableInitializerCount = 32,
        SessionGetInputTypeInfo = 33,
        SessionGetInputName = 36,
        SessionGetOutputName = 37,
        CreateRunOptions = 39,
        CreateTensorWithDataAsOrtValue = 49,
        GetTensorMutableData = 51,
        CastTypeInfoToTensorInfo = 55,
        GetDimensionsCount = 61,
        GetSymbolicDimensions = 63,
        GetValueType = 67,
        CreateCpuMemoryInfo = 69,
        AllocatorFree = 76,
        GetAllocatorWithDefaultOptions = 78,
        ReleaseEnv = 92,
        ReleaseSession = 95,
        ReleaseValue = 96,
        SetLanguageProjection = 145,
        SessionGetProfilingStartTimeNs = 146,
        GetBuildInfoString = 254,
        GetCompileApi = 294,
        GetTensorSizeInBytes = 318,
    }

    // Every argument in use fits a register, and a function does not read those that it does not take.
    private delegate nint Function(nint a, nint b, nint c, nint d, nint e, nint f, nint g, nint h);

    private Function[] _table = [];

    [DllImport("onnxruntime")]
    private static extern nint* OrtGetApiBase();

    [DllImport("onnxruntime")]
    private static extern nint OrtSessionOptionsAppendExecutionProvider_CPU(nint options, int useArena);

    [DllImport("onnxruntime")]
    private static extern nint OrtSessionOptionsAppendExecutionProvider_CUDA(nint options, int device);

    public void StartsUpAndRunsAModel()
    {
        // It asks for version 14, yet wraps all the slots of its own release. A null one would throw.
        _table = Wrap(((delegate* unmanaged<uint, nint*>)OrtGetApiBase()[0])(14), 390);
        Wrap((nint*)Plain(Slot.GetCompileApi), 14);
        Console.WriteLine(Marshal.PtrToStringUTF8(Plain(Slot.GetBuildInfoString)));

        nint env = Make(Slot.CreateEnv, 2, Utf8("CSharpOnnxRuntime"));
        Check(Plain(Slot.SetLanguageProjection, env, 2));
        nint options = Make(Slot.CreateSessionOptions);
        Check(device == "cpu"
            ? OrtSessionOptionsAppendExecutionProvider_CPU(options, 1)
            : OrtSessionOptionsAppendExecutionProvider_CUDA(options, 0));
        nint session = Make(Slot.CreateSession, env, PathText(Path.Combine(models, "halve.onnx")), options);
        Expect.Equal(Make(Slot.SessionGetInputCount, session), 1);
        Expect.Equal(Make(Slot.SessionGetOverridableInitializerCount, session), 0);
        Make(Slot.SessionGetProfilingStartTimeNs, session);

        nint type = Make(Slot.CastTypeInfoToTensorInfo, Make(Slot.SessionGetInputTypeInfo, session, 0));
        Expect.Equal(Make(Slot.GetDimensionsCount, type), 2);
        nint* axes = stackalloc nint[2];
        Check(Plain(Slot.GetSymbolicDimensions, type, (nint)axes, 2));
        Expect.Items([Marshal.PtrToStringUTF8(axes[0]), Marshal.PtrToStringUTF8(axes[1])], "n", "");

        nint allocator = Make(Slot.GetAllocatorWithDefaultOptions);
        nint inputName = Make(Slot.SessionGetInputName, session, 0, allocator);
        nint outputName = Make(Slot.SessionGetOutputName, session, 0, allocator);
        byte* bytes = stackalloc byte[] { 1, 2, 4, 255 };
        long* shape = stackalloc long[] { 1, 4 };
        nint memory = Make(Slot.CreateCpuMemoryInfo, 0, 0);
        nint input = Make(Slot.CreateTensorWithDataAsOrtValue, memory, (nint)bytes, 4, (nint)shape, 2, 2);
        nint output = Make(Slot.Run, session, Make(Slot.CreateRunOptions), (nint)(&inputName), (nint)(&input), 1,
            (nint)(&outputName), 1);
        Expect.Equal(Make(Slot.GetValueType, output), 1);
        Expect.Equal(Make(Slot.GetTensorSizeInBytes, output), 16);
        Expect.Items(new Span<float>((void*)Make(Slot.GetTensorMutableData, output), 4).ToArray(), 0.5f, 1, 2, 127.5f);

        Check(Plain(Slot.AllocatorFree, allocator, inputName));
        Plain(Slot.ReleaseValue, output);
        Plain(Slot.ReleaseSession, session);
        Plain(Slot.ReleaseEnv, env);
    }

    private static Function[] Wrap(nint* table, int count) =>
        Array.ConvertAll(new Span<nint>(table, count).ToArray(), Marshal.GetDelegateForFunctionPointer<Function>);

    private static nint Utf8(string text) => Marshal.StringToCoTaskMemUTF8(text);

    private static nint PathText(string path) =>
        OperatingSystem.IsWindows() ? Marshal.StringToCoTaskMemUni(path) : Utf8(path);

    private nint Plain(Slot slot, params nint[] given)
    {
        Array.Resize(ref given, 8);
        return _table[(int)slot](given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7]);
    }

    /// <summary>Calls a function whose last argument is its result.</summary>
    private nint Make(Slot slot, params nint[] given)
    {
        nint result = 0;
        Check(Plain(slot, [.. given, (nint)(&result)]));
        return result;
    }

    private void Check(nint status)
    {
        if (status != 0) throw new Exception(Marshal.PtrToStringUTF8(Plain(Slot.GetErrorMessage, status)));
    }
}
