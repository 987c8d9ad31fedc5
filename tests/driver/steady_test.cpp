// A long generation holds no more memory at its end than near its start.
#include <doctest/doctest.h>

#ifdef __GLIBC__
#include <malloc.h>

#include "driver/compiler.h"
#include "driver/models/inference.h"
#include "runtime/formats/tensor_file.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

size_t heap_bytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

TEST_CASE_FIXTURE(ScratchFolder, "10,000 decode steps leave the heap as it was") {
  write("config.json", R"({"model_type": "llama", "vocab_size": 8, "hidden_size": 8,
      "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1,
      "max_position_embeddings": 16384, "tie_word_embeddings": true})");
  const Tensor matrix(DType::F32, 8, 8);
  const Tensor gains(DType::F32, 1, 8);
  TensorsByName weights{{"model.embed_tokens.weight", matrix}, {"model.norm.weight", gains}};
  for (const std::string name : {"input_layernorm", "post_attention_layernorm"}) {
    weights["model.layers.0." + name + ".weight"] = gains;
  }
  for (const std::string name : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o",
                                 "mlp.gate", "mlp.up", "mlp.down"}) {
    weights["model.layers.0." + name + "_proj.weight"] = matrix;
  }
  write_safetensors(path() / "model.safetensors", weights);

  constexpr int64_t kWarmUp = 100;
  constexpr int64_t kSteps = 10000;
  const Compiler compiler({.target_options = {.threads = 1}});
  const std::unique_ptr<Engine> engine = compiler.make_engine();
  Model model(path(), {.context = 16384});
  Sequence sequence(model, *engine);
  std::vector<size_t> held;
  held.reserve(kWarmUp + kSteps);
  generate(sequence, std::vector<int64_t>{1}, {kWarmUp + kSteps, {}},
           [&](int64_t) { held.push_back(heap_bytes()); });

  REQUIRE(std::ssize(held) == kWarmUp + kSteps);
  INFO("from ", held[kWarmUp], " to ", held.back(), " bytes");
  // The allocator's own caches settle a little; one byte a step would be more.
  CHECK(held.back() < held[kWarmUp] + kSteps);
}

}  // namespace
}  // namespace logos
#endif
