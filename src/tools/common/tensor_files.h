// Files of tensors.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "tools/common/host_tensor.h"

namespace keelrt::tools {

// Reads .npy, .npz or an ONNX TensorProto, told apart by their contents. A tensor has the name that the file gives it,
// if any.
std::vector<HostTensor> decode_tensors(std::string_view file);

// Fails for the common reasons that write_npz() would.
void check_npz_path(const std::filesystem::path& path);

// Widens bfloat16, which NumPy lacks, to float32.
void write_npz(const std::filesystem::path& path, std::span<const Tensor> tensors);

}  // namespace keelrt::tools
