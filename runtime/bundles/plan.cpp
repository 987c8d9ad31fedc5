#include "runtime/bundles/plan.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <limits>

#include "ir/formats.h"
#include "runtime/system/files.h"
#include "runtime/system/json.h"

namespace logos {
namespace {

constexpr int64_t kNewestVersion = 3;

/// More than any machine has, and little enough that no sum or product of sizes wraps.
constexpr int64_t kMostBytes = int64_t{1} << 48;
constexpr int64_t kMostPanelWidth = 1024;
constexpr int64_t kMostThreads = 1024;
constexpr int64_t kMostSharedBytes = 1 << 20;

/// Of a plan's text from its first brace, less white space and the checksum's own digits.
std::string plan_checksum(std::string_view text, std::string_view digits) {
  std::string bare(text.substr(text.find('{')));
  std::erase_if(bare, [](char byte) { return static_cast<unsigned char>(byte) <= ' '; });
  if (const size_t place = bare.rfind(digits); place != std::string::npos) {
    bare.erase(place, digits.size());
  }
  return checksum_of({bare});
}

/// A part of the plan, which knows its place there, so that a fault can name it.
class Field {
 public:
  Field(const Json& json, std::string place, const std::filesystem::path& file)
      : json_(&json), place_(std::move(place)), file_(&file) {}

  [[noreturn]] void refuse(std::string_view fault) const {
    throw file_error(*file_, fmt::format("{} {}", place_, fault));
  }

  explicit operator bool() const { return !json_->is_null(); }
  bool is_object() const { return json_->is_object(); }

  Field operator[](const std::string& key) const {
    return {member(*json_, key), place_.empty() ? key : place_ + '.' + key, *file_};
  }

  std::vector<Field> items() const {
    if (!json_->is_array()) refuse("must be a list");
    std::vector<Field> items;
    for (const Json& item : *json_) {
      items.emplace_back(item, fmt::format("{}[{}]", place_, items.size()), *file_);
    }
    return items;
  }

  std::vector<Field> items_if_any() const { return *this ? items() : std::vector<Field>{}; }

  std::string text() const {
    if (!json_->is_string()) refuse("must be a string");
    return json_->get<std::string>();
  }

  int64_t integer(int64_t least = std::numeric_limits<int64_t>::min(),
                  int64_t most = std::numeric_limits<int64_t>::max()) const {
    if (!json_->is_number_integer()) refuse("must be an integer");
    const auto value = json_->get<int64_t>();
    if (value < least || value > most || (value < 0 && json_->is_number_unsigned())) {
      refuse(fmt::format("is {}, but must be from {} to {}", json_->dump(), least, most));
    }
    return value;
  }

  template <class Items>
  int index_in(const Items& items) const {
    return static_cast<int>(integer(0, std::ssize(items) - 1));
  }

  template <class Items, class Projection = std::identity>
  int name_in(const Items& items, Projection name_of_item = {}) const {
    const std::string name = text();
    const auto found = std::ranges::find(items, name, name_of_item);
    if (found == items.end()) refuse(fmt::format("is '{}', which is unknown", name));
    return static_cast<int>(found - items.begin());
  }

 private:
  const Json* json_;
  std::string place_;
  const std::filesystem::path* file_;
};

DType read_dtype(const Field& field) {
  using enum DType;
  std::vector<DType> stored = block_types();
  stored.insert(stored.end(), {F32, F16, BF16, I64, I32, Bool});
  return stored.at(field.name_in(stored, [](DType dtype) { return name_of(dtype); }));
}

Layout read_layout(const Field& field) {
  Layout layout;
  layout.dtype = read_dtype(field["dtype"]);
  layout.rows = field["rows"].integer(1, kMostBytes);
  layout.cols = field["cols"].integer(1, kMostBytes / layout.rows);
  layout.panel_width = field["panel_width"].integer(0, kMostPanelWidth);
  layout.counts_from_zero = field["counts_from"] && field["counts_from"].integer(0, 1) == 0;
  if (layout.counts_from_zero && !layout.holds_ints()) field.refuse("counts from 0, but in Reals");

  const BlockFormat* format = block_format(layout.dtype);
  const bool has_panels = layout.panel_width != 0;
  if (format != nullptr && (has_panels ? layout.rows : layout.cols) % format->size != 0) {
    field.refuse("does not hold whole blocks");
  }
  layout.row_stride = format != nullptr || has_panels
                          ? layout.cols
                          : field["row_stride"].integer(layout.cols, kMostBytes / layout.rows);
  return layout;
}

class PlanReader {
 public:
  PlanReader(BundlePlan& plan, int64_t version)
      : plan_(plan), has_shapes_(version >= kFirstVersionWithShapes) {}

