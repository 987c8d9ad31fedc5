// Flash attention: one pass over the keys, with a running maximum and no matrix of scores.

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "codegen/skeletons/body_writer.h"
#include "codegen/skeletons/skeletons.h"
#include "ir/masks.h"

namespace logos::tile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The maximum of no scores. It is finite, so that a hidden score minus it is -inf and never NaN.
constexpr double kLowest = std::numeric_limits<float>::lowest();

/// Past this many keys, they are summed in runs, so that the sums keep their digits.
constexpr int64_t kManyKeys = 4096;
constexpr int64_t kKeysInRun = 1024;

/// Keys in a step when attention is done again because a value is infinite or NaN.
constexpr int64_t kWaryKeys = 16;

/// A softmax part way through. The two sums are of exp(score - peak).
struct Running {
  Value peak;
  Value total;
  Value weighted;
};

using Fetch = std::function<Value(NodeId table, Range cols)>;

/// One step's keys.
struct Keys {
  Range range;
  Fetch fetch;
  std::optional<Value> exist{};
};

struct Step {
  using Take = std::function<Running(const Running&, const Keys&)>;
  int64_t keys;
  Take take;
};

/// The tile's rows are a block of one head's queries, or one query of several heads: a part
/// of a group that shares keys, or whole groups.
class AttendWriter {
 public:
  explicit AttendWriter(TaskWriter& writer)
      : writer_(writer),
        id_(writer.task().anchor),
        node_(writer.graph()[id_]),
        attention_(node_.as<op::Attention>()),
        optional_(optional_operands(node_)),
        visibility_(visibility_of(writer.graph(), node_)),
        schedule_(writer.task().schedule),
        key_width_(writer.graph()[node_.operands[0]].type.cols() / attention_.heads),
        value_width_(node_.type.cols() / attention_.heads),
        packed_(writer.task().phase == Phase::Merge ? 1 : schedule_.tiles_per_task),
        rows_(writer.row_block()),
        first_row_(rows_.start),
        first_key_(writer.integer(0)),
        sequence_(writer.integer(1)) {
    if (node_.type.rank() <= 2) return;
    const Value height = writer.length(node_.type.from_end(2));
    first_row_ = rows_.start % height;
    first_key_ = rows_.start / height * writer.length(key_extent());
    sequence_ = rows_.start / height + 1;
  }

  void write() {
    const Phase phase = writer_.task().phase;
    const int64_t packs = attention_.heads / packed_;
    const int64_t splits = phase == Phase::Part ? schedule_.key_splits : 1;
    const auto [split, pack] =
        writer_.split(writer_.grid_column(packs * splits), packs, packs * splits);
    first_head_ = pack * packed_;
    if (phase == Phase::Merge) return finish(merge_parts());

    auto [begin, end] = keys_seen();
    if (phase == Phase::Whole) return finish(attend(begin, end));
    const Value share = (max(end - begin, writer_.integer(0)) + (splits - 1)) / splits;
    begin = begin + split * share;
    store_part(attend(begin, min(end, begin + share)), split);
  }

 private:
  const Extent& key_extent() const { return writer_.graph()[node_.operands[1]].type.from_end(2); }
  bool has_one_query() const { return rows_.axis.size == 1; }
  Value first_query() {
    if (attention_.sees_all_keys) return first_row_;
    if (optional_.positions != kNone) {
      return writer_.index_at(optional_.positions, rows_.start, writer_.integer(0));
    }
    return writer_.position(id_, "position", attention_.first_query) + first_row_;
  }

  Range head_columns(int64_t index, int64_t width) const {
    return {(first_head_ + index) * width, {width}};
  }

  /// A row that has one value for each head, as a column that lines up with the tile's rows.
  Value per_head(NodeId id) {
    return writer_.transpose(writer_.real_tile(id, writer_.whole(1), {first_head_, {packed_}}));
  }

