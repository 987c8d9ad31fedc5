// The phrases that move items without computing: slices, rows, gathers, joins and writes.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

/// A tensor whose columns can be counted.
const TensorRef& of_fixed_width(Call& call) {
  if (!call.with_axes("X", 1)->type.from_end(1).is_fixed()) call.fixed_tensor("X");
  return call.tensor("X");
}

/// The slots K, N and perhaps F; the kept columns come last if `from_end`.
Value slice(Call& call, bool from_end) {
  const TensorRef& x = of_fixed_width(call);
  const int64_t unit = call.count("N");
  const int64_t groups = call.divided("X", Measure::Columns, unit, "groups of {}", "N");
  const int64_t keep = call.integer("K", 1, unit);
  int64_t skip = from_end ? unit - keep : 0;
  if (call.has("F")) skip = call.integer("F");
  if (skip < 0 || skip > unit - keep) {
    call.fail_range("F", fmt::format("from 0 to {}, for {} columns to fit in a group of {}",
                                     unit - keep, keep, unit));
  }
  return call.builder().add(slicing(x->type, keep, skip, unit), {x},
                            with_width(x->type, groups * keep, x->type.kind));
}

Value columns(Call& call) {
  const TensorRef& x = of_fixed_width(call);
  const int64_t first = call.integer("FIRST", 1, x->type.cols());
  const int64_t keep = call.integer("LAST", first, x->type.cols()) - first + 1;
  return call.builder().add(slicing(x->type, keep, first - 1, x->type.cols()), {x},
                            with_width(x->type, keep, x->type.kind));
}

/// So many rows of T, from P.
Value some_rows(Call& call, const Extent& count) {
  const TensorRef& table = call.matrix("T");
  const TensorType type = TensorType::of(table->type.kind, {count, table->type.shape[1]});
  return call.builder().read_rows(table, call.position("P", type, "T"), type);
}

Value row_range(Call& call) {
  const int64_t rows = call.matrix("T")->type.rows();
  call.position("P", {}, "T");
  const int64_t first = call.integer("P");
  return some_rows(call, {call.integer("LAST", first, rows) - first + 1});
}

Value last_row(Call& call) {
  const TensorRef& table = call.matrix("T");
  Position last = table->type.actual_rows();
  --last.offset;
  return call.builder().add(rows_from(last), {table},
                            TensorType::of(table->type.kind, {{}, table->type.shape[1]}));
}

Value gather(Call& call) {
  const TensorRef& table = call.matrix("T");
  TensorRef numbers = call.row_numbers("I", "T");
  if (!call.has_clause("side")) {
    // A fixed matrix of numbers is read as one list. Otherwise each number's row takes its place.
    const TensorType type = numbers->type;
    Shape shape = type.shape;
    if (type.rank() == 2 && type.is_fixed() && type.cols() > 1) shape = {{type.items()}};
    if (type.rank() != 2 || type.cols() > 1) shape.emplace_back();
    numbers = call.builder().reshape(numbers, shape);
  }
  const int64_t width = call.product(numbers->type.cols(), table->type.cols());
  return call.builder().add(op::Gather{}, {table, numbers},
                            with_width(numbers->type, width, table->type.kind));
}

