// Protobuf makes an object of a hundred bytes for a field of two, so a large message is counted before it is parsed.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

namespace keelrt::server {

constexpr int kMostMessageParts = 1'000'000;

// Fails if the message has more than `most` strings, messages and unknown fields. Damage is left to the parser.
void check_parts(google::protobuf::io::ZeroCopyInputStream& bytes, const google::protobuf::Descriptor& type,
                 int most = kMostMessageParts);

}  // namespace keelrt::server
