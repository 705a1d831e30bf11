#include "shape/dim.h"

#include <algorithm>
#include <compare>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/checked.h"

namespace keel {
namespace {

constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kGreatest = std::numeric_limits<int64_t>::max();
// Evaluation walks the expression as a tree, so its size is bounded to keep binding quick.
constexpr int64_t kMostLeaves = 1 << 16;
// Comparing, evaluating and destroying an expression all recurse, on threads whose stacks may be small.
constexpr int kDeepestAtom = 200;

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

bool is_unbounded(int64_t end) { return end == kLeast || end == kGreatest; }

int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (a == 0 || b == 0) return 0;
  if (!is_unbounded(a) && !is_unbounded(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? kLeast : kGreatest;
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({saturating_mul(a.low, b.low), saturating_mul(a.low, b.high),
                                        saturating_mul(a.high, b.low), saturating_mul(a.high, b.high)});
  return {low, high};
}

Range operator+(Range a, Range b) {
  Range sum;
  if (a.low == kLeast || b.low == kLeast || __builtin_add_overflow(a.low, b.low, &sum.low)) sum.low = kLeast;
  if (a.high == kGreatest || b.high == kGreatest || __builtin_add_overflow(a.high, b.high, &sum.high)) {
    sum.high = kGreatest;
  }
  return sum;
}

Range quotient_range(Range a, Range b) {
  if (b.low > 0) {
    return {a.low == kLeast ? kLeast : floor_quotient(a.low, a.low < 0 ? b.low : b.high),
            a.high == kGreatest ? kGreatest : floor_quotient(a.high, a.high < 0 ? b.high : b.low)};
  }
  return a.low >= 0 && b.low >= 0 ? Range{0, a.high} : Range{kLeast, kGreatest};
}

Range least_of(Range a, Range b) { return {std::min(a.low, b.low), std::min(a.high, b.high)}; }
Range greatest_of(Range a, Range b) { return {std::max(a.low, b.low), std::max(a.high, b.high)}; }

uint64_t mix(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL;
  return (mixed ^ (mixed >> 29)) + 1;
}

}  // namespace

// A factor that the polynomial treats as a variable.
struct DimAtom {
  enum class Kind : std::uint8_t { Symbol, FloorDiv, Min, Max };

  Kind kind = Kind::Symbol;
  Symbol symbol;
  Dim a;
  Dim b;
  Range range;
  uint64_t hash = 0;
  int64_t leaves = 1;
  int depth = 0;
  bool depends_on_data = false;
};

using Atom = std::shared_ptr<const DimAtom>;

// Terms are sorted, highest degree first, and each one's factors are sorted too.
struct DimTerm {
  int64_t coefficient = 1;
  std::vector<Atom> factors;
};

struct DimAlgebra {
  using Kind = DimAtom::Kind;

  static std::span<const DimTerm> terms(const Dim& dim) {
    return dim.terms_ ? *dim.terms_ : std::span<const DimTerm>();
  }

  static std::vector<DimTerm> terms_with_constant(const Dim& dim) {
    std::vector<DimTerm> all(terms(dim).begin(), terms(dim).end());
    if (dim.constant_ != 0) all.push_back({dim.constant_, {}});
    return all;
  }

  static std::strong_ordering order(const Atom& x, const Atom& y) {
    if (x == y) return std::strong_ordering::equal;
    const auto key = [](const Atom& atom) { return std::tuple(atom->kind, atom->symbol.id, atom->hash); };
    if (const auto by_key = key(x) <=> key(y); std::is_neq(by_key)) return by_key;
    if (const auto by_a = order(x->a, y->a); std::is_neq(by_a)) return by_a;
    return order(x->b, y->b);
  }

  // A monomial order: multiplying two terms by the same factor keeps it, which exact_div needs.
  static std::strong_ordering order(const DimTerm& x, const DimTerm& y) {
    if (x.factors.size() != y.factors.size()) return y.factors.size() <=> x.factors.size();
    return std::lexicographical_compare_three_way(x.factors.begin(), x.factors.end(), y.factors.begin(),
                                                  y.factors.end(),
                                                  [](const Atom& p, const Atom& q) { return order(p, q); });
  }

