// A compiled model, as data: buffers, and the kernels that run on them. It holds for every input size; the runtime
// binds it to each size that it meets.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/host_function.h"
#include "base/origin.h"
#include "base/tensor.h"
#include "plan/device.h"
#include "plan/operations.h"
#include "shape/shape.h"

namespace keel {

using BufferId = int;
constexpr BufferId kNoBuffer = -1;

struct Buffer {
  enum class Kind : std::uint8_t {
    External,  // an input, or a result of control flow: the runtime is told its address
    Constant,
    Scratch,  // shares memory with others, and is dead when its segment's last step ends
    Kept,     // has memory of its own
  };

  Kind kind = Kind::Scratch;
  Dim bytes;
  std::shared_ptr<void> constant;  // on the device
  int first_step = 0;              // of a Scratch buffer's life, within its segment
  int last_step = 0;
  DType dtype = DType::U8;  // of the elements, unless it is a constant
  int value = -1;           // which value of the graph it holds, likewise
};

struct StepOperand {
  BufferId buffer = kNoBuffer;
  Dim offset;             // in bytes
  bool is_whole = false;  // of an operand that a kernel reads: it is all of the buffer, in order
};

struct Step {
  Operation operation;
  std::unique_ptr<Kernel> kernel;
  std::vector<StepOperand> operands;
  Dim results;  // how many elements it writes; with none it is skipped
  Dim flops;
  Dim bytes;  // read and written, each operand counted once
  std::vector<Origin> origins;
  int value = -1;  // of the graph: the first result of the node that it computes, alone or with the steps beside it
  std::vector<int> region_values;  // in place of that for a region outside any composite: what each output holds
  std::vector<Dim> dims;           // the symbolic sizes whose values decide its launch
  int twin = -1;                   // an earlier step of the segment whose launches serve this one too
};

struct Plan;

struct ReadSymbols {
  BufferId buffer = kNoBuffer;
  std::vector<SymbolId> symbols;
};

// See op::If.
struct Branch {
  Dim condition;
  std::unique_ptr<Plan> then_plan;
  std::unique_ptr<Plan> else_plan;
  std::vector<SymbolChoice> sizes;
  std::vector<BufferId> inputs, results;
};

// See op::Loop.
struct Repeat {
  LoopControl control;
  std::unique_ptr<Plan> body;
  bool counts = false;  // whether the body uses the iteration number
  std::vector<BufferId> inputs, results;
};

struct Port {
  BufferId buffer = kNoBuffer;
  Type type;
};

// See op::Host.
struct HostCall {
  std::shared_ptr<const HostFunction> function;
  std::vector<SymbolId> symbols;
  std::vector<Port> inputs;
  std::vector<BufferId> results;
  std::vector<Origin> origins;
};

struct NodeGuard {
  Guard guard;
  std::string node;
};

// Equal composites that can run as their kernel or as their body at the same sizes. The steps' results and the buffers'
// sizes depend on the symbol, which is 1 for the body.
struct BodyChoice {
  SymbolId symbol = 0;
  int step = 0;                                    // the first one's kernel
  std::function<bool(SymbolValues)> prefers_body;  // asked before each run; without it the kernel is used
};

// Steps that run without the host, up to a point where the host needs a result or must decide something.
struct Segment {
  std::vector<SymbolId> symbols;  // all that binding it may depend on
  std::vector<NodeGuard> guards;
  std::vector<BufferId> buffers;  // the Scratch and Kept ones that it writes, by first step
  std::vector<Step> steps;
  std::vector<BodyChoice> body_choices;
  std::variant<std::monostate, ReadSymbols, Branch, Repeat, HostCall> ending;
};

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Segment> segments;  // only the last has no ending
  std::vector<Port> inputs, outputs;
};

struct ModelPlan {
  Plan plan;  // each dim of an input is a constant or one symbol
  int symbol_count = 0;
  bool counts_runs = false;         // the last input is not the caller's, but the number of the run
  int64_t alignment = 0;            // that the kernels need of the caller's device memory, beyond its element size
  std::vector<std::string> faults;  // the message for loop::Check's fault n is at n - 1
};

std::string to_string(const Plan& plan);

}  // namespace keel
