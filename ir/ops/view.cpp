#include "ir/ops/view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <ranges>

#include "ir/body.h"
#include "ir/formats.h"
#include "ir/graph_builder.h"
#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

using op::Index;
using op::View;

bool is_same_matrix(const TensorType& a, const TensorType& b) {
  return a.actual_rows() == b.actual_rows() && a.from_end(1) == b.from_end(1);
}

int64_t cut(int64_t value, int64_t divisor, int64_t modulus) {
  if (divisor != 1) value /= divisor;
  return modulus == 0 ? value : value % modulus;
}

int64_t value_of(const Index& index, std::span<const int64_t> place,
                 std::span<const int64_t> scalars) {
  int64_t sum = index.offset.value(scalars);
  for (const Index::Term& term : index.terms) {
    sum += cut(place[term.axis], term.divisor, term.modulus) * term.factor;
  }
  return cut(sum, index.divisor, index.modulus);
}

bool stays_below(const Index& index, const TensorType& result, int64_t size) {
  const auto most = [](int64_t value, int64_t divisor, int64_t modulus) {
    return modulus == 0 ? value / divisor : std::min(value / divisor, modulus - 1);
  };
  int64_t least = index.offset.offset;
  int64_t sum = least;
  for (const Index::Term& term : index.terms) {
    if (term.axis >= result.rank()) return false;
    (term.factor < 0 ? least : sum) +=
        most(result.shape[term.axis].size - 1, term.divisor, term.modulus) * term.factor;
  }
  return least >= 0 && most(sum, index.divisor, index.modulus) < size;
}

std::string to_string(const Index& index) {
  const auto with_cut = [](std::string text, int64_t divisor, int64_t modulus) {
    if (divisor != 1) text += fmt::format("/{}", divisor);
    return modulus == 0 ? text : fmt::format("{}%{}", text, modulus);
  };
  std::vector<std::string> parts;
  for (const Index::Term& term : index.terms) {
    parts.push_back(with_cut({static_cast<char>('i' + term.axis)}, term.divisor, term.modulus));
    if (term.factor != 1) parts.back() += fmt::format("*{}", term.factor);
  }
  if (parts.empty() || index.offset != Position{}) parts.push_back(to_string(index.offset));
  const std::string sum = fmt::format("{}", fmt::join(parts, "+"));
  if (index.divisor == 1 && index.modulus == 0) return sum;
  return with_cut('(' + sum + ')', index.divisor, index.modulus);
}

std::vector<Index> same_places(const TensorType& type) {
  std::vector<Index> map;
  for (int axis = 0; axis < type.rank(); ++axis) map.push_back({{{axis}}});
  return map;
}

std::vector<int> long_axes(const TensorType& type) {
  std::vector<int> axes;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis].size > 1) axes.push_back(axis);
  }
  return axes;
}

/// The indices of the axes `sources`, whose items lie in the same order as those of `results`.
void map_alike(std::vector<Index>& map, const TensorType& from, std::span<const int> sources,
               const TensorType& to, std::span<const int> results) {
  Index flat;
  int64_t stride = 1;
  for (const int axis : std::views::reverse(results)) {
    flat.terms.insert(flat.terms.begin(), {axis, stride});
    stride *= to.shape[axis].size;
  }
  for (const int axis : std::views::reverse(sources)) {
    flat.modulus = axis == sources.front() ? 0 : from.shape[axis].size;
    map[axis] = flat;
    flat.divisor *= from.shape[axis].size;
  }
}

/// This many rows are copied together, so that a transpose uses more of each cache line it reads.
constexpr size_t kBand = 16;

/// Writes a row for each of `firsts`, from the runs at `distances` after it, and returns their end.
/// If `kBytes` is not 0 it equals `bytes`, and each copy compiles to one move.
template <int64_t kBytes>
std::byte* copy_runs(std::span<const std::byte* const> firsts, std::span<const int64_t> distances,
                     int64_t bytes, std::byte* target) {
  const int64_t row_bytes = std::ssize(distances) * bytes;
  std::byte* column = target;
  for (const int64_t distance : distances) {
    std::byte* to = column;
    for (const std::byte* first : firsts) {
      std::memcpy(to, first + distance, kBytes != 0 ? kBytes : bytes);
      to += row_bytes;
    }
    column += bytes;
  }
  return target + std::ssize(firsts) * row_bytes;
}

}  // namespace

