// The plain data of the API.

namespace KeelRT;

public enum Status
{
    Ok,
    InvalidArgument,
    NoSuchFile,
    NotOnnx,
    InvalidModel,
    Unsupported,
    DeviceUnavailable,
    DeviceFailure,
    OutOfMemory,
    Internal,
    Cancelled,
    OperatorFailed,
}

public sealed class KeelException(Status status, string message) : Exception(message)
{
    public Status Status { get; } = status;
}

/// <summary>An element type, by ONNX's number for it.</summary>
public enum DType
{
    Float32 = 1,
    UInt8 = 2,
    Int8 = 3,
    UInt16 = 4,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    Bool = 9,
    Float16 = 10,
    Float64 = 11,
    UInt32 = 12,
    UInt64 = 13,
    BFloat16 = 16,
}

/// <summary>The upper half of a float, which .NET has no type for.</summary>
public readonly record struct BFloat16(ushort Bits)
{
    public static implicit operator float(BFloat16 value) => BitConverter.Int32BitsToSingle(value.Bits << 16);
}

/// <summary>Where memory is. On the CPU, device memory is host memory.</summary>
public enum Location
{
    Host,
    Device,
}

public sealed record EngineOptions
{
    /// <summary>"auto" (the default), "cpu", "cuda" or "cuda:N".</summary>
    public string? Device { get; init; }

    /// <summary>"fp32" (the default), "tf32", "fp16" or "bf16".</summary>
    public string? Precision { get; init; }

    /// <summary>On the CPU; 0 for as many as the process may use.</summary>
    public int Threads { get; init; }

    /// <summary>Forces an instruction set.</summary>
    public string? CpuIsa { get; init; }

    /// <summary>Forces a tier of GPU kernels.</summary>
    public string? GpuTier { get; init; }

    /// <summary>The most bytes of GPU memory that the engine may hold; 0 for no limit.</summary>
    public ulong GpuMemoryLimit { get; init; }

    /// <summary>Told of anything that departs from what was asked. The default prints to standard error.</summary>
    public Action<string>? OnNotice { get; init; }
}

/// <summary>The device in use, and why it was chosen.</summary>
public sealed record EngineInfo(string Device, string DeviceName, string Reason, string Kernels, string Precision);

/// <summary>A declared input or output. A dynamic axis has the size -1; without a rank, both lists are null.</summary>
public sealed record TensorInfo(string Name, DType DType, IReadOnlyList<long>? Shape, IReadOnlyList<string>? DimNames);

internal static class DTypes
{
    // The JIT compiler reduces this to a constant.
    public static DType Of<T>() where T : unmanaged =>
        typeof(T) == typeof(float) ? DType.Float32
        : typeof(T) == typeof(byte) ? DType.UInt8
        : typeof(T) == typeof(sbyte) ? DType.Int8
        : typeof(T) == typeof(ushort) ? DType.UInt16
        : typeof(T) == typeof(short) ? DType.Int16
        : typeof(T) == typeof(int) ? DType.Int32
        : typeof(T) == typeof(long) ? DType.Int64
        : typeof(T) == typeof(bool) ? DType.Bool
        : typeof(T) == typeof(Half) ? DType.Float16
        : typeof(T) == typeof(double) ? DType.Float64
        : typeof(T) == typeof(uint) ? DType.UInt32
        : typeof(T) == typeof(ulong) ? DType.UInt64
        : typeof(T) == typeof(BFloat16) ? DType.BFloat16
        : throw new KeelException(Status.InvalidArgument, $"{typeof(T)} is not an element type of tensors");

    // The library takes an output's buffer as plain bytes, so its type is checked here.
    public static void Require(DType given, DType actual, string name)
    {
        if (given != actual)
        {
            throw new KeelException(Status.InvalidArgument, $"\"{name}\" holds {actual}, but was used as {given}");
        }
    }
}
