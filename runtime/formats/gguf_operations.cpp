#include "runtime/formats/gguf_operations.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "ir/formats.h"

namespace logos::gguf {
namespace {

using Operands = std::span<const Value>;

template <class T>
const T* setting_as(const Value& value) {
  const auto* setting = std::get_if<Setting>(&value);
  return setting != nullptr ? std::get_if<T>(&setting->value) : nullptr;
}

double real(const Value& value) {
  if (const auto* number = setting_as<double>(value)) return *number;
  if (const auto* number = setting_as<int64_t>(value)) return static_cast<double>(*number);
  throw Error("a number is needed");
}

const GgufTensor& tensor(const Value& value) {
  if (const auto* found = std::get_if<GgufTensor>(&value)) return *found;
  throw Error("a tensor is needed");
}

std::vector<double> reals_of(const Tensor& items) {
  std::vector<double> reals(items.size());
  items.read_reals(0, reals);
  return reals;
}

/// In float64, so that a program which does the opposite gets the stored numbers back.
Value for_each_item(const Value& value, const std::function<double(double)>& change) {
  const Tensor& items = tensor(value).items;
  Tensor result(DType::F64, items.rows(), items.cols());
  int64_t index = 0;
  for (const double item : reals_of(items)) result.set_real(index++, change(item));
  return GgufTensor{result};
}

Value whole_arithmetic(char sign, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflows = false;
  if (sign == '+') {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (sign == '-') {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (sign == '*') {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (right > 0) {
    result = sign == '/' ? left / right : left % right;
  } else {
    return Absent{};  // As for the width of a head in a model that has no heads.
  }
  if (overflows) throw Error("a number is too large");
  return Setting{result};
}

template <char Sign>
Value arithmetic(Operands in) {
  const auto combine = [](double left, double right) {
    switch (Sign) {
      case '+': return left + right;
      case '-': return left - right;
      case '*': return left * right;
      case '/': return left / right;
      default: return std::fmod(left, right);
    }
  };
  if (std::holds_alternative<GgufTensor>(in[0])) {
    return for_each_item(in[0], [&, by = real(in[1])](double item) { return combine(item, by); });
  }
  if (setting_as<int64_t>(in[0]) != nullptr && setting_as<int64_t>(in[1]) != nullptr) {
    return whole_arithmetic(Sign, whole(in[0]), whole(in[1]));
  }
  return Setting{combine(real(in[0]), real(in[1]))};
}

bool are_equal(Operands in) {
  const auto* left = setting_as<std::string>(in[0]);
  const auto* right = setting_as<std::string>(in[1]);
  if (left == nullptr && right == nullptr) return real(in[0]) == real(in[1]);
  if (left == nullptr || right == nullptr) throw Error("a text is needed");
  return *left == *right;
}

/// Many keys hold either one value for all layers, or a list with one for each.
Value entry_at(Operands in) {
  const auto* list = setting_as<std::vector<Setting>>(in[0]);
  if (list == nullptr) return in[0];
  const int64_t index = whole(in[1]);
  if (index < 0 || index >= std::ssize(*list)) throw Error("an entry for each layer is needed");
  return (*list)[index];
}

Value largest(Operands in) {
  const auto* list = setting_as<std::vector<Setting>>(in[0]);
  if (list == nullptr) return in[0];
  int64_t most = 0;
  for (const Setting& entry : *list) most = std::max(most, whole(entry));
  return Setting{most};
}

Value as_list(Operands in) {
  std::vector<Setting> list;
  for (const double item : reals_of(tensor(in[0]).items)) list.emplace_back().value = item;
  return Setting{std::move(list)};
}

Value as_row(Operands in) {
  GgufTensor row = tensor(in[0]);
  row.items = row.items.reshaped(1, row.items.size());
  return row;
}

/// A weight has a row for each output of its layer, and a bias has an item.
int64_t outputs_of(const Tensor& items) { return items.rows() == 1 ? items.cols() : items.rows(); }

GgufTensor with_outputs_from(const Tensor& items, std::function<int64_t(int64_t)> source_of) {
  if (items.rows() != 1) return {items.reordered(std::move(source_of))};
  const Tensor plain = block_format(items.dtype()) ? items.converted(DType::F32) : items;
  const Tensor column = plain.reshaped(items.cols(), 1).reordered(std::move(source_of));
  return {column.settled().reshaped(1, items.cols())};
}

/// In each head, the first output of every pair and then the second.
Value unpaired(Operands in) {
  const Tensor& items = tensor(in[0]).items;
  const int64_t head = whole(in[1]);
  if (head <= 0 || head % 2 != 0 || outputs_of(items) % head != 0) {
    throw Error(fmt::format("{} outputs do not divide into heads of an even width of {}",
                            outputs_of(items), head));
  }
  return with_outputs_from(items, [half = head / 2](int64_t row) {
    const int64_t within = row % (2 * half);
    return row - within + 2 * (within % half) + within / half;
  });
}

/// `count` rows after the first `skipped`. Rows that are in the file stay there.
GgufTensor slice(const GgufTensor& tensor, int64_t skipped, int64_t count) {
  const Tensor& items = tensor.items;
  const int64_t offset = bytes_of(items.dtype(), skipped * items.cols());
  if (tensor.start == nullptr) {
    const int64_t size = bytes_of(items.dtype(), count * items.cols());
    return {Tensor::deferred(items.dtype(), count, items.cols(), [=](std::byte* to) {
      std::memcpy(to, items.settled().bytes() + offset, size);
    })};
  }
  const std::shared_ptr<std::byte> start(tensor.start, tensor.start.get() + offset);
  return {Tensor::mapped(items.dtype(), count, items.cols(), start), start};
}

/// One of the parts, counted from 0, into which the stated numbers of outputs divide a tensor.
Value cut(Operands in) {
  GgufTensor all = tensor(in[0]);
  const int64_t outputs = outputs_of(all.items);
  std::vector<int64_t> counts;
  for (const Value& count : in.subspan(2)) counts.push_back(whole(count));
  const auto fits = [&](int64_t count) { return count > 0 && count <= outputs; };
  const int64_t part = whole(in[1]);
  if (!std::ranges::all_of(counts, fits) || std::reduce(counts.begin(), counts.end()) != outputs ||
      part >= std::ssize(counts)) {
    throw Error(fmt::format("{} outputs are not {}", outputs, fmt::join(counts, " + ")));
  }
  const int64_t skipped = std::reduce(counts.begin(), counts.begin() + part);
  if (all.items.rows() != 1) return slice(all, skipped, counts[part]);
  if (block_format(all.items.dtype()) != nullptr) throw Error("a bias in blocks cannot be cut");
  all.items = all.items.reshaped(outputs, 1);
  return GgufTensor{slice(all, skipped, counts[part]).items.reshaped(1, counts[part])};
}

/// Each row has the items of two tensors' rows in turn. It is a copy, and meant for biases.
Value zipped(Operands in) {
  const Tensor& even = tensor(in[0]).items;
  const Tensor& odd = tensor(in[1]).items;
  if (even.shape() != odd.shape()) throw Error("two tensors of one shape are needed");
  Tensor result(DType::F64, even.rows(), 2 * even.cols());
  const std::array<std::vector<double>, 2> items{reals_of(even), reals_of(odd)};
  for (int64_t index = 0; index < result.size(); ++index) {
    result.set_real(index, items[index % 2][index / 2]);
  }
  return GgufTensor{result};
}

struct Operation {
  std::string_view name;
  size_t least_operands;
  Value (*apply)(Operands);
};

constexpr auto kOperations = std::to_array<Operation>({
    {"+", 2, arithmetic<'+'>},
    {"-", 2, arithmetic<'-'>},
    {"*", 2, arithmetic<'*'>},
    {"/", 2, arithmetic<'/'>},
    {"%", 2, arithmetic<'%'>},
    {"==", 2, [](Operands in) -> Value { return Setting{are_equal(in)}; }},
    {"!=", 2, [](Operands in) -> Value { return Setting{!are_equal(in)}; }},
    {"<", 2, [](Operands in) -> Value { return Setting{real(in[0]) < real(in[1])}; }},
    {">", 2, [](Operands in) -> Value { return Setting{real(in[0]) > real(in[1])}; }},
    {">=", 2, [](Operands in) -> Value { return Setting{real(in[0]) >= real(in[1])}; }},
    {"at", 2, entry_at},
    {"largest", 1, largest},
    {"is_list", 1,
     [](Operands in) -> Value {
       return Setting{setting_as<std::vector<Setting>>(in[0]) != nullptr};
     }},
    {"sqrt", 1, [](Operands in) -> Value { return Setting{std::sqrt(real(in[0]))}; }},
    {"ln", 1, [](Operands in) -> Value { return Setting{std::log(real(in[0]))}; }},
    {"outputs", 1, [](Operands in) -> Value { return Setting{outputs_of(tensor(in[0]).items)}; }},
    {"list", 1, as_list},
    {"row", 1, as_row},
    {"ln_of_minus", 1,
     [](Operands in) { return for_each_item(in[0], [](double item) { return std::log(-item); }); }},
    {"cut", 3, cut},
    {"unpair", 2, unpaired},
    {"zip", 2, zipped},
});

}  // namespace

Value apply(std::string_view name, std::span<const Value> operands) {
  const auto* operation = std::ranges::find(kOperations, name, &Operation::name);
  if (operation == kOperations.end() || operands.size() < operation->least_operands) {
    throw Error(fmt::format("there is no function {} of {} operands", name, operands.size()));
  }
  const auto is_absent = [](const Value& value) {
    return std::holds_alternative<Absent>(value) || std::holds_alternative<Null>(value);
  };
  return std::ranges::any_of(operands, is_absent) ? Absent{} : operation->apply(operands);
}

int64_t whole(const Value& value) {
  if (const auto* number = setting_as<int64_t>(value)) return *number;
  throw Error("a whole number is needed");
}

}  // namespace logos::gguf
