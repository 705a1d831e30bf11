#include "backends/cpu/loops/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

#include "base/overloaded.h"
#include "base/scalar_math.h"

namespace keel::cpu {
namespace {

using loop::Register;

// A float sum of more terms than this is taken in two levels, which keeps its rounding error small.
constexpr int64_t kLongSum = 256;

uint64_t identity_bits(ReduceOp op, DType type) {
  return with_storage_type(type, [op]<class T>(std::type_identity<T>) {
    uint64_t bits = 0;
    if constexpr (std::is_arithmetic_v<T>) {
      const T value = scalar::identity<T>(op);
      std::memcpy(&bits, &value, sizeof(value));
    }
    return bits;
  });
}

// Whether elements in memory can serve as registers as they are.
bool is_register_form(DType storage) { return storage != DType::Bool && register_type(storage) == storage; }

template <class Visit>
void for_each_read(const Step& step, const Visit& visit) {
  std::ranges::for_each(step.operands, visit);
  if (step.row_guard) visit(*step.row_guard);
  if (step.lane_guard) visit(*step.lane_guard);
}

class Scheduler {
 public:
  Scheduler(const Machine& machine, const loop::Program& program, SymbolValues symbols, Schedule& schedule)
      : kernels_(*machine.kernels),
        elements_(*machine.elements),
        program_(program),
        symbols_(symbols),
        schedule_(schedule),
        nest_(schedule.nest),
        tiling_(schedule.tiling) {}

  void add_steps() {
    const auto count = static_cast<Register>(program_.code.size());
    for (Register i = 0; i < count; ++i) {
      add_register(program_.code[i].type, nest_.varies[i]);
      schedule_.slots[i].literal = fixed_bits(i);
    }
    zero_ = add_register(DType::F32, 0);
    schedule_.slots[zero_].literal = 0;
    std::vector<std::optional<Step>> steps = needed_steps();
    std::vector<bool> late(count, program_.reduced_extents.empty());
    for (Register i = 0; i < count; ++i) {
      const loop::Instruction& instruction = program_.code[i];
      for (const Register operand : loop::operands_of(instruction)) late[i] = late[i] || late[operand];
      if (const auto* reduce = std::get_if<loop::Reduce>(&instruction.op)) {
        late[i] = true;
        add_reduction(i, *reduce);
      } else if (std::optional<Step>& step = steps[i]) {
        if (step->kind == StepKind::Load && !step->pads_lanes) share_offsets(*step);
        std::vector<Step>& early = (nest_.varies[i] & ~nest_.output_axes()) != 0 ? schedule_.inner : schedule_.before;
        (late[i] ? schedule_.after : early).push_back(std::move(*step));
      }
    }
    for (size_t i = 0; i < program_.outputs.size(); ++i) add_store(i);
  }

 private:
  Register add_register(DType type, Axes varies) {
    Slot slot{.type = type, .sweep = Sweep(tiling_, varies)};
    if ((varies & axis_bit(tiling_.row_axis)) != 0) {
      slot.row_bytes = register_bytes(type) * (slot.sweep.row_axis != kNoAxis ? tiling_.columns : 1);
    }
    schedule_.slots.push_back(slot);
    return static_cast<Register>(schedule_.slots.size()) - 1;
  }

  // Sizes are as good as literals once they are bound.
  [[nodiscard]] std::optional<uint64_t> fixed_bits(Register i) const {
    if (const auto* literal = std::get_if<loop::Literal>(&program_.code[i].op)) return literal->bits;
    const auto* index = std::get_if<loop::Index>(&program_.code[i].op);
    if (index == nullptr || !index->offset.terms.empty() || nest_.varies[i] != 0) return std::nullopt;
    return static_cast<uint64_t>(nest_.offsets[i].base);
  }

