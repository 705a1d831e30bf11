#include "backends/cuda/ops/product_maps.h"

#include <algorithm>
#include <array>

#include "backends/cuda/device/driver.h"

namespace keel::cuda::product {
namespace {

static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));

// Sizes and strides as the driver takes them.
struct Shape {
  cuuint32_t rank = 1;
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 4> strides{};
  int64_t bytes = 0;  // from the first element to the end of the last

  Shape(DType dtype, int64_t dense, std::initializer_list<Dimension> others) : bytes(dense * size_of(dtype)) {
    sizes[0] = dense;
    for (const auto& [size, stride] : others) {
      const bool is_single = size == 1 || stride == 0;
      strides[rank - 1] = is_single ? 16 : stride * size_of(dtype);
      sizes[rank++] = is_single ? 1 : size;
      bytes += (size - 1) * stride * size_of(dtype);
    }
  }
};

// The copy engine rounds float32 operands to tf32, but must leave a residual as it is.
enum class Role : std::uint8_t { Operand, Result };

CUtensorMapDataType data_type(DType dtype, Role role) {
  switch (dtype) {
    case DType::F32: return role == Role::Operand ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case DType::F16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DType::BF16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

CUtensorMapSwizzle swizzle_over(int64_t bytes) {
  return bytes == kBlockBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
}

// Drivers up to 13.1 set a bit that can make transfers fault on tensors under 128 KiB; CUTLASS clears it too.
void finish(TensorMap& map, const Shape& shape, CUresult result) {
  check(result, "describe a tensor to the GPU's copy engine");
  static const bool affected = [] {
    int version = 0;
    check(driver().cuDriverGetVersion(&version), "read the driver's version");
    return version <= 13010;
  }();
  if (affected && shape.bytes < (128 << 10)) map.words[1] &= ~(uint64_t{1} << 21);
}

void map_boxes(TensorMap& map, DType dtype, void* address, const Shape& shape, int64_t columns, int64_t rows,
               int64_t lines = 1, Role role = Role::Operand) {
  const std::array<cuuint32_t, 5> box{static_cast<cuuint32_t>(columns), static_cast<cuuint32_t>(rows),
                                      static_cast<cuuint32_t>(lines), 1, 1};
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  finish(map, shape,
         driver().cuTensorMapEncodeTiled(reinterpret_cast<CUtensorMap*>(&map), data_type(dtype, role), shape.rank,
                                         address, shape.sizes.data(), shape.strides.data(), box.data(), steps.data(),
                                         CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_over(columns * size_of(dtype)),
                                         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

// The input positions that windows reach, from 0.
int64_t extent(const Window& window) {
  return std::min(window.input, std::max<int64_t>(window.last_start() + window.span(), 1));
}

// Windows start in [-pad, extent - 1 + upper_corner].
int upper_corner(const Window& window) { return static_cast<int>(window.last_start() - (extent(window) - 1)); }

bool fits_im2col(const Window& window) {
  constexpr int kCornerLimit = 127;
  return window.input > 0 && window.stride <= 8 && window.pad <= kCornerLimit && window.span() <= kCornerLimit &&
         std::abs(upper_corner(window)) <= kCornerLimit;
}

}  // namespace

bool maps_inputs(const Problem& problem) {
  if (problem.k() == 0 || problem.a_group_stride < 0 || problem.b_group_stride < 0) return false;
  if ((problem.b_row_stride <= 0 && problem.n > 1) || (problem.a_pixel_stride <= 0 && problem.m() > 1)) return false;
  // Groups share the channel axis of an im2col map, so a block must not run on into the next group.
  return problem.is_matrix() || (fits_im2col(problem.height) && fits_im2col(problem.width) &&
                                 (problem.groups == 1 || problem.channels % problem.block_depth() == 0));
}

bool maps_patches(const Problem& problem) {
  const auto fits = [](const Window& window) {
    return window.input > 0 && window.stride == 1 && window.span() <= kPatchSide + 1;
  };
  // Patches that are mostly empty gain nothing, and their rows might pass 32 bits.
  const bool is_filled = problem.images * problem.height.patches() * problem.width.patches() < (1 << 24) &&
                         std::min(problem.height.output, problem.width.output) >= kPatchSide / 2;
  return problem.taps() >= 3 && problem.taps() <= kMaxPatchTaps && fits(problem.height) && fits(problem.width) &&
         is_filled && problem.enlargement.source_width == 0;
}

bool maps_output(const Problem& problem) {
  const bool is_one_size = problem.quantisation.stored == Stored::Bytes && !problem.quantisation.float_residual;
  // A transfer of an enlarged residual holds whole repeats, and starts at a multiple of 128 bytes.
  const Enlargement& enlargement = problem.enlargement;
  if (enlargement.run % 2 != 0 || enlargement.run % enlargement.across.value != 0) return false;
  return (problem.dtype != DType::I8 || is_one_size) && problem.n * size_of(problem.dtype) % 16 == 0;
}

void map_input(TensorMap& map, const Problem& problem, void* address, int rows) {
  const int64_t pixel = problem.a_pixel_stride;
  if (problem.is_matrix()) {
    const Shape shape(problem.dtype, problem.channels,
                      {{problem.m(), pixel}, {problem.groups, problem.a_group_stride}});
    map_boxes(map, problem.dtype, address, shape, problem.block_depth(), rows);
    return;
  }
  const Window& height = problem.height;
  const Window& width = problem.width;
  const Shape shape(problem.dtype, problem.groups * problem.channels,
                    {{extent(width), pixel},
                     {extent(height), width.input * pixel},
                     {problem.images, height.input * width.input * pixel}});
  const std::array lower{static_cast<int>(-width.pad), static_cast<int>(-height.pad)};
  const std::array upper{upper_corner(width), upper_corner(height)};
  const std::array<cuuint32_t, 4> steps{1, static_cast<cuuint32_t>(width.stride),
                                        static_cast<cuuint32_t>(height.stride), 1};
  finish(map, shape,
         driver().cuTensorMapEncodeIm2col(reinterpret_cast<CUtensorMap*>(&map), data_type(problem.dtype, Role::Operand),
                                          shape.rank, address, shape.sizes.data(), shape.strides.data(), lower.data(),
                                          upper.data(), problem.block_depth(), rows, steps.data(),
                                          CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_over(problem.block_bytes()),
                                          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
}

void map_weights(TensorMap& map, const Problem& problem, void* address, int rows) {
  const Shape shape(problem.dtype, problem.channels,
                    {{problem.n, problem.b_row_stride},
                     {problem.taps(), problem.channels},
                     {problem.groups, problem.b_group_stride}});
  map_boxes(map, problem.dtype, address, shape, problem.block_depth(), rows);
}

void map_output(TensorMap& map, const Problem& problem, void* address, int columns) {
  const Shape shape(problem.dtype, problem.n,
                    {{problem.m(), problem.y_row_stride}, {problem.groups, problem.y_group_stride}});
  map_boxes(map, problem.dtype, address, shape, columns, 16, 1, Role::Result);
}

void map_enlarged(TensorMap& map, const Problem& problem, void* address, int columns) {
  const int across = problem.enlargement.across.value;
  Shape shape(problem.dtype, problem.n, {{1, 0}, {problem.m() / problem.enlargement.down.value / across, problem.n}});
  shape.sizes[1] = across;
  shape.strides[0] = 0;
  map_boxes(map, problem.dtype, address, shape, columns, across, problem.enlargement.run / across, Role::Result);
}

void map_tensor(TensorMap& map, DType dtype, void* address, int64_t dense, std::initializer_list<Dimension> others,
                int columns, int rows) {
  map_boxes(map, dtype, address, Shape(dtype, dense, others), columns, rows);
}

void map_slabs(TensorMap& map, const Problem& problem, void* address) {
  const int64_t line = problem.width.input * problem.a_pixel_stride;
  const Shape shape(problem.dtype, problem.channels,
                    {{extent(problem.width), problem.a_pixel_stride},
                     {problem.height.input, line},
                     {problem.images, problem.height.input * line},
                     {problem.groups, problem.a_group_stride}});
  map_boxes(map, problem.dtype, address, shape, problem.block_depth(), problem.width.slab(), problem.height.slab());
}

void map_output_patches(TensorMap& map, const Problem& problem, void* address, int columns) {
  const int64_t line = problem.width.output * problem.y_row_stride;
  const Shape shape(problem.dtype, problem.n,
                    {{problem.width.output, problem.y_row_stride},
                     {problem.height.output, line},
                     {problem.images, problem.height.output * line},
                     {problem.groups, problem.y_group_stride}});
  map_boxes(map, problem.dtype, address, shape, columns, kPatchSide, 16 / kPatchSide, Role::Result);
}

}  // namespace keel::cuda::product
