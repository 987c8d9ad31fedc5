#include "codegen/cpu/byte_products.h"

#include <fmt/format.h>
#include <llvm/IR/Module.h>

#include <bit>

namespace logos::cpu {
namespace {

using llvm::Value;

/// The x86 intrinsics that sum pairs of byte products, and then pairs of those, by vector width.
struct PairIntrinsics {
  const char* bytes;
  const char* halves;
  const char* sign;
};

PairIntrinsics pair_intrinsics(int lanes) {
  if (lanes == 4)
    return {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd",
            "llvm.x86.ssse3.psign.b.128"};
  if (lanes == 8)
    return {"llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx2.psign.b"};
  return {"llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512", nullptr};
}

Value* as_bytes(VectorBuilder& builder, Value* words) {
  return builder.CreateBitCast(
      words, llvm::FixedVectorType::get(builder.getInt8Ty(), 4 * builder.processor().lanes));
}

/// The pair sums saturate at 16 bits. Narrow weights leave room to add several steps there before
/// widening. Full bytes leave none, and fit at all only as |w| times x with w's sign.
int steps_that_fit(const BlockFormat& format) {
  const unsigned greatest =
      format.low_bits == 8 ? 128 : (1U << (format.low_bits + format.high_bits)) - 1;
  return static_cast<int>(std::bit_floor(INT16_MAX / (2 * 127 * greatest)));
}

}  // namespace

ByteProducts::ByteProducts(VectorBuilder& builder, const BlockFormat& format,
                           const std::vector<Values>& panels, bool is_reused)
    : builder_(builder), format_(format), is_reused_(is_reused) {
  for (const Values& steps : panels) panels_.push_back(prepare(steps));
}

int ByteProducts::bias(const Processor& processor, const BlockFormat& format) {
  return processor.byte_product == ByteProduct::Vnni && format.low_bits == 8 ? 128 : 0;
}

/// Flipping an activation's bits is cheaper than negating it, and gives one less. So reused weights
/// keep their signs as masks, and each sum starts from the magnitudes of the negative ones.
ByteProducts::Panel ByteProducts::prepare(const Values& steps) {
  const Processor& processor = builder_.processor();
  Panel panel;
  Sum shortfall{nullptr};
  for (Value* step : steps) {
    Operand operand{step};
    if (bias(processor, format_) != 0) {
      operand.weights = builder_.CreateXor(step, 0x80808080);
    } else if (processor.byte_product == ByteProduct::Pairs && format_.low_bits == 8) {
      Value* bytes = as_bytes(builder_, step);
      operand = {builder_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, bytes, builder_.getFalse()),
                 is_reused_ ? builder_.CreateAShr(bytes, 7) : bytes};
      if (is_reused_) add_step(shortfall, {operand.weights}, operand.signs);
    }
    panel.steps.push_back({put_aside(operand.weights), put_aside(operand.signs)});
  }
  if (shortfall.pairs != nullptr) {
    widen_pairs(shortfall);
    panel.start = put_aside(builder_.CreateNeg(shortfall.total));
  }
  return panel;
}

Value* ByteProducts::put_aside(Value* vector) {
  if (!is_reused_ || vector == nullptr) return vector;
  llvm::BasicBlock& entry = builder_.GetInsertBlock()->getParent()->getEntryBlock();
  Value* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(vector->getType());
  builder_.CreateStore(vector, slot);
  return slot;
}

Value* ByteProducts::take_up(Value* kept) {
  if (!is_reused_ || kept == nullptr) return kept;
  return builder_.pinned(
      builder_.CreateLoad(llvm::cast<llvm::AllocaInst>(kept)->getAllocatedType(), kept));
}

