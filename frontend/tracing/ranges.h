// Infers the range of each index in a formula, and checks that every read is in bounds.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "frontend/tracing/bounds.h"
#include "frontend/tracing/builder.h"
#include "frontend/tracing/terms.h"

namespace logos::frontend {

class Ranges {
 public:
  explicit Ranges(const Builder& builder) : builder_(builder) {}

  /// Infers the last value of each index that states none. An index that stands alone in brackets
  /// takes that axis's length. Any other runs as far as it can with every read in bounds.
  void infer(const TermRef& root);

  /// The inferred length of an index. Fails if `infer` found none.
  const Extent& length_to(const TermRef& open_end) const;

  Bounds of(const TermRef& term);

  /// The axes on which a read may be out of bounds. Fails if there are any, unless the tensor is
  /// padded.
  Axes axes_to_check(const BodyTerm& item);

 private:
  /// One index of an Item.
  struct Use {
    const BodyTerm* item;
    int axis;

    const TermRef& index() const { return item->operands[axis]; }
    const Extent& extent() const { return item->table->type.shape[axis]; }
  };

  Bounds derived(const BodyTerm& term);
  void settle(const TermRef& open_end, const Extent& length);
  void take_lengths(const std::vector<Use>& uses);
  std::optional<Extent> longest_inside(const TermRef& open_end, const std::vector<Use>& uses);

  const Builder& builder_;
  std::map<TermRef, Extent> lengths_;
  std::map<TermRef, Bounds> known_;
};

}  // namespace logos::frontend
