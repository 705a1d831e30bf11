// Prints the start of a sentence's embedding, from a text encoder and the sentence's token ids.

using KeelRT;

if (args.Length < 2)
{
    Console.Error.WriteLine("usage: Embed MODEL.onnx TOKEN_ID...");
    return 2;
}

try
{
    // Load an engine once, and share it between threads. Each thread needs a binding of its own.
    using var engine = new Engine(args[0]);
    using Binding binding = engine.CreateBinding();
    Console.WriteLine($"Running on {engine.Info.DeviceName}");

    long[] ids = [.. args[1..].Select(long.Parse)];
    long[] shape = [1, ids.Length];
    int width = (int)engine.Outputs[0].Shape![^1];
    var states = new float[ids.Length * width];

    // The engine reads and writes these arrays in place.
    binding.SetInput<long>("input_ids", ids, shape);
    binding.SetInput<long>("attention_mask", ids.Select(_ => 1L).ToArray(), shape);
    binding.SetInput<long>("token_type_ids", new long[ids.Length], shape);
    binding.SetOutput<float>("last_hidden_state", states);
    binding.Run();

    var means = Enumerable.Range(0, 4).Select(column => states.Chunk(width).Average(token => token[column]));
    Console.WriteLine(string.Join(' ', means.Select(mean => FormattableString.Invariant($"{mean:F3}"))));
    return 0;
}
catch (Exception error) when (error is KeelException or FormatException)
{
    Console.Error.WriteLine(error.Message);
    return 1;
}
