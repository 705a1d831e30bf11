// The numbers are the field numbers of onnx.proto.
#include "onnx/format/metadata.h"

#include "onnx/format/wire.h"

namespace keel::onnx {
namespace {

// Returns the field's last occurrence, or an empty string if it has none.
std::string text_field(std::string_view message, uint64_t field) {
  std::string_view text;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == field) text = wire.bytes();
  }
  return std::string(text);
}

}  // namespace

Metadata read_metadata(const Model& model) {
  Metadata metadata;
  for (WireReader wire(model.source.bytes); wire.next();) {
    switch (wire.field()) {
      case 2: metadata.producer_name = wire.bytes(); break;
      case 3: metadata.producer_version = wire.bytes(); break;
      case 4: metadata.domain = wire.bytes(); break;
      case 5: metadata.version = wire.integer(); break;
      case 6: metadata.description = wire.bytes(); break;
      case 7:
        metadata.graph_name = text_field(wire.bytes(), 2);
        metadata.graph_description = text_field(wire.bytes(), 10);
        break;
      case 14: metadata.properties[text_field(wire.bytes(), 1)] = text_field(wire.bytes(), 2); break;
      default: break;
    }
  }
  return metadata;
}

}  // namespace keel::onnx
