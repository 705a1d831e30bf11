// Runs a loop program's schedule. Threads take tiles of the output, or shares of a reduction that are merged in a fixed
// order, so a result does not depend on their timing.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/loops/byte_table.h"
#include "backends/cpu/loops/schedule.h"
#include "backends/cpu/loops/subnormals.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

// Offsets wrap: under a false guard their terms may hold anything.
int64_t add_product(int64_t sum, int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(sum) + (static_cast<uint64_t>(a) * static_cast<uint64_t>(b)));
}

// What a LanePattern's memory holds at present.
struct PatternState {
  int64_t version = -1;
  bool is_shuffled = false;
};

// What a thread keeps in its scratch memory besides the registers.
struct FrameLayout {
  ScratchLayout all;
  int64_t views, position, patterns, offsets;

  explicit FrameLayout(const Schedule& schedule)
      : all(schedule.layout),
        views(all.add<Rows>(std::ssize(schedule.slots))),
        position(all.add<int64_t>(schedule.nest.rank())),
        patterns(all.add<PatternState>(std::ssize(schedule.patterns))),
        offsets(all.add<int64_t>(std::max(schedule.tiling.rows, schedule.tiling.columns))) {}
};

// One thread's state.
class Frame {
 public:
  Frame(const Machine& machine, const Schedule& schedule, const FrameLayout& layout, const Call& call, int seat)
      : kernels_(*machine.kernels),
        elements_(*machine.elements),
        schedule_(schedule),
        call_(call),
        scratch_(call.scratch<std::byte>(seat * layout.all.bytes())),
        views_(reinterpret_cast<Rows*>(scratch_ + layout.views)),
        position_(reinterpret_cast<int64_t*>(scratch_ + layout.position)),
        patterns_(reinterpret_cast<PatternState*>(scratch_ + layout.patterns)),
        offsets_(reinterpret_cast<int64_t*>(scratch_ + layout.offsets)) {
    for (size_t i = 0; i < schedule.slots.size(); ++i) {
      const Slot& slot = schedule.slots[i];
      views_[i] = {.base = slot.literal ? read_only(&*slot.literal) : scratch_ + slot.offset, .stride = slot.row_bytes};
    }
    std::fill_n(position_, schedule.nest.rank(), 0);
    std::fill_n(patterns_, schedule.patterns.size(), PatternState{});
  }

  void run_tiles(int64_t first, int64_t end) {
    seek(0, schedule_.nest.output_rank, first);
    for (int64_t tile = first; tile < end; ++tile) {
      run(schedule_.before);
      reduce(schedule_.reduced_tiles);
      run(schedule_.after);
      advance(0, schedule_.nest.output_rank);
    }
    if (schedule_.streams) elements_.end_streams();
  }

  // Shares are numbered through all the tiles, and `saved` has room for each.
  void run_share(int64_t share, std::byte* saved) {
    const Nest& nest = schedule_.nest;
    const int64_t shares = schedule_.tiling.shares;
    const auto start_of = [&](int64_t part) { return checked_mul(schedule_.reduced_tiles, part) / shares; };
    const int64_t first = start_of(share % shares);
    seek(0, nest.output_rank, share / shares);
    seek(nest.output_rank, nest.rank(), first);
    run(schedule_.before);
    reduce(start_of((share % shares) + 1) - first);
    aim_at_share(share, saved);
    run(schedule_.save);
  }

  void merge_shares(int64_t tiles, std::byte* saved) {
    for (int64_t tile = 0, share = 0; tile < tiles; ++tile) {
      run(schedule_.before);
      for (; share < (tile + 1) * schedule_.tiling.shares; ++share) {
        aim_at_share(share, saved);
        run(schedule_.merge);
      }
      run(schedule_.after);
      advance(0, schedule_.nest.output_rank);
    }
  }

