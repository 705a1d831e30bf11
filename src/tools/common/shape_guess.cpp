#include "tools/common/shape_guess.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/format.h"
#include "tools/common/axis_roles.h"

namespace keelrt::tools {
namespace {

using enum AxisRole;

constexpr int64_t kUsualTokens = 128;
constexpr int64_t kUsualSamples = 16000;  // a second of speech
constexpr int64_t kLargestTriedSize = 4096;
// This bounds the search to about a second where no sizes suit the model.
constexpr int64_t kMostTrials = 40'000;

// Axes of one role have one size. Those whose role says too little go by their name, or else stand alone.
using SizeKey = std::pair<AxisRole, std::string>;

int64_t usual_side(const TensorInfo& input) {
  // A volume, or a diffusion model's latents, would be huge at a photo's size.
  if (input.shape->size() == 5 || name_holds(input.name, {"sample", "latent"})) return 64;
  return input.name == "images" ? 640 : 224;  // the first is YOLO's
}

// Round sizes come first, and among those the ones nearest to the usual.
std::vector<int64_t> sizes_near(int64_t usual) {
  std::vector<int64_t> sizes(kLargestTriedSize);
  std::iota(sizes.begin(), sizes.end(), 1);
  std::ranges::sort(sizes, {}, [&](int64_t size) {
    return std::tuple(size % 32 != 0, size % 8 != 0,
                      std::abs(std::log(static_cast<double>(size) / static_cast<double>(std::max<int64_t>(usual, 1)))));
  });
  return sizes;
}

class Guesser {
 public:
  Guesser(std::span<const TensorInfo> inputs, std::span<const Shape> known, ImageSize image)
      : inputs_(inputs), known_(known) {
    const std::vector<std::vector<AxisRole>> roles = axis_roles(inputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      keys_.emplace_back();
      if (roles[index].size() != known[index].size()) continue;
      for (size_t axis = 0; axis < known[index].size(); ++axis) add_axis(index, axis, roles[index][axis]);
    }
    for_each_open_axis([&](size_t index, size_t /*axis*/, const SizeKey& key) {
      if (!given_.contains(key)) guessed_.emplace(key, usual_size(key.first, inputs[index], image));
    });
    if (has(Past)) plan_decoder_step();
  }

  void search(keel::FunctionRef<KeelrtShapeFit(std::span<const Shape>)> fit_of) {
    fit_ = fit_of(shapes());
    // Images stay square if they can, and the batch changes last.
    std::vector<std::vector<SizeKey>> moves;
    if (guessed_.contains({Height, ""}) && guessed_.contains({Width, ""})) moves.push_back({{Height, ""}, {Width, ""}});
    for (const auto& [key, size] : guessed_) {
      if (key.first != Batch) moves.push_back({key});
    }
    if (guessed_.contains({Batch, ""})) moves.push_back({{Batch, ""}});
    for (bool has_improved = true; has_improved;) {
      has_improved = false;
      for (const std::vector<SizeKey>& move : moves) has_improved |= improve(move, fit_of);
    }
  }

  [[nodiscard]] ShapeGuess result() const {
    ShapeGuess guess{.shapes = shapes(), .is_refused = fit_.unmet_requirements > 0};
    std::map<SizeKey, size_t> first_inputs;
    for_each_open_axis([&](size_t index, size_t /*axis*/, SizeKey key) {
      if (key.first == Total && has(Past)) key.first = Past;
      if (guessed_.contains(key) && first_inputs.emplace(key, index).second &&
          std::ranges::count(guess.deciding, index) == 0)
        guess.deciding.push_back(index);
    });
    const auto size_or = [&](AxisRole role, int64_t otherwise) {
      if (has(role)) return size_of({role, ""});
      return fixed_sides_.contains(role) ? fixed_sides_.at(role) : otherwise;
    };
    guess.sizes = {.past = size_or(Past, 0),
                   .length = size_or(Samples, size_or(Sequence, size_or(Source, 1))),
                   .height = size_or(Height, RunSizes().height),
                   .width = size_or(Width, RunSizes().width)};
    return guess;
  }

 private:
  void add_axis(size_t index, size_t axis, AxisRole role) {
    const TensorInfo& input = inputs_[index];
    const auto& [declared, name] = (*input.shape)[axis];
    const bool is_vague = role == Other || role == Channels;
    const SizeKey& key = keys_[index].emplace_back(role, !is_vague      ? ""
                                                         : name.empty() ? keel::formatted("{}:{}", index, axis)
                                                                        : name);
    // Any other fixed size, such as the 3 of [batch, 3], says nothing about other inputs.
    const bool is_telling =
        declared < 0 || role == Total || (role == Sequence && name_holds(input.name, {"input_ids"}));
    if (known_[index][axis] >= 0 && is_telling) given_.emplace(key, known_[index][axis]);
    if (declared > 0 && (role == Height || role == Width)) fixed_sides_.emplace(role, declared);
  }