  // For each register that some step or output reads, but for literals and reductions. An empty reduction evaluates
  // none of what it would combine, as those loads may be from empty tensors.
  [[nodiscard]] std::vector<std::optional<Step>> needed_steps() const {
    std::vector<std::optional<Step>> steps(program_.code.size());
    std::vector<bool> needed(schedule_.slots.size());
    for (const loop::Output& output : program_.outputs) needed[output.value] = true;
    for (auto i = static_cast<Register>(steps.size()); i-- > 0;) {
      if (!needed[i] || schedule_.slots[i].literal) continue;
      if (const auto* reduce = std::get_if<loop::Reduce>(&program_.code[i].op)) {
        if (schedule_.reduced_tiles > 0) needed[reduce->value] = true;
      } else {
        for_each_read(steps[i].emplace(step_of(i)), [&](const Use& read) { needed[read.value] = true; });
      }
    }
    return steps;
  }

  [[nodiscard]] DType type_of(Register value) const { return schedule_.slots[value].type; }
  [[nodiscard]] Sweep sweep_of(Register value) const { return schedule_.slots[value].sweep; }
  [[nodiscard]] Use use(Register value, Sweep sweep) const {
    return {.value = value, .uniform = sweep_of(value).lane_axis != sweep.lane_axis};
  }

  [[nodiscard]] Step map_step(TileFunction function, Sweep sweep, Register result,
                              const std::vector<Register>& operands, MapOp op = MapOp::Add) const {
    Step step{.sweep = sweep, .result = use(result, sweep), .function = function, .op = op};
    for (const Register operand : operands) step.operands.push_back(use(operand, sweep));
    if (operands.size() == 1) step.operands.push_back(use(operands[0], sweep));
    return step;
  }

  [[nodiscard]] Step copy_step(Register to, Register from) const {
    return map_step(elements_.copier(type_of(to)), sweep_of(to), to, {from});
  }

  [[nodiscard]] TileFunction map_function(const loop::Apply& apply) const {
    const DType type = type_of(apply.operands.back());
    const bool simd = type == DType::F32 || (apply.op == MapOp::Select && register_bytes(type) == sizeof(float));
    const TileFunction function = simd ? kernels_.map(apply.op) : nullptr;
    return function != nullptr ? function : elements_.map(apply.op, type);
  }

  [[nodiscard]] Step memory_step(StepKind kind, Sweep sweep, const Affine& offset, int tensor, DType storage) const {
    return {.kind = kind,
            .sweep = sweep,
            .offset = offset,
            .tensor = tensor,
            .storage = storage,
            .element_bytes = size_of(storage),
            .mover = elements_.mover(storage),
            .transposes = can_transpose(storage, kind == StepKind::Load) && offset.stride(sweep.row_axis) == 1 &&
                          offset.stride(sweep.lane_axis) != 1};
  }

  [[nodiscard]] Step offset_step(Register i, const loop::Offset& offset, const loop::Load* load) const {
    const Sweep sweep = sweep_of(i);
    Step step = load != nullptr
                    ? memory_step(StepKind::Load, sweep, nest_.offsets[i], load->input, program_.inputs[load->input])
                    : memory_step(StepKind::Index, sweep, nest_.offsets[i], 0, type_of(i));
    step.result = use(i, sweep);
    step.indexer = elements_.indexer(load != nullptr ? DType::I64 : type_of(i));
    // A step of one element treats its terms as belonging to the row.
    const auto addressing = [&](Register value, int64_t stride) {
      const Use term{value, sweep.lane_axis == kNoAxis || use(value, sweep).uniform, stride};
      step.gathers = step.gathers || !term.uniform;
      step.transposes = false;
      return term;
    };
    for (const loop::Term& term : offset.terms) {
      step.operands.push_back(addressing(term.value, term.stride.evaluate(symbols_)));
    }
    if (load == nullptr) return step;
    for (const Register flag : load->guard ? parts_of_guard(*load->guard, sweep) : std::vector<Register>()) {
      const Use guard = addressing(flag, 0);
      (guard.uniform ? step.row_guard : step.lane_guard) = guard;
    }
    // Shuffles are faster on short rows, whose plan many of them share.
    constexpr int64_t kLongestShuffledRun = 128;
    step.pads_lanes = step.lane_guard && reads_long_runs(*load, nest_, i, tiling_) &&
                      tiling_.step(sweep.lane_axis) > kLongestShuffledRun;
    const bool contiguous = sweep.lane_axis == kNoAxis || step.offset.stride(sweep.lane_axis) == 1;
    if (contiguous && !step.gathers && is_register_form(step.storage)) step.kind = StepKind::Borrow;
    return step;
  }

