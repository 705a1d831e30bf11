using System.Buffers;

namespace KeelRT;

/// <summary>The inputs and outputs of runs, for one thread at a time. It pins what it is given until that is replaced
/// or the binding is disposed, and each run reads what the memory holds then. Setting and running allocate nothing.
/// </summary>
public sealed unsafe class Binding : IDisposable
{
    private readonly Engine _engine;
    private readonly Slots _inputs;
    private readonly Slots _outputs;
    private bool _isDisposed;

    internal Binding(Engine engine)
    {
        _engine = engine;
        _inputs = new(engine.Inputs, "input", index => Native.keelrt_engine_input(engine.Handle, index)->Name);
        _outputs = new(engine.Outputs, "output", index => Native.keelrt_engine_output(engine.Handle, index)->Name);
    }

    ~Binding() => Dispose();

    public void SetInput<T>(string name, ReadOnlyMemory<T> values, ReadOnlySpan<long> shape) where T : unmanaged =>
        Set(_inputs, name, values, shape);

    public void SetInput(string name, Tensor tensor) => Set(_inputs, name, tensor);

    /// <summary>Memory of another library, which must stay valid while it is set.</summary>
    public void SetInput(string name, DType dtype, ReadOnlySpan<long> shape, nint address, long bytes, Location location)
        => _inputs.Set(Find(_inputs, name, dtype), new(dtype, shape, (void*)address, checked((nuint)bytes), location));

    /// <summary>The memory may be larger than the result.</summary>
    public void SetOutput<T>(string name, Memory<T> values) where T : unmanaged => Set<T>(_outputs, name, values, []);

    /// <summary>The tensor is only a buffer, and keeps its shape.</summary>
    public void SetOutput(string name, Tensor tensor) => Set(_outputs, name, tensor);

    /// <summary>Memory of another library, which must stay valid while it is set.</summary>
    public void SetOutput(string name, DType dtype, nint address, long bytes, Location location) =>
        _outputs.Set(Find(_outputs, name, dtype), new(dtype, [], (void*)address, checked((nuint)bytes), location));

    /// <summary>Writes the outputs that are set.</summary>
    public void Run()
    {
        if (_outputs.Tensors.IsEmpty && !_isDisposed)
        {
            throw new KeelException(Status.InvalidArgument, "no output is set; call SetOutput, or RunToNewTensors");
        }
        Run(_outputs.Tensors);
    }

    /// <summary>The shape that the last run gave to an output that is set. The next run overwrites the span.</summary>
    public ReadOnlySpan<long> OutputShape(string name)
    {
        int place = _outputs.PlaceOf(_outputs.IndexOf(name));
        if (place == _outputs.Tensors.Length)
        {
            throw new KeelException(Status.InvalidArgument, $"the output \"{name}\" is not set");
        }
        return _outputs.Tensors[place].Shape;
    }

    /// <summary>Runs, and returns every output in new memory: for results whose size is not known beforehand.</summary>
    public Tensor[] RunToNewTensors(Location location = Location.Host)
    {
        var results = new RawTensor[_engine.Outputs.Count];
        Array.Fill(results, new RawTensor { Location = location });
        Run(results);
        return [.. results.Select((raw, index) => new Tensor(_engine, _engine.Outputs[index].Name, raw))];
    }

    public void Dispose()
    {
        _isDisposed = true;
        // The finalizer also runs after a constructor that threw.
        _inputs?.Clear();
        _outputs?.Clear();
        GC.SuppressFinalize(this);
    }

    private void Run(Span<RawTensor> results)
    {
        ObjectDisposedException.ThrowIf(_isDisposed, this);
        fixed (RawTensor* inputs = _inputs.Tensors, outputs = results)
        {
            Native.Check(Native.keelrt_run(
                _engine.Handle, inputs, (nuint)_inputs.Tensors.Length, outputs, (nuint)results.Length));
        }
        GC.KeepAlive(this);
    }

    private int Find(Slots slots, string name, DType dtype)
    {
        ObjectDisposedException.ThrowIf(_isDisposed, this);
        int index = slots.IndexOf(name);
        DTypes.Require(dtype, slots.Declared[index].DType, name);
        return index;
    }

    private void Set<T>(Slots slots, string name, ReadOnlyMemory<T> values, ReadOnlySpan<long> shape) where T : unmanaged
    {
        int index = Find(slots, name, DTypes.Of<T>());
        // Whatever can throw comes before the pinning.
        RawTensor raw = RawTensor.Of<T>(null, 0, shape);
        MemoryHandle pin = values.Pin();
        slots.Set(index, RawTensor.Of((T*)pin.Pointer, values.Length, raw.Shape), pin);
    }

    private void Set(Slots slots, string name, Tensor tensor) =>
        slots.Set(Find(slots, name, tensor.DType), tensor.Raw, ((IPinnable)tensor).Pin(0));

    /// <summary>The inputs or the outputs that are set, in the order in which each was first set.</summary>
    private sealed class Slots
    {
        private readonly string _role;
        private readonly nint[] _nativeNames;
        private readonly RawTensor[] _tensors;
        private readonly MemoryHandle[] _pins;
        private int _count;

        public Slots(IReadOnlyList<TensorInfo> declared, string role, Func<nuint, nint> nativeName)
        {
            Declared = declared;
            _role = role;
            _nativeNames = [.. Enumerable.Range(0, declared.Count).Select(index => nativeName((nuint)index))];
            _tensors = new RawTensor[declared.Count];
            _pins = new MemoryHandle[declared.Count];
        }

        public IReadOnlyList<TensorInfo> Declared { get; }
        public Span<RawTensor> Tensors => _tensors.AsSpan(0, _count);

        public int IndexOf(string name)
        {
            for (int index = 0; index < Declared.Count; index++)
            {
                if (Declared[index].Name == name) return index;
            }
            string names = string.Join(", ", Declared.Select(each => $"\"{each.Name}\""));
            throw new KeelException(
                Status.InvalidArgument, $"the model has no {_role} named \"{name}\"; its {_role}s are {names}");
        }

        public int PlaceOf(int index)
        {
            int place = 0;
            while (place < _count && _tensors[place].Name != _nativeNames[index]) place++;
            return place;
        }

        public void Set(int index, RawTensor tensor, MemoryHandle pin = default)
        {
            int place = PlaceOf(index);
            _count = Math.Max(_count, place + 1);
            _pins[place].Dispose();
            _pins[place] = pin;
            _tensors[place] = tensor with { Name = _nativeNames[index] };
        }

        public void Clear()
        {
            foreach (ref MemoryHandle pin in _pins.AsSpan()) pin.Dispose();
            _count = 0;
        }
    }
}
