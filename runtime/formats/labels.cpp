#include "runtime/formats/labels.h"

#include "runtime/formats/folder_checkpoint.h"
#include "runtime/system/json.h"

namespace logos {

Labels read_labels(const std::filesystem::path& folder, int64_t count) {
  const Json config = read_settings(folder / kConfigFile);
  Labels labels;
  labels.are_independent =
      count == 1 || member(config, "problem_type") == "multi_label_classification";
  for (int64_t id = 0; id < count; ++id) {
    const Json& name = member(member(config, "id2label"), std::to_string(id));
    labels.names.push_back(name.is_string() ? name.get<std::string>()
                                            : "LABEL_" + std::to_string(id));
  }
  return labels;
}

}  // namespace logos
