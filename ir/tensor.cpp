#include "ir/tensor.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "ir/diagnostic.h"
#include "ir/formats.h"
#include "ir/mapping.h"

namespace logos {
namespace {

constexpr int64_t kAlignment = 64;

// Tensors in files need not be aligned, so elements move by memcpy.
template <class T>
T read(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write(std::byte* data, int64_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
}

bool stores_zero_as_zeros(DType dtype) {
  return dtype == DType::Q8_0 || block_format(dtype) == nullptr;
}

bool is_zero_run(const std::byte* data, int64_t bytes) {
  static constexpr std::array<std::byte, kRun * sizeof(double)> kZeros{};
  return std::memcmp(data, kZeros.data(), bytes) == 0;
}

}  // namespace

int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, 7> kSizes{4, 2, 2, 8, 8, 4, 1};
  return kSizes.at(static_cast<size_t>(dtype));
}

int64_t bytes_of(DType dtype, int64_t elements) {
  const BlockFormat* format = block_format(dtype);
  return format == nullptr ? elements * size_of(dtype)
                           : ceil_div(elements, format->size) * format->bytes;
}

std::string_view name_of(DType dtype) {
  if (const BlockFormat* format = block_format(dtype)) return format->name;
  constexpr std::array kNames{"f32", "f16", "bf16", "f64", "i64", "i32", "bool"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::shared_ptr<std::byte> allocate_zeroed(int64_t bytes) {
  size_t space = bytes + kAlignment;
  void* start = std::calloc(space, 1);
  if (start == nullptr) throw Error(fmt::format("out of memory: {} bytes are needed", bytes));
  const std::shared_ptr<void> block(start, std::free);
  return {block, static_cast<std::byte*>(std::align(kAlignment, bytes, start, space))};
}

Tensor::Tensor(DType dtype, int64_t rows, int64_t cols)
    : dtype_(dtype), rows_(rows), cols_(cols), data_(allocate_zeroed(byte_size())) {}

Tensor Tensor::adopted(DType dtype, int64_t rows, int64_t cols, std::shared_ptr<std::byte> data) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.rows_ = rows;
  tensor.cols_ = cols;
  tensor.data_ = std::move(data);
  return tensor;
}

Tensor Tensor::mapped(DType dtype, int64_t rows, int64_t cols, std::shared_ptr<std::byte> data) {
  Tensor tensor = adopted(dtype, rows, cols, std::move(data));
  tensor.mapped_ = true;
  return tensor;
}

struct Tensor::Deferred {
  Tensor like;  ///< Has no data, but the type and the shape that `fill` writes.
  std::function<void(std::byte*)> fill;
  std::function<const std::byte*(int64_t)> find_row;  ///< Set if the rows already exist somewhere.
  std::once_flag is_kept;
  Tensor kept;

  Tensor computed() const {
    Tensor result(like.dtype_, like.rows_, like.cols_);
    fill(result.data_.get());
    return result;
  }
};

Tensor Tensor::deferred(DType dtype, int64_t rows, int64_t cols,
                        std::function<void(std::byte*)> fill) {
  Tensor tensor = mapped(dtype, rows, cols, nullptr);
  tensor.deferred_ = std::make_shared<Deferred>();
  tensor.deferred_->like = adopted(dtype, rows, cols, nullptr);
  tensor.deferred_->fill = std::move(fill);
  return tensor;
}

Tensor Tensor::reordered(std::function<int64_t(int64_t)> source_of) const {
  const auto find_row = [source = *this, source_of = std::move(source_of)](int64_t row) {
    return source.row_bytes(source_of(row));
  };
  const auto fill = [find_row, rows = rows_, length = bytes_of(dtype_, cols_)](std::byte* to) {
    for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * length, find_row(row), length);
  };
  Tensor result = deferred(dtype_, rows_, cols_, fill);
  result.deferred_->find_row = find_row;
  result.data_ = data_;  // So that `release_pages` finds the file.
  return result;
}

Tensor Tensor::settled() const { return deferred_ ? deferred_->computed().shaped(shape()) : *this; }

const std::byte* Tensor::deferred_bytes() const {
  std::call_once(deferred_->is_kept, [&] { deferred_->kept = deferred_->computed(); });
  return deferred_->kept.data_.get();
}

const std::byte* Tensor::row_bytes(int64_t row) const {
  if (deferred_ && deferred_->find_row && deferred_->like.cols_ == cols_)
    return deferred_->find_row(row);
  return bytes() + row * bytes_of(dtype_, cols_);
}

std::byte* Tensor::mutable_bytes() {
  if (!is_sole_owner()) {
    Tensor copy(dtype_, rows_, cols_);
    std::memcpy(copy.data_.get(), bytes(), byte_size());
    data_ = std::move(copy.data_);
    mapped_ = false;
    deferred_ = nullptr;
  }
  return data_.get();
}

double Tensor::real_at(int64_t index) const {
  switch (dtype_) {
    case DType::F32: return read<float>(bytes(), index);
    case DType::F16: return static_cast<double>(read<_Float16>(bytes(), index));
    case DType::BF16: return std::bit_cast<float>(uint32_t{read<uint16_t>(bytes(), index)} << 16U);
    case DType::F64: return read<double>(bytes(), index);
    case DType::I64: return static_cast<double>(read<int64_t>(bytes(), index));
    case DType::I32: return read<int32_t>(bytes(), index);
    case DType::Bool: return read<uint8_t>(bytes(), index) != 0 ? 1 : 0;
    default: break;
  }
  double value = 0;
  read_reals(index, {&value, 1});
  return value;
}

void Tensor::read_reals(int64_t first, std::span<double> values) const {
  const BlockFormat* format = block_format(dtype_);
  if (format == nullptr) {
    for (double& value : values) value = real_at(first++);
    return;
  }
  Block block;
  for (int64_t index = first; index < first + std::ssize(values); ++index) {
    const auto within = static_cast<int>(index % format->size);
    if (within == 0 || index == first)
      unpack_block(dtype_, bytes() + index / format->size * format->bytes, block);
    values[index - first] = value_at(*format, block, within);
  }
}

int64_t Tensor::int_at(int64_t index) const {
  return dtype_ == DType::I64 ? read<int64_t>(bytes(), index) : std::llround(real_at(index));
}

void Tensor::set_real(int64_t index, double value) {
  std::byte* data = mutable_bytes();
  switch (dtype_) {
    case DType::F32: return write(data, index, static_cast<float>(value));
    case DType::F16: return write(data, index, static_cast<_Float16>(value));
    case DType::BF16: return write(data, index, to_bf16(static_cast<float>(value)));
    case DType::F64: return write(data, index, value);
    case DType::I64: return write<int64_t>(data, index, std::llround(value));
    case DType::I32:
      if (value > INT32_MAX || value < INT32_MIN)
        throw Error(fmt::format("{} does not fit in an i32", value));
      return write(data, index, static_cast<int32_t>(std::lround(value)));
    case DType::Bool: return write<uint8_t>(data, index, value != 0 ? 1 : 0);
    default: throw std::logic_error("an element of a block cannot be set alone");
  }
}

void Tensor::set_int(int64_t index, int64_t value) {
  if (dtype_ != DType::I64) return set_real(index, static_cast<double>(value));
  write(mutable_bytes(), index, value);
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, rows_, cols_);
  result.is_matrix_ = is_matrix_;
  result.shape_ = shape_;
  const BlockFormat* format = block_format(dtype);
  if (format != nullptr && (!can_encode(dtype) || cols_ % format->size != 0)) {
    throw std::logic_error(
        fmt::format("{} columns cannot be encoded as {}", cols_, name_of(dtype)));
  }
  std::array<double, kRun> values{};
  std::array<float, kRun> narrowed{};
  // A large state is mostly zeros, whose pages cost nothing for as long as they are not written.
  const bool skips_zeros = stores_zero_as_zeros(dtype_) && stores_zero_as_zeros(dtype);
  const int64_t run_bytes = bytes_of(dtype_, kRun);
  for (int64_t first = 0; first < size(); first += kRun) {
    const int64_t count = std::min<int64_t>(kRun, size() - first);
    if (skips_zeros && count == kRun &&
        is_zero_run(bytes() + first / kRun * run_bytes, run_bytes)) {
      continue;
    }
    read_reals(first, std::span(values).first(count));
    if (format == nullptr) {
      for (int64_t index = 0; index < count; ++index) result.set_real(first + index, values[index]);
      continue;
    }
    std::ranges::copy(values, narrowed.begin());
    encode_block(dtype, narrowed, result.data_.get() + bytes_of(dtype, first));
  }
  return result;
}

