#include "fusion/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "ir/reference.h"

namespace logos {
namespace {

/// A rule is a function whose name starts with this, and the matching `after`.
constexpr std::string_view kBefore = "before";

/// A rule is traced for a matrix and for a batch, because one phrase may give different ops for
/// each.
constexpr std::array kRanks{2, 3};

/// For each node of a pattern, the subject's node that it stands for.
using Found = std::map<NodeId, NodeId>;

class Comparison {
 public:
  /// Unless `is_exact`, sizes and numbers may differ.
  Comparison(const Graph& pattern, const Graph& graph, bool is_exact)
      : pattern_(pattern), graph_(graph), is_exact_(is_exact) {}

  bool agree(NodeId wanted, NodeId id, Found& found) const {
    const Node& ours = pattern_[wanted];
    const Node& theirs = graph_[id];
    if (const auto known = found.find(wanted); known != found.end())
      return known->second == id ||
             (!is_exact_ && ours.is<op::Number>() && theirs.is<op::Number>());
    if (ours.is<op::Input>()) {
      found[wanted] = id;
      return !theirs.is<op::Number>() && theirs.type.kind == ours.type.kind;
    }
    if (ours.op.index() != theirs.op.index() || ours.operands.size() != theirs.operands.size() ||
        (is_exact_ ? describe(ours) != describe(theirs) || ours.type != theirs.type
                   : op_name(ours) != op_name(theirs))) {
      return false;
    }
    const bool commutes = ours.is<op::Map>() && info(ours.as<op::Map>().function).commutes;
    for (size_t swapped = 0; swapped <= (commutes ? 1 : 0); ++swapped) {
      Found tried = found;
      size_t index = 0;
      while (index < ours.operands.size() &&
             agree(ours.operands[index], theirs.operands[index ^ swapped], tried))
        ++index;
      if (index < ours.operands.size()) continue;
      found = std::move(tried);
      found[wanted] = id;
      return true;
    }
    return false;
  }

 private:
  const Graph& pattern_;
  const Graph& graph_;
  bool is_exact_;
};

NodeId result_of(const Graph& graph) { return graph.results.front().node; }

/// The node that an argument became, or kNone if nothing reads it.
NodeId node_for(const Graph& graph, const Argument& argument, int slot) {
  const auto place = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    if (const auto* number = std::get_if<double>(&argument))
      return node.is<op::Number>() && node.as<op::Number>().real == *number;
    return node.is<op::Input>() && node.as<op::Input>().slot == slot;
  });
  return place == graph.nodes.end() ? kNone : static_cast<NodeId>(place - graph.nodes.begin());
}

bool is_read_elsewhere(const Subject& subject, const Graph& pattern, const Found& found) {
  return std::ranges::any_of(found, [&](const auto& pair) {
    const auto is_inside = [&](NodeId reader) {
      return std::ranges::any_of(found, [&](const auto& other) {
        return other.second == reader && !pattern[other.first].is_leaf();
      });
    };
    return !pattern[pair.first].is_leaf() && pair.first != result_of(pattern) &&
           subject.is_op[pair.second] &&
           (subject.is_result[pair.second] ||
            !std::ranges::all_of(subject.readers[pair.second], is_inside));
  });
}

/// A rule may not do arithmetic on a low-precision weight, because the result would be float32.
bool is_wide_constant(const Subject& subject, NodeId id) {
  const DType type = constant_type(subject.graph, id);
  return subject.is_constant[id] && (type == DType::F32 || type == DType::F64);
}

[[noreturn]] void refuse(const Program& program, const std::string& headline) {
  throw Error(
      Diagnostic{.code = "E0611", .span = {source_of(program), 1, 1, 1, 2}, .headline = headline});
}

}  // namespace

Rule::Rule(std::shared_ptr<const Program> program, const std::string& suffix,
           const std::vector<std::string>& constants)
    : program_(std::move(program)),
      before_(std::string(kBefore) + suffix),
      after_("after" + suffix) {
  if (std::ranges::count(functions_of(*program_), after_) == 0)
    refuse(*program_, fmt::format("`{}` has no `{}`", before_, after_));
  for (const std::string& name : parameters_of(*program_, before_))
    is_constant_.push_back(std::ranges::count(constants, name) != 0);
  for (const int rank : kRanks) {
    std::vector<Argument> arguments = example_arguments(*program_, before_, rank, 0);
    if (!examples_.empty() && arguments == examples_[0].arguments) continue;
    Graph graph = trace_function(*program_, before_, arguments, {});
    int slot = 0;
    for (size_t index = 0; index < arguments.size(); ++index) {
      const NodeId id = node_for(graph, arguments[index], slot);
      if (std::holds_alternative<TensorType>(arguments[index])) ++slot;
      if (id != kNone) continue;
      refuse(
          *program_,
          fmt::format(
              "parameter {} of `{}` is no operand of its ops, so no program could give it a value",
              index + 1, before_));
    }
    examples_.push_back({std::move(arguments), std::move(graph)});
  }
}

