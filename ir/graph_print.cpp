#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <string_view>

#include "ir/graph.h"

namespace logos {
namespace {

constexpr int64_t kMostValuesShown = 8;

/// Scalars appear by number, as `$0`; a graph's listing starts with their names.
std::string show(const Position& position) {
  if (position.scalar == kNone) return std::to_string(position.offset);
  if (position.offset == 0) return fmt::format("${}", position.scalar);
  return fmt::format("${}{:+}", position.scalar, position.offset);
}

std::string show(const Storage& storage) {
  return (storage.row_stride == 0 ? "" : fmt::format(" row_stride={}", storage.row_stride)) +
         (storage.is_i32 ? " i32" : "") + (storage.counts_from_zero ? " from_zero" : "");
}

/// A weight is known by its name, a small table by its values, and a large one by their hash.
std::string identity_of(const op::Constant& constant) {
  const Tensor& data = constant.data;
  if (!constant.weight_name.empty()) return fmt::format("{:?}", constant.weight_name);
  if (data.size() > kMostValuesShown) {
    const std::string_view bytes(reinterpret_cast<const char*>(data.bytes()), data.byte_size());
    return fmt::format("#{:016x}", std::hash<std::string_view>{}(bytes));
  }
  std::vector<std::string> values;
  for (int64_t index = 0; index < data.size(); ++index) {
    values.push_back(data.dtype() == DType::I64 ? fmt::to_string(data.int_at(index))
                                                : fmt::to_string(data.real_at(index)));
  }
  return fmt::format("[{}]", fmt::join(values, ", "));
}

/// A body as nested expressions, with `@0` for its first variable. A part with several readers is
/// numbered where it first stands.
class BodyPrinter {
 public:
  explicit BodyPrinter(const Graph& body)
      : body_(body), reads_(body.nodes.size()), is_printed_(body.nodes.size()) {
    for (const Node& node : body.nodes) {
      for (const NodeId operand : node.operands) ++reads_[operand];
    }
  }

  std::string formula(NodeId id) {
    const Node& node = body_[id];
    if (node.is<op::Input>()) return fmt::format("@{}", node.as<op::Input>().slot);
    if (node.operands.empty()) return describe(node);
    if (reads_[id] > 1 && is_printed_[id]) return fmt::format("#{}", id);
    is_printed_[id] = true;
    std::vector<std::string> operands;
    for (const NodeId operand : node.operands) operands.push_back(formula(operand));
    // An Int op and a Real one of the same Ints differ where the first wraps.
    return fmt::format("{}{}{}({})", reads_[id] > 1 ? fmt::format("#{}=", id) : "", describe(node),
                       node.type.kind == Kind::Int ? ":int" : "", fmt::join(operands, ", "));
  }