  /// The body's variables for some of the tile's rows, which are queries or else heads.
  BodyWriter body_for(Range rows) {
    return BodyWriter(writer_, node_, visibility_.body)
        .with(variable::kRow, Direction::Rows, rows.from(first_row_ + rows.start))
        .with(variable::kQuery, Direction::Rows, rows.from(first_query() + rows.start))
        .with(variable::of_axis(3), sequence_)
        .with(variable::kHead, Direction::Rows, {first_head_, {packed_}});
  }
  BodyWriter body_for_tile() { return body_for(rows_.from(writer_.integer(0))); }

  /// From the first key that any of the tile's queries sees to one past the last.
  std::pair<Value, Value> keys_seen() {
    const Value count = writer_.count_of(rows_.axis);
    Value begin = writer_.integer(0);
    Value end = optional_.pages == kNone ? writer_.length(key_extent())
                                         : writer_.size(key_count(writer_.graph(), node_).offset);
    for (const auto& [first, rises] : visibility_.firsts) {
      if (rises || has_one_query())
        begin = max(begin, body_for({writer_.integer(0)}).value_of(first) - 1);
    }
    for (const auto& [last, rises] : visibility_.lasts) {
      if (rises || has_one_query()) end = min(end, body_for({count - 1}).value_of(last));
    }
    return {begin, end};
  }

  /// Which of the keys each query sees, unless all of them see all. Distances from the tile's first
  /// key are compared as Reals: those that decide anything are small, and so exact.
  std::optional<Value> mask(const Keys& step) {
    const Range keys = step.range;
    std::optional<Value> seen = step.exist;
    const auto require = [&](Value condition) { seen = seen ? both(*seen, condition) : condition; };
    if (!has_one_query()) {
      const Value key = writer_.iota(Direction::Cols, keys.axis, Element::Real);
      const auto distance = [&](const KeyBound& bound) {
        const Value column =
            writer_.broadcast(body_for_tile().value_of(bound.node), rows_.axis, {});
        return to_real(column - (keys.start + 1));
      };
      for (const KeyBound& first : visibility_.firsts) require(distance(first) <= key);
      for (const KeyBound& last : visibility_.lasts) require(key <= distance(last));
    }
    if (visibility_.rest != kNone) {
      const Value rest =
          body_for_tile().with(variable::kKey, Direction::Cols, keys).value_of(visibility_.rest);
      require(rest.like(0) < rest);
    }
    return seen;
  }

  Running attend(Value begin, Value end) {
    Builder::Values heads;
    for (int64_t index = 0; index < packed_; ++index) {
      heads.push_back(writer_.real_tile(node_.operands[0], rows_, head_columns(index, key_width_)));
    }
    const Value query = writer_.concat(Direction::Rows, heads);
    const Axis height = query.type().rows;
    const auto filled = [&](double value, int64_t width) {
      return writer_.broadcast(writer_.real(value), height, {width});
    };

    const Running nothing{filled(kLowest, 1), filled(0, 1), filled(0, value_width_)};
    const auto attend_between = [&](Value first, Value last) {
      return for_keys(first, last, nothing,
                      {schedule_.tile_depth, [&](const Running& before, const Keys& keys) {
                         return absorb(before, query, keys);
                       }});
    };
    Running all =
        most_keys() <= kManyKeys
            ? attend_between(begin, end)
            : fold(begin, end, kKeysInRun, nothing, [&](Value first, const Running& before) {
                return joined(before, attend_between(first, min(first + kKeysInRun, end)));
              });
    if (!hides_keys()) return all;

    // A zero weight does not hide an infinity or a NaN from a query that does not see it. That is
    // rare, so it is only put right afterwards.
    const Value by_row = writer_.reduce(Primitive::Add, all.weighted * 0);
    const Value nan_or_zero = writer_.reduce(Primitive::Add, writer_.transpose(by_row));
    const Value again = 1 - writer_.any(equal(nan_or_zero, nan_or_zero));
    all.weighted = select(equal(again, writer_.integer(0)), all.weighted, by_row.like(0));
    const auto once_more = [&](const Step::Take& take) {
      all = for_keys(begin, begin + (end - begin) * again, all,
                     {std::min(schedule_.tile_depth, kWaryKeys), take});
    };
    once_more(
        [&](const Running& before, const Keys& keys) { return add_infinities(before, keys); });
    once_more([&](const Running& before, const Keys& keys) {
      return weigh_finite_values(before, query, keys);
    });
    return all;
  }