  [[nodiscard]] const std::vector<Register>* operands_if(MapOp op, Register value) const {
    const auto* apply = std::get_if<loop::Apply>(&program_.code[value].op);
    return apply != nullptr && apply->op == op ? &apply->operands : nullptr;
  }

  // The test of the rows and that of the lanes, if a guard is made of those, so that rows can share their offsets.
  [[nodiscard]] std::vector<Register> parts_of_guard(Register guard, Sweep sweep) const {
    const auto* both = operands_if(MapOp::And, guard);
    const bool splits = both != nullptr && use(both->front(), sweep).uniform != use(both->back(), sweep).uniform;
    return splits ? *both : std::vector{guard};
  }

  // Gives a load a LanePattern if it gathers alike in each row, or if its stride is short enough to be shuffled.
  void share_offsets(Step& step) {
    constexpr int64_t kLongestShuffledStride = 8;  // in bytes
    const int64_t stride = step.offset.stride(step.sweep.lane_axis);
    std::vector<std::pair<Register, int64_t>> reads;
    Axes varies = 0;
    for_each_read(step, [&](const Use& read) {
      if (read.uniform) return;
      reads.emplace_back(read.value, read.stride);
      varies |= nest_.varies[read.value];
    });
    const int64_t lanes = tiling_.step(step.sweep.lane_axis);
    const bool is_shuffled = step.mover.shuffle != nullptr && stride != 1 && lanes >= 4 * kernels_.lanes &&
                             std::abs(stride) <= kLongestShuffledStride / step.element_bytes;
    if (step.gathers ? !step.sweep.repeats_along_rows(varies) : !is_shuffled) return;
    const auto [known, is_new] =
        patterns_.try_emplace({reads, stride, step.storage, step.sweep.lane_axis}, schedule_.patterns.size());
    step.pattern = known->second;
    step.transposes = false;
    if (!is_new) return;
    using enum LanePattern::Changes;
    const auto by_terms = varies == axis_bit(step.sweep.lane_axis) ? WithLanePosition : WithTile;
    schedule_.patterns.push_back({.changes = step.gathers ? by_terms : WithLength,
                                  .offsets = schedule_.layout.add<int64_t>(lanes),
                                  .windows = schedule_.layout.add<int64_t>(2 * ceil_div(lanes, kernels_.lanes)),
                                  .picks = schedule_.layout.add<int32_t>(round_up(lanes, kernels_.lanes))});
  }

  // Wrapping a negative index takes three instructions, and so does testing its range. Each is one step here.
  [[nodiscard]] std::optional<Step> index_step(Register i) const {
    const auto is_zero = [&](Register value) {
      return type_of(value) == DType::I64 && schedule_.slots[value].literal == 0U;
    };
    if (const auto* choice = operands_if(MapOp::Select, i)) {
      const auto* less = operands_if(MapOp::Less, (*choice)[0]);
      const auto* sum = operands_if(MapOp::Add, (*choice)[1]);
      if (less != nullptr && sum != nullptr && is_zero(less->back()) && less->front() == choice->back() &&
          sum->front() == choice->back())
        return map_step(elements_.wrap_indices, sweep_of(i), i, *sum);
    } else if (const auto* both = operands_if(MapOp::And, i)) {
      const auto* from = operands_if(MapOp::LessEqual, both->front());
      const auto* below = operands_if(MapOp::Less, both->back());
      if (from != nullptr && below != nullptr && is_zero(from->front()) && from->back() == below->front()) {
        Step step = map_step(elements_.test_indices, sweep_of(i), i, *below);
        if (!step.operands[0].uniform && step.operands[1].uniform) step.kind = StepKind::Test;
        return step;
      }
    }
    return std::nullopt;
  }

