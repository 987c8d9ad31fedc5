#include "frontend/phrases/phrases.h"

namespace logos::frontend {

const Vocabulary& built_in_vocabulary() {
  static const Vocabulary kBuiltIn = [] {
    Vocabulary vocabulary;
    // `Set row P of T` comes before `Set X`, which would read the row as a value.
    for (const auto add :
         {add_operators, add_pointwise_phrases, add_item_phrases, add_shape_phrases, add_commands,
          add_declarations, add_literal_phrases, add_checkpoint_phrases, add_matmul_phrases,
          add_layer_phrases, add_attention_phrases, add_recurrent_phrases, add_expert_phrases,
          add_numerics_phrases, add_gradient_phrases, add_formula_phrases, add_reduction_phrases}) {
      add(vocabulary);
    }
    return vocabulary;
  }();
  return kBuiltIn;
}

}  // namespace logos::frontend
