using System.Buffers;

namespace KeelRT;

/// <summary>A tensor in memory that the library owns, on the host or on the engine's device.</summary>
public sealed unsafe class Tensor : IDisposable, IPinnable
{
    private readonly Engine _engine;
    private readonly OwnerHandle _owner;
    private RawTensor _raw;

    internal Tensor(Engine engine, string name, RawTensor raw)
    {
        _engine = engine;
        _owner = new OwnerHandle(raw.Owner);
        _raw = raw with { Name = 0, Owner = 0 };
        Name = name;
    }

    public string Name { get; }
    public DType DType => _raw.DType;
    public Location Location => _raw.Location;
    public ReadOnlySpan<long> Shape => _raw.Shape;

    /// <summary>The number of elements.</summary>
    public long Length => _raw.Length;

    /// <summary>The address, for other libraries. On a GPU it belongs to the primary CUDA context.</summary>
    public nint Address => (nint)Raw.Data;

    internal RawTensor Raw
    {
        get
        {
            ObjectDisposedException.ThrowIf(_owner.IsClosed, this);
            return _raw;
        }
    }

    /// <summary>The elements of a tensor on the host. Hold the tensor, as with `using`, while the span is in use.
    /// </summary>
    public Span<T> AsSpan<T>() where T : unmanaged
    {
        DTypes.Require(DTypes.Of<T>(), DType, Name);
        if (Location != Location.Host)
        {
            throw new KeelException(Status.InvalidArgument, $"\"{Name}\" is on the device; use CopyTo or CopyFrom");
        }
        return new Span<T>(Raw.Data, checked((int)Length));
    }

    public void CopyFrom<T>(ReadOnlySpan<T> values) where T : unmanaged
    {
        fixed (T* first = values) Copy(RawTensor.Of(first, values.Length, Shape), Raw);
    }

    public void CopyTo<T>(Span<T> values) where T : unmanaged
    {
        fixed (T* first = values) Copy(Raw, RawTensor.Of(first, values.Length, Shape));
    }

    /// <summary>The memory is freed once no binding holds it.</summary>
    public void Dispose() => _owner.Dispose();

    MemoryHandle IPinnable.Pin(int elementIndex)
    {
        ArgumentOutOfRangeException.ThrowIfNotEqual(elementIndex, 0);
        bool added = false;
        _owner.DangerousAddRef(ref added);
        return new MemoryHandle(_raw.Data, pinnable: this);
    }

    void IPinnable.Unpin() => _owner.DangerousRelease();

    private void Copy(RawTensor from, RawTensor to)
    {
        DTypes.Require(from.DType == DType ? to.DType : from.DType, DType, Name);
        using MemoryHandle held = ((IPinnable)this).Pin(0);
        Native.Check(Native.keelrt_tensor_copy(_engine.Handle, &from, &to));
    }
}
