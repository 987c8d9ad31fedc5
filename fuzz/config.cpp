// The input is the small files of a model's folder: its settings, index and chat template.
#include "fuzz/support.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/formats/generation_config.h"
#include "runtime/formats/tensor_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos;
  using namespace logos::fuzz;
  if (const auto shard = folder() / "shard"; !std::filesystem::exists(shard)) {
    write_safetensors(shard, {{"w", Tensor(DType::F32, 2, 3)}});
  }
  std::string_view input = text_of(data, size);
  for (const char* name : {"config.json", "model.safetensors.index.json", "tokenizer_config.json",
                           "chat_template.jinja"}) {
    const std::string_view part = take_part(input);
    if (const std::filesystem::path path = save(name, part); part.empty()) remove(path);
  }
  try_reading([] { explore(*open_checkpoint(folder())); });
  try_reading([] { end_tokens(folder()); });
  try_reading([] { GenerationConfig(folder()).sampling({}); });
  try_reading([] { ChatFormat(folder()).spell(kConversation); });
  return 0;
}
