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

/// It is for one thread at a time.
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

  /// Gives the results, which no later run changes. An input that is left out has the values that
  /// it was built with, and a size that is left out follows from an input's shape. A tensor of
  /// more than two axes is given with them all (see `Tensor::shaped`), and a `Real input` as a
  /// tensor of one item. Results have their declared rank.
  /// Ints count from 1, or from 0 where the program declares that.
  Tensors run(const Tensors& inputs = {}, const Scalars& scalars = {});

  /// The same with a model's second plan, which takes a block of tokens and shares the state.
  Tensors run_many_rows(const Tensors& inputs, const Scalars& scalars);

  /// Fills every State with zeros.
  void reset_state();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace logos
