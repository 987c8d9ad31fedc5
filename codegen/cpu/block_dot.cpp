#include "codegen/cpu/block_dot.h"

#include <algorithm>
#include <numeric>

#include "codegen/cpu/byte_products.h"

namespace logos::cpu {
namespace {

using llvm::Value;

constexpr int kSteps = kRun / 4;
constexpr uint32_t kEachByte = 0x01010101;

/// A record's quants are followed by its scale, and by a sum for each of one or two groups.
constexpr int64_t kScaleField = kRun;
constexpr int64_t kSumsField = kScaleField + 4;
constexpr int64_t kRecordBytes = 48;

/// Bytes are multiplied in blocks of this many rows by this many panels, so that each vector that
/// is loaded serves several sums. Any extra row works on scratch that nothing reads.
constexpr int64_t kBlockRows = 4;
constexpr int64_t kBlockPanels = 2;

/// A taller tile belongs to a prompt, which seldom has one row and is not worth a second kernel.
constexpr int64_t kMostRowsInBatch = 32;

int groups_in_run(const BlockFormat& format) { return format.group == 0 ? 1 : kRun / format.group; }

int zero_of(const Processor& processor, const BlockFormat& format) {
  return format.zero + ByteProducts::bias(processor, format);
}

int block_rows(int64_t rows) { return static_cast<int>(std::min(rows, kBlockRows)); }
int64_t padded_rows(int64_t rows) { return round_up(rows, block_rows(rows)); }

/// One run of one panel, in registers: a weight is its group's scale * (quant - zero) - minimum.
struct Run {
  Values steps;
  Values scales;
  Value* negated_minimum = nullptr;
};

/// For one row, each of several panels has an accumulator in a register. For many, a run
/// is decoded once and every row in turn is multiplied by it, with its accumulator in memory.
class BlockKernel {
 public:
  /// `rows` is the product's, or 1 to multiply only its first.
  BlockKernel(VectorBuilder& builder, const BlockProduct& product, int64_t rows)
      : builder_(builder),
        product_(product),
        rows_(rows),
        format_(product.right.format()),
        lanes_(builder.processor().lanes),
        fields_(panel_block_of(format_, lanes_)),
        words_(llvm::FixedVectorType::get(builder.getInt32Ty(), lanes_)) {}

  void write() {
    if (rows_ == 1) {
      return for_streams(builder_, product_.cols, lanes_, panel_bytes(),
                         [&](const Values& starts) { write_one_row(starts); });
    }
    const int64_t panels =
        has_bytes() ? std::min(kBlockPanels, ceil_div(product_.cols.size, lanes_)) : 1;
    builder_.for_each(builder_.index(0), product_.cols.count, panels * lanes_,
                      [&](Value* col) { write_many_rows(col, panels); });
  }

 private:
  /// Replaces the accumulator of one of a block's rows and panels.
  using Change = std::function<Value*(Value* sum)>;
  using Accumulate = std::function<void(int row, int64_t panel, const Change&)>;

  /// Adds a part of one run's products to each block of rows.
  using Update = std::function<void(Value* first_row, const Accumulate&)>;
  using ForBlocks = std::function<void(const Update&)>;

  bool has_bytes() const { return product_.records != nullptr; }
  int height() const { return has_bytes() ? block_rows(rows_) : 1; }

  void write_one_row(const Values& cols) {
    Value* zero = builder_.index(0);
    Values panels;
    for (Value* col : cols) panels.push_back(panel_at(col));
    const Values zeros(cols.size(), builder_.zeros(lanes_));
    const Values sums = builder_.loop(
        zero, builder_.index(product_.depth / kRun), 1, zeros, [&](Value* run, Values next) {
          for (size_t stream = 0; stream < panels.size(); ++stream) {
            const auto accumulate = [&](int, int64_t, const Change& change) {
              next[stream] = change(next[stream]);
            };
            multiply_run({panels[stream]}, run,
                         [&](const Update& update) { update(zero, accumulate); });
          }
          return next;
        });
    for (size_t stream = 0; stream < cols.size(); ++stream)
      builder_.write(product_.result, result_at(zero, cols[stream]), sums[stream]);
  }

