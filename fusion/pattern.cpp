#include "fusion/pattern.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>
#include <span>

#include "ir/masks.h"

namespace logos {
namespace {

/// Where a pattern leaves the choice of a node open (a sibling, or one reader among many), only
/// this many candidates on either side are tried. Overlapping matches merge, so longer runs of
/// siblings still end up together.
constexpr ptrdiff_t kWindow = 4;

/// For each node of the pattern, the subject's node that it stands for, or kNone.
using Assignment = std::vector<NodeId>;

bool has_clauses_of(const Node& found, const Node& wanted) {
  const auto clauses = [](const Node& node) {
    const auto& attention = node.as<op::Attention>();
    return std::array{attention.window != 0,
                      attention.chunk != 0,
                      attention.prefix.has_value(),
                      attention.has_sinks,
                      attention.has_row_starts,
                      result_named(node.body.get(), "score") != kNone,
                      result_named(node.body.get(), "mask") != kNone,
                      !attention.normalizes,
                      attention.has_positions,
                      attention.page_rows == 1,
                      attention.page_rows > 1};
  };
  return std::ranges::equal(clauses(found), clauses(wanted), std::greater_equal{});
}

bool is_same_op(const Node& found, const Node& wanted) {
  if (found.op.index() != wanted.op.index()) return false;
  if (found.is<op::Formula, op::RowLoop>()) return true;
  if (found.operands.size() < wanted.operands.size()) return false;
  if (op_name(found) != op_name(wanted)) return false;
  if (found.is<op::TopK>())
    return found.as<op::TopK>().groups > 1 || wanted.as<op::TopK>().groups == 1;
  return !found.is<op::Attention>() || has_clauses_of(found, wanted);
}

/// A low-precision tensor in an exemplar matches only a low-precision tensor.
bool has_formats_of(const Graph& graph, const Node& found, const Graph& exemplar,
                    const Node& wanted) {
  for (size_t index = 0; index < std::min(found.operands.size(), wanted.operands.size()); ++index) {
    const NodeId table = wanted.operands[index];
    if (!exemplar[table].is_leaf() || exemplar[table].type.kind == Kind::Int ||
        format_of(exemplar, table) == DType::F32)
      continue;
    if (constant_type(graph, found.operands[index]) == DType::F32) return false;
  }
  return true;
}

bool is_given_row(const Subject& subject, NodeId id) {
  return subject.graph[id].type.is_one_row() && !subject.is_op[source_of_items(subject.graph, id)];
}

bool can_stand_for(const Node& found, const Node& wanted, Family family) {
  switch (family) {
    case Family::Itself: return is_same_op(found, wanted);
    case Family::Activation:
      return found.is<op::Map>() && info(found.as<op::Map>().function).is_activation;
    case Family::Pointwise: return found.is<op::Map>();
    case Family::Norm:
      return found.is<op::Norm>() && found.as<op::Norm>().kind != op::NormKind::Softmax;
    case Family::View: return found.is<op::View>();
    case Family::Reduction: return found.is<op::Reduce, op::Norm>();
    case Family::Anything: break;
  }
  return true;
}

std::span<const NodeId> near(std::span<const NodeId> sorted, NodeId centre) {
  const ptrdiff_t middle = std::ranges::lower_bound(sorted, centre) - sorted.begin();
  const ptrdiff_t begin = std::max<ptrdiff_t>(0, middle - kWindow);
  return sorted.subspan(begin, std::min(std::ssize(sorted), middle + kWindow + 1) - begin);
}

/// Finds the matches of one component: first its ops, and then how their operands line up.
class ComponentSearch {
 public:
  ComponentSearch(const Pattern& pattern, const Subject& subject, std::span<const NodeId> ops)
      : pattern_(pattern), subject_(subject), ops_(ops), at_(pattern.graph.nodes.size(), kNone) {}

  std::vector<Assignment> run() && {
    place(0);
    return std::move(found_);
  }

