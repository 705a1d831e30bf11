#include "os/thread_text.h"

namespace keel::os {

std::string& thread_text() {
  thread_local std::string text;
  return text;
}

}  // namespace keel::os
