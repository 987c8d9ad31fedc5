#include "codegen/names.h"

#include <algorithm>

namespace logos {
namespace {

constexpr size_t kLongestName = 32;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_alphanumeric(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }

}  // namespace

std::string label_of(const Plan& plan, const Buffer& buffer) {
  if (buffer.node == kNone) return "partials";
  const Node& node = plan.graph[buffer.node];
  // A shared phrase calls every layer's weight by one name, so the checkpoint's says more.
  const auto* constant = std::get_if<op::Constant>(&node.op);
  if (constant != nullptr && !constant->weight_name.empty()) return constant->weight_name;
  return node.name.empty() ? op_name(node) : node.name;
}

/// The end of a weight's name says the most about it, so a long name loses its start.
std::string Identifiers::make(const std::string& text) {
  std::string stem;
  for (const char c : text.substr(text.size() - std::min(text.size(), kLongestName))) {
    if (stem.empty() ? is_letter(c) : is_alphanumeric(c)) {
      stem += c;
    } else if (!stem.empty() && !stem.ends_with('_')) {
      stem += '_';
    }
  }
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty()) stem = "tensor";
  std::string name = stem;
  for (int suffix = 2; !taken_.insert(name).second; ++suffix)
    name = stem + '_' + std::to_string(suffix);
  return name;
}

}  // namespace logos
