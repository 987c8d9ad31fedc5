#include <fmt/format.h>

#include <csignal>
#include <map>
#include <set>

#include "cli/commands.h"
#include "cli/setup.h"
#include "ir/files_read.h"
#include "runtime/ranks.h"

namespace logos::cli {
namespace {

constexpr int kFault = 1;
constexpr int kWrongCommandLine = 2;

void dispatch(const Arguments& arguments) {
  const std::map<std::string, void (*)(const Arguments&)> commands{
      {"run", run_command},           {"check", check_command},   {"build", build_command},
      {"explain", explain_command},   {"verify", verify_command}, {"classes", classes_command},
      {"generate", generate_command}, {"score", score_command},   {"bench", bench_command},
      {"tokenize", tokenize_command}, {"lsp", lsp_command},       {"phrases", phrases_command},
      {"tune", tune_command},         {"embed", embed_command},   {"classify", classify_command},
      {"serve", serve_command}};
  const std::set<std::string> shared_among_ranks{"run",   "generate", "score", "explain",
                                                 "bench", "verify",   "serve"};
  if (shared_among_ranks.contains(arguments.command)) join_ranks();
  if (!arguments.emit.empty()) {
    emit_command(arguments);
    // A file that was asked for is still written.
    if (arguments.output.empty() && arguments.html.empty()) return check_given_schedules();
  }
  commands.at(arguments.command)(arguments);
  check_given_schedules();
}

int exit_status(int count, const char* const* words) {
  try {
    if (const std::optional<Arguments> arguments = parse_arguments(count, words))
      dispatch(*arguments);
    leave_ranks();
    return 0;
  } catch (const UsageError& error) {
    complain(error.what(), "see `logosc --help` and `logosc COMMAND --help`");
    return kWrongCommandLine;
  } catch (const Error& error) {
    complain(error);
  } catch (const std::logic_error& error) {
    complain(fmt::format("this is a fault in logosc, not in your program: {}", error.what()));
  } catch (const std::bad_alloc&) {
    complain("out of memory");
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return kFault;
}

}  // namespace
}  // namespace logos::cli

int main(int count, char** words) {
  // A limit on the size of files then fails a write, as a full disk does, and does not kill.
  std::signal(SIGXFSZ, SIG_IGN);
  logos::record_files_read();
  return logos::cli::exit_status(count, words);
}
