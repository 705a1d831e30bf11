// Chooses among three ways to run a recurrent layer. "resident": the weights fit the registers of a block or a cluster,
// and one launch does many rounds. "stepwise": the same kernel on any number of blocks, with a launch for each round.
// "gemm": a GEMM and the gates for each round, which suits many rows.
#include "backends/cuda/ops/recurrent.h"

#include <algorithm>
#include <array>

#include "backends/cuda/kernels/recurrent.h"
#include "backends/cuda/ops/makers.h"
#include "backends/cuda/ops/simple_kernel.h"
#include "base/checked.h"
#include "ir/recurrent_layer.h"

namespace keel::cuda {
namespace {

constexpr std::array kCellTags{"Rnn", "Gru", "LinearGru", "Lstm"};

struct RecurrentTactic {
  enum class Method : std::uint8_t { Resident, Stepwise, Gemm };

  Method method = Method::Gemm;
  RecurrentParams sized;
  int64_t threads = 0;
  double cycles = 0;  // of one round, by an estimate

  [[nodiscard]] int64_t blocks() const { return ceil_div(sized.batch, sized.block_rows) * sized.team_blocks; }
};

// The workspace holds two sets of factors, a Gru's update gates, a GEMM's sums, and then that GEMM's workspace.
class RecurrentMemory {
 public:
  explicit RecurrentMemory(const RecurrentParams& sized)
      : array_bytes_(round_up(int64_t{sized.directions} * sized.batch * sized.padded * size_of(DType::F32), 256)),
        gates_(gate_count(sized.rules.cell)) {}

  [[nodiscard]] int64_t factors(int64_t launch) const { return launch % 2 * array_bytes_; }
  [[nodiscard]] int64_t update_gates() const { return 2 * array_bytes_; }
  [[nodiscard]] int64_t sums() const { return 3 * array_bytes_; }
  [[nodiscard]] int64_t gemm_workspace() const { return sums() + (gates_ * array_bytes_); }

 private:
  int64_t array_bytes_;
  int64_t gates_;
};

// Launches kernels one after another, each from the state that the last one left.
class RoundLauncher {
 public:
  RoundLauncher(const RecurrentParams& sized, Addresses operands, void* workspace)
      : params_(sized), memory_(sized), workspace_(static_cast<char*>(workspace)) {
    using Layer = RecurrentLayer;
    const auto floats = [&](Layer::Operand which) { return static_cast<float*>(operands[which]); };
    params_.projections = floats(Layer::kProjections);
    params_.weights = floats(Layer::kWeights);
    params_.cell_weights = floats(Layer::kCellWeights);
    params_.lengths = static_cast<const int64_t*>(operands[Layer::kLengths]);
    params_.sequence = floats(Layer::kSequence);
    params_.factors = params_.hidden = floats(Layer::kFirstHidden);
    params_.factor_pitch = sized.units;
    params_.memory = floats(Layer::kFirstMemory);
    params_.next_hidden = floats(Layer::kLastHidden);
    if (sized.rules.cell == RecurrentCell::Lstm) params_.next_memory = floats(Layer::kLastMemory);
    if (sized.rules.cell == RecurrentCell::Gru) params_.next_memory = scratch(memory_.update_gates());
  }

  [[nodiscard]] int64_t rounds_left() const {
    return (int64_t{params_.steps} * rounds_per_step(params_.rules.cell)) - params_.first_round;
  }

  void launch(CudaStream& stream, const Function& function, const LaunchShape& shape, int64_t rounds) {
    params_.rounds = static_cast<int>(rounds);
    params_.next_factors = scratch(memory_.factors(++launches_));
    stream.launch(function, shape, params_);
    params_.first_round += rounds;
    params_.hidden = params_.next_hidden;
    params_.memory = params_.next_memory;
    params_.factors = params_.next_factors;
    params_.factor_pitch = params_.padded;
  }

  // `gemms` has a launch for each round of a step, and `weights` is their operand.
  void multiply(CudaStream& stream, std::span<const std::shared_ptr<Launch>> gemms, void* weights) {
    const int64_t skipped =
        int64_t{gates_of_round(params_.rules.cell, params_.first_round).first} * params_.padded * params_.padded;
    float* sums = scratch(memory_.sums());
    const std::array<void*, operation::kProduct + 1> operands{
        scratch(memory_.factors(launches_)), static_cast<float*>(weights) + skipped, nullptr, nullptr, sums};
    gemms[params_.first_round % std::ssize(gemms)]->run(stream, operands, scratch(memory_.gemm_workspace()));
    params_.sums = sums;
  }

 private:
  [[nodiscard]] float* scratch(int64_t offset) const { return reinterpret_cast<float*>(workspace_ + offset); }