std::string_view op::View::name() const {
  constexpr std::array<std::string_view, 4> kNames{"slice", "rows", "transpose", "reshape"};
  return kNames.at(static_cast<size_t>(form));
}

std::string op::View::attributes(const Node& node) const {
  std::vector<std::string> indices;
  for (const Index& index : map) indices.push_back(to_string(index));
  std::vector<std::string> extents;
  for (const Extent& extent : node.type.shape) extents.push_back(to_string(extent.actual()));
  return fmt::format(" [{}] {}", fmt::join(indices, ", "), fmt::join(extents, "x"));
}

void op::View::verify(const Check& check) const {
  check.takes(1);
  const TensorType& from = check.operand(0);
  check.require(from.kind == check.type.kind, "its result is of the wrong kind");
  if (map.empty()) {
    return check.require(is_same_matrix(from, check.type), "it does not keep its elements");
  }
  check.require(std::ssize(map) == from.rank(), "it needs an index for each axis");
  for (int axis = 0; axis < from.rank(); ++axis) {
    check.position(map[axis].offset);
    // Rows are checked for each run, when their position is known.
    check.require(form == Form::Rows || stays_below(map[axis], check.type, from.shape[axis].size),
                  "an index leaves its axis");
  }
}

Read op::View::reads(const Graph& graph, const Node& node, size_t /*operand*/) const {
  const TensorType& from = graph[node.operands[0]].type;
  if (map.empty()) return {Read::Matrix};
  if (form != Form::Slice) return {Read::Anywhere};
  // A slice stays within one of its operand's groups of columns.
  const Index::Term& first = map.back().terms.front();
  return {Read::Anywhere, /*is_in_own_row=*/true,
          first.divisor == 1 ? 1 : from.cols() / first.factor};
}

Tensor op::View::evaluate(Evaluation& at) const {
  return applied_to(at.in[0], at.operand(0), at.node.type, at.scalars);
}

Interval op::View::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return of(node.operands[0]);
}

std::vector<RowUse> op::View::row_uses(const Graph& graph, const Node& node) const {
  if (form != Form::Rows) return {};
  return {{node.operands[0], first_row(), node.type.actual_rows(),
           graph[node.operands[0]].type.actual_rows(), "reads"}};
}

bool op::View::reads_a_scalar() const {
  return std::ranges::any_of(map, [](const Index& index) { return index.offset.scalar != kNone; });
}

std::optional<NodeId> op::View::simplified(GraphBuilder& builder, const Node& node) const {
  const Graph& graph = builder.graph();
  const Node& operand = graph[node.operands[0]];
  // A leaf, and a version of one, has a name and a place that the view should not take.
  if (map.empty() && operand.type == node.type && !graph[operand.original].is_leaf())
    return node.operands[0];
  const auto outer = permutation_of(graph, node);
  const auto inner = permutation_of(graph, graph[node.operands[0]]);
  if (!outer || !inner) return std::nullopt;
  std::vector<int> axes = *inner;
  for (int& axis : axes) axis = axis == kNone ? kNone : (*outer)[axis];
  const NodeId source = graph[node.operands[0]].operands[0];
  return builder.add(
      {permuting(graph[source].type, node.type, axes), {source}, node.type, node.span, node.name});
}

