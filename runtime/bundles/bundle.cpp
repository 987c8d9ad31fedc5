#include "runtime/bundle.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "runtime/bundles/code.h"
#include "runtime/layout.h"
#include "runtime/transfers.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

/// A bundle's caller passes and receives Ints as they are stored, so none are shifted to count from
/// 1.
Layout as_stored(Layout layout) {
  layout.counts_from_zero = false;
  return layout;
}

/// A tensor's axes in one run, and the matrix that they make in memory.
struct ActualShape {
  ActualShape(const PlanShape& shape, std::span<const int64_t> scalars) {
    for (const PlanValue& length : shape) {
      axes.push_back(length.of(scalars));
      rows *= std::exchange(cols, axes.back());
    }
  }

  /// A buffer's rows are as wide as a run-time width can be, so the unused columns are dropped.
  Tensor applied_to(const Tensor& stored) const { return stored.with_columns(cols).shaped(axes); }

  std::vector<int64_t> axes;
  int64_t rows = 1;
  int64_t cols = 1;
};

std::string spelled(const std::vector<int64_t>& axes) {
  return axes.empty() ? "one number" : fmt::to_string(fmt::join(axes, " by "));
}

/// Any tensor serves as a matrix, and one row as a vector. More axes must be given as they are.
std::vector<int64_t> axes_given(const BundlePlan::Buffer& input, const Tensor& tensor) {
  const size_t rank = input.shape.size();
  if (rank == 2) return {tensor.rows(), tensor.cols()};
  if (rank == 1 && tensor.rows() == 1) return {tensor.cols()};
  if (rank == 0 && tensor.size() == 1) return {};
  if (tensor.shape().size() == rank) return tensor.shape();
  const std::string wanted = rank == 0   ? "be one number"
                             : rank == 1 ? "have 1 axis"
                                         : fmt::format("have {} axes", rank);
  throw Error(fmt::format("{} must {}, but the tensor given is {}", input.name, wanted,
                          spelled(tensor.shape())));
}

/// Whether the row in which an item lies depends on a run-time size.
bool has_moving_rows(const PlanShape& shape) {
  return shape.size() > 2 && std::any_of(shape.begin() + 1, shape.end() - 1,
                                         [](const auto& axis) { return axis.scalar != kNone; });
}

