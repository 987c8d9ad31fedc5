#include "ir/masks.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "ir/tiling.h"

namespace logos {
namespace {

using enum Pointwise;

constexpr Variables kQueries = only(variable::kQuery) | only(variable::kRow);

/// Bounds are made only of numbers up to this, so that they cannot wrap.
constexpr int64_t kLargestNumber = int64_t{1} << 28;

/// What is loaded is clamped to this, which no term of such numbers and a key reaches.
constexpr int64_t kLargestLoaded = int64_t{1} << 34;

/// What a condition says of the key. Each end is a node, or kNone.
struct Solution {
  NodeId first = kNone;
  NodeId last = kNone;
  bool is_exact = false;  ///< It holds for every key between the ends.
};

class Solver {
 public:
  Solver(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), out_{node.body ? *node.body : Graph{}}, add_(out_.body) {}

  Visibility run() && {
    out_.score = result_named(&out_.body, "score");
    out_.conditions = clauses();
    if (const NodeId mask = result_named(&out_.body, "mask"); mask != kNone)
      out_.conditions.push_back(mask);
    for (const NodeId condition : out_.conditions) require(condition);
    for (const KeyBound& bound : out_.firsts) check_tiles(bound.node);
    for (const KeyBound& bound : out_.lasts) check_tiles(bound.node);
    check_tiles(out_.score);
    check_tiles(out_.rest);
    return std::move(out_);
  }

 private:
  const Node& at(NodeId id) const { return out_.body[id]; }
  bool is(NodeId id, Pointwise function) const {
    return at(id).is<op::Map>() && at(id).as<op::Map>().function == function;
  }
  bool is_variable(NodeId id, int slot) const {
    return at(id).is<op::Input>() && at(id).as<op::Input>().slot == slot;
  }
  bool reads(NodeId id, Variables variables) {
    if (std::ssize(read_) <= id) read_ = variables_read(out_.body);
    return (read_[id] & variables) != 0;
  }
  bool has_key(NodeId id) { return reads(id, only(variable::kKey)); }
  NodeId plus(NodeId id, int64_t number) { return add_.map(Add, {id, add_.integer(number)}); }

  std::vector<NodeId> clauses() {
    const auto& attention = node_.as<op::Attention>();
    const NodeId query = add_.variable(variable::kQuery);
    const NodeId key = add_.variable(variable::kKey);
    std::vector<NodeId> conditions;
    if (!attention.sees_all_keys) {
      const NodeId last = attention.prefix
                              ? add_.map(Max, {query, plus(add_.run_time(*attention.prefix), 1)})
                              : query;
      conditions.push_back(add_.map(LessOrEqual, {key, last}));
    }
    if (attention.window != 0) {
      conditions.push_back(
          add_.map(Less, {add_.map(Subtract, {query, key}), add_.integer(attention.window)}));
    }
    if (attention.chunk != 0) {
      const auto chunk_of = [&](NodeId position) {
        return add_.map(FloorDivide, {plus(position, -1), add_.integer(attention.chunk)});
      };
      conditions.push_back(add_.map(LessOrEqual, {chunk_of(query), chunk_of(key)}));
      note_most_keys(attention.chunk);
    }
    if (const NodeId starts = optional_operands(node_).row_starts; starts != kNone) {
      const NodeId row = add_.variable(variable::kRow);
      const NodeId one = add_.integer(1);
      const bool is_row = graph_[starts].type.is_one_row();
      const NodeId start = add_.item({static_cast<int>(places_of(attention).row_starts)}, Kind::Int,
                                     {is_row ? one : row, is_row ? row : one});
      conditions.push_back(add_.map(LessOrEqual, {start, key}));
    }
    return conditions;
  }

  void note_most_keys(int64_t count) {
    if (count > 0 && (out_.most_keys == 0 || count < out_.most_keys)) out_.most_keys = count;
  }

  /// The front end spells `and` as Min and `or` as Max, of values that are 0 or 1.
  bool is_condition(NodeId id) {
    while (std::ssize(conditions_) <= id) {
      const auto next = static_cast<NodeId>(conditions_.size());
      const std::vector<NodeId>& operands = at(next).operands;
      conditions_.push_back(is(next, Min) || is(next, Max)
                                ? conditions_[operands[0]] && conditions_[operands[1]]
                                : at(next).is<op::Map>() &&
                                      info(at(next).as<op::Map>().function).compares);
    }
    return conditions_[id];
  }