std::optional<std::vector<int>> View::permutation(const TensorType& from,
                                                  const TensorType& to) const {
  if (from.items() != to.items()) return std::nullopt;
  std::vector<int> axes(from.rank(), kNone);
  const std::vector<int> results = long_axes(to);
  const std::vector<int> sources = long_axes(from);
  if (results.size() != sources.size()) return std::nullopt;
  for (size_t which = 0; which < sources.size(); ++which) {
    const int axis = sources[which];
    const Index index = map.empty() ? Index{{{results[which]}}} : map[axis];
    if (index.terms.size() != 1 || index.offset != Position{} || index.divisor != 1 ||
        index.modulus != 0) {
      return std::nullopt;
    }
    const Index::Term& term = index.terms[0];
    if (term.factor != 1 || term.divisor != 1 || term.modulus != 0 ||
        to.shape[term.axis] != from.shape[axis]) {
      return std::nullopt;
    }
    axes[axis] = term.axis;
  }
  return axes;
}

int64_t View::run_of_columns(const TensorType& from, const TensorType& to) const {
  int64_t run = std::gcd(from.cols(), to.cols());
  if (map.empty()) return run;
  const auto advances = [&](const Index::Term& term) {
    return term.axis == to.rank() - 1 && term.divisor == 1;
  };
  if (!to.from_end(1).is_fixed() || !from.from_end(1).is_fixed() ||
      std::ranges::none_of(map.back().terms, advances) || map.back().divisor != 1) {
    return 1;
  }
  for (const Index& index : map) {
    const bool moves = std::ranges::any_of(index.terms, advances);
    for (const Index::Term& term : index.terms) {
      if (advances(term)) {
        run = term.factor == 1 ? std::gcd(run, term.modulus) : 1;
      } else if (term.axis == to.rank() - 1) {
        run = std::gcd(run, term.divisor);
      }
      if (moves && !advances(term)) run = std::gcd(run, term.factor);
    }
    if (!moves) continue;
    run = std::gcd(run, index.offset.scalar == kNone ? index.offset.offset : 1);
    run = std::gcd(run, &index == &map.back() ? index.modulus : index.divisor);
  }
  return run;
}

Tensor View::applied_to(const Tensor& x, const TensorType& from, const TensorType& to,
                        std::span<const int64_t> scalars) const {
  std::vector<int64_t> shape = to.actual_shape(scalars);
  const int64_t run = map.empty() ? x.cols() : run_of_columns(from, to);
  const BlockFormat* blocks = block_format(x.dtype());
  if (blocks != nullptr && run % blocks->size != 0)
    return applied_to(x.converted(DType::F32), from, to, scalars);
  if (map.empty() || form == Form::Reshape) return x.shaped(shape);

  Tensor out =
      Tensor(x.dtype(), to.actual_rows().value(scalars), to.from_end(1).actual().value(scalars))
          .shaped(shape);
  const std::vector<int64_t> strides = strides_in(from.actual_shape(scalars));
  const int64_t bytes = bytes_of(x.dtype(), run);
  std::byte* target = out.mutable_bytes();
  const auto source_of = [&](std::span<const int64_t> place) {
    int64_t source = 0;
    for (size_t axis = 0; axis < map.size(); ++axis)
      source += value_of(map[axis], place, scalars) * strides[axis];
    return source;
  };

  // If no index is cut as a whole, every row's runs lie at the same distances from its first.
  std::vector<int64_t> distances{0};
  if (std::ranges::all_of(
          map, [](const Index& index) { return index.divisor == 1 && index.modulus == 0; })) {
    std::vector<int64_t> place(shape.size());
    const int64_t first = source_of(place);
    while (std::ssize(distances) * run < out.cols()) {
      place.back() += run;
      distances.push_back((source_of(place) - first) / run * bytes);
    }
  }
  const std::byte* items = x.bytes();
  std::vector<const std::byte*> band;
  const auto copy_band = [&] {
    const auto copy = bytes == 2 ? copy_runs<2> : bytes == 4 ? copy_runs<4> : copy_runs<0>;
    target = copy(band, distances, bytes, target);
    band.clear();
  };
  for_each_place(
      shape,
      [&](int64_t /*index*/, std::span<const int64_t> place) {
        band.push_back(items + source_of(place) / run * bytes);
        if (band.size() == kBand) copy_band();
      },
      run * std::ssize(distances));
  copy_band();
  return out;
}

