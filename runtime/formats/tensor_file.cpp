#include "runtime/formats/tensor_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "runtime/system/files.h"
#include "runtime/system/json.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "files are mapped as they stand");

constexpr std::string_view kZipMagic = "PK\3\4";

struct ElementType {
  std::string_view safetensors_name;
  std::string_view npy_name;
  DType dtype;  ///< What it is read as.
  int64_t size;
  bool is_unsigned = false;
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {"F32", "f4", DType::F32, 4},
    {"F16", "f2", DType::F16, 2},
    {"BF16", "bfloat16", DType::BF16, 2},
    {"F64", "f8", DType::F64, 8},
    {"I64", "i8", DType::I64, 8},
    {"I32", "i4", DType::I64, 4},
    {"I16", "i2", DType::I64, 2},
    {"I8", "i1", DType::I64, 1},
    {"U64", "u8", DType::I64, 8, true},
    {"U32", "u4", DType::I64, 4, true},
    {"U16", "u2", DType::I64, 2, true},
    {"U8", "u1", DType::I64, 1, true},
    {"BOOL", "b1", DType::I64, 1, true},
    {"BOOL", "b1", DType::Bool, 1},  // Only for writing: a reader finds the row above.
});

/// These mean something only with the scales of a quantized checkpoint.
constexpr auto kFloat8Types = std::to_array<std::string_view>({"F8_E4M3", "F8_E5M2", "F8_E8M0"});

/// A tensor as a file's header describes it. Nothing in it has been checked against the file.
struct Entry {
  std::string subject;  ///< What an error calls it.
  ElementType type{};
  std::vector<int64_t> shape{};
  int64_t offset = 0;
  bool is_big_endian = false;
  bool is_fortran_order = false;
};

Error entry_error(const fs::path& path, const Entry& entry, std::string_view fault) {
  return file_error(path, fmt::format("{} {}", entry.subject, fault));
}

void set_type(const fs::path& path, Entry& entry, std::string_view ElementType::* spelling,
              std::string_view name) {
  const auto found = std::ranges::find(kElementTypes, name, spelling);
  if (found == kElementTypes.end()) {
    throw entry_error(path, entry,
                      fmt::format("has the type {:?}, which is not supported; save it as floats of "
                                  "16 to 64 bits, or as integers",
                                  name));
  }
  entry.type = *found;
}

int64_t byte_size(const fs::path& path, const Entry& entry) {
  constexpr size_t kMostDimensions = 64;  // As in NumPy.
  if (entry.shape.size() > kMostDimensions) {
    throw entry_error(path, entry, fmt::format("has {} dimensions", entry.shape.size()));
  }
  int64_t size = entry.type.size;
  for (const int64_t extent : entry.shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) {
      throw entry_error(path, entry, fmt::format("has the impossible shape {}", entry.shape));
    }
  }
  return size;
}

/// Where a Fortran-order file keeps the element that has this index in C order.
int64_t fortran_index(const std::vector<int64_t>& shape, int64_t index) {
  int64_t stored = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    stored = stored * shape[axis] + index % shape[axis];
    index /= shape[axis];
  }
  return stored;
}

void convert_elements(const fs::path& path, const Entry& entry, const std::byte* from, Tensor& to) {
  const int64_t size = entry.type.size;
  for (int64_t index = 0; index < to.size(); ++index) {
    const int64_t stored = entry.is_fortran_order ? fortran_index(entry.shape, index) : index;
    std::array<std::byte, sizeof(int64_t)> bytes{};
    std::copy_n(from + stored * size, size, bytes.begin());
    if (entry.is_big_endian) std::reverse(bytes.begin(), bytes.begin() + size);
    auto value = std::bit_cast<int64_t>(bytes);
    if (!entry.type.is_unsigned) {
      const int64_t unused_bits = 64 - 8 * size;
      value = value << unused_bits >> unused_bits;  // Extends the sign.
    } else if (value < 0) {
      throw entry_error(path, entry, "holds a number that is too large for an Int");
    }
    std::memcpy(to.mutable_bytes() + index * size_of(to.dtype()), &value, size_of(to.dtype()));
  }
}

std::shared_ptr<std::byte> data_of(const fs::path& path, const MappedFile& file,
                                   const Entry& entry) {
  const int64_t size = byte_size(path, entry);
  if (entry.offset > file.size - size) {
    throw entry_error(path, entry,
                      fmt::format("needs {} bytes from byte {}, but the file is cut short at {}",
                                  size, entry.offset, file.size));
  }
  return {file.data, file.data.get() + entry.offset};
}

