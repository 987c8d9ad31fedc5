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

/// How elements are stored. Those from Q8_0 on are GGUF's block formats (see formats.h), whose
/// blocks run along a row and divide it. I32 is only ever a device buffer's type. Bool is a Real in
/// a byte, to which anything but 0 rounds as 1.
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

/// Of one element, for a type that has no blocks.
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

  /// In storage that the caller has allocated, such as memory that a card can copy to.
  static Tensor adopted(DType dtype, int64_t rows, int64_t cols, std::shared_ptr<std::byte> data);

  /// A window on a read-only file mapping, which `data` keeps alive.
  static Tensor mapped(DType dtype, int64_t rows, int64_t cols, std::shared_ptr<std::byte> data);

  DType dtype() const { return dtype_; }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t size() const { return rows_ * cols_; }
  std::vector<int64_t> shape() const { return is_matrix_ ? std::vector{rows_, cols_} : shape_; }
  int64_t byte_size() const { return bytes_of(dtype_, size()); }
  bool empty() const { return data_ == nullptr; }
  bool is_sole_owner() const { return !mapped_ && data_.use_count() == 1; }

  const std::byte* bytes() const { return reordering_ ? reordered_bytes() : data_.get(); }
  std::byte* mutable_bytes();

  /// Of one row, from 0. Unlike `bytes`, this never makes a reordered tensor copy its rows.
  const std::byte* row_bytes(int64_t row) const;

  /// Elements by flat index from 0, converted from and to the stored type. Those of a block
  /// format cannot be set one by one.
  double real_at(int64_t index) const;
  int64_t int_at(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_int(int64_t index, int64_t value);

  /// Elements from `first` on; for a block format, much quicker than one at a time.
  void read_reals(int64_t first, std::span<double> values) const;

  /// Rounds to nearest, or encodes blocks. Shares the storage if the type is already right.
  Tensor converted(DType dtype) const;

  /// Of a tensor of Ints.
  Tensor plus(int64_t number) const;

  /// The same storage seen with another shape, of no more elements.
  Tensor reshaped(int64_t rows, int64_t cols) const;

  /// The same, with any number of axes.
  Tensor shaped(std::vector<int64_t> shape) const;

  /// A copy whose rows are cut short, or go on with zeros.
  Tensor with_columns(int64_t cols) const;

  /// Its row r is this one's row `source_of(r)`, both from 0. Nothing moves yet, so a mapped weight
  /// stays in its file. The first call of `bytes` makes a copy, which the tensor then keeps.
  Tensor reordered(std::function<int64_t(int64_t)> source_of) const;

  /// The same items with every row in its place, in a copy that a reordered tensor does not keep.
  Tensor settled() const;

  /// Lets the system drop a mapped tensor's pages; they are read again if they are needed.
  void release_pages() const;

 private:
  struct Reordering;

  const std::byte* reordered_bytes() const;

  DType dtype_ = DType::F32;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  bool is_matrix_ = true;
  std::vector<int64_t> shape_;  ///< Unless it is a matrix.
  std::shared_ptr<std::byte> data_;
  bool mapped_ = false;
  std::shared_ptr<Reordering> reordering_;  ///< If set, `data_` has the rows in another order.
};

TensorType type_of(const Tensor& tensor);

/// The type of data that is given for a tensor of this rank. Any tensor serves as a matrix.
TensorType seen_with_axes(const Tensor& data, int rank);

/// Whether it has this fixed type, but for axes of length 1 before the first.
bool serves_as(const Tensor& data, const TensorType& type);

/// In F32 or I64, at these run-time sizes.
Tensor zeros_of(const TensorType& type, std::span<const int64_t> scalars = {});

}  // namespace logos
