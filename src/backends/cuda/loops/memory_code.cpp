#include "backends/cuda/loops/memory_code.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "backends/cuda/loops/scalar_code.h"

namespace keel::cuda {
namespace {

// Consecutive elements that one instruction moves. They are held as 32-bit words.
struct Run {
  Value offset;
  std::vector<size_t> accesses;  // one for each element
};

class RunFinder {
 public:
  RunFinder(DType dtype, const std::vector<Access>& accesses) : longest_(kVectorBytes / size_of(dtype)) {
    for (size_t i = 0; i < accesses.size(); ++i) {
      positions_.try_emplace({accesses[i].offset.base, accesses[i].guard, accesses[i].offset.constant}, i);
    }
  }

  // The longest aligned run that holds the access and only elements that are accessed under the same guard.
  [[nodiscard]] Run around(const Access& access) const {
    for (int64_t length = std::min(longest_, access.offset.alignment);; length /= 2) {
      Run run{.offset = access.offset};
      run.offset.constant &= -length;
      for (int64_t i = 0; i < length; ++i) {
        const auto found = positions_.find({access.offset.base, access.guard, run.offset.constant + i});
        if (found != positions_.end()) run.accesses.push_back(found->second);
      }
      if (std::ssize(run.accesses) == length) return run;
    }
  }

