// The Device and Stream contracts of plan/device.h.

#include <array>
#include <thread>

#include "backend/harness.h"
#include "backend/loop_builder.h"
#include "backend/loop_interpreter.h"

namespace keel::test {
namespace {

constexpr uint32_t kNegative = 0x80000007U;

// y = x + 1 over symbol(0) int32 elements, with a fault for a negative x.
LoopCase checked_increment() {
  LoopBuilder b("increment", {symbol(0)});
  const auto x = b.input(DType::I32, uniform(0, 100));
  const auto checked = b.check(x, b.apply(MapOp::LessEqual, {b.literal(DType::I32, 0), x}), kNegative);
  b.apply(MapOp::Add, {checked, b.literal(DType::I32, 1)});
  return b.finish(DType::I32);
}

// That program on one element, between two buffers.
class Increment {
 public:
  explicit Increment(const Backend& backend) : device_(backend.device()) {
    const std::unique_ptr<Target> target = backend.make_target();
    kernel_ = target->make_kernel(checked_increment().program, nullptr);
    target->finish();
    launch_ = kernel_->bind(Sizes{1});
    workspace_ = device_->allocate(launch_->workspace_bytes());
  }

  void set(Stream& stream, int32_t value) const { stream.upload(x_.get(), &value, sizeof value); }

  [[nodiscard]] int32_t get(Stream& stream) const {
    int32_t value = 0;
    stream.download(&value, x_.get(), sizeof value);
    return value;
  }

  // Adds two.
  void run(Stream& stream) const {
    launch_->run(stream, std::array{x_.get(), y_.get()}, workspace_.get());
    launch_->run(stream, std::array{y_.get(), x_.get()}, workspace_.get());
  }

