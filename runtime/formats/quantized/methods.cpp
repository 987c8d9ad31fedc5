#include "runtime/formats/quantized/methods.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "runtime/formats/quantized/mxfp4.h"
#include "runtime/formats/quantized/scaled_weight.h"
#include "runtime/system/files.h"

namespace logos {
namespace {

constexpr int64_t kWordBits = 32;
constexpr int64_t kMostExperts = 4096;

/// As a group's or a block's size: the whole axis, however long it is.
constexpr int64_t kWhole = int64_t{1} << 60;

/// An object within quantization_config.
class Options {
 public:
  Options(const Json& json, const std::filesystem::path& file, std::string path)
      : json_(json), file_(file), path_(std::move(path)) {}

  const Json& operator[](std::string_view key) const { return member(json_, key); }

  Options within(std::string_view key) const {
    return {(*this)[key], file_, fmt::format("{}.{}", path_, key)};
  }

  /// Null, false and an empty object or list all switch something off.
  bool has(std::string_view key) const { return !(*this)[key].empty() && (*this)[key] != false; }

  Error unsupported(std::string_view key, std::string_view advice = "") const {
    const Json& value = (*this)[key];
    const std::string spelled = value.is_null()        ? " is missing"
                                : value.is_primitive() ? " is " + value.dump()
                                                       : " is set";
    return file_error(file_, fmt::format("{}.{}{}, which is not supported{}{}", path_, key, spelled,
                                         advice.empty() ? "" : "; ", advice));
  }

  void refuse(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) {
      if (has(key)) throw unsupported(key);
    }
  }

  /// The key's value in lower case, which must be among `known`. The first is the default.
  std::string choice(std::string_view key, std::initializer_list<std::string_view> known) const {
    const Json& value = (*this)[key];
    if (value.is_null()) return std::string(*known.begin());
    std::string text = value.is_string()      ? value.get<std::string>()
                       : value.is_primitive() ? value.dump()
                                              : "";
    for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (std::ranges::count(known, text) != 0) return text;
    throw unsupported(key, fmt::format("{} {}", fmt::join(known.begin(), known.end(), ", "),
                                       known.size() == 1 ? "is" : "are"));
  }

  /// A group's size, where -1 means a whole row.
  int64_t size(std::string_view key) const {
    if ((*this)[key] == -1) return kWhole;
    if (!is_size((*this)[key])) throw unsupported(key, "it must be a positive integer, or -1");
    return (*this)[key].get<int64_t>();
  }

  std::array<int64_t, 2> block(std::string_view key) const {
    const Json& sizes = (*this)[key];
    if (!sizes.is_array() || sizes.size() != 2 || !is_size(sizes[0]) || !is_size(sizes[1]))
      throw unsupported(key, "it must be two positive integers");
    return {sizes[0].get<int64_t>(), sizes[1].get<int64_t>()};
  }

 private:
  static bool is_size(const Json& json) {
    return json.is_number_unsigned() && json.get<int64_t>() > 0 && json.get<int64_t>() <= kWhole;
  }

  const Json& json_;
  const std::filesystem::path& file_;
  std::string path_;
};

/// The tensors that no weight has taken yet, and the weights so far.
struct Loader {
  StoredTensors& stored;
  QuantizedWeights& weights;

  /// What comes before `ending` in each name that has it.
  std::vector<std::string> stems(std::string_view ending) const {
    std::vector<std::string> found;
    for (const auto& [name, tensor] : stored) {
      if (name.ends_with(ending)) found.push_back(name.substr(0, name.size() - ending.size()));
    }
    return found;
  }