  RecurrentParams params_;
  RecurrentMemory memory_;
  char* workspace_;
  int64_t launches_ = 0;
};

class RecurrentKernel {
 public:
  RecurrentKernel(KernelLoader& loader, const CellRules& rules, const operation::Composite& op)
      : rules_(rules),
        sequence_(op.results[0].shape),
        machine_(loader.machine()),
        rounds_(function(loader, "recurrent")),
        gates_(function(loader, "recurrent_gates")) {
    // An engine that asks for 16 bits allows the longer fractions of tf32 too.
    const Precision asked = machine_.precision;
    if (asked != Precision::Fp32 && tier_facts(machine_.tier).has_tf32) machine_.precision = Precision::Tf32;
    loader.use_precision(machine_.precision);
    const Dim padded = op.operands[RecurrentLayer::kWeights].shape.back();
    for (int round = 0; round < rounds_per_step(rules.cell); ++round) {
      gemms_.push_back(make_kernel(loader, operation::MatMul{.dtype = DType::F32,
                                                             .batch = sequence_[2],
                                                             .m = sequence_[1],
                                                             .n = padded * gates_of_round(rules.cell, round).count,
                                                             .k = padded,
                                                             .a_batch_stride = sequence_[1] * padded,
                                                             .a_row_stride = padded,
                                                             .b_batch_stride = padded * padded * gate_count(rules.cell),
                                                             .b_row_stride = padded,
                                                             .b_k_stride = 1,
                                                             .constant_weights = true}));
    }
    loader.use_precision(asked);
  }

  std::vector<BoundWork> operator()(SymbolValues symbols) const {
    const std::vector<int64_t> sizes = evaluate(sequence_, symbols);
    const int64_t padded = round_up(sizes[3], kSliceDepth);
    index_sized(checked_mul(sizes[1] * sizes[2], padded * gate_count(rules_.cell)), "gates in one time step");
    const RecurrentParams sized{.rules = rules_,
                                .steps = index_sized(sizes[0], "time steps"),
                                .batch = static_cast<int>(sizes[1]),
                                .directions = static_cast<int>(sizes[2]),
                                .units = static_cast<int>(sizes[3]),
                                .padded = static_cast<int>(padded)};
    std::vector<BoundWork> ways;
    for (const RecurrentTactic& tactic : best_tactics(sized))
      ways.push_back(tactic.method == Method::Gemm ? bind_gemms(sized, symbols) : bind_fused(tactic));
    return ways;
  }

 private:
  using Method = RecurrentTactic::Method;

  static constexpr int64_t kMostClusterBlocks = 8;
  static constexpr size_t kMostOfEachMethod = 4;

  FunctionSlot function(KernelLoader& loader, std::string_view stem) const {
    return loader.precompiled("recurrent", Tier::Fma,
                              formatted("{}_{}", stem, kCellTags.at(static_cast<size_t>(rules_.cell))));
  }

  [[nodiscard]] std::vector<RecurrentTactic> best_tactics(const RecurrentParams& sized) const {
    std::vector<RecurrentTactic> best{{.cycles = gemm_cycles(sized)}};
    if (sized.steps == 0) return best;
    std::vector<RecurrentTactic> found;
    const auto keep_best = [&] {
      std::ranges::stable_sort(found, {}, &RecurrentTactic::cycles);
      std::copy_n(found.begin(), std::min(found.size(), kMostOfEachMethod), std::back_inserter(best));
      found.clear();
    };
    for (int64_t blocks = 1; blocks <= (machine_.tier == Tier::Hopper ? kMostClusterBlocks : 1); blocks *= 2)
      add_tactics(Method::Resident, sized, round_up(ceil_div(sized.units, blocks), 2), found);
    keep_best();
    for (const int64_t threads : {kMostRecurrentThreads, kMostRecurrentThreads / 2, kMostRecurrentThreads / 4})
      add_tactics(Method::Stepwise, sized, threads / sized.slices() / 2 * 2, found);
    keep_best();
    std::ranges::stable_sort(best, {}, &RecurrentTactic::cycles);
    return best;
  }

  // One for each number of rows in a block that fits and is worth trying.
  void add_tactics(Method method, RecurrentParams sized, int64_t block_units,
                   std::vector<RecurrentTactic>& found) const {
    const auto is_known = [&](const RecurrentTactic& other) { return other.sized.block_units == block_units; };
    if (block_units == 0 || block_units > sized.units + 1 || std::ranges::any_of(found, is_known)) return;
    sized.block_units = static_cast<int>(block_units);
    sized.team_blocks = static_cast<int>(ceil_div(sized.units, block_units));
    for (sized.block_rows = 1; sized.block_rows <= sized.batch; ++sized.block_rows) {
      const int64_t threads = round_up(block_units * std::max(sized.slices(), sized.block_rows), 32);
      if (threads > kMostRecurrentThreads || sized.shared_bytes() > machine_.gpu.shared_bytes_per_block) return;
      if (ceil_div(sized.batch, ceil_div(sized.batch, sized.block_rows)) != sized.block_rows) continue;
      RecurrentTactic& tactic = found.emplace_back(method, sized, threads);
      tactic.cycles = fused_cycles(tactic);
    }
  }

