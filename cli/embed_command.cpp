#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/requirements.h"
#include "cli/setup.h"
#include "driver/models/embedding.h"
#include "driver/reports/stopwatch.h"
#include "driver/reports/wording.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/system/files.h"

namespace logos::cli {
namespace {

/// transformers leaves these files out of the cache, and vectors made without them would be wrong.
void seek_embedding_files(const std::string& model, const std::filesystem::path& folder) {
  const auto seek = [&](const std::string& file) {
    if (seek_model_file(model, file)) return;
    note(fmt::format("{} is not in the cache, and the hub did not say whether {} has one", file,
                     model));
  };
  seek(kModulesFile);
  for (const std::string& file : files_of_modules(folder)) seek(file);
}

}  // namespace

std::unique_ptr<Embedder> load_embedder(const Arguments& arguments, const Compiler& compiler) {
  const std::filesystem::path folder = find_model(arguments.subject);
  seek_embedding_files(arguments.subject, folder);
  auto embedder = std::make_unique<Embedder>(folder, model_options(arguments));
  if (!arguments.output.empty()) check_output(arguments.output, folder);
  enforce_requirements(arguments, compiler, embedder->model().trace().graph);
  if (!embedder->config().is_stated) {
    note(
        fmt::format("the model has no {}, so a vector is the mean over a line's tokens, and is not "
                    "normalized",
                    kModulesFile));
  }
  return embedder;
}

void embed_command(const Arguments& arguments) {
  const Compiler compiler = make_compiler(arguments);
  LineReader lines(arguments.text_file);
  if (lines.count() == 0) throw file_error(arguments.text_file, "is empty");
  const std::unique_ptr<Engine> engine = compiler.make_engine();
  const std::unique_ptr<Embedder> embedder = load_embedder(arguments, compiler);
  if (const std::optional<int64_t> line = lines.first_with_carriage_return()) {
    note(fmt::format("line {} holds a carriage return, which does not end it", *line));
  }

  embedder->on_embedding = progress_bar("Embedding");
  const Stopwatch time;
  const EmbeddingCounts counts = embedder->embed(*engine, lines, arguments.output);
  remark(fmt::format("Embedded {}: {}", counted(lines.count(), "line"),
                     spell_speed(counts.tokens, time.seconds())));
  if (counts.blank_lines != 0) {
    note(fmt::format("{} got a vector too, so that rows and lines stay in step",
                     counted(counts.blank_lines, "blank line")));
  }
  if (counts.cut_lines != 0) {
    note(fmt::format("{} cut to {} tokens; the first is line {}",
                     counted(counts.cut_lines, "line") + (counts.cut_lines == 1 ? " was" : " were"),
                     embedder->most_tokens(), counts.first_cut_line));
  }
}

}  // namespace logos::cli