Tensor Tensor::plus(int64_t number) const {
  Tensor result = *this;
  for (int64_t index = 0; index < size(); ++index) {
    result.set_int(index, static_cast<int64_t>(static_cast<uint64_t>(int_at(index)) + number));
  }
  return result;
}

Tensor Tensor::reshaped(int64_t rows, int64_t cols) const {
  Tensor result = *this;
  result.rows_ = rows;
  result.cols_ = cols;
  result.is_matrix_ = true;
  return result;
}

Tensor Tensor::shaped(std::vector<int64_t> shape) const {
  int64_t rows = 1;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) rows *= shape[axis];
  Tensor result = reshaped(rows, shape.empty() ? 1 : shape.back());
  result.is_matrix_ = shape.size() == 2;
  if (!result.is_matrix_) result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::with_columns(int64_t cols) const {
  if (cols == cols_) return *this;
  Tensor result(dtype_, rows_, cols);
  for (int64_t row = 0; row < rows_; ++row) {
    std::memcpy(result.data_.get() + bytes_of(dtype_, row * cols),
                bytes() + bytes_of(dtype_, row * cols_), bytes_of(dtype_, std::min(cols, cols_)));
  }
  return result;
}

void Tensor::release_pages() const {
  // The system maps pages in large runs, so reading one tensor also brought in its neighbours.
  if (const auto* file = std::get_deleter<Mapping>(data_))
    madvise(file->start, file->bytes, MADV_DONTNEED);
}

Tensor zeros_of(const TensorType& type, std::span<const int64_t> scalars) {
  return Tensor(type.kind == Kind::Int ? DType::I64 : DType::F32, type.actual_rows().value(scalars),
                type.from_end(1).actual().value(scalars))
      .shaped(type.actual_shape(scalars));
}

TensorType seen_with_axes(const Tensor& data, int rank) {
  const TensorType type = type_of(data);
  return rank == 2 ? TensorType(type.kind, data.rows(), data.cols()) : type;
}

bool serves_as(const Tensor& data, const TensorType& type) {
  const TensorType found = seen_with_axes(data, type.rank());
  return found.kind == type.kind && found.has_rows_of(type) && found.cols() == type.cols();
}

TensorType type_of(const Tensor& tensor) {
  TensorType type = TensorType::of(tensor.dtype() == DType::I64 ? Kind::Int : Kind::Real, {});
  for (const int64_t size : tensor.shape()) type.shape.push_back({size});
  return type;
}

}  // namespace logos