 private:
  // Rows also serves for outputs, so its pointers are not const.
  static std::byte* read_only(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

  void reduce(int64_t tiles) {
    for (int64_t done = 1; done <= tiles; ++done) {
      run(schedule_.inner);
      if (!schedule_.flush.empty() && (done % schedule_.flush_period == 0 || done == tiles)) run(schedule_.flush);
      advance(schedule_.nest.output_rank, schedule_.nest.rank());
    }
  }

  void aim_at_share(int64_t share, std::byte* saved) {
    for (const Step& step : schedule_.save) {
      views_[step.result.value].base =
          saved + (share * schedule_.share_layout.bytes()) + schedule_.slots[step.result.value].offset;
    }
  }

  // From the first tile of the axes [first, end) to the one with that number.
  void seek(int first, int end, int64_t tile) {
    for (int axis = end - 1; axis >= first && tile > 0; --axis) {
      const int64_t count = schedule_.tiling.count(schedule_.nest, axis, axis + 1);
      position_[axis] = tile % count * schedule_.tiling.step(axis);
      tile /= count;
    }
  }

  // To the next tile of the axes [first, end), or from their last back to their first.
  void advance(int first, int end) {
    ++advances_;
    for (int axis = end - 1; axis >= first; --axis) {
      position_[axis] += schedule_.tiling.step(axis);
      if (position_[axis] < schedule_.nest.extents[axis]) return;
      position_[axis] = 0;
    }
  }

  [[nodiscard]] int64_t size_on(int axis) const {
    return axis == kNoAxis ? 1 : std::min(schedule_.tiling.step(axis), schedule_.nest.extents[axis] - position_[axis]);
  }

  [[nodiscard]] Rows view(const Use& use) const {
    const Rows& rows = views_[use.value];
    return {rows.base, rows.stride, rows.table, use.uniform};
  }

  // Where a step's tile lies in its tensor, without the terms.
  struct Place {
    int64_t rows, lanes;
    int64_t origin, row_stride, lane_stride;
  };

  [[nodiscard]] Place place_of(const Step& step) const {
    int64_t origin = step.offset.base;
    for (size_t axis = 0; axis < step.offset.strides.size(); ++axis) {
      origin = add_product(origin, position_[axis], step.offset.strides[axis]);
    }
    return {size_on(step.sweep.row_axis), size_on(step.sweep.lane_axis), origin,
            step.offset.stride(step.sweep.row_axis), step.offset.stride(step.sweep.lane_axis)};
  }

  [[nodiscard]] std::byte* address(const Step& step, int64_t offset) const {
    // A row of a gather may begin outside its tensor.
    return std::bit_cast<std::byte*>(
        add_product(std::bit_cast<int64_t>(call_.operand<std::byte>(step.tensor)), offset, step.element_bytes));
  }

  // With the terms that hold for the whole row. T is their type.
  template <class T>
  [[nodiscard]] int64_t row_offset(const Step& step, const Place& place, int64_t row) const {
    int64_t offset = add_product(place.origin, row, place.row_stride);
    for (const Use& term : step.operands) {
      if (term.uniform) offset = add_product(offset, *views_[term.value].row<T>(row), term.stride);
    }
    return offset;
  }

  // From `start`, with the terms that vary along the lanes.
  void lane_offsets(const Step& step, const Place& place, int64_t row, int64_t start, void* offsets) const {
    step.indexer.ramp(start, place.lane_stride, offsets, place.lanes);
    for (const Use& term : step.operands) {
      if (!term.uniform) step.indexer.add_term(views_[term.value].row<void>(row), term.stride, offsets, place.lanes);
    }
  }

  // Without those of the row. A lone term with a stride of 1 serves as it is.
  [[nodiscard]] const int64_t* gather_offsets(const Step& step, const Place& place, int64_t row) const {
    const auto varies = [](const Use& term) { return !term.uniform; };
    if (place.lane_stride == 0 && std::ranges::count_if(step.operands, varies) == 1) {
      const Use& term = *std::ranges::find_if(step.operands, varies);
      if (term.stride == 1) return views_[term.value].row<int64_t>(row);
    }
    lane_offsets(step, place, row, 0, offsets_);
    return offsets_;
  }

  [[nodiscard]] bool row_is_masked(const Step& step, int64_t row) const {
    return step.row_guard && *views_[step.row_guard->value].row<Flag>(row) == 0;
  }

  [[nodiscard]] const Flag* lane_guards(const Step& step, int64_t row) const {
    return step.lane_guard ? views_[step.lane_guard->value].row<Flag>(row) : nullptr;
  }

  void map(const Step& step) const {
    // Every field is given, since clearing the tile first would cost more than a short step.
    const std::vector<Use>& operands = step.operands;
    step.function({size_on(step.sweep.row_axis),
                   size_on(step.sweep.lane_axis),
                   step.op,
                   view(step.result),
                   {view(operands[0]), view(operands[1]), view(operands.back())}});
  }

  void test(const Step& step) {
    const Rows indices = view(step.operands[0]);
    const Rows sizes = view(step.operands[1]);
    bool all_pass = true;
    for (int64_t row = 0; row < size_on(step.sweep.row_axis) && all_pass; ++row)
      all_pass =
          elements_.all_within(indices.row<int64_t>(row), size_on(step.sweep.lane_axis), *sizes.row<int64_t>(row));
    const Slot& slot = schedule_.slots[step.result.value];
    views_[step.result.value] = all_pass ? Rows{.base = read_only(kTrueFlags.data())}
                                         : Rows{.base = scratch_ + slot.offset, .stride = slot.row_bytes};
    if (!all_pass) map(step);
  }

  void check(const Step& step) {
    if (step.function != nullptr) {
      map(step);
    } else {
      views_[step.result.value] = views_[step.operands[0].value];
    }
    const Rows valid = view(step.operands[1]);
    const int64_t lanes = valid.uniform ? 1 : size_on(step.sweep.lane_axis);
    for (int64_t row = 0; row < size_on(step.sweep.row_axis); ++row) {
      if (!elements_.all_set(valid.row<Flag>(row), lanes)) call_.fault = step.fault;
    }
  }

  void index(const Step& step) const {
    const Place place = place_of(step);
    const Rows& result = views_[step.result.value];
    for (int64_t row = 0; row < place.rows; ++row) {
      const int64_t start =
          step.storage == DType::I32 ? row_offset<int32_t>(step, place, row) : row_offset<int64_t>(step, place, row);
      lane_offsets(step, place, row, start, result.row<void>(row));
    }
  }

  void borrow(const Step& step) {
    const Place place = place_of(step);
    const auto start_of = [&](int64_t row) {
      return row_is_masked(step, row) ? read_only(step.masked_row())
                                      : address(step, row_offset<int64_t>(step, place, row));
    };
    Rows& result = views_[step.result.value];
    if (step.sweep.row_axis == kNoAxis) {
      result.base = start_of(0);
    } else if (step.operands.empty() && !step.row_guard) {
      result = {.base = address(step, place.origin), .stride = place.row_stride * step.element_bytes};
    } else {
      auto** table = reinterpret_cast<std::byte**>(result.base);
      for (int64_t row = 0; row < place.rows; ++row) table[row] = start_of(row);
      result.table = table;
    }
  }

  // Calls `read(memory, row, registers)` for each row that is not masked.
  template <class Read>
  void load_rows(const Step& step, const Place& place, const Read& read) const {
    for (int64_t row = 0; row < place.rows; ++row) {
      void* registers = views_[step.result.value].row<void>(row);
      if (row_is_masked(step, row)) {
        std::memcpy(registers, step.masked_row(), place.lanes * register_bytes(register_type(step.storage)));
      } else {
        read(address(step, row_offset<int64_t>(step, place, row)), row, registers);
      }
    }
  }

  void load_by_pattern(const Step& step, const Place& place, size_t index) const {
    const LanePattern& pattern = schedule_.patterns[index];
    auto* offsets = reinterpret_cast<int64_t*>(scratch_ + pattern.offsets);
    const Shuffles shuffles{reinterpret_cast<std::array<int64_t, 2>*>(scratch_ + pattern.windows),
                            reinterpret_cast<int32_t*>(scratch_ + pattern.picks)};
    const Flag* guards = lane_guards(step, 0);
    int64_t version = advances_;
    if (pattern.changes == LanePattern::Changes::WithLength) version = place.lanes;
    if (pattern.changes == LanePattern::Changes::WithLanePosition) version = position_[step.sweep.lane_axis];
    PatternState& state = patterns_[index];
    if (state.version != version) {
      lane_offsets(step, place, 0, 0, offsets);
      state = {version,
               step.mover.shuffle != nullptr && step.mover.plan_shuffles(offsets, guards, place.lanes, shuffles)};
    }
    const int64_t bytes = place.lanes * register_bytes(register_type(step.storage));
    const void* last_memory = nullptr;
    const void* last_registers = nullptr;
    load_rows(step, place, [&](const void* memory, int64_t /*row*/, void* registers) {
      if (last_registers != nullptr && memory == last_memory) {  // as in an enlarged image
        std::memcpy(registers, last_registers, bytes);
        return;
      }
      state.is_shuffled ? step.mover.shuffle(memory, shuffles, registers, place.lanes)
                        : step.mover.gather(memory, offsets, guards, registers, place.lanes);
      last_memory = memory;
      last_registers = registers;
    });
  }

  // Fills `offsets_` with the lanes at which a row's guards change, counting from true. Returns how many there are.
  [[nodiscard]] int64_t find_changes(const Flag* guards, int64_t lanes) const {
    constexpr int64_t kBlock = 64;
    int64_t changes = 0;
    for (int64_t first = 0; first < lanes; first += kBlock) {
      const int64_t end = std::min(first + kBlock, lanes);
      if (changes % 2 == 0 && elements_.all_set(guards + first, end - first)) continue;
      for (int64_t i = first; i < end; ++i) {
        if (guards[i] == (changes & 1)) offsets_[changes++] = i;
      }
    }
    return changes;
  }

  void load_padded(const Step& step, const Place& place) const {
    const int64_t bytes = register_bytes(register_type(step.storage));
    const Flag* known = nullptr;
    int64_t changes = 0;
    load_rows(step, place, [&](const std::byte* memory, int64_t row, void* registers) {
      const Flag* guards = lane_guards(step, row);
      if (guards != known) changes = find_changes(guards, place.lanes);
      known = guards;
      for (int64_t run = 0, first = 0; first < place.lanes; ++run) {
        const int64_t count = (run < changes ? offsets_[run] : place.lanes) - first;
        std::byte* to = static_cast<std::byte*>(registers) + (first * bytes);
        if (run % 2 == 1) {
          std::memcpy(to, step.masked_row(), count * bytes);
        } else if (count > 0) {
          step.mover.load(memory + (first * step.element_bytes), 1, to, count);
        }
        first += count;
      }
    });
  }

  void load(const Step& step) const {
    const Place place = place_of(step);
    const Rows& result = views_[step.result.value];
    if (step.function != nullptr) {
      const Rows memory{.base = address(step, place.origin), .stride = place.row_stride * step.element_bytes};
      step.function({place.rows, place.lanes, step.op, result, {memory, memory, memory}});
    } else if (step.transposes && step.element_bytes == 1) {
      step.mover.load_transposed(address(step, place.origin), place.lane_stride, result, place.rows, place.lanes);
    } else if (step.transposes) {
      kernels_.transpose(reinterpret_cast<float*>(address(step, place.origin)), place.lane_stride, result.row<float>(0),
                         result.stride / step.element_bytes, place.lanes, place.rows);
    } else if (step.pads_lanes) {
      load_padded(step, place);
    } else if (step.pattern) {
      load_by_pattern(step, place, *step.pattern);
    } else if (step.gathers) {
      load_rows(step, place, [&](const void* memory, int64_t row, void* registers) {
        step.mover.gather(memory, gather_offsets(step, place, row), lane_guards(step, row), registers, place.lanes);
      });
    } else {
      load_rows(step, place, [&](const void* memory, int64_t /*row*/, void* registers) {
        step.mover.load(memory, place.lane_stride, registers, place.lanes);
      });
    }
  }

  void aim(const Step& step) {
    const Place place = place_of(step);
    views_[step.result.value] = {.base = address(step, place.origin), .stride = place.row_stride * step.element_bytes};
  }

  void store(const Step& step) const {
    const Place place = place_of(step);
    const Rows value = view(step.result);
    if (step.transposes && !value.uniform && value.table == nullptr) {
      kernels_.transpose(value.row<float>(0), value.stride / step.element_bytes,
                         reinterpret_cast<float*>(address(step, place.origin)), place.lane_stride, place.rows,
                         place.lanes);
      return;
    }
    for (int64_t row = 0; row < place.rows; ++row) {
      step.mover.store(value.row<void>(row), value.uniform, address(step, place.origin + (row * place.row_stride)),
                       place.lane_stride, place.lanes);
    }
  }

  void run(const std::vector<Step>& steps) {
    for (const Step& step : steps) {
      switch (step.kind) {
        case StepKind::Map: map(step); break;
        case StepKind::Test: test(step); break;
        case StepKind::Check: check(step); break;
        case StepKind::Index: index(step); break;
        case StepKind::Borrow: borrow(step); break;
        case StepKind::Load: load(step); break;
        case StepKind::Aim: aim(step); break;
        case StepKind::Store: store(step); break;
      }
    }
  }

  const KernelTable& kernels_;
  const ElementTable& elements_;
  const Schedule& schedule_;
  const Call& call_;
  std::byte* scratch_;
  Rows* views_;        // where each register's elements are now
  int64_t* position_;  // of the tile's first element, on each axis
  PatternState* patterns_;
  int64_t* offsets_;  // for one row of a gather
  int64_t advances_ = 0;
};

}  // namespace

