#include "runtime/executor.h"

#include <fmt/format.h>

#include <chrono>
#include <utility>

#include "ir/interruption.h"
#include "runtime/layout.h"
#include "runtime/ranks.h"

namespace logos {
namespace {

/// Reading a mapped weight brings megabytes of its file into memory, so a small one is copied.
constexpr int64_t kBytesWorthSharing = 8 << 20;

/// A tensor's own storage, as device memory that keeps the tensor alive.
Memory share(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {{owner, const_cast<std::byte*>(owner->bytes())}, owner->byte_size()};
}

/// A tensor's storage for as long as the caller holds the tensor.
Memory borrow(const Tensor& tensor) {
  return {{std::shared_ptr<void>(), const_cast<std::byte*>(tensor.bytes())}, tensor.byte_size()};
}

void upload(Device& device, const Tensor& tensor, const Buffer& buffer, const Memory& memory) {
  if (is_dense(buffer.layout))
    return device.write(memory, {tensor.bytes(), static_cast<size_t>(tensor.byte_size())});
  if (device.shares_host_memory())
    return lay_out(tensor, buffer, {memory.address.get(), static_cast<size_t>(memory.bytes)});
  std::vector<std::byte> bytes(buffer.layout.bytes());
  lay_out(tensor, buffer, bytes);
  device.write(memory, bytes);
}

Tensor download(Device& device, const Memory& memory, const Layout& layout, int64_t rows) {
  if (is_dense(layout)) {
    Tensor tensor(layout.dtype, rows, layout.cols);
    device.read(memory, {tensor.mutable_bytes(), static_cast<size_t>(tensor.byte_size())});
    return tensor;
  }
  std::vector<std::byte> bytes(rows * layout.row_bytes());
  device.read(memory, bytes);
  return gather_rows(bytes, layout, rows);
}

Tensor in_shape(const Tensor& rows, const TensorType& type, std::span<const int64_t> scalars) {
  const int64_t cols = type.from_end(1).actual().value(scalars);
  return (cols == rows.cols() ? rows : rows.with_columns(cols)).shaped(type.actual_shape(scalars));
}

/// Once a weight has been packed or copied, its file's pages would only double the memory in use.
void release_sources(const Graph& graph, NodeId id) {
  while (!graph[id].is_leaf()) id = graph[id].operands[0];
  if (graph[id].is<op::Constant>()) graph[id].as<op::Constant>().release_pages();
}

Memory load_constant(Device& device, const Plan& plan, const Buffer& buffer) {
  Tensor value = constant_value(plan, buffer);
  Memory memory;
  if (device.shares_host_memory() && is_dense(buffer.layout) &&
      value.byte_size() >= kBytesWorthSharing) {
    memory = share(std::move(value));
  } else {
    memory = device.allocate(buffer.layout.bytes());
    upload(device, value, buffer, memory);
  }
  release_sources(plan.graph, buffer.node);
  return memory;
}

/// Equal texts mean equal values, given the numbers of the operands' texts.
std::string expression_of(const Node& node, const std::vector<int>& numbers) {
  std::string text = fmt::format("{} {} {} ", describe(node), node.type.rows(), node.type.cols());
  for (const NodeId operand : node.operands) text += fmt::format("{} ", numbers[operand]);
  const auto* constant = std::get_if<op::Constant>(&node.op);
  if (constant != nullptr && constant->weight_name.empty()) {
    text.append(reinterpret_cast<const char*>(constant->data.bytes()), constant->data.byte_size());
  }
  return text;
}

class PlanExecutable : public Executable {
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
  }

