// Tensors whose axes are stored in another order than the program's.
#pragma once

#include <map>
#include <vector>

#include "ir/body.h"
#include "ir/graph_builder.h"

namespace logos::layout {

/// Some axes of a tensor, the outermost in memory first. Those of length 1 are left out.
using Order = std::vector<int>;

/// An order, divided into runs of axes. Each run is stored as a single axis.
using Runs = std::vector<Order>;

/// A shorter axis would leave most of a vector empty.
inline constexpr int64_t kFewestColumns = 8;

/// The program's own order.
Order usual_order(const Shape& shape);
int64_t items_in(const Shape& shape, const Order& axes);
Shape merged_shape(const Shape& shape, const Runs& runs);
Runs one_run_each(const Order& order);
bool contains(const Order& order, int axis);
int place_in(const Order& order, int axis);

/// `node` holds the items of a tensor of this `shape`, stored in this `order`. The node's own shape
/// may differ.
struct Placed {
  NodeId node = kNone;
  Shape shape{};
  Order order{};

  /// Whether the contiguous axis is not the program's last one.
  bool is_turned() const { return !order.empty() && order.back() != usual_order(shape).back(); }
};

/// Adds the nodes that reshape and transpose placed tensors.
class Placer {
 public:
  explicit Placer(GraphBuilder& builder) : builder_(builder) {}

  const Graph& graph() const { return builder_.graph(); }
  NodeId add(Op op, std::vector<NodeId> operands, Shape shape, Kind kind = Kind::Real,
             std::shared_ptr<const Graph> body = nullptr);

  /// Adds a constant table of Ints.
  NodeId table(const std::vector<int64_t>& numbers, Shape shape);

  /// Adds a new reshape. Each reader gets its own, since one that stages shared would be stored.
  NodeId viewed(NodeId node, Shape shape);

  /// The same, or the node itself if it has that shape.
  NodeId reshaped(NodeId node, Shape shape);

  /// The same tensor in another order.
  Placed reordered(const Placed& x, const Order& order);

  /// Returns the tensor in the program's own order and shape.
  NodeId usual(const Placed& x);

  /// Gathers these columns, which count from 1, from each row.
  NodeId columns_of(NodeId node, const std::vector<int64_t>& columns);

  /// Groups the order into the runs that the node's own axes form.
  Runs runs_of(const Placed& x) const;

 private:
  NodeId permuted(const Placed& x, const Order& order);

  GraphBuilder& builder_;
  std::map<std::pair<std::string, Order>, NodeId> copies_;
};

/// Goes through the indices of the axes `order`, the last fastest, and returns the offset of each
/// in a tensor that has only the axes `stored`, in that order.
std::vector<int64_t> offsets_in(const Shape& shape, const Order& order, const Order& stored);

}  // namespace logos::layout
