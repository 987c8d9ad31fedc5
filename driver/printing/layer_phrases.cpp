// The phrases of the ops that have kernels of their own.
#include <fmt/format.h>

#include <algorithm>

#include "driver/printing/printer.h"
#include "driver/reports/wording.h"

namespace logos::printing {
namespace {

std::string across(int64_t heads) { return heads == 1 ? "" : " across " + counted(heads, "head"); }

std::string top_columns(const op::TopK& top, const std::string& x) {
  std::string words = fmt::format("the top {} of {}", counted(top.count, "column"), x);
  if (top.groups == 1) return words;
  return fmt::format("{} within the top {} of {} groups{}", words, top.kept_groups, top.groups,
                     top.ranking == 1 ? " ranked by their best" : "");
}

/// A score can count the sequences of one axis only, so a batch of several may have to be joined.
TensorType as_attended(const Node& attention, const TensorType& type) {
  if (type.rank() <= 3 || !attention.body ||
      std::ranges::count(attention.body->nodes, variable::of_axis(3), slot_of) == 0) {
    return type;
  }
  const TensorType batch = TensorType::of(type.kind, {type.shape.begin(), type.shape.end() - 2});
  Extent joined{batch.items()};
  for (const Extent& extent : batch.shape) {
    if (extent.size == joined.size) joined = extent;
  }
  const TensorType flat = TensorType::of(type.kind, {joined, type.from_end(2), type.from_end(1)});
  if (!reshaping(type, flat))
    refuse(attention.span, "its batch has several axes, of which one is a run-time size");
  return flat;
}

}  // namespace

std::string Printer::coarse_phrase(NodeId id) {
  const Node& node = graph_[id];
  const std::vector<NodeId>& in = node.operands;
  const TensorType& first = graph_[in[0]].type;
  if (node.is<op::Matmul>()) return matmul(node);
  if (node.is<op::Norm>()) return norm(node);
  if (node.is<op::Attention>()) return attention(id);
  if (node.is<op::Sample>()) return sample(node);
  // Each operand is taken in its turn, since taking one may write a sentence.
  const std::string x = node.is<op::Join>() ? operand_of_kind(node).atom() : atom(in[0]);
  if (node.is<op::Gather>()) {
    const TensorType& numbers = graph_[in[1]].type;
    return fmt::format("rows {} of {}{}", indices(in[1], first.rows()), x,
                       numbers.rank() == 2 && numbers.cols() == 1 ? "" : " side by side");
  }
  if (node.is<op::Pick>())
    return fmt::format("the items of {} in columns {}", x, indices(in[1], first.cols()));
  if (node.is<op::Join>())
    return fmt::format("{} joined with {}{}", x, atom(in[1]), across(node.as<op::Join>().heads));
  if (node.is<op::MixHeads>()) return fmt::format("the heads of {} weighted by {}", x, atom(in[1]));
  if (node.is<op::TopK>()) return top_columns(node.as<op::TopK>(), x);
  if (node.is<op::Argmax>()) {
    // `argmax` gives a plain Int, which no other op can read.
    if (uses_[id] == 0) return "argmax of " + x;
    return top_columns({1}, fmt::format("({} reshaped to 1 by {})", x, first.items()));
  }
  if (node.is<op::Quantize>())
    return fmt::format("{} rounded to {}", x, name_of(node.as<op::Quantize>().format));
  if (node.is<op::Hadamard>())
    return fmt::format("the hadamard transform of {} in runs of {}", x, graph_[in[1]].type.cols());
  if (node.is<op::RankSum>()) return x + " summed across the ranks";
  if (const auto* rope = std::get_if<op::Rope>(&node.op)) {
    const std::string cosines = atom(in[1]);
    return fmt::format("rope of {} with cos {} and sin {}{} across {}", x, cosines, atom(in[2]),
                       rope->first_row ? " from position " + position(*rope->first_row) : "",
                       counted(first.cols() / rope->head_width, "head"));
  }
  refuse(node.span, fmt::format("no phrase gives the op `{}`", op_name(node)));
}

std::string Printer::matmul(const Node& node) {
  const auto& product = node.as<op::Matmul>();
  const auto [k, n, blocks] = matmul_shape(graph_, node);
  const NodeId experts = experts_of(node);
  const TensorType& type = graph_[node.operands[1]].type;
  const TensorType matrix{type.kind, type.rows(), type.cols()};
  const std::string x = operand_of_kind(node).atom();
  std::string weight = reshaped({take(node.operands[1])}, type, matrix).words.atom();
  if (!product.out_by_in) {
    if (experts == kNone && blocks == product.heads)
      return fmt::format("{} matmul {}{}", x, weight, across(product.heads));
    // The other phrases take each block as outputs by inputs.
    weight = fmt::format("((transpose of ({} reshaped to {} by {} by {})) reshaped to {} by {})",
                         weight, blocks, k, n, blocks * n, k);
  }
  if (experts != kNone) {
    return fmt::format("{} projected by the experts {} of the {} in {}", x,
                       indices(experts, blocks), blocks, weight);
  }
  if (blocks == product.heads)
    return fmt::format("{} projected by {}{}", x, weight, across(product.heads));
  return fmt::format("{} projected by {} in each of {} heads", x, weight, product.heads);
}

std::string Printer::norm(const Node& node) {
  using enum op::NormKind;
  const auto& norm = node.as<op::Norm>();
  const std::vector<NodeId>& in = node.operands;
  const int64_t heads = node.type.cols() / norm.segment;
  const size_t most_operands = norm.kind == Layer ? 3 : norm.kind == Rms ? 2 : 1;
  if (in.size() > most_operands || (heads > 1 && (norm.kind == Layer || norm.kind == Softmax)))
    refuse(node.span, fmt::format("no phrase gives `{}`", describe(node)));
  std::string words = atom(in[0]);
  if (norm.kind == Softmax) return "softmax of " + words;
  if (in.size() > 1) words += " with weight " + atom(in[1]);
  if (in.size() > 2) words += " and bias " + atom(in[2]);
  if (heads > 1 || (norm.kind == Rms && in.size() == 1)) words += across(heads) + " per row";
  return fmt::format("{} of {} with epsilon {}",
                     norm.kind == Layer ? "layernorm"
                     : norm.kind == Rms ? "rmsnorm"
                                        : "l2norm",
                     words, real(norm.epsilon));
}

std::string Printer::sample(const Node& node) {
  const auto& sample = node.as<op::Sample>();
  std::string words = "a sample of " + atom(node.operands[0]);
  words += " with seeds " + atom(node.operands[1]);
  if (sample.has_seen(node))
    words += fmt::format(" penalizing {} by {}", atom(node.operands[2]), real(sample.penalty));
  words += " at temperature " +
           (sample.is_given_temperature ? atom(node.operands.back()) : real(sample.temperature));
  if (sample.top_k != 0) words += fmt::format(" from the top {}", sample.top_k);
  if (sample.top_p != 1) words += " with top p " + real(sample.top_p);
  if (sample.min_p != 0) words += " with min p " + real(sample.min_p);
  return words;
}

std::string Printer::attention(NodeId id) {
  const Node& node = graph_[id];
  const auto& attention = node.as<op::Attention>();
  const AttentionOperands optional = optional_operands(node);
  const int64_t keys = graph_[node.operands[1]].type.from_end(2).size;
  // The body may read any operand, and needs its name.
  const std::string own = node.body ? score_and_mask(id) : "";
  std::string words = attention.sees_all_keys ? "full" : "causal";
  const auto attended = [&](size_t operand) {
    const TensorType& type = graph_[node.operands[operand]].type;
    return reshaped({take(node.operands[operand])}, type, as_attended(node, type)).words.atom();
  };
  words += " attention of " + attended(0);
  words += " over " + attended(1);
  words += fmt::format(" and {} with {} {}", attended(2), counted(attention.heads, "head"),
                       counted(attention.groups, "group"));
  if (attention.has_positions) {
    words += " at positions " + indices(optional.positions, last_position(graph_, node).offset);
  } else if (!attention.sees_all_keys) {
    words += " from " + position(attention.first_query);
  }
  if (attention.page_rows != 0) {
    words += fmt::format(" through the pages {} of {}",
                         indices(optional.pages, keys / attention.page_rows),
                         counted(attention.page_rows, "row"));
  }
  if (attention.window != 0) words += fmt::format(" within a window of {}", attention.window);
  if (attention.chunk != 0) words += fmt::format(" within chunks of {}", attention.chunk);
  words += " scaled by " + real(attention.scale);
  if (attention.has_sinks) words += " with sinks " + atom(optional.sinks);
  if (attention.prefix) words += " with a bidirectional prefix of " + position(*attention.prefix);
  if (attention.has_row_starts)
    words += " with rows starting at " + indices(optional.row_starts, keys);
  words += own;
  if (!attention.normalizes) words += " without softmax";
  const TensorType result = as_attended(node, node.type);
  if (const NodeId sums = second_result_of(graph_, id); sums != kNone) {
    if (result != node.type) refuse(node.span, "a score reads its sequence in a batch of batches");
    const std::string name =
        graph_[sums].name.empty() ? page_.new_name("LogSumExp") : name_for(sums);
    page_.sentence(fmt::format("Let {} be a {} tensor", name, shape(graph_[sums].type)));
    spellings_[sums] = {{name, Binding::Atom}};
    words += " with its log sum exp in " + name;
  }
  return reshaped({{words}}, result, node.type).words.text;
}

std::string Printer::score_and_mask(NodeId id) {
  const Node& node = graph_[id];
  const auto& attention = node.as<op::Attention>();
  const Extent& rows = node.type.from_end(2);
  const Extent& keys = graph_[node.operands[1]].type.from_end(2);
  BodyPrinter printer = body_printer(id, *node.body);
  const Graph& body = printer.body();
  const auto reads = [&](int slot) { return std::ranges::count(body.nodes, slot, slot_of) != 0; };

  std::string words = " for head " + printer.bind_axis(variable::kHead, "h", {attention.heads});
  words +=
      " query " + (attention.sees_all_keys ? printer.bind_axis(variable::kQuery, "q", rows)
                                           : printer.bind(variable::kQuery, "q", {{.low = 1}}));
  words += " key " + (attention.page_rows == 0 ? printer.bind_axis(variable::kKey, "k", keys)
                                               : printer.bind(variable::kKey, "k", {{.low = 1}}));
  if (reads(variable::kRow)) words += " row " + printer.bind_axis(variable::kRow, "r", rows);
  if (reads(variable::of_axis(3))) {
    const Extent batch = as_attended(node, node.type).from_end(3);
    words += " sequence " + printer.bind_axis(variable::of_axis(3), "b", batch);
  }
  if (const NodeId score = result_named(&body, "score"); score != kNone) {
    words += " scoring " + printer.bind(variable::kScore, "s", {});
    words += " as " + printer.words_of(score).at(Binding::Sum);
  }
  if (const NodeId mask = result_named(&body, "mask"); mask != kNone)
    words += " seeing " + printer.words_of(mask).at(Binding::Comparison);
  return words;
}

std::string Printer::recurrence(NodeId id, const std::string& state) {
  const Node& node = graph_[id];
  if (node.is<op::RowLoop>()) return row_loop(id, state);
  std::vector<std::string> in;
  for (const NodeId operand : std::span(node.operands).first(node.operands.size() - 1))
    in.push_back(atom(operand));
  if (node.is<op::CausalConv>()) {
    return fmt::format("causal conv of {} with weight {} state {} over {}", in[0], in[1], state,
                       counted(graph_[node.operands[1]].type.rows(), "tap"));
  }
  const auto& delta = node.as<op::GatedDelta>();
  return fmt::format(
      "gated delta of {} over {} and {} with {}gate {} beta {} decay {} state {} norm {} with {} "
      "{}{} with epsilon {}",
      in[0], in[1], in[2], delta.sigmoid_gate ? "sigmoid " : "", in[3], in[4], in[5], state, in[6],
      counted(delta.heads, "head"), counted(delta.groups, "group"),
      delta.groups_neighbours ? " of neighbours" : "", real(delta.epsilon));
}

std::string Printer::row_loop(NodeId id, const std::string& state) {
  const Node& node = graph_[id];
  const TensorType type{Kind::Real, node.type.cols(), graph_[node.operands.back()].type.cols()};
  BodyPrinter printer = body_printer(id, *node.body, {{kNone, {state, type}}});
  const std::string row = printer.bind_axis(variable::kRow, "t", node.type.from_end(2));
  const std::string column = printer.bind_axis(variable::kColumn, "c", type.shape[0]);
  const std::string item = printer.bind_axis(variable::kItem, "n", type.shape[1]);
  const std::string next = printer.words_of(printer.body().results[0].node).at(Binding::Sum);
  return fmt::format("the loop over {} rows {}{} in which {} at {} and {} becomes {} giving {}",
                     position_words(node.type.actual_rows(), scalars_).text, row,
                     node.as<op::RowLoop>().keeps_states ? " keeping every state" : "", state,
                     column, item, next,
                     printer.words_of(printer.body().results[1].node).at(Binding::Sum));
}

}  // namespace logos::printing
