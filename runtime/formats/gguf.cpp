#include "runtime/formats/gguf.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstring>
#include <fstream>
#include <utility>

#include "ir/formats.h"
#include "runtime/formats/quantized/mxfp4.h"

namespace logos {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr int64_t kDefaultAlignment = 32;
constexpr uint32_t kMostDimensions = 4;
constexpr int kDeepestList = 16;

/// In the order of their numbers in a file.
enum class ValueType : uint32_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  F32,
  Bool,
  Text,
  List,
  U64,
  I64,
  F64
};

/// GGUF's tensor types by their numbers, some of which are no longer in use.
// clang-format off
constexpr auto kTypeNames = std::to_array<std::string_view>({
    "F32",     "F16",    "Q4_0",    "Q4_1",   "",        "",      "Q5_0",  "Q5_1",
    "Q8_0",    "Q8_1",   "Q2_K",    "Q3_K",   "Q4_K",    "Q5_K",  "Q6_K",  "Q8_K",
    "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",  "IQ4_NL",  "IQ3_S", "IQ2_S", "IQ4_XS",
    "I8",      "I16",    "I32",     "I64",    "F64",     "IQ1_M", "BF16",  "",
    "",        "",       "TQ1_0",   "TQ2_0",  "",        "",      "",      "MXFP4",
    "NVFP4",   "Q1_0",   "Q2_0",    "F8_E4M3",
});
// clang-format on

/// Reads a header in order. Every item takes a byte or more, so a false count soon meets the end
/// of the file, and nothing is reserved on a count's word.
class Cursor {
 public:
  Cursor(const GgufFile& file, std::string_view rest) : file_(file), rest_(rest) {}

  std::string_view rest() const { return rest_; }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) throw file_.error("is cut short within its header");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <class T>
  T next() {
    T value;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  std::string_view text() { return bytes(next<uint64_t>()); }

  Setting value(ValueType type) {
    if (type == ValueType::Text) return {std::string(text())};
    if (type != ValueType::List) return number(type);
    const auto item_type = next<ValueType>();
    std::vector<Setting> items;
    for (auto left = next<uint64_t>(); left > 0; --left) items.push_back(value(item_type));
    return {std::move(items)};
  }

  void skip(ValueType type, int depth = 0) {
    if (type == ValueType::Text) {
      text();
    } else if (type == ValueType::List) {
      if (depth == kDeepestList) throw file_.error("has lists that are nested too deeply");
      const auto item_type = next<ValueType>();
      for (auto left = next<uint64_t>(); left > 0; --left) skip(item_type, depth + 1);
    } else {
      number(type);
    }
  }

 private:
  Setting number(ValueType type) {
    using enum ValueType;
    switch (type) {
      case U8: return {int64_t{next<uint8_t>()}};
      case I8: return {int64_t{next<int8_t>()}};
      case U16: return {int64_t{next<uint16_t>()}};
      case I16: return {int64_t{next<int16_t>()}};
      case U32: return {int64_t{next<uint32_t>()}};
      case I32: return {int64_t{next<int32_t>()}};
      case I64: return {next<int64_t>()};
      case F32: return {double{next<float>()}};
      case F64: return {next<double>()};
      case Bool: return {next<uint8_t>() != 0};
      case U64: {
        const auto whole = next<uint64_t>();
        return std::in_range<int64_t>(whole) ? Setting{static_cast<int64_t>(whole)}
                                             : Setting{static_cast<double>(whole)};
      }
      default:
        throw file_.error(fmt::format("has a value of the unknown type {}", fmt::underlying(type)));
    }
  }

  const GgufFile& file_;
  std::string_view rest_;
};

/// A tensor as the header describes it. Nothing in it has been checked against the file.
struct Entry {
  std::string_view name;
  std::vector<uint64_t> shape{};  ///< The columns come first.
  uint32_t kind = 0;
  uint64_t offset = 0;
};

Error tensor_error(const GgufFile& file, const Entry& entry, std::string_view fault) {
  return file.error(fmt::format("the tensor {:?} {}", entry.name, fault));
}

Entry read_entry(const GgufFile& file, Cursor& cursor) {
  Entry entry{cursor.text()};
  const auto rank = cursor.next<uint32_t>();
  if (rank > kMostDimensions)
    throw tensor_error(file, entry, fmt::format("has {} dimensions", rank));
  for (uint32_t axis = 0; axis < rank; ++axis) entry.shape.push_back(cursor.next<uint64_t>());
  entry.kind = cursor.next<uint32_t>();
  entry.offset = cursor.next<uint64_t>();
  return entry;
}

