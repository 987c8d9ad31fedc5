#include "lsp/server.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <utility>

#include "driver/reports/wording.h"
#include "lsp/analysis.h"
#include "lsp/channel.h"
#include "lsp/completion.h"

namespace logos::lsp {

using Json = nlohmann::json;

// The library finds these by the types' namespace, so they cannot be in an unnamed one.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, line, character)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, start, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Remark, ranges, text)

namespace {

namespace fs = std::filesystem;

constexpr const char* kQuickFix = "quickfix";

enum class Code : int32_t {
  ParseError = -32700,
  InvalidRequest = -32600,
  MethodNotFound = -32601,
  InvalidParams = -32602,
  InternalError = -32603,
  NotInitialized = -32002,
  Cancelled = -32800,
  ContentModified = -32801,
};

struct Refusal {
  Code code;
  std::string message;
};

/// A module on disk may hold bytes that are not UTF-8, and a message may quote them.
void send_json(int descriptor, const Json& message) {
  send(descriptor, message.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void tell_editor(Json message) {
  message["jsonrpc"] = "2.0";
  send_json(STDOUT_FILENO, message);
}

void answer(const Json& id, const Json& result) { tell_editor({{"id", id}, {"result", result}}); }

void refuse(const Json& id, const Refusal& refusal) {
  tell_editor({{"id", id}, {"error", {{"code", refusal.code}, {"message", refusal.message}}}});
}

void notify(const char* method, const Json& params) {
  tell_editor({{"method", method}, {"params", params}});
}

Json spell(const Problem& problem) {
  Json diagnostic{{"range", problem.range},
                  {"severity", problem.severity},
                  {"source", "logosc"},
                  {"message", problem.message}};
  if (!problem.code.empty()) diagnostic["code"] = problem.code;
  for (const auto& [uri, range, message] : problem.related) {
    diagnostic["relatedInformation"].push_back(
        {{"location", {{"uri", uri}, {"range", range}}}, {"message", message}});
  }
  return diagnostic;
}

Json spell(const Edit& edit) { return {{"range", edit.range}, {"newText", edit.text}}; }

/// The protocol's code actions for a problem, each with the sentence that it would replace.
Json quick_fixes(const Problem& problem, const std::string& uri) {
  Json fixes = Json::array();
  for (const Edit& edit : problem.fixes) {
    Json action{{"title", edit.text}, {"kind", kQuickFix}};
    action["diagnostics"].push_back(spell(problem));
    action["edit"]["changes"][uri].push_back(spell(edit));
    fixes.push_back({{"sentence", edit.range}, {"action", std::move(action)}});
  }
  return fixes;
}

Json actions_in(const Json& fixes, const Range& range) {
  Json actions = Json::array();
  for (const Json& fix : fixes) {
    const Range sentence = fix["sentence"];
    if (range.start <= sentence.end && sentence.start <= range.end)
      actions.push_back(fix["action"]);
  }
  return actions;
}

/// Whether a request for code actions leaves room for quick fixes.
bool wants_quick_fixes(const Json& params) {
  const Json::json_pointer only("/context/only");
  return !params.contains(only) || !params.at(only).is_array() ||
         std::ranges::any_of(params.at(only), [](const Json& kind) { return kind == kQuickFix; });
}

Json hover_at(const std::vector<Remark>& remarks, Position position) {
  for (const Remark& remark : remarks) {
    for (const Range& range : remark.ranges) {
      if (position < range.start || position >= range.end) continue;
      return {{"contents", {{"kind", "markdown"}, {"value", remark.text}}}, {"range", range}};
    }
  }
  return nullptr;
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

struct OpenFile {
  Document document;
  int64_t version;
  bool is_checked = false;  ///< If not, what follows may be from an older text, or incomplete.
  Json diagnostics = Json::array();
  Json fixes = Json::array();
  std::vector<Remark> remarks{};
  std::set<std::string> modules{};
};

/// A request that waits for its file to be checked.
struct Question {
  Json id;
  std::string uri;
  std::function<Json(const OpenFile&)> answer_from;
};

/// Answers at once whatever it can. Checking a file may take any time, so a Worker does that, for
/// one file after another, and an edit ends it.
class Server {
 public:
  Server(const Compiler& compiler, const Options& options)
      : compiler_(compiler), options_(options) {}

  void run() {
    Inbox editor(STDIN_FILENO);
    while (!has_left_) {
      if (!worker_ && !is_shut_down_) start_next_check();
      if (&wait_for_either(editor, worker_ ? &worker_->inbox() : nullptr) != &editor) {
        hear_worker();
        continue;
      }
      has_left_ = !editor.receive();
      for (auto message = editor.next(); message && !has_left_; message = editor.next()) {
        handle(*message);
      }
    }
    if (!is_shut_down_) throw Error("the editor left without asking the server to shut down");
  }

 private:
  void handle(const std::string& text) {
    const Json message = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (message.is_discarded()) return refuse(nullptr, {Code::ParseError, "this is not JSON"});
    const bool has_id = message.contains("id");
    const bool is_request = has_id && (message["id"].is_number() || message["id"].is_string());
    const Json id = is_request ? message["id"] : Json();
    if (!message.contains("method") || !message["method"].is_string() || has_id != is_request) {
      return refuse(id, {Code::InvalidRequest, "this is neither a request nor a notification"});
    }
    const std::string method = message["method"];
    const Json none = Json::object();
    const Json& params = message.contains("params") ? message["params"] : none;

    Refusal refusal{};
    try {
      return is_request ? handle_request(method, id, params) : handle_notification(method, params);
    } catch (const Refusal& thrown) {
      refusal = thrown;
    } catch (const Json::exception& error) {
      refusal = {Code::InvalidParams, error.what()};
    } catch (const std::exception& error) {
      refusal = {Code::InternalError, error.what()};
    }
    if (is_request) return refuse(id, refusal);
    notify("window/logMessage", {{"type", Severity::Error},
                                 {"message", fmt::format("{}: {}", method, refusal.message)}});
  }

  void handle_request(const std::string& method, const Json& id, const Json& params) {
    if (is_shut_down_) throw Refusal{Code::InvalidRequest, "the server has shut down"};
    if (method == "initialize") return answer(id, initialize(params));
    if (!is_initialized_) throw Refusal{Code::NotInitialized, "`initialize` must come first"};
    if (method == "textDocument/completion") return answer(id, complete(params));
    if (method == "textDocument/hover") {
      const Position position = params.at("position");
      return ask(id, params,
                 [=](const OpenFile& file) { return hover_at(file.remarks, position); });
    }
    if (method == "textDocument/codeAction") {
      const Range range = params.at("range");
      if (!wants_quick_fixes(params)) return answer(id, Json::array());
      return ask(id, params, [=](const OpenFile& file) { return actions_in(file.fixes, range); });
    }
    if (method != "shutdown") throw Refusal{Code::MethodNotFound, "there is no method " + method};
    is_shut_down_ = true;
    worker_.reset();
    drop_questions(Code::Cancelled, [](const Question&) { return true; });
    answer(id, nullptr);
  }

  void handle_notification(const std::string& method, const Json& params) {
    if (method == "exit") has_left_ = true;
    if (!is_initialized_ || is_shut_down_) return;
    if (method == "textDocument/didOpen") {
      set_text(params.at("textDocument"), params.at("textDocument").at("text"));
    } else if (method == "textDocument/didChange") {
      for (const Json& change : params.at("contentChanges")) {
        if (change.contains("range")) throw Refusal{Code::InvalidParams, "send the whole text"};
        set_text(params.at("textDocument"), change.at("text"));
      }
    } else if (method == "textDocument/didClose") {
      close(file_in(params).document);
    } else if (method == "textDocument/didSave" || method == "workspace/didChangeWatchedFiles") {
      // Any file may have been looking for a module that now exists.
      worker_.reset();
      for (auto& [uri, file] : files_) file.is_checked = false;
    } else if (method == "$/cancelRequest") {
      drop_questions(Code::Cancelled,
                     [&id = params.at("id")](const Question& each) { return each.id == id; });
    }
  }

  Json initialize(const Json& params) {
    constexpr int kWholeText = 1;
    if (is_initialized_) throw Refusal{Code::InvalidRequest, "the server is already initialized"};
    const Json::json_pointer snippets(
        "/capabilities/textDocument/completion/completionItem/snippetSupport");
    takes_snippets_ = params.contains(snippets) && params.at(snippets) == true;
    is_initialized_ = true;
    const Json sync{{"openClose", true}, {"change", kWholeText}, {"save", true}};
    return {{"serverInfo", {{"name", "logosc"}}},
            {"capabilities",
             {{"textDocumentSync", sync},
              {"hoverProvider", true},
              {"codeActionProvider", {{"codeActionKinds", Json::array({kQuickFix})}}},
              {"completionProvider", Json::object()}}}};
  }

  OpenFile& file_in(const Json& params) {
    const std::string uri = params.at("textDocument").at("uri");
    const auto file = files_.find(uri);
    if (file == files_.end()) throw Refusal{Code::InvalidParams, uri + " is not open"};
    return file->second;
  }

  void set_text(const Json& identifier, const std::string& text) {
    OpenFile file{{identifier.at("uri"), text}, identifier.at("version")};
    outdate(file.document);
    latest_ = file.document.uri();
    files_.insert_or_assign(latest_, std::move(file));
  }

  void close(const Document& document) {
    outdate(document);
    notify("textDocument/publishDiagnostics",
           {{"uri", document.uri()}, {"diagnostics", Json::array()}});
    files_.erase(files_.find(document.uri()));
  }

  /// Forgets all that rests on the document's text.
  void outdate(const Document& document) {
    worker_.reset();
    drop_questions(Code::ContentModified,
                   [&](const Question& each) { return each.uri == document.uri(); });
    for (auto& [uri, file] : files_) {
      for (const std::string& module : file.modules) {
        if (is_same_file(module, document.path())) file.is_checked = false;
      }
    }
  }

  std::optional<std::string> draft_of(const fs::path& module) const {
    for (const auto& [uri, file] : files_) {
      if (is_same_file(module, file.document.path())) return file.document.text();
    }
    return std::nullopt;
  }

  Json complete(const Json& params) {
    constexpr int kPlainText = 1;
    constexpr int kSnippet = 2;
    constexpr int kFunction = 3;
    if (!completer_) completer_.emplace();
    const auto drafts = [this](const fs::path& module) { return draft_of(module); };
    Json items = Json::array();
    for (const Completion& each : completer_->complete(
             file_in(params).document, params.at("position"), drafts, takes_snippets_)) {
      Json item{{"label", each.form},
                {"kind", kFunction},
                {"detail", each.origin},
                {"sortText", fmt::format("{:05}", items.size())},
                {"filterText", each.typed.empty() ? each.form : each.typed},
                {"insertTextFormat", takes_snippets_ ? kSnippet : kPlainText},
                {"textEdit", spell(each.edit)}};
      if (each.use) item["additionalTextEdits"].push_back(spell(*each.use));
      items.push_back(std::move(item));
    }
    // An editor narrows a list by one word, and a phrase has several. So it must ask again.
    return {{"isIncomplete", true}, {"items", std::move(items)}};
  }

  void ask(const Json& id, const Json& params, std::function<Json(const OpenFile&)> answer_from) {
    questions_.push_back({id, file_in(params).document.uri(), std::move(answer_from)});
    answer_questions();
  }

  void answer_questions() {
    std::erase_if(questions_, [&](const Question& question) {
      const OpenFile& file = files_.at(question.uri);
      if (file.is_checked) answer(question.id, question.answer_from(file));
      return file.is_checked;
    });
  }

  void drop_questions(Code code, const std::function<bool(const Question&)>& is_meant) {
    std::erase_if(questions_, [&](const Question& question) {
      if (is_meant(question)) refuse(question.id, {code, "the answer is no longer wanted"});
      return is_meant(question);
    });
  }

  /// The file that the user is looking at comes first.
  void start_next_check() {
    auto next = files_.find(questions_.empty() ? latest_ : questions_.front().uri);
    if (next == files_.end() || next->second.is_checked) {
      next = std::ranges::find_if(files_, [](const auto& each) { return !each.second.is_checked; });
    }
    if (next == files_.end()) return;
    checking_ = &next->second;
    *checking_ = {checking_->document, checking_->version};
    worker_.emplace(options_.seconds, [this](int server) { check(checking_->document, server); });
  }

  /// This alone runs in the worker.
  void check(const Document& document, int server) const {
    const auto drafts = [&](const fs::path& module) {
      send_json(server, {{"module", module.string()}});
      return draft_of(module);
    };
    const auto on_problems = [&](const std::vector<Problem>& problems) {
      Json diagnostics = Json::array();
      Json fixes = Json::array();
      for (const Problem& problem : problems) {
        diagnostics.push_back(spell(problem));
        for (const Json& fix : quick_fixes(problem, document.uri())) fixes.push_back(fix);
      }
      send_json(server, {{"diagnostics", diagnostics}, {"fixes", fixes}});
    };
    const auto on_remarks = [&](const std::vector<Remark>& remarks) {
      send_json(server, {{"remarks", remarks}});
    };
    analyse(document, drafts, compiler_, options_, {on_problems, on_remarks});
  }

  void hear_worker() {
    const bool goes_on = worker_->inbox().receive();
    while (const std::optional<std::string> text = worker_->inbox().next()) {
      const Json message = Json::parse(*text);
      if (message.contains("module")) checking_->modules.insert(message["module"]);
      if (message.contains("remarks")) message["remarks"].get_to(checking_->remarks);
      if (message.contains("diagnostics")) {
        checking_->diagnostics = message["diagnostics"];
        checking_->fixes = message["fixes"];
        publish(*checking_);
      }
    }
    if (!goes_on) finish_check();
  }

  void finish_check() {
    const Worker::Ending ending = worker_->wait();
    worker_.reset();
    if (ending != Worker::Ending::Finished) {
      const std::string reason = ending == Worker::Ending::OutOfTime
                                     ? "it takes more than " + counted(options_.seconds, "second")
                                     : "logosc failed on it; `logosc check` may say why";
      checking_->diagnostics.push_back(spell(unchecked(checking_->document, reason)));
      publish(*checking_);
    }
    checking_->is_checked = true;
    answer_questions();
  }

  static void publish(const OpenFile& file) {
    notify("textDocument/publishDiagnostics", {{"uri", file.document.uri()},
                                               {"version", file.version},
                                               {"diagnostics", file.diagnostics}});
  }

  const Compiler& compiler_;
  const Options& options_;
  std::optional<Completer> completer_;
  bool is_initialized_ = false;
  bool is_shut_down_ = false;
  bool has_left_ = false;
  bool takes_snippets_ = false;

  std::map<std::string, OpenFile> files_;  ///< By URI.
  std::string latest_;                     ///< The URI of the last one edited.
  std::vector<Question> questions_;
  std::optional<Worker> worker_;
  OpenFile* checking_ = nullptr;  ///< While there is a worker.
};

}  // namespace

void serve(const Compiler& compiler, const Options& options) { Server(compiler, options).run(); }

}  // namespace logos::lsp
