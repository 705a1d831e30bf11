#include "tools/kserve/message_bounds.h"

#include <google/protobuf/io/coded_stream.h>

#include "tools/kserve/refusal.h"

namespace keelrt::server {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::io::CodedInputStream;

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// No message of the protocol holds itself, so the depth is bounded.
void count_parts(CodedInputStream& stream, const Descriptor& type, int& parts, int most) {
  while (const uint32_t tag = stream.ReadTag()) {
    const auto* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    const uint32_t wire_type = tag & 7;
    if ((field == nullptr || !field->is_packable() || wire_type == kDelimited) && ++parts > most)
      refuse(Fault::TooLarge, "the request has more than {} fields; send tensors as raw_input_contents", most);
    uint64_t number = 0;
    int length = 0;
    if (wire_type == kVarint) {
      if (!stream.ReadVarint64(&number)) return;
    } else if (wire_type == kFixed64 || wire_type == kFixed32) {
      if (!stream.Skip(wire_type == kFixed64 ? 8 : 4)) return;
    } else if (wire_type != kDelimited) {
      reject("the request has a field of a kind that the protocol does not use");
    } else if (!stream.ReadVarintSizeAsInt(&length)) {
      return;
    } else if (field == nullptr || field->message_type() == nullptr) {
      if (!stream.Skip(length)) return;
    } else {
      const CodedInputStream::Limit outer = stream.PushLimit(length);
      count_parts(stream, *field->message_type(), parts, most);
      stream.PopLimit(outer);
    }
  }
}

}  // namespace

void check_parts(google::protobuf::io::ZeroCopyInputStream& bytes, const Descriptor& type, int most) {
  CodedInputStream stream(&bytes);
  int parts = 0;
  count_parts(stream, type, parts, most);
}

}  // namespace keelrt::server