  std::optional<StoredTensor> take_if_there(const std::string& name) const {
    auto node = stored.extract(name);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  StoredTensor take(const std::string& name) const {
    return std::move(stored.extract(name).mapped());
  }

  StoredTensor take_beside(const StoredTensor& codes, const std::string& name) const {
    if (!stored.contains(name)) throw codes.error(fmt::format("lacks its tensor {:?}", name));
    return take(name);
  }

  void add(const std::string& name, EncodedWeight weight) const {
    if (stored.contains(name)) throw stored.at(name).error("is there both quantized and not");
    weights.add(name, std::move(weight));
  }
};

std::function<int64_t(int64_t)> times(int64_t step) {
  return [step](int64_t index) { return index * step; };
}

/// For an axis that is packed into words, of which the next is `words` further on.
std::function<int64_t(int64_t)> packed_across(int64_t words, int bits) {
  return [words, bits](int64_t index) {
    return index * bits / kWordBits * words * kWordBits + index * bits % kWordBits;
  };
}

bool is_all(const StoredTensor& tensor, int64_t element_bytes, uint8_t byte) {
  return std::all_of(tensor.data.get(), tensor.data.get() + tensor.count * element_bytes,
                     [&](std::byte own) { return own == std::byte{byte}; });
}

void require_words(const StoredTensor& tensor) {
  require_type(tensor, {"I32"});
  if (tensor.shape.size() == 2 && tensor.count > 0) return;
  throw tensor.error(fmt::format("has the shape {}, which is no matrix", tensor.shape));
}

// AWQ and GPTQ

/// Both keep their scales and their zeros as groups by outputs, and pack the zeros along the
/// outputs.
void take_scales_and_zeros(const Loader& loader, const std::string& module,
                           const std::function<int64_t(int64_t)>& output_bit,
                           ScaledWeight& weight) {
  const int64_t outputs = weight.shape[0];
  const int64_t groups = ceil_div(weight.shape[1], weight.group_size);
  const int64_t words = ceil_div(outputs * weight.bits, kWordBits);
  weight.scales = loader.take_beside(weight.codes.tensor, module + "scales");
  require_shape(weight.scales, {groups, outputs});
  weight.scale_row = times(1);
  weight.scale_step = outputs;
  const StoredTensor zeros = loader.take_beside(weight.codes.tensor, module + "qzeros");
  require_words(zeros);
  require_shape(zeros, {groups, words});
  weight.zeros = Fields{zeros, output_bit, times(words * kWordBits)};
}

void take_awq(const Options& options, const Loader& loader) {
  for (const char* key : {"version", "format", "checkpoint_format"}) options.choice(key, {"gemm"});
  for (const char* key : {"bits", "w_bit"}) options.choice(key, {"4"});
  options.choice("zero_point", {"true"});
  options.choice("pack_dtype", {"int32"});
  if (options["backend"] == "llm-awq") throw options.unsupported("backend");
  options.refuse({"desc_act", "adapter", "rotation"});
  const int64_t group_size =
      options.size(options.has("q_group_size") ? "q_group_size" : "group_size");

  // A word holds eight outputs: first the even ones, and then the odd.
  const auto output_bit = [](int64_t output) {
    return output / 8 * kWordBits + output % 2 * 16 + output % 8 / 2 * 4;
  };
  for (const std::string& module : loader.stems("qweight")) {
    const StoredTensor codes = loader.take(module + "qweight");
    require_words(codes);
    ScaledWeight weight{.shape = {codes.shape[1] * 8, codes.shape[0]},
                        .bits = 4,
                        .codes = {codes, output_bit, times(codes.shape[1] * kWordBits)},
                        .group_size = group_size};
    take_scales_and_zeros(loader, module, output_bit, weight);
    loader.add(module + "weight", encoded(std::move(weight)));
  }
}

/// GPTQModel's `dynamic` may dismiss modules, which are then plain. Other overrides are refused.
void check_overrides(const Options& options) {
  for (const auto& [pattern, overrides] : options["dynamic"].items()) {
    if (pattern.starts_with("-:") || overrides.empty()) continue;
    throw options.unsupported("dynamic", "only its patterns that start with -: are");
  }
}

void take_gptq(const Options& options, const Loader& loader) {
  const int bits = std::stoi(options.choice("bits", {"4", "8"}));
  const bool is_v1 =
      options.choice(options.has("checkpoint_format") ? "checkpoint_format" : "format",
                     {"gptq", "gptq_v2"}) == "gptq";
  options.choice("pack_dtype", {"int32"});
  options.refuse({"is_marlin_format", "adapter", "rotation"});
  check_overrides(options);
  const int64_t group_size = options.size("group_size");

  for (const std::string& module : loader.stems("qweight")) {
    const StoredTensor codes = loader.take(module + "qweight");
    require_words(codes);
    ScaledWeight weight{.shape = {codes.shape[1], codes.shape[0] * kWordBits / bits},
                        .bits = bits,
                        .codes = {codes, times(kWordBits), packed_across(codes.shape[1], bits)},
                        .group_size = group_size,
                        .group_list = options.has("desc_act") && group_size != kWhole
                                          ? loader.take_beside(codes, module + "g_idx")
                                          : loader.take_if_there(module + "g_idx"),
                        .zero_offset = is_v1 ? 1 : 0};
    take_scales_and_zeros(loader, module, times(bits), weight);
    loader.add(module + "weight", encoded(std::move(weight)));

    // AutoGPTQ gave every layer a bias, of zeros if the model has none.
    const auto bias = loader.stored.find(module + "bias");
    if (bias == loader.stored.end()) continue;
    const Tensor values = bias->second.read();
    if (values.dtype() != DType::I64 && is_all(bias->second, size_of(values.dtype()), 0)) {
      loader.weights.add_optional(bias->first, values);
      loader.stored.erase(bias);
    }
  }
}

// FP8 and compressed-tensors

/// The rows and the columns that share a scale.
using Tile = std::array<int64_t, 2>;

/// The scales of each matrix make a grid, which must be that of exactly one of `tiles`.
void set_scales(const StoredTensor& scales, const std::set<Tile>& tiles, ScaledWeight& weight) {
  const std::vector<int64_t> batch(weight.shape.begin(), weight.shape.end() - 2);
  const int64_t rows = weight.shape[batch.size()];
  const int64_t cols = weight.shape.back();
  std::set<Tile> fitting;
  for (const Tile& tile : tiles) {
    std::vector<int64_t> grid = batch;
    grid.insert(grid.end(), {ceil_div(rows, tile[0]), ceil_div(cols, tile[1])});
    // Writers leave out the last axes if their length is 1.
    std::vector<int64_t> shape = scales.shape;
    if (shape.size() < grid.size()) shape.resize(grid.size(), 1);
    if (shape == grid) fitting.insert({std::min(tile[0], rows), std::min(tile[1], cols)});
  }
  if (fitting.size() != 1) {
    throw scales.error(
        fmt::format("has the shape {}, which fits {} way in which quantization_config "
                    "scales a weight of the shape {}",
                    scales.shape, fitting.empty() ? "no" : "more than one", weight.shape));
  }
  const auto [height, width] = *fitting.begin();
  weight.scales = scales;
  weight.group_size = width;
  weight.scale_row = [rows, height, groups = ceil_div(cols, width)](int64_t row) {
    return (row / rows * ceil_div(rows, height) + row % rows / height) * groups;
  };
}

/// A weight with a byte for each element.
ScaledWeight bytewise(const StoredTensor& codes) {
  require_matrices(codes);
  return {.shape = codes.shape,
          .coding = codes.type == "I8"        ? Coding::Signed
                    : codes.type == "F8_E4M3" ? Coding::E4M3
                                              : Coding::E5M2,
          .codes = {codes, times(codes.shape.back() * 8), times(8)}};
}

/// Activations and caches are not quantized, so their scales have no use.
void drop_activation_scales(const Loader& loader) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".input_scale", ".input_zero_point", ".output_scale", ".output_zero_point",
       "activation_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".k_zero_point",
       ".v_zero_point"});
  std::erase_if(loader.stored, [&](const auto& entry) {
    return std::ranges::any_of(kEndings,
                               [&](auto ending) { return entry.first.ends_with(ending); });
  });
}

