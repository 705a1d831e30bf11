// architecture_named() of support.h.
#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "tools/diagnose/gpu_code/support.h"

namespace keelrt::diagnose {
namespace {

struct Family {
  int architecture;
  std::string_view cards;  // a ? stands for any digit
};

// The first match counts: "RTX 4000" and the like are workstation cards of other generations than the RTX 4090.
constexpr auto kFamilies = std::to_array<Family>({
    {37, "k80"},
    {52, "m40 m60 gtx9?0"},
    {53, "tx1 tegrax1"},
    {60, "p100"},
    {61, "p4 p40 quadrop?000 gtx10?0 titanxp"},
    {62, "tx2 tegrax2"},
    {70, "v100 v100s titanv"},
    {72, "xavier"},
    {89, "l4 l20 l40 l40s rtx???0ada rtx??00sffada rtx4050 rtx4060 rtx4070 rtx4080 rtx4090"},
    {75, "t4 t4g gtx16?0 rtx2050 rtx2060 rtx2070 rtx2080 titanrtx quadrortx?000"},
    {80, "a30 a100 a800"},
    {86, "a2 a10 a10g a16 a40 rtx3050 rtx3060 rtx3070 rtx3080 rtx3090 rtxa??00 a4000 a5000 a6000"},
    {87, "orin"},
    {90, "h20 h100 h200 h800 gh200"},
    {100, "b100 b200 gb200"},
    {103, "b300 gb300"},
    {110, "thor"},
    {120, "rtx5050 rtx5060 rtx5070 rtx5080 rtx5090 rtxpro??00"},
    {121, "gb10"},
});

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words(1);
  for (const char letter : keel::lower_case(text)) {
    if (is_digit(letter) || (letter >= 'a' && letter <= 'z') || letter == '?') {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

std::optional<int> of_card(std::string_view name) {
  for (const std::string_view ending : {"super", "ti"}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  const auto agrees = [](char wanted, char given) { return wanted == '?' ? is_digit(given) : wanted == given; };
  for (const Family& family : kFamilies) {
    for (const std::string& card : words_of(family.cards)) {
      if (std::ranges::equal(card, name, agrees)) return family.architecture;
    }
  }
  return std::nullopt;
}

std::optional<int> of_number(std::string_view name) {
  for (const std::string_view start : {"sm", "compute"}) {
    if (name.starts_with(start)) name.remove_prefix(start.size());
  }
  if (name.ends_with('a') || name.ends_with('f')) name.remove_suffix(1);
  int number = 0;
  const bool is_number =
      std::from_chars(name.data(), name.data() + name.size(), number).ptr == name.data() + name.size();
  return is_number && number >= 30 && number < 200 ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<int> architecture_named(std::string_view name) {
  // Any run of words may be the card, as in "NVIDIA A100-SXM4-40GB".
  const std::vector<std::string> words = words_of(name);
  std::string whole;
  for (auto first = words.begin(); first != words.end(); ++first) {
    whole += *first;
    std::string run;
    for (auto last = first; last != words.end() && last - first < 4; ++last) {
      if (const std::optional<int> architecture = of_card(run += *last)) return architecture;
    }
  }
  return of_number(whole);
}

}  // namespace keelrt::diagnose
