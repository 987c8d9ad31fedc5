// Lists, and single items of lists, texts and tensors.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/phrases/phrases.h"
#include "ir/formats.h"

namespace logos::frontend {
namespace {

/// How many items `whole`, which `source` gave, has.
int64_t item_count(const Value& whole, const Expr& source, Interpreter& interpreter) {
  if (const auto* list = std::get_if<ListRef>(&whole)) return std::ssize((*list)->items());
  if (const auto* text = std::get_if<Text>(&whole)) return text->length();
  if (is<Unknown>(whole)) interpreter.fail_on_unknown(std::get<Unknown>(whole), source.span);
  const Builder& builder = interpreter.builder();
  if (!is<TensorRef>(whole)) {
    fail(Fault::WrongType, source.span, quoted(source.span), "a list, a Text or a tensor",
         builder.describe(whole));
  }
  const TensorType& type = std::get<TensorRef>(whole)->type;
  if (!type.is_fixed()) {
    fail(Fault::RunTimeRows, source.span, quoted(source.span), builder.shape_of(type));
  }
  return type.rows() * type.cols();
}

/// The index from 0 that `number` stands for in `item`, which is `item I of X`.
int64_t index_in(const Value& whole, int64_t number, const Expr& item, Interpreter& interpreter) {
  const int64_t length = item_count(whole, *item.operands[1], interpreter);
  if (number == 0 || number > length || number < -length) {
    fail(Fault::NoSuchItem, item.operands[0]->span, number, length, quoted(item.operands[1]->span));
  }
  return number > 0 ? number - 1 : length + number;
}

Value item(Call& call) {
  if (is<TensorRef>(call.lazy("X")) && is<ListRef>(call.lazy("I")) &&
      call.interpreter().is_in_formula()) {
    const std::vector<Value>& place = call.list("I").items();
    return item_term(call, std::vector(place.size(), &call.operand("I")), place);
  }
  if (is<TensorRef>(call.lazy("X")) && call.interpreter().is_in_formula() &&
      (is_term(call.lazy("X")) || is_term(call.value("I")) || call.tensor("X")->data.empty())) {
    const Shape& shape = call.tensor("X")->type.shape;
    const bool is_vector = std::ranges::count(shape, 1, &Extent::size) + 1 >= std::ssize(shape);
    if (is_term(call.value("I")) || (is_vector && call.integer("I") > 0))
      return item_term(call, {&call.operand("I")}, {call.value("I")});
  }
  if (is<Unknown>(call.value("I"))) return call.value("I");
  const int64_t index =
      index_in(call.value("X"), call.integer("I"), call.expr(), call.interpreter());
  if (is<ListRef>(call.value("X"))) return call.list("X").items()[index];
  if (const auto* text = std::get_if<Text>(&call.value("X"))) return text->character(index);
  return call.interpreter().item_at(call.tensor("X"), index);
}

/// `item` as the list would hold it.
Value admitted(const List& list, Value item, const Expr& source, Call& call) {
  if (list.element == Base::Real) item = call.interpreter().as_real(source, std::move(item));
  if (list.element && !convert_to(*list.element, item)) {
    fail(Fault::WrongType, call.expr().span, "an item of this list", name_of(*list.element),
         call.builder().describe(item));
  }
  return item;
}

void change_place(Interpreter& interpreter, const Expr& place,
                  const std::function<void(Value&)>& change);

int64_t number_in(Interpreter& interpreter, const Expr& expr) {
  return std::get<int64_t>(interpreter.evaluate_as(Base::Int, expr, "an item's number"));
}

/// For `item I of X` or `X[i, j]`, applies `change` to X and the item's index.
void change_item(Interpreter& interpreter, const Expr& item,
                 const std::function<void(Value&, int64_t)>& change) {
  const bool has_place = item.has_role(Role::Lookup);
  const std::vector<int64_t> place = has_place
                                         ? place_in(item, interpreter)
                                         : std::vector{number_in(interpreter, *item.operands[0])};
  const Expr& source = *item.operands.back();
  change_place(interpreter, source, [&](Value& whole) {
    if (is<Text>(whole)) {
      fail(Fault::WrongType, source.span, quoted(source.span), "a list or a tensor", "a Text");
    }
    change(whole, has_place ? index_at(whole, item, place, interpreter)
                            : index_in(whole, place[0], item, interpreter));
  });
}

/// Applies `change` to what `place` names: a variable, or an item of a list.
void change_place(Interpreter& interpreter, const Expr& place,
                  const std::function<void(Value&)>& change) {
  if (!place.names_an_item()) return change(interpreter.changing(place).value);
  change_item(interpreter, place, [&](Value& whole, int64_t index) {
    if (!is<ListRef>(whole)) {
      fail(Fault::WrongType, place.span, quoted(place.span), "a list or a tensor", "a number");
    }
    owned(std::get<ListRef>(whole)).change(index, change, place.span);
  });
}

/// A write that the graph does, for a tensor whose contents are not known while it is traced.
TensorRef with_item_selected(Call& call, const TensorRef& tensor, int64_t index,
                             const Value& number) {
  Builder& builder = call.builder();
  const TensorType& type = tensor->type;
  const Position row{index / type.cols()};
  Tensor mask(DType::I64, 1, type.cols());
  mask.set_int(index % type.cols(), 1);
  const TensorRef matrix = builder.reshape(tensor, type.rows(), type.cols());
  const TensorRef before = builder.add(rows_from(row), {matrix}, {type.kind, 1, type.cols()});
  const TensorRef after = builder.map(Pointwise::Where, {builder.constant(mask), number, before});
  return builder.write_rows(tensor, {row}, after);
}

/// Rounds an item again, and with it the others that share its scale.
void round_item(Tensor& data, int64_t index, DType format) {
  const int64_t count = block_format(format) != nullptr ? block_format(format)->size : 1;
  const int64_t first = index / count * count;
  Tensor block(DType::F64, 1, count);
  for (int64_t item = 0; item < count; ++item) block.set_real(item, data.real_at(first + item));
  block = block.converted(format);
  for (int64_t item = 0; item < count; ++item) data.set_real(first + item, block.real_at(item));
}

void set_tensor_item(Call& call, TensorRef& tensor, int64_t index, const Value& number) {
  Builder& builder = call.builder();
  Builder::check_format(tensor->format, tensor->type, /*is_weight=*/false, call.expr().span);
  const bool has_history = is_single(number) || tensor->step != kNone;
  if (has_history || builder.contents(tensor) == nullptr) {
    tensor = with_item_selected(call, tensor, index, number);
    return;
  }
  if (tensor.use_count() > 1 || tensor->node != kNone) {
    tensor = std::make_shared<TensorCell>(*tensor);
    tensor->node = kNone;
  }
  tensor->weight_name.clear();
  tensor->interval = {};
  tensor->with_all_axes = nullptr;
  if (tensor->type.kind == Kind::Int) return tensor->data.set_int(index, std::get<int64_t>(number));
  tensor->data = tensor->data.converted(tensor->is_constant ? DType::F64 : builder.real_type());
  tensor->data.set_real(index, to_real(number));
  if (tensor->format != DType::F32) round_item(tensor->data, index, tensor->format);
}

void set_item(Call& call, const Expr& target, Value value, const Expr& source) {
  Interpreter& interpreter = call.interpreter();
  value = interpreter.settled(std::move(value));
  change_item(interpreter, target, [&](Value& whole, int64_t index) {
    if (auto* list = std::get_if<ListRef>(&whole)) {
      const auto replace = [&](Value& item) {
        item = admitted(**list, std::move(value), source, call);
      };
      return owned(*list).change(index, replace, call.expr().span);
    }
    auto& tensor = std::get<TensorRef>(whole);
    if (!call.builder().takes_gradients() || !holds_reals(value))
      value = interpreter.looked_at(std::move(value));
    const Base base = tensor->type.kind == Kind::Int ? Base::Int : Base::Real;
    if (base == Base::Real) value = interpreter.as_real(source, std::move(value));
    if (is<Unknown>(value)) interpreter.fail_on_unknown(std::get<Unknown>(value), call.expr().span);
    if ((!is_number(value) && !is_single(value)) || !convert_to(base, value)) {
      fail(Fault::WrongType, call.expr().span, "an item of " + quoted(target.operands.back()->span),
           name_of(base), call.builder().describe(value));
    }
    set_tensor_item(call, tensor, index, value);
  });
}

/// Applies `change` to the list that the slot XS names.
void change_list(Call& call, const std::function<void(List&)>& change) {
  change_place(call.interpreter(), call.operand("XS"), [&](Value& whole) {
    if (!is<ListRef>(whole)) {
      call.fail(Fault::WrongType, "XS", {}, call.label("XS"), "a list",
                call.builder().describe(whole));
    }
    change(owned(std::get<ListRef>(whole)));
  });
}

Value push(Call& call) {
  const Value& item = call.value("E");
  change_list(call, [&](List& list) {
    list.push(admitted(list, item, call.operand("E"), call), call.expr().span);
  });
  return {};
}

Value pop(Call& call) {
  Value last;
  change_list(call, [&](List& list) {
    if (list.items().empty()) call.fail(Fault::NoSuchItem, "XS", {}, -1, 0, call.label("XS"));
    last = list.pop();
  });
  if (call.has("Y")) set_place(call, call.operand("Y"), last, call.expr());
  return last;
}

Value new_list(Call& call) {
  auto list = std::make_shared<List>();
  list->element = (*call.operand("T").as<const Type*>())->base;
  return list;
}

Value contains(Call& call) {
  const Value& wanted = call.known("X");
  if (is_term(wanted)) call.fail_type("X", "a known value");
  return std::ranges::any_of(call.list("XS").items(),
                             [&](const Value& item) { return are_equal(item, wanted); });
}

}  // namespace

std::vector<int64_t> place_in(const Expr& lookup, Interpreter& interpreter) {
  std::vector<int64_t> place;
  for (const Expr* index : lookup.operands[0]->operands)
    place.push_back(number_in(interpreter, *index));
  return place;
}

int64_t index_at(const Value& whole, const Expr& lookup, const std::vector<int64_t>& place,
                 Interpreter& interpreter) {
  const Expr& source = *lookup.operands.back();
  item_count(whole, source, interpreter);
  if (!is<TensorRef>(whole))
    fail(Fault::WrongType, source.span, quoted(source.span), "a tensor", "a list");
  const TensorType& type = std::get<TensorRef>(whole)->type;
  if (place.size() != type.shape.size()) {
    fail(Fault::Malformed, lookup.span,
         fmt::format("an index for each of the {} axes of {}", type.rank(), quoted(source.span)),
         place.size());
  }
  int64_t index = 0;
  for (size_t axis = 0; axis < place.size(); ++axis) {
    if (place[axis] < 1 || place[axis] > type.shape[axis].size) {
      Diagnostic diagnostic =
          diagnose(Fault::NoSuchItem, lookup.span, fmt::format("at {}", fmt::join(place, ", ")),
                   interpreter.builder().shape_of(type), quoted(source.span));
      diagnostic.help = "each index counts from 1";
      throw Failure(std::move(diagnostic));
    }
    index = index * type.shape[axis].size + place[axis] - 1;
  }
  return index;
}

void set_place(Call& call, const Expr& target, Value value, const Expr& source) {
  if (target.names_an_item()) return set_item(call, target, std::move(value), source);
  call.interpreter().assign(target, std::move(value), source);
}

void add_item_phrases(Vocabulary& vocabulary) {
  vocabulary.start_subject("Lists");
  vocabulary.add("item <#I> of <X>", item)
      .about(
          "One item of a list, a text or a flat tensor; also `X[I]`. A negative I counts from the "
          "end.",
          "item 2 of [10, 20, 30]")
      .role = Role::Item;
  vocabulary
      .add("length of <X>",
           [](Call& call) {
             return item_count(call.value("X"), call.operand("X"), call.interpreter());
           })
      .about("How many items a list, a text or a tensor has.", "length of [10, 20, 30]");
  vocabulary.add("a new Seq|List of <:T>", new_list).about("An empty list.", "a new Seq of Int");
  vocabulary.add("<XS> contains <X>", Level::Comparison, contains)
      .about("Whether a list has that item.", "[10, 20, 30] contains 20");
  vocabulary.add("Push <*E> to <XS!>", Level::Sentence, push)
      .about("Adds an item to the end of a list.", "Let xs be [1, 2]. Push 3 to xs.");
  vocabulary.add("Pop from <XS!> [into <Y!>]", Level::Sentence, pop)
      .about("Takes the last item off a list.", "Let xs be [1, 2]. Pop from xs into last.");
}

}  // namespace logos::frontend
