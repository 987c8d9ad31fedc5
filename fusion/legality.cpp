#include "fusion/legality.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "fusion/reach.h"
#include "fusion/slow_on_cpu.h"
#include "ir/formats.h"
#include "ir/masks.h"
#include "ir/rings.h"

namespace logos {
namespace {

/// Keeps kernels quick to compile, and each check quick to make.
constexpr size_t kMostNodes = 128;

/// Partial results need this many more buffers if the stage is later split.
constexpr int64_t kPartialBuffers = 3;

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

/// Some stores, and all that it takes to compute them.
struct Draft {
  std::vector<Store> stores;
  std::set<NodeId> nodes;
  Reach reach;
  TensorType domain;
};

bool same_shape(const TensorType& a, const TensorType& b) {
  return a.has_rows_of(b) && a.from_end(1) == b.from_end(1);
}

class StageChecker {
 public:
  StageChecker(const Subject& subject, const std::vector<NodeId>& group, const Limits& limits)
      : subject_(subject),
        graph_(subject.graph),
        group_(group),
        limits_(limits),
        reach_(graph_, group, limits) {}

  std::vector<Task> run() && {
    if (group_.size() > kMostNodes)
      throw Refusal{fmt::format("a stage holds at most {} ops", kMostNodes)};
    check_code_size();
    for (const NodeId id : group_) {
      check_state_order(id);
      check_shared_number(id);
    }
    for (const NodeId id : group_) {
      if (is_stored(id)) stored_.insert(id);
    }
    for (const NodeId id : stored_) add_stores(id);
    for (const NodeId id : group_) check_one_task_updates(id);
    std::vector<Task> tasks;
    for (const Draft& draft : drafts_) tasks.push_back(finish(draft));
    check_buffer_count(tasks);
    return tasks;
  }

 private:
  /// Each read in a formula gets its own copy of the code that computes the item, so a chain of
  /// formulas that each read twice would double at every link.
  void check_code_size() const {
    constexpr int64_t kMostCopies = 128;
    std::map<NodeId, int64_t> copies;
    for (const NodeId id : std::views::reverse(group_)) {
      const Node& node = graph_[id];
      const int64_t own = std::max<int64_t>(copies[id], 1);
      if (own > kMostCopies)
        throw Refusal{fmt::format("{} would be written out {} times", mention(node), own)};
      std::vector<int64_t> reads(node.operands.size(), is_its_body(node) ? 0 : 1);
      for (NodeId part = 0; is_its_body(node) && part < node.body->size(); ++part) {
        if (const auto* item = std::get_if<op::Item>(&(*node.body)[part].op))
          ++reads[item->operand];
      }
      for (size_t index = 0; index < reads.size(); ++index) {
        int64_t& most = copies[node.operands[index]];
        most = std::max(most, own * reads[index]);
      }
    }
  }

  /// Such as a learning rate. It would tie all its readers into one stage, until that was full.
  void check_shared_number(NodeId id) const {
    constexpr int kMostReaders = 4;
    if (graph_[id].type.items() != 1 || graph_[id].type.kind != Kind::Real) return;
    std::vector<NodeId> readers = subject_.readers[id];
    std::erase_if(readers, [&](NodeId reader) { return graph_[reader].type.items() == 1; });
    if (std::ssize(readers) > kMostReaders &&
        std::ranges::any_of(readers, [&](NodeId reader) { return reach_.contains(reader); }))
      throw Refusal{fmt::format("{} is one number that many ops read, so it is stored once",
                                mention(graph_[id]))};
  }

  Refusal reads_too_late(NodeId reader, NodeId writer) const {
    return {fmt::format("{} must finish reading before {} overwrites", mention(graph_[reader]),
                        mention(graph_[writer]))};
  }

  bool replaces_table(const Node& node) const {
    return node.is<op::SetRows>() && scattered_rows_of(node) == kNone &&
           !writes_to_ring(graph_, node) && graph_[node.operands[1]].type.shape == node.type.shape;
  }

  /// Whether it replaces a whole table, of which each tile needs only its own old items, as an
  /// optimizer's update does.
  bool updates_in_place(NodeId write) const {
    const Node& node = graph_[write];
    if (!replaces_table(node) || block_format(format_of(graph_, write)) != nullptr) return false;
    std::set<NodeId> later{node.operands[0]};
    for (const NodeId id : group_) {
      const Node& reader = graph_[id];
      if (std::ranges::none_of(reader.operands, [&](NodeId each) { return later.contains(each); }))
        continue;
      const bool is_by_item = reader.is<op::Map, op::Quantize>() || replaces_table(reader);
      if (!is_by_item || reader.type.shape != node.type.shape) return false;
      later.insert(id);
    }
    return true;
  }

