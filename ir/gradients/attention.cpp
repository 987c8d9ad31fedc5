// Attention's gradients are attentions too, with no softmax, so their scores are computed again by
// tiles and memory stays linear in the length. With L the log sum exp, and D the sum of G Y:
//
//   P = exp(score - L)     S = P (G.V - D), times the slope of the program's own score
//
//   the queries' gradient weighs the keys by S
//   the keys' weighs the queries by S, and the values' weighs G by P; there keys act as queries
#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "ir/gradients/backward.h"
#include "ir/gradients/new_body.h"
#include "ir/masks.h"

namespace logos::gradients {
namespace {

/// A query and a key of one head, within a body.
struct Pair {
  Place batch;
  Expr sequence;  ///< The batch as one number.
  Expr row;
  Expr head;
  Expr key;
};

class AttentionGradient {
 public:
  AttentionGradient(const op::Attention& attention, const Step& step)
      : attention_(attention),
        step_(step),
        tape_(step.tape()),
        node_(step.y.node()),
        operands_(step.y.operands()),
        places_(places_of(attention)),
        visibility_(visibility_of(tape_, node_)),
        group_size_(attention.heads / attention.groups),
        key_width_(operands_[0].type().cols() / attention.heads),
        value_width_(node_.type.cols() / attention.heads),
        batch_(node_.type.shape.begin(), node_.type.shape.end() - std::min(2, node_.type.rank())) {}

  Gradients all() {
    const bool is_tiled = can_tile();
    Gradients gradients(operands_.size());
    if (!is_tiled || operands_.size() > places_.end) {
      gradients = through(operands_,
                          [&](const std::vector<Expr>& operands) { return spelled_out(operands); });
    }
    if (!is_tiled) return gradients;

    const TensorType per_head = with_width(node_.type, attention_.heads);
    if (attention_.normalizes) {
      log_sums_ = make(op::LogSumExp{}, {step_.y}, per_head);
      if (step_.gradient)
        offsets_ = reshaped(row_sums(with_runs(step_.gradient * step_.y, attention_.heads)),
                            per_head.shape);
      if (step_.of_second) offsets_ = plus(offsets_, -step_.of_second);
    }
    gradients[0] = of_queries();
    gradients[1] = of_table(1, operands_[0]);
    gradients[2] = step_.gradient ? of_table(2, step_.gradient) : Expr{};
    if (attention_.has_sinks) {
      const Expr sinks = operands_[places_.sinks];
      gradients[places_.sinks] =
          -summed_to(exp(sinks - log_sums_) * offsets_, per_head.shape, sinks.type().shape);
    }
    return gradients;
  }

 private:
  /// With pages, no key knows its queries.
  bool can_tile() const {
    const std::vector<Variables> read = variables_read(visibility_.body);
    for (NodeId id = 0; id < visibility_.body.size(); ++id) {
      if (visibility_.body[id].is<op::Fold>() && (read[id] & only(variable::kScore)) != 0)
        return false;
    }
    return attention_.page_rows == 0 &&
           std::ranges::all_of(batch_ | std::views::drop(1), &Extent::is_fixed);
  }

  static Expr read(NewBody& body, Expr tensor, const Pair& pair, Expr row, Expr column) {
    Place place = pair.batch;
    place.insert(place.end(), {row, column});
    return body.at(tensor, place);
  }

  Expr group_of(const Pair& pair) const { return quotient(pair.head - 1, group_size_); }

  /// The attention's own score and mask, for this pair.
  BodyCopy own_body(NewBody& body, const std::vector<Expr>& operands, const Pair& pair) const {
    const Expr position = attention_.has_positions ? read(body, operands[places_.positions], pair,
                                                          pair.row, body.integer(1))
                                                   : pair.row + body.number(attention_.first_query);
    return {body,
            visibility_.body,
            operands,
            {{variable::kRow, pair.row},
             {variable::kHead, pair.head},
             {variable::kQuery, position},
             {variable::kKey, pair.key},
             {variable::of_axis(3), pair.sequence}}};
  }

  Expr is_seen(BodyCopy own) const {
    Expr seen;
    for (const NodeId condition : visibility_.conditions) {
      const Expr holds = own(condition);
      seen = both(seen, visibility_.conditions.size() > 1 && !is_comparison(holds)
                            ? map(Pointwise::NotEqual, holds, 0)
                            : holds);
    }
    return seen;
  }

  static bool is_comparison(Expr x) {
    const auto* function = std::get_if<op::Map>(&x.node().op);
    if (function == nullptr) return false;
    const bool joins = function->function == Pointwise::Min || function->function == Pointwise::Max;
    return joins ? std::ranges::all_of(x.operands(), is_comparison)
                 : info(function->function).compares;
  }

