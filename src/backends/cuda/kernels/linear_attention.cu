// The recurrence of linear attention, and the short convolution before it. Each reads its state once and writes it
// once, so the two may be one buffer.
#include "backends/cuda/kernels/linear_attention.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda::linear {
namespace {

// Elements at even distances. Converting them apart from loading them lets all the loads be under way together.
template <int kCount>
class Strided {
 public:
  // Those from `count` on are 0.
  KEEL_DEVICE Strided(const void* data, Real type, int first, int step, int count) : type_(type) {
    const auto load = [&](const auto* from) {
#pragma unroll
      for (int i = 0; i < kCount; ++i, from += step) bits_[i] = i < count ? *from : 0;
    };
    type == Real::Single ? load(static_cast<const uint32_t*>(data) + first)
                         : load(static_cast<const uint16_t*>(data) + first);
  }

  KEEL_DEVICE void store_floats(float* to, int step, int count) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i, to += step) {
      if (i >= count) break;
      *to = type_ == Real::Half ? product::unpack<F16>(bits_[i]).x
                                : __uint_as_float(bits_[i] << (type_ == Real::Brain ? 16 : 0));
    }
  }

 private:
  uint32_t bits_[kCount];
  Real type_;
};

template <class Body>
KEEL_DEVICE void with_type(void* data, Real type, Body body) {
  if (type == Real::Single) return body(static_cast<F32*>(data));
  type == Real::Half ? body(static_cast<F16*>(data)) : body(static_cast<BF16*>(data));
}

// The columns of a state do not depend on each other. A lane has every eighth four of a column's elements.
template <int kDepth>
class Recurrence {
  static constexpr int kOwn = kDepth / kColumnLanes;
  static constexpr int kStagedAtOnce = 16;
  static constexpr int kTogether = 4;
  using Quad = Pack<float, 4>;

 public:
  KEEL_DEVICE Recurrence(const RecurrenceParams& p, float* shared)
      : p_(p), tile_(shared), staged_(shared + state_floats(kDepth)) {}

