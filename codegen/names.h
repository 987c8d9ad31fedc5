// Identifiers for generated code, made from users' names.
#pragma once

#include <set>
#include <string>

#include "ir/plan.h"

namespace logos {

/// What the program calls the buffer's tensor. It may be any text.
std::string label_of(const Plan& plan, const Buffer& buffer);

class Identifiers {
 public:
  /// Returns a C identifier that resembles `text`, and is never the same twice. It may be a
  /// keyword, so emitters add a prefix.
  std::string make(const std::string& text);

 private:
  std::set<std::string> taken_;
};

}  // namespace logos
