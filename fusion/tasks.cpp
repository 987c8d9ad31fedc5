#include "fusion/tasks.h"

#include <fmt/format.h>

#include <algorithm>

#include "fusion/slow_on_cpu.h"
#include "ir/formats.h"
#include "ir/masks.h"

namespace logos {
namespace {

/// How much more a multiply-add costs when its weight is not in a cache.
constexpr int64_t kStreamingCost = 16;

bool is_contraction(const Node& anchor) { return anchor.is<op::Matmul, op::MixHeads>(); }

Skeleton skeleton_for(const Node& anchor, Addressing addressing) {
  if (is_contraction(anchor)) return Skeleton::Contract;
  if (anchor.is<op::Attention>()) return Skeleton::Attend;
  if (is_its_body(anchor))
    return tiles_of(anchor, addressing).way == Nest::Way::Product ? Skeleton::Contract
                                                                  : Skeleton::Row;
  return anchor.is_recurrent() || anchor.is<op::Scan>() ? Skeleton::Scan : Skeleton::Select;
}

class TaskChecker {
 public:
  TaskChecker(const Graph& graph, const std::set<NodeId>& stored, const Limits& limits)
      : graph_(graph), stored_(stored), limits_(limits) {}

  Task finish(const Draft& draft, Addressing addressing) const {
    Task task;
    task.nodes.assign(draft.nodes.begin(), draft.nodes.end());
    task.stores = draft.stores;
    task.domain = draft.domain;
    task.heads = draft.reach.heads;
    task.whole_head = draft.reach.whole_head;
    task.row_by_row = draft.reach.row_by_row;
    task.depth_unit = draft.reach.depth_unit;
    task.followers = draft.reach.followers;
    task.column_unit = column_unit(task);
    task.addressing = addressing;
    choose_row_axis(task, draft.reach);
    if (!draft.reach.anchors.empty()) {
      task.anchor = draft.reach.anchors[0];
      task.skeleton = skeleton_for(graph_[task.anchor], task.addressing);
      check_anchors(task, draft.reach.anchors);
      if (is_contraction(graph_[task.anchor])) check_parallelism(task);
      if (limits_.is_cpu) check_speed_on_cpu(graph_, task, stored_, limits_);
      if (graph_[task.anchor].is<op::RowLoop>()) check_state_tile(task);
    }
    const bool takes_blocks = task.anchor != kNone && graph_[task.anchor].is<op::Scan>();
    if (takes_blocks &&
        (task.heads > 1 || task.whole_head || task.row_by_row || task.column_unit > 1)) {
      throw Refusal{fmt::format("{} has tiles of its own", mention(graph_[task.anchor]))};
    }
    order_scatter(task);
    check_rings(task);
    return task;
  }

 private:
  void choose_row_axis(Task& task, const Reach& reach) const {
    if (!reach.keeps_to_one_axis && reach.granules.empty()) return;
    task.row_axis = reach.row_axis;
    for (const NodeId id : task.nodes) {
      const Node& node = graph_[id];
      if (task.row_axis != 0 || !is_its_body(node) || !same_shape(node.type, task.domain)) continue;
      task.row_axis = tiles_of(node, task.addressing).turning_axis;
    }
    // A join, and a write of rows, store neighbouring rows.
    const bool stores_rows = std::ranges::any_of(task.stores, [&](const Store& store) {
      return store.unit != 0 || graph_[store.destination].is<op::SetRows, op::Argmax>();
    });
    if (task.row_axis == 0 || (stores_rows && reach.row_axis == 0))
      task.row_axis = task.domain.row_axis();
    if (stores_rows && task.row_axis != task.domain.row_axis())
      throw Refusal{"its tiles' rows are not neighbours"};
    if (const auto granule = reach.granules.find(task.row_axis); granule != reach.granules.end())
      task.row_run = granule->second;
    // Rows that are not neighbours make no rectangle.
    if (task.addressing == Addressing::Rectangles && task.row_axis > task.domain.row_axis())
      task.row_run = 1;
    // An operand that repeats may ask for an axis outside a run-time size, which has no fixed
    // stride.
    for (int place = 2; place < task.row_axis && task.row_run != 1; ++place) {
      if (!task.domain.from_end(place).is_fixed())
        throw Refusal{"its tiles' rows are not a fixed distance apart"};
    }
  }

  void check_state_tile(const Task& task) const {
    const Node& loop = graph_[task.anchor];
    const int64_t cols = task.whole_head ? task.domain.cols() / task.heads : task.column_unit;
    if (cols == 1 || cols * graph_[overwritten_by(loop)].type.cols() <= limits_.tile_elements)
      return;
    throw Refusal{
        fmt::format("{} cannot hold the state of {} columns at once", mention(loop), cols)};
  }

  /// Two rows may name one place, and the later must win. So one task takes them all in turn.
  void order_scatter(Task& task) const {
    const auto scatters = [](const Store& store) { return store.row_numbers != kNone; };
    if (task.domain.is_one_row() || std::ranges::none_of(task.stores, scatters)) return;
    if (task.skeleton == Skeleton::Row) task.skeleton = Skeleton::Scan;
    if (task.skeleton == Skeleton::Scan &&
        (task.anchor == kNone || !graph_[task.anchor].is<op::Scan>()))
      return;
    throw Refusal{
        fmt::format("{} would have to go one row at a time", mention(graph_[task.anchor]))};
  }

