#include "backends/cuda/loops/math_library.h"

#include <algorithm>
#include <vector>

#include "backends/cuda/device/images.h"
#include "base/error.h"

namespace keel::cuda {
namespace {

// A declaration or definition at the top level of the library.
struct Item {
  std::string_view name;
  std::string_view text;
};

// The item's first line ends with the name of a function, or has the name of a table before its size.
std::string_view name_in(std::string_view item) {
  std::string_view line = item.substr(0, item.find_first_of("\r\n"));
  if (!line.starts_with(".func")) line = line.substr(0, line.find_first_of("[=;"));
  line = line.substr(0, line.find_last_not_of("( ") + 1);
  return line.substr(line.find_last_of(' ') + 1);
}

// Items start in the first column. They lose their linkage, so that the assembler may inline and drop them.
std::vector<Item> split_library() {
  const std::string_view library = math_library_ptx();
  std::vector<Item> items;
  for (size_t start = library.find("\n."); start != std::string_view::npos;) {
    const size_t end = library.find("\n.", start + 1);
    std::string_view text = library.substr(start + 1, end - start);
    for (const std::string_view linkage : {".visible ", ".weak "}) {
      if (text.starts_with(linkage)) text.remove_prefix(linkage.size());
    }
    if (text.starts_with(".func") || text.starts_with(".global") || text.starts_with(".const")) {
      // A comment that announces the next function follows the closing brace or semicolon.
      items.push_back({.name = name_in(text), .text = text.substr(0, text.find_last_of("};") + 1)});
    }
    start = end;
  }
  return items;
}

const std::vector<Item>& library_items() {
  static const std::vector<Item> items = split_library();
  return items;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

}  // namespace

// The assembler leaves a function that has several callers out of line, where a thread's lanes cannot overlap.
std::string inline_math_function(std::string_view name) {
  constexpr std::ptrdiff_t kMostStatements = 64;
  const auto item = std::ranges::find(library_items(), name, &Item::name);
  ensure(item != library_items().end(), "the math library lacks a function");
  std::string block(item->text.substr(item->text.find('{')));
  if (std::ranges::count(block, ';') > kMostStatements || block.find("call") != std::string::npos) return {};
  replace_all(block, "ld.param", "mov");
  replace_all(block, "st.param", "mov");
  for (const int i : {0, 1}) replace_all(block, formatted("[{}_param_{}]", name, i), formatted("operand{}", i));
  for (const char* spelling : {"[func_retval0+0]", "[func_retval0]"}) replace_all(block, spelling, "result");
  replace_all(block, "ret;", "bra returned;");
  return block + "\nreturned:\n";
}

std::string math_functions_for(std::string_view kernels) {
  const std::vector<Item>& items = library_items();
  std::vector<bool> needed(items.size());
  for (std::vector<std::string_view> unread{kernels}; !unread.empty();) {
    const std::string_view user = unread.back();
    unread.pop_back();
    for (size_t i = 0; i < items.size(); ++i) {
      if (needed[i] || user.find(items[i].name) == std::string_view::npos) continue;
      needed[i] = true;
      unread.push_back(items[i].text);
    }
  }
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (needed[i]) text.append(items[i].text).append("\n");
  }
  return text;
}

}  // namespace keel::cuda
