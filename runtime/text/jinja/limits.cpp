#include "runtime/text/jinja/limits.h"

#include <fmt/format.h>

namespace logos::jinja {
namespace {

struct Usage {
  int64_t allowed_steps = kMostSteps;
  int64_t steps = 0;
  size_t bytes = 0;
  int depth = 0;
};

thread_local Usage usage;

}  // namespace

Fault unsupported(std::string_view what, int line) {
  return Fault(fmt::format("logosc does not implement {}", what), line);
}

void allow_steps(int64_t steps) {
  usage.allowed_steps = steps;
  usage.steps = 0;
}

void spend(size_t steps) {
  usage.steps += static_cast<int64_t>(steps);
  if (usage.steps <= usage.allowed_steps) return;
  throw Fault(fmt::format("the template takes more than {} steps", usage.allowed_steps));
}

void take_memory(size_t bytes) {
  if (bytes > kMostBytes - usage.bytes) {
    throw Fault(fmt::format("the template needs more than {} MiB of memory", kMostBytes >> 20));
  }
  spend_on_bytes(bytes);
  usage.bytes += bytes;
}

void return_memory(size_t bytes) { usage.bytes -= bytes; }

Descent::Descent() {
  spend();
  if (usage.depth == kMostDepth) {
    throw Fault(fmt::format("the template recurses more than {} levels deep", kMostDepth));
  }
  ++usage.depth;
}

Descent::~Descent() { --usage.depth; }

}  // namespace logos::jinja
