#include "codegen/llvm/arithmetic.h"

#include <llvm/IR/IRBuilder.h>

#include <array>
#include <limits>
#include <numbers>

namespace logos {
namespace {

using llvm::Value;

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// ln 2, in two parts of which the first has few enough bits for its multiples to be exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

class Functions {
 public:
  explicit Functions(llvm::IRBuilderBase& builder) : ir_(builder) {}

  /// x = n ln 2 + r, so exp(x) = 2^(n - 1) * 2 exp(r) with r small. The 2 stands apart since 2^128
  /// is no float, although its product with exp(r) may be.
  Value* exp(Value* x) {
    constexpr double kVanishes = -87.3;  // The power's bits are all zeros.
    constexpr double kOverflows = 89;
    // Adding it leaves the power's biased exponent in the low bits.
    constexpr double kRounder = 0x1.8p23 + kExponentBias - 1;
    x = ir_.CreateSelect(ir_.CreateFCmpOGT(real(x, kVanishes), x), real(x, kVanishes), x);
    x = ir_.CreateSelect(ir_.CreateFCmpOLT(real(x, kOverflows), x), real(x, kOverflows), x);

    Value* rounded = ir_.CreateFMA(x, real(x, std::numbers::log2e), real(x, kRounder));
    Value* n = ir_.CreateFSub(rounded, real(x, kRounder));
    Value* r = ir_.CreateFMA(n, real(x, -kLn2Low), ir_.CreateFMA(n, real(x, -kLn2High), x));
    Value* doubled = polynomial(r, {2. / 5040, 2. / 720, 2. / 120, 2. / 24, 2. / 6, 1, 2, 2});
    Value* power = ir_.CreateBitCast(ir_.CreateShl(bits_of(rounded), kMantissaBits), x->getType());
    return ir_.CreateFMul(doubled, power);
  }

  /// x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
  Value* ln(Value* x) {
    Value* is_subnormal = ir_.CreateFCmpOLT(x, real(x, std::numeric_limits<float>::min()));
    Value* bits = bits_of(ir_.CreateSelect(is_subnormal, ir_.CreateFMul(x, real(x, 0x1p23)), x));
    Value* exponent = ir_.CreateAShr(ir_.CreateSub(bits, bits_of(real(x, std::numbers::sqrt2 / 2))),
                                     kMantissaBits);
    Value* m = ir_.CreateBitCast(ir_.CreateSub(bits, ir_.CreateShl(exponent, kMantissaBits)),
                                 x->getType());
    Value* n = ir_.CreateFSub(ir_.CreateSIToFP(exponent, x->getType()),
                              ir_.CreateSelect(is_subnormal, real(x, kMantissaBits), real(x, 0)));

    Value* s = ir_.CreateFDiv(ir_.CreateFSub(m, real(x, 1)), ir_.CreateFAdd(m, real(x, 1)));
    Value* result =
        ir_.CreateFMul(s, polynomial(ir_.CreateFMul(s, s), {2. / 9, 2. / 7, 2. / 5, 2. / 3, 2}));
    result = ir_.CreateFMA(n, real(x, kLn2High), ir_.CreateFMA(n, real(x, kLn2Low), result));

    result = ir_.CreateSelect(ir_.CreateFCmpOEQ(x, real(x, kInfinity)), x, result);
    result = ir_.CreateSelect(ir_.CreateFCmpOEQ(x, real(x, 0)), real(x, -kInfinity), result);
    return ir_.CreateSelect(ir_.CreateFCmpULT(x, real(x, 0)),
                            llvm::ConstantFP::getNaN(x->getType()), result);
  }

