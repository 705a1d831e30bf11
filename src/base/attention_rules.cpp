#include "base/attention_rules.h"

#include "base/error.h"

namespace keel {

std::string attention_text(const KeyWindow& window, float softcap) {
  std::string text;
  if (window.behind != KeyWindow::kUnbounded) text += formatted(" +behind={}", window.behind);
  if (window.ahead != KeyWindow::kUnbounded)
    text += window.ahead == 0 ? " +causal" : formatted(" +ahead={}", window.ahead);
  return softcap != 0 ? text + formatted(" +softcap={}", softcap) : text;
}

}  // namespace keel