  void require(NodeId condition) {
    if (!required_.insert(condition).second) return;
    if (is(condition, Min) && is_condition(condition)) {
      for (const NodeId part : std::vector(at(condition).operands)) require(part);
      return;
    }
    note_window(condition);
    const Solution solution = solve(condition);
    if (solution.first != kNone) out_.firsts.push_back({solution.first, rises(solution.first)});
    if (solution.last != kNone) out_.lasts.push_back({solution.last, rises(solution.last)});
    if (solution.is_exact) return;
    const NodeId truth = add_.map(NotEqual, {condition, add_.integer(0)});
    out_.rest = out_.rest == kNone ? truth : add_.map(Min, {out_.rest, truth});
  }

  /// query - key < W. It only guides the schedule, so other spellings may go unnoticed.
  void note_window(NodeId id) {
    if (!is(id, Less) && !is(id, LessOrEqual)) return;
    const NodeId gap = at(id).operands[0];
    const Node& limit = at(at(id).operands[1]);
    if (!node_.as<op::Attention>().sees_all_keys && is(gap, Subtract) && limit.is<op::Number>() &&
        is_variable(at(gap).operands[0], variable::kQuery) &&
        is_variable(at(gap).operands[1], variable::kKey)) {
      note_most_keys(limit.as<op::Number>().integer);
    }
  }

  Solution solve(NodeId id) {
    if (const auto known = solutions_.find(id); known != solutions_.end()) return known->second;
    const Solution solution = solve_anew(id);
    return solutions_[id] = solution;
  }

  Solution solve_anew(NodeId id) {
    if (!is_condition(id) || is(id, NotEqual)) return {};
    const NodeId a = at(id).operands[0];
    const NodeId b = at(id).operands[1];
    if (is(id, Min) || is(id, Max)) {
      const Solution left = solve(a);
      const Solution right = solve(b);
      return is(id, Min) ? both(left, right) : either(left, right);
    }
    if (at(id).type.kind != Kind::Int || has_key(a) == has_key(b) || !is_tame(id)) return {};
    const NodeId term = has_key(a) ? a : b;
    NodeId other = has_key(a) ? b : a;
    if (holds(term, &Node::is<op::Item>)) return {};
    if (holds(other, &Node::is<op::Item>)) {
      other = add_.map(Max, {other, add_.integer(-kLargestLoaded)});
      other = add_.map(Min, {other, add_.integer(kLargestLoaded)});
    }
    if (is(id, Equal)) {
      const Solution below = bound(term, other, true);
      return both(below, bound(term, other, false));
    }
    const bool is_upper = term == a;
    return bound(term, is(id, Less) ? plus(other, is_upper ? -1 : 1) : other, is_upper);
  }

  bool holds(NodeId root, const std::function<bool(const Node&)>& is_sought) const {
    const std::vector<bool> needed = needed_for(out_.body, {root});
    for (NodeId id = 0; id <= root; ++id) {
      if (needed[id] && is_sought(at(id))) return true;
    }
    return false;
  }

  /// Whether it is the same for every head, and has no huge numbers.
  bool is_tame(NodeId root) {
    const auto is_huge = [](const Node& node) {
      const auto* number = std::get_if<op::Number>(&node.op);
      return number != nullptr &&
             (number->integer > kLargestNumber || number->integer < -kLargestNumber);
    };
    return !holds(root, is_huge) && !reads(root, only(variable::kHead) | only(variable::kScore));
  }

