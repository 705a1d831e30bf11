#include "backends/cuda/loops/kernel_writer.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "backends/cuda/loops/body_writer.h"
#include "backends/cuda/loops/scalar_code.h"

namespace keel::cuda {
namespace {

constexpr DType kCount = DType::U32;

struct Batch {
  std::vector<Point> points;  // by pack, then lane
  Operands in_range;          // a guard for each pack
};

// A variable that holds one lane of a reduction.
struct Total {
  ReduceOp op = ReduceOp::Sum;
  Operand value;
};

class KernelWriter {
 public:
  KernelWriter(const loop::Program& program, const Schedule& schedule, int architecture, Arguments& arguments)
      : program_(program),
        schedule_(schedule),
        arguments_(arguments),
        ptx_(architecture),
        body_(ptx_, arguments, program) {
    for (const loop::Register total : reductions_of(program)) {
      const auto& reduce = std::get<loop::Reduce>(program.code[total].op);
      reduce_ops_.push_back(reduce.op);
      terms_.push_back(reduce.value);
      type_ = program.code[total].type;
    }
  }

  std::string write() {
    const std::string done = ptx_.new_label();
    {
      const PtxWriter::Scope scope(ptx_);
      if (schedule_.teamwork == Teamwork::None) {
        write_single_thread(done);
      } else {
        write_team_member(done);
      }
    }
    ptx_.place(done);
    body_.report_fault();
    ptx_.line("ret");
    // Without a number of resident blocks the assembler aims at 32 registers, and issues loads one by one to fit.
    const int resident_blocks = program_.code.size() <= 64 ? 4 : 2;
    return formatted("(.param .align 8 .b8 arguments[{}]) .maxntid {}, 1, 1 .minnctapersm {}\n{{\n{}}}\n",
                     8 * arguments_.slot_count(), kMostLoopThreads, resident_blocks, ptx_.body());
  }

 private:
  void write_single_thread(const std::string& done) {
    const Operand packs = size(count_of(schedule_.output_digits));
    const Operand threads = special("%ntid.x");
    const Operand pack = flat_index("%ctaid.x", batches_of(threads), special("%tid.x"));
    skip_unless(is_below(pack, packs), done);
    // The packs of a batch that are past the end store the last one again.
    const std::vector<Point> outputs = batch_from(zero_point(), schedule_.output_digits, pack, threads, packs).points;
    for (const size_t axis : schedule_.overhanging) {
      skip_unless(is_below(outputs[0][axis].base, size(program_.extents[axis])), done);
    }
    wait_for_earlier_kernels();
    body_.store(outputs, reduce_unrolled(outputs));
  }

  std::vector<Operands> reduce_unrolled(const std::vector<Point>& outputs) {
    std::vector<Point> points = outputs;
    for (const Digit& digit : schedule_.reduced_digits) {
      const std::vector<Point> inner = std::exchange(points, {});
      // A symbolic radix is unrolled only when another is 0.
      for (int64_t position = 0; digit.radix.is_constant() && position < digit.radix.value(); ++position) {
        for (Point point : inner) {
          point[digit.axis] = Value::of(position);
          points.push_back(std::move(point));
        }
      }
    }
    const std::vector<Operands> terms = body_.evaluate(terms_, points);
    std::vector<Operands> results;
    for (size_t index = 0; index < terms.size(); ++index) {
      const ReduceOp op = reduce_ops_[index];
      Operands& totals = results.emplace_back(outputs.size(), write_identity(ptx_, op, type_));
      for (size_t i = 0; i < terms[index].size(); ++i) {
        Operand& total = totals[i % totals.size()];
        total = combine(op, total, terms[index][i]);
      }
    }
    return results;
  }