  int64_t most_keys() const {
    if (visibility_.most_keys != 0) return visibility_.most_keys;
    return optional_.pages != kNone ? key_count(writer_.graph(), node_).offset : key_extent().size;
  }

  bool hides_keys() const {
    const bool has_bounds = !visibility_.firsts.empty() || !visibility_.lasts.empty();
    return (has_bounds && !has_one_query()) || visibility_.rest != kNone ||
           attention_.page_rows == 1;
  }

  Running joined(const Running& a, const Running& b) const {
    if (!attention_.normalizes) return {a.peak, a.total, a.weighted + b.weighted};
    const Value peak = max(a.peak, b.peak);
    const Value fade_a = exp(a.peak - peak);
    const Value fade_b = exp(b.peak - peak);
    return {peak, a.total * fade_a + b.total * fade_b, a.weighted * fade_a + b.weighted * fade_b};
  }

  Running for_keys(Value begin, Value end, const Running& start, const Step& step) {
    if (attention_.page_rows == 1) return for_chosen(begin, end, start, step);
    if (attention_.page_rows == 0) return for_run(begin, end, first_key_, start, step);
    const int64_t size = attention_.page_rows;
    const bool is_shared = writer_.graph()[optional_.pages].type.is_one_row();
    const Value list = is_shared ? writer_.integer(0) : rows_.start;
    const Value pages =
        select(begin < end, (max(end, writer_.integer(0)) + (size - 1)) / size, writer_.integer(0));
    return fold(begin / size, pages, 1, start, [&](Value page, const Running& before) {
      const Value shift = (writer_.index_at(optional_.pages, list, page) - page) * size;
      return for_run(max(begin, page * size), min(end, (page + 1) * size), shift, before, step);
    });
  }

  /// A loop that carries only the parts of a Running that can change.
  Running fold(Value begin, Value end, int64_t step, const Running& start,
               const std::function<Running(Value, const Running&)>& body) {
    std::vector<Value Running::*> parts;
    if (attention_.normalizes) parts = {&Running::peak, &Running::total};
    parts.push_back(&Running::weighted);
    const auto pack = [&](const Running& running) {
      Builder::Values values;
      for (const auto part : parts) values.push_back(running.*part);
      return values;
    };
    const auto unpack = [&](const Builder::Values& values) {
      Running running = start;
      for (size_t index = 0; index < parts.size(); ++index) running.*parts[index] = values[index];
      return running;
    };
    return unpack(writer_.loop(begin, end, step, pack(start),
                               [&](Value index, const Builder::Values& carried) {
                                 return pack(body(index, unpack(carried)));
                               }));
  }

  /// Keys that lie one after another, `shift` rows further on than their numbers say.
  Running for_run(Value begin, Value end, Value shift, const Running& start, const Step& step) {
    const int64_t depth = step.keys;
    return fold(begin, end, depth, start, [&](Value first, const Running& before) {
      const Range keys = writer_.bounded(first, depth, end, begin.known_integer() == 0);
      return step.take(before, {keys, [&](NodeId table, Range cols) {
                                  return writer_.real_tile(table, keys.from(first + shift), cols);
                                }});
    });
  }

  /// Past `end` the last key fills the tile, so that no row is read that the query does not see.
  Running for_chosen(Value begin, Value end, const Running& start, const Step& step) {
    const int64_t depth = step.keys;
    return fold(begin, end, depth, start, [&](Value first, const Running& before) {
      const auto fetch = [&](NodeId table, Range cols) {
        Builder::Values rows;
        for (int64_t offset = 0; offset < depth; ++offset) {
          const Value key = min(first + offset, end - 1);
          rows.push_back(writer_.real_tile(
              table, {writer_.index_at(optional_.pages, rows_.start, key)}, cols));
        }
        return writer_.concat(Direction::Rows, rows);
      };
      const Value exist = writer_.iota(Direction::Cols, {depth}, Element::Int) < end - first;
      return step.take(before, {{first, {depth}}, fetch, exist});
    });
  }

