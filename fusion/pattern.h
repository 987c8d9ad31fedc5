// Turns an exemplar's graph into a pattern, and finds its matches.
#pragma once

#include <string>
#include <vector>

#include "fusion/subject.h"

namespace logos {

/// A set of ops that one of an exemplar's ops may stand for.
enum class Family : uint8_t { Itself, Activation, Pointwise, Norm, View, Reduction, Anything };

enum class RowGuard : uint8_t { Any, One, Many };

struct Guards {
  RowGuard rows = RowGuard::Any;                         ///< Of the pattern's last op.
  std::vector<std::pair<std::string, Family>> varied{};  ///< By `op_name`.
  std::vector<std::string> given{};  ///< Tensors that must be one row, and that no kernel computes.
  std::vector<std::string> single_rows{};  ///< Tensors that must be one row.
};

/// In a pattern, a declared tensor matches any tensor, and sizes and literals match any values. A
/// tensor that is used twice must match the same tensor both times.
struct Pattern {
  Graph graph;
  RowGuard rows = RowGuard::Any;
  std::vector<Family> family;  ///< By node.
  std::vector<std::vector<NodeId>> readers;

  /// The pattern's ops, in connected components. In each, every op after the first is an operand or
  /// a reader of an earlier one.
  std::vector<std::vector<NodeId>> components;
  std::vector<bool> is_given;  ///< By node; see `Guards::given`.
  std::vector<bool> is_single_row{};
};

Pattern make_pattern(const Graph& exemplar, const Guards& guards);

/// Returns the sorted nodes of each distinct match. A match's components are looked for only near
/// each other in the graph, which keeps the search linear.
std::vector<std::vector<NodeId>> find_matches(const Pattern& pattern, const Subject& subject);

}  // namespace logos
