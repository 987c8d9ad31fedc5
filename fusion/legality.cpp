#include "fusion/legality.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "fusion/reach.h"
#include "fusion/tasks.h"
#include "ir/formats.h"

namespace logos {
namespace {

/// Keeps kernels quick to compile, and each check quick to make.
constexpr size_t kMostNodes = 128;

/// Partial results need this many more buffers if the stage is later split.
constexpr int64_t kPartialBuffers = 3;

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
    for (const Draft& draft : drafts_)
      tasks.push_back(make_task(graph_, draft, reach_.addressing(), stored_, limits_));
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

  /// A single number that many ops read, such as a learning rate, would pull them all into one
  /// stage.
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
    return node.is<op::SetRows>() && scattered_rows_of(node) == kNone && !writes_to_ring(node) &&
           graph_[node.operands[1]].type.shape == node.type.shape;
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

  /// Whether it is a result that reshapes a transpose. The transpose can then store straight into
  /// the result's buffer, since a reshape does not change the order of the items.
  bool only_reshapes_a_result(NodeId id) const {
    const Node& node = graph_[id];
    if (!is_view(node, op::View::Form::Reshape) || permutation_of(graph_, node) ||
        !subject_.is_result[id] || !limits_.reshapes_in_place || limits_.row_alignment != 1 ||
        reach_.addressing() != Addressing::Any)
      return false;
    return reach_.contains(node.operands[0]) && permutation_of(graph_, graph_[node.operands[0]]) &&
           graph_[node.operands[0]].type.from_end(1).is_fixed() && !is_strided_result(graph_, id);
  }

  /// Whether it is a transpose that its operand's task should do as it stores, using strides.
  bool is_stored_in_new_order(const Node& node) {
    if (reach_.addressing() != Addressing::Any || !permutation_of(graph_, node)) return false;
    const Reach& source = reach_.of(node.operands[0]);
    const bool has_strides =
        node.type.rank() <= 2 ||
        std::ranges::all_of(node.type.leading().subspan(limits_.is_cpu ? 1 : 0), &Extent::is_fixed);
    return has_strides && source.followers.empty() &&
           (!source.anchors.empty() || source.needs_rectangles);
  }

  /// Whether each tile of this matmul can store its maximum for an Argmax, in place of its values.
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