std::vector<std::string> names_of_type(const Loader& loader,
                                       std::initializer_list<std::string_view> types) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : loader.stored) {
    if (std::ranges::count(types, tensor.type) != 0) names.push_back(name);
  }
  return names;
}

void take_fp8(const Options& options, const Loader& loader) {
  std::set<Tile> tiles{{kWhole, kWhole}, {1, kWhole}};
  if (options.has("weight_block_size")) tiles.insert(options.block("weight_block_size"));
  drop_activation_scales(loader);
  for (const std::string& name : names_of_type(loader, {"F8_E4M3", "F8_E5M2"})) {
    if (!loader.stored.contains(name)) continue;
    const StoredTensor codes = loader.take(name);
    ScaledWeight weight = bytewise(codes);
    // Despite its name, `scale_inv` multiplies.
    const char* ending = loader.stored.contains(name + "_scale") ? "_scale" : "_scale_inv";
    set_scales(loader.take_beside(codes, name + ending), tiles, weight);
    loader.add(name, encoded(std::move(weight)));
  }
  for (const std::string& name : loader.stems("_scale_inv")) {
    if (loader.stored.contains(name)) require_type(loader.stored.at(name), {"F8_E4M3", "F8_E5M2"});
  }
}

/// What compressed-tensors' `config_groups` allow. The shapes tell which group a weight is in.
struct Schemes {
  std::set<Tile> tiles;
  std::set<int> integer_bits;
  bool may_be_symmetric = false;
  bool may_be_in_order = false;  ///< Whether some weight needs no list of its columns' groups.
};