/// What the plans of one bundle share: the device, the constants and the state.
class SharedMemory {
 public:
  explicit SharedMemory(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  std::span<const std::byte> data_of(const BundlePlan& plan, const BundlePlan::Buffer& buffer) {
    const auto& [name, offset] = *buffer.data;
    const fs::path path = (plan.path.parent_path() / name).lexically_normal();
    if (!files_.contains(path)) files_[path] = map_bundle_file(plan, name);
    const MappedFile& file = files_[path];
    if (offset + buffer.bytes > file.size) {
      throw file_error(
          path, fmt::format("has {} bytes, but {} puts the end of '{}' at {}", file.size,
                            plan.path.filename().string(), buffer.name, offset + buffer.bytes));
    }
    return {file.data.get() + offset, static_cast<size_t>(buffer.bytes)};
  }

  Memory constant(const BundlePlan& plan, const BundlePlan::Buffer& buffer) {
    const std::span<const std::byte> data = data_of(plan, buffer);
    Memory& memory = constants_[{data.data(), data.size()}];
    if (!memory.address) {
      memory = device_.allocate(buffer.bytes);
      device_.write(memory, data);
    }
    return memory;
  }

  /// `earlier` counts the states of the same name before it in its plan.
  Memory state(const BundlePlan& plan, const BundlePlan::Buffer& buffer, int earlier) {
    auto& [memory, start] = states_[fmt::format("{} {} {}", earlier, buffer.bytes, buffer.name)];
    if (memory.address) return memory;
    memory = device_.allocate(buffer.bytes);
    if (buffer.data) {
      const std::span<const std::byte> data = data_of(plan, buffer);
      start.assign(data.begin(), data.end());
      device_.write(memory, start);
    }
    return memory;
  }

  /// Once they are on the device, their pages would only double the memory in use.
  void close_files() {
    files_.clear();
    constants_.clear();
  }

  void reset_state() {
    for (const auto& [name, state] : states_) {
      const auto& [memory, start] = state;
      const auto bytes = static_cast<size_t>(memory.bytes);
      device_.write(memory,
                    {start.empty() ? allocate_zeroed(memory.bytes).get() : start.data(), bytes});
    }
  }

 private:
  Device& device_;
  std::map<fs::path, MappedFile> files_;
  std::map<std::pair<const std::byte*, size_t>, Memory> constants_;
  std::map<std::string, std::pair<Memory, std::vector<std::byte>>> states_;  ///< With any start.
};

/// Throws an Error that lists the known names unless each of those given is one.
template <class Given>
void check_names(const Given& given, const std::vector<std::string>& known, std::string_view noun) {
  for (const auto& [name, value] : given) {
    const auto count = std::ranges::count(known, name);
    if (count > 1) throw Error(fmt::format("the bundle has {} {}s named '{}'", count, noun, name));
    if (count == 1) continue;
    throw Error(fmt::format("the bundle has no {} '{}'; it has {}", noun, name,
                            known.empty() ? "none" : fmt::to_string(fmt::join(known, ", "))));
  }
}

class LoadedPlan {
 public:
  LoadedPlan(BundlePlan plan, const BundleDevice& target, SharedMemory& shared)
      : plan_(std::move(plan)),
        device_(shared.device()),
        launcher_(device_.replayer()),
        kernels_(target.load(plan_)) {
    std::vector<Memory> slots;
    for (const int64_t bytes : plan_.slots) slots.push_back(device_.allocate_scratch(bytes));
    std::map<std::string, int> states;
    for (const BundlePlan::Buffer& buffer : plan_.buffers) {
      const auto id = static_cast<BufferId>(memory_.size());
      if (buffer.role == Role::Constant) {
        memory_.push_back(shared.constant(plan_, buffer));
      } else if (buffer.role == Role::State) {
        memory_.push_back(shared.state(plan_, buffer, states[buffer.name]++));
      } else if (buffer.role == Role::Temporary) {
        memory_.push_back({slots[buffer.slot].address, buffer.bytes});
      } else {
        memory_.push_back(device_.allocate(buffer.bytes));
      }
      if (buffer.role != Role::Input) continue;
      input_names_.push_back(buffer.name);
      std::vector<std::byte>& start = starts_[id];
      if (!buffer.data) continue;
      const std::span<const std::byte> data = shared.data_of(plan_, buffer);
      start.assign(data.begin(), data.end());
    }
    for (const BundlePlan::Scalar& scalar : plan_.scalars) scalar_names_.push_back(scalar.name);
  }

  const BundlePlan& plan() const { return plan_; }

  Bundle::Tensors run(const Bundle::Tensors& inputs, const Bundle::Scalars& given) {
    check_names(inputs, input_names_, "input");
    check_names(given, scalar_names_, "scalar");
    std::vector<int64_t> scalars;
    while (scalars.size() < plan_.scalars.size()) {
      scalars.push_back(scalar_value(static_cast<int>(scalars.size()), inputs, given));
    }
    for (const BundlePlan::RowBound& bound : plan_.row_bounds) check(bound, scalars);
    for (const auto& [id, start] : starts_) fill(id, inputs, scalars);

    launcher_(calls(scalars));
    if (plan_.results.empty()) device_.finish();  // Reading a result waits too.

    Bundle::Tensors results;
    for (const BundlePlan::Result& result : plan_.results) {
      const Layout layout = as_stored(plan_.buffers[result.buffer].layout);
      const ActualShape shape(result.shape, scalars);
      results[result.name] =
          shape.applied_to(download(device_, memory_[result.buffer], layout, shape.rows));
    }
    return results;
  }

