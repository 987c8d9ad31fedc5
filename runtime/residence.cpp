#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/interruption.h"
#include "runtime/executor.h"
#include "runtime/layout.h"
#include "runtime/transfers.h"

namespace logos {
namespace {

/// Reading a mapped weight brings megabytes of its file into memory, so a small one is copied.
constexpr int64_t kBytesWorthSharing = 8 << 20;

/// A tensor's own storage, as device memory that keeps the tensor alive.
Memory share(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {{owner, const_cast<std::byte*>(owner->bytes())}, owner->byte_size()};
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

/// A start that is mapped from a file is read again if the state is reset.
void load_start(Device& device, const Tensor& start, const Buffer& buffer, const Memory& memory) {
  upload(device, start, buffer, memory);
  start.release_pages();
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
  // Loading a weight may take its size again for a while, so the largest go while there is room.
  std::vector<const Buffer*> missing;
  std::set<Memory*> seen;
  int64_t total = 0;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.role != Role::Constant || constant_of(buffer).address) continue;
    if (!seen.insert(&constant_of(buffer)).second) continue;
    missing.push_back(&buffer);
    total += buffer.layout.bytes();
  }
  std::ranges::stable_sort(missing, std::greater{},
                           [](const Buffer* buffer) { return buffer->layout.bytes(); });
  int64_t done = 0;
  for (const Buffer* buffer : missing) {
    Interruptible::poll();
    if (on_loading) on_loading(done, total);
    constant_of(*buffer) = load_constant(device_, plan, *buffer);
    done += buffer->layout.bytes();
  }

  std::vector<Memory> memory(plan.buffers.size());
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    const Layout& layout = buffer.layout;
    if (buffer.role == Role::Constant) {
      memory[id] = constant_of(buffer);
    } else if (buffer.role == Role::State) {
      State& known =
          states_[fmt::format("{} {} {}", describe(graph[buffer.node]), layout.rows, layout.cols)];
      if (!known.memory.address) {
        known = {in_host.contains(static_cast<BufferId>(id))
                     ? device_.allocate_in_host(layout.bytes())
                     : device_.allocate(layout.bytes()),
                 buffer, graph[buffer.node].as<op::State>().start};
        if (!known.start.empty()) load_start(device_, known.start, buffer, known.memory);
      }
      memory[id] = known.memory;
    }
  }
  if (on_loading) on_loading(total, total);
  return memory;
}

void Residence::reset_state() {
  device_.finish();  // A queued run may still write a state that lies in the host's memory.
  // A state that no plan holds any more is freed. It starts anew if it is loaded again.
  std::erase_if(states_,
                [](const auto& each) { return each.second.memory.address.use_count() == 1; });
  for (const auto& [name, state] : states_) {
    const auto& [memory, buffer, start] = state;
    if (start.empty()) {
      device_.write(memory,
                    {allocate_zeroed(memory.bytes).get(), static_cast<size_t>(memory.bytes)});
    } else {
      load_start(device_, start, buffer, memory);
    }
  }
}

}  // namespace logos
