#include "onnx/format/other_formats.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/file_magic.h"
#include "base/scan.h"
#include "base/text.h"
#include "base/unicode.h"

namespace keel::onnx {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr auto kTensorRt = "a TensorRT plan, which only TensorRT can run. Use the ONNX file that it was built from"sv;
constexpr auto kPickle = "a Python pickle, such as a PyTorch checkpoint. Export the model with torch.onnx.export"sv;

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "PK\x03\x04",
     "a zip archive, such as a PyTorch checkpoint. Export the model with torch.onnx.export, or unpack it"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {0, "ftrt", kTensorRt},
    {0, "ptrt", kTensorRt},
    {0, "\x1f\x8b", "a gzip archive. Unpack it first"},
    {0, kTimingCacheMagic, "a timing cache of KeelRT. Give the model or the engine file instead"},
    {0, "GGUF", "a GGUF file. Use an ONNX export of the model"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model. Convert it to ONNX"},
    {0, "\x93NUMPY", "a NumPy array"},
    {4, "TFL3", "a TensorFlow Lite model. Convert it to ONNX"},
    {4, "ORTM", "a model in ONNX Runtime's own .ort format. Use the ONNX file that it was made from"},
    {5, "\0\0\0{"sv, "a safetensors file, which holds only weights. Use an ONNX export of the model"},
});

constexpr auto kWhiteSpace = " \t\n\v\f\r"sv;

bool is_binary_byte(unsigned char byte) {
  return byte < ' ' && kWhiteSpace.find(static_cast<char>(byte)) == std::string_view::npos;
}

}  // namespace

std::optional<std::string_view> describe_other_format(std::string_view bytes) {
  for (const Signature& signature : kSignatures) {
    if (bytes.substr(std::min(signature.offset, bytes.size())).starts_with(signature.magic))
      return signature.description;
  }
  const std::string text = lower_case(trimmed(decode_text(bytes.substr(0, 512)), kWhiteSpace));
  if (text.empty() || std::ranges::any_of(text, is_binary_byte)) return std::nullopt;
  if (text.starts_with("version https://git-lfs"))
    return "a Git LFS pointer. Run `git lfs pull` to fetch the real file";
  if (text.starts_with("<!doctype") || text.starts_with("<?xml") || text.find("<html") != std::string::npos ||
      text.find("<head") != std::string::npos) {
    return "an HTML or XML page, probably saved by a download that failed. Download the raw file again";
  }
  return text.starts_with('{') ? "a JSON file" : "a text file";
}

}  // namespace keel::onnx