  /// A tile of keys or values for each of the task's groups.
  Builder::Values group_tiles(const Fetch& fetch, NodeId id, int64_t width) {
    const int64_t group_heads = attention_.heads / attention_.groups;
    const Value first = first_head_ / group_heads;
    Builder::Values tiles;
    for (int64_t group = 0; group < ceil_div(packed_, group_heads); ++group)
      tiles.push_back(fetch(id, {(first + group) * width, {width}}));
    return tiles;
  }

  /// Each group's rows of `left` times its own tile.
  Value dot_by_group(Value left, const Builder::Values& tiles, std::optional<Value> addend = {}) {
    const int64_t height = left.type().rows.size / std::ssize(tiles);
    Builder::Values products;
    for (const Value tile : tiles) {
      const auto rows_of = [&](Value all) {
        return writer_.slice(all, Direction::Rows, std::ssize(products) * height, height);
      };
      products.push_back(addend ? writer_.dot(rows_of(left), tile, rows_of(*addend))
                                : writer_.dot(rows_of(left), tile));
    }
    return writer_.concat(Direction::Rows, products);
  }

  /// A key that a query does not see has the score that gives it no weight.
  Value scores_of(Value query, Keys keys) {
    Builder::Values key_tiles = group_tiles(keys.fetch, node_.operands[1], key_width_);
    keys.range.axis = key_tiles[0].type().rows;
    for (Value& tile : key_tiles) tile = writer_.transpose(tile);
    Value scores = dot_by_group(query, key_tiles) * attention_.scale;
    const Axis height = scores.type().rows;
    if (visibility_.score != kNone) {
      BodyWriter body = body_for_tile()
                            .with(variable::kKey, Direction::Cols, keys.range)
                            .with(variable::kScore, scores);
      scores =
          to_real(writer_.broadcast(body.value_of(visibility_.score), height, keys.range.axis));
    }
    const std::optional<Value> seen = mask(keys);
    return seen ? select(*seen, scores, writer_.real(attention_.normalizes ? -kInfinity : 0))
                : scores;
  }

  Running absorb(const Running& before, Value query, const Keys& keys) {
    const Value scores = scores_of(query, keys);
    const Builder::Values values = group_tiles(keys.fetch, node_.operands[2], value_width_);
    Running next = before;
    if (!attention_.normalizes) {
      next.weighted = dot_by_group(scores, values, before.weighted);
      return next;
    }
    next.peak = max(writer_.reduce(Primitive::Max, scores), before.peak);
    const Value weights = exp(scores - next.peak);
    const Value fade = exp(before.peak - next.peak);
    next.total = before.total * fade + writer_.reduce(Primitive::Add, weights);
    next.weighted = dot_by_group(weights, values, before.weighted * fade);
    return next;
  }

  /// Adds the infinities and NaNs among the values that each query sees. For each query and column,
  /// it counts the values that are +inf and those that are -inf, and a NaN counts as both. One
  /// matrix multiplication gives both counts, because the second is scaled by `unit`, and neither
  /// can reach half of that.
  Running add_infinities(Running running, Keys keys) {
    // A task with a mask has one group.
    const Value value = group_tiles(keys.fetch, node_.operands[2], value_width_)[0];
    keys.range.axis = value.type().rows;
    const double unit = 4 * kWaryKeys;
    const Value zero = value.like(0);
    const Value pulls = select(value < kInfinity, zero, value.like(1)) +
                        select(value.like(-kInfinity) < value, zero, value.like(unit));
    const Value seen = writer_.broadcast(select(*mask(keys), value.like(1), zero),
                                         running.weighted.type().rows, keys.range.axis);
    const Value counts = writer_.dot(seen, pulls);
    const double rounder = 0x1.8p23 * unit;
    const Value down = (counts + rounder) - rounder;
    running.weighted = running.weighted + select(down < counts, value.like(kInfinity), zero) +
                       select(zero < down, value.like(-kInfinity), zero);
    return running;
  }

