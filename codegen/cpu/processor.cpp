#include "codegen/cpu/processor.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

#include "ir/diagnostic.h"

namespace logos::cpu {

Processor find_processor(const std::string& arch) {
  static const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  if (arch == "x86-64-v2") return {arch, "", 4, 16, host.lookup("sse4.2")};
  if (arch == "x86-64-v3") return {arch, "", 8, 16, host.lookup("avx2")};
  if (arch == "x86-64-v4") return {arch, "", 16, 32, host.lookup("avx512bw")};
  if (!arch.empty() && arch != "native") {
    throw Error("the cpu target has no architecture '" + arch +
                "'; it has native, x86-64-v2, x86-64-v3 and x86-64-v4");
  }

  Processor processor{llvm::sys::getHostCPUName().str(), ""};
  for (const auto& feature : host) {
    if (!processor.features.empty()) processor.features += ',';
    processor.features += (feature.second ? "+" : "-") + feature.first().str();
  }
  if (host.lookup("avx2")) processor.lanes = 8;
  if (host.lookup("avx512bw")) processor.lanes = 16;
  if (host.lookup("avx512bw") || host.lookup("neon")) processor.registers = 32;
  return processor;
}

}  // namespace logos::cpu