  std::vector<Tensor> run(Bindings bindings) override {
    Interruptible::poll();
    check_bindings(plan_.source, bindings);
    for (const BufferId id : per_run_) bind(id, bindings);
    set_arguments(bindings.scalars);
    if (observer_) {
      run_observed(bindings.scalars);
    } else if (can_stop_midway()) {
      run_in_stretches();
    } else {
      launcher_(calls_);
    }

    std::vector<Tensor> results;
    for (const Result& result : plan_.graph.results)
      results.push_back(in_shape(value_of(result.node, bindings.scalars),
                                 plan_.graph[result.node].type, bindings.scalars));
    for (const BufferId id : per_run_) {
      if (plan_.buffers[id].role == Role::Input) host_[id] = {};
    }
    return results;
  }

 private:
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
    if (buffer.role == Role::Input) {
      tensor = std::move(bindings.inputs[plan_.graph[buffer.node].as<op::Input>().slot]);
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

  /// State must not be left half updated, and a card replays a whole step at once.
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
    using Clock = std::chrono::steady_clock;
    for (int stage = 0; stage < std::ssize(calls_); ++stage) {
      const Clock::time_point start = Clock::now();
      launcher_({&calls_[stage], 1});
      const std::chrono::duration<double> taken = Clock::now() - start;
      observer_({plan_, module_, stage, taken.count(), [&](NodeId id) {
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
  std::vector<Tensor> host_;       ///< By buffer: the tensors that kernels work on in place.
  std::vector<Tensor> earlier_;    ///< By buffer: the result before the latest.
  std::vector<Tensor> pinned_;     ///< By buffer.
  std::vector<BufferId> per_run_;  ///< The inputs and results.
  std::vector<Call> calls_;
  std::vector<NodeId> exchanged_;  ///< What each of the calls' exchanges sends, in order.
};

}  // namespace

std::vector<Memory> Residence::load(const Plan& plan, const std::set<BufferId>& in_host) {
  const Graph& graph = plan.graph;
  const std::vector<bool> is_constant = load_time_nodes(graph);
  std::vector<int> numbers(graph.nodes.size(), kNone);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_constant[id]) continue;
    numbers[id] = expressions_.try_emplace(expression_of(graph[id], numbers), expressions_.size())
                      .first->second;
  }

  const auto constant_of = [&](const Buffer& buffer) -> Memory& {
    return constants_[fmt::format("{} {} {}", numbers[buffer.node], buffer.transposed,
                                  buffer.layout.panel_width)];
  };
  std::map<Memory*, int64_t> missing;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.role != Role::Constant || constant_of(buffer).address) continue;
    missing[&constant_of(buffer)] = buffer.layout.bytes();
  }
  int64_t total = 0;
  for (const auto& [constant, bytes] : missing) total += bytes;
  int64_t done = 0;

  std::vector<Memory> memory(plan.buffers.size());
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    const Layout& layout = buffer.layout;
    if (buffer.role == Role::Constant) {
      Memory& known = constant_of(buffer);
      if (!known.address) {
        Interruptible::poll();
        if (on_loading) on_loading(done, total);
        known = load_constant(device_, plan, buffer);
        done += layout.bytes();
      }
      memory[id] = known;
    } else if (buffer.role == Role::State) {
      Memory& known =
          states_[fmt::format("{} {} {}", describe(graph[buffer.node]), layout.rows, layout.cols)];
      if (!known.address) {
        known = in_host.contains(static_cast<BufferId>(id))
                    ? device_.allocate_in_host(layout.bytes())
                    : device_.allocate(layout.bytes());
      }
      memory[id] = known;
    }
  }
  if (on_loading) on_loading(total, total);
  return memory;
}

void Residence::reset_state() {
  for (const auto& [name, memory] : states_) {
    device_.write(memory, {allocate_zeroed(memory.bytes).get(), static_cast<size_t>(memory.bytes)});
  }
}

std::unique_ptr<Executable> make_executable(Plan plan, tile::Module module, Loaded loaded,
                                            Residence& residence, const Observer& observer) {
  return std::make_unique<PlanExecutable>(std::move(plan), std::move(module), std::move(loaded),
                                          residence, observer);
}

}  // namespace logos