 private:
  std::optional<int64_t> implied_value(int id, const Bundle::Tensors& inputs) const {
    for (const BundlePlan::Buffer& buffer : plan_.buffers) {
      const auto axis = std::ranges::find(buffer.shape, id, &PlanValue::scalar);
      const auto input = inputs.find(buffer.name);
      if (axis == buffer.shape.end() || input == inputs.end()) continue;
      return axes_given(buffer, input->second)[axis - buffer.shape.begin()] - axis->offset;
    }
    const BundlePlan::Scalar& scalar = plan_.scalars[id];
    return scalar.min == scalar.max ? std::optional(scalar.min) : std::nullopt;
  }

  int64_t scalar_value(int id, const Bundle::Tensors& inputs, const Bundle::Scalars& given) const {
    const auto& [name, least, most] = plan_.scalars[id];
    const std::optional<int64_t> value =
        given.contains(name) ? given.at(name) : implied_value(id, inputs);
    if (!value) throw Error(fmt::format("no value is given for the scalar {}", name));
    if (*value >= least && *value <= most) return *value;
    throw Error(fmt::format("{} must be from {} to {}, but it is {}", name, least, most, *value));
  }

  static void check(const BundlePlan::RowBound& bound, std::span<const int64_t> scalars) {
    const int64_t first = bound.first.of(scalars);
    const int64_t count = bound.count.of(scalars);
    const int64_t rows = bound.rows.of(scalars);
    if (first >= 0 && first <= rows && count >= 0 && count <= rows - first) return;
    throw Error(fmt::format("{} has rows 1 to {}, but this run needs {} after the first {}",
                            bound.tensor, rows, count, first));
  }

  static void check_shape(const BundlePlan::Buffer& buffer, const ActualShape& shape,
                          const Tensor& tensor) {
    const bool wants_ints = buffer.layout.holds_ints();
    const bool has_ints = tensor.dtype() == DType::I64 || tensor.dtype() == DType::I32;
    const std::vector<int64_t> given = axes_given(buffer, tensor);
    if (given == shape.axes && has_ints == wants_ints) return;
    throw Error(fmt::format("{} must be {} of {}, but the tensor given is {} of {}", buffer.name,
                            spelled(shape.axes), wants_ints ? "Int" : "Real", spelled(given),
                            has_ints ? "Int" : "Real"));
  }

  void check_items(BufferId id, const Tensor& items, std::span<const int64_t> scalars) const {
    const BundlePlan::Buffer& buffer = plan_.buffers[id];
    int64_t least = std::numeric_limits<int64_t>::min();
    int64_t most = std::numeric_limits<int64_t>::max();
    if (buffer.layout.dtype == DType::I32) {
      least = std::numeric_limits<int32_t>::min();
      most = std::numeric_limits<int32_t>::max();
    }
    for (const BundlePlan::IndexBound& bound : plan_.index_bounds) {
      if (bound.buffer != id) continue;
      least = buffer.layout.counts_from_zero ? 0 : 1;
      most = std::min(most, std::max<int64_t>(bound.count.of(scalars), 0) - 1 + least);
    }
    for (int64_t item = 0; item < items.size(); ++item) {
      const int64_t value = items.int_at(item);
      if (value >= least && value <= most) continue;
      throw Error(fmt::format("item {} of {} must be from {} to {}, but it is {}", item + 1,
                              buffer.name, least, most, value));
    }
  }

