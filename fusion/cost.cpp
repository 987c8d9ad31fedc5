#include "fusion/cost.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "fusion/schedule/schedule.h"

namespace logos {
namespace {

/// The cost of one item of an op, in multiply-adds of a matrix multiplication.
constexpr double kPlainOperation = 2;
constexpr double kSlowOperation = 30;

/// For a fold whose length is known only at run time.
constexpr double kGuessedTerms = 64;

double real(int64_t count) { return static_cast<double>(count); }

class TaskCost {
 public:
  TaskCost(const Graph& graph, const Task& task)
      : graph_(graph), task_(task), schedule_(task.schedule) {}

  /// Goes from the stores back to the loads, finding how many items of each node are computed.
  double operations() {
    for (const Store& store : task_.stores)
      demand_[store.value] = real(graph_[store.value].type.items());
    double total = 0;
    for (const NodeId id : std::views::reverse(task_.nodes)) {
      const Node& node = graph_[id];
      total += demand_[id] * work_for_an_item(node);
      for (size_t index = 0; index < node.operands.size(); ++index) {
        double& items = demand_[node.operands[index]];
        items = std::max(items, items_read(node, index, demand_[id]));
      }
    }
    return total;
  }

  double bytes() const {
    double total = 0;
    const auto count = [&](NodeId id, double items) {
      const int64_t most = graph_[id].type.items();
      total += real(bytes_of(constant_type(graph_, id), most)) * std::min(1.0, items / real(most));
    };
    for (const NodeId id : loads_of(graph_, task_)) count(id, demand_.at(id));
    for (const Store& store : task_.stores)
      count(store.destination, real(graph_[store.value].type.items()));
    return total;
  }

 private:
  double columns_in_task() const { return real(schedule_.tile_cols * schedule_.tiles_per_task); }

  /// A matrix multiplication in small tiles spends much of its time on loads.
  double work_for_a_term() const {
    return 1 + (task_.domain.is_one_row() ? 0 : 4 / real(schedule_.tile_rows)) +
           8 / real(schedule_.tile_cols);
  }

  static double terms_in(const Graph& body) {
    double terms = 1;
    for (NodeId id = 0; id < body.size(); ++id) {
      if (body[id].is<op::Fold>())
        terms *= term_count(body, id) ? real(*term_count(body, id)) : kGuessedTerms;
    }
    return terms;
  }

  double work_for_an_item(const Node& node) const {
    if (node.is<op::Map>())
      return info(node.as<op::Map>().function).is_slow ? kSlowOperation : kPlainOperation;
    if (node.is<op::Matmul>()) return real(matmul_shape(graph_, node).k) * work_for_a_term();
    if (node.is<op::View>() || node.traits().is_a_store) return 0;
    if (!is_its_body(node)) return node.is<op::Norm>() ? kSlowOperation / 2 : kPlainOperation;
    return terms_in(*node.body) *
           (task_.skeleton == Skeleton::Contract ? work_for_a_term() : 2 * kPlainOperation);
  }

  double items_read(const Node& node, size_t index, double items) const {
    const TensorType& type = graph_[node.operands[index]].type;
    const double all = real(type.items());
    switch (read_of(graph_, node, index).kind) {
      case Read::Item:
        // What repeats is computed once for each task.
        if (type.cols() < node.type.cols()) items /= columns_in_task();
        if (const int axis = node.type.row_axis(); axis != 0 && type.from_end(axis).size == 1)
          items /= real(schedule_.tile_rows);
        return std::max(items, all);
      case Read::Segment:
        if (const auto* norm = std::get_if<op::Norm>(&node.op)) {
          const bool is_prologue = task_.skeleton != Skeleton::Row && !task_.whole_head;
          return is_prologue ? items
                             : items * std::max(1.0, real(norm->segment) / columns_in_task());
        }
        return items * real(type.cols());
      case Read::Parts:
        return node.is<op::Matmul>()
                   ? all * std::max(1.0, real(node.type.cols() / task_.heads) / columns_in_task())
                   : all;
      case Read::Anywhere: break;
      default: return node.traits().only_moves ? items : all;
    }
    if (!is_its_body(node)) return all;
    const auto reads = std::ranges::count_if(node.body->nodes, [&](const Node& part) {
      return part.is<op::Item>() && part.as<op::Item>().operand == static_cast<int>(index);
    });
    const double shared = task_.skeleton == Skeleton::Contract
                              ? real(std::min(schedule_.tile_rows, schedule_.tile_cols))
                              : 1;
    return items * real(reads) * std::max(1.0, terms_in(*node.body) / shared);
  }

  const Graph& graph_;
  const Task& task_;
  const Schedule& schedule_;
  std::map<NodeId, double> demand_;
};

}  // namespace

double cost_of(const Graph& graph, const std::vector<Task>& tasks, const Limits& limits) {
  double work = 0;
  double longest = 0;
  for (const Task& task : tasks) {
    TaskCost cost(graph, task);
    const double operations = cost.operations();
    const double own = operations + cost.bytes() / limits.bytes_per_operation;
    work += own;
    longest = std::max(longest, own / real(grid_size(task)));
  }
  return limits.operations_per_launch + std::max(longest, work / real(limits.workers));
}

}  // namespace logos
