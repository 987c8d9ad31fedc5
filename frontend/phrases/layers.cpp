// The phrases for norms, RoPE, and work that is split among ranks.
#include <fmt/format.h>

#include "frontend/limits.h"
#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

/// The sentence with `reading`, such as " per row", put before the epsilon or else at the phrase's
/// end.
std::string with_reading(Call& call, std::string_view reading) {
  std::string phrase = text_at(call.expr().span);
  const size_t epsilon =
      call.has("E") ? lowercase(phrase).rfind(" with epsilon") : std::string::npos;
  phrase.insert(std::min(epsilon, phrase.size()), reading);
  return text_with(call.builder().sentence(), call.expr().span, phrase);
}

/// How many items each segment of a norm has.
int64_t segment_of(Call& call, op::NormKind kind) {
  const TensorType& type = call.tensor("X")->type;
  if (call.has_clause("per") && call.has_clause("as")) {
    fail(Fault::Malformed, call.expr().span, "`per row` or `as a whole`", "both");
  }
  if (call.has_clause("per")) return call.head_width("X", call.count("H"));
  if (call.has_clause("as")) call.fixed_tensor("X");
  const bool cuts_whole =
      call.has("H") || call.has_clause("as") || (kind == op::NormKind::Rms && !call.has("W"));
  // A tensor that is no matrix has no other reading than along its last axis.
  if (type.rank() != 2 && !call.has_clause("as")) return call.head_width("X", call.count("H"));
  if (!cuts_whole) return type.cols();
  if (type.has_fixed_rows()) {
    const int64_t segment = call.divided("X", Measure::Items, call.count("H"), "{} heads", "H");
    if (type.cols() % segment == 0 || call.has_clause("as")) return segment;
  }
  Diagnostic diagnostic = diagnose(Fault::SegmentSpansRows, call.expr().span, call.label("X"),
                                   call.builder().shape_of(type));
  if (type.cols() % call.count("H") == 0)
    diagnostic.offers.push_back(with_reading(call, " per row"));
  if (type.has_fixed_rows()) diagnostic.offers.push_back(with_reading(call, " as a whole"));
  diagnostic.sentence = call.builder().sentence();
  throw Failure(std::move(diagnostic));
}

Value norm(Call& call, op::NormKind kind) {
  Builder& builder = call.builder();
  call.with_axes("X", 1);
  const int64_t segment = segment_of(call, kind);
  const TensorType type = call.tensor("X")->type;
  std::vector<TensorRef> operands{call.tensor("X")};
  if (call.has("R")) operands[0] = map_slots(call, Pointwise::Add, {"X", "R"});
  if (operands[0]->type.shape != type.shape) call.fail_shape("R", builder.shape_of(type));
  if (call.has("W") && !type.from_end(1).is_fixed()) call.fixed_tensor("X");
  const bool spans_rows = type.cols() % segment != 0;
  if (spans_rows) {
    operands[0] = builder.reshape(operands[0], type.rows() * type.cols() / segment, segment);
  }
  for (const Call::SlotName slot : {"W", "B"}) {
    if (call.has(slot)) operands.push_back(call.vector_of(slot, segment));
  }
  const double epsilon = kind == op::NormKind::Softmax ? 0 : call.magnitude("E", kDefaultEpsilon);
  const TensorType& shape = operands[0]->type;
  const TensorRef result =
      builder.add(op::Norm{kind, segment, epsilon}, operands, with_width(shape, shape.cols()));
  return spans_rows ? builder.reshape(result, type.shape) : result;
}

Value rope(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorRef& cosines = call.matrix("RC");
  const TensorRef& sines = call.tensor_shaped("RS", cosines->type);
  const int64_t rotated = 2 * cosines->type.cols();
  const int64_t head_width = call.has("H") ? call.head_width("X", call.count("H")) : rotated;
  if (x->type.cols() % head_width != 0) {
    call.fail(Fault::DoesNotDivide, "X", {"X", "RC"},
              fmt::format("the {} columns of {}", x->type.cols(), call.label("X")),
              fmt::format("heads of {}, twice the tables' width", rotated));
  }
  if (rotated > head_width) {
    call.fail_shape("RC", fmt::format("at most half a head of {} wide", head_width));
  }
  const TensorType type = with_width(x->type, x->type.cols());
  if (call.has("P"))
    return call.builder().add(op::Rope{head_width, call.position("P", x->type, "RC")},
                              {x, cosines, sines}, type);
  if (!cosines->type.is_one_row() && cosines->type.from_end(2) != x->type.from_end(2)) {
    call.fail_shape("RC", fmt::format("1 or {} rows long, since no position is given",
                                      call.builder().spelled(x->type.from_end(2))));
  }
  return call.builder().add(op::Rope{head_width}, {x, cosines, sines}, type);
}