Value transpose(Call& call) {
  const TensorRef& x = call.with_axes("X", 2);
  std::vector<int> axes(x->type.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::reverse(axes.end() - 2, axes.end());
  return call.builder().reorder(x, axes);
}

Value reshaped(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorType type =
      call.type("SHAPE", x->type.kind, x->type.is_fixed() ? x->type.items() : 0);
  if (x->type.items() != type.items())
    call.fail_shape("X", fmt::format("of {} items", type.items()));
  const std::optional<op::View> view = reshaping(x->type, type);
  if (!view)
    call.fail(Fault::RunTimeRows, "X", {"X"}, "what it cuts or joins",
              call.builder().shape_of(x->type.is_fixed() ? type : x->type));
  return type == x->type ? x : call.builder().add(*view, {x}, type);
}

Value row_count(Call& call) {
  const TensorType& type = call.tensor("X")->type;
  if (type.rank() <= 2) return length_of(type.from_end(2));
  if (!type.has_fixed_rows()) call.fixed_tensor("X");
  return type.rows();
}

Value join(Call& call) {
  const int64_t heads = call.count("H");
  const TensorRef& left = call.tensor("A");
  const TensorRef& right =
      call.tensor_shaped("B", with_width(left->type, call.tensor("B")->type.cols()));
  const int64_t width = call.head_width("A", heads) + call.head_width("B", heads);
  return call.builder().add(op::Join{heads}, {left, right},
                            with_width(left->type, width * heads, common_kind(left, right)));
}

/// The slot T, whose rows a sentence changes.
const TensorRef& changed_table(Call& call) {
  if (call.tensor("T")->type.rank() != 2) call.fail_shape("T", "of two axes");
  return call.tensor("T");
}

/// The smallest value that a position can have in any run.
int64_t least_of(const Graph& graph, const Position& position) {
  return position.offset + (position.scalar == kNone ? 0 : graph.scalars[position.scalar].min);
}

/// Writes `rows`, which came from the slot V, into T at P.
Value write(Call& call, const TensorRef& rows) {
  const TensorRef& table = changed_table(call);
  if (table->type.kind == Kind::Int) call.int_tensor("V");
  const Position first = call.position("P", rows->type, "T");
  if (const int64_t least = least_of(call.builder().graph(), first); least >= table->type.rows()) {
    call.fail(Fault::RowsOutOfRange, "P", {"T"}, fmt::format("row {} is", least + 1),
              call.label("T"), table->type.rows());
  }
  call.replace("T", call.builder().write_rows(table, {first}, rows));
  return {};
}

Value set_row(Call& call) {
  return write(call, call.vector_of("V", call.tensor("T")->type.cols()));
}

Value set_rows(Call& call) {
  const TensorType wanted = with_width(call.matrix("V")->type, call.tensor("T")->type.cols());
  return write(call, call.tensor_shaped("V", wanted));
}

Value set_rows_of_ring(Call& call) {
  const TensorRef& table = changed_table(call);
  const int64_t size = call.fixed_tensor("T")->type.rows();
  if (table->type.kind == Kind::Int) call.int_tensor("V");
  const TensorRef& rows =
      call.tensor_shaped("V", with_width(call.matrix("V")->type, table->type.cols()));
  if (rows->type.rows() > size) call.fail_shape("V", fmt::format("of at most {} rows", size));
  const Position first = is<RunTimeInt>(call.value("P")) ? call.position("P", rows->type, "T")
                                                         : Position{call.count("P") - 1};
  if (const int64_t least = least_of(call.builder().graph(), first); least < 0) {
    fail(Fault::NumberOutOfRange, call.operand("P").span, "the first row", "at least 1", least + 1);
  }
  call.replace("T", call.builder().write_rows(table, {.first_row = first, .wraps = true}, rows));
  return {};
}

Value scatter(Call& call, bool adds) {
  const TensorRef& table = changed_table(call);
  if (table->type.kind == Kind::Int) call.int_tensor("V");
  const TensorType& type = call.matrix("V")->type;
  const TensorRef& rows = call.tensor_shaped("V", with_width(type, table->type.cols()));
  const TensorType& given = call.int_tensor("I")->type;
  const bool is_row = given.is_one_row() && given.from_end(1) == type.shape[0];
  if (!is_row) call.tensor_shaped("I", with_width(type, 1));
  const TensorRef numbers = call.builder().reshape(call.row_numbers("I", "T"), {type.shape[0], {}});
  if (adds && table->format != DType::F32) call.fail_type("T", "a tensor that is not rounded");
  call.replace("T", adds ? call.builder().add(op::SetRows{.first_row = {}, .adds = true},
                                              {table, rows, numbers}, table->type)
                         : call.builder().write_rows(table, {}, rows, numbers));
  return {};
}

}  // namespace

