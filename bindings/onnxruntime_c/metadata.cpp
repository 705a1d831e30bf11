// What a session says about its model: inputs, outputs and metadata.
#include "keelrt/model.h"
#include "onnxruntime_c/session.h"
#include "onnxruntime_c/table.h"
#include "onnxruntime_c/types.h"

// A copy, since it may outlive its session.
struct OrtModelMetadata {
  std::string producer_name, graph_name, domain, description, graph_description;
  int64_t version;
  keel::compat::Entries properties;
};

namespace keel::compat {
namespace {

using InfoAt = const KeelrtTensorInfo* (*)(const KeelrtEngine*, size_t);
using TypeAt = const KeelrtValueType* (*)(const KeelrtEngine*, size_t);

const KeelrtValueType* no_type(const KeelrtEngine* /*engine*/, size_t /*index*/) { return nullptr; }

size_t count_of(const OrtSession& session, InfoAt info_at) {
  size_t count = 0;
  while (info_at(session.engine.get(), count) != nullptr) ++count;
  return count;
}

const KeelrtTensorInfo& entry(const OrtSession& session, InfoAt info_at, size_t index) {
  const KeelrtTensorInfo* info = info_at(session.engine.get(), index);
  if (info == nullptr)
    refuse(ORT_FAIL, "the index is {}, but the model has only {}", index, count_of(session, info_at));
  return *info;
}

template <InfoAt info_at, TypeAt type_at, Slot count, Slot name, Slot type>
void add_list(Table& table) {
  table.offer<count>([](const OrtSession& session, size_t& out) { out = count_of(session, info_at); });
  table.offer<name>([](const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) {
    out = hand_out_text(allocator, entry(session, info_at, index).name);
  });
  table.offer<type>([](const OrtSession& session, size_t index, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(declared_type(entry(session, info_at, index), type_at(session.engine.get(), index)));
  });
}

template <Slot slot, std::string OrtModelMetadata::* member>
void add_text(Table& table) {
  table.offer<slot>([](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = hand_out_text(allocator, metadata.*member);
  });
}

OrtModelMetadata copy_of(const KeelrtMetadata& raw) {
  OrtModelMetadata metadata{raw.producer_name, raw.graph_name,        raw.domain,
                            raw.description,   raw.graph_description, raw.version};
  for (const KeelrtProperty& each : std::span(raw.properties, raw.property_count)) {
    metadata.properties[each.key] = each.value;
  }
  return metadata;
}

}  // namespace

void add_metadata(Table& table) {
  add_list<keelrt_engine_input, keelrt_engine_input_type, Slot::SessionGetInputCount, Slot::SessionGetInputName,
           Slot::SessionGetInputTypeInfo>(table);
  add_list<keelrt_engine_inferred_output, keelrt_engine_output_type, Slot::SessionGetOutputCount,
           Slot::SessionGetOutputName, Slot::SessionGetOutputTypeInfo>(table);
  add_list<keelrt_engine_overridable_initializer, no_type, Slot::SessionGetOverridableInitializerCount,
           Slot::SessionGetOverridableInitializerName, Slot::SessionGetOverridableInitializerTypeInfo>(table);
  table.offer<Slot::SessionGetMemoryInfoForInputs, Slot::SessionGetMemoryInfoForOutputs>(
      [](const OrtSession& session, const OrtMemoryInfo** out, size_t count) {
        for (const OrtMemoryInfo*& memory : items(out, count)) memory = &session.memory;
      });

  using Metadata = OrtModelMetadata;
  table.offer<Slot::SessionGetModelMetadata>([](const OrtSession& session, Metadata*& out) {
    out = new Metadata(copy_of(*keelrt_engine_metadata(session.engine.get())));
  });
  table.offer_release<Slot::ReleaseModelMetadata, Metadata>();
  add_text<Slot::ModelMetadataGetProducerName, &Metadata::producer_name>(table);
  add_text<Slot::ModelMetadataGetGraphName, &Metadata::graph_name>(table);
  add_text<Slot::ModelMetadataGetDomain, &Metadata::domain>(table);
  add_text<Slot::ModelMetadataGetDescription, &Metadata::description>(table);
  add_text<Slot::ModelMetadataGetGraphDescription, &Metadata::graph_description>(table);
  table.offer<Slot::ModelMetadataGetVersion>([](const Metadata& metadata, int64_t& out) { out = metadata.version; });
  table.offer<Slot::ModelMetadataLookupCustomMetadataMap>(
      [](const Metadata& metadata, OrtAllocator& allocator, const std::string& key, char*& out) {
        out = metadata.properties.contains(key) ? hand_out_text(allocator, metadata.properties.at(key)) : nullptr;
      });
  table.offer<Slot::ModelMetadataGetCustomMetadataMapKeys>(
      [](const Metadata& metadata, OrtAllocator& allocator, char**& out, int64_t& count) {
        auto keys = hand_out_array<char*>(allocator, metadata.properties.size());
        count = 0;
        for (const auto& [key, value] : metadata.properties) keys[count++] = hand_out_text(allocator, key);
        out = keys.release();
      });
}

}  // namespace keel::compat
