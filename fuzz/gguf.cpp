// The input is a GGUF file: its weights, settings, tokenizer and chat template.
#include "fuzz/support.h"
#include "runtime/formats/checkpoint.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  const std::filesystem::path model = save("input.gguf", text_of(data, size));
  try_reading([&] { explore(*open_checkpoint(model)); });
  try_reading([&] {
    end_tokens(model);
    const Tokenizer tokenizer(model);
    explore(tokenizer, "<|start|>the sky  is\n42 é 😀<|end|>");
    ChatFormat(model).encode(tokenizer, kConversation);
  });
  return 0;
}
