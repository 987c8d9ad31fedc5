#include "runtime/executor.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <optional>
#include <stdexcept>
#include <utility>

#include "ir/formats.h"
#include "ir/interruption.h"
#include "runtime/layout.h"
#include "runtime/ranks.h"
#include "runtime/transfers.h"

namespace logos {
namespace {

/// Kernels load and store vectors of this many bytes.
constexpr uintptr_t kBufferAlignment = 16;

Tensor in_shape(const Tensor& rows, const TensorType& type, std::span<const int64_t> scalars) {
  const int64_t cols = type.from_end(1).actual().value(scalars);
  return (cols == rows.cols() ? rows : rows.with_columns(cols)).shaped(type.actual_shape(scalars));
}

bool has_plain_rows(const Layout& layout) {
  return layout.panel_width == 0 && block_format(layout.dtype) == nullptr;
}

/// Whether a dense tensor at this address has the layout's rows.
bool lies_as(const Layout& layout, const std::byte* address, int64_t cols) {
  return cols == layout.cols && cols == layout.row_stride &&
         std::bit_cast<uintptr_t>(address) % kBufferAlignment == 0;
}

/// The slots of the inputs whose values `check_bindings` reads.
std::set<int> checked_slots(const Graph& graph) {
  std::set<int> slots;
  for (const Node& node : graph.nodes) {
    if (index_uses(graph, node).empty()) continue;
    for (NodeId id : node.operands) {
      id = before_reshapes(graph, id);
      if (graph[id].is<op::Input>() && graph[id].type.kind == Kind::Int) {
        slots.insert(graph[id].as<op::Input>().slot);
      }
    }
  }
  return slots;
}

/// Whether every launch that uses one buffer comes before all that use the other.
bool is_done_before(const tile::Module& module, BufferId earlier, BufferId later) {
  bool has_begun = false;
  for (const tile::Launch& launch : module.launches) {
    has_begun = has_begun || std::ranges::count(launch.buffers, later) != 0;
    if (has_begun && std::ranges::count(launch.buffers, earlier) != 0) return false;
  }
  return true;
}

class PlanExecutable : public DeviceExecutable {
 public:
  PlanExecutable(Plan plan, tile::Module module, Loaded loaded, Residence& residence,
                 const Observer& observer)
      : plan_(std::move(plan)),
        module_(std::move(module)),
        device_(residence.device()),
        observer_(observer),
        launcher_(std::move(loaded.launcher)),
        memory_(residence.load(plan_, loaded.in_host)),
        host_(plan_.buffers.size()),
        earlier_(plan_.buffers.size()),
        pinned_(plan_.buffers.size()) {
    std::vector<Memory> slots;
    for (const int64_t bytes : plan_.slot_bytes) slots.push_back(device_.allocate_scratch(bytes));
    for (BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.role == Role::Temporary)
        memory_[id] = {slots[buffer.slot].address, buffer.layout.bytes()};
      if (buffer.role != Role::Input && buffer.role != Role::Result) continue;
      per_run_.push_back(id);
      if (!works_in_place(buffer)) memory_[id] = device_.allocate_scratch(buffer.layout.bytes());
    }
    for (const tile::Launch& launch : module_.launches) {
      Call& call = calls_.emplace_back();
      call.kernel = loaded.kernels[launch.kernel];
      for (const BufferId id : launch.buffers) call.buffers.push_back(&memory_[id]);
      call.arguments.resize(launch.arguments.size());
    }
    add_exchanges();
    own_ = memory_;
  }

  std::vector<Tensor> run(Bindings bindings) override {
    Interruptible::poll();
    check_bindings(plan_.source, bindings);
    for (const BufferId id : per_run_) bind(id, bindings);
    launch(bindings.scalars);
    // Reading a result waits for the run, and a second wait would cost another trip to the device.
    if (plan_.graph.results.empty()) device_.finish();

    std::vector<Tensor> results;
    for (const Result& result : plan_.graph.results)
      results.push_back(in_shape(value_of(result.node, bindings.scalars),
                                 plan_.graph[result.node].type, bindings.scalars));
    for (const BufferId id : per_run_) {
      if (plan_.buffers[id].role == Role::Input) host_[id] = {};
    }
    return results;
  }

