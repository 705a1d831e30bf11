// A session's runs on a stream of the caller's. Only the general plan queues them. Any other run waits for the stream
// and is then an ordinary one, which keeps the stream's order too.
#include <algorithm>

#include "backends/cuda/gpus.h"
#include "session/session.h"

namespace keel::session {

const char* Session::why_run_waits(std::span<const KeelrtTensor> inputs, std::span<const KeelrtTensor> outputs) const {
  if (!general_) return "the model is compiled during its runs";
  if (!input_values_.is_plain() || !output_values_.is_plain())
    return "the model takes or gives strings, sequences, maps or optionals";
  if (general_->plan().segments.size() > 1)
    return "the model has sizes that come from data, an If, a Loop or a step on the host";
  if (general_->counts_runs()) return "the model draws random numbers, which the host seeds for each run";
  if (!std::ranges::all_of(inputs, is_on_device)) return "an input is in host memory";
  if (!std::ranges::all_of(outputs, is_on_device)) return "an output is in host memory";
  if (!defaults_.replaced_by(inputs).empty()) return "an input replaces a default";
  return nullptr;
}

bool Session::try_enqueue(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs,
                          const CallersStream& stream) {
  Call call(inputs_, inputs, outputs_, outputs, *output_memory_);
  try {
    return general_->enqueue(call, stream);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::OutOfMemory && !stream.is_capturing) return false;
    call.blame_inputs(error);
    throw;
  }
}

void Session::enqueue(std::span<const KeelrtTensor> inputs, std::span<KeelrtTensor> outputs, void* stream) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index].data != nullptr) continue;
    const char* name = outputs[index].name;
    fail(ErrorCode::InvalidArgument, "the output {} has no buffer, and a queued run allocates none",
         name != nullptr ? formatted("\"{}\"", name) : formatted("at position {}", index));
  }
  if (device_->info().is_host) return run(inputs, outputs, nullptr);
  device_->use_stream(stream, [&](const CallersStream& target) {
    const char* reason = why_run_waits(inputs, outputs);
    if (reason == nullptr && try_enqueue(inputs, outputs, target)) return;
    if (target.is_capturing) {
      fail(ErrorCode::Unsupported,
           "this run cannot be captured in a CUDA graph, because {}. Run it outside the capture",
           reason != nullptr ? reason : "the sizes of its inputs need a plan of their own");
    }
    cuda::wait_for(options_.gpu.ordinal, stream);
    run(inputs, outputs, nullptr);
  });
}

void Session::wait(void* stream) {
  if (device_->info().is_host) return;
  device_->use_stream(stream, [&](const CallersStream& target) {
    if (target.is_capturing)
      fail(ErrorCode::InvalidArgument, "a stream cannot be waited for while it is being captured in a CUDA graph");
    cuda::wait_for(options_.gpu.ordinal, stream);
    if (general_) general_->check_queued_runs(target);
  });
}

void Session::release_captures() {
  if (general_) general_->release_captures();
}

}  // namespace keel::session