  void read(const Field& root) {
    plan_.target = root["target"].text();
    for (const Field& each : root["scalars"].items()) {
      const int64_t least = each["min"].integer();
      plan_.scalars.push_back({each["name"].text(), least, each["max"].integer(least)});
    }
    for (const Field& each : root["slots"].items()) {
      plan_.slots.push_back(each.integer(0, kMostBytes));
    }
    for (const Field& each : root["buffers"].items()) plan_.buffers.push_back(buffer(each));
    for (const Field& each : root["results"].items()) plan_.results.push_back(result(each));
    for (const Field& each : root["kernels"].items()) add_kernel(each);
    for (const Field& each : root["launches"].items()) plan_.launches.push_back(launch(each));
    if (const Field plan = root["model"]["many_rows_plan"]) plan_.many_rows_plan = plan.text();
    read_files(root);
    read_bounds(root);
  }

 private:
  struct Signature {
    std::string name;
    size_t buffers;
    size_t arguments;
  };

  int scalar_named(const Field& field) const {
    return field.name_in(plan_.scalars, &BundlePlan::Scalar::name);
  }

  PlanValue value(const Field& field) const {
    if (!field.is_object()) return {field.integer()};
    PlanValue value{field["offset"].integer(), scalar_named(field["scalar"]),
                    field["divisor"].integer(1)};
    if (!has_shapes_) return value;
    if (const Field factor = field["factor"]) value.factor = factor.integer();
    for (const Field& each : field["times"].items_if_any()) {
      value.others.push_back(scalar_named(each));
    }
    return value;
  }

  /// At both ends of its scalar's range, and so at every value between.
  PlanValue row_count(const Field& field, const Layout& layout) const {
    if (layout.panel_width != 0) field.refuse("counts the rows of a buffer that is in panels");
    if (!field.is_object()) return {field.integer(0, layout.rows)};
    PlanValue rows = value(field);
    const BundlePlan::Scalar& scalar = plan_.scalars[rows.scalar];
    for (const int64_t end : {scalar.min, scalar.max}) {
      int64_t sum = 0;
      if (__builtin_add_overflow(end, rows.offset, &sum) || sum < 0 || sum > layout.rows) {
        field.refuse(fmt::format("does not fit the buffer's {} rows when {} is {}", layout.rows,
                                 scalar.name, end));
      }
    }
    return rows;
  }

  /// An axis of a shape, which has room for `most` items.
  PlanValue length(const Field& axis, int64_t most) const {
    const int64_t size = axis["size"].integer(1, most);
    if (!axis["scalar"]) return {size};
    const int id = scalar_named(axis["scalar"]);
    const auto& [name, min, max] = plan_.scalars[id];
    if (min < 1 || max > size) {
      axis.refuse(
          fmt::format("holds 1 to {} items, but {} is from {} to {}", size, name, min, max));
    }
    return {0, id};
  }

  /// Of an input or a result. In the earlier versions each is a matrix of a fixed width.
  PlanShape shape(const Field& tensor, const Layout& layout) const {
    if (!has_shapes_) return {row_count(tensor["rows"], layout), {layout.cols}};
    const Field field = tensor["shape"];
    const std::vector<Field> axes = field.items();
    if (layout.panel_width != 0) field.refuse("is that of a buffer that is in panels");
    if (axes.size() > kMostAxes) field.refuse(fmt::format("has more than {} axes", kMostAxes));
    PlanShape shape;
    int64_t room = layout.rows;
    for (const Field& axis : axes) {
      const bool is_last = &axis == &axes.back();
      shape.push_back(length(axis, is_last ? layout.cols : room));
      if (!is_last) room /= axis["size"].integer();
    }
    return shape;
  }

  BundlePlan::Buffer buffer(const Field& field) const {
    BundlePlan::Buffer buffer{};
    buffer.name = field["name"].text();
    buffer.role = static_cast<Role>(field["role"].name_in(kRoleNames));
    buffer.layout = read_layout(field["layout"]);
    buffer.bytes = field["bytes"].integer(0, kMostBytes);
    if (buffer.bytes != buffer.layout.bytes()) {
      field.refuse(fmt::format("has {} bytes, but its layout takes {}", buffer.bytes,
                               buffer.layout.bytes()));
    }
    if (buffer.role == Role::Input) buffer.shape = shape(field, buffer.layout);
    if (buffer.role == Role::Temporary) {
      buffer.slot = field["slot"].index_in(plan_.slots);
      if (buffer.bytes > plan_.slots[buffer.slot]) field.refuse("is larger than its slot");
    }
    if (const Field data = field["data"]; data || buffer.role == Role::Constant) {
      buffer.data = {data["file"].text(), data["offset"].integer(0, kMostBytes)};
    }
    return buffer;
  }

  BundlePlan::Result result(const Field& field) const {
    const BufferId id = field["buffer"].index_in(plan_.buffers);
    return {field["name"].text(), id, shape(field, plan_.buffers[id].layout)};
  }