 private:
  const Graph& body_;
  std::vector<int> reads_;
  std::vector<bool> is_printed_;
};

std::string attributes_of(const op::Attention& attention) {
  std::string text = fmt::format(" heads={} groups={} scale={}", attention.heads, attention.groups,
                                 attention.scale);
  text += attention.sees_all_keys ? " all_keys" : " first_query=" + show(attention.first_query);
  if (attention.window != 0) text += fmt::format(" window={}", attention.window);
  if (attention.chunk != 0) text += fmt::format(" chunk={}", attention.chunk);
  if (attention.prefix) text += " prefix=" + show(*attention.prefix);
  if (attention.has_sinks) text += " sinks";
  if (!attention.normalizes) text += " no_softmax";
  if (attention.has_row_starts) text += " row_starts";
  if (attention.has_positions) text += " positions";
  if (attention.page_rows != 0) text += fmt::format(" page_rows={}", attention.page_rows);
  return text;
}

std::string attributes_of(const Node& node) {
  const TensorType& type = node.type;
  const Overloaded cases{
      [](const op::Input& op) {
        return fmt::format(" slot={} {}{}", op.slot, name_of(op.dtype), show(op.storage));
      },
      [&](const op::State& op) {
        return fmt::format(" {:?}{}{}", node.name,
                           op.format == DType::F32 ? "" : fmt::format(" {}", name_of(op.format)),
                           show(op.storage));
      },
      [](const op::Quantize& op) { return fmt::format(" {}", name_of(op.format)); },
      [&](const op::Constant& op) {
        return fmt::format(" {} {}x{} {}", name_of(op.data.dtype()), type.rows, type.cols,
                           identity_of(op));
      },
      [&](const op::Number& op) {
        return type.kind == Kind::Int ? fmt::format(" {}i", op.integer)
                                      : fmt::format(" {}", op.real);
      },
      [](const op::Norm& op) {
        return fmt::format(" segment={} epsilon={}", op.segment, op.epsilon);
      },
      [](const op::Rope& op) {
        return fmt::format(" head_width={}{}", op.head_width,
                           op.first_row ? " first_row=" + show(*op.first_row) : "");
      },
      [](const op::Matmul& op) {
        return (op.heads == 1 ? "" : fmt::format(" heads={}", op.heads)) +
               (op.out_by_in ? " out_by_in" : "");
      },
      [](const op::Attention& op) { return attributes_of(op); },
      [](const op::GatedDelta& op) {
        return fmt::format(" heads={} groups={} epsilon={}{}{}", op.heads, op.groups, op.epsilon,
                           op.sigmoid_gate ? " sigmoid_gate" : "",
                           op.groups_neighbours ? " neighbours" : "");
      },
      [](const op::TopK& op) {
        return fmt::format(" count={} groups={} kept_groups={}{}", op.count, op.groups,
                           op.kept_groups, op.ranking == 1 ? " by_best" : "");
      },
      [](const op::Sample& op) {
        return fmt::format(" temperature={} top_k={} top_p={} min_p={} penalty={}", op.temperature,
                           op.top_k, op.top_p, op.min_p, op.penalty);
      },
      [](const op::RowLoop& op) { return std::string(op.has_sequences ? " sequences" : ""); },
      [](const op::Item& op) {
        return (op.operand == kNone ? " state" : fmt::format(" {}", op.operand)) +
               (op.checks_row || op.checks_column ? fmt::format(" or {}", op.outside) : "");
      },
      [](const op::RankSum& op) { return fmt::format(" ranks={}", op.ranks); },
      [](const op::Fold& op) { return fmt::format(" @{}", op.slot); },
      [](const op::RunTime& op) { return ' ' + show(op.value); },
      [](const op::Slice& op) {
        return fmt::format(" keep={} skip={} unit={}", op.keep, op.skip, op.unit);
      },
      [&](const op::Rows& op) {
        return fmt::format(" first_row={} count={}", show(op.first_row), show(type.actual_rows()));
      },
      [&](const op::Reshape&) { return fmt::format(" {}x{}", type.rows, type.cols); },
      [](const op::Join& op) { return fmt::format(" heads={}", op.heads); },
      [](const op::SetRows& op) { return " first_row=" + show(op.first_row); },
      [](const auto& op) {
        using Attributes = std::decay_t<decltype(op)>;
        static_assert(std::is_empty_v<Attributes> || std::is_same_v<Attributes, op::Map> ||
                          std::is_same_v<Attributes, op::RowReduce>,
                      "an op's attributes must appear in its name or its description");
        return std::string();
      }};
  return std::visit(cases, node.op);
}

std::string line_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string text = fmt::format("%{} = {}", id, describe(node));
  if (!node.operands.empty()) text += fmt::format(" (%{})", fmt::join(node.operands, ", %"));
  text += " : " + to_string(node.type, graph);
  std::vector<std::string> origin;
  if (!node.name.empty()) origin.push_back(node.name);
  if (node.span.line != 0) origin.push_back(fmt::format("line {}", node.span.line));
  if (!origin.empty()) text += fmt::format("  # {}", fmt::join(origin, ", "));
  return text + "\n";
}

}  // namespace