  Expr score_of(const BodyCopy& own, Expr scaled) const {
    return visibility_.score == kNone ? scaled
                                      : own.with(variable::kScore, scaled)(visibility_.score);
  }

  /// `row` and `key` are the slots that stand for them in the new attention.
  Pair pair_in(NewBody& body, int row, int key) const {
    Pair pair{.batch = {},
              .sequence = body.variable(variable::of_axis(3), TensorType::of({}, batch_).items()),
              .row = body.variable(row, node_.type.from_end(2).size),
              .head = body.variable(variable::kHead, attention_.heads),
              .key = body.variable(key, operands_[1].type().from_end(2).size)};
    int64_t inner = TensorType::of({}, batch_).items();
    for (const Extent& extent : batch_) {
      inner /= extent.size;
      const Expr whole = quotient(pair.sequence - 1, inner);
      pair.batch.push_back((pair.batch.empty() ? whole : whole % extent.size) + 1);
    }
    return pair;
  }

  /// P, or else S times the scale.
  Expr weight(NewBody& body, const Pair& pair, bool is_of_score) const {
    const Expr scaled = body.variable(variable::kScore, 1);
    const Expr score = score_of(own_body(body, operands_, pair), scaled);
    const Expr share = attention_.normalizes
                           ? exp(score - read(body, log_sums_, pair, pair.row, pair.head))
                           : score;
    if (!is_of_score) return share;

    Expr pull;
    if (step_.gradient) {
      pull = body.sum(body.integer(value_width_), [&](Expr item) {
        return read(body, step_.gradient, pair, pair.row, (pair.head - 1) * value_width_ + item) *
               read(body, operands_[2], pair, pair.key, group_of(pair) * value_width_ + item);
      });
    }
    if (attention_.normalizes) {
      const Expr offset = read(body, offsets_, pair, pair.row, pair.head);
      pull = share * (pull ? pull - offset : -offset);
    }
    Expr slope = real(body.graph(), 0);
    if (!pull) return slope;
    backpropagate(score, pull * attention_.scale, [&](Expr leaf, Expr gradient) {
      if (leaf == scaled) slope = gradient;
    });
    return slope;
  }

  Expr of_queries() const {
    op::Attention weighing = attention_;
    weighing.normalizes = weighing.has_sinks = false;
    std::vector<Expr> operands{operands_[0], operands_[1], operands_[1]};
    for (size_t place = places_.row_starts; place < places_.end; ++place)
      operands.push_back(operands_[place]);
    NewBody body(tape_, operands);
    const Pair pair = pair_in(body, variable::kRow, variable::kKey);
    std::vector<std::pair<std::string, Expr>> results{
        {"score", weight(body, pair, /*is_of_score=*/true)}};
    if (const NodeId mask = result_named(&visibility_.body, "mask"); mask != kNone) {
      BodyCopy own = own_body(body, operands_, pair);
      results.emplace_back(
          "mask", own.with(variable::kQuery, body.variable(variable::kQuery, INT32_MAX))(mask));
    }
    return body.finish(weighing, with_kind(operands_[0].type(), Kind::Real), results);
  }

  /// For the keys or the values. Each head has its own, and a group's are then added.
  Expr of_table(size_t table, Expr weighed) const {
    const auto by_head = [&](Expr x, int64_t heads_in_group) {
      return with_runs(with_runs(x, attention_.groups), heads_in_group);
    };
    Expr keys = operands_[1];
    if (group_size_ > 1) {
      Shape shape = by_head(keys, 1).type().shape;
      shape.end()[-2] = {group_size_};
      keys = reshaped(spread(by_head(keys, 1), shape),
                      with_width(keys.type(), attention_.heads * key_width_).shape);
    }
    NewBody body(tape_, {keys, operands_[0], weighed});
    const Pair pair = pair_in(body, variable::kKey, variable::kRow);
    std::vector<std::pair<std::string, Expr>> results{
        {"score", weight(body, pair, /*is_of_score=*/table == 1)}};
    if (const Expr seen = is_seen(own_body(body, operands_, pair)))
      results.emplace_back("mask", seen);
    const op::Attention turned{.heads = attention_.heads,
                               .groups = attention_.heads,
                               .scale = attention_.scale,
                               .sees_all_keys = true,
                               .normalizes = false};
    const Expr each = body.finish(turned, with_width(keys.type(), weighed.type().cols()), results);
    if (group_size_ == 1) return each;
    const Expr parts = by_head(each, group_size_);
    return reshaped(summed(parts, 1U << (parts.type().rank() - 2)), operands_[table].type().shape);
  }

