// Which stage of a job held the others up.
#pragma once

#include <string>

namespace keelrt::tools::images {

// Seconds, summed over a stage's threads.
struct StageTimes {
  double reading = 0;
  double decoding = 0;
  double resizing = 0;
  double preparing_on_cpu = 0;  // the processor time of those three
  double running = 0;           // during which any run of the model was under way
  double formatting = 0;
  double writing = 0;

  double whole_job = 0;
  double bytes_read = 0;
  int workers = 1;  // read, decode and resize
  int runners = 1;  // run the model, and format
};

// A table of how busy each stage was, and a sentence that names the limit and what would lift it.
std::string verdict_of(const StageTimes& times, bool is_on_gpu);

}  // namespace keelrt::tools::images
