// The variable `loop`.
#pragma once

#include "runtime/text/jinja/value.h"

namespace logos::jinja {

/// The loop's condition is tested only when an item is needed, since the body may change it.
class Loop final : public Object {
 public:
  Loop(Heap& heap, Values candidates, int64_t depth)
      : heap_(heap), candidates_(std::move(candidates)), depth_(depth) {}

  std::function<bool(const Value&)> admits;  ///< Empty if there is no condition.
  std::function<Value(const Value&)> recurse;

  /// Nothing at the end.
  std::optional<Value> advance();

  /// Frees the items, since the object lasts until the rendering ends.
  void finish();

  std::string_view type_name() const override { return "loop"; }
  std::optional<Value> attribute(std::string_view name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  /// Whether the loop has at least `count` items.
  bool has(int64_t count);

  Heap& heap_;
  Values candidates_;
  size_t tested_ = 0;
  Values items_;
  int64_t index_ = -1;
  int64_t depth_;
  std::optional<Values> last_changed_;
  bool is_finished_ = false;
};

}  // namespace logos::jinja
