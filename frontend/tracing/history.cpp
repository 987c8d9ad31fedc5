#include "frontend/tracing/history.h"

#include <algorithm>
#include <span>
#include <utility>

#include "frontend/faults.h"

namespace logos::frontend {
namespace {

TensorRef items_of(const TensorCell& tensor) {
  auto kept = std::make_shared<TensorCell>(tensor.type, tensor.origin, tensor.name, tensor.data);
  kept->is_constant = tensor.is_constant;
  kept->weight_name = tensor.weight_name;
  kept->format = tensor.format;
  return kept;
}

[[noreturn]] void refuse(const Note& obstacle, const Span& sentence) {
  Diagnostic diagnostic = diagnose(Fault::NoGradient, obstacle.span, obstacle.text);
  diagnostic.notes.push_back({sentence, "the gradient is asked for here"});
  throw Failure(std::move(diagnostic));
}

}  // namespace

History::Entry& History::operator[](NodeId step) {
  entries_.resize(tape_.nodes.size());
  return entries_[step];
}

void History::record(const TensorRef& tensor, Node node) {
  tensor->step = tape_.add(std::move(node));
  (*this)[tensor->step] = {tensor, tensor->node};
}

void History::record_source(const TensorRef& tensor) {
  record(tensor, {op::Input{}, {}, tensor->type, tensor->origin, tensor->name});
  entries_.back().kept = items_of(*tensor);
}

NodeId History::gradient(const TensorRef& loss, const TensorRef& tensor, const Span& sentence) {
  if (tensor->lost_track) refuse(*tensor->lost_track, sentence);
  if (!backward_ || loss_.lock() != loss) {
    loss_ = loss;
    backward_.emplace(tape_).send(loss->step, gradients::real(tape_, 1));
    cuts_.clear();
    for (const NodeId step : ancestry(loss->step)) {
      for (const auto& behind : (*this)[step].cut_off) {
        if (const TensorRef living = behind.lock()) cuts_.emplace(living->step, tape_[step].span);
      }
    }
  }
  if (const auto cut = cuts_.find(tensor->step); cut != cuts_.end())
    refuse({cut->second, "it comes from a step of training that has already run"}, sentence);
  const gradients::Expr found = backward_->gradient_of(tensor->step);
  if (const gradients::Obstacle* obstacle = backward_->obstacle_for(tensor->step))
    refuse({obstacle->span, obstacle->reason}, sentence);
  (*this)[tensor->step].is_differentiated = true;
  (*this)[tensor->step].loss = loss;

  const NodeId first_new = tape_.size();
  const NodeId whole = gradients::alias(gradients::spread(found ? found : gradients::real(tape_, 0),
                                                          tensor->type.shape))
                           .id;
  for (Node& node : std::span(tape_.nodes).subspan(first_new)) node.span = sentence;
  return whole;
}

std::vector<NodeId> History::ancestry(NodeId step) const {
  std::vector<NodeId> steps{step};
  std::set<NodeId> seen;
  for (size_t next = 0; next < steps.size(); ++next) {
    const Node& node = tape_[steps[next]];
    for (size_t place = 0; place < node.operands.size(); ++place) {
      const NodeId operand = node.operands[place];
      if (gradients::passes_gradient(tape_, node, place) && seen.insert(operand).second)
        steps.push_back(operand);
    }
  }
  return steps;
}

std::set<TensorRef> History::living_ancestors(NodeId step) {
  std::set<TensorRef> living;
  for (const NodeId each : ancestry(step)) {
    if (each != step) living.insert((*this)[each].cell.lock());
    for (const auto& tensor : (*this)[each].cut_off) living.insert(tensor.lock());
  }
  living.erase(nullptr);
  return living;
}

void History::lose_track_of(const TensorRef& tensor, const Note& why) {
  if (tensor->type.kind == Kind::Int) return;
  tensor->lost_track = std::make_shared<const Note>(why);
  if (tensor->step == kNone) return;
  for (const TensorRef& ancestor : living_ancestors(tensor->step))
    ancestor->lost_track = tensor->lost_track;
}

/// A live tensor needs the steps behind it only if a gradient could pass through them to another
/// live tensor. A parameter that has been differentiated and then replaced is *spent*, and the tape
/// is cut there too, or a training loop would keep every step.
void History::forget() {
  backward_.reset();
  entries_.resize(tape_.nodes.size());
  const size_t count = entries_.size();
  std::vector<bool> leads_to_living(count);
  std::vector<bool> is_spent(count);
  for (size_t step = 0; step < count; ++step) {
    const Entry& entry = entries_[step];
    const Node& node = tape_.nodes[step];
    leads_to_living[step] =
        std::ranges::any_of(entry.cut_off, [](auto& each) { return !each.expired(); });
    is_spent[step] = entry.is_differentiated && entry.cell.expired() && entry.loss.expired();
    for (size_t place = 0; place < node.operands.size(); ++place) {
      const NodeId operand = node.operands[place];
      if (!gradients::passes_gradient(tape_, node, place)) continue;
      const bool is_living = !entries_[operand].cell.expired();
      if (leads_to_living[operand] || is_living) leads_to_living[step] = true;
      // A living operand that is spent becomes a source, so the past ends there already.
      if (is_spent[operand] && !is_living) is_spent[step] = true;
    }
  }

  std::vector<bool> is_needed(count);
  std::vector<bool> is_source(count);
  std::vector<bool> has_second_result(count);
  for (auto step = static_cast<NodeId>(count) - 1; step >= 0; --step) {
    const TensorRef tensor = entries_[step].cell.lock();
    if (!tensor && !is_needed[step]) continue;
    is_needed[step] = true;
    // A second result comes only with the op that gives it.
    is_source[step] = !has_second_result[step] && (tensor || entries_[step].kept) &&
                      (!leads_to_living[step] || is_spent[step]);
    if (is_source[step] && leads_to_living[step]) {
      const std::set<TensorRef> behind = living_ancestors(step);
      entries_[step].cut_off.assign(behind.begin(), behind.end());
    }
    if (is_source[step]) continue;
    for (const NodeId operand : tape_[step].operands) is_needed[operand] = true;
    if (tape_[step].is_second_result()) has_second_result[tape_[step].operands[0]] = true;
  }

  Graph old = std::exchange(tape_, {});
  std::vector<Entry> entries = std::exchange(entries_, {});
  std::vector<NodeId> new_step(count);
  for (size_t step = 0; step < count; ++step) {
    if (!is_needed[step]) continue;
    Node& node = old.nodes[step];
    if (is_source[step]) node = {op::Input{}, {}, node.type, node.span, node.name};
    for (NodeId& operand : node.operands) operand = new_step[operand];
    new_step[step] = tape_.add(std::move(node));
    Entry& entry = entries_.emplace_back(std::move(entries[step]));
    entry.node = kNone;
    if (entry.kept) entry.kept->node = kNone;
    if (const TensorRef tensor = entry.cell.lock()) tensor->step = new_step[step];
  }
}

void History::keep_values() {
  for (Entry& entry : entries_) {
    if (const TensorRef tensor = entry.cell.lock()) entry.kept = items_of(*tensor);
  }
}

}  // namespace logos::frontend