  static std::strong_ordering order(const Dim& x, const Dim& y) {
    if (x.constant_ != y.constant_ || x.terms_ == y.terms_) return x.constant_ <=> y.constant_;
    return std::lexicographical_compare_three_way(
        terms(x).begin(), terms(x).end(), terms(y).begin(), terms(y).end(), [](const DimTerm& p, const DimTerm& q) {
          return p.coefficient != q.coefficient ? p.coefficient <=> q.coefficient : order(p, q);
        });
  }

  static bool before(const Atom& x, const Atom& y) { return std::is_lt(order(x, y)); }

  static Dim sum_of(std::vector<DimTerm> parts) {
    std::ranges::sort(parts, [](const DimTerm& x, const DimTerm& y) { return std::is_lt(order(x, y)); });
    Dim sum;
    std::vector<DimTerm> merged;
    for (DimTerm& part : parts) {
      if (part.factors.empty()) {
        sum.constant_ = checked_add(sum.constant_, part.coefficient);
      } else if (!merged.empty() && std::is_eq(order(merged.back(), part))) {
        merged.back().coefficient = checked_add(merged.back().coefficient, part.coefficient);
      } else {
        merged.push_back(std::move(part));
      }
    }
    std::erase_if(merged, [](const DimTerm& term) { return term.coefficient == 0; });
    if (!merged.empty()) sum.terms_ = std::make_shared<const std::vector<DimTerm>>(std::move(merged));
    if (leaves(sum) > kMostLeaves) throw DimTooLarge();
    return sum;
  }

  static int64_t leaves(const Dim& dim) {
    int64_t count = 0;
    for (const DimTerm& term : terms(dim)) {
      for (const Atom& atom : term.factors) count += atom->leaves;
    }
    return count;
  }

  static int depth(const Dim& dim) {
    int deepest = 0;
    for (const DimTerm& term : terms(dim)) {
      for (const Atom& atom : term.factors) deepest = std::max(deepest, atom->depth);
    }
    return deepest;
  }

  template <class OfAtom>
  static Range range_of(const Dim& dim, const OfAtom& of_atom) {
    Range sum{dim.constant_, dim.constant_};
    for (const DimTerm& term : terms(dim)) {
      Range product{term.coefficient, term.coefficient};
      for (const Atom& atom : term.factors) product = product * of_atom(*atom);
      sum = sum + product;
    }
    return sum;
  }

  static Dim from_atom(DimAtom atom) {
    if (atom.range.low == atom.range.high && !is_unbounded(atom.range.low)) return atom.range.low;
    return sum_of({{1, {std::make_shared<const DimAtom>(std::move(atom))}}});
  }

  static Dim binary(Kind kind, Dim a, Dim b, Range range) {
    if (kind != Kind::FloorDiv && std::is_gt(order(a, b))) std::swap(a, b);
    DimAtom atom;
    atom.kind = kind;
    atom.range = range;
    atom.hash = mix(mix(static_cast<uint64_t>(kind), a.hash()), b.hash());
    atom.leaves = 1 + leaves(a) + leaves(b);
    atom.depth = 1 + std::max(depth(a), depth(b));
    if (atom.depth > kDeepestAtom) throw DimTooLarge();
    atom.depends_on_data = a.depends_on_data() || b.depends_on_data();
    atom.a = std::move(a);
    atom.b = std::move(b);
    return from_atom(std::move(atom));
  }

  // The atom of a Dim of the form atom + constant.
  static const DimAtom* lone_atom(const Dim& dim) {
    const auto all = terms(dim);
    return all.size() == 1 && all[0].coefficient == 1 && all[0].factors.size() == 1 ? all[0].factors[0].get() : nullptr;
  }

  // x, if the Dim is max(x, c) or min(x, c) for a constant c, once any constant added to it is moved inside.
  static std::optional<Dim> bounded_operand(const Dim& dim, Kind kind) {
    const DimAtom* atom = lone_atom(dim);
    if (atom == nullptr || atom->kind != kind || (!atom->a.is_constant() && !atom->b.is_constant()))
      return std::nullopt;
    return (atom->a.is_constant() ? atom->b : atom->a) + dim.constant_;
  }

