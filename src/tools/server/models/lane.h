// Takes a batch through an engine: gathers its inputs, runs it, and hands out its outputs.
//
// An instance runs one batch at a time. On a GPU it has two lanes, each with its own buffers and its own stream for
// copies, so that one batch is gathered or handed out while another runs. The buffers keep their addresses, which lets
// the engine replay its CUDA graphs.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <span>

#include "keelrt/keelrt.hpp"
#include "keelrt/sharing.h"
#include "keelrt/values.h"
#include "tools/server/models/job.h"
#include "tools/server/models/map_rows.h"
#include "tools/server/models/statistics.h"

namespace keelrt::server {

bool is_on_gpu(const Engine& engine);

class Lane {
 public:
  // `turn` is the instance's.
  Lane(const ModelSpec& model, const Engine& engine, std::mutex& turn);

  // Whether the compiler proves that one run of these jobs gives each its own answer.
  [[nodiscard]] bool may_merge(std::span<const std::shared_ptr<Job>> jobs) const;
  // Sets each job's outputs, or its failure if the fault is its own. Fails if the batch as a whole does: with
  // KEELRT_CANCELLED once no job is awaited, or after `most_seconds` unless that is 0.
  RunTimes run(std::span<const std::shared_ptr<Job>> jobs, double most_seconds = 0);
  // Frees the buffers if only a rare run needs so much, and they have grown since keep_present_buffers().
  void release_surplus();
  // Frees the buffers unless a run is using them. Any thread may call it.
  void release_if_idle();
  void keep_present_buffers() { kept_bytes_ = held_bytes(); }
  // After some faults a GPU fails every call of the process.
  [[nodiscard]] bool device_answers() const;

 private:
  using Jobs = std::span<const std::shared_ptr<Job>>;
  struct Side {
    void* data = nullptr;
    KeelrtDevice* gpu = nullptr;
    bool is_own = false;  // in this lane's memory on the engine's device
  };

  [[nodiscard]] size_t held_bytes() const;
  void release_buffers();
  void reserve(std::optional<Tensor>& buffer, size_t bytes);
  void add_copy(const Side& to, const Side& from, size_t bytes);
  void finish_copies();

  void gather(Jobs jobs, int64_t rows);
  void compute(Jobs jobs, double most_seconds);
  bool grow_outputs();
  void scatter(Jobs jobs, int64_t rows);
  void hand_out(Job& job, size_t index, int64_t first_row, int64_t rows);
  void deliver_text(Job& job, size_t index);

  const ModelSpec& model_;
  const Engine& engine_;
  std::mutex& turn_;
  std::mutex buffers_mutex_;
  bool is_on_gpu_;
  bool has_only_numbers_;  // otherwise the engine allocates the outputs
  std::unique_ptr<KeelrtCopier, void (*)(KeelrtCopier*)> copier_{nullptr, keelrt_copier_destroy};
  std::vector<KeelrtCopy> copies_;

  // These follow the model's lists. An output that the batch does not want has no name.
  std::vector<KeelrtTensor> inputs_;
  std::vector<std::optional<Tensor>> input_buffers_;
  std::vector<std::vector<KeelrtString>> input_strings_;
  std::vector<KeelrtTensor> outputs_;
  std::vector<std::optional<Tensor>> output_buffers_;
  std::vector<std::string> host_outputs_;
  std::vector<std::optional<MapRows>> map_rows_;
  std::vector<detail::Owner> allocated_outputs_;

  size_t kept_bytes_ = 0;
  std::array<size_t, 64> recent_needs_{};  // the bytes that the last runs used, as a ring
  size_t runs_ = 0;
};

}  // namespace keelrt::server
