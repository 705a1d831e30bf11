#include "archive/engine_file.h"

#include <algorithm>
#include <array>

#include "archive/record_sets.h"
#include "base/checked.h"
#include "base/file_magic.h"
#include "onnx/format/wire.h"
#include "shape/dim.h"

namespace keel::archive {
namespace {

using onnx::WireReader;

constexpr Format kFormat{kEngineFileMagic, "engine file", 1};
constexpr size_t kWordBytes = 8;
constexpr int64_t kAlignment = 64;
constexpr std::array<char, kAlignment> kZeros{};
constexpr size_t kMostAxes = 12;
constexpr int kMostProfiles = 1 << 16;

// The parts start after the manifest, at a multiple of the alignment within the file.
size_t parts_start(size_t manifest_bytes) {
  return round_up(static_cast<int64_t>(kHeaderBytes + kWordBytes + manifest_bytes), kAlignment) - kHeaderBytes;
}

Precision read_precision(std::string_view name) {
  if (const std::optional<Precision> precision = precision_named(name)) return *precision;
  fail(ErrorCode::NotOnnx, "it names an unknown precision");
}

NodePrecision read_node_precision(std::string_view message) {
  NodePrecision entry;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) entry.nodes = wire.bytes();
    if (wire.field() == 2) entry.precision = read_precision(wire.bytes());
  }
  return entry;
}

tuning::ShapeRange read_range(std::string_view message) {
  tuning::ShapeRange range;
  for (WireReader wire(message); wire.next();) {
    switch (wire.field()) {
      case 1: range.input = wire.bytes(); break;
      case 2: range.profile = static_cast<int>(at_most(wire.integer(), kMostProfiles)); break;
      case 3: wire.append_to(range.min); break;
      case 4: wire.append_to(range.opt); break;
      case 5: wire.append_to(range.max); break;
      default: break;
    }
  }
  const size_t rank = range.opt.size();
  if (range.min.size() != rank || range.max.size() != rank || rank > kMostAxes)
    fail(ErrorCode::NotOnnx, "the shapes of a profile have different ranks, or too many axes");
  for (size_t axis = 0; axis < rank; ++axis)
    at_most(range.min[axis], at_most(range.opt[axis], at_most(range.max[axis], kDimLimit)));
  return range;
}

std::pair<std::string_view, SharedBytes> read_part(std::string_view message, SharedBytes parts) {
  std::string_view name;
  int64_t offset = 0;
  int64_t size = 0;
  for (WireReader wire(message); wire.next();) {
    if (wire.field() == 1) name = wire.bytes();
    if (wire.field() == 2) offset = wire.integer();
    if (wire.field() == 3) size = wire.integer();
  }
  parts.bytes.remove_prefix(at_most(offset, std::ssize(parts.bytes)));
  parts.bytes = parts.bytes.substr(0, at_most(size, std::ssize(parts.bytes)));
  return {name, std::move(parts)};
}

EngineFile read_manifest(std::string_view manifest, const SharedBytes& parts) {
  EngineFile file;
  Recipe& recipe = file.recipe;
  for (WireReader wire(manifest); wire.next();) {
    switch (wire.field()) {
      case 1: file.model = read_part(wire.bytes(), parts).second; break;
      case 2: file.data_files.insert(read_part(wire.bytes(), parts)); break;
      case 3: recipe.precision = read_precision(wire.bytes()); break;
      case 4: recipe.node_precisions.push_back(read_node_precision(wire.bytes())); break;
      case 5: recipe.level = static_cast<int>(at_most(wire.integer(), tuning::kHighestLevel)); break;
      case 6: recipe.workspace_limit = at_most(wire.integer(), tuning::kNoLimit); break;
      case 7: recipe.shapes.push_back(read_range(wire.bytes())); break;
      case 8: read_record_set(wire.bytes(), recipe.record_sets); break;
      case 9: recipe.operators.emplace_back(wire.bytes()); break;
      default: break;
    }
  }
  if (file.model.bytes.empty()) fail(ErrorCode::NotOnnx, "it holds no model");
  return file;
}

void write_recipe(WireWriter& wire, const Recipe& recipe) {
  wire.bytes(3, to_string(recipe.precision));
  for (const auto& [nodes, precision] : recipe.node_precisions)
    wire.message(4, WireWriter().bytes(1, nodes).bytes(2, to_string(precision)));
  wire.integer(5, recipe.level).integer(6, recipe.workspace_limit);
  for (const tuning::ShapeRange& range : recipe.shapes) {
    WireWriter entry;
    entry.bytes(1, range.input).integer(2, range.profile);
    wire.message(7, entry.integers(3, range.min).integers(4, range.opt).integers(5, range.max));
  }
  write_record_sets(wire, 8, recipe.record_sets);
  for (const std::string& name : recipe.operators) wire.bytes(9, name);
}

}  // namespace

bool is_engine_file(std::string_view bytes) { return bytes.starts_with(kFormat.magic); }

EngineFile read_engine_file(SharedBytes bytes) {
  const Unsealed unsealed = unseal(kFormat, std::move(bytes));
  EngineFile file = read_engine_body(unsealed.body);
  file.version = static_cast<int>(unsealed.version);
  return file;
}

EngineFile read_engine_body(const SharedBytes& body) {
  const std::string_view bytes = body.bytes;
  if (bytes.size() < kWordBytes || word_at(bytes, 0) > bytes.size() || parts_start(word_at(bytes, 0)) > bytes.size())
    fail_damaged(kFormat, "it ends inside its manifest");
  const size_t size = word_at(bytes, 0);
  try {
    return read_manifest(bytes.substr(kWordBytes, size), {bytes.substr(parts_start(size)), body.owner, body.file});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::NotOnnx) throw;
    fail_damaged(kFormat, error.what());
  }
}

void write_engine_file(std::ostream& out, const EngineFile& file) {
  WireWriter manifest;
  std::vector<SharedBytes> body(1);
  int64_t offset = 0;
  const auto add = [&](uint64_t field, std::string_view name, const SharedBytes& part) {
    body.push_back({{kZeros.data(), static_cast<size_t>(round_up(offset, kAlignment) - offset)}});
    body.push_back(part);
    offset = round_up(offset, kAlignment);
    manifest.message(field, WireWriter().bytes(1, name).integer(2, offset).integer(3, std::ssize(part.bytes)));
    offset += std::ssize(part.bytes);
  };
  add(1, "", file.model);
  for (const auto& [location, data] : file.data_files) add(2, location, data);
  write_recipe(manifest, file.recipe);
  std::string opening = word_bytes(manifest.text().size()) + manifest.text();
  opening.resize(parts_start(manifest.text().size()));
  body.front() = {opening};
  write_sealed(out, kFormat, body);
}

}  // namespace keel::archive
