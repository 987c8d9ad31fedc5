// The tensors whose data the front end makes itself: literals, random draws, ranges and files.
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numbers>
#include <random>
#include <utility>

#include "frontend/phrases/phrases.h"
#include "ir/files_read.h"
#include "ir/unicode.h"

namespace logos::frontend {
namespace {

DType stored_type(Kind kind) { return kind == Kind::Int ? DType::I64 : DType::F64; }

Value literal(Call& call) {
  if (is<TensorRef>(call.lazy("ROWS")) && !call.has("KIND")) return call.lazy("ROWS");
  if (call.kind("KIND") == Kind::Real) call.take_as_real("ROWS");
  const Kind kind = call.kind("KIND");
  const auto refuse = [&](std::string_view found) {
    call.fail(Fault::WrongType, "ROWS", {}, "a tensor's rows",
              fmt::format("lists of {}s, all of one length", kind == Kind::Int ? "Int" : "number"),
              found);
  };
  std::vector<int64_t> shape;
  std::vector<const List*> rows{&call.list("ROWS")};
  while (true) {
    shape.push_back(std::ssize(rows[0]->items()));
    if (shape.back() == 0) refuse("empty");
    if (std::ranges::any_of(
            rows, [&](const List* row) { return std::ssize(row->items()) != shape.back(); }))
      refuse("ragged");
    if (!is<ListRef>(rows[0]->items()[0])) break;
    for (const List* outer : std::exchange(rows, {})) {
      for (const Value& inner : outer->items()) {
        if (!is<ListRef>(inner)) refuse("ragged");
        rows.push_back(std::get<ListRef>(inner).get());
      }
    }
  }
  if (shape.size() == 1) shape.insert(shape.begin(), 1);
  if (shape.size() > kMostAxes)
    fail(Fault::PastLimit, call.expr().span, kMostAxes, "axes in a tensor");

  Tensor data = Tensor(stored_type(kind), std::ssize(rows), shape.back()).shaped(shape);
  int64_t index = 0;
  for (const List* row : rows) {
    for (const Value& given : row->items()) {
      const Value item = call.interpreter().taken_as_number(given);
      if (is<Unknown>(item))
        call.interpreter().fail_on_unknown(std::get<Unknown>(item), call.expr().span);
      if (is<int64_t>(item)) {
        data.set_int(index++, std::get<int64_t>(item));
      } else if (is<double>(item) && kind == Kind::Real) {
        data.set_real(index++, std::get<double>(item));
      } else {
        refuse("a list that holds " + call.builder().describe(item));
      }
    }
  }
  return local_tensor(call, std::move(data));
}

/// The Int that is `share` of the way through the range. A large end may round to outside it.
int64_t int_between(int64_t low, int64_t high, double share) {
  const auto first = static_cast<double>(low);
  const double drawn = first + std::floor(share * (static_cast<double>(high) - first + 1));
  return drawn >= 0x1p63 ? high : std::clamp(static_cast<int64_t>(drawn), low, high);
}

/// The C++ library's distributions differ between implementations, and a seed must give the same
/// numbers everywhere, so they are not used.
Value random_tensor(Call& call) {
  const TensorType type = fixed_type(call);
  std::mt19937_64 bits(call.has("S") ? call.integer("S") : call.interpreter().fresh_seed());
  const auto uniform = [&] { return std::ldexp(static_cast<double>(bits() >> 11U), -53); };
  // The numbers are rounded to float32, so that every target gets the same ones.
  Tensor data(type.kind == Kind::Int ? DType::I64 : DType::F32, type.rows(), type.cols());
  const auto fill = [&](const auto& draw) {
    for (int64_t index = 0; index < data.size(); ++index) data.set_real(index, draw());
  };
  if (type.kind == Kind::Int) {
    if (!call.has("LO")) {
      fail(Fault::Malformed, call.expr().span, "`from LO to HI` for random Ints", "no range");
    }
    const int64_t low = call.integer("LO");
    const int64_t high = call.integer("HI");
    if (high < low) call.fail_range("HI", "at least the lower bound");
    for (int64_t index = 0; index < data.size(); ++index) {
      data.set_int(index, int_between(low, high, uniform()));
    }
  } else if (call.has("LO")) {
    const double low = call.real("LO");
    const double high = call.real("HI");
    if (high < low) call.fail_range("HI", "at least the lower bound");
    fill([&] { return low + uniform() * (high - low); });
  } else {
    fill([&] {
      const double radius = std::sqrt(-2 * std::log(1 - uniform()));
      return radius * std::cos(2 * std::numbers::pi * uniform());
    });
  }
  data = std::move(data).shaped(sizes_of(type));
  // A training loop draws anew in each pass, and an engine keeps every constant that it has met.
  Builder& builder = call.builder();
  const bool is_amid_training =
      builder.can_run() && call.interpreter().declares_inputs() && builder.takes_gradients();
  return typed(
      is_amid_training ? builder.input(std::move(data)) : local_tensor(call, std::move(data)),
      type);
}

Value sequence(Call& call) {
  const int64_t first = call.integer("FIRST", -limit::kCount, limit::kCount);
  const int64_t last = call.integer("LAST", first, first + limit::kListItems - 1);
  call.builder().check_size({{last - first + 1}}, call.expr().span);
  Tensor data(stored_type(call.kind("KIND")), 1, last - first + 1);
  for (int64_t index = 0; index < data.size(); ++index) data.set_int(index, first + index);
  return call.builder().constant(std::move(data));
}

Value bytes_of_file(Call& call) {
  const std::string& path = call.text("PATH");
  const auto refuse = [&](const std::string& reason) {
    call.fail(Fault::BadDataFile, "PATH", {}, path,
              fmt::format("from 1 to {} bytes", limit::kTextBytes), reason);
  };
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error) refuse("it cannot be read");
  if (size == 0 || size > limit::kTextBytes) refuse(fmt::format("it has {}", size));
  call.builder().check_size({{size}}, call.expr().span);
  note_file_read(path);
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), size)) refuse("it cannot be read");
  Tensor data(DType::I64, size, 1);
  for (int64_t index = 0; index < size; ++index)
    data.set_int(index, static_cast<unsigned char>(bytes[index]));
  return local_tensor(call, std::move(data));
}

