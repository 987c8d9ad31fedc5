#include "runtime/text/jinja/loop.h"

#include <algorithm>

namespace logos::jinja {

bool Loop::has(int64_t count) {
  while (std::ssize(items_) < count && tested_ < candidates_.size()) {
    spend();
    const Value candidate = candidates_[tested_++];
    if (!admits || admits(candidate)) items_.push_back(candidate);
  }
  return std::ssize(items_) >= count;
}

std::optional<Value> Loop::advance() {
  return has(index_ + 2) ? std::optional(items_[++index_]) : std::nullopt;
}

void Loop::finish() {
  is_finished_ = true;
  candidates_ = Values();
  items_ = Values();
  admits = nullptr;
  recurse = nullptr;
}

std::optional<Value> Loop::attribute(std::string_view name) {
  if (is_finished_) throw unsupported("using `loop` after its loop");
  if (name == "index0") return index_;
  if (name == "index") return index_ + 1;
  if (name == "first") return index_ == 0;
  if (name == "last") return !has(index_ + 2);
  if (name == "depth0") return depth_;
  if (name == "depth") return depth_ + 1;
  if (name == "previtem" && index_ > 0) return items_[index_ - 1];
  if (name == "nextitem" && has(index_ + 2)) return items_[index_ + 1];
  if (name == "length" || name == "revindex" || name == "revindex0") {
    has(INT64_MAX);
    const int64_t length = std::ssize(items_);
    return name == "length" ? length : length - index_ - (name == "revindex" ? 0 : 1);
  }
  if (name == "cycle") {
    return heap_.function([this](const Arguments& arguments) {
      if (arguments.positional.empty()) throw Fault("`loop.cycle` has nothing to cycle through");
      return arguments.positional[index_ % arguments.positional.size()];
    });
  }
  if (name != "changed") return std::nullopt;
  return heap_.function([this](const Arguments& arguments) {
    const bool is_same =
        last_changed_ && std::ranges::equal(*last_changed_, arguments.positional, equal);
    last_changed_ = arguments.positional;
    return !is_same;
  });
}

Value Loop::call(const Arguments& arguments) {
  if (!recurse) throw Fault("only a recursive loop in progress can be called");
  return recurse(*arguments.bind(1, "iterable")[0]);
}

}  // namespace logos::jinja