  // Whether the register's only use is to be stored as adjacent bytes.
  [[nodiscard]] bool is_only_stored_as_bytes(Register i) const {
    const auto output = std::ranges::find(program_.outputs, i, &loop::Output::value);
    const auto reads_it = [=](const loop::Instruction& each) {
      return std::ranges::count(loop::operands_of(each), i) > 0;
    };
    return output != program_.outputs.end() && size_of(output->dtype) == 1 && program_.reduced_extents.empty() &&
           sweep_of(i) == Sweep(tiling_, nest_.output_axes()) &&
           nest_.stores[output - program_.outputs.begin()].stride(sweep_of(i).lane_axis) == 1 &&
           std::ranges::count(program_.outputs, i, &loop::Output::value) == 1 &&
           std::ranges::none_of(program_.code, reads_it);
  }

  // Quantising takes five or six instructions and a store. Here it is one step, which writes the output's bytes.
  [[nodiscard]] std::optional<Step> quantising_step(Register i) const {
    const auto* convert = std::get_if<loop::Convert>(&program_.code[i].op);
    if (convert == nullptr || type_of(i) != DType::I32 || type_of(convert->value) != DType::F32) return std::nullopt;
    const auto* below = operands_if(MapOp::Min, convert->value);
    const auto* above = below != nullptr ? operands_if(MapOp::Max, below->front()) : nullptr;
    if (above == nullptr || !is_only_stored_as_bytes(i)) return std::nullopt;
    const auto* sum = operands_if(MapOp::Add, above->front());
    const auto* rounded = operands_if(MapOp::RoundEven, sum != nullptr ? sum->front() : above->front());
    const auto* quotient = rounded != nullptr ? operands_if(MapOp::Div, rounded->front()) : nullptr;
    const auto holds = [&](Register value, float number) {
      return schedule_.slots[value].literal == std::bit_cast<uint32_t>(number);
    };
    const bool is_signed = holds(above->back(), -128) && holds(below->back(), 127);
    if (quotient == nullptr || !(is_signed || (holds(above->back(), 0) && holds(below->back(), 255))))
      return std::nullopt;
    const Step step = map_step(is_signed ? kernels_.quantise_signed : kernels_.quantise_unsigned, sweep_of(i), i,
                               {quotient->front(), quotient->back(), sum != nullptr ? sum->back() : zero_});
    return step.operands[1].uniform && step.operands[2].uniform ? std::optional(step) : std::nullopt;
  }

  // The flags whose conjunction is that of `flags`, and which are none themselves.
  [[nodiscard]] std::set<Register> conditions_of(std::set<Register> flags) const {
    std::set<Register> conditions;
    while (!flags.empty()) {
      const Register last = flags.extract(std::prev(flags.end())).value();
      const auto* both = operands_if(MapOp::And, last);
      if (both == nullptr) conditions.insert(last);
      if (both != nullptr) flags.insert(both->begin(), both->end());
    }
    return conditions;
  }

  // Padding is a choice, for each padded axis, between a guarded load and a literal. The load can make it, if it
  // reads whole rows or long runs of them.
  [[nodiscard]] std::optional<Register> padded_load(Register i) const {
    const auto* outermost = operands_if(MapOp::Select, i);
    if (outermost == nullptr || !std::holds_alternative<loop::Literal>(program_.code[outermost->back()].op))
      return std::nullopt;
    std::set<Register> flags;
    for (const auto* choice = outermost; choice != nullptr && choice->back() == outermost->back();
         choice = operands_if(MapOp::Select, i)) {
      flags.insert(choice->front());
      i = (*choice)[1];
    }
    const auto* load = std::get_if<loop::Load>(&program_.code[i].op);
    if (load == nullptr || !load->guard) return std::nullopt;
    const Step step = offset_step(i, load->offset, load);
    if (step.gathers && !reads_long_runs(*load, nest_, i, tiling_)) return std::nullopt;
    return conditions_of(flags) == conditions_of({*load->guard}) ? std::optional(i) : std::nullopt;
  }

