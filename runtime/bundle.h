// Runs what `logosc build` wrote for cpu or ptx, with no compiler. See docs/bundle.md.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "ir/diagnostic.h"
#include "ir/tensor.h"

namespace logos {

struct BundleOptions {
  int threads = 0;  ///< For cpu. 0 means the physical cores that the process may use.
  std::string cuda_driver = "libcuda.so.1";
};

/// Only one thread may use a Bundle at a time.
class Bundle {
 public:
  using Tensors = std::map<std::string, Tensor>;
  using Scalars = std::map<std::string, int64_t>;

  /// Throws an Error that names the file if the bundle is broken, of a newer format, or for other
  /// hardware. A bundle holds machine code: open only one that you would run as a program.
  explicit Bundle(const std::filesystem::path& folder, const BundleOptions& options = {});
  Bundle(Bundle&&) noexcept;
  Bundle& operator=(Bundle&&) noexcept;
  ~Bundle();

  /// Runs the plan, and returns copies of its results in their declared shapes. An input that is
  /// left out has the values that it was built with, and a size that is left out is inferred from
  /// an input's shape. A tensor with more than two axes must be passed with that shape (see
  /// `Tensor::shaped`), and a `Real input` as a tensor of one element. Ints count from 1, unless
  /// the program declares that they count from 0.
  Tensors run(const Tensors& inputs = {}, const Scalars& scalars = {});

  /// The same with a model's second plan, which takes a block of tokens and shares the state.
  Tensors run_many_rows(const Tensors& inputs, const Scalars& scalars);

  /// Restores every state to its initial values.
  void reset_state();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace logos
