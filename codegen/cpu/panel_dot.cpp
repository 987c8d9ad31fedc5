#include "codegen/cpu/panel_dot.h"

#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace logos::cpu {
namespace {

using llvm::Value;
constexpr tile::Direction kAlongRow = tile::Direction::Cols;

/// Each row of a block of accumulators needs a register for its address, and a load at each step.
/// So a processor with more registers gets a wider block, and not a higher one.
constexpr int kHeight = 6;

constexpr int64_t kStepsInPass = 4;

/// Some terms of some panels: as many weights as stay in the first-level cache while every row is
/// multiplied by them.
struct Slab {
  Value* begin;
  Value* end;
  Value* adds;  ///< Whether the result holds the sums of earlier terms.
  Value* col;
  int panels;
};

/// The terms go outermost, so that the left side's share of them and the result both stay in the
/// second-level cache, however deep the product is.
class PanelKernel {
 public:
  PanelKernel(VectorBuilder& builder, const Product& product)
      : builder_(builder),
        product_(product),
        lanes_(builder.processor().lanes),
        panel_width_(builder.processor().panel_width()),
        most_panels_(builder.processor().accumulators() / (2 * kHeight)),
        terms_in_step_(product.left.dtype == DType::BF16 ? 2 : 1),
        zero_(builder.index(0)) {}

  void write() {
    const int64_t width = most_panels_ * panel_width_;
    const int64_t step_bytes = width * size_of(DType::F32);
    const auto steps = std::min<int64_t>(
        kDepthRun,
        std::bit_floor<uint64_t>(builder_.processor().first_level_cache * 2 / 3 / step_bytes));
    if (product_.right.dtype != DType::F32) {
      llvm::BasicBlock& entry = builder_.GetInsertBlock()->getParent()->getEntryBlock();
      llvm::AllocaInst* room =
          llvm::IRBuilder<>(&entry, entry.begin())
              .CreateAlloca(builder_.getInt8Ty(), builder_.index(steps * step_bytes));
      room->setAlignment(llvm::Align(kCacheLine));
      decoded_ = {.base = room, .row_stride = width, .is_padded = true};
    }

    Value* padded =
        builder_.CreateAnd(builder_.plus(product_.cols.count, panel_width_ - 1), -panel_width_);
    Value* whole =
        product_.cols.size + panel_width_ > width ? builder_.CreateAnd(padded, -width) : zero_;
    for_depth_runs(
        builder_, product_, steps * terms_in_step_, [&](Value* begin, Value* end, Value* adds) {
          builder_.for_each(zero_, whole, width,
                            [&](Value* col) { multiply({begin, end, adds, col, most_panels_}); });
          if (most_panels_ == 1) return;
          builder_.for_each(whole, padded, panel_width_,
                            [&](Value* col) { multiply({begin, end, adds, col, 1}); });
        });
  }

 private:
  Place panel(Value* col, int which) {
    return panel_at(builder_, product_.right, builder_.plus(col, which * panel_width_));
  }
  int64_t term_bytes() const { return panel_width_ * size_of(product_.right.dtype); }

  Cursor in_decoded(const Slab& slab, Value* term, int vector) {
    Value* step = builder_.CreateLShr(builder_.CreateSub(term, slab.begin), terms_in_step_ / 2);
    return {step, builder_.index(int64_t{vector} * lanes_), kAlongRow, lanes_};
  }

  /// 16-bit weights are widened, or paired along the depth, once for all the rows.
  void decode(const Slab& slab) {
    builder_.for_each(slab.begin, slab.end, terms_in_step_, [&](Value* term) {
      for (int which = 0; which < slab.panels; ++which) {
        const Place from = panel(slab.col, which);
        prefetch_stream(builder_, builder_.address(from, term, zero_),
                        term_bytes() * terms_in_step_);
        const auto vectors =
            terms_in_step_ == 1 ? read_panel_row(builder_, from, term) : read_pairs(from, term);
        for (int half = 0; half < 2; ++half)
          builder_.write(decoded_, in_decoded(slab, term, 2 * which + half), vectors.at(half));
      }
    });
  }

  /// Each lane holds two terms of one column. As a Real, a BF16's low half is zero.
  std::array<Value*, 2> read_pairs(const Place& from, Value* term) {
    std::array<Value*, 2> pairs = read_panel_row(builder_, from, term);
    const auto seconds = read_panel_row(builder_, from, builder_.plus(term, 1));
    llvm::Type* reals = builder_.real_vector(lanes_);
    llvm::Type* words = reals->getWithNewType(builder_.getInt32Ty());
    for (int half = 0; half < 2; ++half) {
      Value* low = builder_.CreateLShr(builder_.CreateBitCast(pairs.at(half), words), 16);
      pairs.at(half) = builder_.CreateBitCast(
          builder_.CreateOr(low, builder_.CreateBitCast(seconds.at(half), words)), reals);
    }
    return pairs;
  }

  Values weights_at(const Slab& slab, Value* term) {
    Values weights;
    for (int vector = 0; vector < 2 * slab.panels; ++vector) {
      const Cursor packed{term, builder_.index(vector % 2 * int64_t{lanes_}), kAlongRow, lanes_};
      weights.push_back(decoded_.base != nullptr
                            ? builder_.read(decoded_, in_decoded(slab, term, vector))
                            : builder_.read(panel(slab.col, vector / 2), packed));
    }
    return weights;
  }