  KEEL_DEVICE void run() {
    const Share share = own_share();
    begin_kernel();
    const Strided<kOwn> past(p_.state, p_.state_type, share.first, share.step, share.count);
    stage(0);
    past.store_floats(share.places, share.place_step, kOwn);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwn; ++i) state_[i] = own_place(i);

#pragma unroll 1
    for (int first = 0; first < p_.tokens; first += p_.staged_tokens) {
      if (first > 0) {
        __syncthreads();
        stage(first);
        __syncthreads();
      }
      const int end = min(first + p_.staged_tokens, p_.tokens);
      const bool is_usual =
          !p_.decays_by_element && p_.rate.data != nullptr && p_.key_depth == kDepth && p_.readers == 1;
      const float* token = staged_;
      int position = first;
#pragma unroll 1
      for (; is_usual && position + kTogether <= end; position += kTogether, token += kTogether * p_.layout.size)
        advance_together(token, position);
#pragma unroll 1
      for (; position < end; ++position, token += p_.layout.size) advance(token, position);
    }

#pragma unroll
    for (int i = 0; i < kOwn; ++i) own_place(i) = state_[i];
    __syncthreads();
    with_type(p_.next_state, p_.state_type, [&]<class T>(T* to) {
      to += share.first;
#pragma unroll
      for (int i = 0; i < kOwn; ++i, to += share.step) {
        if (i < share.count) *to = static_cast<T>(share.places[i * share.place_step]);
      }
    });
  }

 private:
  // What a thread moves between the state and the tile. The tile has padding for the rest of its kOwn places.
  struct Share {
    int first, step, count;
    float* places;
    int place_step;
  };

  // Neighbouring threads have neighbouring elements.
  KEEL_DEVICE Share own_share() const {
    const int state = state_number_ * p_.key_depth * p_.value_depth;
    const int key = p_.has_keys_last ? threadIdx.x % kDepth : threadIdx.x / kColumns;
    const int within = p_.has_keys_last ? threadIdx.x / kDepth : threadIdx.x % kColumns;
    const int column = first_column_ + within;
    float* places = tile_ + within * (kDepth + 1) + key;
    const auto count = [&](int left, int step) {
      return key < p_.key_depth && column < p_.value_depth ? (left + step - 1) / step : 0;
    };
    if (p_.has_keys_last) {
      constexpr int kStep = kThreads / kDepth;
      return {state + column * p_.key_depth + key, kStep * p_.key_depth, count(p_.value_depth - column, kStep), places,
              kStep * (kDepth + 1)};
    }
    constexpr int kStep = kThreads / kColumns;
    return {state + key * p_.value_depth + column, kStep * p_.value_depth, count(p_.key_depth - key, kStep), places,
            kStep};
  }

  KEEL_DEVICE int key_of(int own) const { return (own / 4 * kColumnLanes + lane_) * 4 + own % 4; }
  KEEL_DEVICE float& own_place(int own) const { return tile_[column_ * (kDepth + 1) + key_of(own)]; }

  // A thread copies the same item of each token. What is absent or padding is 0, before a decay's exponential.
  KEEL_DEVICE void stage(int first_token) const {
    const TokenLayout& at = p_.layout;
    const int count = min(p_.staged_tokens, p_.tokens - first_token);
#pragma unroll 1
    for (int item = threadIdx.x; item <= at.rate; item += kThreads) {
      const bool is_query = item >= at.queries && item < at.decays;
      const bool is_decay = item >= at.decays && item < at.values;
      const bool is_value = item >= at.values && item < at.rate;
      const Terms& terms = item < at.queries ? p_.keys
                           : is_query        ? p_.queries
                           : is_decay        ? p_.decay
                           : is_value        ? p_.values
                                             : p_.rate;
      const int element = is_value ? first_column_ + item - at.values : item == at.rate ? 0 : item % kDepth;
      const int depth = is_value ? p_.value_depth : is_decay && !p_.decays_by_element ? 1 : p_.key_depth;
      const int head =
          is_query && p_.readers > 1 ? head_ * p_.readers + item / kDepth - 1 : head_ / (p_.values.heads / terms.heads);
      const int step = terms.token_stride;
      const int offset = batch_ * terms.batch_stride + first_token * step + head * terms.head_stride + element;
      const int real = terms.data != nullptr && element < depth ? count : 0;
#pragma unroll 1
      for (int first = 0; first < count; first += kStagedAtOnce) {
        Strided<kStagedAtOnce>(terms.data, terms.type, offset + first * step, step, real - first)
            .store_floats(staged_ + first * at.size + item, at.size, count - first);
      }
#pragma unroll 4
      for (int i = 0; i < count && is_decay; ++i) staged_[i * at.size + item] = expf(staged_[i * at.size + item]);
    }
  }

  KEEL_DEVICE void read(const float* vector, float (&own)[kOwn]) const {
#pragma unroll
    for (int i = 0; i < kOwn; i += 4) {
      const Quad quad = Quad::load(vector + key_of(i));
#pragma unroll
      for (int j = 0; j < 4; ++j) own[i + j] = quad[j];
    }
  }

  KEEL_DEVICE float times_column(const float (&own)[kOwn]) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kOwn; ++i) sums[i % 4] = fmaf(state_[i], own[i], sums[i % 4]);
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
#pragma unroll
    for (int distance = kColumnLanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
  }

  KEEL_DEVICE void update_state(const float* token, bool decays_by_element, bool has_rate) {
    const TokenLayout& at = p_.layout;
    float factors[kOwn];
    if (decays_by_element) {
      read(token + at.decays, factors);
#pragma unroll
      for (int i = 0; i < kOwn; ++i) state_[i] *= factors[i];
    } else {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) state_[i] *= token[at.decays];
    }
    read(token, factors);
    float update = token[at.values + column_];
    if (has_rate) update = token[at.rate] * (update - times_column(factors));
