#include "ir/engine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "ir/indices.h"

namespace logos {
namespace {

/// Nothing here formats until a check fails: it runs before every decode step.
class BindingCheck {
 public:
  BindingCheck(const Graph& graph, const Bindings& bindings) : graph_(graph), bindings_(bindings) {}

  void run() const {
    if (bindings_.scalars.size() != graph_.scalars.size()) {
      throw std::logic_error("the bindings do not give one value for each scalar");
    }
    for (size_t id = 0; id < graph_.scalars.size(); ++id) {
      check_scalar(graph_.scalars[id], bindings_.scalars[id]);
    }
    for (const Node& node : graph_.nodes) {
      if (node.is<op::Input>()) check_input(node, node.as<op::Input>());
      for (const RowUse& use : row_uses(graph_, node)) check_rows(node, use);
      check_given_indices(node);
    }
  }

 private:
  static void check_scalar(const Scalar& scalar, int64_t value) {
    if (value >= scalar.min && value <= scalar.max) return;
    throw Error({"E0501", scalar.span,
                 fmt::format("{} must be from {} to {}, but it is {}", scalar.name, scalar.min,
                             scalar.max, value)});
  }

  void check_rows(const Node& node, const RowUse& use) const {
    const int64_t first = use.first.value(bindings_.scalars);
    const int64_t count = use.count.value(bindings_.scalars);
    const int64_t rows = use.rows.value(bindings_.scalars);
    if (first >= 0 && count >= 0 && first <= rows - count) return;
    const Node& table = graph_[use.table];
    const std::string wanted = count == 1 ? fmt::format("row {}", first + 1)
                                          : fmt::format("rows {} to {}", first + 1, first + count);
    Diagnostic diagnostic{"E0503", node.span,
                          fmt::format("this {} {} of {}, which has rows 1 to {}", use.verb, wanted,
                                      table.name.empty() ? "a tensor" : table.name, rows)};
    const Position& position = use.first.scalar != kNone ? use.first : use.count;
    if (position.scalar != kNone) {
      const Scalar& scalar = graph_.scalars[position.scalar];
      diagnostic.notes.push_back(
          {scalar.span, fmt::format("{} is {}", scalar.name, bindings_.scalars[position.scalar])});
    }
    throw Error(std::move(diagnostic));
  }

  /// The values of a node, if they are known before the run.
  const Tensor* given_values(NodeId id) const {
    const Node& node = graph_[before_reshapes(graph_, id)];
    if (node.is<op::Constant>()) return &node.as<op::Constant>().data;
    return node.is<op::Input>() ? &bindings_.inputs[node.as<op::Input>().slot] : nullptr;
  }

  void check_given_indices(const Node& node) const {
    if (index_uses(graph_, node).empty()) return;
    std::vector<const Tensor*> operands;
    for (const NodeId id : node.operands) operands.push_back(given_values(id));
    check_indices(graph_, node, operands, bindings_.scalars);
  }

  void check_input(const Node& node, const op::Input& input) const {
    const std::string_view name = node.name.empty() ? std::string_view("an input") : node.name;
    if (input.slot >= std::ssize(bindings_.inputs) || bindings_.inputs[input.slot].empty()) {
      throw Error({"E0502", node.span, fmt::format("no tensor is given for {}", name)});
    }
    const Tensor& given = bindings_.inputs[input.slot];
    const bool wants_int = node.type.kind == Kind::Int;
    const bool is_int = given.dtype() == DType::I64;
    const TensorType& type = node.type;
    // A matrix may be given in any shape that has its rows and columns.
    const bool fits = type.rank() > 2
                          ? given.shape() == type.actual_shape(bindings_.scalars)
                          : given.rows() == type.actual_rows().value(bindings_.scalars) &&
                                given.cols() == type.from_end(1).actual().value(bindings_.scalars);
    if (fits && is_int == wants_int) return;
    throw Error({"E0502", node.span,
                 fmt::format("{} must be {} of {}, but the tensor given is {} of {}", name,
                             type.rank() == 0 ? "one number"
                                              : fmt::to_string(fmt::join(
                                                    type.actual_shape(bindings_.scalars), " by ")),
                             wants_int ? "Int" : "Real", fmt::join(given.shape(), " by "),
                             is_int ? "Int" : "Real")});
  }

  const Graph& graph_;
  const Bindings& bindings_;
};

}  // namespace

void check_bindings(const Graph& graph, const Bindings& bindings) {
  BindingCheck(graph, bindings).run();
}

}  // namespace logos
