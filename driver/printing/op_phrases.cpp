// The phrases of the general ops: maps, views, reductions and formulas.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "driver/printing/printer.h"

namespace logos::printing {
namespace {

using op::View;

/// Ends a reduction over some axes. One that gives a single number needs to list none.
constexpr std::string_view kKeepingAxes = " keeping its axes";

bool is_same_view(const Node& node, const View& other) {
  return node.as<View>().attributes(node) == other.attributes(node);
}

/// The words before the tensor, if the view only picks columns.
std::optional<std::string> column_slice(const Node& node, const TensorType& from) {
  const std::vector<op::Index>& map = node.as<View>().map;
  if (map.empty() || map.back().terms.empty() || !from.from_end(1).is_fixed() ||
      from.rank() != node.type.rank() || !from.has_rows_of(node.type)) {
    return std::nullopt;
  }
  const int64_t skip = map.back().offset.offset;
  const int64_t width = node.type.cols();
  if (is_same_view(node, slicing(from, width, skip, from.cols())))
    return fmt::format("columns {} through {} of", skip + 1, skip + width);
  const int64_t unit = map.back().terms[0].factor;
  const int64_t keep = map.back().terms[0].divisor;
  if (unit < skip + keep || from.cols() % unit != 0 || from.cols() / unit * keep != width ||
      !is_same_view(node, slicing(from, keep, skip, unit))) {
    return std::nullopt;
  }
  return skip == 0 ? fmt::format("the first {} of every {} of", keep, unit)
                   : fmt::format("the {} after the first {} of every {} of", keep, skip, unit);
}

bool is_transpose(const Graph& graph, const Node& node) {
  const TensorType& from = graph[node.operands[0]].type;
  if (from.rank() < 2 || from.rank() != node.type.rank()) return false;
  Shape swapped = from.shape;
  std::reverse(swapped.end() - 2, swapped.end());
  std::vector<int> axes(from.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::reverse(axes.end() - 2, axes.end());
  for (int axis = 0; axis < from.rank(); ++axis) {
    if (from.shape[axis].size == 1) axes[axis] = kNone;
  }
  return swapped == node.type.shape && permutation_of(graph, node) == axes;
}

/// A Map's item, with each operand repeating to the result's shape.
Graph body_of_map(const Graph& graph, const Node& node) {
  Graph body;
  BodyBuilder add(body);
  Node item{node.op, {}, {node.type.kind}};
  for (const NodeId id : node.operands) {
    const TensorType& type = graph[id].type;
    std::vector<NodeId> indices;
    for (int place = type.rank(); place >= 1; --place) {
      indices.push_back(type.from_end(place).size == 1 ? add.integer(1)
                                                       : add.variable(variable::of_axis(place)));
    }
    item.operands.push_back(
        graph[id].is<op::Number>()
            ? body.add({graph[id].op, {}, {type.kind}})
            : add.item({static_cast<int>(item.operands.size())}, type.kind, indices));
  }
  body.results = {{"item", body.add(item)}};
  return body;
}

}  // namespace

std::string Printer::shape(const TensorType& type) const {
  std::vector<std::string> lengths;
  for (const Extent& extent : type.shape)
    lengths.push_back(position_words(extent.actual(), scalars_).text);
  return fmt::to_string(fmt::join(lengths, " by "));
}

std::string Printer::position(Position from_zero) const {
  ++from_zero.offset;
  return position_words(from_zero, scalars_).atom();
}

std::string Printer::index_names(int count) {
  BodyPrinter names(page_, graph_, scalars_, {}, {}, "");
  std::vector<std::string> indices;
  for (int axis = 0; axis < count; ++axis)
    indices.push_back(names.bind(axis, names.free_index(), {}));
  return fmt::to_string(fmt::join(indices, ", "));
}

Words Printer::filled(const TensorType& type, const Words& item) {
  const std::string_view kind = kind_clause(type.kind);
  if (type.rank() == 0) {
    return page_.single(
        {fmt::format("the tensor [{}]{}", item.text, kind), Binding::Phrase, type.kind});
  }
  return {fmt::format("a {} tensor{} whose item at {} is {}", shape(type), kind,
                      index_names(type.rank()), item.text)};
}

Printer::Spelling Printer::reshaped(const Spelling& x, const TensorType& from,
                                    const TensorType& to) {
  if (from.shape == to.shape) return x;
  const bool skips_one = x.before_reshaping && reshaping(x.before_reshaping->type, to);
  const Table source = skips_one ? *x.before_reshaping : Table{x.words.atom(), from};
  if (source.type.shape == to.shape) return {{source.name, Binding::Atom, from.kind}};
  if (to.rank() == 0)
    return {page_.single({skips_one ? source.name : x.words.text, {}, from.kind})};
  return {{fmt::format("{} reshaped to {}", source.name, shape(to)), Binding::Phrase, from.kind},
          source};
}

BodyPrinter Printer::body_printer(NodeId id, const Graph& body, std::map<int, Table> tables) {
  const Node& node = graph_[id];
  for (const Node& part : body.nodes) {
    const auto* item = std::get_if<op::Item>(&part.op);
    if (item == nullptr || tables.contains(item->operand)) continue;
    const NodeId table = node.operands[item->operand];
    tables.emplace(item->operand, Table{named(table), graph_[table].type});
  }
  return {page_,
          graph_,
          scalars_,
          body,
          std::move(tables),
          node.name.empty() ? op_name(node) : node.name};
}

Words Printer::formula(NodeId id, const Graph& body) {
  const TensorType& type = graph_[id].type;
  BodyPrinter printer = body_printer(id, body);
  const NodeId root = printer.body().results[0].node;
  // A sum over indices is a single number by itself.
  if (type.rank() == 0 && printer.body()[root].is<op::Fold>()) {
    const Words total = printer.words_of(root);
    if (total.binding == Binding::Phrase) return type.kind == Kind::Real ? as_real(total) : total;
  }
  const TensorType whole = type.rank() == 0 ? TensorType::of(type.kind, {{}}) : type;
  std::vector<std::string> indices;
  for (int place = whole.rank(); place >= 1; --place) {
    indices.push_back(
        printer.bind_axis(variable::of_axis(place), printer.free_index(), whole.from_end(place)));
  }
  const Words words{fmt::format("a {} tensor{} whose item at {} is {}", shape(whole),
                                kind_clause(type.kind), fmt::join(indices, ", "),
                                printer.words_of(root).text)};
  return type.rank() == 0 ? page_.single(words) : words;
}

Words Printer::map(NodeId id) {
  const Node& node = graph_[id];
  const Pointwise function = node.as<op::Map>().function;
  const auto is_number = [&](NodeId operand) { return graph_[operand].is<op::Number>(); };
  Shape common;
  for (const NodeId operand : node.operands) {
    if (!is_number(operand)) common = common_shape(common, graph_[operand].type.shape).value();
  }
  const std::vector<NodeId>& in = node.operands;
  // A plain number chooses only as a Bool, and two that are chosen take the condition's kind.
  const bool is_odd_choice =
      function == Pointwise::Where &&
      (is_number(in[0]) || (is_number(in[1]) && is_number(in[2]) && node.type.kind == Kind::Int &&
                            graph_[in[0]].type.kind == Kind::Real));
  if (common != node.type.shape || is_odd_choice || std::ranges::all_of(in, is_number))
    return formula(id, body_of_map(graph_, node));

  std::vector<Words> operands;
  for (const NodeId operand : in) {
    const std::optional<int64_t> whole = literal_of(graph_[operand]);
    if (!is_number(operand)) {
      operands.push_back(take(operand));
    } else if (whole && node.type.kind == Kind::Int) {
      operands.push_back(integer(*whole));
    } else {
      operands.push_back(
          page_.real(whole ? static_cast<double>(*whole) : graph_[operand].as<op::Number>().real));
    }
  }
  return page_.pointwise(function, node.type.kind, std::move(operands));
}

Printer::Spelling Printer::view(NodeId id) {
  const Node& node = graph_[id];
  const auto& view = node.as<View>();
  const NodeId x = node.operands[0];
  const TensorType& from = graph_[x].type;
  if (view.map.empty() || (view.form == View::Form::Reshape && reshaping(from, node.type))) {
    if (std::string text = take(x).text; node.type.rank() == 0 && text.ends_with(kKeepingAxes))
      return {{text.erase(text.rfind(" over "))}};
    return reshaped(spellings_[x], from, node.type);
  }
  if (view.form == View::Form::Rows && from.rank() == 2 && node.type.rank() == 2) {
    const std::string first = position(view.first_row());
    if (node.type.is_one_row()) return {{fmt::format("row {} of {}", first, atom(x))}};
    return {{fmt::format("the {} rows from {} of {}",
                         position_words(node.type.actual_rows(), scalars_).text, first, atom(x))}};
  }
  if (is_transpose(graph_, node)) return {{"transpose of " + atom(x)}};
  if (const auto columns = column_slice(node, from)) return {{*columns + ' ' + atom(x)}};
  return {formula(id, *node.body)};
}

Words Printer::reduce(NodeId id) {
  const Node& node = graph_[id];
  const auto& reduce = node.as<op::Reduce>();
  const bool is_sum = reduce.reduction == op::Reduction::Sum;
  if (reduce.is_along_rows(node.type)) {
    return {
        fmt::format("the row {} of {}", is_sum ? "sums" : "maxima", operand_of_kind(node).atom())};
  }
  // The phrase is the prelude's, whose words a variable could hide.
  if (graph_[node.operands[0]].type.kind != node.type.kind || page_.has_keyword_as_name())
    return formula(id, *reduce.formula(graph_, node));
  std::vector<int> axes;
  for (int axis = 0; axis < node.type.rank(); ++axis) {
    if (has_axis(reduce.axes, axis)) axes.push_back(axis + 1);
  }
  return {fmt::format("the {} of {} over {} {}{}", is_sum ? "sum" : "largest",
                      named(node.operands[0]), axes.size() == 1 ? "axis" : "axes",
                      fmt::join(axes, " and "), kKeepingAxes)};
}

Words Printer::scan(const Node& node) {
  const auto& scan = node.as<op::Scan>();
  const bool is_sum = scan.reduction == op::Reduction::Sum;
  const Words x =
      node.type.kind == Kind::Real ? as_real(take(node.operands[0])) : take(node.operands[0]);
  const Words running{fmt::format("the running {} of {} along axis {}", is_sum ? "sums" : "maxima",
                                  x.atom(), scan.axis + 1),
                      Binding::Phrase, node.type.kind};
  if (node.operands.size() == 1) return running;
  return page_.pointwise(function_of(scan.reduction), node.type.kind,
                         {take(node.operands[1]), running});
}

Printer::Spelling Printer::spelling(NodeId id) {
  const Node& node = graph_[id];
  if (node.is<op::Map>()) return {map(id)};
  if (node.is<op::View>()) return view(id);
  if (node.is<op::Reduce>()) return {reduce(id)};
  if (node.is<op::Scan>()) return {scan(node)};
  if (is_its_body(node)) return {formula(id, *node.body)};
  if (node.is<op::Copy>()) return {take(node.operands[0])};
  return {{coarse_phrase(id)}};
}

}  // namespace logos::printing