  void start(Bindings bindings, bool is_fed) override {
    check_bindings(plan_.source, bindings);
    if (!is_fed) begin_chain();
    for (const BufferId id : per_run_) {
      const auto feed = feeds_.find(id);
      if (!is_fed || feed == feeds_.end()) {
        bind(id, bindings);
      } else if (memory_[id].address != memory_[feed->second].address) {
        queue().copy(memory_[id].address.get(), bytes_in(memory_[feed->second]));
      }
    }
    launch(bindings.scalars);

    const Memory& result = memory_[plan_.buffer_of[plan_.graph.results.front().node]];
    if (landings_.empty()) landings_.push_back(device_.allocate_in_host(result.bytes));
    queue().copy(landings_.back().address.get(), bytes_in(result));
    started_.push_back({landings_.back(), queue().mark(), std::move(bindings.scalars)});
    landings_.pop_back();
  }

  Tensor collect() override {
    const Started run = std::move(started_.at(0));
    started_.pop_front();
    landings_.push_back(run.landing);
    run.wait();
    const NodeId id = plan_.graph.results.front().node;
    const TensorType& type = plan_.graph[id].type;
    return in_shape(gather_rows(bytes_in(run.landing), plan_.buffers[plan_.buffer_of[id]].layout,
                                type.actual_rows().value(run.scalars)),
                    type, run.scalars);
  }

  void run_in_place(Bindings bindings, const std::set<int>& on_device,
                    const ResultMaker& make_result) override {
    const std::set<int> staying = bring_to_host_if_needed(bindings, on_device);
    check_bindings(plan_.source, bindings);
    for (const BufferId id : per_run_) {
      if (plan_.buffers[id].role == Role::Input && staying.contains(slot_of_input(id))) {
        bind_in_place(id, bindings.inputs[slot_of_input(id)]);
      } else {
        bind(id, bindings);
      }
    }
    std::vector<std::function<void()>> copies;
    for (size_t index = 0; index < plan_.graph.results.size(); ++index) {
      copies.push_back(place_result(index, bindings.scalars, make_result));
    }
    launch(bindings.scalars);
    for (const std::function<void()>& copy : copies) copy();
  }

 private:
  /// A queued run, and the host's memory to which its first result is on its way.
  struct Started {
    Memory landing;
    std::function<void()> wait;
    std::vector<int64_t> scalars;
  };

  static std::span<const std::byte> bytes_in(const Memory& memory) {
    return {memory.address.get(), static_cast<size_t>(memory.bytes)};
  }

  WorkQueue& queue() const {
    WorkQueue* queue = device_.queue();
    if (queue == nullptr) throw std::logic_error("this device has no queue");
    return *queue;
  }

  int slot_of_input(BufferId id) const {
    return plan_.graph[plan_.buffers[id].node].as<op::Input>().slot;
  }

  void launch(std::span<const int64_t> scalars) {
    set_arguments(scalars);
    if (observer_) {
      run_observed(scalars);
    } else if (can_stop_midway()) {
      run_in_stretches();
    } else {
      launcher_(calls_);
    }
  }

  void begin_chain() {
    for (const Started& run : started_) landings_.push_back(run.landing);
    started_.clear();
    if (!feeds_.empty()) return;
    for (const BufferId input : per_run_) {
      const Buffer& buffer = plan_.buffers[input];
      const auto result =
          std::ranges::find(plan_.graph.results, plan_.graph[buffer.node].name, &Result::name);
      if (buffer.role != Role::Input || result == plan_.graph.results.end()) continue;
      const BufferId source = feeds_[input] = plan_.buffer_of[result->node];
      if (buffer.layout != plan_.buffers[source].layout) {
        throw std::logic_error("a result does not lie as the input that it feeds");
      }
      // A run can then leave the result just where the next one reads it.
      if (plan_.buffers[source].role == Role::Result && is_done_before(module_, input, source)) {
        own_[input] = own_[source];
      }
    }
  }