Tensor read_entry(const fs::path& path, const Entry& entry,
                  const std::shared_ptr<std::byte>& data) {
  int64_t rows = 1;
  int64_t cols = 1;
  for (const int64_t extent : entry.shape) rows *= std::exchange(cols, extent);

  const ElementType& type = entry.type;
  if (type.size == size_of(type.dtype) && !type.is_unsigned && !entry.is_big_endian &&
      !entry.is_fortran_order) {
    return Tensor::mapped(type.dtype, rows, cols, data).shaped(entry.shape);
  }
  Tensor tensor(type.dtype, rows, cols);
  convert_elements(path, entry, data.get(), tensor);
  return tensor.shaped(entry.shape);
}

/// The header whose length stands in the `width` bytes at `offset`, directly before it.
std::string_view counted_header(const fs::path& path, std::string_view contents, size_t offset,
                                size_t width, std::string_view format) {
  const size_t start = offset + width;
  uint64_t length = 0;
  if (contents.size() >= start) std::memcpy(&length, contents.data() + offset, width);
  if (contents.size() < start || length > contents.size() - start) {
    throw file_error(path, fmt::format("is cut short within its header, or is not {}", format));
  }
  return contents.substr(start, length);
}

std::optional<std::vector<int64_t>> counts_in(const Json& list) {
  if (!list.is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : list) {
    if (!count.is_number_unsigned() || count.get<int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

Entry safetensors_entry(const fs::path& path, const std::string& name, const Json& json,
                        int64_t data_start) {
  Entry entry{fmt::format("the tensor {:?}", name)};
  const Json& dtype = member(json, "dtype");
  const auto shape = counts_in(member(json, "shape"));
  const auto range = counts_in(member(json, "data_offsets"));
  if (!dtype.is_string() || !shape || !range || range->size() != 2 ||
      __builtin_add_overflow(data_start, range->front(), &entry.offset)) {
    throw entry_error(path, entry, "lacks a valid dtype, shape or data_offsets");
  }
  if (const auto float8 = std::ranges::find(kFloat8Types, dtype.get<std::string>());
      float8 != kFloat8Types.end()) {
    entry.type = {.safetensors_name = *float8, .npy_name = "", .dtype = DType::F32, .size = 1};
  } else {
    set_type(path, entry, &ElementType::safetensors_name, dtype.get<std::string>());
  }
  entry.shape = *shape;
  const int64_t needed = byte_size(path, entry);
  const int64_t given = range->back() - range->front();
  if (needed != given) {
    throw entry_error(path, entry,
                      fmt::format("has the shape {}, which needs {} bytes, but its offsets span {}",
                                  entry.shape, needed, given));
  }
  return entry;
}

/// The Python dictionary that heads a .npy file. Writers differ in their quotes and spaces.
class NpyHeader {
 public:
  NpyHeader(const fs::path& path, std::string_view text) : path_(path), text_(text) {
    std::ranges::replace(text_, '"', '\'');
  }

  std::string_view type() const { return enclosed("descr", '\'', '\''); }

  bool is_fortran_order() const {
    const std::string_view value = from_value_of("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) throw bad("fortran_order");
    return value.starts_with("True");
  }

  std::vector<int64_t> shape() const {
    const std::string_view tuple = enclosed("shape", '(', ')');
    std::vector<int64_t> shape;
    // Python 2 put an L after a long integer.
    for (size_t at = 0; (at = tuple.find_first_not_of(", L", at)) != std::string_view::npos;) {
      const auto [end, fault] =
          std::from_chars(&tuple[at], tuple.data() + tuple.size(), shape.emplace_back());
      if (fault != std::errc()) throw bad("shape");
      at = end - tuple.data();
    }
    return shape;
  }

 private:
  Error bad(std::string_view key) const {
    return file_error(path_, fmt::format("has no plain '{}' in its header", key));
  }

  std::string_view from_value_of(std::string_view key) const {
    const std::string quoted = fmt::format("'{}'", key);
    size_t at = text_.find(quoted);
    if (at != std::string::npos) at = text_.find_first_not_of(": ", at + quoted.size());
    if (at == std::string::npos) throw bad(key);
    return std::string_view(text_).substr(at);
  }

  std::string_view enclosed(std::string_view key, char open, char close) const {
    const std::string_view value = from_value_of(key);
    const size_t end = value.find(close, 1);
    if (!value.starts_with(open) || end == std::string_view::npos) throw bad(key);
    return value.substr(1, end - 1);
  }

  const fs::path& path_;
  std::string text_;
};

}  // namespace

Tensor StoredTensor::read() const {
  Entry entry{.subject = fmt::format("the tensor {:?}", name), .shape = shape};
  set_type(file, entry, &ElementType::safetensors_name, type);
  return read_entry(file, entry, data);
}

Error StoredTensor::error(std::string_view fault) const {
  return file_error(file, fmt::format("the tensor {:?} {}", name, fault));
}

void StoredTensor::release_pages() const {
  Tensor::mapped(DType::Bool, 0, 0, data).release_pages();
}

StoredTensors map_safetensors(const fs::path& path) {
  const MappedFile file = map_file(path);
  refuse_placeholder(path, file.view());
  if (file.view().starts_with(kZipMagic)) {
    throw file_error(path, "is a zip archive, as .npz and .pt files are; save it as .safetensors");
  }
  const std::string_view text =
      counted_header(path, file.view(), 0, sizeof(uint64_t), "a safetensors file");
  const auto data_start = static_cast<int64_t>(sizeof(uint64_t) + text.size());
  const Json header = parse_json_object(text, path);

  std::map<std::string, Entry> entries;
  std::vector<TensorPlace> places;
  for (const auto& [name, json] : header.items()) {
    if (name == "__metadata__") continue;
    const Entry& entry = entries[name] = safetensors_entry(path, name, json, data_start);
    places.push_back({entry.offset, byte_size(path, entry), name});
  }
  refuse_overlaps(path, std::move(places));

  StoredTensors tensors;
  for (const auto& [name, entry] : entries) {
    tensors[name] = {path,
                     name,
                     std::string(entry.type.safetensors_name),
                     entry.shape,
                     data_of(path, file, entry),
                     byte_size(path, entry) / entry.type.size};
  }
  return tensors;
}

TensorsByName read_safetensors(const fs::path& path) {
  TensorsByName tensors;
  for (const auto& [name, stored] : map_safetensors(path)) tensors[name] = stored.read();
  return tensors;
}

void write_safetensors(const fs::path& path, const TensorsByName& tensors) {
  if (tensors.contains("__metadata__")) {
    throw file_error(path, "cannot hold a tensor named __metadata__: the format reserves the name");
  }
  Json header = Json::object();
  std::vector<std::string_view> data;
  int64_t offset = 0;
  // The widest elements go first, which aligns every tensor with no gaps between them.
  for (const int64_t size : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.dtype()) != size) continue;
      const auto type = std::ranges::find(kElementTypes, tensor.dtype(), &ElementType::dtype);
      header[name] = {{"dtype", type->safetensors_name},
                      {"shape", tensor.shape()},
                      {"data_offsets", {offset, offset + tensor.byte_size()}}};
      data.emplace_back(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
      offset += tensor.byte_size();
    }
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  data.insert(data.begin(), {std::string_view(length.data(), length.size()), text});
  write_file(path, data);
}

Tensor read_npy(const fs::path& path) {
  constexpr std::string_view kMagic = "\x93NUMPY";
  const MappedFile file = map_file(path);
  const std::string_view contents = file.view();
  refuse_placeholder(path, contents);
  if (contents.starts_with(kZipMagic))
    throw file_error(path, "is a .npz archive, not one .npy array");
  if (!contents.starts_with(kMagic)) throw file_error(path, "is not a .npy file");
  const int version = contents.size() > kMagic.size() ? contents[kMagic.size()] : 1;
  if (version < 1 || version > 3) {
    throw file_error(path, fmt::format("is .npy version {}; 1 to 3 are read", version));
  }
  const std::string_view text =
      counted_header(path, contents, kMagic.size() + 2, version == 1 ? 2 : 4, "a .npy file");

  const NpyHeader header(path, text);
  std::string_view type = header.type();
  Entry entry{.subject = "the array",
              .shape = header.shape(),
              .offset = text.data() + text.size() - contents.data(),
              .is_big_endian = type.starts_with('>'),
              .is_fortran_order = header.is_fortran_order()};
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);
  set_type(path, entry, &ElementType::npy_name, type);
  return read_entry(path, entry, data_of(path, file, entry));
}

void refuse_overlaps(const fs::path& path, std::vector<TensorPlace> places) {
  std::erase_if(places, [](const TensorPlace& place) { return place.size == 0; });
  std::ranges::stable_sort(places, {}, &TensorPlace::offset);
  for (size_t next = 1; next < places.size(); ++next) {
    const TensorPlace& earlier = places[next - 1];
    if (places[next].offset - earlier.offset >= earlier.size) continue;
    throw file_error(
        path, fmt::format("the tensors {:?} and {:?} overlap", earlier.name, places[next].name));
  }
}

}  // namespace logos
