#include "codegen/skeletons/signature.h"

#include <algorithm>

namespace logos::tile {

Signature::Signature(const Plan& plan, const Stage& stage, Kernel& kernel, Launch& launch)
    : plan_(plan), kernel_(kernel), launch_(launch) {
  for (const Task& task : stage.tasks) {
    for (const NodeId id : stores_of(plan.graph, task)) written_.insert(plan.buffer_of[id]);
    if (task.phase != Phase::Merge) written_.insert(task.partials.begin(), task.partials.end());
  }
}

int Signature::buffer(BufferId id) {
  const auto index =
      static_cast<int>(std::ranges::find(launch_.buffers, id) - launch_.buffers.begin());
  if (index == std::ssize(launch_.buffers)) {
    const Buffer& buffer = plan_.buffers.at(id);
    launch_.buffers.push_back(id);
    kernel_.buffers.push_back(
        {names_.make(label_of(plan_, buffer)), buffer.layout, written_.contains(id)});
  }
  return index;
}

int Signature::argument(const std::string& purpose, int64_t owner, ArgumentValue value) {
  const auto [entry, is_new] = arguments_.try_emplace({purpose, owner});
  if (is_new) entry->second = argument(purpose, value);
  return entry->second;
}

int Signature::argument(const std::string& purpose, ArgumentValue value) {
  kernel_.arguments.push_back(names_.make(purpose));
  launch_.arguments.push_back(value);
  return static_cast<int>(launch_.arguments.size()) - 1;
}

}  // namespace logos::tile