  void write_team_member(const std::string& done) {
    const bool rows = schedule_.teamwork == Teamwork::Rows;
    member_ = special(rows ? "%tid.x" : "%tid.y");
    team_size_ = special(rows ? "%ntid.x" : "%ntid.y");
    const Operand packs = size(count_of(schedule_.output_digits));
    const Operand unbounded =
        flat_index("%ctaid.x", special(rows ? "%ntid.y" : "%ntid.x"), special(rows ? "%tid.y" : "%tid.x"));
    // Teams beyond the last output repeat it, because every thread must reach the barriers.
    const Operand pack = at_most_last(unbounded, packs);
    const Point origin = advanced(zero_point(), schedule_.output_digits, pack);
    std::vector<Operands> results;
    for (const ReduceOp op : reduce_ops_) {
      Operands& lanes = results.emplace_back();
      for (int64_t lane = 0; lane < schedule_.output_lanes(); ++lane) {
        lanes.push_back(variable(type_, write_identity(ptx_, op, type_)));
        totals_.push_back({op, lanes.back()});
      }
    }
    wait_for_earlier_kernels();

    const std::string gathered = ptx_.new_label();
    if (schedule_.may_split) merge_parts_if_asked(pack, packs, gathered);
    accumulate(origin, gathered);
    ptx_.place(gathered);
    combine_team(rows ? "1" : special("%ntid.x"));

    skip_unless(is_below(member_, "1"), done);
    skip_unless(is_below(unbounded, packs), done);
    if (schedule_.may_split) save_part_if_split(pack, packs, done);
    body_.store(lanes_from(origin, schedule_.output_lanes()), results);
  }

  // Each member takes every n-th reduced pack, where n counts the members of all the blocks that share the output.
  void accumulate(const Point& origin, const std::string& end) {
    const PtxWriter::Scope scope(ptx_);
    const Operand count = size(count_of(schedule_.reduced_digits));
    const Operand stride = ptx_.compute(kCount, "mul.lo", {team_size_, special("%nctaid.y")});
    const Operand next = variable(kCount, flat_index("%ctaid.y", team_size_, member_));
    skip_unless(is_below(next, count), end);
    body_.hoist(terms_, lanes_from(origin, schedule_.lanes));

    repeat_while_below(next, count, batches_of(stride), [&] {
      const auto [points, in_range] = batch_from(origin, schedule_.reduced_digits, next, stride, count);
      const std::vector<Operands> terms = body_.evaluate(terms_, points);
      const std::ptrdiff_t lanes = schedule_.lanes;
      const size_t each = schedule_.output_lanes();
      for (size_t index = 0; index < terms.size(); ++index) {
        const auto first = terms[index].begin();
        for (int64_t i = 0; i < schedule_.batch; ++i) {
          add_to(std::span(totals_).subspan(index * each, each), {first + (i * lanes), first + ((i + 1) * lanes)},
                 in_range[i]);
        }
      }
    });
  }

  // A tree in shared memory. At each level the upper half of the live members hand their totals to the lower half.
  void combine_team(const Operand& member_stride) {
    const int64_t lane_bytes = kMostLoopThreads * size_of(type_);
    const Operand element_bytes = formatted("{}", size_of(type_));
    ptx_.line(".shared .align 8 .b8 handed[{}]", lane_bytes * std::ssize(totals_));
    const Operand thread = flat_index("%tid.y", special("%ntid.x"), special("%tid.x"));
    const Operand own = ptx_.compute(kCount, "mad.lo", {thread, element_bytes, special("handed")});
    const Operand member_bytes = ptx_.compute(kCount, "mul.lo", {member_stride, element_bytes});
    const Operand live = variable(kCount, team_size_);

    const std::string level = ptx_.new_label();
    const std::string end = ptx_.new_label();
    const PtxWriter::Scope scope(ptx_);
    ptx_.place(level);
    skip_unless(is_below("1", live), end);
    const Operand half = ptx_.compute(kCount, "shr", {live, "1"});
    const Operand receives = is_below(member_, half);
    const Operand hands = is_below(ptx_.compute(kCount, "sub", {member_, half}), half);
    for (size_t lane = 0; lane < totals_.size(); ++lane) {
      ptx_.line("@{} st.shared.{} [{}+{}], {}", hands, suffix_of(type_), own, lane * lane_bytes, totals_[lane].value);
    }
    ptx_.line("bar.sync 0");
    const Operand partner = ptx_.compute(kCount, "mad.lo", {half, member_bytes, own});
    Operands received;
    for (size_t lane = 0; lane < totals_.size(); ++lane) {
      received.push_back(variable(type_, write_identity(ptx_, totals_[lane].op, type_)));
      ptx_.line("@{} ld.shared.{} {}, [{}+{}]", receives, suffix_of(type_), received.back(), partner,
                lane * lane_bytes);
    }
    add_to(totals_, received, receives);
    ptx_.line("mov.u32 {}, {}", live, half);
    ptx_.line("bra.uni {}", level);
    ptx_.place(end);
  }