  void check_one_task_updates(NodeId write) const {
    const NodeId version = overwritten_by(graph_[write]);
    if (version == kNone) return;
    for (const Draft& draft : drafts_) {
      for (const NodeId reader : subject_.readers[version]) {
        const bool is_apart = !draft.nodes.contains(write) || !draft.reach.followers.empty();
        if (reader != write && is_apart && draft.nodes.contains(reader))
          throw reads_too_late(reader, write);
      }
    }
  }

  /// Tasks run in any order, so none may read what another overwrites.
  void check_state_order(NodeId id) const {
    const NodeId version = overwritten_by(graph_[id]);
    if (version == kNone) return;
    for (const NodeId reader : subject_.readers[version]) {
      if (reader != id && reach_.contains(reader) && !updates_in_place(id))
        throw reads_too_late(reader, id);
    }
    if (graph_[id].is<op::SetRows>() && reach_.contains(version)) {
      throw Refusal{fmt::format("{} must be stored before {} writes into it",
                                mention(graph_[version]), mention(graph_[id]))};
    }
  }

  bool is_stored(NodeId id) const {
    // An op stores its second result as it goes.
    if (graph_[id].is_second_result()) return false;
    bool read_inside = false;
    for (const NodeId reader : subject_.readers[id]) {
      if (!reach_.contains(reader)) return true;
      read_inside |= !graph_[reader].is_second_result();
    }
    return !read_inside || subject_.is_result[id];
  }

  /// SetRows, Quantize and Join compute nothing: they say where and how their operands are stored.
  void add_stores(NodeId destination) {
    const Node& node = graph_[destination];
    Store store{.value = destination, .destination = destination};
    if (node.is<op::SetRows>()) {
      store.value = node.operands[1];
      store.first_row = node.as<op::SetRows>().first_row;
      store.row_numbers = scattered_rows_of(node);
      if (reach_.contains(store.row_numbers)) {
        throw Refusal{fmt::format("{} must be stored before {} can use it",
                                  mention(graph_[store.row_numbers]), mention(node))};
      }
    }
    if (node.is<op::Argmax>() && is_product(node.operands[0])) store.value = node.operands[0];

    std::set<NodeId> sinks{destination};
    const bool is_reshaped = only_reshapes_a_result(destination);
    if (is_reshaped) store.value = node.operands[0];
    if (const Node& view = graph_[store.value];
        (is_reshaped || store.value == destination) && is_stored_in_new_order(view)) {
      sinks.insert(std::exchange(store.value, view.operands[0]));
      store.permutation = permutation_of(graph_, view);
    }
    if (is_reshaped || store.permutation) return add(store, sinks, 1);
    const DType format = format_of(graph_, destination);
    if (graph_[store.value].is<op::Quantize>() && reach_.contains(store.value) &&
        format_of(graph_, store.value) == format) {
      sinks.insert(store.value);
      store.value = graph_[store.value].operands[0];
    }

    const NodeId id = store.value;
    if (!graph_[id].is<op::Join>() || !reach_.contains(id) || block_format(format) != nullptr)
      return add(store, sinks, 1);
    sinks.insert(id);
    const int64_t heads = graph_[id].as<op::Join>().heads;
    store.unit_stride = graph_[id].type.cols() / heads;
    for (const NodeId part : graph_[id].operands) {
      store.value = part;
      store.unit = graph_[part].type.cols() / heads;
      add(store, sinks, heads);
      store.skip += store.unit;
    }
  }

  /// A dense result can take a transpose's items in the order in which they come, whatever its
  /// shape.
  bool only_reshapes_a_result(NodeId id) const {
    const Node& node = graph_[id];
    if (!is_view(node, op::View::Form::Reshape) || permutation_of(graph_, node) ||
        !subject_.is_result[id] || limits_.panel_width == 0 || limits_.row_alignment != 1 ||
        reach_.addressing() != Addressing::Any)
      return false;
    const auto has_gaps = [&](const Result& result) {
      return result.node == id && result.storage.row_stride != 0;
    };
    return reach_.contains(node.operands[0]) && permutation_of(graph_, graph_[node.operands[0]]) &&
           graph_[node.operands[0]].type.from_end(1).is_fixed() &&
           std::ranges::none_of(graph_.results, has_gaps);
  }

