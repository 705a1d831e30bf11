// NVIDIA's cards by name: the architecture of each, and for some the maker's figures.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace keel::nvidia {

// A row of the table: one card with its figures, or several of one architecture without any.
struct Card {
  int architecture = 0;
  std::string_view spellings;  // separated by spaces; a ? stands for any digit
  std::string_view name;       // for people; empty if the row has no figures
  int multiprocessors = 0;
  // Rates are dense, at the boost clock.
  double float32_teraflops = 0;
  double half_teraflops = 0;  // on tensor cores, summing in float32; 0 without them
  double int8_teraops = 0;
  double gigabytes_per_second = 0;
  double cache_mebibytes = 0;
  double memory_gibibytes = 0;

  // The usual spelling, such as "rtx3090".
  [[nodiscard]] std::string_view key() const { return spellings.substr(0, spellings.find(' ')); }
};

struct NamedGpu {
  int architecture = 0;
  // Null unless the name is exactly that of a card with figures: an H100 PCIe is slower than an H100.
  const Card* figures = nullptr;
};

// From a card's name in any letter case, such as "a30" or "NVIDIA GeForce RTX 3090", or from "sm_86", "8.6" or "86".
std::optional<NamedGpu> gpu_named(std::string_view name);

std::vector<std::string_view> keys_of_cards_with_figures();

}  // namespace keel::nvidia