  // Neither operand is known to be the greater. So a constant bound is tighter than one of its kind that the other
  // operand already has, and replaces it, which keeps the size after any number of slices as short as after one.
  static Dim extreme(Kind kind, const Dim& a, const Dim& b, Range range) {
    if (a.is_constant() || b.is_constant()) {
      if (const std::optional<Dim> inner = bounded_operand(a.is_constant() ? b : a, kind))
        return binary(kind, *inner, a.is_constant() ? a : b, range);
    }
    return binary(kind, a, b, range);
  }

  // min(a, b) + max(a + c, b + c) is a + b + c, as when the two parts of an axis are joined again.
  static std::optional<Dim> rejoined(const Dim& x, const Dim& y) {
    const DimAtom* lesser = lone_atom(x);
    const DimAtom* greater = lone_atom(y);
    if (lesser == nullptr || greater == nullptr) return std::nullopt;
    if (lesser->kind == Kind::Max) std::swap(lesser, greater);
    if (lesser->kind != Kind::Min || greater->kind != Kind::Max) return std::nullopt;
    for (const auto& [like_a, like_b] : {std::tie(greater->a, greater->b), std::tie(greater->b, greater->a)}) {
      if (const Dim sum = lesser->a + like_b; sum == lesser->b + like_a) return sum + x.constant_ + y.constant_;
    }
    return std::nullopt;
  }

  static int64_t evaluate(const DimAtom& atom, SymbolValues symbols) {
    if (atom.kind == Kind::Symbol) return symbols[atom.symbol.id];
    const int64_t a = atom.a.evaluate(symbols);
    const int64_t b = atom.b.evaluate(symbols);
    if (atom.kind == Kind::FloorDiv) return floor_quotient(a, b);
    return atom.kind == Kind::Min ? std::min(a, b) : std::max(a, b);
  }

  // Multiples of the divisor are moved out of the division, so that equal sizes reach the same form.
  static Dim divide_by_constant(const Dim& a, int64_t divisor) {
    std::vector<DimTerm> whole{{floor_quotient(a.constant_, divisor), {}}};
    std::vector<DimTerm> rest;
    int64_t common = divisor;
    for (const DimTerm& term : terms(a)) {
      if (term.coefficient % divisor == 0) {
        whole.push_back({term.coefficient / divisor, term.factors});
      } else {
        rest.push_back(term);
        common = std::gcd(common, term.coefficient % divisor);
      }
    }
    if (rest.empty()) return sum_of(std::move(whole));
    for (DimTerm& term : rest) term.coefficient /= common;
    const int64_t remainder = a.constant_ % divisor;
    const Dim numerator = sum_of(std::move(rest)) + ((remainder < 0 ? remainder + divisor : remainder) / common);
    const Dim reduced = divisor / common;
    const DimAtom* inner = lone_atom(numerator);
    if (inner != nullptr && inner->kind == Kind::FloorDiv && inner->b.is_constant() && inner->b.value() > 0) {
      return sum_of(std::move(whole)) + floor_div(inner->a + inner->b * numerator.constant_, inner->b * reduced);
    }
    return sum_of(std::move(whole)) +
           binary(Kind::FloorDiv, numerator, reduced, quotient_range(numerator.range(), reduced.range()));
  }

  // Of the Dim where each symbol is that far above its least value, or at its greatest. Ranges cannot overflow.
  static Range range_at(const Dim& dim, int64_t rise) {
    return range_of(dim, [=](const DimAtom& atom) -> Range {
      if (atom.kind == Kind::Symbol) {
        const int64_t value = std::min((atom.range + Range{rise, rise}).low, atom.range.high);
        return {value, value};
      }
      const Range a = range_at(atom.a, rise);
      const Range b = range_at(atom.b, rise);
      if (atom.kind == Kind::FloorDiv) return quotient_range(a, b);
      return atom.kind == Kind::Min ? least_of(a, b) : greatest_of(a, b);
    });
  }

  // The search for a proof takes the cube of the number of terms, as in the total of a detector's boxes over its
  // classes. Most claims are false, and trying small and large sizes shows that at once.
  static bool has_counterexample(const Dim& dim) {
    constexpr size_t kFewTerms = 4;
    constexpr int64_t kLargeSize = 1 << 16;
    return terms(dim).size() > kFewTerms && (range_at(dim, 0).high < 0 || range_at(dim, kLargeSize).high < 0);
  }

