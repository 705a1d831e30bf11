#include "nvidia/cards.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <string>

#include "base/format.h"
#include "base/scan.h"
#include "base/text.h"

namespace keel::nvidia {
namespace {

constexpr auto kCards = std::to_array<Card>({
    {61, "gtx1070", "GTX 1070", 15, 6.5, 0, 26, 256, 2, 8},
    {75, "t4", "T4", 40, 8.1, 65, 130, 320, 4, 16},
    {80, "a30", "A30", 56, 10.3, 165, 330, 933, 24, 24},
    {80, "a100-40gb a100sxm40gb a100sxm440gb", "A100 SXM 40 GB", 108, 19.5, 312, 624, 1555, 40, 40},
    {80, "a100 a100sxm80gb a100sxm480gb", "A100 SXM 80 GB", 108, 19.5, 312, 624, 2039, 40, 80},
    {86, "a40", "A40", 84, 37.4, 149.7, 299, 696, 6, 48},
    {86, "rtx3090", "RTX 3090", 82, 35.6, 71, 284, 936, 6, 24},
    {89, "l4", "L4", 58, 30.3, 121, 242, 300, 48, 24},
    {89, "rtx4090", "RTX 4090", 128, 82.6, 165.2, 661, 1008, 72, 24},
    {90, "h100 h100sxm h10080gbhbm3", "H100 SXM", 132, 66.9, 989.4, 1979, 3350, 50, 80},
    {90, "h200 h200sxm", "H200 SXM", 132, 66.9, 989.4, 1979, 4800, 50, 141},
    {37, "k80"},
    {52, "m40 m60 gtx9?0"},
    {53, "tx1 tegrax1"},
    {60, "p100"},
    {61, "p4 p40 quadrop?000 gtx10?0 titanxp"},
    {62, "tx2 tegrax2"},
    {70, "v100 v100s titanv"},
    {72, "xavier"},
    // "RTX 4000" and the like are workstation cards of other generations than the RTX 4090.
    {75, "t4g gtx16?0 rtx2050 rtx2060 rtx2070 rtx2080 titanrtx quadrortx?000"},
    {80, "a800"},
    {86, "a2 a10 a10g a16 rtx3050 rtx3060 rtx3070 rtx3080 rtxa??00 a4000 a5000 a6000"},
    {87, "orin"},
    {89, "l20 l40 l40s rtx???0ada rtx??00sffada rtx4050 rtx4060 rtx4070 rtx4080"},
    {90, "h20 h800 gh200"},
    {100, "b100 b200 gb200"},
    {103, "b300 gb300"},
    {110, "thor"},
    {120, "rtx5050 rtx5060 rtx5070 rtx5080 rtx5090 rtxpro??00"},
    {121, "gb10"},
});

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words(1);
  for (const char letter : lower_case(text)) {
    if (is_digit(letter) || (letter >= 'a' && letter <= 'z') || letter == '?') {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

template <class Test>
const Card* first_card_spelled(const Test& test) {
  for (const Card& card : kCards) {
    for (const auto& spelling : std::views::split(card.spellings, ' ')) {
      if (test(card, std::string_view(spelling.begin(), spelling.end()))) return &card;
    }
  }
  return nullptr;
}

std::string without_brand(std::string_view name) {
  std::string text = joined(words_of(name), "");
  for (const std::string_view brand : {"nvidia", "geforce", "tesla", "rtx", "gtx"}) {
    if (text.starts_with(brand)) text.erase(0, brand.size());
  }
  return text;
}

const Card* card_or_variant(std::string_view name) {
  for (const std::string_view ending : {"super", "ti"}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  const auto agrees = [](char wanted, char given) { return wanted == '?' ? is_digit(given) : wanted == given; };
  return first_card_spelled(
      [&](const Card& /*card*/, std::string_view spelling) { return std::ranges::equal(spelling, name, agrees); });
}

std::optional<NamedGpu> numbered_gpu(std::string_view name) {
  for (const std::string_view start : {"sm", "compute"}) {
    if (name.starts_with(start)) name.remove_prefix(start.size());
  }
  if (name.ends_with('a') || name.ends_with('f')) name.remove_suffix(1);
  const int number = parse_count<int>(name).value_or(0);
  return number >= 30 && number < 200 ? std::optional(NamedGpu{number}) : std::nullopt;
}

}  // namespace

std::optional<NamedGpu> gpu_named(std::string_view name) {
  const std::string bare = without_brand(name);
  const auto is_exact = [&](const Card& card, std::string_view spelling) {
    return !card.name.empty() && without_brand(spelling) == bare;
  };
  if (const Card* card = first_card_spelled(is_exact)) return NamedGpu{card->architecture, card};

  // Any run of words may tell the architecture, as in "NVIDIA A100-PCIE-40GB".
  const std::vector<std::string> words = words_of(name);
  for (auto first = words.begin(); first != words.end(); ++first) {
    std::string run;
    for (auto last = first; last != words.end() && last - first < 4; ++last) {
      if (const Card* card = card_or_variant(run += *last)) return NamedGpu{card->architecture};
    }
  }
  return numbered_gpu(joined(words, ""));
}

std::vector<std::string_view> keys_of_cards_with_figures() {
  std::vector<std::string_view> keys;
  for (const Card& card : kCards) {
    if (!card.name.empty()) keys.push_back(card.key());
  }
  return keys;
}

}  // namespace keel::nvidia
