#include "tuning/body_choice.h"

#include <array>

#include "base/hash.h"

namespace keel::tuning {
namespace {

uint64_t hash_of_choice(const Step& composite) { return hash_of(to_string(composite.operation) + " or its body"); }

}  // namespace

Site site_of(const BodyChoice& choice, const Segment& segment, SymbolValues symbols) {
  const Step& composite = segment.steps[choice.step];
  return {hash_of_choice(composite), composite.flops.evaluate(symbols), composite.bytes.evaluate(symbols)};
}

void follow(BodyChoice& choice, const Segment& segment, std::shared_ptr<const Choices> choices) {
  const Step& composite = segment.steps[choice.step];
  choice.prefers_body = [operation = hash_of_choice(composite), flops = composite.flops, bytes = composite.bytes,
                         choices = std::move(choices)](SymbolValues symbols) {
    const Records& records = choices->records;
    const auto first = records.lower_bound({operation});
    if (first == records.end() || first->first.operation != operation) return false;
    try {
      const auto found = records.find({operation, flops.evaluate(symbols), bytes.evaluate(symbols)});
      return found != records.end() && found->second.improves;
    } catch (const Error&) {
      // The segment's guards are checked next, and name the node that these sizes do not suit.
      return false;
    }
  };
}

Record time_against_body(SegmentReplay& with_kernel, SegmentReplay& with_body) {
  Trial kernel = with_kernel.trial_of_segment(with_kernel.launches());
  Trial body = with_body.trial_of_segment(with_body.launches());
  // The body must win twice, since one pause of the machine should not displace the default.
  for (int attempt = 0; attempt < 2; ++attempt) {
    Trial::sample_in_turn(std::array{&kernel, &body});
    if (!body.beats(kernel)) return {.tactic = "kernel"};
  }
  return {.tactic = "body", .rank = 1, .improves = true};
}

}  // namespace keel::tuning
