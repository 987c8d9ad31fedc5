// What the files of logosc._core share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <span>

#include "ir/interruption.h"
#include "ir/tensor.h"

namespace logos::python {

namespace nb = nanobind;

/// Runs Python's signal handlers, and throws what they raise.
inline void check_signals() {
  const nb::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// While it lives, other Python threads run, and Ctrl-C still lands.
struct LongWork {
  nb::gil_scoped_release released;
  Interruptible interruptible{check_signals};
};

using WithoutGil = nb::call_guard<LongWork>;

template <class Work>
auto without_gil(const Work& work) {
  const LongWork guard;
  return work();
}

struct ElementType {
  DType dtype;
  nb::dlpack::dtype_code code;
  uint8_t bits;
  const char* name;  ///< As NumPy and PyTorch spell it.

  nb::dlpack::dtype dlpack() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

using enum nb::dlpack::dtype_code;
inline constexpr std::array<ElementType, 7> kElementTypes{{{DType::F32, Float, 32, "float32"},
                                                           {DType::F16, Float, 16, "float16"},
                                                           {DType::BF16, Bfloat, 16, "bfloat16"},
                                                           {DType::F64, Float, 64, "float64"},
                                                           {DType::I64, Int, 64, "int64"},
                                                           {DType::I32, Int, 32, "int32"},
                                                           {DType::Bool, Bool, 8, "bool"}}};

inline const ElementType& element_type(DType dtype) {
  return *std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
}

/// Null if logosc has no such type.
inline const ElementType* element_type(nb::dlpack::dtype dtype) {
  const auto* type = std::ranges::find(kElementTypes, dtype, &ElementType::dlpack);
  return type == kElementTypes.end() ? nullptr : type;
}

/// A read-only view of dense memory, which it does not keep alive.
inline Tensor view_of(DType dtype, const void* data, std::span<const int64_t> shape) {
  const Tensor item = Tensor::mapped(
      dtype, 1, 1, {std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(data))});
  return shape.size() == 2 ? item.reshaped(shape[0], shape[1])
                           : item.shaped({shape.begin(), shape.end()});
}

}  // namespace logos::python
