// Finds the greatest element of a row, for argmax, top-k and sampling. A candidate has a key, which
// is compared, and a place, which is its index and breaks ties.
#pragma once

#include "codegen/skeletons/task_writer.h"

namespace logos::tile {

/// The place of a candidate that has been excluded.
inline constexpr int64_t kNowhere = int64_t{1} << 62;

/// For each row, its greatest key and the least of the places that hold it.
struct Best {
  Value key;
  Value place;
};

/// A NaN ranks first, above even an infinity, so that every row has a best.
Value rank_key(Value x);

Best best_of(Value keys, Value places);

/// The best of the candidates that rank after `last`. One whose place is kNowhere is out.
Best next_after(const Best& last, Value keys, Value places);

/// Keys and places that put a row of `width` in its exact order. A NaN has an infinity's key, and a
/// place before all others.
Best candidates_in(Value x, Value columns, int64_t width);
Value column_of(Value place, int64_t width);

/// The initial value of a search: the lowest possible key, at place 1.
Best no_best(TaskWriter& writer, Element element);

/// The best of `before` and a row of `width` candidates, which are examined `step` at a time. The
/// earliest wins a tie.
Best best_in_steps(TaskWriter& writer, int64_t width, int64_t step, const Best& before,
                   const std::function<Best(Range)>& best_in);

}  // namespace logos::tile