  /// What cannot be computed in a transpose's tiles can still be stored where the transpose says.
  bool is_stored_in_new_order(const Node& node) {
    if (reach_.addressing() != Addressing::Any || !permutation_of(graph_, node)) return false;
    const Reach& source = reach_.of(node.operands[0]);
    const bool has_strides =
        node.type.rank() <= 2 ||
        std::ranges::all_of(node.type.leading().subspan(limits_.panel_width != 0 ? 1 : 0),
                            &Extent::is_fixed);
    return has_strides && source.followers.empty() &&
           (!source.anchors.empty() || source.needs_rectangles);
  }

  /// Each tile of a product can leave its maximum for an Argmax, in place of its values.
  bool is_product(NodeId id) {
    const std::vector<NodeId>& anchors = reach_.of(id).anchors;
    return !anchors.empty() && graph_[anchors[0]].is<op::Matmul>() &&
           reach_.of(id).followers.empty() && same_shape(graph_[anchors[0]].type, graph_[id].type);
  }

  void add(const Store& store, std::set<NodeId> nodes, int64_t heads) {
    const std::vector<NodeId> cone = cone_of(graph_, group_, {store.value});
    nodes.insert(cone.begin(), cone.end());
    Draft draft{{store},
                std::move(nodes),
                combine({.heads = heads}, reach_.of(store.value)),
                graph_[store.value].type};
    draft.reach.keeps_to_one_axis |= store.permutation && draft.domain.is_stack();
    if (!draft.reach.anchors.empty()) draft.domain = graph_[draft.reach.anchors[0]].type;

    for (auto other = drafts_.begin(); other != drafts_.end();) {
      if (!belong_together(*other, draft)) {
        ++other;
        continue;
      }
      other->stores.insert(other->stores.end(), draft.stores.begin(), draft.stores.end());
      other->nodes.merge(draft.nodes);
      other->reach = combine(other->reach, draft.reach);
      draft = std::move(*other);
      other = drafts_.erase(other);
    }
    drafts_.push_back(std::move(draft));
  }

  /// An anchor is computed once, so its stores must share a task. Cheaper values share one if their
  /// tiles agree, and are otherwise recomputed.
  bool belong_together(const Draft& a, const Draft& b) const {
    bool share_a_node = false;
    for (const NodeId id : a.nodes) {
      if (!b.nodes.contains(id)) continue;
      if (is_anchor(graph_[id])) return true;
      share_a_node |= !graph_[id].traits().is_a_store;
    }
    const bool tiles_agree = a.reach.heads == b.reach.heads ||
                             (a.reach.heads == 1 && !a.reach.whole_head) ||
                             (b.reach.heads == 1 && !b.reach.whole_head);
    return share_a_node && a.reach.anchors.empty() && b.reach.anchors.empty() &&
           same_shape(a.domain, b.domain) && tiles_agree;
  }

  Task finish(const Draft& draft) const {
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
    task.addressing = reach_.addressing();
    choose_row_axis(task, draft.reach);
    if (!draft.reach.anchors.empty()) {
      task.anchor = draft.reach.anchors[0];
      task.skeleton = skeleton_for(graph_[task.anchor], task.addressing);
      check_anchors(task, draft.reach.anchors);
      if (is_contraction(graph_[task.anchor])) check_parallelism(task);
      if (limits_.panel_width != 0) check_speed_on_cpu(graph_, task, stored_, limits_);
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

  /// A tile that reaches a ring's end is cut in two there, which suits only independent rows.
  void check_rings(const Task& task) const {
    if (task.domain.is_one_row()) return;
    const Node* first = nullptr;
    for (const Store& store : task.stores) {
      const Node& write = graph_[store.destination];
      if (!writes_to_ring(graph_, write)) continue;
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

  /// Products can share a tile as several accumulators, and so can convolutions.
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

  /// The first product of a Contract task, which may stand under a MixHeads.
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

  void check_buffer_count(const std::vector<Task>& tasks) const {
    std::set<NodeId> values;
    for (const Task& task : tasks) {
      for (const NodeId id : loads_of(graph_, task)) values.insert(id);
      for (const Store& store : task.stores) values.insert(store.destination);
    }
    const int64_t count = std::ssize(values) + kPartialBuffers;
    if (count <= limits_.max_buffers) return;
    throw Refusal{fmt::format("it could need {} buffers, and a launch on this target takes {}",
                              count, limits_.max_buffers)};
  }

  const Subject& subject_;
  const Graph& graph_;
  const std::vector<NodeId>& group_;
  const Limits& limits_;
  ReachAnalysis reach_;
  std::set<NodeId> stored_;
  std::vector<Draft> drafts_;
};

}  // namespace

std::vector<Task> form_tasks(const Subject& subject, const std::vector<NodeId>& group,
                             const Limits& limits) {
  return StageChecker(subject, group, limits).run();
}

}  // namespace logos
