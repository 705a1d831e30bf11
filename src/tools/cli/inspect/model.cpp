// The report on a model or an engine file.
#include "keelrt/inspect.h"
#include "keelrt/keelrt.hpp"
#include "tools/cli/inspect/reports.h"
#include "tools/common/text.h"
#include "tools/diagnose/wording.h"

namespace keelrt::tools::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

// An axis is a size, a name, or null.
Json values_json(std::span<const KeelrtDeclaredValue> values) {
  Json list = Json::array();
  for (const auto& [type, info] : values) {
    Json shape = info.rank < 0 ? Json() : Json::array();
    for (int32_t axis = 0; axis < info.rank; ++axis)
      shape.push_back(info.shape[axis] >= 0        ? Json(info.shape[axis])
                      : *info.dim_names[axis] != 0 ? Json(info.dim_names[axis])
                                                   : Json());
    const char* element = keelrt_dtype_name(info.dtype);
    const bool is_tensor = std::string_view(type).starts_with("tensor(") && element != nullptr;
    list.push_back({{"name", info.name}, {"type", is_tensor ? element : type}, {"shape", shape}});
  }
  return list;
}

Json engine_json(const KeelrtContents& contents) {
  Json engine = {{"format_version", contents.format_version},
                 {"precision", contents.precision},
                 {"level", contents.level},
                 {"workspace_limit", contents.workspace_limit < 0 ? Json() : Json(contents.workspace_limit)},
                 {"node_precisions", Json::array()},
                 {"shapes", Json::array()},
                 {"tuning", Json::array()}};
  for (const auto& [nodes, precision] : std::span(contents.node_precisions, contents.node_precision_count))
    engine["node_precisions"].push_back({{"nodes", nodes}, {"precision", precision}});
  for (const KeelrtShapeRange& range : std::span(contents.shapes, contents.shape_count)) {
    const auto sizes = [&](const int64_t* first) { return std::vector(first, first + range.rank); };
    engine["shapes"].push_back({{"profile", range.profile},
                                {"input", range.input},
                                {"min", sizes(range.min)},
                                {"opt", sizes(range.opt)},
                                {"max", sizes(range.max)}});
  }
  for (const KeelrtTuning& tuning : std::span(contents.tunings, contents.tuning_count)) {
    engine["tuning"].push_back({{"device", tuning.device_name},
                                {"kernels", tuning.kernels},
                                {"precision", tuning.precision},
                                {"release", tuning.release},
                                {"records", tuning.records},
                                {"improved", tuning.improved}});
  }
  return engine;
}

std::string cell(const Json& value) {
  if (value.is_string()) return value;
  if (!value.is_array()) return value.is_null() ? "?" : value.dump();
  std::vector<std::string> axes;
  for (const Json& axis : value) axes.push_back(cell(axis));
  return axes.empty() ? "scalar" : joined(axes, " x ");
}

// A column for each key.
std::string section(std::string_view title, const Json& list, const std::vector<std::string>& keys,
                    std::string_view sides) {
  Rows rows{keys};
  for (const Json& entry : list) {
    rows.emplace_back();
    for (const std::string& key : keys) rows.back().push_back(cell(entry[key]));
  }
  return formatted("\n{}\n{}", title, list.empty() ? "  none\n" : table_text(rows, sides));
}

// A decoder has the same few inputs for each of its layers.
std::string values_text(std::string_view title, const Json& values) {
  std::vector<diagnose::NamedText> lines;
  for (const Json& value : values) lines.push_back({value["name"], cell(value["type"]) + "\n" + cell(value["shape"])});
  Json rows = Json::array();
  for (const auto& [name, text] : diagnose::folded(lines)) {
    std::string_view shape = text;
    const std::string_view type = take_until(shape, "\n");
    rows.push_back({{"name", name}, {"type", type}, {"shape", shape}});
  }
  return section(title, rows, {"name", "type", "shape"}, "lll");
}

