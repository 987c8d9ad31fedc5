// What the prelude cannot say in LOGOS: shapes as lists, and refusals that offer other words.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/phrases/phrases.h"
#include "frontend/tracing/rewording.h"

namespace logos::frontend {
namespace {

Value shape_of(Call& call) {
  auto lengths = std::make_shared<List>();
  for (const Extent& extent : call.tensor("X")->type.shape)
    lengths->push(length_of(extent), call.expr().span);
  return lengths;
}

Value reshape(Call& call) {
  const TensorRef& x = call.tensor("X");
  Shape shape = shape_in(call, "SHAPE");
  Builder& builder = call.builder();
  builder.check_size(shape, call.expr().span);
  const TensorType type = TensorType::of(x->type.kind, shape);
  if (type.items() != x->type.items()) {
    fail(Fault::WrongShape, call.expr().span, "the tensor",
         fmt::format("of {} items to become {}", type.items(), builder.shape_of(type)),
         builder.shape_of(x->type));
  }
  // An axis that stays where it was keeps its name.
  for (int axis = 0; axis < std::min(type.rank(), x->type.rank()); ++axis) {
    if (shape[axis] != x->type.shape[axis]) break;
    shape[axis] = x->type.shape[axis];
  }
  return builder.reshape(x, shape);
}

Value reorder(Call& call) {
  const std::vector<int> axes = axes_in(call, "AXES", "X");
  if (std::ssize(axes) != call.tensor("X")->type.rank()) call.fail_type("AXES", "all the axes");
  return call.builder().reorder(call.tensor("X"), axes);
}

/// From 1; or 0 unless exactly one axis has the name.
Value axis_named(Call& call) {
  const Shape& shape = call.tensor("X")->type.shape;
  if (std::ranges::count(shape, call.text("NAME"), &Extent::name) != 1) return int64_t{0};
  return std::ranges::find(shape, call.text("NAME"), &Extent::name) - shape.begin() + 1;
}

Value type_of(Call& call) {
  const Value& value = call.lazy("X");
  if (is<Text>(value)) return Text("text");
  if (is<ListRef>(value)) return Text("list");
  return Text(is<TensorRef>(value) && !is_term(value) ? "tensor" : "number");
}

/// The caller's own words for a parameter.
Value words_for(Call& call) {
  const auto* name = call.operand("X").as<Name>();
  const Expr* argument = call.interpreter().current_call()->operands.at(name->variable);
  if (const auto* pronoun = argument->as<Pronoun>()) argument = pronoun->antecedent;
  const auto* application = argument->as<Application>();
  const bool is_loose = application != nullptr && application->phrase->level < Level::Operand &&
                        !application->is_enclosed;
  return Text(is_loose ? '(' + text_at(argument->span) + ')' : text_at(argument->span));
}

Value refuse_with_offers(Call& call) {
  const Expr* phrase = call.interpreter().own_call();
  if (phrase == nullptr || phrase->as<Application>() == nullptr)
    fail(Fault::Misplaced, call.expr().span, "an offer", "in a function");
  Diagnostic diagnostic = diagnose(Fault::TwoReadings, phrase->span, call.text("REASON"));
  const std::string words = text_at(phrase->span);
  for (const Value& other : call.list("OTHERS").items()) {
    const std::string text = call.interpreter().to_text(other).value_or("");
    const Span& sentence = call.builder().sentence();
    if (!call.has("ADDS")) {
      const std::string around = text_with(sentence, phrase->span, "\n");
      const bool stands_alone = phrase->as<Application>()->phrase->points != Points::Nothing ||
                                around.ends_with(" be \n.") || around.ends_with("Show \n.");
      offer(diagnostic, sentence, phrase->span, stands_alone ? text : '(' + text + ')');
      continue;
    }
    // Wherever the word fits, the offer that has it there is the one that compiles.
    for (size_t gap = 0; gap < words.size();
         gap = std::min(words.find(' ', gap), words.size()) + 1) {
      if (gap == 0 && (words.starts_with("the ") || words.starts_with("its "))) continue;
      offer(diagnostic, sentence, phrase->span, std::string(words).insert(gap, text + ' '));
    }
    offer(diagnostic, sentence, phrase->span, fmt::format("{} {}", words, text));
  }
  throw Failure(std::move(diagnostic));
}

/// Item by item, or of two plain numbers.
template <Pointwise kFunction>
Value of_pair(Call& call) {
  const PointwiseInfo& facts = info(kFunction);
  if (facts.real == nullptr) {
    for (const Call::SlotName slot : {"X", "Y"}) {
      if (holds_reals(call.value(slot))) call.fail_range(slot, "of Ints");
    }
  }
  if (is<TensorRef>(call.value("X")) || is<TensorRef>(call.value("Y")))
    return map_slots(call, kFunction, {"X", "Y"});
  if (facts.real == nullptr) return facts.integer({call.integer("X"), call.integer("Y")});
  return facts.real({call.real("X"), call.real("Y")});
}

}  // namespace

Shape shape_in(Call& call, Call::SlotName slot) {
  Shape shape;
  const Expr unnamed{call.operand(slot).span, Unreadable{}};
  for (const Value& length : call.list(slot).items()) shape.push_back(call.extent(length, unnamed));
  return shape;
}

std::vector<int> axes_in(Call& call, Call::SlotName slot, Call::SlotName of) {
  const TensorType& type = call.tensor(of)->type;
  std::vector<int> axes;
  for (const Value& item : call.list(slot).items()) {
    const int64_t axis = is<int64_t>(item) ? std::get<int64_t>(item) : 0;
    if (axis < 1 || axis > type.rank() || std::ranges::count(axes, axis - 1) != 0) {
      fail(Fault::NoSuchAxis, call.expr().span, "this tensor", axis, call.builder().shape_of(type));
    }
    axes.push_back(static_cast<int>(axis) - 1);
  }
  return axes;
}

const Vocabulary& primitive_vocabulary() {
  static const Vocabulary kPrimitives = [] {
    Vocabulary vocabulary;
    add_reduction_primitives(vocabulary);
    add_formula_primitives(vocabulary);
    add_slice_primitives(vocabulary);
    add_gradient_primitives(vocabulary);
    vocabulary.add("shape_of(<X>)", shape_of);
    vocabulary.add("most_along(<X>, <AXIS>)", [](Call& call) {
      const Shape& shape = call.tensor("X")->type.shape;
      return shape[call.integer("AXIS", 1, std::ssize(shape)) - 1].size;
    });
    vocabulary.add("described(<X>)",
                   [](Call& call) { return Text(call.builder().describe(call.lazy("X"))); });
    vocabulary.add("reshape(<X>, <SHAPE>)", reshape);
    vocabulary.add("reorder(<X>, <AXES>)", reorder);
    vocabulary.add("axis_named(<X>, <NAME>)", axis_named);
    vocabulary.add("refuse_axis(<X>, <NAME>)", [](Call& call) -> Value {
      fail(Fault::NoSuchAxis, call.expr().span, "this tensor",
           fmt::format("that alone is called `{}`", call.text("NAME")),
           call.builder().shape_of(call.tensor("X")->type));
    });
    vocabulary.add("type_of(<X>)", type_of);
    vocabulary.add("holds_reals(<X>)", [](Call& call) { return holds_reals(call.lazy("X")); });
    vocabulary.add("nearest_even(<X>)", [](Call& call) -> Value {
      if (!is<TensorRef>(call.value("X"))) return info(Pointwise::Round).real({call.real("X")});
      return call.builder().map(Pointwise::Round, {call.tensor("X")});
    });
    vocabulary.add("to_int(<X>)", [](Call& call) {
      return call.builder().map(Pointwise::ToInt, {call.tensor("X")});
    });
    vocabulary.add("exact_fmod(<X>, <Y>)", of_pair<Pointwise::Fmod>);
    vocabulary.add("int_quotient(<X>, <Y>)", of_pair<Pointwise::Quotient>);
    vocabulary.add("bit_and(<X>, <Y>)", of_pair<Pointwise::BitAnd>);
    vocabulary.add("shift_right(<X>, <Y>)", of_pair<Pointwise::ShiftRight>);
    vocabulary.add("words_for(<X?>)", words_for);
    vocabulary.start_subject("Defining phrases");
    vocabulary
        .add("Refuse <REASON> {offering | unless it adds <+ADDS>} <OTHERS>", Level::Sentence,
             refuse_with_offers)
        .about("Refuses the caller's words, and offers those of the others that compile.",
               "Show X shrunk.\n## To (A: a tensor) shrunk:\n    Refuse \"say how far\" offering "
               "[\"X / 2\"].\n    Return A.");
    return vocabulary;
  }();
  return kPrimitives;
}

}  // namespace logos::frontend