  void for_each_open_axis(keel::FunctionRef<void(size_t input, size_t axis, const SizeKey&)> visit) const {
    for (size_t index = 0; index < keys_.size(); ++index) {
      for (size_t axis = 0; axis < keys_[index].size(); ++axis) {
        if (known_[index][axis] < 0) visit(index, axis, keys_[index][axis]);
      }
    }
  }

  [[nodiscard]] bool has(AxisRole role) const { return given_.contains({role, ""}) || guessed_.contains({role, ""}); }

  static int64_t usual_size(AxisRole role, const TensorInfo& input, ImageSize image) {
    switch (role) {
      case Sequence:
      case Past:
      case Total:
      case Source: return kUsualTokens;
      case Samples: return kUsualSamples;
      case Channels: return 3;
      case Depth: return usual_side(input);
      case Height: return image.height > 0 ? image.height : usual_side(input);
      case Width: return image.width > 0 ? image.width : usual_side(input);
      default: return 1;
    }
  }

  // A decoder spends its time on one new token after many in the cache. Several new ones are a prompt, with none there.
  void plan_decoder_step() {
    const SizeKey sequence{Sequence, ""}, past{Past, ""}, total{Total, ""};
    const bool has_total = has(Total);
    guessed_.erase(total);
    // A mask whose length has the new tokens' name cannot cover a cache too.
    const bool is_prompt = given_.contains(past) ? given_[past] == 0 : !has_total && has_mask_of_sequence();
    if (given_.contains(total) && given_.contains(past) && guessed_.erase(sequence) > 0)
      given_[sequence] = std::max<int64_t>(given_[total] - given_[past], 1);
    if (guessed_.contains(sequence) && !is_prompt) guessed_[sequence] = 1;
    const int64_t tokens = has(Sequence) ? size_of(sequence) : 1;
    if (!guessed_.contains(past)) return;
    guessed_[past] = tokens > 1 || is_prompt ? 0 : kUsualTokens - 1;
    if (!given_.contains(total)) return;
    guessed_.erase(past);
    given_[past] = std::max<int64_t>(given_[total] - tokens, 0);
  }

  [[nodiscard]] bool has_mask_of_sequence() const {
    for (size_t index = 0; index < keys_.size(); ++index) {
      if (name_holds(inputs_[index].name, {"mask"}) && !keys_[index].empty() && keys_[index].back().first == Sequence)
        return true;
    }
    return false;
  }

  [[nodiscard]] int64_t size_of(const SizeKey& key) const {
    for (const auto* sizes : {&given_, &guessed_}) {
      if (const auto found = sizes->find(key); found != sizes->end()) return found->second;
    }
    return key.first == Total ? size_of({Past, ""}) + size_of({Sequence, ""}) : 1;
  }

  [[nodiscard]] std::vector<Shape> shapes() const {
    std::vector<Shape> all(known_.begin(), known_.end());
    for_each_open_axis([&](size_t index, size_t axis, const SizeKey& key) { all[index][axis] = size_of(key); });
    return all;
  }

  // Gives the keys the first size that meets the most conditions, if that is more than now.
  bool improve(std::span<const SizeKey> keys, keel::FunctionRef<KeelrtShapeFit(std::span<const Shape>)> fit_of) {
    // A batch of 1 and a decoder's step are what the user would run, even if they need a plan of their own.
    const AxisRole role = keys[0].first;
    const bool is_settled = role == Batch || (has(Past) && (role == Past || role == Sequence));
    const auto misfit = [&](const KeelrtShapeFit& fit) {
      return std::pair(fit.unmet_requirements, is_settled ? 0 : fit.unmet_assumptions);
    };
    const auto is_done = [&] { return misfit(fit_) == std::pair<size_t, size_t>() || trials_ >= kMostTrials; };
    if (is_done()) return false;
    std::map<SizeKey, int64_t> best = guessed_;
    bool has_improved = false;
    for (const int64_t size : sizes_near(guessed_[keys[0]])) {
      for (const SizeKey& key : keys) guessed_[key] = size;
      ++trials_;
      if (const KeelrtShapeFit fit = fit_of(shapes()); misfit(fit) < misfit(fit_)) {
        fit_ = fit;
        best = guessed_;
        has_improved = true;
      }
      if (is_done()) break;
    }
    guessed_ = best;
    return has_improved;
  }

  std::span<const TensorInfo> inputs_;
  std::span<const Shape> known_;
  std::vector<std::vector<SizeKey>> keys_;  // none for an input whose shape has not the declared rank
  std::map<SizeKey, int64_t> given_;
  std::map<SizeKey, int64_t> guessed_;
  std::map<AxisRole, int64_t> fixed_sides_;  // of the first image that declares them
  KeelrtShapeFit fit_{};
  int64_t trials_ = 0;
};

}  // namespace

ShapeGuess guess_shapes(std::span<const TensorInfo> inputs, std::span<const Shape> known, ImageSize image,
                        keel::FunctionRef<KeelrtShapeFit(std::span<const Shape>)> fit_of) {
  Guesser guesser(inputs, known, image);
  guesser.search(fit_of);
  return guesser.result();
}

}  // namespace keelrt::tools