  /// A tile that reaches the end of a ring buffer is cut in two there, so its rows must be
  /// independent.
  void check_rings(const Task& task) const {
    if (task.domain.is_one_row()) return;
    const Node* first = nullptr;
    for (const Store& store : task.stores) {
      const Node& write = graph_[store.destination];
      if (!writes_to_ring(write)) continue;
      if (first == nullptr) first = &write;
      if ((task.skeleton != Skeleton::Row && task.skeleton != Skeleton::Contract) ||
          write.type.rows() != first->type.rows() ||
          store.first_row != first->as<op::SetRows>().first_row) {
        throw Refusal{fmt::format("its tiles cannot be cut where {} wraps around", mention(write))};
      }
    }
  }

  /// A block's scale depends on all of the block, so no tile may cut one.
  int64_t column_unit(const Task& task) const {
    for (const Store& store : task.stores) {
      const Node& destination = graph_[store.destination];
      const DType format = format_of(graph_, store.destination);
      if (block_format(format) == nullptr) continue;
      if (format != DType::Q8_0) {
        throw Refusal{
            fmt::format("only weights can be rounded to {}: kernels write f16, bf16 and q8_0",
                        name_of(format))};
      }
      const TensorType& tiled = task.followers.empty() ? task.domain : graph_[store.value].type;
      const int64_t run = tiled.cols() / task.heads;
      if (run % kRun == 0) return kRun;
      throw Refusal{fmt::format("{} needs blocks of {} columns, and a task has {}",
                                mention(destination), kRun, run)};
    }
    return 1;
  }

  /// Several matrix multiplications can share a tile, each with its own accumulator. So can
  /// convolutions.
  void check_anchors(const Task& task, const std::vector<NodeId>& anchors) const {
    const Node& first = graph_[task.anchor];
    for (const NodeId id : anchors) {
      const Node& other = graph_[id];
      const bool are_alike =
          (other.is<op::CausalConv>() && first.is<op::CausalConv>()) ||
          (is_contraction(other) && is_contraction(first)) ||
          (is_its_body(other) && is_its_body(first) &&
           tiles_of(other, task.addressing).way == tiles_of(first, task.addressing).way);
      if (id == task.anchor || (are_alike && same_shape(other.type, first.type) &&
                                sorted_pairs_of(other) == sorted_pairs_of(first))) {
        continue;
      }
      throw Refusal{
          fmt::format("{} and {} cannot share a task's tiles", mention(first), mention(other))};
    }
    const auto is_argmax = [&](NodeId id) { return graph_[id].is<op::Argmax>(); };
    if (std::ranges::count_if(task.nodes, is_argmax) > 1)
      throw Refusal{"a task finds only one maximum"};
    if (!task.row_by_row || task.domain.is_one_row()) return;
    for (const NodeId id : task.nodes) {
      const Node& node = graph_[id];
      const bool shares_work_between_rows =
          node.is<op::Attention>()
              ? !goes_row_by_row(graph_, node) && node.type.from_end(2).size > 1
              : node.is<op::Matmul>() && experts_of(node) == kNone &&
                    task.skeleton != Skeleton::Scan;
      if (shares_work_between_rows) {
        throw Refusal{fmt::format("{} would have to go one row at a time", mention(node))};
      }
    }
  }

  /// The first matrix multiplication of a Contract task, which may be beneath a MixHeads.
  const Node& first_product(const Task& task) const {
    if (graph_[task.anchor].is<op::Matmul>()) return graph_[task.anchor];
    return graph_[*std::ranges::find_if(task.nodes,
                                        [&](NodeId id) { return graph_[id].is<op::Matmul>(); })];
  }

  void check_parallelism(const Task& task) const {
    if (!task.whole_head) return;
    const int64_t rows =
        task.row_by_row ? 1 : std::min(task.domain.rows(), limits_.block_product.rows);
    // Matrix units would take no narrower a tile anyway.
    if (limits_.widest_block_product != 0 && rows > kMostStreamedRows &&
        task.domain.cols() / task.heads <= 2 * limits_.block_product.cols) {
      return;
    }
    const bool is_fixed = task.domain.has_fixed_rows();
    const int64_t tasks = task.heads * (is_fixed ? ceil_div(task.domain.rows(), rows) : 1);
    const Node& product = first_product(task);
    const int64_t work = rows * product.type.cols() / task.heads * matmul_shape(graph_, product).k;
    // A checkpoint's weights come from main memory on every step, at one worker's share of its
    // speed.
    const bool streams = graph_[product.operands[1]].is<op::Constant, op::Quantize>();
    if (tasks >= limits_.workers ||
        work <= limits_.serial_work / (streams && task.heads == 1 ? kStreamingCost : 1))
      return;
    throw Refusal{fmt::format("it would be slower: {} would have only {} task{} for {} workers",
                              mention(graph_[task.anchor]), tasks, tasks == 1 ? "" : "s",
                              limits_.workers)};
  }

  const Graph& graph_;
  const std::set<NodeId>& stored_;
  const Limits& limits_;
};

}  // namespace

Task make_task(const Graph& graph, const Draft& draft, Addressing addressing,
               const std::set<NodeId>& stored, const Limits& limits) {
  return TaskChecker(graph, stored, limits).finish(draft, addressing);
}

}  // namespace logos
