// Lists, and single items of lists, texts and tensors.
#include <algorithm>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

std::vector<std::string> characters_of(const std::string& text) {
  std::vector<std::string> characters;
  for (const char byte : text) {
    const bool continues = (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
    if (!continues || characters.empty()) characters.emplace_back();
    characters.back() += byte;
  }
  return characters;
}

int64_t length_of(Call& call) {
  const Value& whole = call.known("X");
  if (is<ListRef>(whole)) return std::ssize(call.list("X").items);
  if (is<std::string>(whole)) return std::ssize(characters_of(call.text("X")));
  if (!is<TensorRef>(whole)) call.fail_type("X", "a list, a Text or a tensor");
  const TensorType& type = call.fixed_tensor("X")->type;
  return type.rows * type.cols;
}

/// For `item I of X`: the index from 0.
int64_t index_in(Call& item) {
  const int64_t length = length_of(item);
  const int64_t index = item.integer("I");
  if (index == 0 || index > length || index < -length) {
    item.fail(Fault::NoSuchItem, "I", {"X"}, index,
              "the " + std::to_string(length) + " of " + item.label("X"));
  }
  return index > 0 ? index - 1 : length + index;
}

Value item(Call& call) {
  if (is<Unknown>(call.value("I"))) return call.value("I");
  const int64_t index = index_in(call);
  if (is<ListRef>(call.value("X"))) return call.list("X").items[index];
  if (is<std::string>(call.value("X"))) return characters_of(call.text("X"))[index];
  const Tensor* data = call.interpreter().contents(call.tensor("X"));
  return data != nullptr ? item_of(*data, index) : Unknown{call.tensor("X")->origin};
}

void admit(List& list, Value& item, Call& call) {
  item = call.interpreter().settled(std::move(item));
  if (list.element && !convert_to(*list.element, item)) {
    fail(Fault::WrongType, call.expr().span, "an item of this list", name_of(*list.element),
         call.builder().describe(item));
  }
  list.make_room_for(item, call.expr().span);
}

/// Applies `change` to what `place` names: a variable, or an item of a list.
void change_place(Interpreter& interpreter, const Expr& place,
                  const std::function<void(Value&)>& change) {
  if (!place.has_role(Role::Item)) return change(interpreter.changing(place).value);
  int64_t index = 0;
  {
    // While this lives, it holds a share of the list.
    Call item(interpreter, place);
    item.list("X");
    index = index_in(item);
  }
  change_place(interpreter, *place.operands[1], [&](Value& whole) {
    List& list = owned(std::get<ListRef>(whole));
    change(list.items[index]);
    list.make_room_for(list.items[index], place.span);
  });
}

/// A write that the graph does, for a tensor whose contents are not known while it is traced.
TensorRef with_item_selected(Call& call, const TensorRef& tensor, int64_t index,
                             const Value& number) {
  Builder& builder = call.builder();
  const TensorType& type = tensor->type;
  const Position row{index / type.cols};
  Tensor mask(DType::I64, 1, type.cols);
  mask.set_int(index % type.cols, 1);
  const TensorRef before = builder.add(op::Rows{row}, {tensor}, {type.kind, 1, type.cols});
  const TensorRef after = builder.map(Pointwise::Where, {builder.constant(mask), number, before});
  return builder.add(op::SetRows{row}, {tensor, after}, type);
}

void set_tensor_item(Call& call, TensorRef& tensor, int64_t index, const Value& number) {
  Builder& builder = call.builder();
  if (builder.contents(tensor) == nullptr) {
    tensor = with_item_selected(call, tensor, index, number);
    return;
  }
  if (tensor.use_count() > 1 || tensor->node != kNone) {
    tensor = std::make_shared<TensorCell>(*tensor);
    tensor->node = kNone;
  }
  tensor->weight_name.clear();
  if (tensor->type.kind == Kind::Int) return tensor->data.set_int(index, std::get<int64_t>(number));
  tensor->data = tensor->data.converted(tensor->is_constant ? DType::F64 : builder.real_type());
  tensor->data.set_real(index, to_real(number));
}

void set_item(Call& call, const Expr& target, Value value) {
  Interpreter& interpreter = call.interpreter();
  value = interpreter.settled(std::move(value));
  int64_t index = 0;
  {
    Call item(interpreter, target);
    if (is<std::string>(item.value("X"))) item.fail_type("X", "a list or a tensor");
    index = index_in(item);
  }
  change_place(interpreter, *target.operands[1], [&](Value& whole) {
    if (auto* list = std::get_if<ListRef>(&whole)) {
      admit(owned(*list), value, call);
      (*list)->items[index] = std::move(value);
      return;
    }
    auto& tensor = std::get<TensorRef>(whole);
    const Base base = tensor->type.kind == Kind::Int ? Base::Int : Base::Real;
    if (is<Unknown>(value)) interpreter.fail_on_unknown(std::get<Unknown>(value), call.expr().span);
    if (!is_number(value) || !convert_to(base, value)) {
      fail(Fault::WrongType, call.expr().span, "an item of " + quoted(target.operands[1]->span),
           name_of(base), call.builder().describe(value));
    }
    set_tensor_item(call, tensor, index, value);
  });
}

/// Applies `change` to the list that the slot XS names.
void change_list(Call& call, const std::function<void(List&)>& change) {
  change_place(call.interpreter(), call.operand("XS"), [&](Value& whole) {
    if (!is<ListRef>(whole)) call.fail_type("XS", "a list");
    change(owned(std::get<ListRef>(whole)));
  });
}

Value push(Call& call) {
  change_list(call, [&](List& list) {
    admit(list, call.lazy("E"), call);
    list.items.push_back(call.lazy("E"));
  });
  return {};
}

Value pop(Call& call) {
  Value last;
  change_list(call, [&](List& list) {
    if (list.items.empty())
      call.fail(Fault::NoSuchItem, "XS", {}, -1, "the 0 of " + call.label("XS"));
    last = std::move(list.items.back());
    list.items.pop_back();
  });
  if (call.has("Y")) set_place(call, call.operand("Y"), last);
  return last;
}

Value new_list(Call& call) {
  auto list = std::make_shared<List>();
  list->element = (*call.operand("T").as<const Type*>())->base;
  return list;
}

Value contains(Call& call) {
  const Value& wanted = call.known("X");
  return std::ranges::any_of(call.list("XS").items,
                             [&](const Value& item) { return are_equal(item, wanted); });
}

}  // namespace

void set_place(Call& call, const Expr& target, Value value) {
  if (target.has_role(Role::Item)) return set_item(call, target, std::move(value));
  call.interpreter().assign(target, std::move(value));
}

void add_item_phrases(Vocabulary& vocabulary) {
  vocabulary.add("item <#I> of <X>", item).role = Role::Item;
  vocabulary.add("length of <X>", [](Call& call) { return length_of(call); });
  vocabulary.add("a new Seq|List of <:T>", new_list);
  vocabulary.add("<XS> contains <X>", Level::Comparison, contains);
  vocabulary.add("Push <*E> to <XS!>", Level::Sentence, push);
  vocabulary.add("Pop from <XS!> [into <Y!>]", Level::Sentence, pop);
}

}  // namespace logos::frontend
