#include "frontend/tracing/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/tracing/terms.h"

namespace logos::frontend {
namespace {

/// Rewrites the shortest digits that fmt finds, "1.5e-07", with the point in its place.
template <class Float>
std::string without_exponent(Float number) {
  if (std::isnan(number)) return "NaN";
  std::string digits = fmt::format("{}", std::abs(number));
  const std::string sign = std::signbit(number) ? "-" : "";
  const size_t mark = digits.find('e');
  if (mark == std::string::npos) return sign + digits;
  const int exponent = std::stoi(digits.substr(mark + 1));
  digits.resize(mark);
  std::erase(digits, '.');
  if (exponent < 0) return sign + "0." + std::string(-exponent - 1, '0') + digits;
  const size_t whole = exponent + 1;
  if (digits.size() > whole) return sign + digits.insert(whole, ".");
  return sign + digits + std::string(whole - digits.size(), '0');
}

}  // namespace

int64_t List::weight_of(const Value& item) {
  if (const auto* inner = std::get_if<ListRef>(&item)) return 1 + (*inner)->weight_;
  const auto* text = std::get_if<Text>(&item);
  return 1 + (text != nullptr ? std::ssize(text->str()) / limit::kTextBytesPerItem : 0);
}

void List::account_for(const Value& item, const Span& span) {
  if (const auto* inner = std::get_if<ListRef>(&item)) {
    depth_ = std::max(depth_, (*inner)->depth_ + 1);
  }
  weight_ += weight_of(item);
  if (depth_ > limit::kNesting) fail(Fault::PastLimit, span, limit::kNesting, "nested lists");
  if (weight_ > limit::kListItems) {
    fail(Fault::PastLimit, span, limit::kListItems, "items in a list, with those in its items");
  }
}

void List::push(Value item, const Span& span) {
  account_for(item, span);
  items_.push_back(std::move(item));
}

void List::change(size_t index, const std::function<void(Value&)>& change, const Span& span) {
  weight_ -= weight_of(items_[index]);
  change(items_[index]);
  account_for(items_[index], span);
}

Value List::pop() {
  Value last = std::move(items_.back());
  items_.pop_back();
  weight_ -= weight_of(last);
  return last;
}

void check_text_size(size_t bytes, const Span& span) {
  if (bytes > limit::kTextBytes) fail(Fault::PastLimit, span, limit::kTextBytes, "bytes in a text");
}

double to_real(const Value& number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return static_cast<double>(*integer);
  return std::get<double>(number);
}

TensorRef tensor_in(const Value& value) {
  if (const auto* pending = std::get_if<PendingInt>(&value)) return pending->cell;
  return is<TensorRef>(value) ? std::get<TensorRef>(value) : nullptr;
}

Value length_of(const Extent& extent) {
  return extent.is_fixed() ? Value(extent.size) : RunTimeInt{extent.actual()};
}

List& owned(ListRef& list) {
  if (list.use_count() > 1) list = std::make_shared<List>(*list);
  list->converted = nullptr;
  return *list;
}

bool convert_to(Base base, Value& value) {
  if (base == Base::Any) return true;
  if (is<Unknown>(value)) return base != Base::Tensor;
  if (is_term(value)) {
    const TensorCell& cell = *std::get<TensorRef>(value);
    if (cell.term->is_table) return base == Base::Tensor;
    if (base == Base::Int) return cell.type.kind == Kind::Int;
    if (base == Base::Real) value = real_term(value, cell.origin);
    return base != Base::Text && base != Base::List;
  }
  if (is_single(value) && base == (holds_reals(value) ? Base::Real : Base::Int)) return true;
  switch (base) {
    case Base::Int: return is<int64_t>(value) || is<PendingInt>(value) || is<RunTimeInt>(value);
    case Base::Real:
      if (is<int64_t>(value)) value = to_real(value);
      return is<double>(value);
    case Base::Bool: return is<bool>(value);
    case Base::Text: return is<Text>(value);
    case Base::List: return is<ListRef>(value);
    default: break;
  }
  return is<TensorRef>(value);
}

Value item_of(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::I64) return tensor.int_at(index);
  return tensor.real_at(index);
}

std::string format_real(double number) { return without_exponent(number); }

std::string format_item(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::I64) return std::to_string(tensor.int_at(index));
  if (tensor.dtype() == DType::F64) return without_exponent(tensor.real_at(index));
  return without_exponent(static_cast<float>(tensor.real_at(index)));
}

std::string name_of(Base base) {
  constexpr std::array kNames{"an Int", "a Real",   "a Bool", "a Text",
                              "a list", "a tensor", "a value"};
  return kNames.at(static_cast<size_t>(base));
}

}  // namespace logos::frontend