std::string metadata_text(const Json& metadata) {
  Rows rows;
  for (const auto& [key, value] : metadata.items())
    rows.push_back({diagnose::shortened(key, 24), diagnose::shortened(cell(value), 70)});
  return rows.empty() ? "" : "\nMetadata\n" + table_text(rows, "ll");
}

std::string operators_text(const Json& operators) {
  Rows rows;
  for (const Json& entry : operators)
    rows.push_back({entry["name"], cell(entry["nodes"]), entry["supported"] == true ? "" : "not supported"});
  return "\nOperators\n" + (rows.empty() ? "  none\n" : table_text(rows, "lrl"));
}

std::string engine_text(const Json& engine) {
  const Json& limit = engine["workspace_limit"];
  std::string text =
      formatted("\nBuilt in {} at level {}{}; format {}\n", cell(engine["precision"]), cell(engine["level"]),
                limit.is_null() ? "" : formatted(", with a workspace of at most {} bytes", cell(limit)),
                cell(engine["format_version"]));
  if (!engine["node_precisions"].empty())
    text += section("Precisions of nodes", engine["node_precisions"], {"nodes", "precision"}, "ll");
  return text + section("Shape profiles", engine["shapes"], {"profile", "input", "min", "opt", "max"}, "rllll") +
         section("Tuning", engine["tuning"], {"device", "kernels", "precision", "release", "records", "improved"},
                 "llllrr");
}

}  // namespace

Json describe_model(const std::string& path) {
  const KeelrtContents* contents = nullptr;
  KeelrtOwner* owner = nullptr;
  const KeelrtStatus status = keelrt_inspect(path.c_str(), &contents, &owner);
  if (status == KEELRT_NOT_ONNX)
    reject("{}. Nor is it a library, a program, a fatbin or a wheel", trimmed(keelrt_last_error(), "."));
  detail::check(status);
  const detail::Owner held(owner);

  std::vector<KeelrtOperatorCount> counts(contents->operators, contents->operators + contents->operator_count);
  std::ranges::stable_sort(counts, std::greater(), &KeelrtOperatorCount::nodes);
  Json operators = Json::array();
  int64_t nodes = 0;
  for (const KeelrtOperatorCount& count : counts) {
    operators.push_back({{"name", count.name}, {"nodes", count.nodes}, {"supported", count.is_supported != 0}});
    nodes += count.nodes;
  }
  Json report = {{"kind", contents->format_version == 0 ? "ONNX model" : "engine file"},
                 {"producer", contents->producer},
                 {"ir_version", contents->ir_version},
                 {"opset", contents->opset},
                 {"nodes", nodes},
                 {"weights", contents->weights},
                 {"data_files", contents->data_file_count},
                 {"data_file_bytes", contents->data_file_bytes},
                 {"metadata", Json::object()},
                 {"inputs", values_json({contents->inputs, contents->input_count})},
                 {"outputs", values_json({contents->outputs, contents->output_count})},
                 {"operators", operators}};
  for (const auto& [key, value] : std::span(contents->properties, contents->property_count))
    report["metadata"][key] = value;
  if (contents->format_version != 0) report["engine"] = engine_json(*contents);
  return report;
}

std::string model_text(const Json& report) {
  const std::string producer = report["producer"];
  return diagnose::paragraph(formatted("{} and {}; opset {}, IR version {}{}",
                                       diagnose::counted(report["nodes"], "node"),
                                       diagnose::counted(report["weights"], "weight"), cell(report["opset"]),
                                       cell(report["ir_version"]), producer.empty() ? "" : "; made by " + producer)) +
         values_text("Inputs", report["inputs"]) + values_text("Outputs", report["outputs"]) +
         operators_text(report["operators"]) + metadata_text(report["metadata"]) +
         (report.contains("engine") ? engine_text(report["engine"]) : "");
}

}  // namespace keelrt::tools::cli
