// The leaves of a graph: inputs, state, constants and literals.
#pragma once

#include "ir/ops/definition.h"

namespace logos {

/// How an input, a state or a result is laid out in the caller's memory. It changes no value.
struct Storage {
  int64_t row_stride = 0;  ///< In elements; 0 leaves it to the target.
  bool is_i32 = false;
  bool counts_from_zero = false;  ///< Each Int is stored less 1.

  bool operator==(const Storage&) const = default;
};

namespace op {

/// A tensor that is given for each run, as `Bindings::inputs[slot]`.
struct Input {
  int slot = 0;
  DType dtype = DType::F32;  ///< F32, F16, BF16, Q8_0 or I64. What is given is rounded to it.
  Storage storage{};

  static constexpr Traits kTraits{.is_leaf = true, .is_unique = true, .takes_any_width = true};
  std::string_view name() const { return "input"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
};

/// A tensor that is kept between runs, under the node's name. See `Graph::updates`.
struct State {
  DType format = DType::F32;  ///< If it is Real: F32, F16, BF16 or Q8_0.
  Storage storage{};
  Tensor start{};  ///< Zeros, if it is empty.

  static constexpr Traits kTraits{.is_leaf = true, .is_unique = true};
  std::string_view name() const { return "state"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
};

/// A checkpoint's weight, or a table that the program spelled out. Whatever depends only on
/// constants and numbers is computed once, in float64, when a plan is loaded.
struct Constant {
  Tensor data;
  std::string weight_name{};  ///< Empty unless it came from a checkpoint.

  /// More weights of the same shape, stacked below `data`. They stay in their files until loading.
  std::vector<Tensor> below{};

  Tensor whole() const;
  void release_pages() const;

  static constexpr Traits kTraits{.is_leaf = true, .is_unique = true};
  std::string_view name() const { return "constant"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

/// A literal that is compiled into the kernel. Outside a body, only a Map may read it.
struct Number {
  double real = 0;
  int64_t integer = 0;  ///< The value, if the node's kind is Int.

  static constexpr Traits kTraits{.is_leaf = true};
  std::string_view name() const { return "number"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

}  // namespace op

std::string to_string(const Storage& storage);

}  // namespace logos
