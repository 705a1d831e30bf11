// Compiled once for each vector width, as table.cpp is. KEEL_ATTENTION names the function to define.
#include "backends/cpu/kernels/attention_table.h"

#include "backends/cpu/kernels/simd/attention.h"
#include "backends/cpu/kernels/simd/linear_attention.h"

const keel::cpu::AttentionTable& keel::cpu::KEEL_ATTENTION() {
  namespace simd = HWY_NAMESPACE;
  static constexpr AttentionTable kTable{.score = simd::score_keys,
                                         .weigh = simd::weigh_scores,
                                         .mix = simd::mix_values,
                                         .merge = simd::merge_states,
                                         .finish = simd::finish_state,
                                         .rotate = simd::rotate_pairs,
                                         .widen = simd::widen_halves,
                                         .decode = simd::decode_rows,
                                         .recur = simd::recur_on_strip};
  return kTable;
}
