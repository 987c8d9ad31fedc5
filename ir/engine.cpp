#include "ir/engine.h"

#include <fmt/format.h>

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
      std::visit([&](const auto& attributes) { check(node, attributes); }, node.op);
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

  int64_t rows_of(const Node& node) const {
    return node.type.actual_rows().value(bindings_.scalars);
  }
  const Node& operand(const Node& node, size_t index) const { return graph_[node.operands[index]]; }

  /// `count` rows from `position` must lie within `table`.
  void check_rows(const Node& node, const Position& position, int64_t count, const Node& table,
                  std::string_view verb, std::optional<Position> last = std::nullopt) const {
    const int64_t first = position.value(bindings_.scalars);
    const int64_t rows = last ? last->value(bindings_.scalars) : rows_of(table);
    if (first >= 0 && first <= rows - count) return;
    const std::string wanted = count == 1 ? fmt::format("row {}", first + 1)
                                          : fmt::format("rows {} to {}", first + 1, first + count);
    Diagnostic diagnostic{"E0503", node.span,
                          fmt::format("this {} {} of {}, which has rows 1 to {}", verb, wanted,
                                      table.name.empty() ? "a tensor" : table.name, rows)};
    if (position.scalar != kNone) {
      const Scalar& scalar = graph_.scalars[position.scalar];
      diagnostic.notes.push_back(
          {scalar.span, fmt::format("{} is {}", scalar.name, bindings_.scalars[position.scalar])});
    }
    throw Error(std::move(diagnostic));
  }

  /// The values of `node`, if they are known before the run.
  const Tensor* given_values(const Node& node) const {
    if (node.is<op::Reshape>()) return given_values(operand(node, 0));
    if (node.is<op::Constant>()) return &node.as<op::Constant>().data;
    return node.is<op::Input>() ? &bindings_.inputs[node.as<op::Input>().slot] : nullptr;
  }

  void check_given_indices(const Node& node) const {
    if (index_uses(graph_, node).empty()) return;
    std::vector<const Tensor*> operands;
    for (const NodeId id : node.operands) operands.push_back(given_values(graph_[id]));
    check_indices(graph_, node, operands, bindings_.scalars);
  }

  void check(const Node& node, const op::Input& input) const {
    const std::string_view name = node.name.empty() ? std::string_view("an input") : node.name;
    if (input.slot >= std::ssize(bindings_.inputs) || bindings_.inputs[input.slot].empty()) {
      throw Error({"E0502", node.span, fmt::format("no tensor is given for {}", name)});
    }
    const Tensor& given = bindings_.inputs[input.slot];
    const bool wants_int = node.type.kind == Kind::Int;
    const bool is_int = given.dtype() == DType::I64;
    const int64_t rows = rows_of(node);
    if (given.rows() == rows && given.cols() == node.type.cols && is_int == wants_int) return;
    throw Error({"E0502", node.span,
                 fmt::format("{} must be {} by {} of {}, but the tensor given is {} by {} of {}",
                             name, rows, node.type.cols, wants_int ? "Int" : "Real", given.rows(),
                             given.cols(), is_int ? "Int" : "Real")});
  }

  void check(const Node& node, const op::Rope& rope) const {
    if (rope.first_row) check_rows(node, *rope.first_row, rows_of(node), operand(node, 1), "reads");
  }

  void check(const Node& node, const op::Attention& attention) const {
    if (attention.sees_all_keys) return;
    const Node& keys = operand(node, 1);
    if (!attention.has_positions) {
      check_rows(node, attention.first_query, rows_of(node), keys, "attends from",
                 last_position(graph_, node));
    }
    // A prefix of no keys ends one before the first.
    if (attention.prefix && attention.prefix->value(bindings_.scalars) != -1) {
      check_rows(node, *attention.prefix, 1, keys, "has a prefix up to");
    }
  }

  void check(const Node& node, const op::Rows& rows) const {
    check_rows(node, rows.first_row, rows_of(node), operand(node, 0), "reads");
  }

  void check(const Node& node, const op::SetRows& set) const {
    if (scattered_rows_of(node) != kNone) return;
    check_rows(node, set.first_row, rows_of(operand(node, 1)), operand(node, 0), "writes");
  }

  template <class Unchecked>
  void check(const Node&, const Unchecked&) const {}

  const Graph& graph_;
  const Bindings& bindings_;
};

}  // namespace

void check_bindings(const Graph& graph, const Bindings& bindings) {
  BindingCheck(graph, bindings).run();
}

}  // namespace logos