 private:
  int64_t longest_;
  std::map<std::tuple<Operand, Operand, int64_t>, size_t> positions_;
};

Operand address_of(PtxWriter& ptx, DType dtype, const Operand& pointer, Value offset) {
  // The constant's low part becomes a displacement. It is never negative, so the rest cannot overflow 32 bits.
  const int64_t displacement = offset.constant & 0xffff;
  offset.constant -= displacement;
  const Operand start = ptx.compute(Width::B64, "mad.wide.s32",
                                    {in_register(ptx, DType::I32, offset), formatted("{}", size_of(dtype)), pointer});
  return formatted("[{}+{}]", start, displacement * size_of(dtype));
}

std::string transfer_suffix(int64_t bytes) {
  return bytes <= 4 ? formatted("u{}", 8 * bytes) : formatted("v{}.u32", bytes / 4);
}

Operand as_list(const Operands& words) { return words.size() == 1 ? words[0] : "{" + joined(words, ", ") + "}"; }

Operands split(PtxWriter& ptx, Width half, const Operand& whole) {
  return ptx.once("split " + whole, [&] {
    Operands halves{ptx.fresh(half), ptx.fresh(half)};
    ptx.line("mov.b{} {}, {}", half == Width::B16 ? 32 : 64, as_list(halves), whole);
    return halves;
  });
}

Operand unpack(PtxWriter& ptx, DType dtype, const Operands& words, int64_t element) {
  const int64_t bits = 8 * size_of(dtype);
  const auto index = static_cast<size_t>(element * bits / 32);
  const int64_t first_bit = element * bits % 32;
  const Operand& word = words[index];
  if (bits == 64) return ptx.compute(Width::B64, "mov.b64", {as_list({word, words[index + 1]})});
  if (dtype == DType::U32) return ptx.compute(Width::B64, "cvt.u64.u32", {word});
  if (bits == 32) return word;
  if (dtype == DType::F16)
    return ptx.compute(Width::B32, "cvt.f32.f16", {split(ptx, Width::B16, word)[first_bit / 16]});
  if (dtype == DType::BF16) {
    return first_bit == 0 ? ptx.compute(Width::B32, "shl.b32", {word, "16"})
                          : ptx.compute(Width::B32, "and.b32", {word, "0xffff0000"});
  }
  const Operand field = ptx.compute(is_unsigned(dtype) ? DType::U32 : DType::I32, "bfe",
                                    {word, formatted("{}", first_bit), formatted("{}", bits)});
  return write_convert(ptx, register_type(dtype), DType::I32, field);
}

// In the upper half of the result.
Operand round_to_bfloat16(PtxWriter& ptx, const Operand& value) {
  const Operand odd = ptx.compute(DType::U32, "bfe", {value, "16", "1"});
  const Operand rounded = ptx.compute(DType::U32, "add", {ptx.compute(DType::U32, "add", {value, "0x7fff"}), odd});
  const Operand is_nan = ptx.compute(Width::Predicate, "setp.nan.f32", {value, value});
  return write_select(ptx, DType::I32, is_nan, "0x7fc00000", rounded);
}

Operand pack_halves(PtxWriter& ptx, DType dtype, const Operand& low, const Operand& high) {
  if (ptx.architecture() >= 80) {
    return ptx.compute(Width::B32, dtype == DType::F16 ? "cvt.rn.f16x2.f32" : "cvt.rn.bf16x2.f32", {high, low});
  }
  if (dtype == DType::BF16) {
    return ptx.compute(Width::B32, "prmt.b32", {round_to_bfloat16(ptx, low), round_to_bfloat16(ptx, high), "0x7632"});
  }
  const auto rounded = [&](const Operand& value) { return ptx.compute(Width::B16, "cvt.rn.f16.f32", {value}); };
  return ptx.compute(Width::B32, "mov.b32", {as_list({rounded(low), rounded(high)})});
}

// Up to 32 bits of elements. The bits beyond them are arbitrary.
Operand pack_word(PtxWriter& ptx, DType dtype, std::span<const Operand> values) {
  if (is_half(dtype)) return pack_halves(ptx, dtype, values.front(), values.back());
  if (dtype == DType::U32) return ptx.compute(Width::B32, "cvt.u32.u64", {values[0]});
  if (dtype == DType::F32) return values[0];
  const int64_t bits = 8 * size_of(dtype);
  Operand word;
  for (size_t i = 0; i < values.size(); ++i) {
    const Operand field = write_convert(ptx, DType::I32, register_type(dtype), values[i]);
    word = i == 0 ? field
                  : ptx.compute(Width::B32, "bfi.b32", {field, word, formatted("{}", i * bits), formatted("{}", bits)});
  }
  return word;
}

Operands pack(PtxWriter& ptx, DType dtype, std::span<const Operand> values) {
  Operands words;
  if (size_of(dtype) == 8) {
    for (const Operand& value : values) std::ranges::copy(split(ptx, Width::B32, value), std::back_inserter(words));
    return words;
  }
  const size_t per_word = std::min<size_t>(4 / size_of(dtype), values.size());
  for (size_t i = 0; i < values.size(); i += per_word)
    words.push_back(pack_word(ptx, dtype, values.subspan(i, per_word)));
  return words;
}

Operands load_words(PtxWriter& ptx, const Operand& address, int64_t bytes, const Operand& guard) {
  const std::string opcode =
      formatted("{}ld.global.{}", guard.empty() ? "" : "@" + guard + " ", transfer_suffix(bytes));
  return ptx.once(opcode + address, [&] {
    Operands words;
    for (int64_t i = 0; i < bytes; i += 4) {
      words.push_back(ptx.fresh(Width::B32));
      if (!guard.empty()) ptx.line("mov.b32 {}, 0", words.back());
    }
    ptx.line("{} {}, {}", opcode, as_list(words), address);
    return words;
  });
}

}  // namespace

Operands write_loads(PtxWriter& ptx, DType dtype, const Operand& pointer, const std::vector<Access>& accesses) {
  const RunFinder finder(dtype, accesses);
  // Every load is issued before any is used, so that they are in flight together.
  std::vector<std::pair<Operands, int64_t>> sources;
  for (const Access& access : accesses) {
    const Run run = finder.around(access);
    const Operand address = address_of(ptx, dtype, pointer, run.offset);
    sources.emplace_back(load_words(ptx, address, std::ssize(run.accesses) * size_of(dtype), access.guard),
                         access.offset.constant - run.offset.constant);
  }
  Operands values;
  for (const auto& [words, element] : sources) values.push_back(unpack(ptx, dtype, words, element));
  return values;
}

void write_stores(PtxWriter& ptx, DType dtype, const Operand& pointer, const std::vector<Access>& accesses,
                  const Operands& values) {
  const RunFinder finder(dtype, accesses);
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Run run = finder.around(accesses[i]);
    if (run.accesses.front() != i) continue;
    Operands elements;
    for (const size_t access : run.accesses) elements.push_back(values[access]);
    const Operand words = as_list(pack(ptx, dtype, elements));
    ptx.line("st.global.{} {}, {}", transfer_suffix(std::ssize(elements) * size_of(dtype)),
             address_of(ptx, dtype, pointer, run.offset), words);
  }
}

Operand write_round_trip(PtxWriter& ptx, DType dtype, const Operand& value) {
  return dtype == register_type(dtype) ? value : unpack(ptx, dtype, pack(ptx, dtype, {&value, 1}), 0);
}

}  // namespace keel::cuda
