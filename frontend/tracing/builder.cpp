#include "frontend/tracing/builder.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/tracing/terms.h"
#include "ir/formats.h"
#include "ir/narrow_inputs.h"
#include "ir/ranks/share.h"
#include "ir/reference.h"

namespace logos::frontend {
namespace {

constexpr NodeId kLongGraph = 4096;

/// A split tensor that outlives its graph, and so is marked again in the next.
struct Mark {
  TensorRef tensor;
  Node split;
  std::optional<Node> weight;
};

bool is_constant(const Value& operand) {
  return !is<TensorRef>(operand) || std::get<TensorRef>(operand)->is_constant;
}

/// Whether two axes that would meet have different names.
bool have_other_names(const std::vector<Value>& operands) {
  std::map<int, std::string> names;
  for (const Value& operand : operands) {
    for (int place = 1; is<TensorRef>(operand) && place <= kMostAxes; ++place) {
      const std::string& name = std::get<TensorRef>(operand)->type.from_end(place).name;
      if (!name.empty() && names.try_emplace(place, name).first->second != name) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<Shape> common_shape(const std::vector<Value>& operands) {
  std::optional<Shape> shape = Shape{};
  for (const Value& operand : operands) {
    if (shape && is<TensorRef>(operand))
      shape = logos::common_shape(*shape, std::get<TensorRef>(operand)->type.shape);
  }
  return shape;
}

std::vector<Value> aligned(std::vector<Value> operands) {
  const auto rank_of = [](const Value& value) {
    return is<TensorRef>(value) ? std::get<TensorRef>(value)->type.rank() : 0;
  };
  const int rank = rank_of(std::ranges::max(operands, {}, rank_of));
  std::vector<Value> whole = operands;
  bool meets_its_source = false;
  for (Value& operand : whole) {
    const TensorRef other =
        is<TensorRef>(operand) ? std::get<TensorRef>(operand)->with_all_axes : nullptr;
    if (!other || other->type.rank() > rank) continue;
    meets_its_source |=
        std::ranges::count(operands, std::get<TensorRef>(operand)->reduced_from.lock(),
                           tensor_in) != 0 &&
        !std::get<TensorRef>(operand)->reduced_from.expired();
    operand = other;
  }
  return common_shape(whole) &&
                 (meets_its_source || !common_shape(operands) || have_other_names(operands))
             ? whole
             : operands;
}

Builder::Builder(Engine* engine, const Environment& environment, const Span& start)
    : engine_(engine),
      environment_(environment),
      real_type_(engine != nullptr ? engine->real_type() : DType::F64),
      sentence_(&start) {}

Tensor Builder::zeros(const TensorType& type) const {
  const DType real = can_run() ? real_type_ : DType::F32;
  return Tensor(type.kind == Kind::Int ? DType::I64 : real, type.rows(), type.cols())
      .shaped(sizes_of(type));
}

TensorType Builder::as_bound(TensorType type) const {
  for (Extent& extent : type.shape)
    extent = {extent.actual().value(bindings_.scalars), kNone,
              extent.is_fixed() ? extent.name : ""};
  return type;
}

TensorRef Builder::on_host(Tensor data, const std::string& name) {
  const TensorType type = type_of(data);
  return std::make_shared<TensorCell>(type, sentence(), name, std::move(data));
}

TensorRef Builder::input(Tensor data, const std::string& name, DType format) {
  if (format != DType::F32) data = data.converted(format);
  if (block_format(data.dtype()) != nullptr) data = data.converted(DType::F32);
  // 16-bit items stay as they are, so that a mapped file is not copied.
  if (can_run() && data.dtype() != DType::I64 && !is_16_bit(data.dtype())) {
    data = data.converted(real_type_);
  }
  TensorRef tensor = on_host(std::move(data), name);
  tensor->format = format;
  return tensor;
}

TensorRef Builder::constant(Tensor data, const std::string& weight_name) {
  TensorRef tensor = on_host(std::move(data), "");
  tensor->is_constant = true;
  tensor->weight_name = weight_name;
  return tensor;
}

TensorRef Builder::opaque_input(const TensorType& type, Tensor data, const std::string& name,
                                DType format, const Storage& storage) {
  op::Input input = bind(std::move(data), format);
  input.storage = storage;
  TensorRef tensor = add(input, {}, type);
  this->name(tensor, name);
  return tensor;
}

op::Input Builder::bind(Tensor data, DType format) {
  const DType held = data.dtype() == DType::I64 ? DType::I64 : format;
  bindings_.inputs.push_back(std::move(data));
  return {static_cast<int>(bindings_.inputs.size()) - 1, held};
}

RunTimeInt Builder::add_scalar(Scalar scalar, int64_t value) {
  graph().scalars.push_back(std::move(scalar));
  bindings_.scalars.push_back(value);
  return {{0, static_cast<ScalarId>(graph().scalars.size()) - 1}};
}

void Builder::attach(const TensorRef& tensor, Node node) {
  tensor->node = add_node(std::move(node));
  attached_.push_back(tensor);
}

NodeId Builder::node_of(const TensorRef& tensor) {
  if (tensor->term) fail(Fault::DependsOnIndex, sentence(), "stand for a whole tensor");
  if (tensor->node == kNone) {
    Op leaf = tensor->is_constant ? Op(op::Constant{tensor->data, tensor->weight_name})
                                  : Op(bind(tensor->data, tensor->format));
    Node node{std::move(leaf), {}, tensor->type, tensor->origin, tensor->name};
    // Its values are already rounded, and rounding them again only says how they are stored.
    if (tensor->is_constant && tensor->format != DType::F32) {
      node = {op::Quantize{tensor->format}, {graph().add(node)}, node.type, node.span, node.name};
    }
    attach(tensor, std::move(node));
  }
  return tensor->node;
}

TensorRef Builder::add(Op op, const std::vector<TensorRef>& operands, const TensorType& type,
                       std::shared_ptr<const Graph> body) {
  check_size(type.shape, sentence());
  if (graph().size() >= limit::kOps) {
    fail(Fault::PastLimit, sentence(), limit::kOps, "ops in a graph");
  }
  Node node{.op = std::move(op), .operands = {}, .type = type, .span = sentence()};
  node.span.caller = caller_;
  node.body = std::move(body);
  if (!node.is_leaf())
    ++(node.is<op::Map>() ? work_.maps : node.traits().only_moves ? work_.moves : work_.others);
  auto tensor = std::make_shared<TensorCell>(type, sentence());
  tensor->is_constant = !node.is<op::Input, op::State, op::RankSum>() && !reads_a_scalar(node);
  for (const TensorRef& operand : operands) {
    node.operands.push_back(node_of(operand));
    tensor->is_constant &= operand->is_constant;
  }
  check_widths(node, operands);
  attach(tensor, node);
  if (history_) {
    std::ranges::transform(operands, node.operands.begin(),
                           [&](const TensorRef& operand) { return step_of(operand); });
    history_->record(tensor, std::move(node));
  }
  if (type.kind == Kind::Real)
    tensor->format = graph()[tensor->node].is<op::SetRows>() ? operands[0]->format
                                                             : format_of(graph(), tensor->node);
  return tensor;
}

void Builder::check_widths(const Node& node, const std::vector<TensorRef>& operands) const {
  if (node.traits().takes_any_width) return;
  const auto check = [&](const TensorType& type, const std::string& name) {
    if (!type.from_end(1).is_fixed())
      fail(Fault::RunTimeRows, sentence(), name.empty() ? "a tensor here" : '`' + name + '`',
           shape_of(type));
  };
  for (const TensorRef& operand : std::span(operands).first(operands_of_fixed_width(node)))
    check(operand->type, operand->name);
  check(node.type, "");
}

TensorRef Builder::number(const op::Number& value, Kind kind, const NumberPlace& place) {
  const uint64_t bits = kind == Kind::Int ? std::bit_cast<uint64_t>(value.integer)
                                          : std::bit_cast<uint64_t>(value.real);
  NumberHistory& history = numbers_.try_emplace(place, NumberHistory{bits}).first->second;
  if (!history.changes_with(bits)) return add(value, {}, TensorType::of(kind, {}));
  Tensor data(kind == Kind::Int ? DType::I64 : real_type_, 1, 1);
  if (kind == Kind::Int) {
    data.set_int(0, value.integer);
  } else {
    data.set_real(0, value.real);
  }
  return input(data.shaped({}));
}

TensorRef Builder::map(Pointwise function, const std::vector<Value>& operands) {
  if (std::ranges::any_of(operands, is_term)) return map_terms(function, operands, sentence());
  // What is made of like reductions alone remembers their lost axes too.
  std::vector<Value> whole = operands;
  std::optional<std::pair<Shape, Shape>> shapes;
  std::weak_ptr<TensorCell> source;
  for (Value& operand : whole) {
    if (!is<TensorRef>(operand) || is_single(operand)) continue;
    const TensorRef tensor = std::get<TensorRef>(operand);
    if (!tensor->with_all_axes) return map_aligned(function, aligned(operands));
    const std::pair own(tensor->type.shape, tensor->with_all_axes->type.shape);
    if (shapes.value_or(own) != own) return map_aligned(function, aligned(operands));
    shapes = own;
    source = tensor->reduced_from;
    operand = tensor->with_all_axes;
  }
  const TensorRef result = map_aligned(function, whole);
  if (!shapes) return result;
  const TensorRef dropped = reshape(result, shapes->first);
  dropped->with_all_axes = result;
  dropped->reduced_from = source;
  return dropped;
}

TensorRef Builder::map_aligned(Pointwise function, const std::vector<Value>& operands) {
  const bool gives_int =
      info(function).keeps_int &&
      std::ranges::all_of(std::span(operands).subspan(conditions_of(function)), holds_ints);
  const TensorType type =
      TensorType::of(gives_int ? Kind::Int : Kind::Real, common_shape(operands).value_or(Shape{}));
  // Shifts, divisions and clamps of Ints need fixed numbers, and a map of constants has to stay a
  // constant.
  using enum Pointwise;
  const bool needs_fixed = gives_int && (function == ShiftRight || function == FloorDivide ||
                                         function == Modulo || function == Min || function == Max);
  const bool numbers_may_change =
      can_run() && !needs_fixed && !std::ranges::all_of(operands, is_constant);
  std::vector<TensorRef> tensors;
  for (const Value& operand : operands) {
    if (is<TensorRef>(operand)) {
      tensors.push_back(std::get<TensorRef>(operand));
    } else {
      const op::Number value{to_real(operand), gives_int ? std::get<int64_t>(operand) : 0};
      const NumberPlace place{site_, phrase_, function, tensors.size()};
      tensors.push_back(numbers_may_change ? number(value, type.kind, place)
                                           : add(value, {}, TensorType::of(type.kind, {})));
    }
  }
  return add(op::Map{function}, tensors, type);
}

void Builder::check_size(const Shape& shape, const Span& span) const {
  if (shape.size() > kMostAxes) fail(Fault::PastLimit, span, kMostAxes, "axes in a tensor");
  int64_t room = environment_.most_tensor_items;
  for (const Extent& extent : shape) room /= extent.size;
  if (room == 0) fail(Fault::PastLimit, span, environment_.most_tensor_items, "items in a tensor");
}

void Builder::check_format(DType format, const TensorType& type, bool is_weight, const Span& span) {
  const BlockFormat* blocks = block_format(format);
  if (blocks == nullptr) return;
  if (format != DType::Q8_0 && !is_weight) fail(Fault::WeightsOnly, span, logos::name_of(format));
  if (!type.from_end(1).is_fixed())
    fail(Fault::PartBlock, span, logos::name_of(format), blocks->size, "a run-time number");
  if (type.cols() % blocks->size != 0) {
    fail(Fault::PartBlock, span, logos::name_of(format), blocks->size, type.cols());
  }
}

TensorRef Builder::round(const TensorRef& tensor, DType format) {
  if (format == DType::F32) return tensor;
  TensorType type = tensor->type;
  check_format(format, type, tensor->is_constant, sentence());
  type.kind = Kind::Real;
  return add(op::Quantize{format}, {tensor}, type);
}

TensorRef Builder::read_rows(const TensorRef& table, Position first, const TensorType& type) {
  // A weight's rows stay a weight, and a rounded table's keep its format.
  const bool may_gather = can_run() && takes_gradients() && table->format == DType::F32 &&
                          (!table->is_constant || type.kind == Kind::Int);
  const auto bits = std::bit_cast<uint64_t>(first.offset);
  if (!may_gather || !first_rows_.try_emplace({site_, phrase_}, NumberHistory{bits})
                          .first->second.changes_with(bits))
    return add(rows_from(first), {table}, type);
  Tensor numbers(DType::I64, type.rows(), 1);
  for (int64_t row = 0; row < type.rows(); ++row) numbers.set_int(row, first.offset + row + 1);
  return add(op::Gather{}, {table, input(std::move(numbers))}, type);
}

TensorRef Builder::write_rows(const TensorRef& table, const op::SetRows& write, TensorRef rows,
                              const TensorRef& numbers) {
  check_format(table->format, table->type, /*is_weight=*/false, sentence());
  if (rows->format != table->format) rows = round(rows, table->format);
  if (numbers) return add(write, {table, rows, numbers}, table->type);
  return add(write, {table, rows}, table->type);
}

TensorRef Builder::reshape(const TensorRef& tensor, const Shape& shape) {
  if (tensor->type.shape == shape) return tensor;
  const TensorType type = TensorType::of(tensor->type.kind, shape);
  const std::optional<op::View> view = reshaping(tensor->type, type);
  if (!view) fail(Fault::RunTimeRows, sentence(), "what it cuts or joins", shape_of(tensor->type));
  return add(*view, {tensor}, type);
}

TensorRef Builder::reorder(const TensorRef& tensor, const std::vector<int>& axes) {
  TensorType type = TensorType::of(tensor->type.kind, {});
  std::vector<int> targets(tensor->type.rank(), kNone);
  for (const int axis : axes) {
    if (tensor->type.shape[axis].size > 1) targets[axis] = type.rank();
    type.shape.push_back(tensor->type.shape[axis]);
  }
  return add(permuting(tensor->type, type, targets), {tensor}, type);
}

TensorRef Builder::drop_axes(const TensorRef& tensor, Axes axes) {
  Shape shape;
  for (int axis = 0; axis < tensor->type.rank(); ++axis) {
    if (!has_axis(axes, axis)) shape.push_back(tensor->type.shape[axis]);
  }
  const TensorRef dropped = reshape(tensor, shape);
  if (dropped != tensor && !shape.empty()) dropped->with_all_axes = tensor;
  return dropped;
}

void Builder::name(const TensorRef& tensor, const std::string& name) {
  if (!tensor->name.empty()) return;
  tensor->name = name;
  if (tensor->node != kNone) {
    // A gradient may be an input itself, which the caller knows by its first name.
    Node& node = graph().nodes[tensor->node];
    if (node.name.empty() || !node.is<op::Input, op::State>()) node.name = name;
  }
  if (tensor->step != kNone) history_->tape().nodes[tensor->step].name = name;
}

const Tensor* Builder::contents(const TensorRef& tensor) {
  if (tensor->term) fail(Fault::DependsOnIndex, sentence(), "be looked at");
  if (tensor->data.empty() && tensor->is_constant) {
    tensor->data = evaluate_constant(graph(), tensor->node);
  }
  if (tensor->data.empty() && can_run()) flush();
  return tensor->data.empty() ? nullptr : &tensor->data;
}

Interval Builder::interval_of(const TensorRef& tensor) {
  if (tensor->is_constant) return logos::interval_of(*contents(tensor));
  const bool is_computed = tensor->node != kNone && !graph()[tensor->node].is_leaf();
  return is_computed ? logos::interval_of(graph(), tensor->node) : tensor->interval;
}

bool Builder::is_given(const TensorRef& tensor) const {
  return tensor->node == kNone ||
         graph()[before_reshapes(graph(), tensor->node)].is<op::Input, op::Constant>();
}

Graph Builder::finished(const Graph& graph) const {
  Graph result = pruned(graph);
  if (std::ranges::any_of(result.nodes, [](const Node& node) { return node.is<op::Split>(); }))
    result = share_of_rank(result, environment_.rank - 1, environment_.ranks);
  if (environment_.rewrite) result = environment_.rewrite(result);
  verify(result);
  return result;
}

void Builder::flush() {
  if (history_) history_->forget();
  std::vector<TensorRef> wanted;
  std::vector<Mark> marks;
  for (const std::weak_ptr<TensorCell>& attached : attached_) {
    const TensorRef tensor = attached.lock();
    if (!tensor) continue;
    if (const Node& mark = graph()[tensor->node]; mark.is<op::Split>()) {
      // A checkpoint's weight stays in its file and in its stored type.
      const Node& source = graph()[mark.operands[0]];
      marks.push_back({tensor, mark, source.is<op::Constant>() ? source : std::optional<Node>()});
      if (marks.back().weight) continue;
    }
    if (tensor->is_constant) contents(tensor);
    if (tensor->type.kind == Kind::Int) tensor->interval = interval_of(tensor);
    const NodeId node = std::exchange(tensor->node, kNone);
    if (!tensor->data.empty()) continue;
    graph().results.push_back({tensor->name, node});
    wanted.push_back(tensor);
  }
  attached_.clear();
  const Graph whole = with_narrow_inputs(finished(std::exchange(nodes_, {}).graph()), bindings_);
  Bindings bindings = std::exchange(bindings_, {});
  if (!wanted.empty()) {
    // An input whose cell is gone now has one owner, so the engine may overwrite it in place.
    std::vector<Tensor> results = engine_->prepare(whole)->run(std::move(bindings));
    for (size_t index = 0; index < wanted.size(); ++index)
      wanted[index]->data = std::move(results[index]);
  }
  if (history_) history_->keep_values();
  for (auto& [tensor, split, weight] : marks) {
    if (weight) attach(tensor, std::move(*weight));
    split.operands = {node_of(tensor)};
    tensor->node = add_node(std::move(split));
  }
}

void Builder::flush_if_long() {
  if (!can_run() || (history_ && history_->is_amid_gradients())) return;
  if (graph().size() > kLongGraph || (history_ && history_->has_ended_gradients())) flush();
}

std::string Builder::spelled(const Extent& extent) const {
  if (!extent.is_fixed()) return scalar(extent.scalar).name;
  return extent.name.empty() ? std::to_string(extent.size)
                             : fmt::format("{} ({})", extent.name, extent.size);
}

std::string Builder::shape_of(const TensorType& type) const {
  std::vector<std::string> extents;
  for (const Extent& extent : type.shape) extents.push_back(spelled(extent));
  return extents.empty() ? "a single number" : fmt::format("{}", fmt::join(extents, " by "));
}

std::string Builder::describe(const TensorType& type) const {
  if (type.rank() == 0) return type.kind == Kind::Int ? "a single Int" : "a single Real";
  const std::string rows = spelled(type.shape[0]);
  const bool starts_with_vowel = rows.starts_with('8') || rows == "11" || rows == "18";
  return fmt::format("{} {} tensor of {}", starts_with_vowel ? "an" : "a", shape_of(type),
                     type.kind == Kind::Int ? "Int" : "Real");
}

std::string Builder::describe(const Value& value) const {
  using Words = std::string;
  return std::visit(
      Overloaded{[](std::monostate) -> Words { return "nothing"; },
                 [](int64_t number) { return fmt::format("the Int {}", number); },
                 [](double number) { return "the Real " + format_real(number); },
                 [](bool truth) { return fmt::format("the Bool {}", truth); },
                 [](const Text& text) { return fmt::format("the Text \"{:.40}\"", text.str()); },
                 [](const ListRef&) -> Words { return "a list"; },
                 [&](const TensorRef& tensor) -> Words {
                   if (tensor->term && !tensor->term->is_table)
                     return tensor->type.kind == Kind::Int ? "an Int within a formula"
                                                           : "a Real within a formula";
                   if (tensor->format == DType::F32) return describe(tensor->type);
                   return fmt::format("{} stored as {}", describe(tensor->type),
                                      logos::name_of(tensor->format));
                 },
                 [](const PendingInt&) -> Words { return "an Int"; },
                 [](const RunTimeInt&) -> Words { return "a run-time Int"; },
                 [](const Unknown&) -> Words { return "a computed value"; }},
      value);
}

}  // namespace logos::frontend
