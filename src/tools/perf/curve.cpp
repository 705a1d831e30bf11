#include "tools/perf/curve.h"

#include <array>
#include <cmath>

#include "base/scan.h"
#include "tools/kserve/refusal.h"
#include "tools/perf/arguments.h"

namespace keelrt::perf {
namespace {

// No name or number holds a separator, except that a spreadsheet may write one within a quoted number.
std::vector<std::string> cells_of(std::string_view line, char separator) {
  std::vector<std::string> cells(1);
  bool is_quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (letter == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += letter;
    }
  }
  for (std::string& cell : cells) cell = keel::lower_case(tools::trimmed(cell));
  return cells;
}

// As in "4.000", which a spreadsheet with a decimal comma writes for 4000.
void refuse_thousands_point(std::string_view cell) {
  if (cell.size() > 4 && cell.size() <= 7 && cell[cell.size() - 4] == '.')
    reject("the point in \"{}\" may mark thousands; save the file without such marks", cell);
}

double number_in(std::string cell, char separator) {
  // Spreadsheets separate with semicolons where the comma is the decimal mark.
  if (separator == ';') {
    refuse_thousands_point(cell);
    std::ranges::replace(cell, ',', '.');
  }
  const double value = keel::parse_as<double>(cell).value_or(-1);
  if (!(value >= 0 && value < 1e15)) reject("\"{}\" is not a plain number", cell);
  return value;
}

}  // namespace

Curve::Curve(std::string label, std::string_view csv, int percentile) : name(std::move(label)) {
  char separator = 0;
  std::array<size_t, 3> columns{};
  size_t width = 0;
  for (int number = 0; const std::string_view line : server::lines_of(csv)) {
    ++number;
    if (separator == 0) {
      if (keel::lower_case(line).find("inferences/second") == std::string::npos) continue;
      separator = line[std::min(line.find_first_of(",;\t|"), line.size() - 1)];
      const std::vector<std::string> names = cells_of(line, separator);
      const auto column = [&](const std::string& wanted) -> size_t {
        if (std::ranges::count(names, wanted) == 0) reject("line {} has no column \"{}\"", number, wanted);
        return std::ranges::find(names, wanted) - names.begin();
      };
      is_rate = std::ranges::count(names, "request rate") != 0;
      columns = {column(is_rate ? "request rate" : "concurrency"), column("inferences/second"),
                 column(formatted("p{} latency", percentile))};
      width = names.size();
      continue;
    }
    std::vector<std::string> cells = cells_of(line, separator);
    if (std::ranges::all_of(cells, &std::string::empty)) continue;
    while (cells.size() > width && cells.back().empty()) cells.pop_back();
    if (cells.size() > width || cells.size() <= std::ranges::max(columns))
      reject("line {} has {} cells, but the header has {}", number, cells.size(), width);
    concerning(formatted("line {}", number), [&] {
      const auto at = [&](size_t index) { return number_in(cells[columns[index]], separator); };
      refuse_thousands_point(cells[columns[2]]);
      if (at(2) != std::floor(at(2))) reject("\"{}\" is not a whole number of microseconds", cells[columns[2]]);
      points.push_back({at(0), at(1), at(2) / 1e3});
    });
  }
  if (points.empty()) reject("it has no rows under a header with \"Inferences/Second\"; save a run with -f");
  std::ranges::stable_sort(points, {}, &Point::level);
}

}  // namespace keelrt::perf
