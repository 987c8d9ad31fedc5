// Prints a graph as LOGOS sentences, in the order of its nodes.
#pragma once

#include "driver/printing/body_printer.h"
#include "driver/printing/page.h"
#include "frontend/frontend.h"

namespace logos::printing {

/// How the original program declared its inputs, which its graph does not record.
struct Interface {
  bool says_input = true;          ///< If not, its inputs are plain tensors, and zeros by default.
  std::set<std::string> sizes{};   ///< The other scalars are Int inputs.
  std::set<std::string> inputs{};  ///< Those that say `input`, even if no node reads them.
  std::set<std::string> plain_tensors{};
  /// The Inputs that hold the program's literals, and so are printed as literals.
  std::set<int> spelled_slots{};
  const Checkpoint* checkpoint = nullptr;
};

class Printer {
 public:
  Printer(const Trace& trace, Interface interface);

  std::string program() &&;

 private:
  /// How to refer to a node: by its name, or by a phrase that will be inlined into its only reader.
  struct Spelling {
    Words words{};
    std::optional<Table> before_reshaping{};  ///< So that two reshapes in a row are one.
  };

  // printer.cpp: names, and the order of sentences.
  void print(NodeId id);
  void give(NodeId id, Spelling spelling);
  void let(NodeId id);
  std::string name_for(NodeId id);
  void spell_out_leaf(NodeId id);
  Words take(NodeId id);
  std::string atom(NodeId id) { return take(id).atom(); }
  std::string named(NodeId id);
  Words operand_of_kind(const Node& node);
  std::string indices(NodeId id, int64_t count);
  bool is_read_after(NodeId value, NodeId writer) const;
  std::string changeable(NodeId table, NodeId writer, NodeId version);
  void name_what_waits();
  Words as_matrix(NodeId id, int filling);
  void print_write(NodeId id);
  void print_recurrence(NodeId id);
  void print_outputs();

  // declarations.cpp: the leaves.
  void declare_interface();
  void declare_if_unread(const NamedType& tensor);
  std::string declare(const std::string& name, const std::string& phrase);
  void declare_input(NodeId id);
  void declare_state(NodeId id);
  Words constant(const Node& node);
  Words literal(const Tensor& data, const Node& node);
  std::string name_of_weight(const Tensor& data, const Span& span);
  static std::string storage_clauses(const Storage& storage, DType format);

  // op_phrases.cpp: the general ops.
  std::string shape(const TensorType& type) const;
  std::string position(Position from_zero) const;
  std::string index_names(int count);
  Words filled(const TensorType& type, const Words& item);
  Spelling reshaped(const Spelling& x, const TensorType& from, const TensorType& to);
  BodyPrinter body_printer(NodeId id, const Graph& body, std::map<int, Table> tables = {});
  Words formula(NodeId id, const Graph& body);
  Spelling spelling(NodeId id);
  Words map(NodeId id);
  Spelling view(NodeId id);
  Words reduce(NodeId id);
  Words scan(const Node& node);

  // layer_phrases.cpp: the ops that have kernels of their own.
  std::string coarse_phrase(NodeId id);
  std::string matmul(const Node& node);
  std::string norm(const Node& node);
  std::string sample(const Node& node);
  std::string attention(NodeId id);
  std::string score_and_mask(NodeId id);
  std::string recurrence(NodeId id, const std::string& state);
  std::string row_loop(NodeId id, const std::string& state);
  std::string real(double value) { return page_.real(value).atom(); }

  const Trace& trace_;
  const Graph& graph_;
  Interface interface_;
  Page page_;
  std::vector<std::string> scalars_;
  std::vector<Spelling> spellings_;
  std::vector<int> uses_;
  std::vector<NodeId> last_reader_;  ///< Past the last node, for a result.
  std::set<NodeId> waiting_;         ///< The nodes whose phrase has not yet been put in a sentence.
  std::map<NodeId, std::string> wanted_;  ///< A result's name, for a node that has none.
  std::set<NodeId> state_versions_;       ///< On the way from a State to its update.
  std::set<std::string> interface_names_;
  std::map<std::string, int> declarations_left_;
  std::map<const std::byte*, std::string> weight_at_;
  int64_t items_spelled_ = 0;
};

}  // namespace logos::printing