std::optional<Replacement> Rule::match(const Subject& subject, NodeId root) const {
  const Graph& graph = subject.graph;
  for (const Example& example : examples_) {
    Found found;
    if (!Comparison(example.graph, graph, /*is_exact=*/false)
             .agree(result_of(example.graph), root, found))
      continue;
    std::vector<Argument> arguments;
    std::vector<NodeId> inputs;
    bool fits = true;
    for (const Argument& argument : example.arguments) {
      const NodeId id =
          found.at(node_for(example.graph, argument, static_cast<int>(inputs.size())));
      fits &= !is_constant_[arguments.size()] || is_wide_constant(subject, id);
      const bool is_number = std::holds_alternative<double>(argument);
      arguments.push_back(is_number ? Argument(graph[id].as<op::Number>().real) : graph[id].type);
      if (!is_number) inputs.push_back(id);
    }
    if (!fits) continue;
    Replacement replacement{{}, inputs};
    try {
      const Graph exact = trace_function(*program_, before_, arguments, graph.scalars);
      found.clear();
      if (!Comparison(exact, graph, /*is_exact=*/true).agree(result_of(exact), root, found) ||
          is_read_elsewhere(subject, exact, found))
        continue;
      replacement.graph = trace_function(*program_, after_, arguments, graph.scalars);
    } catch (const Error&) {
      continue;  // The rule is not for these shapes or numbers.
    }
    std::call_once(checked_, [this] { check(); });
    if (replacement.graph[result_of(replacement.graph)].type == graph[root].type)
      return replacement;
  }
  return std::nullopt;
}

/// Compares `before` and `after` at several sizes, with values large enough to overflow a naive
/// `exp`.
void Rule::check() const {
  constexpr double kTolerance = 1e-9;
  constexpr std::array kScales{1.0, 3.0, 500.0};
  std::mt19937 bits;
  for (uint32_t round = 0; round < kScales.size() * kRanks.size(); ++round) {
    const std::vector<Argument> arguments =
        example_arguments(*program_, before_, kRanks.at(round % kRanks.size()), round + 1);
    Bindings bindings;
    for (const Argument& argument : arguments) {
      const auto* type = std::get_if<TensorType>(&argument);
      if (type == nullptr) continue;
      Tensor values(type->kind == Kind::Int ? DType::I64 : DType::F64, type->rows(), type->cols());
      std::normal_distribution<double> normal(0, kScales.at(round / kRanks.size()));
      for (int64_t index = 0; index < values.size(); ++index) values.set_real(index, normal(bits));
      bindings.inputs.push_back(values.shaped(type->actual_shape({})));
    }
    const auto value_of = [&](const std::string& function) {
      return make_reference_engine()
          ->prepare(trace_function(*program_, function, arguments, {}))
          ->run(bindings)
          .front();
    };
    const Tensor wanted = value_of(before_);
    const Tensor got = value_of(after_);
    if (wanted.shape() != got.shape())
      refuse(*program_, fmt::format("`{}` and `{}` give different shapes", before_, after_));
    double largest = 0;
    for (int64_t index = 0; index < wanted.size(); ++index) {
      if (std::isfinite(wanted.real_at(index)))
        largest = std::max(largest, std::abs(wanted.real_at(index)));
    }
    for (int64_t index = 0; index < wanted.size(); ++index) {
      const double item = wanted.real_at(index);
      if (!std::isfinite(item) || std::abs(got.real_at(index) - item) <= kTolerance * largest)
        continue;
      refuse(*program_,
             fmt::format(
                 "this rule is wrong: for random values, `{}` gives {:.6g} where `{}` gives {:.6g}",
                 after_, got.real_at(index), before_, item));
    }
  }
}

std::vector<std::shared_ptr<const Rule>> rules_of(const std::shared_ptr<const Program>& program,
                                                  const std::vector<std::string>& constants) {
  std::vector<std::shared_ptr<const Rule>> rules;
  for (const std::string& name : functions_of(*program)) {
    if (name.starts_with(kBefore))
      rules.push_back(std::make_shared<Rule>(program, name.substr(kBefore.size()), constants));
  }
  if (rules.empty()) refuse(*program, "a class of the kind `rewrite` needs a function `before`");
  return rules;
}

}  // namespace logos
