// The phrases that move items without computing: slices, rows, gathers, joins and writes.
#include <fmt/format.h>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

constexpr TensorType kOneRow{};

/// The slots K, N and perhaps F; the kept columns come last if `from_end`.
Value slice(Call& call, bool from_end) {
  const TensorRef& x = call.tensor("X");
  const int64_t unit = call.count("N");
  const int64_t groups = call.divided("X", Extent::Columns, unit, "groups of {}", "N");
  const int64_t keep = call.integer("K", 1, unit);
  int64_t skip = from_end ? unit - keep : 0;
  if (call.has("F")) skip = call.integer("F");
  if (skip < 0 || skip > unit - keep) {
    call.fail_range("F", fmt::format("from 0 to {}, for {} columns to fit in a group of {}",
                                     unit - keep, keep, unit));
  }
  return call.builder().add(op::Slice{keep, skip, unit}, {x},
                            with_width(x->type, groups * keep, x->type.kind));
}

Value columns(Call& call) {
  const TensorRef& x = call.tensor("X");
  const int64_t first = call.integer("FIRST", 1, x->type.cols);
  const int64_t keep = call.integer("LAST", first, x->type.cols) - first + 1;
  return call.builder().add(op::Slice{keep, first - 1, x->type.cols}, {x},
                            with_width(x->type, keep, x->type.kind));
}

/// As many rows of T as `block` has, from P.
Value rows_from(Call& call, const TensorType& block) {
  const TensorRef& table = call.tensor("T");
  return call.builder().add(op::Rows{call.position("P", block, "T")}, {table},
                            with_width(block, table->type.cols, table->type.kind));
}

Value row_range(Call& call) {
  const int64_t rows = call.tensor("T")->type.rows;
  call.position("P", kOneRow, "T");
  const int64_t first = call.integer("P");
  return rows_from(call, {.rows = call.integer("LAST", first, rows) - first + 1});
}

Value last_row(Call& call) {
  const TensorRef& table = call.tensor("T");
  Position last = table->type.actual_rows();
  --last.offset;
  return call.builder().add(op::Rows{last}, {table}, {table->type.kind, 1, table->type.cols});
}

Value gather(Call& call) {
  const TensorRef& table = call.tensor("T");
  TensorRef numbers = call.row_numbers("I", "T");
  if (!call.has_clause("side") && numbers->type.cols > 1) {
    const TensorType& type = call.fixed_tensor("I")->type;
    numbers = call.builder().reshape(numbers, type.rows * type.cols, 1);
  }
  const int64_t width = call.product(numbers->type.cols, table->type.cols);
  return call.builder().add(op::Gather{}, {table, numbers},
                            with_width(numbers->type, width, table->type.kind));
}

Value transpose(Call& call) {
  const TensorRef& x = call.fixed_tensor("X");
  return call.builder().add(op::Transpose{}, {x}, {x->type.kind, x->type.cols, x->type.rows});
}

Value reshaped(Call& call) {
  const TensorRef& x = call.fixed_tensor("X");
  const int64_t items = call.product(call.count("R"), call.count("C"));
  if (x->type.rows * x->type.cols != items) call.fail_shape("X", fmt::format("of {} items", items));
  return call.builder().reshape(x, call.count("R"), call.count("C"));
}

Value join(Call& call) {
  const int64_t heads = call.count("H");
  const TensorRef& left = call.tensor("A");
  const TensorRef& right =
      call.tensor_shaped("B", with_width(left->type, call.tensor("B")->type.cols));
  const int64_t width = call.head_width("A", heads) + call.head_width("B", heads);
  return call.builder().add(op::Join{heads}, {left, right},
                            with_width(left->type, width * heads, common_kind(left, right)));
}

/// Writes `rows`, which came from the slot V, into T at P.
Value write(Call& call, const TensorRef& rows) {
  const TensorRef& table = call.tensor("T");
  if (table->type.kind == Kind::Int) call.int_tensor("V");
  const Position first = call.position("P", rows->type, "T");
  call.replace("T", call.builder().write_rows(table, first, rows));
  return {};
}

Value set_row(Call& call) { return write(call, call.vector_of("V", call.tensor("T")->type.cols)); }

Value set_rows(Call& call) {
  const TensorType wanted = with_width(call.tensor("V")->type, call.tensor("T")->type.cols);
  return write(call, call.tensor_shaped("V", wanted));
}

Value scatter(Call& call) {
  const TensorRef& table = call.tensor("T");
  if (table->type.kind == Kind::Int) call.int_tensor("V");
  const TensorType& type = call.tensor("V")->type;
  const TensorRef& rows = call.tensor_shaped("V", with_width(type, table->type.cols));
  const TensorType& given = call.int_tensor("I")->type;
  const bool is_row = given.is_one_row() && type.row_count == kNone && given.cols == type.rows;
  if (!is_row) call.tensor_shaped("I", with_width(type, 1));
  const TensorRef numbers = call.builder().reshape(call.row_numbers("I", "T"), type.rows, 1);
  call.replace("T", call.builder().write_rows(table, {}, rows, numbers));
  return {};
}

}  // namespace

void add_shape_phrases(Vocabulary& vocabulary) {
  const auto from_start = [](Call& call) { return slice(call, false); };
  vocabulary.add("the first <#K> of every <#N> of <X>", from_start);
  vocabulary.add("the last <#K> of every <#N> of <X>",
                 [](Call& call) { return slice(call, true); });
  vocabulary.add("the <#K> after the first <#F> of every <#N> of <X>", from_start);
  vocabulary.add("columns <#FIRST> through <#LAST> of <X>", columns);

  vocabulary.add("row <#P> of <T>", [](Call& call) { return rows_from(call, kOneRow); });
  vocabulary.add("rows <#P> through <#LAST> of <T>", row_range);
  vocabulary.add("the <#N> rows|row from <#P> of <T>",
                 [](Call& call) { return rows_from(call, call.rows_by("N", 1, Kind::Real)); });
  vocabulary.add("the last row of <T>", last_row);
  vocabulary.add("rows <I> of <T> [side by side]", gather);

  vocabulary.add("transpose of <X>", transpose);
  vocabulary.add("<X> reshaped to <#R> by <#C>", Level::Product, reshaped);
  vocabulary.add("<A> joined with <B> [across <#H> heads|head]", Level::Product, join);
  vocabulary.add("the row count of <X>",
                 [](Call& call) { return row_count_of(call.tensor("X")->type); });
  vocabulary.add("the column count of <X>", [](Call& call) { return call.tensor("X")->type.cols; });

  vocabulary.add("Set row <#P> of <T!> to <*V>", Level::Sentence, set_row);
  vocabulary.add("Set rows from <#P> of <T!> to <*V>", Level::Sentence, set_rows);
  vocabulary.add("Set rows <I> of <T!> to <*V>", Level::Sentence, scatter);
}

}  // namespace logos::frontend
