#include "backends/cpu/loops/schedule.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <set>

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
    for (Register i = 0; i < count; ++i) add_register(program_.code[i].type, nest_.varies[i]);
    const std::vector<bool> needed = needed_registers();
    std::vector<bool> late(count, program_.reduced_extents.empty());
    for (Register i = 0; i < count; ++i) {
      const loop::Instruction& instruction = program_.code[i];
      for (const Register operand : loop::operands_of(instruction)) late[i] = late[i] || late[operand];
      if (const auto* literal = std::get_if<loop::Literal>(&instruction.op)) {
        schedule_.slots[i].literal = literal->bits;
      } else if (const auto* reduce = std::get_if<loop::Reduce>(&instruction.op)) {
        late[i] = true;
        add_reduction(i, *reduce);
      } else if (needed[i]) {
        std::vector<Step>& early = (nest_.varies[i] & ~nest_.output_axes()) != 0 ? schedule_.inner : schedule_.before;
        (late[i] ? schedule_.after : early).push_back(step_of(i));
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

  // An empty reduction evaluates none of what it would combine, as those loads may be from empty tensors.
  [[nodiscard]] std::vector<bool> needed_registers() const {
    std::vector<bool> needed(program_.code.size());
    for (const loop::Output& output : program_.outputs) needed[output.value] = true;
    for (size_t i = needed.size(); i-- > 0;) {
      const bool is_reduce = std::holds_alternative<loop::Reduce>(program_.code[i].op);
      if (!needed[i] || (is_reduce && schedule_.reduced_tiles == 0)) continue;
      const Register source = padded_load(static_cast<Register>(i)).value_or(i);
      for (const Register operand : loop::operands_of(program_.code[source])) needed[operand] = true;
    }
    return needed;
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
            .transposes = is_register_form(storage) && size_of(storage) == sizeof(float) &&
                          offset.stride(sweep.row_axis) == 1 && offset.stride(sweep.lane_axis) != 1};
  }

  [[nodiscard]] Step offset_step(Register i, const loop::Offset& offset, const loop::Load* load) const {
    const Sweep sweep = sweep_of(i);
    Step step = load != nullptr
                    ? memory_step(StepKind::Load, sweep, nest_.offsets[i], load->input, program_.inputs[load->input])
                    : memory_step(StepKind::Index, sweep, nest_.offsets[i], 0, type_of(i));
    step.result = use(i, sweep);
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
    if (load->guard) step.guard = addressing(*load->guard, 0);
    const bool contiguous = sweep.lane_axis == kNoAxis || step.offset.stride(sweep.lane_axis) == 1;
    if (contiguous && !step.gathers && is_register_form(step.storage)) step.kind = StepKind::Borrow;
    return step;
  }

  [[nodiscard]] const std::vector<Register>* operands_if(MapOp op, Register value) const {
    const auto* apply = std::get_if<loop::Apply>(&program_.code[value].op);
    return apply != nullptr && apply->op == op ? &apply->operands : nullptr;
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

  // Padding is a choice, for each padded axis, between a guarded load and a literal. If it is made by rows, the load
  // can make it.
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
    if (load == nullptr || !load->guard || offset_step(i, load->offset, load).gathers) return std::nullopt;
    return conditions_of(flags) == conditions_of({*load->guard}) ? std::optional(i) : std::nullopt;
  }

  [[nodiscard]] Step padded_step(Register i, Register source) const {
    const auto& load = std::get<loop::Load>(program_.code[source].op);
    const Register fill = std::get<loop::Apply>(program_.code[i].op).operands[2];
    Step step = offset_step(source, load.offset, &load);
    step.result.value = i;
    const int64_t bytes = register_bytes(type_of(i));
    step.filler.resize(tiling_.step(step.sweep.lane_axis) * bytes);
    for (size_t at = 0; at < step.filler.size(); at += bytes)
      std::memcpy(&step.filler[at], &std::get<loop::Literal>(program_.code[fill].op).bits, bytes);
    return step;
  }

  [[nodiscard]] Step step_of(Register i) const {
    const loop::Instruction& instruction = program_.code[i];
    if (const std::optional<Register> load = padded_load(i)) return padded_step(i, *load);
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
                   },
                   [](const auto&) {},
               },
               instruction.op);
    return step;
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
    schedule_.inner.push_back(map_step(fold, whole, partial, {value}, combiner(reduce.op)));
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
                        first->sweep == sweep && is_register_form(output.dtype) && offset.stride(sweep.lane_axis) == 1;
    if (direct) {
      if (first->kind == StepKind::Borrow) first->kind = StepKind::Load;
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
    std::ranges::for_each(steps[at]->operands, touch);
    if (const std::optional<Use>& guard = steps[at]->guard) touch(*guard);
  }

  std::multimap<int64_t, int64_t> free;                      // by size
  std::multimap<size_t, std::pair<int64_t, int64_t>> taken;  // by last use
  for (size_t at = 0; at < steps.size(); ++at) {
    const Register value = steps[at]->result.value;
    Slot& slot = schedule.slots[value];
    if (first[value] == at && !slot.literal && steps[at]->kind != StepKind::Aim) {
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

}  // namespace

Schedule::Schedule(const Machine& machine, const loop::Program& program, SymbolValues symbols)
    : nest(program, symbols),
      tiling(choose_tiling(machine, program, nest)),
      reduced_tiles(program.reduced_extents.empty() ? 0 : tiling.count(nest, nest.output_rank, nest.rank())) {
  Scheduler(machine, program, symbols, *this).add_steps();
  place_registers(*this);
}

}  // namespace keel::cpu