void add_shape_phrases(Vocabulary& vocabulary) {
  const auto from_start = [](Call& call) { return slice(call, false); };
  vocabulary.start_subject("Parts of a tensor");
  vocabulary.add("the first <#K> of every <#N> of <X>", from_start)
      .about("The first K columns of each group of N.",
             "the first 1 of every 2 of X[:, 1:6] => X[:, :6:2]");
  vocabulary.add("the last <#K> of every <#N> of <X>", [](Call& call) { return slice(call, true); })
      .about("The last K columns of each group of N.",
             "the last 1 of every 2 of X[:, 1:6] => X[:, 1:6:2]");
  vocabulary.add("the <#K> after the first <#F> of every <#N> of <X>", from_start)
      .about("K columns from the middle of each group of N.",
             "the 1 after the first 1 of every 3 of X[:, 1:6] => X[:, 1:6:3]");
  vocabulary.add("columns <#FIRST> through <#LAST> of <X>", columns)
      .about("A range of columns, with both its ends.", "columns 2 through 4 of X => X[:, 1:4]");

  vocabulary.add("row <#P> of <T>", [](Call& call) { return some_rows(call, {}); })
      .about("One row of a matrix. P may be given at run time.", "row 2 of X => X[1:2]");
  vocabulary.add("rows <#P> through <#LAST> of <T>", row_range)
      .about("A range of rows, with both its ends.", "rows 2 through 4 of X => X[1:4]");
  vocabulary
      .add("the <#N> rows|row from <#P> of <T>",
           [](Call& call) { return some_rows(call, call.extent("N")); })
      .about("N rows, of which the first is row P.", "the 2 rows from 3 of X => X.narrow(0, 2, 2)");
  vocabulary.add("the last row of <T>", last_row)
      .about("The last row, also where the row count is given at run time.",
             "the last row of X => X[-1:]");
  vocabulary.add("rows <I> of <T> [side by side]", gather)
      .about("The rows that the Ints in I name, stacked; or in one row for each row of I.",
             "rows Labels of S => S.index_select(0, Labels[:, 0] - 1)");

  vocabulary.start_subject("Reshaping and joining");
  vocabulary.add("transpose of <X>", transpose)
      .about("X with its last two axes swapped.", "transpose of X => X.T");
  vocabulary.add("<X> reshaped to <%SHAPE>", Level::Product, reshaped)
      .about("The same items in the same order, in another shape.",
             "T reshaped to 15 by 7 => T.reshape(15, 7)");
  vocabulary.add("<A> joined with <B> [across <#H> heads|head]", Level::Product, join)
      .about("A's columns and then B's, or that for each head.",
             "X joined with Y => torch.hstack([X, Y])");
  vocabulary.add("the row count of <X>", row_count)
      .about("The product of the lengths of all axes but the last.",
             "X / the row count of X => X / len(X)");
  vocabulary
      .add("the column count of <X>",
           [](Call& call) { return length_of(call.tensor("X")->type.from_end(1)); })
      .about("The length of the last axis.", "X / the column count of X => X / X.size(-1)");

  vocabulary.start_subject("Sentences");
  vocabulary.add("Set row <#P> of <T!> to <*V>", Level::Sentence, set_row)
      .about("Writes one row.", "Set row 2 of X to U. => X.slice_scatter(U, 0, 1, 2)");
  vocabulary.add("Set rows from <#P> of <T!> to <*V>", Level::Sentence, set_rows)
      .about("Writes a block of rows.",
             "Set rows from 2 of X to Y[1:3]. => X.slice_scatter(Y[:3], 0, 1, 4)");
  vocabulary.add("Set rows from <#P> of the ring <T!> to <*V>", Level::Sentence, set_rows_of_ring)
      .about("The same in a ring buffer, whose first row follows its last. P may be any size.",
             "Set rows from 9 of the ring X to Y[1:3]. => "
             "X.index_copy(0, torch.tensor([3, 4, 0]), Y[:3])");
  vocabulary
      .add("Set rows <I> of <T!> to <*V>", Level::Sentence,
           [](Call& call) { return scatter(call, false); })
      .about(
          "Writes V's rows in turn to the rows that I names, so the last of two wins.",
          "Set rows (the tensor [4] of Int) of X to U. => X.index_copy(0, torch.tensor([3]), U)");
  vocabulary
      .add("Increase rows <I> of <T!> by <*V>", Level::Sentence,
           [](Call& call) { return scatter(call, true); })
      .about("Adds V's rows to the rows that I names.",
             "Increase rows (Labels clamped between 1 and 5) of X by Y. => X.index_add(0, "
             "Labels[:, 0].clamp(max=5) "
             "- 1, Y)");
}

}  // namespace logos::frontend