  // The constants of both estimates are fitted to a Hopper GPU.
  [[nodiscard]] double fused_cycles(const RecurrentTactic& tactic) const {
    const RecurrentParams& sized = tactic.sized;
    const bool is_cluster = tactic.method == Method::Resident && sized.team_blocks > 1;
    // Clusters leave some multiprocessors of each group without work.
    const int64_t usable = machine_.gpu.multiprocessors * (is_cluster ? 7 : 8) / 8;
    const int64_t load = ceil_div(tactic.blocks() * sized.directions, std::max<int64_t>(usable, 1));
    const int64_t at_once = std::clamp<int64_t>(machine_.gpu.shared_bytes_per_multiprocessor / sized.shared_bytes(), 1,
                                                kMostRecurrentThreads / tactic.threads);
    const int64_t holders = int64_t{sized.block_units} * sized.slices();
    const int64_t weights = kSliceDepth * gate_count(rules_.cell) / rounds_per_step(rules_.cell);
    const int64_t product = sized.block_rows * std::max<int64_t>(ceil_div(load * holders, 128) * (weights + 48), 150);
    const int64_t latency = 850 + (12 * sized.slices()) + (is_cluster ? 150 : 0);
    const auto cycles = static_cast<double>(product + (ceil_div(load, at_once) * latency));
    const int64_t fetches = ceil_div(int64_t{sized.block_rows} * sized.slices(), tactic.threads);
    const double start = static_cast<double>(1500 + (800 * fetches * ceil_div(load, at_once))) +
                         (static_cast<double>(load * holders * weights) / 8);
    return cycles + (start / (tactic.method == Method::Resident ? sized.steps : 1));
  }

  [[nodiscard]] double gemm_cycles(const RecurrentParams& sized) const {
    const double weights = static_cast<double>(sized.directions) * gate_count(rules_.cell) * sized.padded *
                           sized.padded / rounds_per_step(rules_.cell) / machine_.gpu.multiprocessors;
    const double each_cycle = machine_.precision == Precision::Tf32 ? 300 : 40;
    return 9500 + (weights * std::max(sized.batch, 48) / each_cycle);
  }

  [[nodiscard]] BoundWork bind_fused(const RecurrentTactic& tactic) const {
    // A launch stays far below the time after which a display's driver ends it.
    constexpr double kMostLaunchCycles = 5e7;
    const RecurrentParams& sized = tactic.sized;
    const bool is_resident = tactic.method == Method::Resident;
    const int64_t together =
        is_resident ? std::max<int64_t>(static_cast<int64_t>(kMostLaunchCycles / tactic.cycles), 1) : 1;
    const LaunchShape shape{.blocks = {tactic.blocks(), sized.directions},
                            .threads = {tactic.threads},
                            .shared_bytes = sized.shared_bytes(),
                            .cluster = {is_resident ? sized.team_blocks : 1}};
    return {.name = formatted("recurrent {}/b{}/r{}", is_resident ? "resident" : "stepwise", sized.team_blocks,
                              sized.block_rows),
            .workspace_bytes = RecurrentMemory(sized).sums(),
            .run =
                [=, function = rounds_](CudaStream& stream, Addresses operands, void* workspace) {
                  for (RoundLauncher rounds(sized, operands, workspace); rounds.rounds_left() > 0;)
                    rounds.launch(stream, *function, shape, std::min(together, rounds.rounds_left()));
                },
            .shared_bytes = shape.shared_bytes};
  }

  [[nodiscard]] BoundWork bind_gemms(const RecurrentParams& sized, SymbolValues symbols) const {
    constexpr int64_t kThreads = 256;
    std::vector<std::shared_ptr<Launch>> gemms;
    int64_t inner_bytes = 0;
    for (const std::shared_ptr<Kernel>& gemm : gemms_)
      inner_bytes = std::max(inner_bytes, gemms.emplace_back(gemm->bind(symbols))->workspace_bytes());
    const LaunchShape shape{.blocks = {ceil_div(int64_t{sized.batch} * sized.padded, kThreads), sized.directions},
                            .threads = {kThreads}};
    return {.name = "recurrent gemm",
            .workspace_bytes = RecurrentMemory(sized).gemm_workspace() + inner_bytes,
            .run = [=, gates = gates_](CudaStream& stream, Addresses operands, void* workspace) {
              RoundLauncher rounds(sized, operands, workspace);
              rounds.launch(stream, *gates, shape, 0);
              while (rounds.rounds_left() > 0) {
                rounds.multiply(stream, gemms, operands[RecurrentLayer::kWeights]);
                rounds.launch(stream, *gates, shape, 1);
              }
            }};
  }

  CellRules rules_;
  Shape sequence_;
  Machine machine_;
  FunctionSlot rounds_, gates_;
  std::vector<std::shared_ptr<Kernel>> gemms_;  // for each round of a step
};

}  // namespace

std::unique_ptr<Kernel> make_recurrent_kernel(KernelLoader& loader, const CellRules& rules,
                                              const operation::Composite& op) {
  return tunable_kernel(RecurrentKernel(loader, rules, op));
}

}  // namespace keel::cuda