std::unique_ptr<Launch> launch_interpreter(const Machine& machine, const loop::Program& program, SymbolValues symbols) {
  const auto schedule = std::make_shared<const Schedule>(machine, program, symbols);
  const Tiling& tiling = schedule->tiling;
  const FrameLayout layout(*schedule);
  const int64_t tiles = tiling.count(schedule->nest, 0, schedule->nest.output_rank);
  const int64_t items = tiles * tiling.shares;
  const Split split(machine, items, tiling.cycles / static_cast<double>(std::max<int64_t>(items, 1)));
  const int64_t frames_bytes = split.threads() * layout.all.bytes();
  const bool flushes = gains_from_flushing(program);
  return launch_of(
      formatted("{} {}x{}", program.reduced_extents.empty() ? "map" : "reduce", tiling.rows, tiling.columns),
      frames_bytes + (items * schedule->share_layout.bytes()), [=](const Call& call) {
        std::optional<os::FloatModeScope> mode;
        if (flushes) mode.emplace(os::FloatMode::FlushSubnormals);
        const auto frame = [&](int seat) { return Frame(machine, *schedule, layout, call, seat); };
        if (schedule->tiling.shares == 1)
          return split.run(call.team, [&](int64_t first, int64_t end, int seat) { frame(seat).run_tiles(first, end); });
        auto* saved = call.scratch<std::byte>(frames_bytes);
        split.run(call.team, [&](int64_t first, int64_t end, int seat) {
          for (int64_t share = first; share < end; ++share) frame(seat).run_share(share, saved);
        });
        frame(0).merge_shares(tiles, saved);
      });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const loop::Program& program) {
  return kernel_of([=, table = ByteTable::of(machine, program)](SymbolValues symbols) {
    std::unique_ptr<Launch> launch;
    if (table) {
      const Nest nest(program, symbols);
      launch = table->launch(machine, nest.extents[0], choose_tiling(machine, program, nest).cycles);
    }
    return launch != nullptr ? std::move(launch) : launch_interpreter(machine, program, symbols);
  });
}

}  // namespace keel::cpu
