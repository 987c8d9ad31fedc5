#include "fusion/schedule.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "fusion/reach.h"
#include "ir/masks.h"

namespace logos {
namespace {

/// The pairs in a tile of a sorted product. Few, since an expert's last tile is partly wasted: as
/// many rows as a CPU keeps in registers.
constexpr int64_t kSortedPairs = 6;

/// Where a tile can be only one column wide, a task takes this many.
constexpr int64_t kLoneColumns = 32;

/// Of a RowLoop's state, which is read twice and so should stay in the nearest cache.
constexpr int64_t kStateElements = 2048;

/// Chosen rows are fetched one by one, this many to a step.
constexpr int64_t kChosenKeys = 8;

/// The columns in each step of a pass over a row of logits.
constexpr int64_t kSampleStep = 4096;

/// A task that takes every head has code for each, and fetches its next keys while it works on
/// these, so both must fit a core's caches.
constexpr int64_t kMostHeadsInSweep = 32;
constexpr int64_t kMostGroupsInSweep = 8;
constexpr int64_t kKeysInSweep = 16;

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Task& task, const Limits& limits)
      : graph_(graph), task_(task), limits_(limits), run_(task.domain.cols / task.heads) {}

  Schedule rows() const {
    const int64_t reduced = widest_reduction();
    Schedule schedule;
    const bool may_size_tile = !limits_.sizes_are_arguments || task_.heads > 1;
    const bool take_run =
        task_.whole_head || (may_size_tile && reduced >= run_ && run_ <= limits_.reduction_step());
    schedule.tile_cols = take_run ? run_ : fit_cols(limits_.row_tile.cols);
    // One task takes all of a wide norm's tiles, so that it finds the statistics once.
    if (reduced >= run_) schedule.tiles_per_task = ceil_div(run_, schedule.tile_cols);
    if (run_ == 1) schedule.tiles_per_task = std::min(task_.heads, kLoneColumns);
    schedule.tile_rows = fit_rows(limits_.row_tile.rows, schedule.tile_cols);
    return schedule;
  }

  Schedule product() const {
    if (sorted_pairs_of(graph_[task_.anchor]) != kNone) return sorted_product();
    const bool one_row = task_.domain.is_one_row() || task_.row_by_row;
    const TileShape& shape = one_row ? limits_.vector_product : limits_.block_product;
    Schedule schedule;
    schedule.tile_cols = task_.whole_head ? run_
                         : one_row        ? balanced_width(shape.cols)
                                          : fit_cols(shape.cols);
    schedule.tile_rows = fit_rows(shape.rows, schedule.tile_cols);
    schedule.tile_depth = product_depth(shape.depth, schedule.tile_cols);
    if (one_row && limits_.panel_width != 0 && schedule.tile_cols == run_) {
      // Neighbouring heads are one run of memory too.
      schedule.tiles_per_task = std::max<int64_t>(1, task_.heads / limits_.workers);
    } else if (!one_row) {
      const int64_t run_tiles = ceil_div(run_, schedule.tile_cols);
      const int64_t tiles = run_tiles == 1 ? task_.heads : run_tiles;
      const int64_t wanted = std::max<int64_t>(1, limits_.columns_per_task / schedule.tile_cols);
      const int64_t tasks = std::max(tiles / wanted, std::min(tiles, limits_.workers));
      schedule.tiles_per_task = std::min(ceil_div(tiles, tasks), 2 * wanted - 1);
    }
    return schedule;
  }

  Schedule sorted_product() const {
    const int64_t depth = matmul_shape(graph_, graph_[task_.anchor]).k;
    const int64_t preferred =
        limits_.block_product.depth != 0 ? limits_.block_product.depth : depth;
    const int64_t step = product_depth(preferred, kSortedPairs);
    return {.tile_rows = kSortedPairs,
            .tile_cols = task_.whole_head ? run_ : fit_cols(2 * limits_.block_product.cols),
            .tile_depth = step == depth && has_one_depth(depth) ? 0 : step};
  }

