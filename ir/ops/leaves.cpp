#include "ir/ops/leaves.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/ops/defining.h"

namespace logos {

namespace {

constexpr int64_t kMostValuesShown = 8;

bool stores(DType dtype, Kind kind) { return (dtype == DType::I64) == (kind == Kind::Int); }

/// A weight is known by its name, a small table by its values, and a large one by their hash.
std::string identity_of(const op::Constant& constant) {
  const Tensor& data = constant.data;
  if (!constant.weight_name.empty()) return fmt::format("{:?}", constant.weight_name);
  if (data.size() > kMostValuesShown) {
    const std::string_view bytes(reinterpret_cast<const char*>(data.bytes()), data.byte_size());
    return fmt::format("#{:016x}", std::hash<std::string_view>{}(bytes));
  }
  std::vector<std::string> values;
  for (int64_t index = 0; index < data.size(); ++index) {
    values.push_back(data.dtype() == DType::I64 ? fmt::to_string(data.int_at(index))
                                                : fmt::to_string(data.real_at(index)));
  }
  return fmt::format("[{}]", fmt::join(values, ", "));
}

}  // namespace

std::string op::Input::attributes(const Node& /*node*/) const {
  return fmt::format(" slot={} {}{}", slot, name_of(dtype), to_string(storage));
}

void op::Input::verify(const Check& check) const {
  check.takes(0);
  check.require(slot >= 0, "its slot is negative");
  check.require(stores(dtype, check.type.kind), "its stored type is of the wrong kind");
}

Tensor op::Input::evaluate(Evaluation& at) const {
  const Tensor& given = at.inputs[slot];
  return dtype == DType::F32 ? given : given.converted(dtype);
}

std::string op::State::attributes(const Node& node) const {
  return fmt::format(" {:?}{}{}", node.name,
                     format == DType::F32 ? "" : fmt::format(" {}", name_of(format)),
                     to_string(storage));
}

void op::State::verify(const Check& check) const {
  check.takes(0);
  check.require(!check.node.name.empty() && check.type.is_fixed(),
                "a state needs a name and a fixed shape");
}

Tensor op::State::evaluate(Evaluation& at) const { return at.states.at(at.node.name); }

std::string op::Constant::attributes(const Node& node) const {
  return fmt::format(" {} {}x{} {}", name_of(data.dtype()), node.type.rows(), node.type.cols(),
                     identity_of(*this));
}

void op::Constant::verify(const Check& check) const {
  check.takes(0);
  check.require(!data.empty() &&
                    has_shape(check.type, data.rows() * (std::ssize(below) + 1), data.cols()) &&
                    stores(data.dtype(), check.type.kind),
                "its data does not have its type");
}

Tensor op::Constant::evaluate(Evaluation& /*at*/) const { return whole(); }

Interval op::Constant::bounds(const Graph& /*graph*/, const Node& /*node*/,
                              const BoundsOf& /*of*/) const {
  return interval_of(whole());
}

std::string op::Number::attributes(const Node& node) const {
  return node.type.kind == Kind::Int ? fmt::format(" {}i", integer) : fmt::format(" {}", real);
}

void op::Number::verify(const Check& check) const {
  check.takes(0);
  check.require(has_shape(check.type, 1, 1), "a number is 1 by 1");
}

Tensor op::Number::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  at.node.type.kind == Kind::Int ? out.set_int(0, integer) : out.set_real(0, real);
  return out;
}

Interval op::Number::bounds(const Graph& /*graph*/, const Node& /*node*/,
                            const BoundsOf& /*of*/) const {
  return Interval::of(integer, integer);
}

Tensor op::Constant::whole() const {
  if (below.empty()) return data.settled();
  Tensor stack(data.dtype(), data.rows() * (std::ssize(below) + 1), data.cols());
  std::byte* place = std::copy_n(data.settled().bytes(), data.byte_size(), stack.mutable_bytes());
  for (const Tensor& part : below)
    place = std::copy_n(part.settled().bytes(), part.byte_size(), place);
  release_pages();
  return stack;
}

void op::Constant::release_pages() const {
  data.release_pages();
  for (const Tensor& part : below) part.release_pages();
}

std::string to_string(const Storage& storage) {
  return (storage.row_stride == 0 ? "" : fmt::format(" row_stride={}", storage.row_stride)) +
         (storage.is_i32 ? " i32" : "") + (storage.counts_from_zero ? " from_zero" : "");
}

}  // namespace logos