  Value* multiply_add(Value* x, Value* weights, Value* sum) {
    if (terms_in_step_ == 1) return builder_.multiply_add(x, weights, sum);
    llvm::Type* halves = llvm::FixedVectorType::get(builder_.getBFloatTy(), 2 * lanes_);
    return builder_.CreateIntrinsic(
        llvm::Intrinsic::x86_avx512bf16_dpbf16ps_512,
        {sum, builder_.CreateBitCast(weights, halves), builder_.CreateBitCast(x, halves)});
  }

  /// The next panels of these terms; else the first of the next terms; else the next tile's first.
  Value* start_of_next(const Slab& slab) {
    Value* col = builder_.plus(slab.col, slab.panels * panel_width_);
    Value* wraps = builder_.CreateICmpSGE(col, product_.cols.count);
    Value* has_terms = builder_.CreateICmpSLT(slab.end, product_.depth.count);
    col = builder_.CreateSelect(builder_.CreateAnd(wraps, has_terms), zero_, col);
    Value* term =
        builder_.CreateSelect(wraps, builder_.CreateSelect(has_terms, slab.end, zero_), slab.begin);
    return builder_.address(panel(col, 0), term, zero_);
  }

  void multiply(const Slab& slab) {
    if (decoded_.base != nullptr) decode(slab);
    // One block uses weights faster than memory can give them, so each fetches a share of the next
    // slab. Its share of a term is in bytes.
    Value* blocks = builder_.CreateUDiv(builder_.plus(product_.rows.count, kHeight - 1),
                                        builder_.index(kHeight));
    Value* share =
        builder_.least(builder_.CreateUDiv(builder_.plus(blocks, term_bytes() - 1), blocks),
                       builder_.index(kCacheLine / unrolled()));
    Value* next = start_of_next(slab);
    builder_.for_each(zero_, blocks, 1, [&](Value* block) {
      Value* row = builder_.times(block, kHeight);
      prefetch_rows(slab, row);
      Value* done = builder_.CreateMul(block, builder_.CreateSub(slab.end, slab.begin));
      const Values sums = multiply_block(slab, row, [&](Value* term) {
        Value* bytes = builder_.CreateMul(
            builder_.CreateAdd(builder_.CreateSub(done, slab.begin), term), share);
        for (int which = 0; which < slab.panels; ++which) {
          const int64_t skip = which * product_.right.panel_stride * size_of(product_.right.dtype);
          builder_.prefetch(builder_.CreatePtrAdd(next, builder_.plus(bytes, skip)),
                            VectorBuilder::CacheLevel::Second);
        }
      });
      const int vectors = 2 * slab.panels;
      for (int which = 0; which < kHeight * vectors; ++which) {
        const Cursor at{builder_.plus(row, which / vectors),
                        builder_.plus(slab.col, which % vectors * int64_t{lanes_}), kAlongRow,
                        lanes_};
        add_to_result(builder_, product_, at, sums[which], slab.adds);
      }
    });
  }

  /// A tile's rows are too short for the processor's own prefetcher. So the first panels fetch the
  /// next block's left side, and the last terms fetch what the result will meet.
  void prefetch_rows(const Slab& slab, Value* first) {
    const auto fetch = [&](const Place& place, Value* begin, Value* end) {
      builder_.for_each(begin, end, kCacheLine / size_of(place.dtype), [&](Value* col) {
        for (int row = 0; row < kHeight; ++row)
          builder_.prefetch(builder_.address(place, builder_.plus(first, row), col),
                            VectorBuilder::CacheLevel::Second);
      });
    };
    if (!product_.left.is_padded) {
      Place left = product_.left;
      left.base = builder_.address(left, builder_.index(kHeight), zero_);
      fetch(left, slab.begin,
            builder_.CreateSelect(builder_.CreateICmpEQ(slab.col, zero_), slab.end, zero_));
    }
    Value* end = builder_.CreateSelect(builder_.CreateICmpEQ(slab.end, product_.depth.count),
                                       builder_.plus(slab.col, slab.panels * panel_width_), zero_);
    for (const Place& place : product_.companions) fetch(place, slab.col, end);
  }

  /// The terms in one pass of the innermost loop.
  int64_t unrolled() const {
    const bool is_fixed = llvm::isa<llvm::Constant>(product_.depth.count);
    return is_fixed ? std::gcd(product_.depth.size, kStepsInPass * terms_in_step_) : 1;
  }

  Values multiply_block(const Slab& slab, Value* row, const std::function<void(Value*)>& on_pass) {
    const std::vector<Place> left =
        clamped_rows(builder_, product_.left, row, kHeight, product_.rows);
    const Values zeros(size_t{2} * slab.panels * kHeight, builder_.zeros(lanes_));
    return builder_.loop(slab.begin, slab.end, unrolled(), zeros, [&](Value* first, Values sums) {
      on_pass(first);
      for (int64_t step = 0; step < unrolled(); step += terms_in_step_) {
        Value* term = builder_.plus(first, step);
        const Values weights = weights_at(slab, term);
        auto sum = sums.begin();
        for (const Place& place : left) {
          Value* x = builder_.CreateVectorSplat(
              lanes_, builder_.load(builder_.getFloatTy(), builder_.address(place, zero_, term)));
          for (Value* weight : weights) {
            *sum = multiply_add(x, weight, *sum);
            ++sum;
          }
        }
      }
      return sums;
    });
  }

  VectorBuilder& builder_;
  const Product& product_;
  int lanes_;
  int64_t panel_width_;
  int most_panels_;
  int64_t terms_in_step_;
  Value* zero_;
  Place decoded_;  ///< A slab's weights as the instructions take them, unless they are so already.
};

}  // namespace

void multiply_by_panels(VectorBuilder& builder, const Product& product) {
  PanelKernel(builder, product).write();
}

}  // namespace logos::cpu
