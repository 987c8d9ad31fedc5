// The plan: which nodes run together, in what order, and where their values live.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/tiling.h"

namespace logos {

using BufferId = int;

/// How a matrix lies in a device's memory.
struct Layout {
  DType dtype = DType::F32;
  int64_t rows = 1;  ///< The most that there can be.
  int64_t cols = 1;
  int64_t row_stride = 1;  ///< In elements. Panels and block formats do not use it.

  /// If not 0, the columns are cut into panels of this width, each row-major and the last padded
  /// with zeros. A BF16 panel's row is shuffled, so that 32-bit word j holds columns j (low) and
  /// j + width / 2 (high), and one shift and one mask decode it.
  /// A block format's panel is a sequence of PanelBlocks.
  int64_t panel_width = 0;

  bool counts_from_zero = false;  ///< Each Int is stored less 1.

  bool holds_ints() const { return dtype == DType::I64 || dtype == DType::I32; }

  int64_t row_bytes() const;  ///< For a row-major buffer only.
  int64_t bytes() const;
  bool operator==(const Layout&) const = default;
};

enum class Role : uint8_t { Input, State, Constant, Result, Temporary };

struct Buffer {
  Role role;
  Layout layout;
  NodeId node = kNone;      ///< Its first version; kNone for a split task's partial results.
  bool transposed = false;  ///< A constant that is stored as its transpose.
  bool written = false;
  int slot = kNone;  ///< Temporaries that are never live together share a slot.
};

/// The loop structure of a task's kernel; each has a file in codegen/skeletons/.
enum class Skeleton : uint8_t { Row, Contract, Attend, Scan, Select };

/// A split task runs as a Part, which leaves partial results, and a Merge in the next stage.
enum class Phase : uint8_t { Whole, Part, Merge };

/// A value that a task computes, and the node whose buffer receives it. The two differ where the
/// store itself does the work of a SetRows, a Join or an Argmax.
struct Store {
  NodeId value;
  NodeId destination;

  /// Element (r, c) goes to row `first_row` + r, column c / unit * unit_stride + c % unit + skip.
  /// A `unit` of 0 leaves the columns alone.
  Position first_row{};
  int64_t unit = 0;
  int64_t unit_stride = 0;
  int64_t skip = 0;

  NodeId row_numbers = kNone;  ///< If set, row r goes to the row that this names instead.

  /// If set, the destination is the value with its axes reordered; see `View::permutation`.
  std::optional<std::vector<int>> permutation{};
};

struct Schedule {
  int64_t tile_rows = 1;
  int64_t tile_cols = 1;   ///< If less than a head that RoPE needs, so many from each half.
  int64_t tile_depth = 0;  ///< The inner dimension, or the keys, in one step. 0 means all of it.
  int64_t tiles_per_task = 1;  ///< Column tiles; for Attend, the heads that are packed together.
  int64_t key_splits = 1;      ///< The tasks that share a query's keys, or a matmul's depth.

  /// Which Hopper features tensor-core code may use: 1 allows wgmma, and 2 allows TMA as well.
  int64_t hopper = 0;

  bool operator==(const Schedule&) const = default;
};

/// A skeleton together with the ops that fill it. It covers `domain` with a grid of independent
/// tiles. It reads only what earlier stages stored, and recomputes anything that it shares with
/// another task of its stage.
struct Task {
  Skeleton skeleton = Skeleton::Row;
  Phase phase = Phase::Whole;
  std::vector<NodeId> nodes;  ///< All that it computes, in graph order.
  NodeId anchor = kNone;      ///< The op that chose the skeleton; kNone for Row.

  /// Expensive or stateful ops that work on the anchor's tiles, and so run in its epilogue.
  std::vector<NodeId> followers;
  std::vector<Store> stores;

  TensorType domain;  ///< The shape that the grid covers.
  int64_t heads = 1;  ///< The columns form this many equal runs, and no tile spans two of them.
  bool whole_head = false;  ///< Each tile is as wide as its run.
  bool row_by_row = false;  ///< Each tile is one row.
  int64_t column_unit = 1;  ///< Tiles hold whole blocks of this many columns.
  int64_t depth_unit = 0;   ///< If not 0, no step of a matmul's depth crosses a multiple of this.

  /// If 0, a tile's rows are any consecutive rows of the domain. Otherwise they lie along this one
  /// axis, counted from the end, and if `row_run` is not 0 they stay within an aligned run that
  /// long.
  int row_axis = 0;
  int64_t row_run = 0;
  Addressing addressing = Addressing::Any;

  Schedule schedule;
  std::vector<BufferId> partials;  ///< A Part's results for its Merge, or a Whole task's scratch.
  std::map<NodeId, BufferId> panels;  ///< For a Matmul or a Gather, its packed constant.

  /// For a RankSum: the buffer in which every rank's operand is gathered, one below another, before
  /// the stage begins. The task then adds them up.
  std::map<NodeId, BufferId> gathered{};
};

/// One launch, or the work between two barriers on the CPU.
struct Stage {
  std::vector<Task> tasks;

  /// The classes that fired, starting with those that merged it.
  std::vector<std::string> classes;
  double cost = 0;  ///< An estimate; see fusion/cost.h.
};

/// A match of a class's pattern that was not fused, and the reason.
struct Declined {
  std::string class_id;
  std::vector<NodeId> nodes;
  std::string reason;
};

struct Plan {
  Graph source;  ///< The graph before any rewrite. Bindings are checked against this one.
  Graph graph;   ///< The graph after the rewrites, with the Copy nodes that its writes need.
  std::vector<Stage> stages;
  std::vector<Buffer> buffers;
  std::vector<BufferId> buffer_of;  ///< By node; kNone for a value that is never stored.
  std::vector<int64_t> slot_bytes;
  std::vector<Declined> declined;
};

/// The nodes that a stage computes, in graph order.
std::vector<NodeId> nodes_of(const Stage& stage);

/// The stored values that a task loads, in graph order.
std::vector<NodeId> loads_of(const Graph& graph, const Task& task);

/// The values and new versions that are complete once the task's stage has run, in graph order.
std::vector<NodeId> stores_of(const Graph& graph, const Task& task);

/// Estimates a stage's memory traffic: each operand is read once and each result written once, at
/// the largest run-time sizes. Only the rows that a view or a write touches count.
int64_t bytes_moved(const Plan& plan, const Stage& stage);

/// Whether a TopK or a Pick holds each row in one tile. Otherwise it works on the rows in memory.
bool holds_rows_in_tiles(const Graph& graph, const Node& node, Addressing addressing);

/// A TopK whose rows do not fit in a tile keeps a tournament tree, with the best of every `kFanOut`
/// candidates. These are the widths of its levels, from the row itself to one that fits.
inline constexpr int64_t kFanOut = 128;
std::vector<int64_t> tournament_levels(int64_t width);

/// The length of each part when a matmul's depth is split. The last part may be shorter.
inline int64_t depth_share(int64_t depth, int64_t splits) {
  constexpr int64_t kLargestBlock = 256;
  return round_up(ceil_div(depth, splits), kLargestBlock);
}

std::string_view name_of(Skeleton skeleton);
std::string to_string(const Plan& plan);

/// Throws std::logic_error if a stage reads what is not yet stored or already overwritten, or if
/// one of its tasks writes what another touches.
void verify(const Plan& plan);

}  // namespace logos