  /// A panel past the last repeats it, into the result's padding.
  void write_many_rows(Value* col, int64_t count) {
    const auto for_blocks = [&](const Update& update) {
      builder_.for_each(builder_.index(0), product_.rows.count, height(), [&](Value* first) {
        update(first, [&](int row, int64_t panel, const Change& change) {
          const Cursor at =
              result_at(builder_.plus(first, row), builder_.plus(col, panel * lanes_));
          builder_.write(product_.result, at, change(builder_.read(product_.result, at)));
        });
      });
    };
    Values panels;
    for (int64_t panel = 0; panel < count; ++panel) {
      panels.push_back(panel_at(builder_.least(builder_.plus(col, panel * lanes_),
                                               builder_.plus(product_.cols.count, -1))));
    }
    for_blocks([&](Value*, const Accumulate& accumulate) {
      for (int which = 0; which < height() * count; ++which)
        accumulate(which % height(), which / height(),
                   [&](Value*) { return builder_.zeros(lanes_); });
    });
    builder_.for_each(builder_.index(0), builder_.index(product_.depth / kRun), 1,
                      [&](Value* run) { multiply_run(panels, run, for_blocks); });
  }

  void multiply_run(const Values& panels, Value* number, const ForBlocks& for_blocks) {
    const int64_t run_bytes = fields_.bytes * kRun / format_.size;
    std::vector<Run> runs;
    for (Value* panel : panels) {
      prefetch_stream(builder_, builder_.CreatePtrAdd(panel, builder_.times(number, run_bytes)),
                      run_bytes);
      runs.push_back(read_run(panel, number));
    }
    if (!has_bytes()) return multiply_reals(runs[0], number, for_blocks);
    for (int group = 0; group < groups_in_run(format_); ++group)
      multiply_bytes(runs, number, group, for_blocks);
  }

  void multiply_bytes(const std::vector<Run>& runs, Value* number, int64_t group,
                      const ForBlocks& for_blocks) {
    const int64_t steps = kSteps / groups_in_run(format_);
    std::vector<Values> weights;
    for (const Run& run : runs) {
      const auto first = run.steps.begin() + group * steps;
      weights.emplace_back(first, first + steps);
    }
    ByteProducts products(builder_, format_, weights, rows_ > 1);
    Value* records = builder_.CreatePtrAdd(
        product_.records, builder_.times(number, padded_rows(product_.rows.size) * kRecordBytes));
    for_blocks([&](Value* first_row, const Accumulate& accumulate) {
      Value* first = builder_.CreatePtrAdd(records, builder_.times(first_row, kRecordBytes));
      const auto field = [&](int row, llvm::Type* type, int64_t at) {
        return builder_.CreateVectorSplat(
            lanes_, builder_.load(type, offset(first, row * kRecordBytes + at)));
      };
      const std::vector<Values> dots = products.sums(height(), [&](int row, int step) {
        return field(row, builder_.getInt32Ty(), 4 * (group * steps + step));
      });
      for (int row = 0; row < height(); ++row) {
        Value* scale = field(row, builder_.getFloatTy(), kScaleField);
        Value* correction = field(row, builder_.getFloatTy(), kSumsField + 4 * group);
        for (int64_t panel = 0; panel < std::ssize(runs); ++panel) {
          accumulate(row, panel, [&](Value* sum) {
            return add_scaled(sum, dots[row][panel], scale, correction, runs[panel], group);
          });
        }
      }
    });
  }

  /// `scale` and `correction` are from the row's record.
  Value* add_scaled(Value* sum, Value* dot, Value* scale, Value* correction, const Run& run,
                    int64_t group) {
    dot = builder_.CreateSIToFP(dot, sum->getType());
    dot = zero_of(builder_.processor(), format_) == 0
              ? builder_.CreateFMul(dot, scale)
              : builder_.multiply_add(dot, scale, correction);
    sum = builder_.multiply_add(dot, run.scales[group], sum);
    return format_.has_minima ? builder_.multiply_add(correction, run.negated_minimum, sum) : sum;
  }

