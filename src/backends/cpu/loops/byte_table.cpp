#include "backends/cpu/loops/byte_table.h"

#include <array>
#include <cstring>
#include <numeric>

#include "backends/cpu/ops/operations.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

constexpr int64_t kEntries = 256;
constexpr double kCyclesPerLookUp = 1;
// To start the interpreter, which its own estimate leaves out.
constexpr double kStartCycles = 150;

bool is_function_of_a_byte(const loop::Program& program) {
  const loop::Offset dense{.strides = {1}};
  const loop::Output& output = program.outputs[0];
  return program.inputs.size() == 1 && program.outputs.size() == 1 &&
         (program.inputs[0] == DType::U8 || program.inputs[0] == DType::I8) &&
         (size_of(output.dtype) == 1 || size_of(output.dtype) == 4) && program.extents.size() == 1 &&
         program.reduced_extents.empty() && output.store == dense &&
         std::ranges::all_of(program.code, [&](const loop::Instruction& instruction) {
           if (const auto* load = std::get_if<loop::Load>(&instruction.op))
             return load->offset == dense && !load->guard;
           return !std::holds_alternative<loop::Index>(instruction.op) &&
                  !std::holds_alternative<loop::Check>(instruction.op);
         });
}

template <class Entry>
void look_up(const void* entries, const Call& call, int64_t first, int64_t end) {
  const uint8_t* x = call.operand<uint8_t>(0);
  auto* y = call.operand<Entry>(1);
#pragma GCC unroll 8
  for (int64_t i = first; i < end; ++i) y[i] = static_cast<const Entry*>(entries)[x[i]];
}

void copy(const void* /*entries*/, const Call& call, int64_t first, int64_t end) {
  std::memcpy(call.operand<uint8_t>(1) + first, call.operand<uint8_t>(0) + first, end - first);
}

}  // namespace

std::optional<ByteTable> ByteTable::of(const Machine& machine, const loop::Program& program) {
  if (!is_function_of_a_byte(program)) return std::nullopt;
  ByteTable table;
  table.entry_bytes_ = size_of(program.outputs[0].dtype);
  const std::shared_ptr<void> entries = os::allocate(kEntries * table.entry_bytes_);
  std::array<uint8_t, kEntries> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);

  // The interpreter fills it, so both give the same results.
  loop::Program over_all_bytes = program;
  over_all_bytes.extents = {kEntries};
  Machine alone = machine;
  alone.threads = 1;
  const std::unique_ptr<Launch> launch = launch_interpreter(alone, over_all_bytes, {});
  const std::unique_ptr<Stream> stream = make_device(alone, "")->make_stream();
  const StreamScope scope(*stream);
  launch->run(*stream, std::array<void*, 2>{bytes.data(), entries.get()},
              os::allocate(launch->workspace_bytes()).get());

  table.is_identity_ = table.entry_bytes_ == 1 && std::memcmp(entries.get(), bytes.data(), kEntries) == 0;
  table.entries_ = entries;
  return table;
}

std::unique_ptr<Launch> ByteTable::launch(const Machine& machine, int64_t count, double interpreted_cycles) const {
  const double cycles_each = is_identity_ ? 0.1 : kCyclesPerLookUp;
  if (static_cast<double>(count) * cycles_each > kStartCycles + interpreted_cycles) return nullptr;
  const auto by_size = entry_bytes_ == 1 ? look_up<uint8_t> : look_up<uint32_t>;
  return launch_of(
      "table", 0,
      [entries = entries_, apply = is_identity_ ? copy : by_size,
       split = Split(machine, count, cycles_each)](const Call& call) {
        split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) { apply(entries.get(), call, first, end); });
      });
}

}  // namespace keel::cpu
