#include "cpu/device/loop/scalar_tiles.h"

#include <algorithm>
#include <cstring>

#include "base/scalar_math.h"

namespace keel::cpu {
namespace {

// Calls `function(T{})` with the C++ type that holds a register.
template <class Function>
TileFunction with_register_type(DType type, const Function& function) {
  switch (type) {
    case DType::F32: return function(float{});
    case DType::F64: return function(double{});
    case DType::I64: return function(int64_t{});
    case DType::U64: return function(uint64_t{});
    default: return function(int32_t{});
  }
}

// Masks a position to 0 in a uniform row.
int64_t position_mask(const Rows& rows) { return rows.uniform ? 0 : -1; }

template <class T, class Function>
void map_elements(const Tile& tile, const Function& function) {
  const int64_t columns = tile.columns;
  const int64_t a_mask = position_mask(tile.inputs[0]);
  const int64_t b_mask = position_mask(tile.inputs[1]);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* a = tile.inputs[0].row<T>(row);
    const T* b = tile.inputs[1].row<T>(row);
    auto* y = tile.output.row<std::invoke_result_t<Function, T, T>>(row);
    for (int64_t i = 0; i < columns; ++i) y[i] = function(a[i & a_mask], b[i & b_mask]);
  }
}

template <class T, MapOp Op>
[[gnu::flatten]] void map_fixed(const Tile& tile) {
  if constexpr (is_comparison(Op)) {
    map_elements<T>(tile, [](T a, T b) { return static_cast<Flag>(scalar::compare(Op, a, b)); });
  } else {
    map_elements<T>(tile, [](T a, T b) { return scalar::apply(Op, a, b); });
  }
}

template <class T>
void map_any(const Tile& tile) {
  map_elements<T>(tile, [op = tile.op](T a, T b) { return scalar::apply(op, a, b); });
}

template <class T>
void select(const Tile& tile) {
  const auto& [flags, if_true, if_false] = tile.inputs;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Flag* flag = flags.row<Flag>(row);
    const T* a = if_true.row<T>(row);
    const T* b = if_false.row<T>(row);
    T* y = tile.output.row<T>(row);
    for (int64_t i = 0; i < tile.columns; ++i) {
      y[i] = flag[i & position_mask(flags)] != 0 ? a[i & position_mask(if_true)] : b[i & position_mask(if_false)];
    }
  }
}

template <class T>
void fold(const Tile& tile) {
  const int64_t mask = position_mask(tile.output);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* x = tile.inputs[0].row<T>(row);
    T* y = tile.output.row<T>(row);
    for (int64_t i = 0; i < tile.columns; ++i) y[i & mask] = scalar::apply(tile.op, y[i & mask], x[i]);
  }
}

// A Bool in memory.
struct BoolByte {
  uint8_t bits = 0;

  BoolByte() = default;
  explicit BoolByte(Flag flag) : bits(static_cast<uint8_t>(flag)) {}
  explicit operator Flag() const { return bits != 0 ? 1 : 0; }
};

// Calls `function(Storage{}, Register{})`.
template <class Function>
auto with_both_types(DType storage, const Function& function) {
  if (storage == DType::Bool) return function(BoolByte{}, Flag{});
  return with_storage_type(storage, [&]<class Storage>(std::type_identity<Storage>) {
    if constexpr (std::is_class_v<Storage>) {
      return function(Storage{}, float{});
    } else if constexpr (std::is_same_v<Storage, uint32_t>) {
      return function(Storage{}, int64_t{});
    } else {
      return function(Storage{}, +Storage{});  // promotes the short integers to int32_t
    }
  });
}

template <class From, class To>
void move_elements(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t count) {
  const auto* x = static_cast<const From*>(from);
  auto* y = static_cast<To*>(to);
  if (std::is_same_v<From, To> && from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * sizeof(To));
  } else {
    for (int64_t i = 0; i < count; ++i) y[i * to_stride] = static_cast<To>(x[i * from_stride]);
  }
}