#pragma unroll
    for (int i = 0; i < kOwn; ++i) state_[i] = fmaf(factors[i], update, state_[i]);
  }

  KEEL_DEVICE float output_of(const float* token, int reader) const {
    float query[kOwn];
    read(token + p_.layout.queries + reader * kDepth, query);
    return times_column(query) * p_.scale;
  }

  KEEL_DEVICE void store_output(int position, int reader, float output) const {
    const int head = ((batch_ * p_.tokens + position) * p_.values.heads + head_) * p_.readers + reader;
    if (first_column_ + column_ >= p_.value_depth) return;
    with_type(p_.y, p_.values.type,
              [&]<class T>(T* y) { y[head * p_.value_depth + first_column_ + column_] = static_cast<T>(output); });
  }

  // Without branches, each token's output is summed while the next one's update is.
  KEEL_DEVICE void advance_together(const float* token, int position) {
    float own = 0;
#pragma unroll
    for (int i = 0; i < kTogether; ++i, token += p_.layout.size) {
      update_state(token, false, true);
      const float output = output_of(token, 0);
      own = lane_ == i ? output : own;
    }
    if (lane_ < kTogether) store_output(position + lane_, 0, own);
  }

  KEEL_DEVICE void advance(const float* token, int position) {
    update_state(token, p_.decays_by_element, p_.rate.data != nullptr);
    // An infinite update must not leave a NaN in the padding.
    if (p_.key_depth < kDepth) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) state_[i] = key_of(i) < p_.key_depth ? state_[i] : 0;
    }
#pragma unroll 1
    for (int reader = 0; reader < p_.readers; ++reader) {
      const float output = output_of(token, reader);
      if (lane_ == 0) store_output(position, reader, output);
    }
  }

  const RecurrenceParams& p_;
  float* tile_;
  float* staged_;
  int state_number_ = blockIdx.x / p_.strips;
  int batch_ = state_number_ / p_.values.heads;
  int head_ = state_number_ % p_.values.heads;
  int first_column_ = blockIdx.x % p_.strips * kColumns;
  int column_ = threadIdx.x / kColumnLanes;
  int lane_ = threadIdx.x % kColumnLanes;
  float state_[kOwn];
};

template <class T>
KEEL_DEVICE void convolve(const ConvParams& p) {
  const int thread = blockIdx.x * kConvThreads + threadIdx.x;
  const int channel = thread % p.channels;
  const int first = thread / p.channels % p.runs * p.run;
  const int batch = thread / p.channels / p.runs;
  const int history = (p.taps - 1) * p.dilation;
  const int state = batch * p.channels * history + channel * p.channel_stride;
  const T* x = static_cast<const T*>(p.x) + (batch * p.batch_stride + channel);
  const T* past = static_cast<const T*>(p.past) + state;
  // Of the history followed by the tokens.
  const auto at = [&](int time) {
    return *(time < history ? past + time * p.history_stride : x + (time - history) * p.token_stride);
  };
  begin_kernel();
  if (thread >= p.threads) return;
  const float bias = p.bias != nullptr ? static_cast<float>(static_cast<const T*>(p.bias)[channel]) : 0;
#pragma unroll 1
  for (int token = first; token < min(first + p.run, p.tokens); ++token) {
    float y = 0;
#pragma unroll 4
    for (int tap = 0; tap < p.taps; ++tap) {
      y = fmaf(static_cast<float>(at(token + tap * p.dilation)),
               static_cast<float>(static_cast<const T*>(p.weights)[channel * p.taps + tap]), y);
    }
    y += bias;
    static_cast<T*>(p.y)[(batch * p.tokens + token) * p.channels + channel] =
        static_cast<T>(p.has_silu ? y * product::sigmoid<true>(y) : y);
  }
#pragma unroll 1
  for (int time = 0; time < history && first == 0; ++time)
    static_cast<T*>(p.present)[state + time * p.history_stride] = at(p.tokens + time);
}

}  // namespace

#define KEEL_DEFINE_RECURRENCE(depth)                                         \
  extern "C" __global__ void __launch_bounds__(kThreads, depth > 128 ? 2 : 3) \
      recurrence_##depth(const RecurrenceParams p) {                          \
    extern __shared__ float4 shared[];                                        \
    Recurrence<depth>(p, reinterpret_cast<float*>(shared)).run();             \
  }
KEEL_DEFINE_RECURRENCE(64)
KEEL_DEFINE_RECURRENCE(128)
KEEL_DEFINE_RECURRENCE(256)

#define KEEL_DEFINE_CONV(type)                                                                        \
  extern "C" __global__ void __launch_bounds__(kConvThreads) causal_conv_##type(const ConvParams p) { \
    convolve<type>(p);                                                                                \
  }
KEEL_DEFINE_CONV(F32)
KEEL_DEFINE_CONV(F16)
KEEL_DEFINE_CONV(BF16)

}  // namespace keel::cuda::linear