Schemes schemes_of(const Options& options) {
  const auto format_in = [](const Options& object) {
    object.choice("format", {"float-quantized", "int-quantized", "naive-quantized",
                             "pack-quantized", "mixed-precision"});
  };
  format_in(options);
  Schemes schemes;
  for (const auto& [name, json] : options["config_groups"].items()) {
    const Options group = options.within("config_groups").within(name);
    if (!json.is_object()) throw options.within("config_groups").unsupported(name);
    if (!group.has("weights")) continue;
    format_in(group);
    const Options weights = group.within("weights");
    if (weights.choice("type", {"int", "float"}) == "float") {
      weights.choice("num_bits", {"8"});
    } else {
      schemes.integer_bits.insert(std::stoi(weights.choice("num_bits", {"8", "4"})));
    }
    const std::string strategy =
        weights.choice("strategy", {"tensor", "channel", "group", "block"});
    schemes.tiles.insert(strategy == "block"         ? weights.block("block_structure")
                         : weights.has("group_size") ? Tile{1, weights.size("group_size")}
                         : strategy == "tensor"      ? Tile{kWhole, kWhole}
                                                     : Tile{1, kWhole});
    schemes.may_be_symmetric = schemes.may_be_symmetric || weights["symmetric"] != false;
    const Json& order = weights["actorder"];
    schemes.may_be_in_order =
        schemes.may_be_in_order || (order != true && order != "group" && order != "dynamic");
  }
  return schemes;
}

/// A weight whose rows are packed into words, with half the range added to each number.
ScaledWeight packed(const Loader& loader, const std::string& name, const Schemes& schemes) {
  const StoredTensor codes = loader.take(name + "_packed");
  require_words(codes);
  const StoredTensor stated = loader.take_beside(codes, name + "_shape");
  require_type(stated, {"I64", "I32"});
  require_shape(stated, {2});
  const Tensor shape = stated.read();
  const int64_t words = codes.shape[1];
  const int64_t cols = shape.int_at(1);
  for (const int bits : schemes.integer_bits) {
    if (shape.int_at(0) != codes.shape[0] || cols < 1 || cols > words * kWordBits) break;
    if (ceil_div(cols * bits, kWordBits) != words) continue;
    return {.shape = {codes.shape[0], cols},
            .bits = bits,
            .codes = {codes, times(words * kWordBits), times(bits)}};
  }
  throw codes.error(
      fmt::format("has the shape {}, which does not hold a weight of the shape [{}, "
                  "{}] in the bits that quantization_config gives",
                  codes.shape, shape.int_at(0), cols));
}

void set_zeros(const StoredTensor& zeros, ScaledWeight& weight) {
  const bool is_byte = zeros.type == "I8" || zeros.type.starts_with("F8_");
  if (is_byte && is_all(zeros, 1, 0)) return;
  if (weight.coding == Coding::Signed) {
    require_type(zeros, {"I8"});
    require_shape(zeros, weight.scales.shape);
    weight.zeros =
        Fields{zeros, [row = weight.scale_row](int64_t at) { return row(at) * 8; }, times(8)};
  } else if (weight.coding == Coding::Unsigned) {
    const int64_t groups = ceil_div(weight.shape[1], weight.group_size);
    require_type(zeros, {"I32"});
    require_shape(zeros, {ceil_div(weight.shape[0] * weight.bits, kWordBits), groups});
    weight.zeros = Fields{zeros, packed_across(groups, weight.bits), times(kWordBits)};
  } else {
    throw zeros.error("gives a float weight a zero point, which is not supported");
  }
}