  Schedule attention() const {
    const Node& node = graph_[task_.anchor];
    const auto& attention = node.as<op::Attention>();
    const int64_t keys = attention.page_rows != 0 ? key_count(graph_, node).offset
                                                  : graph_[node.operands[1]].type.rows;
    const int64_t width = std::max(run_, graph_[node.operands[0]].type.cols / attention.heads);
    const bool one_row = node.type.is_one_row() || task_.row_by_row;
    Schedule schedule;
    schedule.tile_cols = run_;
    schedule.tile_rows = fit_rows(limits_.attention.rows, width);
    // A product that takes its depth whole streams keys and values, unless the task computes them.
    const bool streams = limits_.block_product.depth == 0 &&
                         !std::ranges::binary_search(task_.nodes, node.operands[1]) &&
                         !std::ranges::binary_search(task_.nodes, node.operands[2]);
    schedule.tile_depth =
        within_budget(fit(one_row ? limits_.decode_keys : limits_.attention.depth, keys),
                      streams ? schedule.tile_rows : width);
    if (attention.page_rows == 1) {
      schedule.tile_depth = within_budget(std::min(kChosenKeys, keys), width);
    } else if (attention.page_rows != 0) {
      schedule.tile_depth = std::min(schedule.tile_depth, attention.page_rows);
    }
    const Visibility visibility = visibility_of(graph_, node);
    if (!visibility.tiles_keys) schedule.tile_depth = 1;
    if (!one_row) return schedule;

    const int64_t span = visibility.most_keys != 0 ? visibility.most_keys : keys;
    const int64_t most_splits = std::clamp<int64_t>(std::min(span, keys) / limits_.keys_per_split,
                                                    1, limits_.max_key_splits);
    const int64_t group = attention.heads / attention.groups;
    for (int64_t packed = 2; packed <= within_budget(limits_.packed_heads, width); ++packed) {
      const bool starves = limits_.max_key_splits == 1 && node.type.is_one_row() &&
                           attention.heads / packed < limits_.workers;
      if (group % packed == 0 && !starves && visibility.tiles_heads)
        schedule.tiles_per_task = packed;
    }
    if (!node.type.is_one_row()) return schedule;

    // One group's keys are short runs far apart, which a processor reads at half the speed of whole
    // rows. So where the keys alone can occupy the workers, a task takes every group.
    const bool is_plain =
        attention.page_rows == 0 && visibility.tiles_heads && visibility.rest == kNone;
    const bool can_sweep = streams && is_plain && attention.groups > 1 &&
                           limits_.panel_width != 0 && limits_.packed_heads > 1 &&
                           attention.heads <= kMostHeadsInSweep &&
                           attention.groups <= kMostGroupsInSweep;
    if (can_sweep && most_splits > 1 && most_splits == limits_.workers) {
      schedule.tiles_per_task = attention.heads;
      schedule.tile_depth = std::min(schedule.tile_depth, kKeysInSweep);
    }
    // Splitting costs a stage, so it goes no further than giving each worker an equal share.
    const int64_t packs = attention.heads / schedule.tiles_per_task;
    schedule.key_splits = std::min(most_splits, limits_.workers / std::gcd(packs, limits_.workers));
    return schedule;
  }

  Schedule scan() const {
    if (task_.anchor != kNone && graph_[task_.anchor].is<op::RowLoop>()) {
      const int64_t width = graph_[overwritten_by(graph_[task_.anchor])].type.cols;
      const auto fitting = static_cast<int64_t>(std::bit_floor(
          static_cast<uint64_t>(ceil_div(std::min(kStateElements, limits_.tile_elements), width))));
      const int64_t cols =
          task_.whole_head ? run_ : fit_cols(std::min(fitting, limits_.row_tile.cols));
      return {.tile_cols = cols};
    }
    if (task_.anchor == kNone || !graph_[task_.anchor].is<op::GatedDelta>()) {
      return {.tile_cols = task_.whole_head ? run_ : fit_cols(limits_.row_tile.cols)};
    }
    // The state is updated `tile_rows` of its rows at a time.
    const int64_t key_width = graph_[overwritten_by(graph_[task_.anchor])].type.cols;
    return {.tile_rows = within_budget(run_, key_width),
            .tile_cols = run_,
            .tile_depth = product_depth(limits_.vector_product.depth, 1)};
  }

  Schedule select() const {
    const Node& node = graph_[task_.anchor];
    const int64_t width = graph_[node.operands[0]].type.cols;
    if (node.is<op::SortPairs>()) return {.tile_cols = run_};
    if (node.is<op::Sample>()) return {.tile_depth = fit(within_budget(kSampleStep, 1), width)};
    if (node.is<op::TopK>())
      return {.tile_rows = fit_rows(limits_.row_tile.rows, width), .tile_cols = run_};
    const bool take_row = width <= limits_.max_tile_cols && task_.nodes.size() > 1;
    return {.tile_depth = take_row
                              ? width
                              : fit(std::min(limits_.max_tile_cols, limits_.tile_elements), width)};
  }

 private:
  bool has_one_depth(int64_t depth) const {
    return std::ranges::all_of(task_.nodes, [&](NodeId id) {
      return !graph_[id].is<op::Matmul>() || matmul_shape(graph_, graph_[id]).k == depth;
    });
  }

  int64_t fit(int64_t preferred, int64_t available) const {
    return limits_.sizes_are_arguments && available > 1 ? preferred
                                                        : std::min(preferred, available);
  }

  int64_t fit_cols(int64_t preferred) const {
    return fit(round_up(preferred, task_.column_unit), run_);
  }

  /// Halves `count` until that many rows of `width` fit in a tile.
  int64_t within_budget(int64_t count, int64_t width) const {
    while (count > 1 && count * width > limits_.tile_elements) count = ceil_div(count, 2);
    return count;
  }

  int64_t fit_rows(int64_t preferred, int64_t width) const {
    if (task_.row_by_row) return 1;
    if (task_.skeleton == Skeleton::Row || task_.skeleton == Skeleton::Select) {
      width = std::max(width, std::min(widest_reduction(), limits_.reduction_step()));
    }
    return within_budget(fit(preferred, task_.domain.rows), width);
  }