Value text_of_bytes(Call& call) {
  call.int_tensor("X");
  const TensorRef& tensor = call.fixed_tensor("X");
  const Tensor* data = call.builder().contents(tensor);
  if (data == nullptr) return Unknown{tensor->origin};
  std::string bytes;
  for (int64_t index = 0; index < data->size(); ++index) {
    const int64_t byte = data->int_at(index);
    if (byte < 0 || byte > UCHAR_MAX) {
      call.fail(Fault::WrongType, "X", {}, call.label("X"), "bytes, from 0 to 255",
                fmt::format("a tensor that holds {}", byte));
    }
    bytes += static_cast<char>(byte);
  }
  std::string text = unicode::repaired(bytes);
  check_text_size(text.size(), call.expr().span);
  return Text(std::move(text));
}

}  // namespace

TensorRef typed(TensorRef tensor, const TensorType& type) {
  tensor->type.shape = type.shape;
  return tensor;
}

TensorRef local_tensor(Call& call, Tensor data) {
  if (call.interpreter().spells_constants()) return call.builder().constant(std::move(data));
  return call.builder().input(std::move(data));
}

void add_literal_phrases(Vocabulary& vocabulary) {
  vocabulary.start_subject("New tensors");
  vocabulary.add("the tensor <ROWS> [of <:KIND>]", literal)
      .about("Those items, with an axis for each level of lists. A flat list is one row.",
             "the tensor [[1, 2], [3, 4]] => torch.tensor([[1, 2], [3, 4]])");
  vocabulary
      .add("a random <%SHAPE> tensor [of <:KIND>] [from <#LO> to <#HI>] [with seed <#S>]",
           random_tensor)
      .about("Standard normal draws, or uniform ones over a range. Every run gives the same.",
             "a random 2 by 3 tensor from 0 to 1 with seed 7");
  vocabulary.add("the numbers from <#FIRST> to <#LAST> [of <:KIND>]", sequence)
      .about("One row that counts up by 1, with both its ends.",
             "the numbers from 0 to 3 => torch.arange(4)[None]");
  vocabulary.add("the bytes of the file <PATH>", bytes_of_file)
      .about("A column of Ints from 0 to 255.", R"(the bytes of the file "seven.bin")");
  vocabulary.add("the text with the bytes <X>", text_of_bytes)
      .about("The Text that these Ints spell in UTF-8.",
             "the text with the bytes (the tensor [72, 105] of Int)");
}

}  // namespace logos::frontend
