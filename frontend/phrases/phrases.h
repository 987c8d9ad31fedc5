// The built-in phrases. Each file in this folder adds one family, and phrases.cpp puts them in
// order.
#pragma once

#include "frontend/reading/phrase.h"
#include "frontend/tracing/call.h"

namespace logos::frontend {

inline constexpr double kDefaultEpsilon = 1e-6;

void add_operators(Vocabulary& vocabulary);
void add_pointwise_phrases(Vocabulary& vocabulary);
void add_item_phrases(Vocabulary& vocabulary);
void add_commands(Vocabulary& vocabulary);
void add_declarations(Vocabulary& vocabulary);
void add_literal_phrases(Vocabulary& vocabulary);
void add_checkpoint_phrases(Vocabulary& vocabulary);
void add_shape_phrases(Vocabulary& vocabulary);
void add_layer_phrases(Vocabulary& vocabulary);
void add_attention_phrases(Vocabulary& vocabulary);
void add_recurrent_phrases(Vocabulary& vocabulary);
void add_expert_phrases(Vocabulary& vocabulary);
void add_numerics_phrases(Vocabulary& vocabulary);
void add_formula_phrases(Vocabulary& vocabulary);
void add_matmul_phrases(Vocabulary& vocabulary);
void add_reduction_phrases(Vocabulary& vocabulary);
void add_gradient_phrases(Vocabulary& vocabulary);

void add_reduction_primitives(Vocabulary& vocabulary);
void add_formula_primitives(Vocabulary& vocabulary);
void add_slice_primitives(Vocabulary& vocabulary);
void add_gradient_primitives(Vocabulary& vocabulary);

/// A term that reads the tensor in the slot X at `indices`. `place` has their source, for errors.
TensorRef item_term(Call& call, const std::vector<const Expr*>& place,
                    const std::vector<Value>& indices);

/// The index from 0 of the item of `whole` that `X[i, j, k]` names.
int64_t index_at(const Value& whole, const Expr& lookup, const std::vector<int64_t>& place,
                 Interpreter& interpreter);

/// Evaluates the indices of `X[i, j, k]`.
std::vector<int64_t> place_in(const Expr& lookup, Interpreter& interpreter);

/// A variable that counts the rows of a matrix, or of each in a stack.
TensorRef row_variable(Call& call, const TensorType& type);

/// Adds a recurrent op, whose last operand is the state in the slot S, and moves that state on.
TensorRef advance_state(Call& call, const Op& op, std::vector<TensorRef> operands,
                        const TensorType& state_type, const TensorType& type,
                        std::shared_ptr<const Graph> body = nullptr);

/// Applies `function` elementwise to the tensors and numbers in `slots`, which must broadcast.
TensorRef map_slots(Call& call, Pointwise function, const std::vector<Call::SlotName>& slots);

/// For a function of the slot X that keeps Ints; see `Interpreter::note_as_real`.
void pass_on_truncation(Call& call, Pointwise function);

/// The sum or the difference of the slots A and B, whatever they hold.
Value add_values(Call& call);
Value subtract_values(Call& call);

/// The lengths that the list in a slot holds.
Shape shape_in(Call& call, Call::SlotName slot);

/// The distinct axes of the tensor in `of` that the list in a slot holds. They count from 1 there,
/// and from 0 in the result.
std::vector<int> axes_in(Call& call, Call::SlotName slot, Call::SlotName of);

bool are_equal(const Value& left, const Value& right);

/// Gives the name or the item in `target` the value that `source` gave.
void set_place(Call& call, const Expr& target, Value value, const Expr& source);

/// The type that the slots SHAPE and KIND state. It fails on a run-time size.
TensorType fixed_type(Call& call);
/// `tensor`, with the names that `type` gives its axes. A Tensor's data has no such names.
TensorRef typed(TensorRef tensor, const TensorType& type);

/// A tensor for data that the program has written out. If the program declares its inputs, this is
/// a constant, so that the compiled program takes no further ones.
TensorRef local_tensor(Call& call, Tensor data);

}  // namespace logos::frontend
