// Works out which keys an attention's query sees. The clauses (causal, window and so on) and the
// program's own mask become conditions, which are solved for a range of keys as far as possible.
// Kernels use only this result.
#pragma once

#include <vector>

#include "ir/body.h"

namespace logos {

struct KeyBound {
  NodeId node;  ///< An Int that depends on the query and its row alone.
  bool rises;   ///< It is never less for a later query.
};

struct Visibility {
  Graph body;  ///< A copy of the attention's body, with the nodes below added to it.
  NodeId score = kNone;
  std::vector<NodeId> conditions{};  ///< A query sees a key where none of these is 0.

  /// A query sees no key before any of `firsts` or after any of `lasts`,
  std::vector<KeyBound> firsts{};
  std::vector<KeyBound> lasts{};
  NodeId rest = kNone;  ///< and none for which this is 0.

  /// Whether the nodes above can be computed for several queries, heads or keys in one tile.
  bool tiles_queries = true;
  bool tiles_heads = true;
  bool tiles_keys = true;

  int64_t most_keys = 0;  ///< If not 0, no query sees more.
};

Visibility visibility_of(const Graph& graph, const Node& attention);

/// Whether each query needs its own pass over the keys.
bool goes_row_by_row(const Graph& graph, const Node& attention);

}  // namespace logos