  /// Eight terms' weights are decoded at a time, which is what the registers hold.
  void multiply_reals(const Run& run, Value* number, const ForBlocks& for_blocks) {
    constexpr int kTerms = 8;
    for (int first = 0; first < kRun; first += kTerms) {
      Value* scale = run.scales[first * run.scales.size() / kRun];
      Value* base =
          format_.has_minima
              ? run.negated_minimum
              : builder_.CreateFMul(scale, llvm::ConstantFP::get(scale->getType(), -format_.zero));
      Values weights;
      for (int term = first; term < first + kTerms; ++term) {
        Value* quant =
            builder_.CreateAShr(builder_.CreateShl(run.steps[term / 4], 24 - 8 * (term % 4)), 24);
        weights.push_back(
            builder_.multiply_add(builder_.CreateSIToFP(quant, scale->getType()), scale, base));
      }
      for_blocks([&](Value* row, const Accumulate& accumulate) {
        accumulate(0, 0, [&](Value* sum) {
          for (int term = 0; term < kTerms; ++term) {
            Value* x = builder_.address(product_.left, row,
                                        builder_.plus(builder_.times(number, kRun), first + term));
            sum = builder_.multiply_add(
                builder_.CreateVectorSplat(lanes_, builder_.load(builder_.getFloatTy(), x)),
                weights[term], sum);
          }
          return sum;
        });
      });
    }
  }

  Run read_run(Value* panel, Value* number) {
    Value* runs_in_block = builder_.index(format_.size / kRun);
    Value* block = builder_.CreatePtrAdd(
        panel, builder_.times(builder_.CreateUDiv(number, runs_in_block), fields_.bytes));
    Value* within =
        format_.size == kRun ? builder_.index(0) : builder_.CreateURem(number, runs_in_block);
    Run run{read_steps(builder_.CreatePtrAdd(offset(block, fields_.quants),
                                             builder_.times(within, fields_.run_bytes))),
            {}};

    llvm::Type* reals = builder_.real_vector(lanes_);
    const auto halves = [&](int64_t at) {
      return builder_.CreateFPExt(
          builder_.load(words_->getWithNewType(builder_.getHalfTy()), offset(block, at)), reals);
    };
    Value* first_group = builder_.CreatePtrAdd(
        block, builder_.times(within, int64_t{groups_in_run(format_)} * lanes_));
    const auto times_group = [&](Value* factor, int64_t at) {
      return builder_.CreateFMul(
          factor, builder_.CreateSIToFP(builder_.load(words_->getWithNewType(builder_.getInt8Ty()),
                                                      offset(first_group, at)),
                                        reals));
    };
    Value* scale = halves(0);
    for (int64_t group = 0; group < groups_in_run(format_); ++group) {
      run.scales.push_back(
          format_.group == 0 ? scale : times_group(scale, fields_.group_scales + group * lanes_));
    }
    if (format_.has_minima)
      run.negated_minimum =
          builder_.CreateFNeg(times_group(halves(fields_.minima), fields_.group_minima));
    return run;
  }

  Values read_steps(Value* quants) {
    const auto vector = [&](int64_t index) {
      return builder_.load(words_, offset(quants, index * 4 * lanes_));
    };
    Values steps;
    for (int step = 0; step < kSteps; ++step) {
      if (format_.low_bits == 8) {
        steps.push_back(vector(step));
        continue;
      }
      Value* quant =
          builder_.CreateAnd(builder_.CreateLShr(vector(step % 4), step / 4 * 4), 15 * kEachByte);
      if (format_.high_bits != 0) {
        const int bit = step * format_.high_bits;
        Value* high = vector(4 + bit / 8);
        high = bit % 8 < 4 ? builder_.CreateShl(high, 4 - bit % 8)
                           : builder_.CreateLShr(high, bit % 8 - 4);
        quant = builder_.CreateOr(
            quant, builder_.CreateAnd(high, (((1U << format_.high_bits) - 1) << 4) * kEachByte));
      }
      steps.push_back(quant);
    }
    return steps;
  }

