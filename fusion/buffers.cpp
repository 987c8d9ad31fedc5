#include "fusion/buffers.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "fusion/partials.h"
#include "ir/formats.h"
#include "ir/indices.h"

namespace logos {
namespace {

class BufferAssigner {
 public:
  BufferAssigner(Plan& plan, const Limits& limits)
      : plan_(plan),
        graph_(plan.graph),
        limits_(limits),
        is_constant_(load_time_nodes(graph_)),
        readers_(readers_of(graph_)) {}

  void run() {
    plan_.buffer_of.assign(graph_.nodes.size(), kNone);
    for (Stage& stage : plan_.stages) {
      for (Task& task : stage.tasks) assign(task);
      ++stage_;
    }
    for (const Result& result : graph_.results) {
      Role& role = plan_.buffers[use(result.node)].role;
      if (role == Role::Temporary) role = Role::Result;
    }
    apply_storage();
    lay_out_gathered();
    share_slots();
  }

 private:
  void assign(Task& task) {
    for (const NodeId id : task.nodes) {
      const Node& node = graph_[id];
      if (node.is<op::Matmul>() && can_pack(task, id)) {
        task.panels[id] = pack(node.operands[1], node.as<op::Matmul>().out_by_in);
      }
      if (node.is<op::Gather>() && gathers_from_panels(node.operands[0])) {
        task.panels[id] = pack(node.operands[0], true);
      }
      if (node.is<op::RankSum>() && node.as<op::RankSum>().ranks > 1) gather(task, id);
      if (overwritten_by(graph_[id]) != kNone)
        plan_.buffers[use(overwritten_by(graph_[id]))].written = true;
    }
    for (const NodeId id : loads_of(graph_, task)) use(id);
    for (const NodeId id : stores_of(graph_, task)) plan_.buffers[use(id)].written = true;

    for (const TensorType& type : partial_types(graph_, task, limits_)) {
      task.partials.push_back(
          add({.role = Role::Temporary, .layout = layout(type), .written = true}));
    }
    if (task.phase == Phase::Part) {
      unmerged_.push_back(task.partials);
    } else if (task.phase == Phase::Merge) {
      task.partials = unmerged_.front();
      unmerged_.pop_front();
      for (const BufferId buffer : task.partials) lives_[buffer].second = stage_;
    }
  }

  /// A cheap op may be computed by several tasks of its stage, which share one exchange.
  void gather(Task& task, NodeId id) {
    const auto [entry, is_new] = gathered_.try_emplace(id);
    if (is_new) entry->second = add({.role = Role::Temporary, .layout = {}});
    task.gathered[id] = entry->second;
  }

  void lay_out_gathered() {
    for (const auto& [id, buffer] : gathered_) {
      Layout& all = plan_.buffers[buffer].layout;
      all = plan_.buffers[plan_.buffer_of[graph_[id].operands[0]]].layout;
      all.rows *= graph_[id].as<op::RankSum>().ranks;
    }
  }

  /// The program has declared how its caller keeps some tensors.
  void apply_storage() {
    std::map<BufferId, Storage> declared;
    for (BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.role == Role::Input) declared[id] = graph_[buffer.node].as<op::Input>().storage;
      if (buffer.role == Role::State) declared[id] = graph_[buffer.node].as<op::State>().storage;
    }
    for (const Result& result : graph_.results) {
      if (result.storage != Storage{}) declared[plan_.buffer_of[result.node]] = result.storage;
    }
    for (const auto& [id, storage] : declared) store_as(plan_.buffers[id], storage);
  }

  void store_as(Buffer& buffer, const Storage& storage) const {
    Layout& layout = buffer.layout;
    layout.counts_from_zero = storage.counts_from_zero;
    if (storage.is_i32) {
      if (buffer.written &&
          (buffer.role != Role::Result ||
           !interval_of(graph_, buffer.node).is_within(INT32_MIN + 1, INT32_MAX))) {
        refuse(buffer.node, "what is written to it may not fit in an i32");
      }
      layout.dtype = DType::I32;
      layout.row_stride =
          round_up(layout.cols, ceil_div(limits_.row_alignment, size_of(layout.dtype)));
    }
    if (storage.row_stride == 0) return;
    if (block_format(layout.dtype) != nullptr)
      refuse(buffer.node, "rows of blocks have a stride of their own");
    if (storage.row_stride * size_of(layout.dtype) % limits_.row_alignment != 0) {
      refuse(buffer.node, fmt::format("this target's rows are a multiple of {} bytes apart",
                                      limits_.row_alignment));
    }
    layout.row_stride = storage.row_stride;
  }

  [[noreturn]] void refuse(NodeId id, std::string_view reason) const {
    const std::string& name = graph_[id].name;
    throw Error({.code = "E0602",
                 .span = graph_[id].span,
                 .headline = fmt::format("{} cannot be stored as declared: {}",
                                         name.empty() ? "this" : name, reason)});
  }

  bool has_blocks(NodeId id) const {
    return is_constant_[id] && block_format(constant_type(graph_, id)) != nullptr;
  }

  /// An embedding that is tied to the output layer shares that layer's panels. A quantized table is
  /// packed too, since it has to be laid out again in any case.
  bool gathers_from_panels(NodeId table) const {
    if (!limits_.packs_weights() || !is_constant_[table] || graph_[table].type.kind == Kind::Int)
      return false;
    return has_blocks(table) || std::ranges::any_of(readers_[table], [&](NodeId id) {
             return graph_[id].is<op::Matmul>() && graph_[id].as<op::Matmul>().out_by_in &&
                    graph_[id].operands[1] == table;
           });
  }

