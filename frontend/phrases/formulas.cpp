// The phrases with a body: a tensor by a formula of its indices, and a loop that carries state.
#include <fmt/format.h>

#include <cmath>

#include "frontend/phrases/phrases.h"
#include "frontend/tracing/terms.h"
#include "ir/body.h"

namespace logos::frontend {
namespace {

TensorRef column_variable(Call& call, int64_t count) {
  return counting_term(1, {count}, count, call.expr().span);
}

Value formula(Call& call) {
  const TensorType type = call.rows_by("R", call.count("C"), call.kind("KIND"));
  const TensorRef row = row_variable(call, type);
  const TensorRef column = column_variable(call, type.cols);
  const Value item = call.term("ITEM", {{"i", row}, {"j", column}}, {}, type.kind);
  if (type.kind == Kind::Int && term_of(item, call.expr().span)->kind != Kind::Int) {
    call.fail(Fault::WrongType, "ITEM", {}, "an item of a tensor of Int", "an Int", "a Real");
  }
  std::vector<TensorRef> operands;
  BodyMaker body(operands, call.expr().span);
  body.bind(row, variable::kRow);
  body.bind(column, variable::kColumn);
  body.add_result("item", item);
  // Every op has an operand, even if only its indices matter.
  if (operands.empty()) operands.push_back(call.builder().constant(Tensor(DType::F32, 1, 1)));
  return call.builder().add(op::Formula{}, operands, type, std::move(body).finish());
}

Value row_loop(Call& call) {
  if (call.operand("S").as<Name>() == nullptr) call.fail(Fault::NotAVariable, "S", {});
  const TensorRef state = call.fixed_tensor("S");
  const TensorType type = call.rows_by("T", state->type.rows, Kind::Real);
  const TensorRef row = row_variable(call, type);
  const TensorRef column = column_variable(call, state->type.rows);
  const TensorRef item = column_variable(call, state->type.cols);
  std::vector<TensorRef> operands;
  // Within the loop the name means the state as it changes, and any other name for it the first.
  const TensorRef changing = term_cell(
      {.op = op::Item{}, .kind = Kind::Real, .table = state, .is_table = true}, call.expr().span);
  const std::vector<NamedValue> own{{call.operand("S").as<Name>()->text, changing}};
  BodyMaker body(operands, call.expr().span, changing);
  body.bind(row, variable::kRow);
  body.bind(column, variable::kColumn);
  body.bind(item, variable::kItem);
  body.add_result("next", call.term("NEXT", {{"t", row}, {"c", column}, {"n", item}}, own));
  body.add_result("item", call.term("RESULT", {{"t", row}, {"c", column}}, own));
  return advance_state(call, op::RowLoop{}, operands, state->type, type, std::move(body).finish());
}

TermRef int_term(Call& call, Call::SlotName slot) {
  const Value value = call.as_term(call.value(slot));
  if (!is<int64_t>(value) &&
      !(is_term(value) && std::get<TensorRef>(value)->type.kind == Kind::Int)) {
    call.fail(Fault::WrongType, slot, {}, call.label(slot), "an Int",
              call.builder().describe(value));
  }
  return term_of(value, call.operand(slot).span);
}

/// The least of some terms is minus the greatest of their negations.
Value fold(Call& call, op::Reduction reduction, bool negates = false) {
  const Span& span = call.expr().span;
  if (!call.interpreter().is_in_formula()) {
    fail(Fault::Misplaced, span, "a sum or a maximum over a range", "in a formula");
  }
  const TermRef first = int_term(call, "FIRST");
  const TermRef last = int_term(call, "LAST");
  const Interval range{first->interval.low, last->interval.high};
  if (!first->interval.is_within(-limit::kCount, limit::kCount) ||
      !last->interval.is_within(-limit::kCount, limit::kCount)) {
    fail(Fault::PastLimit, span, limit::kCount, "for the ends of a range; clamp them");
  }
  const TensorRef counter =
      term_cell({.op = op::Input{}, .interval = range, .at_most = last->at_most}, span);
  const auto total_of = [&](Value term) -> Value {
    // With no terms a maximum is infinite, which no Int is.
    const bool may_be_infinite =
        reduction == op::Reduction::Max && first->interval.high > last->interval.low;
    const Kind kind = may_be_infinite ? Kind::Real : term_of(term, span)->kind;
    // -1 - x reverses the order of Ints, and unlike -x it cannot wrap.
    const auto reversed = [&](const Value& x) {
      return kind == Kind::Int ? map_terms(Pointwise::Subtract, {int64_t{-1}, x}, span)
                               : map_terms(Pointwise::Negate, {x}, span, kind);
    };
    if (negates) term = reversed(term);
    BodyTerm total{op::Fold{reduction}, kind, {first, last, term_of(term, span), counter->term}};
    if (reduction == op::Reduction::Max) total.interval = total.operands[2]->interval;
    const TensorRef cell = term_cell(std::move(total), span);
    return negates ? reversed(cell) : cell;
  };
  const Value term = call.term("TERM", {{"k", counter}}, {}, Kind::Int);
  if (const auto exact = call.interpreter().noted_as_real(call.operand("TERM"))) {
    call.interpreter().note_as_real(call.expr(), total_of(*exact));
  }
  return total_of(term);
}

Value padded(Call& call) {
  const TensorRef& table = call.tensor("X");
  if (table->term && (!table->term->is_table || table->term->is_padded))
    call.fail_type("X", "a tensor");
  const double outside = table->type.kind == Kind::Int
                             ? static_cast<double>(call.integer("V", -limit::kCount, limit::kCount))
                             : call.real("V");
  return term_cell({.op = op::Item{.outside = outside},
                    .kind = table->type.kind,
                    .table = table,
                    .is_table = true,
                    .is_padded = true},
                   call.expr().span);
}

/// Outside a formula it is a number that the program can look at, as `item i of X` is.
Value lookup(Call& call) {
  const TensorRef& table = call.tensor("X");
  if (call.interpreter().is_in_formula()) {
    int_term(call, "ROW");
    int_term(call, "COLUMN");
    return item_term(call, table, call.as_term(call.value("ROW")),
                     call.as_term(call.value("COLUMN")));
  }
  const int64_t row = call.integer("ROW", 1, call.fixed_tensor("X")->type.rows);
  const int64_t column = call.integer("COLUMN", 1, table->type.cols);
  const Tensor* data = call.interpreter().contents(table);
  return data != nullptr ? item_of(*data, (row - 1) * table->type.cols + column - 1)
                         : Unknown{table->origin};
}

bool stays_within(const BodyTerm& index, const Position& count) {
  if (count.scalar == kNone) return index.interval.is_within(1, count.offset);
  const bool is_bounded = index.at_most && index.at_most->scalar == count.scalar &&
                          index.at_most->offset <= count.offset;
  return index.interval.low >= 1 && (is_bounded || index.interval.high <= 1);
}

[[noreturn]] void fail_index(Call& call, Call::SlotName slot, const BodyTerm& index,
                             const std::string& count) {
  const double end = index.interval.low < 1 ? index.interval.low : index.interval.high;
  const std::string table = call.label("X");
  call.fail(Fault::IndexMayLeave, slot, {"X"}, call.label(slot),
            std::isfinite(end) ? format_real(end) : "anything", table,
            slot == "ROW" ? "rows" : "columns", count, table.substr(1, table.size() - 2));
}

}  // namespace

TensorRef row_variable(Call& call, const TensorType& type) {
  return counting_term(1, type.actual_rows(), type.rows, call.expr().span);
}

TensorRef item_term(Call& call, const TensorRef& table, const Value& row, const Value& column) {
  const Span& span = call.expr().span;
  const bool is_padded = table->term && table->term->is_padded;
  if (table->term && !table->term->is_table) call.fail_type("X", "a tensor");
  const TensorRef source = is_padded ? table->term->table : table;
  const TensorType& type = source->type;
  BodyTerm term{op::Item{}, type.kind, {term_of(row, span), term_of(column, span)}, source};
  op::Item item = is_padded ? std::get<op::Item>(table->term->op) : op::Item{};
  item.checks_row = !stays_within(*term.operands[0], type.actual_rows());
  item.checks_column = !stays_within(*term.operands[1], {type.cols});
  if (item.checks_row && !is_padded)
    fail_index(call, "ROW", *term.operands[0], call.builder().rows_of(type));
  if (item.checks_column && !is_padded)
    fail_index(call, "COLUMN", *term.operands[1], std::to_string(type.cols));
  term.op = item;

  if (type.kind == Kind::Int) term.interval = call.builder().interval_of(source);
  if (is_padded) term.interval = hull(term.interval, {item.outside, item.outside});
  return term_cell(std::move(term), span);
}

void add_formula_phrases(Vocabulary& vocabulary) {
  vocabulary.add("a|an <#R> by <#C> tensor [of <:KIND>] whose item at <$i> and <$j> is <*ITEM?>",
                 formula);
  vocabulary.add(
      "the loop over <#T> rows|row <$t> in which <S!> at <$c> and <$n> becomes <*NEXT?> giving "
      "<*RESULT?>",
      row_loop);
  const std::string range = " over <$k> from <#FIRST> to <#LAST> of <*TERM?>";
  vocabulary.add("the sum" + range, [](Call& call) { return fold(call, op::Reduction::Sum); });
  vocabulary.add("the largest" + range, [](Call& call) { return fold(call, op::Reduction::Max); });
  vocabulary.add("the smallest" + range,
                 [](Call& call) { return fold(call, op::Reduction::Max, true); });
  vocabulary.add("<X> padded with <#V>", Level::Product, padded);
  vocabulary.add("the item at <#ROW> and <#COLUMN> of <X>", lookup).role = Role::Lookup;
}

}  // namespace logos::frontend
