#include "generation/decoder.h"

#include <algorithm>

#include "generation/tensors.h"

namespace keel::generation {
namespace {

constexpr size_t kRowAxis = 2;
// The cache doubles from here, so that a short chat does not take the memory of the model's whole context.
constexpr int64_t kFirstCapacity = 1024;

std::string for_layer(std::string pattern, int64_t layer) {
  const size_t place = pattern.find("%d");
  return place == std::string::npos ? pattern : pattern.replace(place, 2, std::to_string(layer));
}

const KeelrtTensorInfo* declared(const session::Declarations& all, std::string_view name) {
  const auto found = std::ranges::find(all.all(), name, &KeelrtTensorInfo::name);
  return found != all.all().end() ? &*found : nullptr;
}

const KeelrtTensorInfo& output_named(const session::Session& session, const std::string& name) {
  const KeelrtTensorInfo* output = declared(session.outputs(), name);
  if (output == nullptr) fail(ErrorCode::InvalidModel, "the model has no output \"{}\"", name);
  return *output;
}

// Several rows lie along an axis before the batch.
void set_row(KeelrtTensor& tensor, int64_t length, void* data, bool on_device, int64_t rows = 1) {
  const auto shape = rows == 1 ? std::vector<int64_t>{1, length} : std::vector<int64_t>{rows, 1, length};
  tensor = tensor_at(tensor.name, session::dtype_of(tensor), shape, data, on_device);
}

}  // namespace

Decoder::Decoder(session::Session& session, const Config& config)
    : session_(session), config_(config), can_rewind_(config.has_spare_rows) {
  const KeelrtTensorInfo& logits = output_named(session, config.logits);
  logits_type_ = element_type(logits.dtype);
  if (logits.rank > 0 && logits.shape[logits.rank - 1] >= 0 && logits.shape[logits.rank - 1] != config.vocabulary) {
    fail(ErrorCode::InvalidModel, "the model gives {} logits for each token, but vocab_size is {}",
         logits.shape[logits.rank - 1], config.vocabulary);
  }
  outputs_.push_back({.name = logits.name});

  std::map<std::string, std::pair<std::string, bool>> presents;
  for (const StateNames& names : config.states) {
    for (int64_t layer = 0; layer < config.layers; ++layer)
      presents[for_layer(names.past, layer)] = {for_layer(names.present, layer), names.grows};
  }
  inputs_.reserve(session.inputs().size());
  for (const KeelrtTensorInfo& input : session.inputs().all()) {
    KeelrtTensor& tensor = inputs_.emplace_back(KeelrtTensor{.name = input.name, .dtype = input.dtype});
    if (const auto state = presents.find(input.name); state != presents.end()) {
      add_state(input, state->second.first, state->second.second);
      continue;
    }
    KeelrtTensor** role = input.name == config.input_ids        ? &ids_
                          : input.name == config.attention_mask ? &mask_
                          : input.name == config.position_ids   ? &positions_
                                                                : nullptr;
    if (role == nullptr)
      fail(ErrorCode::Unsupported, "KeelRT's own loop has no value for the model's input \"{}\"", input.name);
    if (role == &positions_ && input.rank == 3 && input.dtype == KEELRT_INT64)
      position_streams_ = kPositionStreams;
    else if ((input.dtype != KEELRT_INT32 && input.dtype != KEELRT_INT64) || (input.rank >= 0 && input.rank != 2))
      fail(ErrorCode::Unsupported, "the input \"{}\" must be int32 or int64, with two axes", input.name);
    *role = &tensor;
  }
  if (ids_ == nullptr) fail(ErrorCode::InvalidModel, "the model has no input \"{}\"", config.input_ids);
  if (states_.empty()) fail(ErrorCode::InvalidModel, "the model takes no cache, so it cannot run a token at a time");
}

void Decoder::add_state(const KeelrtTensorInfo& past, const std::string& present, bool grows) {
  State state{.input = inputs_.size() - 1,
              .output = outputs_.size(),
              .dtype = element_type(past.dtype),
              .shape = {past.shape, past.shape + std::max(past.rank, 0)},
              .grows = grows};
  if (grows) {
    const std::vector<int64_t> usual{1, config_.kv_heads, 0, config_.head_size};
    if (state.shape.size() != usual.size()) state.shape = usual;
    for (size_t axis = 0; axis < usual.size(); ++axis)
      state.shape[axis] = state.shape[axis] < 0 || axis == kRowAxis ? usual[axis] : state.shape[axis];
  } else if (!state.shape.empty() && state.shape[0] < 0) {
    state.shape[0] = 1;
  }
  if (state.shape.empty() || std::ranges::min(state.shape) < 0)
    fail(ErrorCode::Unsupported, "the shape of the state \"{}\" is not declared", past.name);
  outputs_.push_back({.name = output_named(session_, present).name});
  if (!grows) keep(state, zeros(state, 0));
  can_rewind_ = can_rewind_ && grows;
  states_.push_back(std::move(state));
}

// A model may multiply the spare rows by zero, so they must not hold a NaN.
std::shared_ptr<void> Decoder::zeros(const State& state, int64_t rows) const {
  std::vector<int64_t> shape = state.shape;
  if (state.grows) shape[kRowAxis] = rows;
  const Tensor blank(state.dtype, shape);
  std::fill_n(blank.data(), blank.bytes().size(), 0);
  return uploaded(session_, blank);
}

void Decoder::keep(State& state, std::shared_ptr<void> memory) {
  state.memory = std::move(memory);
  for (KeelrtTensor* tensor : {&inputs_[state.input], &outputs_[state.output]})
    *tensor = tensor_at(tensor->name, state.dtype, state.shape, state.memory.get());
}

void Decoder::rewind(int64_t length) {
  if (length < length_) length_ = can_rewind_ ? length : 0;
}

void Decoder::reserve(int64_t length) {
  if (length_ == 0 && !is_blank_) {
    for (State& state : states_) {
      if (!state.grows) keep(state, zeros(state, 0));
    }
    is_blank_ = true;
  }
  if (length <= capacity_) return;
  // A cache with room for the whole sequence never evicts, so it can be rewound whatever its window.
  const int64_t capacity =
      std::max(std::min(std::max({length, 2 * capacity_, kFirstCapacity}), config_.max_length), config_.window);
  // The caches move one at a time, so that little is held twice. If memory runs out on the way they differ in length,
  // and the next call moves them all again.
  capacity_ = 0;
  for (State& state : states_) {
    if (!state.grows) continue;
    const std::shared_ptr<void> larger = zeros(state, capacity);
    const int64_t row_bytes = state.shape.back() * size_of(state.dtype);
    const auto head_at = [&](int64_t head, int64_t rows) {
      return head * (config_.has_spare_rows ? rows : length_) * row_bytes;
    };
    for (int64_t head = 0; head < state.shape[1] && length_ > 0; ++head) {
      copy_bytes(session_, bytes_of(larger) + head_at(head, capacity), true,
                 bytes_of(state.memory) + head_at(head, state.shape[kRowAxis]), true, length_ * row_bytes);
    }
    state.shape[kRowAxis] = capacity;
    keep(state, larger);
  }
  if (mask_ != nullptr) {
    const Tensor ones = Tensor::of(DType::I64, {capacity}, std::vector<int64_t>(capacity, 1));
    ones_ = uploaded(session_, ones.cast(session::dtype_of(*mask_)));
  }
  capacity_ = capacity;
}

void Decoder::prepare(int64_t count) {
  ensure(length_ + count <= capacity_, "no room was reserved for a token");
  is_blank_ = false;
  if (mask_ != nullptr) set_row(*mask_, length_ + count, ones_.get(), true);
  for (const State& state : states_) {
    if (state.grows && !config_.has_spare_rows) inputs_[state.input].shape[kRowAxis] = length_;
  }
}

void Decoder::allocate_logits(int64_t count) {
  logit_rows_ = 0;
  logits_ = nullptr;
  logits_ = session_.device().allocate(count * config_.vocabulary * size_of(logits_type_));
  outputs_[0] = tensor_at(outputs_[0].name, logits_type_, {1, count, config_.vocabulary}, logits_.get());
  logit_rows_ = count;
}

void* Decoder::run(std::span<const int32_t> tokens) {
  const int64_t count = std::ssize(tokens);
  if (count > logit_rows_) allocate_logits(count);
  prepare(count);
  std::vector<int64_t> numbers(tokens.begin(), tokens.end());
  const auto give = [&](KeelrtTensor& input) {
    const Tensor row = Tensor::of(DType::I64, {std::ssize(numbers)}, numbers).cast(session::dtype_of(input));
    set_row(input, count, row.data(), false, std::ssize(numbers) / count);
    return row;
  };
  const Tensor ids = give(*ids_);
  numbers.resize(position_streams_ * count);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = length_ + (i % count);
  const Tensor positions = positions_ != nullptr ? give(*positions_) : Tensor();
  session_.run(inputs_, outputs_, nullptr);
  length_ += count;
  // Some models give only the last token's logits.
  const int64_t last_row = (checked_product(session::shape_of(outputs_[0])) / config_.vocabulary) - 1;
  if (last_row < 0 || session::shape_of(outputs_[0]).back() != config_.vocabulary)
    fail(ErrorCode::InvalidModel, "the model does not give vocab_size logits for each token");
  return bytes_of(logits_) + (last_row * config_.vocabulary * size_of(logits_type_));
}

// An int32 input reads the low half of the int64.
void* Decoder::enqueue(void* token, void* position) {
  ensure(logit_rows_ > 0, "a token was queued before the prompt ran");
  if (logit_rows_ > kMostKeptLogits) allocate_logits(1);
  prepare(1);
  set_row(*ids_, 1, token, true);
  if (positions_ != nullptr) set_row(*positions_, 1, position, true, position_streams_);
  session_.enqueue(inputs_, outputs_, thread_stream());
  ++length_;
  return logits_.get();
}

void Decoder::wait() { session_.wait(thread_stream()); }

}  // namespace keel::generation
