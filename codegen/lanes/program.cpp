#include "codegen/lanes/program.h"

namespace logos::lanes {
namespace {

/// Goes backwards, so that a value's uses are all counted by the time that it is reached.
void count_uses(const Program& program, const Block& block, std::vector<int>& uses) {
  for (const Value value : Block(block.rbegin(), block.rend())) {
    const Instruction& instruction = program[value];
    if (instruction.gives_value() && uses[value] == 0) continue;
    if (const Block* body = instruction.body()) count_uses(program, *body, uses);
    for (const Value operand : instruction.operands) ++uses[operand];
  }
}

template <class AnyOp>
auto* body_of(AnyOp& op) {
  if (auto* loop = std::get_if<For>(&op)) return &loop->body;
  if (auto* branch = std::get_if<If>(&op)) return &branch->body;
  auto* section = std::get_if<Section>(&op);
  return section != nullptr ? &section->body : nullptr;
}

}  // namespace

const Block* Instruction::body() const { return body_of(op); }
Block* Instruction::body() { return body_of(op); }

std::vector<int> count_uses(const Program& program) {
  std::vector<int> uses(program.values.size());
  count_uses(program, program.body, uses);
  return uses;
}

void remove_unused_values(Program& program) {
  const std::vector<int> uses = count_uses(program);
  const auto is_unused = [&](Value value) {
    return program[value].gives_value() && uses[value] == 0;
  };
  std::erase_if(program.body, is_unused);
  for (Instruction& instruction : program.values) {
    if (Block* body = instruction.body()) std::erase_if(*body, is_unused);
  }
}

}  // namespace logos::lanes