std::string op_name(const Node& node) {
  using Name = std::string_view;
  const Overloaded cases{[](const op::Input&) -> Name { return "input"; },
                         [](const op::State&) -> Name { return "state"; },
                         [](const op::Constant&) -> Name { return "constant"; },
                         [](const op::Number&) -> Name { return "number"; },
                         [](const op::Map& op) -> Name { return info(op.function).name; },
                         [](const op::Norm& op) -> Name {
                           constexpr std::array<Name, 4> kNames{"rmsnorm", "layernorm", "l2norm",
                                                                "softmax"};
                           return kNames.at(static_cast<size_t>(op.kind));
                         },
                         [](const op::RowReduce& op) -> Name {
                           return op.reduction == op::Reduction::Sum ? "row_sum" : "row_max";
                         },
                         [](const op::Rope&) -> Name { return "rope"; },
                         [](const op::Matmul&) -> Name { return "matmul"; },
                         [](const op::Attention&) -> Name { return "attention"; },
                         [](const op::CausalConv&) -> Name { return "causal_conv"; },
                         [](const op::GatedDelta&) -> Name { return "gated_delta"; },
                         [](const op::StateAfter&) -> Name { return "state_after"; },
                         [](const op::Quantize&) -> Name { return "quantize"; },
                         [](const op::Hadamard&) -> Name { return "hadamard"; },
                         [](const op::Argmax&) -> Name { return "argmax"; },
                         [](const op::TopK&) -> Name { return "top_k"; },
                         [](const op::SortPairs&) -> Name { return "sort_pairs"; },
                         [](const op::Sample&) -> Name { return "sample"; },
                         [](const op::Pick&) -> Name { return "pick"; },
                         [](const op::MixHeads&) -> Name { return "mix_heads"; },
                         [](const op::Slice&) -> Name { return "slice"; },
                         [](const op::Rows&) -> Name { return "rows"; },
                         [](const op::Gather&) -> Name { return "gather"; },
                         [](const op::Transpose&) -> Name { return "transpose"; },
                         [](const op::Reshape&) -> Name { return "reshape"; },
                         [](const op::Join&) -> Name { return "join"; },
                         [](const op::SetRows&) -> Name { return "set_rows"; },
                         [](const op::LogSumExp&) -> Name { return "log_sum_exp"; },
                         [](const op::Formula&) -> Name { return "formula"; },
                         [](const op::RowLoop&) -> Name { return "row_loop"; },
                         [](const op::RankSum&) -> Name { return "rank_sum"; },
                         [](const op::Item&) -> Name { return "item"; },
                         [](const op::Fold& op) -> Name {
                           return op.reduction == op::Reduction::Sum ? "sum_over" : "max_over";
                         },
                         [](const op::RunTime&) -> Name { return "run_time"; },
                         [](const op::Copy&) -> Name { return "copy"; }};
  return std::string(std::visit(cases, node.op));
}

std::string describe(const Node& node) {
  std::string text = op_name(node) + attributes_of(node);
  if (!node.body) return text;
  BodyPrinter printer(*node.body);
  for (const Result& result : node.body->results) {
    text += fmt::format(" {}={}", result.name, printer.formula(result.node));
  }
  return text;
}

std::string to_string(const TensorType& type, const Graph& graph) {
  const std::string rows =
      type.row_count == kNone ? std::to_string(type.rows) : graph.scalars.at(type.row_count).name;
  return fmt::format("{} by {} {}", rows, type.cols, type.kind == Kind::Int ? "Int" : "Real");
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (size_t id = 0; id < graph.scalars.size(); ++id) {
    const Scalar& scalar = graph.scalars[id];
    text += fmt::format("${} = {}, from {} to {}\n", id, scalar.name, scalar.min, scalar.max);
  }
  for (NodeId id = 0; id < graph.size(); ++id) text += line_of(graph, id);
  for (const Result& result : graph.results) {
    text += fmt::format("result {} = %{}{}\n", result.name, result.node, show(result.storage));
  }
  for (const Update& update : graph.updates) {
    text += fmt::format("update %{} = %{}\n", update.state, update.version);
  }
  return text;
}

}  // namespace logos
