// What the rules of a table in stdlib/gguf/ can do with numbers and tensors.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "runtime/formats/gguf.h"

namespace logos::gguf {

/// A key or a tensor that the file lacks, and whatever is computed from one.
struct Absent {};

/// Like null in config.json, this switches a setting off, whereas an absent one takes its default.
struct Null {};

using Value = std::variant<Absent, Null, Setting, GgufTensor>;

/// Applies a function or an operator. Operands that it cannot take are an Error, whose message says
/// what it needs.
Value apply(std::string_view name, std::span<const Value> operands);

/// Anything but a whole number is an Error.
int64_t whole(const Value& value);

}  // namespace logos::gguf
