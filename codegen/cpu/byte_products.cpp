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

}  // namespace

ByteProducts::ByteProducts(VectorBuilder& builder, const BlockFormat& format, Values weights)
    : builder_(builder),
      format_(format),
      weights_(std::move(weights)),
      unsigned_weights_(weights_) {
  if (format.low_bits != 8) return;
  for (Value*& vector : unsigned_weights_) {
    if (builder.processor().byte_product == ByteProduct::Vnni) {
      vector = builder.CreateXor(vector, 0x80808080);
    } else if (builder.processor().byte_product == ByteProduct::Pairs) {
      vector = builder.CreateBinaryIntrinsic(llvm::Intrinsic::abs, as_bytes(builder, vector),
                                             builder.getFalse());
    }
  }
}

int ByteProducts::bias(const Processor& processor, const BlockFormat& format) {
  return processor.byte_product == ByteProduct::Vnni && format.low_bits == 8 ? 128 : 0;
}

Value* ByteProducts::sum(std::span<Value* const> activations) {
  const Processor& processor = builder_.processor();
  if (processor.byte_product == ByteProduct::Pairs) return sum_by_pairs(activations);
  Value* total = llvm::Constant::getNullValue(weights_[0]->getType());
  for (size_t step = 0; step < weights_.size(); ++step) {
    if (processor.byte_product == ByteProduct::Vnni) {
      total = call(fmt::format("llvm.x86.avx512.vpdpbusd.{}", 32 * processor.lanes),
                   {total, unsigned_weights_[step], activations[step]});
    } else if (processor.byte_product == ByteProduct::SignedDot) {
      total = call("llvm.aarch64.neon.sdot", {total, weights_[step], activations[step]});
    } else {
      total = builder_.CreateAdd(total, widened_products(weights_[step], activations[step]));
    }
  }
  return total;
}

/// The pair sums saturate at 16 bits. Narrow weights leave room to add several steps there before
/// widening. Full bytes leave none, and fit at all only as |w| times x with w's sign.
Value* ByteProducts::sum_by_pairs(std::span<Value* const> activations) {
  const PairIntrinsics intrinsics = pair_intrinsics(builder_.processor().lanes);
  const bool is_signed = format_.low_bits == 8;
  const unsigned greatest = is_signed ? 128 : (1U << (format_.low_bits + format_.high_bits)) - 1;
  const size_t steps_that_fit = std::bit_floor(INT16_MAX / (2 * 127 * greatest));
  const auto add = [&](Value* sum, Value* term) {
    return sum == nullptr ? term : builder_.CreateAdd(sum, term);
  };

  Value* total = nullptr;
  Value* narrow = nullptr;
  for (size_t step = 0; step < weights_.size(); ++step) {
    Value* x = is_signed ? with_sign_of(activations[step], weights_[step]) : activations[step];
    narrow = add(narrow, call(intrinsics.bytes, {unsigned_weights_[step], x}));
    if ((step + 1) % steps_that_fit != 0 && step + 1 != weights_.size()) continue;
    total =
        add(total, call(intrinsics.halves, {narrow, llvm::ConstantInt::get(narrow->getType(), 1)}));
    narrow = nullptr;
  }
  return total;
}

Value* ByteProducts::with_sign_of(Value* bytes, Value* signs) {
  if (const char* sign = pair_intrinsics(builder_.processor().lanes).sign)
    return call(sign, {bytes, signs});
  bytes = as_bytes(builder_, bytes);
  return builder_.CreateSelect(builder_.CreateIsNeg(as_bytes(builder_, signs)),
                               builder_.CreateNeg(bytes), bytes);
}

Value* ByteProducts::widened_products(Value* weights, Value* activations) {
  Value* total = nullptr;
  for (uint64_t shift = 0; shift < 32; shift += 8) {
    const auto byte = [&](Value* words) {
      return builder_.CreateAShr(builder_.CreateShl(words, shift), 24);
    };
    Value* weight = byte(weights);
    Value* product = builder_.CreateMul(weight, byte(activations));
    total = total == nullptr ? product : builder_.CreateAdd(total, product);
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