 private:
  std::span<const NodeId> candidates(NodeId wanted) const {
    for (const NodeId reader : pattern_.readers[wanted]) {
      if (at_[reader] != kNone) return subject_.graph[at_[reader]].operands;
    }
    for (const NodeId operand : pattern_.graph[wanted].operands) {
      if (at_[operand] != kNone) return near(subject_.readers[at_[operand]], at_[ops_[0]]);
    }
    switch (pattern_.family[wanted]) {
      case Family::Itself: return subject_.ops_by_index.at(pattern_.graph[wanted].op.index());
      case Family::Activation:
      case Family::Pointwise: return subject_.ops_by_index.at(Op(op::Map{}).index());
      case Family::Norm: return subject_.ops_by_index.at(Op(op::Norm{}).index());
      default: return subject_.ops;
    }
  }

  bool passes_row_guard(const Node& node) const {
    if (pattern_.rows == RowGuard::Any) return true;
    const Node& counted =
        node.is<op::SetRows, op::Argmax>() ? subject_.graph[node.operands.back()] : node;
    const bool is_one = counted.type.is_one_row() ||
                        (node.is<op::Attention>() && goes_row_by_row(subject_.graph, node));
    return is_one == (pattern_.rows == RowGuard::One);
  }

  void place(size_t step) {
    if (step == ops_.size()) return wire(0, 0, 0);
    const NodeId wanted = ops_[step];
    for (const NodeId id : candidates(wanted)) {
      const Node& node = subject_.graph[id];
      if (!subject_.is_op[id] ||
          !can_stand_for(node, pattern_.graph[wanted], pattern_.family[wanted]))
        continue;
      if (std::ranges::count(at_, id) != 0 || (step == 0 && !passes_row_guard(node))) continue;
      if (!has_formats_of(subject_.graph, node, pattern_.graph, pattern_.graph[wanted])) continue;
      at_[wanted] = id;
      place(step + 1);
      at_[wanted] = kNone;
    }
  }

  bool is_free(NodeId wanted, NodeId reader) const {
    const Node& node = pattern_.graph[wanted];
    return !is_op(node) && !node.is<op::Number>() && pattern_.readers[wanted].size() == 1 &&
           std::ranges::count(pattern_.graph[reader].operands, wanted) == 1;
  }

  /// Pairs operand `index` of op `step` with one of its match's operands that is not `taken`.
  void wire(size_t step, size_t index, uint64_t taken) {
    if (step == ops_.size()) return found_.push_back(at_);
    const Node& op = pattern_.graph[ops_[step]];
    if (index == op.operands.size()) return wire(step + 1, 0, 0);

    const NodeId wanted = op.operands[index];
    const Family family = pattern_.family[ops_[step]];
    const bool free = is_free(wanted, ops_[step]);
    if (free && (family != Family::Itself || op.is<op::Formula, op::RowLoop>()))
      return wire(step, index + 1, taken);

    const Node& match = subject_.graph[at_[ops_[step]]];
    const bool any_order = op.is<op::Formula, op::RowLoop>() || family == Family::Pointwise ||
                           family == Family::Anything ||
                           (op.is<op::Map>() && info(op.as<op::Map>().function).commutes);
    const NodeId before = at_[wanted];
    // `taken` has a bit for each of the first 64 operands, and a formula may have more.
    for (size_t place = 0; place < std::min<size_t>(match.operands.size(), 64); ++place) {
      const NodeId id = match.operands[place];
      if ((taken >> place & 1U) != 0 || (!any_order && place != index)) continue;
      if (before != kNone && before != id) continue;
      if (subject_.graph[id].is<op::Number>() != pattern_.graph[wanted].is<op::Number>()) continue;
      if (pattern_.is_given[wanted] && !is_given_row(subject_, id)) continue;
      if (pattern_.is_single_row[wanted] && !subject_.graph[id].type.is_one_row()) continue;
      if (!free && !subject_.graph[id].is<op::Number>()) at_[wanted] = id;
      wire(step, index + 1, taken | uint64_t{1} << place);
      at_[wanted] = before;
    }
  }

