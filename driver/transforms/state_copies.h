// Graphs that copy a sequence's state between a model's usual steps, which hold one sequence, and a
// batch's step, which holds several one below another. As graphs, they run on every target.
#pragma once

#include "frontend/frontend.h"

namespace logos {

/// What a copy takes.
struct CopyRange {
  int64_t place;        ///< The sequence's place in the batch, from 0.
  int64_t first_token;  ///< From 0. Of a cache that has a row for each token, only these rows go.
  int64_t tokens;
};

/// The state of a model's step for one token.
class StateLayout {
 public:
  StateLayout(const Graph& one_row, int64_t context, int64_t places);

  /// A text of at most this many tokens can be cut short, and then continued in another way. It is
  /// 0 for a recurrent model, whose state mixes all that it has read.
  int64_t longest_rewindable() const { return longest_rewindable_; }

  Trace saving() const { return copying(/*is_saving=*/true); }
  Trace restoring() const { return copying(/*is_saving=*/false); }

  /// Gives the one sequence the state of an empty text. It has no updates if none are needed.
  Trace forgetting() const;

  /// The values of a copy's scalars, in order.
  std::vector<int64_t> scalars_for(const CopyRange& range) const;

 private:
  struct Part {
    Node state;
    bool is_cache;  ///< No step reads a row of it before the text has written that row.
  };

  Trace copying(bool is_saving) const;
  bool has_a_row_for_each_token(const Part& part) const;

  std::vector<Part> parts_;
  int64_t context_;
  int64_t places_;
  int64_t longest_rewindable_;
};

/// Gives a batch's states names of their own, so that the usual steps' can exist beside them.
void name_states_apart(Graph& batch);

}  // namespace logos
