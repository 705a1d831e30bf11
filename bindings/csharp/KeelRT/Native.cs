// The structs and functions of keelrt.h, and the handles that own what they return.

using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

[assembly: DisableRuntimeMarshalling]

namespace KeelRT;

internal unsafe struct RawTensor
{
    public const int MaxRank = 12;

    public nint Name;
    public DType DType;
    public Location Location;
    public int Rank;
    public fixed long Sizes[MaxRank];
    public void* Data;
    public nuint Bytes;
    public nint Owner;

    public RawTensor(DType dtype, ReadOnlySpan<long> shape, void* data, nuint bytes, Location location = Location.Host)
    {
        if (shape.Length > MaxRank)
        {
            throw new KeelException(Status.InvalidArgument, $"a tensor has {shape.Length} axes; the limit is {MaxRank}");
        }
        if (data == null && bytes != 0) throw new KeelException(Status.InvalidArgument, "a tensor's buffer is null");
        DType = dtype;
        Location = location;
        Rank = shape.Length;
        for (int axis = 0; axis < shape.Length; axis++) Sizes[axis] = shape[axis];
        // An empty span has no address, and to the C API an output without one is a request to allocate.
        Data = data != null ? data : (void*)64;
        Bytes = bytes;
    }

    public static RawTensor Of<T>(T* data, int length, ReadOnlySpan<long> shape) where T : unmanaged =>
        new(DTypes.Of<T>(), shape, data, (nuint)length * (nuint)sizeof(T));

    /// <summary>Points into this struct.</summary>
    public ReadOnlySpan<long> Shape => MemoryMarshal.CreateReadOnlySpan(ref Sizes[0], Rank);

    public long Length
    {
        get
        {
            long length = 1;
            foreach (long size in Shape) length *= size;
            return length;
        }
    }
}

#pragma warning disable CS0649 // The library fills these in.
internal unsafe struct RawTensorInfo
{
    public nint Name;
    public DType DType;
    public int Rank;
    public long* Shape;
    public nint* DimNames;
}

internal struct RawEngineInfo
{
    public nint Device, DeviceName, Reason, Kernels, Precision;
    public nuint InputCount, OutputCount;
}
#pragma warning restore CS0649

internal unsafe struct RawOptions
{
    public nuint StructSize;
    public nint Device, Precision;
    public int Threads;
    public nint CpuIsa, GpuTier;
    public delegate* unmanaged<nint, nint, void> OnNotice;
    public nint UserData, Overrides;
    public nuint GpuMemoryLimit;
}

internal sealed class EngineHandle() : SafeHandle(0, ownsHandle: true)
{
    /// <summary>The notice callback, which the engine may call for as long as it lives.</summary>
    public GCHandle OnNotice;

    public override bool IsInvalid => handle == 0;

    protected override bool ReleaseHandle()
    {
        Native.keelrt_engine_destroy(handle);
        if (OnNotice.IsAllocated) OnNotice.Free();
        return true;
    }
}

internal sealed class OwnerHandle : SafeHandle
{
    public OwnerHandle(nint owner) : base(0, ownsHandle: true) => SetHandle(owner);

    public override bool IsInvalid => handle == 0;

    protected override bool ReleaseHandle()
    {
        Native.keelrt_release(handle);
        return true;
    }
}

internal static unsafe partial class Native
{
    // With its prefix, since on Windows keelrt.dll would be this very assembly.
    private const string Library = "libkeelrt";

    public static string Text(nint utf8) => Marshal.PtrToStringUTF8(utf8) ?? "";

    public static void Check(Status status)
    {
        if (status != Status.Ok) throw new KeelException(status, Text(keelrt_last_error()));
    }

    [LibraryImport(Library)]
    public static partial nint keelrt_version();

    [LibraryImport(Library)]
    public static partial nint keelrt_build_info();

    [LibraryImport(Library)]
    private static partial nint keelrt_last_error();

    [LibraryImport(Library)]
    public static partial void keelrt_release(nint owner);

    [LibraryImport(Library, StringMarshalling = StringMarshalling.Utf8)]
    public static partial Status keelrt_engine_from_file(string path, RawOptions* options, out EngineHandle engine);

    [LibraryImport(Library)]
    public static partial Status keelrt_engine_from_memory(
        ReadOnlySpan<byte> model, nuint bytes, RawOptions* options, out EngineHandle engine);

    [LibraryImport(Library)]
    public static partial void keelrt_engine_destroy(nint engine);

    [LibraryImport(Library)]
    public static partial Status keelrt_engine_release_memory(EngineHandle engine);

    [LibraryImport(Library)]
    public static partial RawEngineInfo* keelrt_engine_info(EngineHandle engine);

    [LibraryImport(Library)]
    public static partial RawTensorInfo* keelrt_engine_input(EngineHandle engine, nuint index);

    [LibraryImport(Library)]
    public static partial RawTensorInfo* keelrt_engine_output(EngineHandle engine, nuint index);

    [LibraryImport(Library)]
    public static partial Status keelrt_run(
        EngineHandle engine, RawTensor* inputs, nuint inputCount, RawTensor* outputs, nuint outputCount);

    [LibraryImport(Library)]
    public static partial Status keelrt_tensor_allocate(EngineHandle engine, RawTensor* tensor);

    [LibraryImport(Library)]
    public static partial Status keelrt_tensor_copy(EngineHandle engine, RawTensor* from, RawTensor* to);
}
