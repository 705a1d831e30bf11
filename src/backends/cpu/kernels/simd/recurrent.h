// The gates of recurrent cells. A cell is one long chain of dependent steps, so each activation is a pass of its own
// over the row, in which the chains of several vectors overlap.
#pragma once

#include "backends/cpu/kernels/recurrent_table.h"
#include "backends/cpu/kernels/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

inline KEEL_INTERLEAVED void sigmoid_row(float* x, int64_t count) {
  transform_row(x, x, count, [](Vector value) { return sigmoid(value); });
}

inline KEEL_INTERLEAVED void tanh_row(const float* x, float* y, int64_t count) {
  transform_row(x, y, count, [](Vector value) { return tanh(value); });
}

// Turns the sums of some gates into the arguments of their activations, and returns the first.
HWY_INLINE float* add_projections(const CellRules& rules, const CellRow& row, GateRange gates) {
  float* sums = row.sums + (gates.first * row.units);
  const float* projections = row.projections + (gates.first * row.units);
  const Vector high = splat(rules.limit);
  const Vector low = hn::Neg(high);
  for_each_vector(gates.count * row.units, [&](int64_t i, auto access) {
    access.write(clip(access.read(sums + i) + access.read(projections + i), low, high), sums + i);
  });
  return sums;
}

HWY_INLINE void multiply_rows(const float* a, const float* b, float* y, int64_t count) {
  for_each_vector(count, [&](int64_t i, auto access) { access.write(access.read(a + i) * access.read(b + i), y + i); });
}

HWY_INLINE void update_gru(const CellRules& rules, const CellRow& row) {
  const int64_t units = row.units;
  const float* update = row.sums;
  const float* reset = row.sums + units;
  float* fresh = row.sums + (2 * units);
  if (gates_of_round(rules.cell, row.round).first == 0) sigmoid_row(add_projections(rules, row, {0, 2}), 2 * units);
  if (rules.cell == RecurrentCell::LinearGru) {
    for_each_vector(units, [&](int64_t i, auto access) {
      const Vector bias = row.cell_weights != nullptr ? access.read(row.cell_weights + i) : splat(0);
      access.write(access.read(reset + i) * (access.read(fresh + i) + bias), fresh + i);
    });
  } else if (row.round % 2 == 0) {
    multiply_rows(reset, row.hidden, row.memory, units);
    return;
  }
  tanh_row(add_projections(rules, row, {2, 1}), fresh, units);
  for_each_vector(units, [&](int64_t i, auto access) {
    const Vector kept = access.read(update + i);
    access.write(hn::MulAdd(splat(1) - kept, access.read(fresh + i), kept * access.read(row.hidden + i)),
                 row.hidden + i);
  });
}

HWY_INLINE void update_lstm(const CellRules& rules, const CellRow& row) {
  enum Gate : std::uint8_t { kInput, kOutput, kForget, kFresh };
  const int64_t units = row.units;
  const auto gate = [&](Gate which) { return row.sums + (which * units); };
  const auto open_with_peephole = [&](Gate which) HWY_ATTR {
    const float* peephole = row.cell_weights + (which * units);
    float* sums = gate(which);
    for_each_vector(units, [&](int64_t i, auto access) {
      access.write(hn::MulAdd(access.read(peephole + i), access.read(row.memory + i), access.read(sums + i)), sums + i);
    });
    sigmoid_row(add_projections(rules, row, {which, 1}), units);
  };
  if (row.cell_weights != nullptr) {
    open_with_peephole(kInput);
    open_with_peephole(kForget);
  } else {
    sigmoid_row(add_projections(rules, row, {kInput, 3}), 3 * units);
  }
  tanh_row(add_projections(rules, row, {kFresh, 1}), gate(kFresh), units);
  for_each_vector(units, [&](int64_t i, auto access) {
    const Vector input = access.read(gate(kInput) + i);
    const Vector forget = rules.couples_gates ? splat(1) - input : access.read(gate(kForget) + i);
    access.write(hn::MulAdd(forget, access.read(row.memory + i), input * access.read(gate(kFresh) + i)),
                 row.memory + i);
  });
  if (row.cell_weights != nullptr) open_with_peephole(kOutput);
  tanh_row(row.memory, row.hidden, units);
  multiply_rows(gate(kOutput), row.hidden, row.hidden, units);
}

inline void update_cells(const CellRules& rules, const CellRow& row) {
  switch (rules.cell) {
    case RecurrentCell::Rnn: tanh_row(add_projections(rules, row, {0, 1}), row.hidden, row.units); break;
    case RecurrentCell::Gru:
    case RecurrentCell::LinearGru: update_gru(rules, row); break;
    case RecurrentCell::Lstm: update_lstm(rules, row); break;
  }
}

inline void quantise_state(const float* state, int64_t count, const CodedColumns& columns, const CodedState& result) {
  Vector low = splat(0);
  Vector high = splat(0);
  Vector spoiled = splat(0);
  for_each_vector(count, [&](int64_t i, auto access) {
    const Vector x = access.read(state + i);
    low = hn::Min(low, x);
    high = hn::Max(high, x);
    spoiled = hn::MulAdd(x, splat(0), spoiled);
  });
  const float least = hn::ReduceMin(kFloats, low);
  const float spread = hn::ReduceMax(kFloats, high) - least;
  const Vector scale = splat((spread == 0 ? 1 : spread / 255) + hn::ReduceSum(kFloats, spoiled));
  const auto rounded = [&](Vector x) HWY_ATTR { return hn::NearestInt(x / scale); };
  const Integers zero_point = hn::Min(rounded(splat(-least)), hn::Set(kIntegers, 255));
  constexpr hn::Rebind<uint8_t, Floats> kCodes;
  for_each_vector(count, [&](int64_t i, auto access) {
    hn::StoreU(hn::DemoteTo(kCodes, rounded(access.read(state + i)) + zero_point), kCodes, result.codes + i);
  });
  for_each_vector(columns.count, [&](int64_t i, auto access) {
    access.write(access.read(columns.scales + i) * scale, result.scales + i);
    hn::StoreU(hn::Neg(hn::LoadU(kIntegers, columns.totals + i) * zero_point), kIntegers, result.offsets + i);
  });
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
