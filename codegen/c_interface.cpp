#include "codegen/c_interface.h"

#include <fmt/format.h>

#include "codegen/names.h"

namespace logos {
namespace {

std::string describe(const Buffer& buffer) {
  const Layout& layout = buffer.layout;
  const std::string_view role = buffer.role == Role::State    ? "state: yours to zero and to keep"
                                : buffer.role == Role::Result ? "result"
                                : buffer.written              ? "input, changed in place"
                                                              : "input";
  return fmt::format("{}; up to {} by {} {}, rows {} bytes apart{}", role, layout.rows, layout.cols,
                     name_of(layout.dtype), layout.row_bytes(),
                     layout.counts_from_zero ? ", counting from 0" : "");
}

}  // namespace

std::string interface_enumerators(const Plan& plan) {
  std::string lines;
  Identifiers buffer_names;
  const auto name_buffer = [&](const std::string& label, BufferId id) {
    lines += fmt::format("  LOGOS_BUFFER_{} = {}, /* {} */\n", buffer_names.make(label), id,
                         describe(plan.buffers[id]));
  };
  for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.role == Role::Input || buffer.role == Role::State)
      name_buffer(label_of(plan, buffer), id);
  }
  for (const Result& result : plan.graph.results) {
    const BufferId id = plan.buffer_of[result.node];
    if (plan.buffers[id].role == Role::Result) name_buffer(result.name, id);
  }
  Identifiers scalar_names;
  for (size_t id = 0; id < plan.graph.scalars.size(); ++id) {
    lines += fmt::format("  LOGOS_SCALAR_{} = {},\n",
                         scalar_names.make(plan.graph.scalars[id].name), id);
  }
  return lines + fmt::format("  LOGOS_BUFFERS = {},\n  LOGOS_SCALARS = {},\n", plan.buffers.size(),
                             plan.graph.scalars.size());
}

std::string c_expression(const tile::ArgumentValue& argument) {
  const auto& [position, divisor] = argument;
  if (position.scalar == kNone) return std::to_string(argument.value({}));
  return fmt::format("((scalars[{}] + {}) / {})", position.scalar, position.offset + divisor - 1,
                     divisor);
}

}  // namespace logos
