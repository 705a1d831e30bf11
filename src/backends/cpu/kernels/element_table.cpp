// Compiled once for each vector width, as table.cpp is; KEEL_ELEMENTS names the function to define.
#include "backends/cpu/kernels/element_table.h"

#include "backends/cpu/kernels/simd/elements.h"
#include "backends/cpu/kernels/simd/gathers.h"
#include "backends/cpu/kernels/simd/library_math.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

template <class T>
TileFunction map_of(MapOp op) {
  if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    if (op == MapOp::Div) return divide_integers<T, MapOp::Div>;
    if (op == MapOp::Rem) return divide_integers<T, MapOp::Rem>;
  } else if constexpr (std::is_same_v<T, double>) {
    if (op == MapOp::Div) return map_fixed<T, MapOp::Div>;
    if (op == MapOp::Exp) return map_by_library<T, MapOp::Exp>;
    if (op == MapOp::Log) return map_by_library<T, MapOp::Log>;
  }
  switch (op) {
    case MapOp::Add: return map_fixed<T, MapOp::Add>;
    case MapOp::Sub: return map_fixed<T, MapOp::Sub>;
    case MapOp::Mul: return map_fixed<T, MapOp::Mul>;
    case MapOp::Min: return map_fixed<T, MapOp::Min>;
    case MapOp::Max: return map_fixed<T, MapOp::Max>;
    case MapOp::Equal: return map_fixed<T, MapOp::Equal>;
    case MapOp::Less: return map_fixed<T, MapOp::Less>;
    case MapOp::LessEqual: return map_fixed<T, MapOp::LessEqual>;
    case MapOp::Select: return select_elements<T>;
    default: return map_any<T>;
  }
}

TileFunction map(MapOp op, DType type) {
  const bool is_word = type == DType::Bool || type == DType::I32;
  if (type == DType::Bool && op == MapOp::Not) return negate_flags;
  if (is_word && op == MapOp::And) return map_fixed<Flag, MapOp::And>;
  if (is_word && op == MapOp::Or) return map_fixed<Flag, MapOp::Or>;
  if (is_word) return map_of<int32_t>(op);
  if (type == DType::F32) return library_function(op);
  if (type == DType::I64) return map_of<int64_t>(op);
  return type == DType::F64 ? map_of<double>(op) : map_of<uint64_t>(op);
}

TileFunction fold(ReduceOp op, DType type) {
  return with_register_type(type, [op]<class T>(T) -> TileFunction {
    if (op == ReduceOp::Sum) return fold_elements<T, ReduceOp::Sum>;
    if (op == ReduceOp::Product) return fold_elements<T, ReduceOp::Product>;
    return op == ReduceOp::Min ? fold_elements<T, ReduceOp::Min> : fold_elements<T, ReduceOp::Max>;
  });
}

TileFunction converter(DType from, DType to) {
  return with_register_type(from, [to]<class From>(From) -> TileFunction {
    if (to == DType::Bool) return convert_elements<From, bool>;
    return with_register_type(to, []<class To>(To) -> TileFunction { return convert_elements<From, To>; });
  });
}

TileFunction narrower(DType storage) {
  return with_both_types(storage, []<class Storage, class Register>(Storage, Register) -> TileFunction {
    return narrow_elements<Storage, Register>;
  });
}

TileFunction copier(DType type) { return register_bytes(type) == 4 ? copy_elements<int32_t> : copy_elements<int64_t>; }

TileFunction streamer(DType type) {
  return register_bytes(type) == 4 ? stream_elements<int32_t> : stream_elements<int64_t>;
}

void end_streams() { hwy::FlushStream(); }

template <class Storage>
Mover with_shuffles(Mover mover) {
  // SSE2 has no permutation by variable indices.
  if constexpr (HWY_TARGET != HWY_SSE2) {
    mover.plan_shuffles = Shuffler<Storage>::plan;
    mover.shuffle = Shuffler<Storage>::apply;
  }
  if constexpr (sizeof(Storage) == 1) mover.load_transposed = load_transposed_bytes<Storage>;
  return mover;
}

Mover mover(DType storage) {
  const Mover plain = with_both_types(storage, []<class Storage, class Register>(Storage, Register) {
    using Of = Moves<Storage, Register>;
    return Mover{Of::load, Of::gather, Of::store};
  });
  if (storage == DType::U8) return with_shuffles<uint8_t>(plain);
  if (storage == DType::I8) return with_shuffles<int8_t>(plain);
  return storage == DType::F32 || storage == DType::I32 ? with_shuffles<int32_t>(plain) : plain;
}

Indexer indexer(DType type) {
  if (type == DType::I32) return {Offsets<uint32_t>::ramp, Offsets<uint32_t>::add_term};
  return {Offsets<uint64_t>::ramp, Offsets<uint64_t>::add_term};
}

constexpr ElementTable kTable{map,   fold,    converter,    narrower,     copier,  streamer,  end_streams,
                              mover, indexer, wrap_indices, test_indices, all_set, all_within};

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

const keel::cpu::ElementTable& keel::cpu::KEEL_ELEMENTS() { return HWY_NAMESPACE::kTable; }