  // The terms that are one min, max or division. Of many, only the largest, which are those that hold the others.
  static std::vector<const DimTerm*> terms_to_bound(const Dim& dim) {
    constexpr size_t kManyTerms = 12;
    constexpr size_t kTriedOfMany = 3;
    std::vector<const DimTerm*> found;
    for (const DimTerm& term : terms(dim)) {
      if (term.factors.size() == 1 && term.factors[0]->kind != Kind::Symbol) found.push_back(&term);
    }
    if (found.size() <= kManyTerms) return found;
    std::ranges::stable_sort(found, std::greater(), [](const DimTerm* term) { return term->factors[0]->leaves; });
    found.resize(kTriedOfMany);
    return found;
  }

  // Bounds one min, max or division at a time by its operands, which ranges alone cannot relate to the other terms.
  static bool provably_non_negative(const Dim& dim, int depth) {
    if (dim.range().low >= 0) return true;
    if (depth == 0 || has_counterexample(dim)) return false;
    for (const DimTerm* const candidate : terms_to_bound(dim)) {
      const DimTerm& term = *candidate;
      const DimAtom& atom = *term.factors[0];
      const Dim rest = dim - sum_of({term});
      const auto holds_with = [&](const Dim& bound) {
        return provably_non_negative(rest + bound * term.coefficient, depth - 1);
      };
      if (atom.kind == Kind::FloorDiv) {
        if (term.coefficient < 0 && atom.a.range().low >= 0 && atom.b.range().low >= 0 && holds_with(atom.a))
          return true;
      } else if ((atom.kind == Kind::Max) == (term.coefficient > 0) ? holds_with(atom.a) || holds_with(atom.b)
                                                                    : holds_with(atom.a) && holds_with(atom.b)) {
        return true;
      }
    }
    return false;
  }

  static std::string text(const DimAtom& atom) {
    if (atom.kind == Kind::Symbol) return atom.symbol.name;
    const char* name = atom.kind == Kind::Min ? "min" : "max";
    return formatted("{}({},{})", atom.kind == Kind::FloorDiv ? "div" : name, atom.a, atom.b);
  }
};

Dim::Dim(Symbol symbol) {
  DimAtom atom;
  atom.range = symbol.range;
  atom.hash = mix(0x51, symbol.id);
  atom.depends_on_data = !symbol.from_input_shape;
  atom.symbol = std::move(symbol);
  *this = DimAlgebra::from_atom(std::move(atom));
}

int64_t Dim::value() const {
  ensure(is_constant(), "a symbolic size was used as a constant");
  return constant_;
}

const Symbol* Dim::symbol() const {
  const DimAtom* atom = DimAlgebra::lone_atom(*this);
  return atom != nullptr && constant_ == 0 && atom->kind == DimAtom::Kind::Symbol ? &atom->symbol : nullptr;
}

Range Dim::range() const {
  return DimAlgebra::range_of(*this, [](const DimAtom& atom) { return atom.range; });
}

bool Dim::divisible_by(int64_t divisor) const {
  return constant_ % divisor == 0 && std::ranges::all_of(DimAlgebra::terms(*this), [&](const DimTerm& term) {
           return term.coefficient % divisor == 0;
         });
}

bool Dim::depends_on_data() const {
  return std::ranges::any_of(DimAlgebra::terms(*this), [](const DimTerm& term) {
    return std::ranges::any_of(term.factors, [](const Atom& atom) { return atom->depends_on_data; });
  });
}

void Dim::collect_symbols(std::set<SymbolId>& symbols) const {
  for (const DimTerm& term : DimAlgebra::terms(*this)) {
    for (const Atom& atom : term.factors) {
      if (atom->kind == DimAtom::Kind::Symbol) symbols.insert(atom->symbol.id);
      atom->a.collect_symbols(symbols);
      atom->b.collect_symbols(symbols);
    }
  }
}

int64_t Dim::evaluate(SymbolValues symbols) const {
  int64_t sum = constant_;
  for (const DimTerm& term : DimAlgebra::terms(*this)) {
    int64_t product = term.coefficient;
    for (const Atom& atom : term.factors) product = checked_mul(product, DimAlgebra::evaluate(*atom, symbols));
    sum = checked_add(sum, product);
  }
  return sum;
}

uint64_t Dim::hash() const {
  uint64_t seed = mix(0, constant_);
  for (const DimTerm& term : DimAlgebra::terms(*this)) {
    seed = mix(seed, term.coefficient);
    for (const Atom& atom : term.factors) seed = mix(seed, atom->hash);
  }
  return seed;
}

bool operator==(const Dim& a, const Dim& b) { return std::is_eq(DimAlgebra::order(a, b)); }

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  if (std::optional<Dim> whole = DimAlgebra::rejoined(a, b)) return std::move(*whole);
  std::vector<DimTerm> parts = DimAlgebra::terms_with_constant(a);
  for (DimTerm& term : DimAlgebra::terms_with_constant(b)) parts.push_back(std::move(term));
  return DimAlgebra::sum_of(std::move(parts));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<DimTerm> parts;
  const std::vector<DimTerm> right = DimAlgebra::terms_with_constant(b);
  for (const DimTerm& x : DimAlgebra::terms_with_constant(a)) {
    for (const DimTerm& y : right) {
      DimTerm& product = parts.emplace_back(checked_mul(x.coefficient, y.coefficient));
      std::ranges::merge(x.factors, y.factors, std::back_inserter(product.factors), DimAlgebra::before);
    }
  }
  return DimAlgebra::sum_of(std::move(parts));
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == -1) return -a;
  const DimTerm lead = DimAlgebra::terms_with_constant(b).front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const DimTerm top = DimAlgebra::terms_with_constant(rest).front();
    if ((lead.coefficient != -1 && top.coefficient % lead.coefficient != 0) ||
        !std::ranges::includes(top.factors, lead.factors, DimAlgebra::before)) {
      return std::nullopt;
    }
    DimTerm part{floor_quotient(top.coefficient, lead.coefficient), {}};
    std::ranges::set_difference(top.factors, lead.factors, std::back_inserter(part.factors), DimAlgebra::before);
    const Dim step = DimAlgebra::sum_of({part});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.value(), b.value());
  if (b.is_constant() && b.value() > 0) return DimAlgebra::divide_by_constant(a, b.value());
  if (const auto quotient = exact_div(a, b); quotient && b.range().low > 0) return *quotient;
  return DimAlgebra::binary(DimAtom::Kind::FloorDiv, a, b, quotient_range(a.range(), b.range()));
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }

