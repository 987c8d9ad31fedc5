// The best columns of a row of any width, in order. Each level of a tree holds the best of every
// `kFanOut` entries of the level below. Taking the winner changes only the entries above it.
#include <numeric>

#include "codegen/skeletons/ranking.h"
#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

class Tournament {
 public:
  explicit Tournament(TaskWriter& writer)
      : writer_(writer),
        node_(writer.graph()[writer.task().anchor]),
        widths_(tournament_levels(writer.graph()[node_.operands[0]].type.cols())),
        row_(writer.row_block()) {}

  void write() {
    for (size_t level = 1; level < widths_.size(); ++level) {
      writer_.for_each(writer_.integer(0), writer_.integer(widths_[level]), 1, [&](Value entry) {
        const Best below = group(level - 1, entry);
        put(level, entry, best_of(below.key, below.place));
      });
    }
    const int result = writer_.buffer_of(writer_.task().stores[0].destination);
    writer_.for_each(writer_.integer(0), writer_.integer(node_.type.cols()), 1, [&](Value rank) {
      const Best top = entries(widths_.size() - 1, writer_.whole(widths_.back()));
      const Best winner = best_of(top.key, top.place);
      const Value column = column_of(winner.place, widths_[0]);
      writer_.store(result, row_.start, rank, column);
      replace(winner, writer_.extract((column - 1) / kFanOut));
    });
  }

 private:
  void replace(const Best& winner, Value entry) {
    for (size_t level = 1; level < widths_.size(); ++level) {
      const Best below = group(level - 1, entry);
      // The row itself is never changed, so what has been taken from it is passed over.
      put(level, entry,
          level == 1 ? next_after(winner, below.key, below.place)
                     : best_of(below.key, below.place));
      entry = entry / kFanOut;
    }
  }

  /// The levels above the row lie side by side in two buffers, of keys and of places.
  int64_t start_of(size_t level) const {
    return std::accumulate(widths_.begin() + 1, widths_.begin() + static_cast<ptrdiff_t>(level),
                           int64_t{0});
  }
  int notes(size_t which) { return writer_.buffer(writer_.task().partials[which]); }

  Best entries(size_t level, Range cols) {
    if (level == 0) {
      const Value columns =
          writer_.iota(Direction::Cols, cols.axis, Element::Int) + (cols.start + 1);
      return candidates_in(writer_.tile(node_.operands[0], row_, cols), columns, widths_[0]);
    }
    cols.start = cols.start + start_of(level);
    return {writer_.load(notes(0), row_, cols), writer_.load(notes(1), row_, cols)};
  }

  Best group(size_t level, Value entry) {
    return entries(level,
                   writer_.bounded(entry * kFanOut, kFanOut, writer_.integer(widths_[level])));
  }

  void put(size_t level, Value entry, const Best& best) {
    writer_.store(notes(0), row_.start, entry + start_of(level), best.key);
    writer_.store(notes(1), row_.start, entry + start_of(level), best.place);
  }

  TaskWriter& writer_;
  const Node& node_;
  std::vector<int64_t> widths_;
  Range row_;
};

}  // namespace

void write_tournament(TaskWriter& writer) { Tournament(writer).write(); }

}  // namespace logos::tile