  int64_t widest_reduction() const {
    int64_t widest = 0;
    for (const NodeId id : task_.nodes) {
      const Node& node = graph_[id];
      if (node.is<op::Norm>()) widest = std::max(widest, node.as<op::Norm>().segment);
      if (node.is<op::RowReduce, op::Pick>())
        widest = std::max(widest, graph_[node.operands[0]].type.cols);
    }
    return widest;
  }

  /// Where weights are in panels, each worker gets an equal share in as few tiles as will hold it,
  /// since a tile is one run of memory.
  int64_t balanced_width(int64_t preferred) const {
    const int64_t narrowest = limits_.narrowest_vector_product;
    while (narrowest != 0 && preferred > narrowest &&
           task_.domain.rows * task_.heads * ceil_div(run_, preferred) < limits_.workers) {
      preferred /= 2;
    }
    if (limits_.panel_width == 0) return fit_cols(preferred);
    const int64_t shares = task_.heads > 1 ? 1 : limits_.workers;
    const int64_t tiles = shares * ceil_div(run_, shares * preferred);
    return fit_cols(round_up(ceil_div(run_, tiles), limits_.panel_width));
  }

  int64_t product_depth(int64_t preferred, int64_t width) const {
    const int64_t depth = preferred == 0 ? 0 : within_budget(preferred, width);
    const int64_t unit = task_.depth_unit;
    if (unit == 0) return depth;
    return depth == 0 || unit <= depth ? unit : std::gcd(unit, depth);
  }

  const Graph& graph_;
  const Task& task_;
  const Limits& limits_;
  int64_t run_;  ///< The columns of one head.
};

int64_t column_tiles(const Task& task) {
  return task.heads * ceil_div(task.domain.cols / task.heads, task.schedule.tile_cols);
}

const Store* argmax_store(const Graph& graph, const Task& task) {
  const auto found = std::ranges::find_if(task.stores, [&](const Store& store) {
    return graph[store.destination].is<op::Argmax>() && store.value != store.destination;
  });
  return found == task.stores.end() ? nullptr : &*found;
}

}  // namespace

Schedule choose_schedule(const Graph& graph, const Task& task, const Limits& limits) {
  const Scheduler scheduler(graph, task, limits);
  switch (task.skeleton) {
    case Skeleton::Row: return scheduler.rows();
    case Skeleton::Contract: return scheduler.product();
    case Skeleton::Attend: return scheduler.attention();
    case Skeleton::Scan: return scheduler.scan();
    case Skeleton::Select: break;
  }
  return scheduler.select();
}

std::optional<Task> split_off_merge(const Graph& graph, Task& task, const Limits& limits) {
  Task merge = task;
  merge.phase = Phase::Merge;
  if (task.schedule.key_splits > 1) {
    std::vector<NodeId> destinations;
    for (const Store& store : task.stores) destinations.push_back(store.destination);
    merge.nodes = cone_of(graph, task.nodes, destinations, task.anchor);
    task.nodes = cone_of(graph, task.nodes, {task.anchor});
    task.stores.clear();
  } else if (const Store* store = argmax_store(graph, task);
             store != nullptr && (column_tiles(task) > 1 || !task.domain.is_one_row())) {
    const NodeId argmax = store->destination;
    merge = {};
    merge.skeleton = Skeleton::Select;
    merge.phase = Phase::Merge;
    merge.nodes = {argmax};
    merge.anchor = argmax;
    merge.stores = {{.value = argmax, .destination = argmax}};
    merge.domain = graph[argmax].type;
    merge.schedule.tile_depth = limits.sizes_are_arguments
                                    ? limits.row_tile.cols
                                    : std::min(column_tiles(task), limits.row_tile.cols);
  } else {
    return std::nullopt;
  }
  task.phase = Phase::Part;
  return merge;
}

std::vector<TensorType> partial_types(const Graph& graph, const Task& part, const Limits& limits) {
  if (part.anchor == kNone || part.phase == Phase::Merge) return {};
  if (part.skeleton == Skeleton::Attend && part.phase == Phase::Part) {
    // A row for each head of each split: its weighted values, its maximum score and its sum.
    const int64_t rows = part.schedule.key_splits * part.heads;
    return {{.rows = rows, .cols = part.domain.cols / part.heads}, {.rows = rows}, {.rows = rows}};
  }
  if (part.phase == Phase::Whole) {
    // A filter makes many passes over a row's weights, which are therefore kept.
    const Node& node = graph[part.anchor];
    const auto* sample = std::get_if<op::Sample>(&node.op);
    if (sample == nullptr || sample->temperature == 0 || sample->top_p == 1) return {};
    TensorType weights = graph[node.operands[0]].type;
    weights.kind = Kind::Real;
    return {weights};
  }
  // For each row of each tile, its maximum and where that stands. Each is repeated to fill a unit
  // of alignment, so that no two tasks write within one.
  TensorType maxima = graph[argmax_store(graph, part)->value].type;
  maxima.cols = column_tiles(part) * ceil_div(limits.row_alignment, size_of(DType::F32));
  TensorType places = maxima;
  places.kind = Kind::Int;
  return {maxima, places};
}

}  // namespace logos
