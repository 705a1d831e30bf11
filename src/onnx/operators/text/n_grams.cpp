// TfIdfVectorizer. The pool is a trie, and each of its levels is one search among constants.
#include <algorithm>
#include <array>
#include <map>

#include "onnx/import/registry.h"
#include "onnx/operators/tensor/sort_and_search.h"
#include "onnx/operators/text/text_values.h"

namespace keel::onnx {
namespace {

// Each combination of a length and a skip is a few nodes of the graph.
constexpr int64_t kMostSearches = 256;

Tensor vector_of(const Integers& numbers) { return Tensor::of(DType::I64, {std::ssize(numbers)}, numbers); }

// Numbers things in the order in which they are first seen.
struct Numbering {
  int64_t number_of(int64_t key) {
    const auto [entry, is_new] = numbers.try_emplace(key, std::ssize(keys));
    if (is_new) keys.push_back(key);
    return entry->second;
  }

  Integers keys;
  std::map<int64_t, int64_t> numbers;
};

struct Trie {
  // The prefixes of one length. A key is the number of the shorter prefix times `radix`, plus that of the last word.
  struct Level {
    Numbering prefixes;
    std::map<int64_t, int64_t> columns;  // of the prefixes that are whole n-grams
  };

  Numbering words;
  int64_t radix = 0;
  std::vector<Level> levels;
};

Trie read_trie(NodeContext& node, const Integers& pool, const Integers& columns, int64_t longest) {
  Integers starts = node.required<Integers>("ngram_counts");
  const int64_t lengths = std::ssize(starts);
  starts.push_back(std::ssize(pool));
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    fail(ErrorCode::InvalidModel, "ngram_counts does not fit the pool");
  Trie trie{.radix = std::ssize(pool) + 1, .levels = std::vector<Trie::Level>(std::min(longest, lengths))};
  auto column = columns.begin();
  for (int64_t length = 1; length <= std::ssize(trie.levels); ++length) {
    for (int64_t start = starts[length - 1]; start + length <= starts[length]; start += length) {
      if (column == columns.end()) fail(ErrorCode::InvalidModel, "ngram_indexes is shorter than the pool");
      int64_t prefix = 0;
      for (int64_t i = 0; i < length; ++i)
        prefix = trie.levels[i].prefixes.number_of((prefix * trie.radix) + trie.words.number_of(pool[start + i]));
      trie.levels[length - 1].columns[prefix] = *column++;
    }
  }
  return trie;
}

// For each row and each n-gram in it, the column that counts it, or -1.
Values found_columns(const Trie& trie, Value rows, int64_t shortest, int64_t most_skipped) {
  Builder& builder = rows.builder();
  const Value words = position_among(vector_of(trie.words.keys), rows);
  Values found;
  for (int64_t step = 1; step <= most_skipped + 1; ++step) {
    Value prefixes = broadcast(builder.size(0), rows.shape());
    for (int64_t i = 0; i < std::ssize(trie.levels); ++i) {
      const Trie::Level& level = trie.levels[i];
      // Past the end lies a word that is not in the pool.
      const Value next = pad(words, 1, -i * step, rows.dim(1), builder.size(std::ssize(trie.words.keys)));
      prefixes = position_among(vector_of(level.prefixes.keys), prefixes * builder.size(trie.radix) + next);
      if (i + 1 < shortest || (i == 0 && step > 1)) continue;
      Integers columns(level.prefixes.keys.size() + 1, -1);
      for (const auto& [prefix, column] : level.columns) columns[prefix] = column;
      found.push_back(take(builder.constant(vector_of(columns)), 0, prefixes));
    }
  }
  return found;
}

Items count_n_grams(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.item(0).tensor();
  if (x.rank() > 2) fail(ErrorCode::InvalidModel, "its input needs 1 or 2 axes, not {}", x.rank());
  const Integers pool = node.item(0).form.is_text ? ids_of(node, node.required<Texts>("pool_strings")).integers()
                                                  : node.required<Integers>("pool_int64s");
  const auto columns = node.required<Integers>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= kDimLimit)
    fail(ErrorCode::InvalidModel, "ngram_indexes is empty, or holds an impossible position");
  const auto longest = node.required<int64_t>("max_gram_length");
  const auto most_skipped = node.required<int64_t>("max_skip_count");
  if (longest < 1 || most_skipped < 0) fail(ErrorCode::InvalidModel, "its lengths or its skip count are too small");
  if (most_skipped >= kMostSearches / longest)
    fail(ErrorCode::Unsupported, "max_gram_length times (max_skip_count + 1) may be at most {}", kMostSearches);

  const Value rows = x.rank() == 2 ? x : along_axis(x, 1, 2);
  const Dim width = std::ranges::max(columns) + 1;
  Values found = found_columns(read_trie(node, pool, columns, longest), rows, node.required<int64_t>("min_gram_length"),
                               most_skipped);
  if (found.empty()) found.push_back(broadcast(builder.size(-1), {rows.dim(0), 1}));
  const Value all = concat(found, 1);
  const Value cells =
      flat(where(less(all, 0.0), all, along_axis(builder.iota(rows.dim(0)), 0, 2) * builder.size(width) + all));
  const Value ones = broadcast(builder.scalar(DType::F32, 1), cells.shape());
  Value counts = reshape(scattered(rows.dim(0) * width, cells, ones, ReduceOp::Sum),
                         x.rank() == 2 ? Shape{rows.dim(0), width} : Shape{width});

  const std::string_view mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  const auto weights = node.find<std::vector<float>>("weights").value_or(std::vector<float>());
  if (mode == "IDF") counts = minimum(counts, 1.0);
  if (mode == "TF" || weights.empty()) return {counts};
  return {counts * builder.constant(Tensor::of(DType::F32, {std::ssize(weights)}, weights))};
}

}  // namespace

Operators n_gram_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"TfIdfVectorizer", count_n_grams},
  });
  return kRows;
}

}  // namespace keel::onnx