  /// sin(x + pi * half_turns), for any float. 1 / pi is taken in pieces of 28 bits, whose products
  /// with a float are exact in float64, so whole turns drop out of each with no error.
  Value* sin(Value* x, double half_turns) {
    constexpr std::array kInversePi{0x1.45f306cp-2,  0x1.c9c8828p-30,  0x1.29fc274p-57,
                                    0x1.7d1f534p-85, 0x1.bb81b6cp-114, 0x1.4acc9ep-144,
                                    0x1.0e41078p-171};
    Value* wide = ir_.CreateFPExt(x, x->getType()->getWithNewType(ir_.getDoubleTy()));
    Value* angle = real(wide, half_turns);
    for (const double piece : kInversePi) {
      angle = ir_.CreateFAdd(angle, within_one_turn(ir_.CreateFMul(wide, real(wide, piece))));
    }
    angle = within_one_turn(angle);

    // Past a quarter turn, the sine runs back the way that it came.
    Value* whole = nearest(angle);
    Value* rest = ir_.CreateSelect(ir_.CreateFCmpOEQ(whole, real(wide, 0)), angle,
                                   ir_.CreateFSub(whole, angle));
    Value* r = ir_.CreateFMul(rest, real(wide, std::numbers::pi));
    Value* series = polynomial(ir_.CreateFMul(r, r), {1. / 6227020800, -1. / 39916800, 1. / 362880,
                                                      -1. / 5040, 1. / 120, -1. / 6, 1});
    return ir_.CreateFPTrunc(ir_.CreateFMul(r, series), x->getType());
  }

 private:
  static Value* real(Value* like, double value) {
    return llvm::ConstantFP::get(like->getType(), value);
  }

  static Value* integer(Value* like, uint64_t value) {
    return llvm::ConstantInt::get(like->getType(), value);
  }

  Value* bits_of(Value* x) {
    return ir_.CreateBitCast(x, x->getType()->getWithNewType(ir_.getInt32Ty()));
  }

  Value* nearest(Value* x) { return ir_.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven, x); }

  /// From -1 to 1, in half turns.
  Value* within_one_turn(Value* angle) {
    return ir_.CreateFMA(nearest(ir_.CreateFMul(angle, real(angle, 0.5))), real(angle, -2), angle);
  }

  /// The highest power's coefficient comes first.
  Value* polynomial(Value* x, std::initializer_list<double> coefficients) {
    Value* sum = nullptr;
    for (const double coefficient : coefficients) {
      sum = sum == nullptr ? real(x, coefficient) : ir_.CreateFMA(sum, x, real(x, coefficient));
    }
    return sum;
  }

  llvm::IRBuilderBase& ir_;
};

}  // namespace

Value* emit_primitive(llvm::IRBuilderBase& builder, tile::Primitive primitive,
                      std::span<Value* const> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const bool is_real = a->getType()->isFPOrFPVectorTy();
  const auto less = [&](Value* left, Value* right) {
    return is_real ? builder.CreateFCmpOLT(left, right) : builder.CreateICmpSLT(left, right);
  };
  using enum tile::Primitive;
  switch (primitive) {
    case Add: return is_real ? builder.CreateFAdd(a, b) : builder.CreateAdd(a, b);
    case Subtract: return is_real ? builder.CreateFSub(a, b) : builder.CreateSub(a, b);
    case Multiply: return is_real ? builder.CreateFMul(a, b) : builder.CreateMul(a, b);
    case Divide: return is_real ? builder.CreateFDiv(a, b) : builder.CreateUDiv(a, b);
    case Remainder: return builder.CreateURem(a, b);
    case Max: return builder.CreateSelect(less(b, a), a, b);
    case Min: return builder.CreateSelect(less(a, b), a, b);
    case ShiftRight: return builder.CreateAShr(a, b);
    case Less: return less(a, b);
    case LessOrEqual: return is_real ? builder.CreateFCmpOLE(a, b) : builder.CreateICmpSLE(a, b);
    case Equal: return is_real ? builder.CreateFCmpOEQ(a, b) : builder.CreateICmpEQ(a, b);
    case BitAnd:
    case And: return builder.CreateAnd(a, b);
    case Select: return builder.CreateSelect(a, operands[1], b);
    case ToReal: return builder.CreateSIToFP(a, a->getType()->getWithNewType(builder.getFloatTy()));
    case ToInt: return builder.CreateFPToSI(a, a->getType()->getWithNewType(builder.getInt64Ty()));
    case Abs: return builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, a);
    case Sqrt: return builder.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, a);
    case Exp: return Functions(builder).exp(a);
    case Ln: return Functions(builder).ln(a);
    case Sin: return Functions(builder).sin(a, 0);
    case Cos: return Functions(builder).sin(a, 0.5);
  }
  throw std::logic_error("unknown primitive");
}

}  // namespace logos
