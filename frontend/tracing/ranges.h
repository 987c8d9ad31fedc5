// How far each index of a formula runs, and whether its reads then stay inside their tensors.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "frontend/tracing/builder.h"
#include "frontend/tracing/terms.h"

namespace logos::frontend {

/// What is known of an Int: fixed bounds, and perhaps one that is given at run time.
struct Bounds {
  Interval interval{};
  std::optional<Position> at_most{};
};

class Ranges {
 public:
  explicit Ranges(const Builder& builder) : builder_(builder) {}

  /// Settles what open ends it can. An index that stands alone in brackets takes that axis's
  /// length, and any other runs as far as keeps every read inside its tensor.
  void infer(const TermRef& root);

  /// Fails if nothing has settled it.
  const Extent& length_to(const TermRef& open_end) const;

  Bounds of(const TermRef& term);

  /// Those on which an Item may leave its tensor. Fails if there are any, unless it is padded.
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
  bool stays_inside(const Use& use);
  void settle(const TermRef& open_end, const Extent& length);
  void take_lengths(const std::vector<Use>& uses);
  std::optional<Extent> longest_inside(const TermRef& open_end, const std::vector<Use>& uses);

  const Builder& builder_;
  std::map<TermRef, Extent> lengths_;
  std::map<TermRef, Bounds> known_;
};

}  // namespace logos::frontend