  /// Solves term <= limit, or term >= limit, by undoing the term's ops one at a time.
  Solution bound(NodeId term, NodeId limit, bool is_upper) {
    if (is_variable(term, variable::kKey)) {
      return is_upper ? Solution{kNone, limit, true} : Solution{limit, kNone, true};
    }
    if (!at(term).is<op::Map>()) return {};
    const NodeId a = at(term).operands.front();
    const NodeId b = at(term).operands.back();
    if (is(term, Negate)) return bound(a, add_.map(Negate, {limit}), !is_upper);
    if (is(term, Abs) && is_upper) {
      const Solution below = bound(a, limit, true);
      return both(below, bound(a, add_.map(Negate, {limit}), false));
    }
    if (has_key(a) == has_key(b)) return {};
    if (is(term, Add)) {
      return bound(has_key(a) ? a : b, add_.map(Subtract, {limit, has_key(a) ? b : a}), is_upper);
    }
    if (is(term, Subtract)) {
      return has_key(a) ? bound(a, add_.map(Add, {limit, b}), is_upper)
                        : bound(b, add_.map(Subtract, {a, limit}), !is_upper);
    }
    if (!is(term, FloorDivide)) return {};
    const NodeId scaled = add_.map(Multiply, {limit, b});
    return bound(a, is_upper ? plus(add_.map(Add, {scaled, b}), -1) : scaled, is_upper);
  }

  Solution both(const Solution& a, const Solution& b) {
    const auto tighter = [&](Pointwise pick, NodeId x, NodeId y) {
      return x == kNone || y == kNone ? std::max(x, y) : add_.map(pick, {x, y});
    };
    return {tighter(Max, a.first, b.first), tighter(Min, a.last, b.last), a.is_exact && b.is_exact};
  }

  /// Two ranges may have a gap between them, unless both are open at the same end.
  Solution either(const Solution& a, const Solution& b) {
    const auto looser = [&](Pointwise pick, NodeId x, NodeId y) {
      return x == kNone || y == kNone ? kNone : add_.map(pick, {x, y});
    };
    const bool are_nested =
        (a.first == kNone && b.first == kNone) || (a.last == kNone && b.last == kNone);
    return {looser(Min, a.first, b.first), looser(Max, a.last, b.last),
            a.is_exact && b.is_exact && are_nested};
  }

  bool rises(NodeId root) {
    std::vector<bool> rising(root + 1);
    for (NodeId id = 0; id <= root; ++id) {
      const std::vector<NodeId>& operands = at(id).operands;
      if (!reads(id, kQueries) || at(id).is<op::Input>()) {
        rising[id] = true;
      } else if (is(id, Add) || is(id, Max) || is(id, Min)) {
        rising[id] = rising[operands[0]] && rising[operands[1]];
      } else if (is(id, Subtract) || is(id, FloorDivide)) {
        rising[id] = rising[operands[0]] && !reads(operands[1], kQueries);
      } else if (is(id, Multiply) && at(operands[1]).is<op::Number>()) {
        rising[id] = rising[operands[0]] && at(operands[1]).as<op::Number>().integer >= 0;
      }
    }
    return rising[root];
  }

  void check_tiles(NodeId root) {
    if (root == kNone) return;
    const Motion key{{variable::kKey, 1}};
    // Chosen rows come in whole steps, whose last may stand for keys that do not exist.
    const bool is_padded = node_.as<op::Attention>().page_rows == 1 && has_key(root);
    out_.tiles_keys &= !is_padded && tiles_freely(out_.body, root, {}, key);
    out_.tiles_queries &= tiles_freely(out_.body, root, key, one_at_a_time(kQueries));
    out_.tiles_heads &= tiles_freely(out_.body, root, key, {{variable::kHead, 1}});
  }

  const Graph& graph_;
  const Node& node_;
  Visibility out_;
  BodyBuilder add_;
  std::vector<Variables> read_;
  std::vector<bool> conditions_;
  std::set<NodeId> required_;
  std::map<NodeId, Solution> solutions_;
};

}  // namespace

Visibility visibility_of(const Graph& graph, const Node& attention) {
  return Solver(graph, attention).run();
}

bool goes_row_by_row(const Graph& graph, const Node& attention) {
  const auto& attributes = attention.as<op::Attention>();
  // Queries that share one list of pages share their keys.
  const NodeId pages = optional_operands(attention).pages;
  return attributes.has_positions || attributes.page_rows == 1 ||
         (pages != kNone && !graph[pages].type.is_one_row()) ||
         (attention.body && !visibility_of(graph, attention).tiles_queries);
}

}  // namespace logos