/// Every block format but logosc's own is supported, under GGUF's name for it.
DType dtype_of(const GgufFile& file, const Entry& entry) {
  std::string wanted(entry.kind < kTypeNames.size() ? kTypeNames[entry.kind] : "");
  std::vector<DType> types = block_types();
  std::erase(types, DType::Q4_Z);
  types.insert(types.begin(), {DType::F32, DType::F16, DType::BF16});
  std::vector<std::string> names;
  for (const DType dtype : types) {
    std::string& name = names.emplace_back(name_of(dtype));
    for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
    if (name == wanted) return dtype;
  }
  if (wanted.empty()) wanted = fmt::format("number {}", entry.kind);
  throw tensor_error(file, entry,
                     fmt::format("has the type {}, which is not supported; {} are", wanted,
                                 fmt::join(names, ", ")));
}

/// So few that their bytes can be counted too.
int64_t element_count(const GgufFile& file, const Entry& entry) {
  constexpr uint64_t kMostElements = uint64_t{1} << 48U;
  uint64_t count = 1;
  for (const uint64_t extent : entry.shape) {
    if (extent == 0 || extent > kMostElements / count) {
      throw tensor_error(file, entry, fmt::format("has the impossible shape {}", entry.shape));
    }
    count *= extent;
  }
  return static_cast<int64_t>(count);
}

/// `data` is the part of the file that offsets count from.
GgufTensor map_tensor(const GgufFile& file, const Entry& entry, const MappedFile& data,
                      int64_t alignment) {
  const DType dtype = dtype_of(file, entry);
  const int64_t count = element_count(file, entry);
  const int64_t cols = entry.shape.empty() ? 1 : static_cast<int64_t>(entry.shape[0]);
  if (const BlockFormat* format = block_format(dtype); format && cols % format->size != 0) {
    throw tensor_error(file, entry,
                       fmt::format("has rows of {}, which {}'s blocks of {} do not divide", cols,
                                   name_of(dtype), format->size));
  }
  if (entry.offset % alignment != 0) {
    throw tensor_error(file, entry,
                       fmt::format("is at offset {}, which is not a multiple of the alignment, {}",
                                   entry.offset, alignment));
  }
  const int64_t size = bytes_of(dtype, count);
  if (std::cmp_greater(entry.offset, data.size - size)) {
    throw tensor_error(
        file, entry,
        fmt::format("needs {} bytes from offset {}, but the file's data is cut short at {}", size,
                    entry.offset, data.size));
  }
  const std::shared_ptr<std::byte> start(data.data, data.data.get() + entry.offset);
  return {Tensor::mapped(dtype, count / cols, cols, start), start};
}

/// How the name of a split model's part ends. `part` counts from 0.
std::string part_ending(int64_t part, int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", part + 1, count);
}

}  // namespace

bool names_gguf(const std::filesystem::path& path) {
  std::error_code unreachable;
  if (std::filesystem::is_directory(path, unreachable)) return false;
  if (strcasecmp(path.extension().c_str(), ".gguf") == 0) return true;
  if (!std::filesystem::is_regular_file(path, unreachable)) return false;
  // A text may start with these letters too, but not with the zero bytes of a version after them.
  std::array<char, 8> start{};
  return std::ifstream(path, std::ios::binary).read(start.data(), start.size()) &&
         std::string_view(start.data(), kMagic.size()) == kMagic && start[6] == 0;
}

GgufFile::GgufFile(const std::filesystem::path& path) : path_(path), file_(map_file(path)) {
  refuse_placeholder(path, file_.view());
  if (!file_.view().starts_with(kMagic)) throw error("is not a GGUF file");
  Cursor cursor(*this, file_.view().substr(kMagic.size()));
  if (const auto version = cursor.next<uint32_t>(); version != 2 && version != 3) {
    throw error(version > 0xFFFF ? "is big-endian, which is not supported"
                                 : fmt::format("is GGUF version {}; 2 and 3 are read", version));
  }
  tensor_count_ = cursor.next<uint64_t>();
  for (auto left = cursor.next<uint64_t>(); left > 0; --left) {
    const std::string_view key = cursor.text();
    if (!values_.emplace(key, cursor.rest()).second) {
      throw error(fmt::format("has the key {:?} twice", key));
    }
    cursor.skip(cursor.next<ValueType>());
  }
  tensor_table_ = cursor.rest();
}

