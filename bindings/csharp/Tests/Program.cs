// Runs the public methods of one class of tests. tests/bindings/test_csharp.py starts it.
//
//     Tests CLASS MODELS_FOLDER DEVICE

using System.Reflection;

Type suite = Type.GetType(args[0], throwOnError: true)!;
int failures = 0;
foreach (MethodInfo test in suite.GetMethods(BindingFlags.Public | BindingFlags.Instance | BindingFlags.DeclaredOnly))
{
    try
    {
        test.Invoke(Activator.CreateInstance(suite, args[1], args[2]), null);
        Console.WriteLine($"passed {test.Name}");
    }
    catch (TargetInvocationException error)
    {
        Console.WriteLine($"FAILED {test.Name}: {error.InnerException}");
        failures++;
    }
}
return failures == 0 ? 0 : 1;

internal static class Expect
{
    public static void Equal<T>(T actual, T expected)
    {
        if (!Equals(actual, expected)) throw new Exception($"got {actual}, expected {expected}");
    }

    public static void Items<T>(IEnumerable<T>? actual, params T[] expected) =>
        Equal(string.Join(", ", actual ?? throw new Exception("got null")), string.Join(", ", expected));

    public static TError Throws<TError>(string part, Action action) where TError : Exception
    {
        // On a thread of its own, since under Wine 8 no .NET 8 program survives a thread's second exception.
        Exception? thrown = null;
        var thread = new Thread(() =>
        {
            try
            {
                action();
            }
            catch (Exception error)
            {
                thrown = error;
            }
        });
        thread.Start();
        thread.Join();
        if (thrown is TError expected && expected.Message.Contains(part)) return expected;
        throw new Exception($"{thrown?.ToString() ?? "nothing"} was thrown; expected \"{part}\"");
    }
}