 private:
  std::shared_ptr<Device> device_;
  std::unique_ptr<Kernel> kernel_;
  std::unique_ptr<Launch> launch_;
  std::shared_ptr<void> x_ = device_->allocate(4);
  std::shared_ptr<void> y_ = device_->allocate(4);
  std::shared_ptr<void> workspace_;
};

KEEL_BACKEND_SUITE(Streams);

TEST_P(Streams, DeviceDescribesItself) {
  const std::shared_ptr<Device> device = backend().device();
  EXPECT_EQ(device->info().id, GetParam().is_gpu ? "cuda:0" : "cpu");
  EXPECT_EQ(device->info().is_host, !GetParam().is_gpu);
  EXPECT_NE(device->info().name, "");
  EXPECT_TRUE(device->info().kernels.starts_with(GetParam().options.kernels)) << device->info().kernels;
}

TEST_P(Streams, AllocationsAreAlignedAndNeverNull) {
  for (const int64_t bytes : {0, 1, 100, 1 << 22}) {
    const std::shared_ptr<void> memory = backend().device()->allocate(bytes);
    EXPECT_NE(memory, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % 64, 0U);
  }
}

TEST_P(Streams, ImpossibleAllocationIsAnError) {
  try {
    backend().device()->allocate(int64_t{1} << 56);
    ADD_FAILURE() << "it succeeded";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
  }
}

TEST_P(Streams, TransfersKeepEveryByte) {
  const std::shared_ptr<Device> device = backend().device();
  const std::unique_ptr<Stream> stream = device->make_stream();
  const StreamScope scope(*stream);
  for (const int64_t words : {0, 1, 1000, (1 << 18) + 1, (1 << 19) + 1, (9 << 20) + 3, 1 << 18, 5}) {
    const Array original = Random().array(DType::U32, words, 0, 0x1p32);
    const int64_t bytes = original.bytes();
    const std::shared_ptr<void> first = device->allocate(bytes + 1);
    const std::shared_ptr<void> second = device->allocate(bytes);
    void* unaligned = static_cast<uint8_t*>(first.get()) + 1;
    Array host = original;
    stream->upload(unaligned, host.data(), bytes);
    std::fill_n(host.data(), bytes, 0);  // allowed as soon as upload() returns
    stream->copy(second.get(), unaligned, bytes);
    stream->download(host.data(), second.get(), bytes);
    expect_no(mismatch(host, original), formatted("{} bytes", bytes));
  }
}

TEST_P(Streams, ManyUploadsWithoutWaiting) {
  constexpr int64_t kPieces = 700;
  constexpr int64_t kPiece = 50001;
  const std::unique_ptr<Stream> stream = backend().device()->make_stream();
  const StreamScope scope(*stream);
  const std::shared_ptr<void> memory = backend().device()->allocate(kPieces * kPiece);
  Array wanted(DType::U8, kPieces * kPiece);
  for (int64_t i = 0; i < kPieces; ++i) {
    std::fill_n(wanted.data() + (i * kPiece), kPiece, static_cast<uint8_t>(i));
    stream->upload(static_cast<uint8_t*>(memory.get()) + (i * kPiece), wanted.data() + (i * kPiece), kPiece);
  }
  Array host(DType::U8, wanted.size());
  stream->download(host.data(), memory.get(), host.bytes());
  expect_no(mismatch(host, wanted), "after the uploads");
}

TEST_P(Streams, FaultIsKeptUntilTakenAndBelongsToOneStream) {
  const std::unique_ptr<Stream> stream = backend().device()->make_stream();
  const std::unique_ptr<Stream> other = backend().device()->make_stream();
  const Increment increment(backend());
  {
    const StreamScope scope(*stream);
    for (const int32_t value : {-5, 5}) {
      increment.set(*stream, value);
      increment.run(*stream);
    }
    stream->synchronize();
  }
  {
    const StreamScope scope(*other);
    EXPECT_EQ(other->take_fault(), 0U);
  }
  const StreamScope scope(*stream);
  EXPECT_EQ(stream->take_fault(), kNegative);
  EXPECT_EQ(stream->take_fault(), 0U);
}

TEST_P(Streams, RecordingRunsOnlyWhenReplayed) {
  if (!backend().device()->info().records) GTEST_SKIP() << "this device does not record";
  const std::unique_ptr<Stream> stream = backend().device()->make_stream();
  const Increment increment(backend());
  const StreamScope scope(*stream);
  increment.set(*stream, 10);
  const std::unique_ptr<Recording> recording = stream->record([&] { increment.run(*stream); });
  EXPECT_EQ(increment.get(*stream), 10);
  for (int i = 0; i < 100; ++i) recording->replay();
  EXPECT_EQ(increment.get(*stream), 210);

  EXPECT_THROW(stream->record([] { fail(ErrorCode::Internal, "interrupted"); }), Error);
  stream->record([] {})->replay();
  increment.set(*stream, -9);
  recording->replay();
  stream->synchronize();
  EXPECT_EQ(stream->take_fault(), kNegative);
}

TEST_P(Streams, TimedWorkRuns) {
  const std::unique_ptr<Stream> stream = backend().device()->make_stream();
  const Increment increment(backend());
  const StreamScope scope(*stream);
  increment.set(*stream, 0);
  EXPECT_GT(stream->time([&] { increment.run(*stream); }), 0);
  EXPECT_GE(increment.get(*stream), 2);
}

TEST_P(Streams, ThreadsShareADevice) {
  const LoopCase loop = checked_increment();
  const Sizes sizes = {200001};
  const Inputs inputs = loop.make_inputs(sizes);
  const Array wanted = interpret(loop, sizes, inputs).outputs[0];
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      try {
        const Runner runner(backend(), loop.program);
        for (int i = 0; i < 5; ++i) {
          const Result result = runner.run(sizes, inputs, {Array(DType::I32, sizes[0])});
          expect_no(mismatch(result.outputs[0], wanted), result.context);
        }
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
    });
  }
}

}  // namespace
}  // namespace keel::test
