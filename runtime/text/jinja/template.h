// A Jinja template, run as transformers' sandboxed environment runs a chat template. Whatever is
// not implemented is refused by name. Every fault is an Error that starts with "line N: ".
#pragma once

#include "runtime/text/jinja/value.h"

namespace logos::jinja {

struct Block;

/// Several threads may render one at the same time.
class Template {
 public:
  explicit Template(std::string_view source);

  /// `variables` is called once, so that its values count against the limits too.
  std::vector<Passage> render(const std::function<Entries()>& variables,
                              int64_t most_steps = kMostSteps) const;

 private:
  std::shared_ptr<const Block> root_;
};

}  // namespace logos::jinja