  /// Gives the slots that stay on the device. The others are now as any input from the host.
  std::set<int> bring_to_host_if_needed(Bindings& bindings, const std::set<int>& on_device) {
    if (!checked_slots_) checked_slots_ = checked_slots(plan_.source);
    std::set<int> staying = on_device;
    for (const int slot : *checked_slots_) staying.erase(slot);
    for (const BufferId id : per_run_) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.role != Role::Input) continue;
      const bool is_as_stored = has_plain_rows(buffer.layout) &&
                                buffer.layout.dtype == bindings.inputs[slot_of_input(id)].dtype();
      if (!is_as_stored) staying.erase(slot_of_input(id));
    }
    if (staying == on_device) return staying;
    for (const Node& node : plan_.source.nodes) {
      const auto* input = std::get_if<op::Input>(&node.op);
      if (input == nullptr || !on_device.contains(input->slot) || staying.contains(input->slot))
        continue;
      Tensor& given = bindings.inputs[input->slot];
      Tensor copy(given.dtype(), given.rows(), given.cols());
      device_.read(borrow(given), {copy.mutable_bytes(), static_cast<size_t>(copy.byte_size())});
      const bool shifts = input->storage.counts_from_zero && copy.dtype() == DType::I64;
      given = (shifts ? copy.plus(1) : copy).shaped(given.shape());
    }
    return staying;
  }

  void bind_in_place(BufferId id, const Tensor& given) {
    const Buffer& buffer = plan_.buffers[id];
    const Memory memory = borrow(given);
    if (!buffer.written && lies_as(buffer.layout, given.bytes(), given.cols())) {
      memory_[id] = memory;
      return;
    }
    memory_[id] = own_[id];
    const int64_t row_bytes = bytes_of(given.dtype(), given.cols());
    queue().copy_rows({memory_[id].address.get(), buffer.layout.row_bytes()},
                      {memory.address.get(), row_bytes}, given.rows(), row_bytes);
  }

  /// Has the kernels write a result in the caller's memory if they can. Gives what is left to do
  /// after them.
  std::function<void()> place_result(size_t index, std::span<const int64_t> scalars,
                                     const ResultMaker& make_result) {
    const Result& result = plan_.graph.results[index];
    const TensorType& type = plan_.graph[result.node].type;
    const BufferId id = plan_.buffer_of[result.node];
    const Buffer& buffer = plan_.buffers[id];
    const Layout& layout = buffer.layout;
    DType dtype = block_format(layout.dtype) == nullptr ? layout.dtype : DType::F32;
    if (layout.holds_ints()) dtype = result.storage.is_i32 ? DType::I32 : DType::I64;
    const int64_t rows = type.actual_rows().value(scalars);
    const int64_t cols = type.from_end(1).actual().value(scalars);
    const int64_t row_bytes = bytes_of(dtype, cols);
    const Memory made{
        {std::shared_ptr<void>(), make_result(index, dtype, type.actual_shape(scalars))},
        rows * row_bytes};

    if (!has_plain_rows(layout) || layout.dtype != dtype ||
        layout.counts_from_zero != result.storage.counts_from_zero) {
      return [=, this] {
        Tensor value = in_shape(copy_of(result.node, scalars), type, scalars);
        if (result.storage.counts_from_zero) value = value.plus(-1);
        device_.write(made, bytes_in(borrow(value.converted(dtype))));
      };
    }
    const bool is_free = buffer.role == Role::Result && memory_[id].address == own_[id].address;
    if (is_free && lies_as(layout, made.address.get(), cols) &&
        rows == plan_.graph[buffer.node].type.actual_rows().value(scalars)) {
      memory_[id] = made;
      return [] {};
    }
    return [=, this, stride = layout.row_bytes()] {
      queue().copy_rows({made.address.get(), row_bytes}, {memory_[id].address.get(), stride}, rows,
                        row_bytes);
    };
  }

  bool works_in_place(const Buffer& buffer) const {
    return device_.shares_host_memory() && is_dense(buffer.layout);
  }

  /// A sum that several tasks compute is exchanged once, before the first of them.
  void add_exchanges() {
    std::set<NodeId> seen;
    for (size_t stage = 0; stage < calls_.size(); ++stage) {
      for (const Task& task : plan_.stages[stage].tasks) {
        for (const auto& [sum, all] : task.gathered) {
          if (!seen.insert(sum).second) continue;
          const NodeId part = plan_.graph[sum].operands[0];
          calls_[stage].exchanges.push_back({&memory_[plan_.buffer_of[part]], &memory_[all]});
          exchanged_.push_back(part);
        }
      }
    }
    if (!exchanged_.empty() && !device_.reaches_other_ranks()) {
      launcher_ = exchanging_on_host(device_, std::move(launcher_));
    }
  }

  void bind(BufferId id, Bindings& bindings) {
    const Buffer& buffer = plan_.buffers[id];
    const Layout& layout = buffer.layout;
    Tensor& tensor = host_[id];
    memory_[id] = own_[id];
    if (buffer.role == Role::Input) {
      tensor = std::move(bindings.inputs[slot_of_input(id)]);
      tensor = tensor.converted(layout.dtype);
      // Rows lie as far apart as the most that a run-time width can be.
      if (tensor.cols() != layout.cols) tensor = tensor.with_columns(layout.cols);
      if (!works_in_place(buffer))
        return upload(device_, std::exchange(tensor, {}), buffer, memory_[id]);
      if (buffer.written) tensor.mutable_bytes();
    } else if (!works_in_place(buffer)) {
      return;
    } else {
      make_room(id, plan_.graph[buffer.node].type.actual_rows().value(bindings.scalars));
    }
    memory_[id] = borrow(tensor);
  }

  /// An earlier result is reused only once the caller has let go of it. In `y = run(x)` that is
  /// never the latest, so the one before is kept too: fresh pages cost more than most kernels.
  void make_room(BufferId id, int64_t rows) {
    const auto is_usable = [rows](const Tensor& tensor) {
      return tensor.is_sole_owner() && tensor.rows() >= rows && tensor.rows() <= 2 * rows;
    };
    if (is_usable(host_[id])) return;
    std::swap(host_[id], earlier_[id]);
    const Layout& layout = plan_.buffers[id].layout;
    if (!is_usable(host_[id])) host_[id] = Tensor(layout.dtype, rows, layout.cols);
  }

  void set_arguments(std::span<const int64_t> scalars) {
    auto exchanged = exchanged_.begin();
    for (size_t index = 0; index < calls_.size(); ++index) {
      const tile::Launch& launch = module_.launches[index];
      Call& call = calls_[index];
      for (Exchange& exchange : call.exchanges) {
        const NodeId part = *exchanged++;
        exchange.bytes = plan_.graph[part].type.actual_rows().value(scalars) *
                         plan_.buffers[plan_.buffer_of[part]].layout.row_bytes();
      }
      for (size_t which = 0; which < call.arguments.size(); ++which) {
        call.arguments[which] = launch.arguments[which].value(scalars);
      }
      call.tasks = 0;
      for (const tile::Part& part : module_.kernels[launch.kernel].parts) {
        call.tasks += call.arguments[part.grid_rows] * call.arguments[part.grid_cols];
      }
    }
  }

  /// State must not be left half updated, and a GPU replays a whole step at once.
  bool can_stop_midway() const {
    return Interruptible::is_active() && plan_.graph.updates.empty() &&
           device_.shares_host_memory();
  }

  void run_in_stretches() {
    constexpr size_t kLaunches = 8;
    for (size_t first = 0; first < calls_.size(); first += kLaunches) {
      if (first > 0) Interruptible::poll();
      launcher_(std::span(calls_).subspan(first, std::min(kLaunches, calls_.size() - first)));
    }
  }

  void run_observed(std::span<const int64_t> scalars) {
    for (int stage = 0; stage < std::ssize(calls_); ++stage) {
      const double seconds = device_.time([&] { launcher_({&calls_[stage], 1}); });
      observer_({plan_, module_, stage, seconds, [&](NodeId id) {
                   return in_shape(copy_of(id, scalars), plan_.graph[id].type, scalars);
                 }});
    }
  }

  Tensor copy_of(NodeId id, std::span<const int64_t> scalars) const {
    const BufferId buffer = plan_.buffer_of[id];
    return download(device_, memory_.at(buffer), plan_.buffers[buffer].layout,
                    plan_.graph[id].type.actual_rows().value(scalars));
  }

  /// A wide row, such as a step's logits, comes to the same pinned memory each time that the caller
  /// has let go of the one before.
  Tensor fetch(NodeId id, std::span<const int64_t> scalars) {
    const BufferId buffer = plan_.buffer_of[id];
    const Layout& layout = plan_.buffers[buffer].layout;
    if (layout.rows != 1 || !is_dense(layout) || layout.bytes() < kLeastPinnedResult) {
      return copy_of(id, scalars);
    }
    Tensor& row = pinned_[buffer];
    if (row.empty()) {
      row = Tensor::adopted(layout.dtype, 1, layout.cols,
                            device_.allocate_in_host(layout.bytes()).address);
    }
    if (!row.is_sole_owner()) return copy_of(id, scalars);
    device_.read(memory_[buffer], {row.mutable_bytes(), static_cast<size_t>(row.byte_size())});
    return row;
  }

  Tensor value_of(NodeId id, std::span<const int64_t> scalars) {
    const Tensor& tensor = host_[plan_.buffer_of[id]];
    if (tensor.empty()) return fetch(id, scalars);
    return tensor.reshaped(plan_.graph[id].type.actual_rows().value(scalars), tensor.cols());
  }

  Plan plan_;
  tile::Module module_;
  Device& device_;
  const Observer& observer_;
  Launcher launcher_;
  std::vector<Memory> memory_;     ///< By buffer. The calls point into it.
  std::vector<Memory> own_;        ///< By buffer: its memory, unless a run lends it the caller's.
  std::vector<Tensor> host_;       ///< By buffer: the tensors that kernels work on in place.
  std::vector<Tensor> earlier_;    ///< By buffer: the result before the latest.
  std::vector<Tensor> pinned_;     ///< By buffer.
  std::vector<BufferId> per_run_;  ///< The inputs and results.
  std::vector<Call> calls_;
  std::vector<NodeId> exchanged_;  ///< What each of the calls' exchanges sends, in order.

  std::map<BufferId, BufferId> feeds_;  ///< For an input, the result of its name.
  std::deque<Started> started_;
  std::vector<Memory> landings_;  ///< Those that no started run has.
  std::optional<std::set<int>> checked_slots_;
};

}  // namespace

DeviceEngine* with_queue(Engine& engine) {
  auto* found = dynamic_cast<DeviceEngine*>(&engine);
  return found != nullptr && found->device().queue() != nullptr ? found : nullptr;
}

std::unique_ptr<DeviceExecutable> make_executable(Plan plan, tile::Module module, Loaded loaded,
                                                  Residence& residence, const Observer& observer) {
  return std::make_unique<PlanExecutable>(std::move(plan), std::move(module), std::move(loaded),
                                          residence, observer);
}

}  // namespace logos