  [[nodiscard]] Step padded_step(Register i, Register source) const {
    const auto& load = std::get<loop::Load>(program_.code[source].op);
    const Register fill = std::get<loop::Apply>(program_.code[i].op).operands[2];
    Step step = offset_step(source, load.offset, &load);
    step.result.value = i;
    step.pads_lanes = step.lane_guard.has_value();
    const int64_t bytes = register_bytes(type_of(i));
    step.filler.resize(tiling_.step(step.sweep.lane_axis) * bytes);
    for (size_t at = 0; at < step.filler.size(); at += bytes)
      std::memcpy(&step.filler[at], &std::get<loop::Literal>(program_.code[fill].op).bits, bytes);
    return step;
  }

  [[nodiscard]] Step step_of(Register i) const {
    const loop::Instruction& instruction = program_.code[i];
    if (const std::optional<Register> load = padded_load(i)) return padded_step(i, *load);
    if (std::optional<Step> step = index_step(i)) return std::move(*step);
    if (std::optional<Step> step = quantising_step(i)) return std::move(*step);
    if (const loop::Offset* offset = loop::offset_of(instruction)) {
      return offset_step(i, *offset, std::get_if<loop::Load>(&instruction.op));
    }
    Step step = map_step(elements_.copier(instruction.type), sweep_of(i), i, loop::operands_of(instruction));
    std::visit(Overloaded{
                   [&](const loop::Apply& apply) {
                     step.function = map_function(apply);
                     step.op = apply.op;
                   },
                   [&](const loop::Convert& from) {
                     step.function = elements_.converter(type_of(from.value), instruction.type);
                   },
                   [&](const loop::Narrow& narrow) {
                     ensure(register_type(narrow.storage) == type_of(narrow.value), "a Narrow changes register type");
                     step.function = elements_.narrower(narrow.storage);
                   },
                   [&](const loop::Check& check) {
                     step.kind = StepKind::Check;
                     step.fault = check.fault;
                     if (sweep_of(check.value) == step.sweep) step.function = nullptr;
                   },
                   [](const auto&) {},
               },
               instruction.op);
    return step;
  }

  // The least and the greatest of one value, which dynamic quantisation needs, are found in one pass.
  void add_fold(const Step& fold) {
    const auto pairs_with = [&](const Step& other) {
      const auto are = [&](const Step& least, const Step& greatest) {
        return least.function == kernels_.fold(ReduceOp::Min) && greatest.function == kernels_.fold(ReduceOp::Max);
      };
      return (are(fold, other) || are(other, fold)) && fold.result.uniform &&
             other.operands[0].value == fold.operands[0].value;
    };
    const auto pair = std::ranges::find_if(schedule_.inner, pairs_with);
    if (pair == schedule_.inner.end()) return schedule_.inner.push_back(fold);
    pair->function = kernels_.fold_extremes;
    pair->operands[1] = fold.result;
    if (fold.op == MapOp::Min) std::swap(pair->result, pair->operands[1]);
  }