  // The workspace holds partial totals as [part, output pack, reduction, lane].
  Operands part_addresses(const Operand& part, const Operand& pack, const Operand& packs) {
    const Operand start = ptx_.compute(
        Width::B64, "mad.wide.u32",
        {ptx_.compute(kCount, "mad.lo", {part, packs, pack}), formatted("{}", totals_.size() * size_of(type_)),
         Arguments::read(ptx_, DType::U64, arguments_.slot(FixedSlot::Workspace))});
    Operands addresses;
    for (size_t lane = 0; lane < totals_.size(); ++lane)
      addresses.push_back(formatted("[{}+{}]", start, lane * size_of(type_)));
    return addresses;
  }

  void merge_parts_if_asked(const Operand& pack, const Operand& packs, const std::string& end) {
    const PtxWriter::Scope scope(ptx_);
    const std::string otherwise = ptx_.new_label();
    const Operand parts = Arguments::read(ptx_, kCount, arguments_.slot(FixedSlot::PartsToMerge));
    skip_unless(is_below("0", parts), otherwise);
    const Operand part = variable(kCount, member_);
    skip_unless(is_below(part, parts), end);
    repeat_while_below(part, parts, team_size_, [&] {
      Operands values;
      for (const Operand& address : part_addresses(part, pack, packs)) {
        values.push_back(ptx_.compute(type_, "ld.global", {address}));
      }
      add_to(totals_, values, "");
    });
    ptx_.line("bra {}", end);
    ptx_.place(otherwise);
  }

  void save_part_if_split(const Operand& pack, const Operand& packs, const std::string& done) {
    const PtxWriter::Scope scope(ptx_);
    const std::string otherwise = ptx_.new_label();
    skip_unless(is_below("1", special("%nctaid.y")), otherwise);
    const Operands addresses = part_addresses(special("%ctaid.y"), pack, packs);
    for (size_t lane = 0; lane < totals_.size(); ++lane) {
      ptx_.line("st.global.{} {}, {}", suffix_of(type_), addresses[lane], totals_[lane].value);
    }
    ptx_.line("bra {}", done);
    ptx_.place(otherwise);
  }

  // `values` has one entry for each total, or any number for a single total. An empty guard is true.
  void add_to(std::span<const Total> totals, Operands values, const Operand& guard) {
    for (; values.size() > totals.size(); values.resize(values.size() / 2)) {
      for (size_t i = 0; i < values.size() / 2; ++i)
        values[i] = combine(totals[0].op, values[2 * i], values[(2 * i) + 1]);
    }
    for (size_t lane = 0; lane < totals.size(); ++lane) {
      const PtxWriter::Scope scope(ptx_);  // the total is about to change
      const auto& [op, total] = totals[lane];
      const Operand sum = combine(op, total, values[lane]);
      ptx_.line("{}mov.{} {}, {}", guard.empty() ? "" : "@" + guard + " ", bits_suffix_of(type_), total, sum);
    }
  }

  // Runs `body` at least once, adding `step` to the variable `counter` after each pass.
  void repeat_while_below(const Operand& counter, const Operand& limit, const Operand& step, FunctionRef<void()> body) {
    const PtxWriter::Scope scope(ptx_);
    const std::string top = ptx_.new_label();
    const Operand again = ptx_.fresh(Width::Predicate);
    ptx_.place(top);
    ptx_.line(".pragma \"nounroll\"");
    body();
    ptx_.line("add.u32 {0}, {0}, {1}", counter, step);
    ptx_.line("setp.lt.u32 {}, {}, {}", again, counter, limit);
    ptx_.line("@{} bra {}", again, top);
  }

