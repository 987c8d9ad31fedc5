// The input is a model's name. Nothing is downloaded.
#include "runtime/formats/hub/hub_name.h"

#include "fuzz/support.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace logos::fuzz;
  const auto name = logos::parse_hub_name(std::string(text_of(data, size)));
  if (!name) return 0;
  for (const std::string& part : {name->repository, name->revision, name->tag, name->file}) {
    const std::string path = '/' + part;
    for (const char* start : {"//", "/.", "/-"})
      require(path.find(start) == std::string::npos, "no part is an option, or leaves the cache");
  }
  return 0;
}