  const Pattern& pattern_;
  const Subject& subject_;
  std::span<const NodeId> ops_;
  Assignment at_;
  std::vector<Assignment> found_;
};

std::vector<NodeId> matched(std::span<const NodeId> ops, const Assignment& assignment) {
  std::vector<NodeId> nodes;
  for (const NodeId op : ops) nodes.push_back(assignment[op]);
  return nodes;
}

bool depends_on(const Graph& graph, std::vector<NodeId> pending, std::span<const NodeId> others) {
  const NodeId earliest = std::ranges::min(others);
  std::set<NodeId> seen;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (std::ranges::count(others, id) != 0) return true;
    for (const NodeId operand : graph[id].operands) {
      if (operand >= earliest && seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return false;
}

/// Extends each match of the ops `placed` by the nearby matches of one more component that agree
/// with it on the shared wildcards, and that neither feed it nor need it.
std::vector<Assignment> join(const std::vector<Assignment>& matches, std::span<const NodeId> placed,
                             const std::vector<Assignment>& additions,
                             std::span<const NodeId> added, const Graph& graph) {
  if (matches.empty() || additions.empty()) return {};
  std::vector<NodeId> shared;
  for (NodeId id = 0; id < std::ssize(matches[0]); ++id) {
    if (matches[0][id] != kNone && additions[0][id] != kNone) shared.push_back(id);
  }
  struct Bucket {
    std::vector<NodeId> roots;
    std::multimap<NodeId, const Assignment*> by_root;
  };
  std::map<std::vector<NodeId>, Bucket> buckets;
  for (const Assignment& addition : additions) {
    Bucket& bucket = buckets[matched(shared, addition)];
    const NodeId root = addition[added[0]];
    if (!bucket.by_root.contains(root)) bucket.roots.push_back(root);
    bucket.by_root.emplace(root, &addition);
  }

  std::vector<Assignment> joined;
  for (const Assignment& match : matches) {
    const Bucket& bucket = buckets[matched(shared, match)];
    const std::vector<NodeId> ours = matched(placed, match);
    for (const NodeId root : near(bucket.roots, ours[0])) {
      for (auto [entry, end] = bucket.by_root.equal_range(root); entry != end; ++entry) {
        const std::vector<NodeId> theirs = matched(added, *entry->second);
        if (depends_on(graph, ours, theirs) || depends_on(graph, theirs, ours)) continue;
        Assignment& both = joined.emplace_back(match);
        std::ranges::transform(match, *entry->second, both.begin(), std::ranges::max);
      }
    }
  }
  return joined;
}

}  // namespace

Pattern make_pattern(const Graph& exemplar, const Guards& guards) {
  Pattern pattern{exemplar, guards.rows, {}, readers_of(exemplar), {}, {}};
  for (const Node& node : exemplar.nodes) {
    const auto varied =
        std::ranges::find(guards.varied, op_name(node), &std::pair<std::string, Family>::first);
    pattern.family.push_back(varied == guards.varied.end() ? Family::Itself : varied->second);
    pattern.is_given.push_back(node.is_leaf() && std::ranges::count(guards.given, node.name) != 0);
    pattern.is_single_row.push_back(std::ranges::count(guards.single_rows, node.name) != 0);
  }

  std::vector<bool> placed(exemplar.nodes.size());
  for (NodeId root = exemplar.size() - 1; root >= 0; --root) {
    std::vector<NodeId> component;
    const auto add = [&](NodeId id) {
      if (placed[id] || !is_op(exemplar[id])) return;
      placed[id] = true;
      component.push_back(id);
    };
    add(root);
    // The component grows as it is walked.
    for (size_t next = 0; next < component.size();) {
      const NodeId id = component[next++];
      std::ranges::for_each(exemplar[id].operands, add);
      std::ranges::for_each(pattern.readers[id], add);
    }
    if (!component.empty()) pattern.components.push_back(std::move(component));
  }
  return pattern;
}

std::vector<std::vector<NodeId>> find_matches(const Pattern& pattern, const Subject& subject) {
  std::vector<Assignment> matches;
  std::vector<NodeId> placed;
  for (const std::vector<NodeId>& component : pattern.components) {
    std::vector<Assignment> found = ComponentSearch(pattern, subject, component).run();
    matches =
        placed.empty() ? std::move(found) : join(matches, placed, found, component, subject.graph);
    placed.insert(placed.end(), component.begin(), component.end());
  }

  std::set<std::vector<NodeId>> distinct;
  for (const Assignment& match : matches) {
    std::vector<NodeId> nodes = matched(placed, match);
    std::ranges::sort(nodes);
    distinct.insert(std::move(nodes));
  }
  return {distinct.begin(), distinct.end()};
}

}  // namespace logos