  // See kernels/launch_order.cuh. The first thread of every block gets here.
  void wait_for_earlier_kernels() {
    if (ptx_.architecture() < 90) return;
    ptx_.line("griddepcontrol.wait");
    ptx_.line("griddepcontrol.launch_dependents");
  }

  [[nodiscard]] Point zero_point() const {
    Point point(program_.extents.size() + program_.reduced_extents.size(), Value::of(0));
    return point;
  }

  // `point` moved to where the digits of the flat index say.
  Point advanced(Point point, const std::vector<Digit>& digits, Operand index) {
    for (const Digit& digit : digits) {
      Operand value = index;
      if (&digit != &digits.back()) std::tie(index, value) = arguments_.divide(ptx_, index, digit.radix);
      point[digit.axis] = multiply_add(ptx_, DType::I32, {value}, Value::of(digit.step), point[digit.axis]);
    }
    return point;
  }

  // The packs first, first + stride and so on. Those from `count` on repeat the last, so that no branch is needed.
  Batch batch_from(const Point& origin, const std::vector<Digit>& digits, const Operand& first, const Operand& stride,
                   const Operand& count) {
    Batch batch{.points = lanes_from(advanced(origin, digits, first), schedule_.lanes), .in_range = {""}};
    for (int64_t i = 1; i < schedule_.batch; ++i) {
      const Operand index = ptx_.compute(kCount, "mad.lo", {stride, formatted("{}", i), first});
      batch.in_range.push_back(is_below(index, count));
      const Point start = advanced(origin, digits, at_most_last(index, count));
      std::ranges::copy(lanes_from(start, schedule_.lanes), std::back_inserter(batch.points));
    }
    return batch;
  }

  Operand batches_of(const Operand& packs) {
    return ptx_.compute(kCount, "mul.lo", {packs, formatted("{}", schedule_.batch)});
  }

  [[nodiscard]] std::vector<Point> lanes_from(const Point& first, int64_t lanes) const {
    std::vector<Point> points(lanes, first);
    for (int64_t lane = 0; lane < lanes; ++lane) points[lane][schedule_.lane_axis].constant += lane;
    return points;
  }

  Operand variable(DType type, const Operand& initial) {
    Operand result = ptx_.fresh(width_of(type));
    ptx_.line("mov.{} {}, {}", bits_suffix_of(type), result, initial);
    return result;
  }

  Operand special(const char* name) { return ptx_.compute(kCount, "mov", {name}); }
  Operand size(const Dim& dim) { return in_register(ptx_, DType::I32, arguments_.size(ptx_, DType::I32, dim)); }
  Operand flat_index(const char* outer, const Operand& width, const Operand& inner) {
    return ptx_.compute(kCount, "mad.lo", {special(outer), width, inner});
  }
  Operand is_below(const Operand& a, const Operand& b) { return ptx_.compute(Width::Predicate, "setp.lt.u32", {a, b}); }
  Operand at_most_last(const Operand& index, const Operand& count) {
    return ptx_.compute(kCount, "min", {index, ptx_.compute(kCount, "sub", {count, "1"})});
  }
  Operand combine(ReduceOp op, const Operand& a, const Operand& b) { return write_combine(ptx_, op, type_, a, b); }
  void skip_unless(const Operand& condition, const std::string& label) { ptx_.line("@!{} bra {}", condition, label); }

  const loop::Program& program_;
  const Schedule& schedule_;
  Arguments& arguments_;
  PtxWriter ptx_;
  BodyWriter body_;

  std::vector<ReduceOp> reduce_ops_;
  Registers terms_;          // what each reduction combines
  DType type_ = DType::F32;  // of the reductions
  Operand member_;           // the thread's place in its team
  Operand team_size_;
  std::vector<Total> totals_;  // by reduction, then output lane
};

}  // namespace

std::string write_kernel(const loop::Program& program, const Schedule& schedule, int architecture,
                         Arguments& arguments) {
  return KernelWriter(program, schedule, architecture, arguments).write();
}

}  // namespace keel::cuda
