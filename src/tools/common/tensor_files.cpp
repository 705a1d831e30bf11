#include "tools/common/tensor_files.h"

#include "tools/common/files.h"
#include "tools/common/npy.h"
#include "tools/common/text.h"
#include "tools/common/values.h"
#include "tools/common/zip.h"

namespace keelrt::tools {
namespace {

constexpr std::string_view kNpySuffix = ".npy";

std::vector<HostTensor> read_npz(std::string_view file) {
  std::vector<HostTensor> tensors;
  for (const ZipMember& member : read_zip(file)) {
    if (member.name.ends_with('/') || member.name.starts_with("__MACOSX/")) continue;
    if (member.name.ends_with("data.pkl")) reject("it is a PyTorch file; save the tensor with numpy.save instead");
    tensors.push_back(concerning(member.name, [&] { return read_npy(member.unpack()); }));
    tensors.back().name = member.name;
    if (member.name.ends_with(kNpySuffix)) tensors.back().name.resize(member.name.size() - kNpySuffix.size());
  }
  if (tensors.empty()) reject("the archive holds no arrays");
  return tensors;
}

HostTensor read_proto(std::string_view file) {
  try {
    const Tensor tensor = Tensor::from_onnx(std::as_bytes(std::span(file)));
    const auto* data = static_cast<const std::byte*>(tensor.data());
    return {std::string(tensor.name()),
            tensor.dtype(),
            {tensor.shape().begin(), tensor.shape().end()},
            {data, data + byte_count(tensor.dtype(), tensor.shape())}};
  } catch (const Error& error) {
    reject("it is not a .npy or .npz file, a JPEG, PNG, WebP, TIFF or BMP image, or a usable ONNX tensor ({})",
           error.what());
  }
}

void add_member(ZipWriter& archive, const TensorView& tensor) {
  const std::string_view elements(static_cast<const char*>(tensor.data()), byte_count(tensor.dtype(), tensor.shape()));
  archive.add(formatted("{}{}", tensor.name(), kNpySuffix), npy_header(tensor.dtype(), tensor.shape()), elements);
}

void add_widened(ZipWriter& archive, const TensorView& tensor) {
  const auto* narrow = static_cast<const keel::BFloat16*>(tensor.data());
  const std::vector<float> wide(narrow, narrow + tensor.size());
  add_member(archive, TensorView(tensor.raw().name, wide, tensor.shape()));
  advise(formatted("Output \"{}\" is saved as float32, since NumPy has no bfloat16", tensor.name()),
         "cast it back if you need that type");
}

// The parts of a sequence or a map are members of a folder with its name.
void add_value(ZipWriter& archive, const TensorView& value) {
  const auto add_part = [&](const TensorView& part, std::string_view name) {
    add_value(archive, part.named(formatted("{}/{}", value.name(), name).c_str()));
  };
  if (holds_numbers(value.dtype())) {
    (value.dtype() == DType::BFloat16 ? add_widened : add_member)(archive, value);
  } else if (value.dtype() == kString) {
    archive.add(formatted("{}{}", value.name(), kNpySuffix), npy_of_strings(value), {});
  } else if (value.dtype() == kMap) {
    add_part(parts_of(value)[0], "keys");
    add_part(parts_of(value)[1], "values");
  } else if (const std::optional<HostTensor> rows = rows_of_maps(value)) {
    add_part(parts_of(parts_of(value)[0])[0], "keys");
    add_part(rows->view(), "values");
  } else if (value.dtype() == kSequence) {
    for (size_t index = 0; index < value.size(); ++index) add_part(parts_of(value)[index], std::to_string(index));
  }
}

}  // namespace

std::vector<HostTensor> decode_tensors(std::string_view file) {
  if (file.empty()) reject("the file is empty");
  if (file.starts_with("version https://git-lfs")) reject("it is a Git LFS pointer; run `git lfs pull`");
  if (is_zip(file)) return read_npz(file);
  std::vector<HostTensor> tensors;
  tensors.push_back(is_npy(file) ? read_npy(file) : read_proto(file));
  return tensors;
}

void check_npz_path(const std::filesystem::path& path) {
  concerning(path.string(), [&] {
    if (lower_case(path.extension().string()) != ".npz") reject("outputs are saved as .npz, so the name must end so");
    check_replaceable(path);
  });
}

void write_npz(const std::filesystem::path& path, std::span<const Tensor> tensors) {
  concerning(path.string(), [&] {
    replace_file(path, [&](std::ostream& stream) {
      ZipWriter archive(stream);
      for (const Tensor& tensor : tensors) add_value(archive, tensor);
      archive.finish();
    });
  });
}

}  // namespace keelrt::tools