template <class Storage, class Register>
Mover mover_of() {
  return {.load = [](const void* memory, int64_t stride, void* registers,
                     int64_t count) { move_elements<Storage, Register>(memory, stride, registers, 1, count); },
          .gather =
              [](const void* memory, const int64_t* offsets, const Flag* guards, void* registers, int64_t count) {
                const auto* x = static_cast<const Storage*>(memory);
                auto* y = static_cast<Register*>(registers);
                for (int64_t i = 0; i < count; ++i) {
                  y[i] = guards == nullptr || guards[i] != 0 ? static_cast<Register>(x[offsets[i]]) : 0;
                }
              },
          .store =
              [](const void* registers, bool uniform, void* memory, int64_t stride, int64_t count) {
                move_elements<Register, Storage>(registers, uniform ? 0 : 1, memory, stride, count);
              }};
}

}  // namespace

TileFunction scalar_map(MapOp op, DType type) {
  if (type == DType::Bool && op == MapOp::Not) {
    return [](const Tile& tile) { map_elements<Flag>(tile, [](Flag a, Flag /*same*/) { return a ^ 1; }); };
  }
  if (op == MapOp::And && register_bytes(type) == sizeof(Flag)) return map_fixed<Flag, MapOp::And>;
  return with_register_type(type, [op]<class T>(T) -> TileFunction {
    switch (op) {
      case MapOp::Add: return map_fixed<T, MapOp::Add>;
      case MapOp::Sub: return map_fixed<T, MapOp::Sub>;
      case MapOp::Mul: return map_fixed<T, MapOp::Mul>;
      case MapOp::Min: return map_fixed<T, MapOp::Min>;
      case MapOp::Max: return map_fixed<T, MapOp::Max>;
      case MapOp::Equal: return map_fixed<T, MapOp::Equal>;
      case MapOp::Less: return map_fixed<T, MapOp::Less>;
      case MapOp::LessEqual: return map_fixed<T, MapOp::LessEqual>;
      case MapOp::Select: return select<T>;
      default: return map_any<T>;
    }
  });
}

TileFunction scalar_fold(DType type) {
  return with_register_type(type, []<class T>(T) -> TileFunction { return fold<T>; });
}

TileFunction converter(DType from, DType to) {
  return with_register_type(from, [to]<class From>(From) -> TileFunction {
    if (to == DType::Bool) {
      return [](const Tile& tile) { map_elements<From>(tile, [](From a, From /*same*/) { return Flag{a != 0}; }); };
    }
    return with_register_type(to, []<class To>(To) -> TileFunction {
      return [](const Tile& tile) {
        map_elements<From>(tile, [](From a, From /*same*/) { return scalar::convert<To>(a); });
      };
    });
  });
}

TileFunction narrower(DType storage) {
  return with_both_types(storage, []<class Storage, class Register>(Storage, Register) -> TileFunction {
    return [](const Tile& tile) {
      map_elements<Register>(
          tile, [](Register a, Register /*same*/) { return static_cast<Register>(static_cast<Storage>(a)); });
    };
  });
}

TileFunction copier(DType type) {
  return with_register_type(type, []<class T>(T) -> TileFunction {
    return [](const Tile& tile) {
      for (int64_t row = 0; row < tile.rows; ++row) {
        const T* x = tile.inputs[0].row<T>(row);
        T* y = tile.output.row<T>(row);
        // A fill doubles what it has, so that the wide moves of memcpy do the work.
        int64_t done = tile.inputs[0].uniform ? 1 : tile.columns;
        std::copy_n(x, done, y);
        for (; done < tile.columns; done *= 2) std::copy_n(y, std::min(done, tile.columns - done), y + done);
      }
    };
  });
}

Mover mover(DType storage) {
  return with_both_types(
      storage, []<class Storage, class Register>(Storage, Register) { return mover_of<Storage, Register>(); });
}

}  // namespace keel::cpu