bool provably_at_most(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  const Range x = a.range();
  const Range y = b.range();
  if (x.high <= y.low) return true;
  return x.low <= y.high && DimAlgebra::provably_non_negative(b - a, 2);
}

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  return DimAlgebra::extreme(DimAtom::Kind::Min, a, b, least_of(a.range(), b.range()));
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  return DimAlgebra::extreme(DimAtom::Kind::Max, a, b, greatest_of(a.range(), b.range()));
}

Dim clamp(const Dim& x, const Dim& low, const Dim& high) { return min(max(x, low), high); }

Dim is_less(const Dim& a, const Dim& b) {
  if (provably_at_most(b, a)) return 0;
  return a.range().high < b.range().low ? 1 : clamp(b - a, 0, 1);
}

Dim is_at_most(const Dim& a, const Dim& b) { return 1 - is_less(b, a); }

Dim is_equal(const Dim& a, const Dim& b) { return 1 - is_less(a, b) - is_less(b, a); }

Dim select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_constant()) return condition.value() != 0 ? if_true : if_false;
  // The product hides the range of the two choices; the clamp restores it.
  const Dim chosen = if_false + condition * (if_true - if_false);
  return if_true.range().low >= 0 && if_false.range().low >= 0 ? max(chosen, 0) : chosen;
}

std::string to_string(const Dim& dim) {
  std::string text;
  for (const DimTerm& term : DimAlgebra::terms_with_constant(dim)) {
    std::vector<std::string> factors;
    if (term.coefficient != 1 || term.factors.empty()) factors.push_back(std::to_string(term.coefficient));
    for (const Atom& atom : term.factors) factors.push_back(DimAlgebra::text(*atom));
    text += (text.empty() || term.coefficient < 0 ? "" : "+") + joined(factors, "*");
  }
  return text.empty() ? "0" : text;
}

}  // namespace keel