  int64_t panel_bytes() const { return product_.depth / format_.size * fields_.bytes; }
  Value* offset(Value* pointer, int64_t bytes) {
    return builder_.CreatePtrAdd(pointer, builder_.index(bytes));
  }
  Cursor result_at(Value* row, Value* col) const {
    return {row, col, tile::Direction::Cols, lanes_};
  }

  Value* panel_at(Value* col) {
    Value* number =
        builder_.CreateUDiv(builder_.CreateAdd(product_.right.col, col), builder_.index(lanes_));
    return builder_.CreatePtrAdd(product_.right.buffer, builder_.times(number, panel_bytes()));
  }

  VectorBuilder& builder_;
  const BlockProduct& product_;
  int64_t rows_;
  const BlockFormat& format_;
  int lanes_;
  PanelBlock fields_;
  llvm::Type* words_;
};

/// Made unsigned, bytes are summed by one instruction.
Value* sum_of_bytes(VectorBuilder& builder, Value* bytes, int first, int count) {
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  Value* raised = builder.CreateXor(builder.CreateShuffleVector(bytes, lanes), 0x80);
  Value* sum = builder.CreateAddReduce(
      builder.CreateZExt(raised, raised->getType()->getWithNewType(builder.getInt32Ty())));
  return builder.CreateSub(sum, builder.getInt32(128 * count));
}

}  // namespace

int64_t record_bytes(int64_t rows, int64_t depth) {
  return padded_rows(rows) * depth / kRun * kRecordBytes;
}

void write_records(VectorBuilder& builder, const BlockPlace& left, const Extent& rows,
                   int64_t depth, const BlockFormat& weights, const RecordPlace& place) {
  const int zero = zero_of(builder.processor(), weights);
  const int groups = zero == 0 && !weights.has_minima ? 0 : groups_in_run(weights);
  builder.for_each(builder.index(0), rows.count, 1, [&](Value* row) {
    builder.for_each(builder.index(0), builder.index(depth / kRun), 1, [&](Value* run) {
      const RunAddress from = address_of_run(builder, left, row, builder.times(run, kRun));
      Value* number = builder.CreateAdd(builder.times(run, padded_rows(place.rows)),
                                        builder.plus(row, place.first_row));
      Value* record = builder.CreatePtrAdd(place.records, builder.times(number, kRecordBytes));
      const auto put = [&](int64_t field, Value* value) {
        builder.CreateAlignedStore(value, builder.CreatePtrAdd(record, builder.index(field)),
                                   llvm::Align());
      };
      Value* quants =
          builder.load(llvm::FixedVectorType::get(builder.getInt8Ty(), kRun), from.quants);
      Value* scale =
          builder.CreateFPExt(builder.load(builder.getHalfTy(), from.scale), builder.getFloatTy());
      put(0, quants);
      put(kScaleField, scale);
      for (int group = 0; group < groups; ++group) {
        Value* sum = sum_of_bytes(builder, quants, group * kRun / groups, kRun / groups);
        if (zero != 0)
          sum = builder.CreateMul(sum, llvm::ConstantInt::getSigned(sum->getType(), -zero));
        put(kSumsField + int64_t{4} * group,
            builder.CreateFMul(builder.CreateSIToFP(sum, builder.getFloatTy()), scale));
      }
    });
  });
}

void multiply_blocks(VectorBuilder& builder, const BlockProduct& product) {
  const Extent& rows = product.rows;
  if (llvm::isa<llvm::Constant>(rows.count) || rows.size > kMostRowsInBatch) {
    return BlockKernel(builder, product, rows.size).write();
  }
  // A batch is often down to one sequence. Both kernels add in one order, and give the same bits.
  Value* is_alone =
      builder.CreateZExt(builder.CreateICmpEQ(rows.count, builder.index(1)), rows.count->getType());
  builder.for_each(builder.index(0), is_alone, 1,
                   [&](Value*) { BlockKernel(builder, product, 1).write(); });
  builder.for_each(is_alone, builder.index(1), 1,
                   [&](Value*) { BlockKernel(builder, product, rows.size).write(); });
}

}  // namespace logos::cpu