void take_compressed_tensors(const Options& options, const Loader& loader) {
  options.refuse({"transform_config", "moe_sparsity_config"});
  options.within("sparsity_config").choice("format", {"dense"});
  const Schemes schemes = schemes_of(options);
  drop_activation_scales(loader);

  const auto add = [&](const std::string& name, ScaledWeight weight) {
    const StoredTensor codes = weight.codes.tensor;
    set_scales(loader.take_beside(codes, name + "_scale"), schemes.tiles, weight);
    if (loader.stored.contains(name + "_zero_point") || !schemes.may_be_symmetric)
      set_zeros(loader.take_beside(codes, name + "_zero_point"), weight);
    weight.group_list = schemes.may_be_in_order ? loader.take_if_there(name + "_g_idx")
                                                : loader.take_beside(codes, name + "_g_idx");
    // A list of -1 was never filled in.
    if (weight.group_list && weight.group_list->type == "I32" &&
        is_all(*weight.group_list, 4, 0xFF))
      weight.group_list.reset();
    loader.add(name, encoded(std::move(weight)));
  };
  for (const std::string& name : loader.stems("_packed")) {
    if (loader.stored.contains(name + "_packed")) add(name, packed(loader, name, schemes));
  }
  for (const std::string& name : names_of_type(loader, {"F8_E4M3", "F8_E5M2", "I8"})) {
    if (loader.stored.contains(name) && !name.ends_with("_zero_point"))
      add(name, bytewise(loader.take(name)));
  }
}

// MXFP4

/// The tensors called `joined` hold a matrix for each expert, in which the rows of `parts` take
/// turns. They are given one by one, which is the unquantized form that keeps a run within a row.
void take_mxfp4(const Loader& loader, const std::string& joined,
                const std::vector<std::string>& parts) {
  for (const std::string& experts : loader.stems(joined + "_blocks")) {
    const StoredTensor blocks = loader.take(experts + joined + "_blocks");
    const StoredTensor scales = loader.take_beside(blocks, experts + joined + "_scales");
    require_type(blocks, {"U8"});
    require_type(scales, {"U8", "F8_E8M0"});
    const int64_t step = std::ssize(parts);
    if (scales.shape.size() != 3 || scales.count == 0 || scales.shape[1] % step != 0) {
      throw scales.error(
          fmt::format("has the shape {}, which is not experts by outputs by runs", scales.shape));
    }
    const int64_t rows = scales.shape[1];
    require_shape(blocks, {scales.shape[0], rows, scales.shape[2], 16});
    if (scales.shape[0] > kMostExperts)
      throw scales.error(fmt::format("has more than {} experts", kMostExperts));
    for (int64_t expert = 0; expert < scales.shape[0]; ++expert) {
      for (int64_t part = 0; part < step; ++part) {
        loader.add(fmt::format("{}{}.{}.weight", experts, expert, parts[part]),
                   mxfp4_weight(blocks, scales, expert * rows + part, rows / step, step));
      }
    }
  }
}

}  // namespace

void take_quantized_weights(const Json& quantization, const std::filesystem::path& config,
                            StoredTensors& stored, QuantizedWeights& weights) {
  const Options options(quantization, config, "quantization_config");
  if (!options.has("quant_method")) throw options.unsupported("quant_method");
  const std::string method =
      options.choice("quant_method", {"awq", "compressed-tensors", "fp8", "gptq", "mxfp4"});
  const Loader loader{stored, weights};
  if (method == "awq") take_awq(options, loader);
  if (method == "compressed-tensors") take_compressed_tensors(options, loader);
  if (method == "fp8") take_fp8(options, loader);
  if (method == "gptq") take_gptq(options, loader);
  if (method == "mxfp4") {
    take_mxfp4(loader, "gate_up_proj", {"gate_proj", "up_proj"});
    take_mxfp4(loader, "down_proj", {"down_proj"});
  }
}

}  // namespace logos
