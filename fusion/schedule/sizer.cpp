#include "fusion/schedule/sizer.h"

#include <algorithm>
#include <numeric>

namespace logos {

int64_t Sizer::fit(int64_t preferred, int64_t available) const {
  return limits.sizes_are_arguments && available > 1 ? preferred : std::min(preferred, available);
}

int64_t Sizer::fit_cols(int64_t preferred) const {
  return fit(round_up(preferred, task.column_unit), run);
}

int64_t Sizer::within_budget(int64_t count, int64_t width) const {
  while (count > 1 && count * width > limits.tile_elements) count = ceil_div(count, 2);
  return count;
}

int64_t Sizer::product_depth(int64_t preferred, int64_t width) const {
  const int64_t depth = preferred == 0 ? 0 : within_budget(preferred, width);
  const int64_t unit = task.depth_unit;
  if (unit == 0) return depth;
  return depth == 0 || unit <= depth ? unit : std::gcd(unit, depth);
}

int64_t Sizer::fit_rows(int64_t preferred, int64_t width) const {
  if (task.row_by_row) return 1;
  if (task.skeleton == Skeleton::Row || task.skeleton == Skeleton::Select) {
    width = std::max(width, std::min(widest_reduction(), limits.reduction_step()));
  }
  int64_t rows = within_budget(fit(preferred, height()), width);
  while (task.row_run % rows != 0) --rows;
  return rows;
}

int64_t Sizer::for_all_workers(int64_t width, int64_t least, int64_t rows) const {
  while (width >= 2 * least &&
         ceil_div(task.domain.rows(), rows) * task.heads * ceil_div(run, width) < limits.workers) {
    width = round_up(width / 2, least);
  }
  return width;
}

int64_t Sizer::widest_reduction() const {
  int64_t widest = 0;
  for (const NodeId id : task.nodes) {
    const Node& node = graph[id];
    const Read read = read_of(graph, node, 0);
    if (read.kind == Read::Segment ||
        (node.is<op::Pick>() && holds_rows_in_tiles(graph, node, task.addressing))) {
      widest = std::max(widest, graph[node.operands[0]].type.cols() / read.parts);
    }
  }
  return widest;
}

bool Sizer::turns() const {
  const auto stores_down = [&](const Store& store) {
    const int last = graph[store.destination].type.rank() - 1;
    return store.permutation && !store.permutation->empty() && store.permutation->back() != last;
  };
  const auto loads_down = [&](NodeId id) {
    return is_its_body(graph[id]) && tiles_of(graph[id], task.addressing).turning_axis != 0;
  };
  return std::ranges::any_of(task.stores, stores_down) ||
         std::ranges::any_of(task.nodes, loads_down);
}

}  // namespace logos
