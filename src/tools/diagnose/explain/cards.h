// The GPUs for which a time can be estimated, with their makers' figures.
#pragma once

#include <string_view>

namespace keelrt::diagnose {

// Rates are dense, at the boost clock.
struct Card {
  std::string_view key;  // as --on takes it
  std::string_view name;
  int architecture = 0;  // the compute capability times ten
  int multiprocessors = 0;
  double float32_teraflops = 0;
  double half_teraflops = 0;  // on tensor cores, summing in float32; 0 without them
  double int8_teraops = 0;
  double gigabytes_per_second = 0;
  double cache_mebibytes = 0;
  double memory_gibibytes = 0;

  // Of the kernels that it gets.
  [[nodiscard]] const char* tier() const;
};

// In any letter case, and with or without spaces, dashes and "RTX". Fails with the list of keys.
const Card& find_card(std::string_view name);

}  // namespace keelrt::diagnose