  bool can_pack(const Task& task, NodeId id) const {
    const Node& matmul = graph_[id];
    const auto& attributes = matmul.as<op::Matmul>();
    const bool follows = std::ranges::count(task.followers, id) != 0;
    if (!limits_.packs_weights() || (task.skeleton != Skeleton::Contract && !follows)) return false;
    const bool spans_blocks = attributes.out_by_in && (follows || task.schedule.tile_depth == 0);
    if (has_blocks(matmul.operands[1]) && !spans_blocks) return false;
    // Under a MixHeads, each of the product's heads is cut as the task's whole row is.
    const int64_t heads =
        follows
            ? attributes.heads
            : std::max(attributes.heads, task.heads * (matmul.type.cols() / task.domain.cols()));
    const int64_t run = matmul.type.cols() / heads;
    const bool tiles_start_on_panels =
        (run % limits_.panel_width == 0 || (heads == 1 && experts_of(matmul) == kNone)) &&
        (follows || task.schedule.tile_cols >= run ||
         task.schedule.tile_cols % limits_.panel_width == 0);
    return is_constant_[matmul.operands[1]] && tiles_start_on_panels &&
           graph_[matmul.operands[1]].type.kind == Kind::Real;
  }

  BufferId pack(NodeId weight, bool transposed) {
    const auto [entry, is_new] = packed_.try_emplace({weight, transposed});
    if (is_new) {
      Layout panels = layout(graph_[weight].type, constant_type(graph_, weight));
      if (transposed) std::swap(panels.rows, panels.cols);
      panels.row_stride = panels.panel_width = limits_.panel_width / (has_blocks(weight) ? 2 : 1);
      entry->second =
          add({.role = Role::Constant, .layout = panels, .node = weight, .transposed = transposed});
    }
    return entry->second;
  }

  /// Every version of a tensor lives in its first version's buffer.
  BufferId use(NodeId id) {
    if (plan_.buffer_of[id] == kNone) {
      const NodeId previous = previous_version(graph_, id);
      const BufferId buffer = previous == kNone ? add(first_version(id)) : use(previous);
      plan_.buffer_of[id] = buffer;
    }
    lives_[plan_.buffer_of[id]].second = stage_;
    return plan_.buffer_of[id];
  }

  Buffer first_version(NodeId id) const {
    const Node& node = graph_[id];
    if (is_constant_[id]) return {Role::Constant, layout(node.type, constant_type(graph_, id)), id};
    const Role role = node.is<op::Input>()   ? Role::Input
                      : node.is<op::State>() ? Role::State
                                             : Role::Temporary;
    return {role, layout(node.type, format_of(graph_, id)), id};
  }

  Layout layout(const TensorType& type, DType real_type = DType::F32) const {
    const DType dtype = type.kind == Kind::Int ? DType::I64 : real_type;
    const int64_t unit =
        block_format(dtype) != nullptr ? 1 : ceil_div(limits_.row_alignment, size_of(dtype));
    return {.dtype = dtype,
            .rows = type.rows(),
            .cols = type.cols(),
            .row_stride = round_up(type.cols(), unit)};
  }

  BufferId add(const Buffer& buffer) {
    plan_.buffers.push_back(buffer);
    lives_.emplace_back(stage_, stage_);
    return static_cast<BufferId>(plan_.buffers.size()) - 1;
  }

  /// Buffers are in the order of their first use. Each takes the smallest free slot that can hold
  /// it, or else enlarges the largest.
  void share_slots() {
    std::multimap<int, int> busy_until;
    std::multimap<int64_t, int> free_by_size;
    for (size_t id = 0; id < plan_.buffers.size(); ++id) {
      Buffer& buffer = plan_.buffers[id];
      if (buffer.role != Role::Temporary) continue;
      while (!busy_until.empty() && busy_until.begin()->first < lives_[id].first) {
        const int slot = busy_until.extract(busy_until.begin()).mapped();
        free_by_size.emplace(plan_.slot_bytes[slot], slot);
      }
      if (free_by_size.empty()) {
        free_by_size.emplace(0, plan_.slot_bytes.size());
        plan_.slot_bytes.push_back(0);
      }
      auto best = free_by_size.lower_bound(buffer.layout.bytes());
      if (best == free_by_size.end()) --best;
      buffer.slot = free_by_size.extract(best).mapped();
      plan_.slot_bytes[buffer.slot] =
          std::max(plan_.slot_bytes[buffer.slot], buffer.layout.bytes());
      busy_until.emplace(lives_[id].second, buffer.slot);
    }
  }

  Plan& plan_;
  const Graph& graph_;
  const Limits& limits_;
  std::vector<bool> is_constant_;
  std::vector<std::vector<NodeId>> readers_;
  int stage_ = 0;
  std::vector<std::pair<int, int>> lives_;  ///< By buffer: the first and last stages that use it.
  std::map<std::pair<NodeId, bool>, BufferId> packed_;
  std::map<NodeId, BufferId> gathered_;
  std::deque<std::vector<BufferId>> unmerged_;  ///< Merges come in the order of their parts.
};

}  // namespace

void assign_buffers(Plan& plan, const Limits& limits) { BufferAssigner(plan, limits).run(); }

}  // namespace logos