std::vector<Values> ByteProducts::sums(int rows, const Activations& activations) {
  std::vector<std::vector<Sum>> sums(rows);
  for (const Panel& panel : panels_) {
    Value* start = take_up(panel.start);
    for (std::vector<Sum>& row : sums) row.push_back({start});
  }
  const int steps = static_cast<int>(panels_[0].steps.size());
  for (int step = 0; step < steps; ++step) {
    std::vector<Operand> operands;
    for (const Panel& panel : panels_)
      operands.push_back({take_up(panel.steps[step].weights), take_up(panel.steps[step].signs)});
    const bool is_full = (step + 1) % steps_that_fit(format_) == 0 || step + 1 == steps;
    for (int row = 0; row < rows; ++row) {
      Value* x = activations(row, step);
      for (size_t panel = 0; panel < operands.size(); ++panel) {
        Sum& sum = sums[row][panel];
        add_step(sum, operands[panel], x);
        if (is_full) widen_pairs(sum);
        Value*& latest = sum.pairs != nullptr ? sum.pairs : sum.total;
        if (is_reused_) latest = builder_.pinned(latest);
      }
    }
  }
  std::vector<Values> totals(rows);
  for (int row = 0; row < rows; ++row) {
    for (const Sum& sum : sums[row]) totals[row].push_back(sum.total);
  }
  return totals;
}

void ByteProducts::add_step(Sum& sum, const Operand& operand, Value* activations) {
  const Processor& processor = builder_.processor();
  if (processor.byte_product == ByteProduct::Pairs) {
    if (operand.signs != nullptr) activations = with_sign_of(activations, operand.signs);
    sum.pairs = add(sum.pairs,
                    call(pair_intrinsics(processor.lanes).bytes, {operand.weights, activations}));
  } else if (processor.byte_product == ByteProduct::Widened) {
    sum.total = add(sum.total, widened_products(operand.weights, activations));
  } else {
    if (sum.total == nullptr) sum.total = llvm::Constant::getNullValue(activations->getType());
    sum.total = call(processor.byte_product == ByteProduct::Vnni
                         ? fmt::format("llvm.x86.avx512.vpdpbusd.{}", 32 * processor.lanes)
                         : "llvm.aarch64.neon.sdot",
                     {sum.total, operand.weights, activations});
  }
}

void ByteProducts::widen_pairs(Sum& sum) {
  if (sum.pairs == nullptr) return;
  Value* ones = llvm::ConstantInt::get(sum.pairs->getType(), 1);
  sum = {
      add(sum.total, call(pair_intrinsics(builder_.processor().lanes).halves, {sum.pairs, ones}))};
}

Value* ByteProducts::add(Value* sum, Value* term) {
  return sum == nullptr ? term : builder_.CreateAdd(sum, term);
}

Value* ByteProducts::with_sign_of(Value* bytes, Value* signs) {
  if (is_reused_) return builder_.CreateXor(as_bytes(builder_, bytes), signs);
  if (const char* sign = pair_intrinsics(builder_.processor().lanes).sign)
    return call(sign, {bytes, signs});
  bytes = as_bytes(builder_, bytes);
  return builder_.CreateSelect(builder_.CreateIsNeg(signs), builder_.CreateNeg(bytes), bytes);
}

Value* ByteProducts::widened_products(Value* weights, Value* activations) {
  Value* total = nullptr;
  for (uint64_t shift = 0; shift < 32; shift += 8) {
    const auto byte = [&](Value* words) {
      return builder_.CreateAShr(builder_.CreateShl(words, shift), 24);
    };
    Value* weight = byte(weights);
    Value* product = builder_.CreateMul(weight, byte(activations));
    total = add(total, product);
  }
  return total;
}

/// Each operand is reinterpreted as the type that the intrinsic takes.
Value* ByteProducts::call(const std::string& intrinsic, const Values& operands) {
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(intrinsic);
  std::vector<llvm::Type*> overloads;
  if (llvm::Intrinsic::isOverloaded(id))
    overloads = {operands[0]->getType(), as_bytes(builder_, operands[1])->getType()};
  llvm::Function* function = llvm::Intrinsic::getOrInsertDeclaration(
      builder_.GetInsertBlock()->getModule(), id, overloads);
  Values arguments;
  for (Value* operand : operands) {
    arguments.push_back(
        builder_.CreateBitCast(operand, function->getArg(arguments.size())->getType()));
  }
  return builder_.CreateCall(function, arguments);
}

}  // namespace logos::cpu
