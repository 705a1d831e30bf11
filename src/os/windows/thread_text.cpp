#include "os/thread_text.h"
#include "os/windows/system.h"

namespace keel::os {

// Not thread_local: MinGW frees such a variable before it runs its destructor.
std::string& thread_text() {
  static const DWORD slot = FlsAlloc([](void* text) { delete static_cast<std::string*>(text); });
  auto* text = static_cast<std::string*>(FlsGetValue(slot));
  if (text == nullptr) {
    text = new std::string;
    FlsSetValue(slot, text);
  }
  return *text;
}

}  // namespace keel::os
