// PyTorch's tensors and threads, reached at run time. Nothing is linked to it.
#pragma once

#include <optional>

#include "bindings.h"
#include "runtime/devices/lent_threads.h"

namespace logos::python {

/// Every member needs the GIL.
class PyTorch {
 public:
  /// Imports it, if the caller has not.
  static const PyTorch& instance();

  /// The cheap way in. It gives nothing unless `object` is a plain, contiguous CPU tensor with some
  /// items, and this PyTorch has DLPack's table of C functions.
  std::optional<Tensor> view(nb::handle object) const;

  /// Shares the tensor's storage.
  nb::object tensor_from(Tensor tensor) const;

  /// Without `threads`, as many as PyTorch itself would use on this thread.
  LentThreads lend(std::optional<int> threads) const;

 private:
  struct ExchangeTable;

  PyTorch();

  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object is_neg_;
  nb::object get_num_threads_;
  const ExchangeTable* table_ = nullptr;
  std::optional<OpenMp> openmp_;
};

/// Shares the tensor's storage, by way of Python's DLPack protocol.
template <class Framework>
nb::object exported(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<int64_t> axes = tensor.shape();
  const std::vector<size_t> shape(axes.begin(), axes.end());
  return nb::ndarray<Framework>(const_cast<std::byte*>(tensor.bytes()), shape.size(), shape.data(),
                                owner, nullptr, element_type(tensor.dtype()).dlpack())
      .cast();
}

/// A PyTorch tensor, or else a NumPy array.
inline nb::object tensor_to_python(const Tensor& tensor, bool for_torch) {
  if (for_torch) return PyTorch::instance().tensor_from(tensor);
  // NumPy has no bfloat16.
  return exported<nb::numpy>(tensor.dtype() == DType::BF16 ? tensor.converted(DType::F32) : tensor);
}

}  // namespace logos::python