  void add_reduction(Register total, const loop::Reduce& reduce) {
    const DType type = type_of(total);
    const Register identity = add_register(type, 0);
    schedule_.slots[identity].literal = identity_bits(reduce.op, type);
    schedule_.before.push_back(copy_step(total, identity));
    if (schedule_.reduced_tiles == 0) return;

    TileFunction fold = type == DType::F32 ? kernels_.fold(reduce.op) : nullptr;
    if (fold == nullptr) fold = elements_.fold(reduce.op, type);
    const Sweep whole(tiling_, ~Axes{0});
    Register value = reduce.value;
    if (use(value, whole).uniform) {
      value = add_register(type, ~Axes{0});
      schedule_.inner.push_back(copy_step(value, reduce.value));
    }
    Register partial = total;
    const int64_t terms_per_tile = tiling_.row_axis >= nest_.output_rank ? tiling_.rows : 1;
    const int64_t terms = checked_mul(schedule_.reduced_tiles, terms_per_tile);
    if (reduce.op == ReduceOp::Sum && is_float(type) && terms > kLongSum) {
      partial = add_register(type, nest_.output_axes());
      schedule_.before.push_back(copy_step(partial, identity));
      schedule_.flush.push_back(map_step(fold, sweep_of(total), total, {partial}));
      schedule_.flush.push_back(copy_step(partial, identity));
      schedule_.flush_period = ceil_div(static_cast<int64_t>(std::sqrt(static_cast<double>(terms))), terms_per_tile);
    }
    add_fold(map_step(fold, whole, partial, {value}, combiner(reduce.op)));
    if (tiling_.shares == 1) return;

    const Sweep sweep = sweep_of(total);
    const Register share = add_register(type, nest_.output_axes());
    schedule_.slots[share].offset = schedule_.share_layout.add<std::byte>(
        tiling_.step(sweep.row_axis) * tiling_.step(sweep.lane_axis) * register_bytes(type));
    schedule_.save.push_back(copy_step(share, total));
    schedule_.merge.push_back(map_step(fold, sweep, total, {share}, combiner(reduce.op)));
  }

  // Scattered rows of an output that outgrows the caches are written fastest without being read first.
  TileFunction row_copier(const Step& store) {
    constexpr int64_t kLeastStreamedBytes = int64_t{24} << 20;
    const int64_t elements = checked_product(std::span(nest_.extents).first(nest_.output_rank));
    if (program_.code.size() > 1 || elements < kLeastStreamedBytes / store.element_bytes || tiling_.rows == 1 ||
        store.offset.stride(store.sweep.row_axis) == tiling_.columns)
      return elements_.copier(store.storage);
    schedule_.streams = true;
    return elements_.streamer(store.storage);
  }

  // Where it can, the step that computes an output writes it in place. Later steps then read it from there.
  void add_store(size_t index) {
    const loop::Output& output = program_.outputs[index];
    const Affine& offset = nest_.stores[index];
    const Sweep sweep(tiling_, nest_.output_axes());
    Step store =
        memory_step(StepKind::Store, sweep, offset, static_cast<int>(program_.inputs.size() + index), output.dtype);
    store.result = use(output.value, sweep);
    std::vector<Step>& steps = schedule_.after;
    const auto first = std::ranges::find(steps, output.value, [](const Step& step) { return step.result.value; });
    const bool direct = first != steps.end() && first->kind != StepKind::Aim && first->kind != StepKind::Store &&
                        first->sweep == sweep && (is_register_form(output.dtype) || quantising_step(output.value)) &&
                        offset.stride(sweep.lane_axis) == 1;
    if (direct) {
      if (first->kind == StepKind::Borrow) {
        first->kind = StepKind::Load;
        if (first->operands.empty() && !first->row_guard) first->function = row_copier(store);
      }
      if (first->kind == StepKind::Check) first->function = elements_.copier(type_of(output.value));
      store.kind = StepKind::Aim;
      steps.insert(first, store);
    } else {
      steps.push_back(store);
    }
  }