  /// With all its scores in one tensor, of the batch by rows by heads by keys.
  Spelling spelled_out(const std::vector<Expr>& operands) const {
    const Position keys = key_count(tape_, node_);
    Shape shape = batch_;
    shape.insert(shape.end(), {node_.type.from_end(2),
                               {attention_.heads},
                               attention_.page_rows == 0 ? operands[1].type().from_end(2)
                                                         : Extent{keys.offset}});
    const auto pair_at = [&](NewBody& body, const Place& place, Expr key) {
      Pair pair{
          {place.begin(), place.end() - 3}, body.integer(1), place.end()[-3], place.end()[-2], key};
      for (size_t axis = 0; axis < batch_.size(); ++axis)
        pair.sequence = (pair.sequence - 1) * body.length(batch_[axis]) + place[axis];
      return pair;
    };
    // A row that takes no part may hold anything. In a second derivative that is true of the
    // queries too, and of all that the score reads.
    const auto if_seen = [&](NewBody& body, const Pair& pair, Expr item) {
      return where(is_seen(own_body(body, operands, pair)), item, 0);
    };
    const auto from_table = [&](NewBody& body, size_t table, const Pair& pair, int64_t width,
                                Expr item) {
      Expr row = pair.key;
      if (const int64_t size = attention_.page_rows) {
        const Expr pages = operands[places_.pages];
        const Expr list = pages.type().is_one_row() ? body.integer(1) : pair.row;
        const Expr page = read(body, pages, pair, list, quotient(row - 1, size) + 1);
        row =
            (clamped(page, 1, operands[1].type().rows() / size) - 1) * size + (row - 1) % size + 1;
      }
      return if_seen(body, pair,
                     read(body, operands[table], pair, row, group_of(pair) * width + item));
    };

    const Expr products = formula(tape_, shape, [&](NewBody& body, const Place& place) {
      const Pair pair = pair_at(body, place, place.back());
      return body.sum(body.integer(key_width_), [&](Expr item) {
        const Expr column = (pair.head - 1) * key_width_ + item;
        return if_seen(body, pair, read(body, operands[0], pair, pair.row, column)) *
               from_table(body, 1, pair, key_width_, item);
      });
    });
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    Expr weights = formula(tape_, shape, [&](NewBody& body, const Place& place) {
      const Pair pair = pair_at(body, place, place.back());
      BodyCopy own = own_body(body, operands, pair);
      const Expr seen = is_seen(own);
      own.replace = [&](BodyCopy& each, NodeId id) {
        const Node& node = each.from[id];
        if (!node.is<op::Item>() || node.type.kind == Kind::Int) return Expr{};
        BodyCopy plain = each;
        plain.replace = nullptr;
        return where(seen, plain(id), 0);
      };
      const Expr score =
          score_of(own, body.at(products, place) * real(body.graph(), attention_.scale));
      return where(seen, score * real(body.graph(), 1), attention_.normalizes ? kHidden : 0);
    });
    Spelling spelling;
    if (attention_.normalizes) {
      // As the shift, the log sum exp itself keeps every power at most 1.
      Expr shift =
          with_runs(make(op::LogSumExp{}, {step_.y}, with_width(node_.type, attention_.heads)),
                    attention_.heads);
      shift = make(op::OwnGradient{}, {where(equal(shift, kHidden), 0, shift)}, shift.type());
      weights = exp(weights - shift);
      Expr total = row_sums(weights);
      if (attention_.has_sinks)
        total = total + exp(reshaped(operands[places_.sinks], {{attention_.heads}, {}}) - shift);
      total = where(equal(total, 0), 1, total);
      weights = weights / total;
      if (step_.of_second)
        spelling.emplace_back(map(Pointwise::Ln, {total}),
                              reshaped(step_.of_second, total.type().shape));
    }
    if (!step_.gradient) return spelling;
    const Extent all_keys = std::exchange(shape.back(), {value_width_});
    spelling.emplace_back(formula(tape_, shape,
                                  [&](NewBody& body, const Place& place) {
                                    return body.sum(body.length(all_keys), [&](Expr key) {
                                      Place of_key = place;
                                      of_key.back() = key;
                                      return body.at(weights, of_key) *
                                             from_table(body, 2, pair_at(body, place, key),
                                                        value_width_, place.back());
                                    });
                                  }),
                          reshaped(step_.gradient, shape));
    return spelling;
  }

  const op::Attention& attention_;
  const Step& step_;
  Graph& tape_;
  Node node_;
  std::vector<Expr> operands_;
  AttentionPlaces places_;
  Visibility visibility_;
  int64_t group_size_;
  int64_t key_width_;
  int64_t value_width_;
  Shape batch_;
  Expr log_sums_;
  Expr offsets_;  ///< D, less the gradient of L.
};

}  // namespace

Gradients rule(const op::Attention& attention, const Step& step) {
  return AttentionGradient(attention, step).all();
}

}  // namespace logos::gradients