  void fill(BufferId id, const Bundle::Tensors& inputs, std::span<const int64_t> scalars) {
    const BundlePlan::Buffer& buffer = plan_.buffers[id];
    const Layout layout = as_stored(buffer.layout);
    const ActualShape shape(buffer.shape, scalars);
    std::vector<std::byte> bytes;
    if (const auto input = inputs.find(buffer.name); input != inputs.end()) {
      check_shape(buffer, shape, input->second);
      if (layout.holds_ints()) check_items(id, input->second, scalars);
      bytes.resize(shape.rows * layout.row_bytes());
      lay_out(input->second.with_columns(layout.cols).converted(layout.dtype),
              {Role::Input, layout}, bytes);
    } else {
      if (buffer.data && has_moving_rows(buffer.shape)) {
        throw Error(fmt::format(
            "{} must be given: the values that it was built with fit only the sizes of that build",
            buffer.name));
      }
      bytes = starts_.at(id);
      bytes.resize(buffer.bytes);
      if (layout.holds_ints()) {
        check_items(id, shape.applied_to(gather_rows(bytes, layout, shape.rows)), scalars);
      }
    }
    device_.write(memory_[id], bytes);
  }

  int64_t tasks_of(const BundlePlan::Launch& launch, std::span<const int64_t> scalars) const {
    int64_t tasks = 0;
    for (const BundlePlan::Grid& grid : launch.grids) {
      int64_t more = 0;
      if (__builtin_mul_overflow(grid.rows.of(scalars), grid.cols.of(scalars), &more) || more < 0 ||
          __builtin_add_overflow(tasks, more, &tasks)) {
        throw file_error(plan_.path, "has a grid whose tasks cannot be counted");
      }
    }
    return tasks;
  }

  std::vector<Call> calls(std::span<const int64_t> scalars) const {
    std::vector<Call> calls;
    for (const BundlePlan::Launch& launch : plan_.launches) {
      Call call{kernels_[launch.kernel], {}, {}, tasks_of(launch, scalars)};
      for (const BufferId id : launch.buffers) call.buffers.push_back(&memory_[id]);
      for (const PlanValue& each : launch.arguments) call.arguments.push_back(each.of(scalars));
      if (call.tasks > 0) calls.push_back(std::move(call));
    }
    return calls;
  }

  BundlePlan plan_;
  Device& device_;
  Launcher launcher_;
  std::vector<KernelHandle> kernels_;
  std::vector<Memory> memory_;                         ///< By buffer.
  std::map<BufferId, std::vector<std::byte>> starts_;  ///< For each input; empty for zeros.
  std::vector<std::string> input_names_;
  std::vector<std::string> scalar_names_;
};

}  // namespace

struct Bundle::Parts {
  Parts(BundlePlan plan, const BundleOptions& options)
      : target(open_device_for(plan, options)),
        shared(*target.device),
        first(std::move(plan), target, shared) {}

  BundleDevice target;
  SharedMemory shared;
  LoadedPlan first;
  std::optional<LoadedPlan> many_rows;
};

Bundle::Bundle(const fs::path& folder, const BundleOptions& options) {
  const fs::path file = (folder / kPlanFile).lexically_normal();
  try {
    parts_ = std::make_unique<Parts>(parse_bundle_plan(read_file(file), file), options);
    const BundlePlan& first = parts_->first.plan();
    if (const std::string& name = first.many_rows_plan; !name.empty()) {
      parts_->many_rows.emplace(
          parse_bundle_plan(map_bundle_file(first, name).view(), file.parent_path() / name),
          parts_->target, parts_->shared);
    }
    parts_->shared.close_files();
  } catch (const Error& fault) {
    // The device's faults, such as a lack of memory, name no file.
    if (fault.message().starts_with(file.parent_path().string())) throw;
    throw file_error(file, fault.message());
  }
}

Bundle::Bundle(Bundle&&) noexcept = default;
Bundle& Bundle::operator=(Bundle&&) noexcept = default;
Bundle::~Bundle() = default;

Bundle::Tensors Bundle::run(const Tensors& inputs, const Scalars& scalars) {
  return parts_->first.run(inputs, scalars);
}

Bundle::Tensors Bundle::run_many_rows(const Tensors& inputs, const Scalars& scalars) {
  if (!parts_->many_rows) throw Error("only a model's bundle has a plan for many rows");
  return parts_->many_rows->run(inputs, scalars);
}

void Bundle::reset_state() { parts_->shared.reset_state(); }

}  // namespace logos
