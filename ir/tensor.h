// A tensor in the host's memory, as a matrix whose columns are its last axis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ir/shape.h"

namespace logos {

/// How elements are stored. Those from Q8_0 on are block formats, in the order of the table in
/// formats.cpp. All are GGUF's but Q4_Z, which holds AWQ and GPTQ weights. I32 is only ever a
/// device buffer's type. Bool is a Real in one byte, and anything but 0 is stored as 1.
enum class DType : uint8_t {
  F32,
  F16,
  BF16,
  F64,
  I64,
  I32,
  Bool,
  Q8_0,
  Q4_0,
  Q5_0,
  Q4_K,
  Q5_K,
  Q6_K,
  Q4_1,
  Q5_1,
  Q3_K,
  IQ4_NL,
  IQ4_XS,
  MXFP4,
  Q4_Z
};

/// The size of one element in bytes. The type must not be a block format.
int64_t size_of(DType dtype);

int64_t bytes_of(DType dtype, int64_t elements);
std::string_view name_of(DType dtype);

constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

/// Zero-filled and aligned to 64 bytes. Large blocks cost no memory until they are touched.
std::shared_ptr<std::byte> allocate_zeroed(int64_t bytes);

/// Dense and row-major. Copies share their storage, and `mutable_bytes` unshares it, so a tensor
/// behaves as a value and one that is passed by move can be updated in place.
class Tensor {
 public:
  Tensor() = default;

  /// Filled with zeros.
  Tensor(DType dtype, int64_t rows, int64_t cols);

  /// Wraps storage that the caller has allocated, such as pinned memory that a GPU can copy to.
  static Tensor adopted(DType dtype, int64_t rows, int64_t cols, std::shared_ptr<std::byte> data);

  /// Wraps part of a read-only file mapping, which `data` keeps alive.
  static Tensor mapped(DType dtype, int64_t rows, int64_t cols, std::shared_ptr<std::byte> data);

  /// A tensor whose bytes are computed on demand, such as a weight that its file holds in another
  /// encoding. `fill` writes them all, and may be called many times. The first call of `bytes`
  /// makes a copy that the tensor keeps; `settled` makes one that it does not.
  static Tensor deferred(DType dtype, int64_t rows, int64_t cols,
                         std::function<void(std::byte*)> fill);

  DType dtype() const { return dtype_; }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t size() const { return rows_ * cols_; }
  std::vector<int64_t> shape() const { return is_matrix_ ? std::vector{rows_, cols_} : shape_; }
  int64_t byte_size() const { return bytes_of(dtype_, size()); }
  bool empty() const { return data_ == nullptr && deferred_ == nullptr; }
  bool is_sole_owner() const { return !mapped_ && data_.use_count() == 1; }

  const std::byte* bytes() const { return deferred_ ? deferred_bytes() : data_.get(); }
  std::byte* mutable_bytes();

  /// The bytes of one row, from 0. Unlike `bytes`, this does not make a reordered tensor copy
  /// itself.
  const std::byte* row_bytes(int64_t row) const;

  /// Elements by flat index from 0, converted from and to the stored type. Those of a block
  /// format cannot be set one by one.
  double real_at(int64_t index) const;
  int64_t int_at(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_int(int64_t index, int64_t value);

  /// Reads consecutive elements. For a block format, this is much faster than `real_at`.
  void read_reals(int64_t first, std::span<double> values) const;

  /// Rounds to nearest, or encodes blocks. Shares the storage if the type is already right.
  Tensor converted(DType dtype) const;

  /// Adds a number to each element of an Int tensor.
  Tensor plus(int64_t number) const;

  /// A view of the same storage with another shape, which must not have more elements.
  Tensor reshaped(int64_t rows, int64_t cols) const;

  /// The same, with any number of axes.
  Tensor shaped(std::vector<int64_t> shape) const;

  /// A copy whose rows are truncated, or padded with zeros.
  Tensor with_columns(int64_t cols) const;

  /// Returns a deferred tensor whose row r is this one's row `source_of(r)`, both from 0. So a
  /// mapped weight stays in its file.
  Tensor reordered(std::function<int64_t(int64_t)> source_of) const;

  /// Computes a deferred tensor into a copy that this one does not keep. Returns any other as it
  /// is.
  Tensor settled() const;

  /// Lets the system drop a mapped tensor's pages; they are read again if they are needed.
  void release_pages() const;

 private:
  struct Deferred;

  const std::byte* deferred_bytes() const;

  DType dtype_ = DType::F32;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  bool is_matrix_ = true;
  std::vector<int64_t> shape_;  ///< Unless it is a matrix.
  std::shared_ptr<std::byte> data_;
  bool mapped_ = false;
  std::shared_ptr<Deferred> deferred_;  ///< If set, it gives the bytes in place of `data_`.
};

TensorType type_of(const Tensor& tensor);

/// The type of data that is bound to a tensor of this rank. Data of any shape can serve as a
/// matrix.
TensorType seen_with_axes(const Tensor& data, int rank);

/// Whether the data has this fixed type, ignoring leading axes of length 1.
bool serves_as(const Tensor& data, const TensorType& type);

/// Returns zeros in F32 or I64, with these values for the run-time sizes.
Tensor zeros_of(const TensorType& type, std::span<const int64_t> scalars = {});

}  // namespace logos