Error GgufFile::wrong_type(std::string_view key) const {
  return error(fmt::format("the key {} holds a value of the wrong type", key));
}

std::optional<Setting> GgufFile::value(std::string_view key) const {
  if (!values_.contains(key)) return std::nullopt;
  Cursor cursor(*this, values_.at(key));
  return cursor.value(cursor.next<ValueType>());
}

std::vector<std::string_view> GgufFile::keys() const {
  std::vector<std::string_view> keys;
  for (const auto& [key, value] : values_) keys.push_back(key);
  return keys;
}

std::vector<std::string_view> GgufFile::texts(std::string_view key) const {
  if (!values_.contains(key)) return {};
  Cursor cursor(*this, values_.at(key));
  if (cursor.next<ValueType>() != ValueType::List || cursor.next<ValueType>() != ValueType::Text) {
    throw wrong_type(key);
  }
  std::vector<std::string_view> texts(cursor.next<uint64_t>());
  for (std::string_view& text : texts) text = cursor.text();
  return texts;
}

std::vector<int64_t> GgufFile::integers(std::string_view key) const {
  if (!values_.contains(key)) return {};
  Cursor cursor(*this, values_.at(key));
  if (cursor.next<ValueType>() != ValueType::List) throw wrong_type(key);
  const auto type = cursor.next<ValueType>();
  std::vector<int64_t> integers(cursor.next<uint64_t>());
  for (int64_t& integer : integers) {
    const Setting item = cursor.value(type);
    if (!std::holds_alternative<int64_t>(item.value)) throw wrong_type(key);
    integer = std::get<int64_t>(item.value);
  }
  return integers;
}

GgufTensors GgufFile::tensors() const {
  const int64_t count = value_as<int64_t>("split.count").value_or(1);
  if (count <= 1) return own_tensors();
  const std::string ending = part_ending(0, count);
  if (value_as<int64_t>("split.no") != 0 || !path_.string().ends_with(ending)) {
    throw error(
        fmt::format("is one of the {} parts of a split model; give the first, whose name "
                    "must end in {}",
                    count, ending));
  }
  const std::string stem = path_.string().substr(0, path_.string().size() - ending.size());
  GgufTensors all = own_tensors();
  for (int64_t index = 1; index < count; ++index) {
    const std::filesystem::path path = stem + part_ending(index, count);
    if (std::error_code unreachable; !std::filesystem::exists(path, unreachable)) {
      throw file_error(path, "this part of the split model is missing");
    }
    const GgufFile part(path);
    if (part.value_as<int64_t>("split.no") != index) {
      throw part.error(fmt::format("is not part {} of a split model", index + 1));
    }
    for (const auto& [name, tensor] : part.own_tensors()) {
      if (all.emplace(name, tensor).second) continue;
      throw part.error(fmt::format("has the tensor {:?}, which an earlier part has too", name));
    }
  }
  if (const auto stated = value_as<int64_t>("split.tensors.count");
      stated && *stated != std::ssize(all)) {
    throw error(
        fmt::format("should have {} tensors in its parts, but has {}", *stated, all.size()));
  }
  return all;
}

GgufTensors GgufFile::own_tensors() const {
  const int64_t alignment = value_as<int64_t>("general.alignment").value_or(kDefaultAlignment);
  if (alignment < 8 || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
    throw error(fmt::format("has the alignment {}, which is no power of two from 8", alignment));
  }
  Cursor cursor(*this, tensor_table_);
  std::vector<Entry> entries;
  for (uint64_t left = tensor_count_; left > 0; --left)
    entries.push_back(read_entry(*this, cursor));

  const int64_t header = file_.size - std::ssize(cursor.rest());
  const int64_t start = std::min(round_up(header, alignment), file_.size);
  const MappedFile data{{file_.data, file_.data.get() + start}, file_.size - start};
  GgufTensors tensors;
  std::vector<TensorPlace> places;
  for (const Entry& entry : entries) {
    const auto [named, is_new] =
        tensors.emplace(entry.name, map_tensor(*this, entry, data, alignment));
    if (!is_new) throw tensor_error(*this, entry, "is there twice");
    places.push_back(
        {static_cast<int64_t>(entry.offset), named->second.items.byte_size(), named->first});
    if (auto wider = widened_if_inexact(named->second.items, path_, named->first))
      named->second = {std::move(*wider)};
  }
  refuse_overlaps(path_, std::move(places));
  return tensors;
}

}  // namespace logos
