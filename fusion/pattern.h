// An exemplar's graph as a pattern, and the places where it matches.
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
  std::vector<std::string> given{};  ///< Tensors that must be one row that no kernel computes.
  std::vector<std::string> single_rows{};  ///< Tensors that must be one row.
};

/// Declared tensors are wildcards, sizes and literals are free, and a tensor that is used twice
/// must be the same tensor twice.
struct Pattern {
  Graph graph;
  RowGuard rows = RowGuard::Any;
  std::vector<Family> family;  ///< By node.
  std::vector<std::vector<NodeId>> readers;

  /// Its ops, in sets that are joined by their results. In each, an op after the first is an
  /// operand or a reader of an earlier one.
  std::vector<std::vector<NodeId>> components;
  std::vector<bool> is_given;  ///< By node; see `Guards::given`.
  std::vector<bool> is_single_row{};
};

Pattern make_pattern(const Graph& exemplar, const Guards& guards);

/// The nodes of each match, in order, without repeats. The components of a match stand near each
/// other among their like, which keeps the search linear.
std::vector<std::vector<NodeId>> find_matches(const Pattern& pattern, const Subject& subject);

}  // namespace logos