std::shared_ptr<const Graph> View::body(const Graph& /*graph*/, const Node& node) const {
  using enum Pointwise;
  if (map.empty()) return nullptr;
  Graph body;
  BodyBuilder add(body);
  const auto with_cut = [&](NodeId value, int64_t divisor, int64_t modulus) {
    if (divisor != 1) value = add.map(FloorDivide, value, divisor);
    return modulus == 0 ? value : add.map(Modulo, value, modulus);
  };
  std::vector<NodeId> indices;
  for (const Index& index : map) {
    // A first row is an argument even if it is fixed, so that a loop over rows compiles one kernel.
    const bool is_first_row = form == Form::Rows && indices.empty();
    NodeId sum = is_first_row ? body.add({RunTime{index.offset}, {}, {Kind::Int}})
                              : add.run_time(index.offset);
    for (const Index::Term& term : index.terms) {
      const NodeId from_zero = add.map(Subtract, add.axis(node.type, term.axis), 1);
      sum = add.map(
          Add,
          {add.map(Multiply, with_cut(from_zero, term.divisor, term.modulus), term.factor), sum});
    }
    indices.push_back(add.map(Add, with_cut(sum, index.divisor, index.modulus), 1));
  }
  return add.finish(add.item({}, node.type.kind, indices));
}

View slicing(const TensorType& from, int64_t keep, int64_t skip, int64_t unit) {
  View view{View::Form::Slice, same_places(from)};
  const int last = from.rank() - 1;
  Index& columns = view.map.back();
  columns.offset = {skip};
  if (unit == from.cols()) return view;
  columns.terms = {{last, unit, keep}};
  if (keep > 1) columns.terms.push_back({.axis = last, .modulus = keep});
  return view;
}

View rows_from(const Position& first) { return {View::Form::Rows, {{{{0}}, first}, {{{1}}}}}; }

View permuting(const TensorType& from, const TensorType& to, const std::vector<int>& axes) {
  std::vector<int> order = axes;
  std::erase(order, kNone);
  if (std::ranges::is_sorted(order) && is_same_matrix(from, to)) return {View::Form::Reshape};
  View view{View::Form::Transpose};
  for (const int axis : axes) view.map.push_back(axis == kNone ? Index{} : Index{{{axis}}});
  return view;
}

std::optional<View> reshaping(const TensorType& from, const TensorType& to) {
  View view{View::Form::Reshape};
  if (is_same_matrix(from, to)) return view;
  view.map.resize(from.rank());
  const std::vector<int> sources = long_axes(from);
  const std::vector<int> results = long_axes(to);
  // The axes are taken in the smallest groups that hold equally many items.
  auto result = results.begin();
  for (auto source = sources.begin(); source != sources.end();) {
    const auto first_source = source;
    const auto first_result = result;
    Shape ours{from.shape[*source++]};
    Shape theirs;
    for (int64_t have = ours[0].size, want = 1; have != want;) {
      if (have < want ? source == sources.end() : result == results.end()) return std::nullopt;
      if (have < want) {
        have *= ours.emplace_back(from.shape[*source++]).size;
      } else {
        want *= theirs.emplace_back(to.shape[*result++]).size;
      }
    }
    const bool is_fixed = product_of(ours).scalar == kNone && product_of(theirs).scalar == kNone;
    if (!is_fixed && ours != theirs) return std::nullopt;
    map_alike(view.map, from, {first_source, source}, to, {first_result, result});
  }
  return result == results.end() ? std::optional(view) : std::nullopt;
}

std::optional<std::vector<int>> permutation_of(const Graph& graph, const Node& node) {
  const auto* view = std::get_if<View>(&node.op);
  if (view == nullptr || view->form == View::Form::Slice || view->form == View::Form::Rows)
    return std::nullopt;
  return view->permutation(graph[node.operands[0]].type, node.type);
}

bool is_view(const Node& node, View::Form form) {
  return node.is<View>() && node.as<View>().form == form;
}

NodeId before_reshapes(const Graph& graph, NodeId id) {
  while (is_view(graph[id], View::Form::Reshape)) id = graph[id].operands[0];
  return id;
}

}  // namespace logos