  /// For when the peaks are known.
  Running weigh_finite_values(Running running, Value query, const Keys& keys) {
    const Value scores = scores_of(query, keys);
    const Value value = group_tiles(keys.fetch, node_.operands[2], value_width_)[0];
    const Value zero = value.like(0);
    running.weighted = writer_.dot(attention_.normalizes ? exp(scores - running.peak) : scores,
                                   select(equal(value * 0, zero), value, zero), running.weighted);
    return running;
  }

  void store_part(const Running& part, Value split) {
    const std::array values{part.weighted, part.peak, part.total};
    for (int64_t index = 0; index < packed_; ++index) {
      const Value row = (first_head_ + index) * schedule_.key_splits + split;
      for (size_t which = 0; which < values.size(); ++which) {
        writer_.store(writer_.buffer(writer_.task().partials[which]), row, writer_.integer(0),
                      writer_.slice(values.at(which), Direction::Rows, index, 1));
      }
    }
  }

  Running merge_parts() {
    const auto parts = [&](size_t which, int64_t width) {
      return writer_.load(writer_.buffer(writer_.task().partials[which]),
                          {first_head_ * schedule_.key_splits, {schedule_.key_splits}},
                          writer_.whole(width));
    };
    const Value peaks = writer_.transpose(parts(1, 1));
    const Value peak = writer_.reduce(Primitive::Max, peaks);
    const Value fades = exp(peaks - peak);
    const Value total = writer_.reduce(Primitive::Add, fades * writer_.transpose(parts(2, 1)));
    return {peak, total, writer_.dot(fades, parts(0, value_width_))};
  }

  Value log_sum_exp(const Running& all) {
    const auto ln = [&](Value x) { return writer_.apply(Primitive::Ln, {x}); };
    if (optional_.sinks == kNone) return all.peak + ln(all.total);
    const Value sink = per_head(optional_.sinks);
    const Value peak = max(sink, all.peak);
    return peak + ln(all.total * exp(all.peak - peak) + exp(sink - peak));
  }

  void finish(const Running& all) {
    Value total = all.total;
    if (optional_.sinks != kNone) total = total + exp(per_head(optional_.sinks) - all.peak);
    // A query that sees no key gives zeros.
    const Value result = attention_.normalizes
                             ? all.weighted * select(equal(total, total.like(0)), total, 1 / total)
                             : all.weighted;
    if (const NodeId second = second_result_of(writer_.graph(), id_); second != kNone) {
      const Value column = log_sum_exp(all);
      writer_.store(writer_.buffer_of(second), rows_.start, first_head_,
                    packed_ == 1 ? column : writer_.transpose(column));
    }
    for (int64_t index = 0; index < packed_; ++index) {
      const Range cols = head_columns(index, value_width_);
      writer_.define(id_, rows_, cols,
                     packed_ == 1 ? result : writer_.slice(result, Direction::Rows, index, 1));
      writer_.store_results(rows_, cols);
    }
  }

  TaskWriter& writer_;
  NodeId id_;
  const Node& node_;
  const op::Attention& attention_;
  AttentionOperands optional_;
  Visibility visibility_;
  const Schedule& schedule_;
  int64_t key_width_;
  int64_t value_width_;
  int64_t packed_;
  Range rows_;
  Value first_row_;  ///< Within its matrix of the batch,
  Value first_key_;  ///< and where that matrix's keys start.
  Value sequence_;   ///< That matrix, from 1.
  Value first_head_;
};

}  // namespace

void write_attend(TaskWriter& writer) { AttendWriter(writer).write(); }

}  // namespace logos::tile
