#include "tools/diagnose/explain/cards.h"

#include <array>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace keelrt::diagnose {
namespace {

constexpr auto kCards = std::to_array<Card>({
    {"gtx1070", "GTX 1070", 61, 15, 6.5, 0, 26, 256, 2, 8},
    {"t4", "T4", 75, 40, 8.1, 65, 130, 320, 4, 16},
    {"a30", "A30", 80, 56, 10.3, 165, 330, 933, 24, 24},
    {"a100-40gb", "A100 SXM 40 GB", 80, 108, 19.5, 312, 624, 1555, 40, 40},
    {"a100", "A100 SXM 80 GB", 80, 108, 19.5, 312, 624, 2039, 40, 80},
    {"a40", "A40", 86, 84, 37.4, 149.7, 299, 696, 6, 48},
    {"rtx3090", "RTX 3090", 86, 82, 35.6, 71, 284, 936, 6, 24},
    {"l4", "L4", 89, 58, 30.3, 121, 242, 300, 48, 24},
    {"rtx4090", "RTX 4090", 89, 128, 82.6, 165.2, 661, 1008, 72, 24},
    {"h100", "H100 SXM", 90, 132, 66.9, 989.4, 1979, 3350, 50, 80},
    {"h200", "H200 SXM", 90, 132, 66.9, 989.4, 1979, 4800, 50, 141},
});

std::string plain(std::string_view name) {
  std::string text = keel::lower_case(name);
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
  for (const std::string_view prefix : {"nvidia", "geforce", "tesla", "rtx", "gtx"}) {
    if (text.starts_with(prefix)) text.erase(0, prefix.size());
  }
  return text;
}

}  // namespace

const char* Card::tier() const {
  if (architecture == 90) return "hopper";
  return architecture >= 80 ? "mma" : architecture >= 75 ? "mma75" : "fma";
}

const Card& find_card(std::string_view name) {
  std::vector<std::string_view> keys;
  for (const Card& card : kCards) {
    if (plain(name) == plain(card.key) || plain(name) == plain(card.name)) return card;
    keys.push_back(card.key);
  }
  keel::fail(keel::ErrorCode::InvalidArgument, "the card \"{}\" is unknown; the table has {}", name,
             keel::joined(keys, ", "));
}

}  // namespace keelrt::diagnose
