#include "os/serving.h"

#include <malloc.h>
#include <poll.h>

namespace keel::os {

bool has_peer_closed(int socket) {
  pollfd watched{.fd = socket, .events = POLLRDHUP, .revents = 0};
  return poll(&watched, 1, 0) > 0;
}

void trim_heap() { malloc_trim(0); }

}  // namespace keel::os