  void add_kernel(const Field& field) {
    signatures_.push_back(
        {field["name"].text(), field["buffers"].items().size(), field["arguments"].items().size()});
    BundlePlan::Kernel& kernel = plan_.kernels.emplace_back();
    const Field facts = field["facts"];
    if (plan_.target == "cpu") {
      kernel.symbol = facts["symbol"].text();
      kernel.scratch_bytes = facts["scratch_bytes"].integer(0, kMostBytes);
    } else if (plan_.target == "ptx") {
      kernel.symbol = facts["entry"].text();
      kernel.threads = facts["threads"].integer(1, kMostThreads);
      if (const Field bytes = facts["dynamic_shared_bytes"]) {
        kernel.dynamic_shared_bytes = bytes.integer(0, kMostSharedBytes);
      }
      for (const Field& map : facts["tensor_maps"].items_if_any()) {
        kernel.tensor_maps.push_back({map["buffer"].index_in(field["buffers"].items()),
                                      map["cols"].integer(1, kMostBytes),
                                      map["row_stride"].integer(1, kMostBytes),
                                      map["box_rows"].integer(1, TensorMap::kMostBoxRows)});
      }
    }
  }

  BundlePlan::Launch launch(const Field& field) const {
    BundlePlan::Launch launch{field["kernel"].name_in(signatures_, &Signature::name), {}, {}, {}};
    for (const Field& each : field["buffers"].items()) {
      launch.buffers.push_back(each.index_in(plan_.buffers));
    }
    for (const Field& each : field["arguments"].items()) launch.arguments.push_back(value(each));
    for (const Field& each : field["grids"].items()) {
      launch.grids.push_back({value(each["rows"]), value(each["cols"])});
    }
    const Signature& signature = signatures_[launch.kernel];
    if (launch.buffers.size() != signature.buffers ||
        launch.arguments.size() != signature.arguments) {
      field.refuse(fmt::format("must give {} its {} buffers and {} arguments", signature.name,
                               signature.buffers, signature.arguments));
    }
    return launch;
  }

  void read_files(const Field& root) {
    for (const Field& each : root["files"].items()) plan_.files.insert(each.text());
    for (const Field& each : root["earlier_checksums"].items_if_any()) {
      plan_.earlier_checksums[each["file"].text()] = each["crc32"].text();
    }
    for (const Field& each : root["checksums"].items()) {
      plan_.checksums[each["file"].text()] = each["crc32"].text();
    }
    for (const Field& each : root["processor"]["features"].items_if_any()) {
      plan_.processor_features.push_back(each.text());
    }
  }

  void read_bounds(const Field& root) {
    for (const Field& each : root["row_bounds"].items_if_any()) {
      plan_.row_bounds.push_back(
          {each["tensor"].text(), value(each["first"]), value(each["count"]), value(each["rows"])});
    }
    for (const Field& each : root["index_bounds"].items_if_any()) {
      const BufferId id = each["buffer"].index_in(plan_.buffers);
      if (plan_.buffers[id].role != Role::Input || !plan_.buffers[id].layout.holds_ints()) {
        each.refuse("names a buffer that is no input of Ints");
      }
      plan_.index_bounds.push_back({id, value(each["count"])});
    }
  }

  BundlePlan& plan_;
  bool has_shapes_;
  std::vector<Signature> signatures_;  ///< By kernel.
};

}  // namespace

int64_t PlanValue::of(std::span<const int64_t> scalars) const {
  int64_t sum = offset;
  if (scalar != kNone) {
    int64_t product = 0;
    bool wraps = __builtin_mul_overflow(scalars[scalar], factor, &product);
    for (const int other : others) {
      wraps = wraps || __builtin_mul_overflow(product, scalars[other], &product);
    }
    if (wraps) throw Error("a product of the scalars does not fit 64 bits");
    if (__builtin_add_overflow(product, offset, &sum)) {
      throw Error(fmt::format("{} plus {} does not fit 64 bits", product, offset));
    }
  }
  return sum / divisor + (sum % divisor > 0 ? 1 : 0);
}

BundlePlan parse_bundle_plan(std::string_view text, const std::filesystem::path& path) {
  const Json json = parse_json_object(text, path);
  const Field root(json, "", path);
  if (const Json& format = member(json, "format"); !format.is_string() || format != kPlanFormat) {
    throw file_error(path, "is not a plan that `logosc build` wrote");
  }
  const int64_t version = root["version"].integer(1);
  if (version > kNewestVersion) {
    throw file_error(path, fmt::format("is of version {}, and this logosc reads up to version {}",
                                       version, kNewestVersion));
  }
  if (const std::string digits = root["checksum"].text(); digits != plan_checksum(text, digits)) {
    throw file_error(path, "has changed since `logosc build` wrote it; delete it and build again");
  }
  BundlePlan plan;
  plan.path = path;
  PlanReader(plan, version).read(root);
  return plan;
}

std::string checksum_of(const std::vector<std::string_view>& pieces) {
  uLong sum = 0;
  for (const std::string_view piece : pieces) {
    // A null pointer would start the sum again.
    if (piece.empty()) continue;
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
  }
  return fmt::format("{:08x}", sum);
}

std::string sealed_plan(std::string text) {
  text.erase(text.find_last_not_of(" \n", text.rfind('}') - 1) + 1);
  const auto with = [&](std::string_view digits) {
    return fmt::format("{},\n  \"checksum\": \"{}\"\n}}\n", text, digits);
  };
  return with(plan_checksum(with(""), ""));
}

}  // namespace logos