/// `place` counts the axes from the last.
Meaning split_along(int place) {
  return [place](Call& call) -> Value {
    const TensorRef& weight = call.tensor("W");
    const int64_t unit = call.has("N") ? call.integer("N", 1, limit::kCount) : 1;
    const int axis = weight->type.rank() - place;
    if (call.outside().environment().ranks == 1 || axis < 0) return weight;
    const TensorRef marked = call.builder().add(op::Split{axis, unit}, {weight}, weight->type);
    marked->weight_name = weight->weight_name;
    marked->format = weight->format;
    return marked;
  };
}

}  // namespace

void add_layer_phrases(Vocabulary& vocabulary) {
  using enum op::NormKind;
  const auto norm_of = [](op::NormKind kind) {
    return [kind](Call& call) { return norm(call, kind); };
  };
  vocabulary.start_subject("Layers of a network");
  vocabulary
      .add(
          "rmsnorm of <X> [plus <R>] [with weight <W>] [across <#H> heads|head] [per row] [as a "
          "whole] "
          "[with epsilon <#E>]",
          norm_of(Rms))
      .about("Each row divided by its root mean square, times W. Epsilon is 1e-6 by default.",
             "rmsnorm of X with weight V => F.rms_norm(X, (7,), V[0], 1e-6)");
  vocabulary
      .add("l2norm of <X> [across <#H> heads|head] [per row] [as a whole] [with epsilon <#E>]",
           norm_of(L2))
      .about("Each row divided by sqrt(its sum of squares + epsilon).",
             "l2norm of X per row with epsilon 0 => F.normalize(X)");
  vocabulary
      .add("layernorm of <X> [with weight <W> [and bias <B>]] [with epsilon <#E>]", norm_of(Layer))
      .about("Each row with a mean of 0 and a population variance of 1, times W, plus B.",
             "layernorm of X with weight V and bias B => F.layer_norm(X, (7,), V[0], B[0], 1e-6)");
  vocabulary.add("softmax of <X>", norm_of(Softmax))
      .about("The softmax of each row: exp(X) divided by its row sums.",
             "softmax of X => X.softmax(-1)");
  vocabulary.start_subject("Several processes");
  vocabulary.add("the rank", [](Call& call) { return call.outside().environment().rank; })
      .about("This process's number under `mpirun`, from 1.", "the rank");
  vocabulary.add("the rank count", [](Call& call) { return call.outside().environment().ranks; })
      .about("How many processes run the program.", "the rank count");
  vocabulary
      .add("<X> summed across the ranks", Level::Product,
           [](Call& call) {
             const TensorRef& x = call.tensor("X");
             return call.builder().add(op::RankSum{call.outside().environment().ranks}, {x},
                                       with_width(x->type, x->type.cols()));
           })
      .about("The sum of every process's X: an all-reduce.", "X summed across the ranks");
  vocabulary
      .add("<W> split by rows across the ranks [in units of <#N>]", Level::Product, split_along(2))
      .about("W itself. Each process holds some of its rows, and the compiler shares out the work.",
             "X projected by (Y split by rows across the ranks) => X @ Y.T");
  vocabulary
      .add("<W> split by columns across the ranks [in units of <#N>]", Level::Product,
           split_along(1))
      .about("The same for its columns.",
             "X projected by (Y split by columns across the ranks) => X @ Y.T");

  vocabulary.start_subject("Attention");
  vocabulary
      .add("rope of <X> with cos <RC> and sin <RS> [from position <#P>] [across <#H> heads|head]",
           rope)
      .about("RoPE: rotates each head's pairs of columns (i, i + half) by the tables' angles.",
             "rope of (X joined with Y) with cos V and sin B => torch.hstack([X * V - Y * B, X * B "
             "+ Y * V])");
}

}  // namespace logos::frontend
