// The sentences that set, show and assert.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "frontend/phrases/phrases.h"
#include "ir/files_read.h"

namespace logos::frontend {
namespace {

Value set(Call& call) {
  set_place(call, call.operand("X"), std::move(call.lazy("E")), call.operand("E"));
  return {};
}

Value read_reals(Call& call) {
  const TensorType type = call.fixed_tensor("W")->type;
  if (type.kind != Kind::Real) call.fail_type("W", "a tensor of Real");
  const std::string& path = call.text("PATH");
  Tensor data(DType::F64, type.rows(), type.cols());
  const std::string wanted = fmt::format("{} float64 numbers", data.size());
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (!error && size != data.byte_size()) {
    call.fail(Fault::BadDataFile, "PATH", {"W"}, path, wanted,
              fmt::format("it has {} bytes, not {}", size, data.byte_size()));
  }
  note_file_read(path);
  std::ifstream file(path, std::ios::binary);
  if (error || !file.read(reinterpret_cast<char*>(data.mutable_bytes()), size)) {
    call.fail(Fault::BadDataFile, "PATH", {}, path, wanted, "it cannot be read");
  }
  call.interpreter().assign(call.operand("W"), local_tensor(call, data.shaped(sizes_of(type))),
                            call.expr());
  return {};
}

/// Records the operand E as a result, and says whether it is to be printed.
bool record_shown(Call& call) {
  const Value& value = call.value("E");
  const auto* name = call.operand("E").as<Name>();
  if (is<TensorRef>(value) || is_number(value)) {
    call.interpreter().add_shown(name != nullptr ? name->text : "", value);
  }
  if (!call.builder().can_run() && is<ListRef>(value)) call.interpreter().to_text(value);
  return call.builder().can_run() && call.outside().environment().show;
}

Value show(Call& call) {
  if (!record_shown(call)) return {};
  call.outside().environment().show(call.interpreter().to_text(call.value("E")).value_or(""));
  return {};
}

Value show_grid(Call& call) {
  constexpr int kDecimals = 4;
  constexpr int64_t kMostDecimals = 17;
  const TensorRef& tensor = call.tensor("E");
  const int64_t decimals = call.has("D") ? call.integer("D", 0, kMostDecimals) : kDecimals;
  if (!record_shown(call)) return {};

  const Tensor& data = *call.builder().contents(tensor);
  std::vector<std::string> cells;
  size_t width = 0;
  for (int64_t index = 0; index < data.size(); ++index) {
    cells.push_back(tensor->type.kind == Kind::Int
                        ? format_item(data, index)
                        : fmt::format("{:.{}f}", data.real_at(index), decimals));
    width = std::max(width, cells.back().size());
  }
  for (int64_t row = 0; row < data.rows(); ++row) {
    const int64_t height = tensor->type.from_end(2).size;
    if (row > 0 && row % height == 0) call.outside().environment().show("");
    std::string line;
    for (int64_t col = 0; col < data.cols(); ++col) {
      line += fmt::format("{}{:>{}}", col == 0 ? "" : "  ", cells[row * data.cols() + col], width);
    }
    call.outside().environment().show(line);
  }
  return {};
}

/// What depends on a run is checked only in a run.
Value assert_that(Call& call) {
  call.lazy("C") = call.interpreter().looked_at(call.lazy("C"), /*as_truth=*/true);
  if (is<Unknown>(call.value("C")) || call.truth("C")) return {};
  throw Failure(diagnose(Fault::AssertionFailed, call.operand("C").span), /*ends_program=*/true);
}

Value refuse(Call& call) {
  const Expr* phrase = call.interpreter().own_call();
  const bool is_preludes = call.expr().span.source != call.builder().sentence().source;
  throw Failure(diagnose(Fault::Refused, is_preludes ? phrase->span : call.builder().sentence(),
                         call.text("REASON")),
                /*ends_program=*/!is_preludes);
}

}  // namespace

void add_commands(Vocabulary& vocabulary) {
  const auto updating = [](Value (*combine)(Call&)) {
    return [combine](Call& call) -> Value {
      set_place(call, call.operand("A"), combine(call), call.expr());
      return {};
    };
  };
  vocabulary.start_subject("Sentences");
  vocabulary.add("Set <X!> to <*E>", Level::Sentence, set)
      .about("Changes a name or an item.", "Set X to X * Y. => X * Y");
  vocabulary.add("Set <W!> to readReals <PATH>", Level::Sentence, read_reals)
      .about("Fills W from a file of raw little-endian float64.",
             R"(Set U to readReals("seven.bin").)");
  vocabulary.add("Increase <A!> by <*B>", Level::Sentence, updating(add_values))
      .about("Adds to a name or an item.", "Increase X by Y. => X + Y");
  vocabulary.add("Decrease <A!> by <*B>", Level::Sentence, updating(subtract_values))
      .about("Subtracts from a name or an item.", "Decrease X by 1. => X - 1");
  vocabulary.add("Show <*E>", Level::Sentence, show)
      .about("Prints a value on one line.", "Show X.");
  vocabulary.add("Show <*E> as a grid [with <#D> decimals|decimal]", Level::Sentence, show_grid)
      .about("Prints a line for each row, with 4 decimals by default.",
             "Show X as a grid with 2 decimals.");
  vocabulary.add("Assert that <*C>", Level::Sentence, assert_that)
      .about("Stops with an error unless C holds.", "Assert that the row count of X is 5.");
  vocabulary.add("Refuse <*REASON>", Level::Sentence, refuse)
      .about("Stops with that error.", R"(Refuse "this model has no experts".)");

  vocabulary.start_subject("Defining phrases");
  vocabulary
      .add("<X> is given", Level::Comparison,
           [](Call& call) { return !is<std::monostate>(call.lazy("X")); })
      .about("Whether the sentence had the optional clause of this parameter.",
             "Show X nudged.\n## To (A: a tensor) nudged [by (step: Real)]:\n    If step is "
             "given:\n        Return A + step.\n    Return A.");
}

}  // namespace logos::frontend