  const KernelTable& kernels_;
  const ElementTable& elements_;
  const loop::Program& program_;
  SymbolValues symbols_;
  Schedule& schedule_;
  const Nest& nest_;
  const Tiling& tiling_;
  Register zero_ = 0;
  // By the terms and the guard along the lanes, the stride, the type and the lanes' axis.
  std::map<std::tuple<std::vector<std::pair<Register, int64_t>>, int64_t, DType, int>, size_t> patterns_;
};

// Gives a register the place of one that is no longer needed, which keeps long programs in the cache.
void place_registers(Schedule& schedule) {
  std::vector<const Step*> steps;
  for (const std::vector<Step>* list : {&schedule.before, &schedule.inner, &schedule.flush, &schedule.after}) {
    for (const Step& step : *list) steps.push_back(&step);
  }
  const size_t loop_start = schedule.before.size();
  const size_t loop_end = steps.size() - schedule.after.size();
  std::vector<size_t> first(schedule.slots.size(), steps.size());
  std::vector<size_t> last(schedule.slots.size());
  for (size_t at = 0; at < steps.size(); ++at) {
    const auto touch = [&](const Use& use) {
      first[use.value] = std::min(first[use.value], at);
      const bool repeats = first[use.value] < loop_start && at >= loop_start && at < loop_end;
      last[use.value] = repeats ? loop_end - 1 : at;
    };
    touch(steps[at]->result);
    for_each_read(*steps[at], touch);
  }
  const auto shares_place = [](const Step* step) { return step->kind == StepKind::Check && step->function == nullptr; };
  for (const Step* step : steps | std::views::reverse | std::views::filter(shares_place))
    last[step->operands[0].value] = std::max(last[step->operands[0].value], last[step->result.value]);

  std::multimap<int64_t, int64_t> free;                      // by size
  std::multimap<size_t, std::pair<int64_t, int64_t>> taken;  // by last use
  for (size_t at = 0; at < steps.size(); ++at) {
    const Register value = steps[at]->result.value;
    Slot& slot = schedule.slots[value];
    if (first[value] == at && !slot.literal && steps[at]->kind != StepKind::Aim && !shares_place(steps[at])) {
      const int64_t row = steps[at]->kind == StepKind::Borrow
                              ? int64_t{sizeof(std::byte*)}
                              : schedule.tiling.step(slot.sweep.lane_axis) * register_bytes(slot.type);
      const int64_t bytes = row * schedule.tiling.step(slot.sweep.row_axis);
      const auto reused = free.extract(bytes);
      slot.offset = reused ? reused.mapped() : schedule.layout.add<std::byte>(bytes);
      taken.emplace(last[value], std::pair(bytes, slot.offset));
    }
    while (const auto done = taken.extract(at)) free.insert(done.mapped());
  }
}

// Where no register holds a tile's row, none has to fit the cache, and longer tiles spare some interpreting. The row
// of zeros that a guard reads is no longer, though, and a sum would round more.
void lengthen_tiles(const Machine& machine, const loop::Program& program, Schedule& schedule) {
  constexpr int64_t kGrowth = 4;
  constexpr int64_t kLeastTilesPerThread = 8;
  const auto needs_short_tiles = [](const loop::Instruction& instruction) {
    const auto* load = std::get_if<loop::Load>(&instruction.op);
    const auto* reduce = std::get_if<loop::Reduce>(&instruction.op);
    return (load != nullptr && load->guard) || (reduce != nullptr && reduce->op == ReduceOp::Sum);
  };
  Tiling& tiling = schedule.tiling;
  const Nest& nest = schedule.nest;
  const int64_t tiles = tiling.count(nest, tiling.column_axis, tiling.column_axis + 1);
  if (tiling.rows > 1 || schedule.layout.bytes() >= tiling.columns ||
      tiles < kGrowth * kLeastTilesPerThread * machine.threads || std::ranges::any_of(program.code, needs_short_tiles))
    return;
  tiling.columns *= kGrowth;
  if (schedule.reduced_tiles > 0) schedule.reduced_tiles = tiling.count(nest, nest.output_rank, nest.rank());
}

}  // namespace

Schedule::Schedule(const Machine& machine, const loop::Program& program, SymbolValues symbols)
    : nest(program, symbols),
      tiling(choose_tiling(machine, program, nest)),
      reduced_tiles(program.reduced_extents.empty() ? 0 : tiling.count(nest, nest.output_rank, nest.rank())) {
  Scheduler(machine, program, symbols, *this).add_steps();
  place_registers(*this);
  lengthen_tiles(machine, program, *this);
}

}  // namespace keel::cpu
