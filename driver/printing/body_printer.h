// Prints an op's body as a LOGOS formula.
#pragma once

#include <optional>

#include "driver/printing/page.h"
#include "frontend/tracing/bounds.h"
#include "ir/body.h"

namespace logos::printing {

/// Prints a run-time number, such as `tokens - 1`. `scalars` has the name of each scalar.
Words position_words(const Position& position, const std::vector<std::string>& scalars);

/// A tensor that a body reads.
struct Table {
  std::string name;
  TensorType type;
};

class BodyPrinter {
 public:
  using Bounds = frontend::Bounds;

  /// `tables` maps an Item's operand number to its tensor. A formula that is too long for one
  /// sentence becomes a function, whose name starts with `stem`.
  BodyPrinter(Page& page, const Graph& outer, const std::vector<std::string>& scalars,
              const Graph& body, std::map<int, Table> tables, std::string stem);

  /// Gives a variable a name like `wanted` that hides no other, and returns it.
  std::string bind(int slot, const std::string& wanted, const Bounds& bounds);
  std::string bind_axis(int slot, const std::string& wanted, const Extent& extent);

  /// The first of i, j, k and so on that is free.
  std::string free_index() const;

  const Graph& body() const { return body_; }
  Words words_of(NodeId result) { return scope(result); }

 private:
  struct Variable {
    std::string name;
    Bounds bounds;
  };

  bool is_free(const std::string& name) const;
  Bounds bounds_of(NodeId id) const;

  /// Prints a step inline or, if it is long, as a call of a new function that names its shared
  /// steps.
  Words scope(NodeId root);
  std::vector<NodeId> steps_to_name(NodeId root) const;
  int64_t steps_in(NodeId id, std::map<NodeId, int64_t>& known) const;
  std::vector<std::string> names_read_by(const std::vector<std::string>& sentences,
                                         const std::vector<NodeId>& own) const;

  Words step(NodeId id);
  Words item(const Node& node);
  Words fold(NodeId id);
  Words map(const Node& node);

  Page& page_;
  const Graph& outer_;
  const std::vector<std::string>& scalars_;
  Graph body_;
  std::vector<Variables> read_;
  std::map<int, Table> tables_;
  std::string stem_;
  std::map<int, Variable> variables_;
  std::map<NodeId, std::string> named_;
  std::set<std::string> constants_;
  mutable std::map<NodeId, Bounds> bounds_;
};

}  // namespace logos::printing
