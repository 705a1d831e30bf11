// What only a long-running server asks of the system.
#pragma once

namespace keel::os {

// Whether the other end has stopped sending. Unlike a read, this sees past bytes that are still unread, such as a
// pipelined request or the last record of TLS.
bool has_peer_closed(int socket);

// Gives the system the pages that malloc holds free.
void trim_heap();

}  // namespace keel::os
