#include "serve/http_server.h"

// The library's defaults would drop a burst of connections, and wake idle ones 100 times a second.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200000
#include <fmt/format.h>
#include <httplib.h>

#include <future>
#include <list>

#include "ir/diagnostic.h"
#include "serve/access.h"
#include "serve/fields.h"
#include "serve/limits.h"

namespace logos::serve {
namespace {

constexpr const char* kJsonType = "application/json";
constexpr int64_t kSpareConnections = 256;

/// Longer than the openai client keeps an idle connection, so that it never reuses a closing one.
constexpr time_t kTimeoutSeconds = 10;

/// A thread for each connection. In a pool, a request could wait behind others just to be refused.
class ConnectionThreads : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(int64_t most) : most_(most) {}

  bool enqueue(std::function<void()> serve) override try {
    running_.remove_if([](const std::future<void>& each) {
      return each.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (std::ssize(running_) == most_) return false;
    running_.push_back(std::async(std::launch::async, std::move(serve)));
    return true;
  } catch (const std::system_error&) {
    return false;
  }

  void shutdown() override { running_.clear(); }  // Each future waits for its thread.

 private:
  int64_t most_;
  std::list<std::future<void>> running_;
};

void refuse(httplib::Response& response, const Refusal& refusal) {
  response.status = static_cast<int>(refusal.status());
  if (refusal.status() == Status::TooManyRequests) response.set_header("Retry-After", "1");
  if (refusal.status() == Status::Unauthorized) response.set_header("WWW-Authenticate", "Bearer");
  response.set_content(refusal.json(), kJsonType);
}

Refusal too_large() {
  return {Status::TooLarge, fmt::format("the body has more than {} bytes", kMostBodyBytes),
          "request_too_large"};
}

/// For an error that the library has found.
Refusal refusal_for(int status) {
  if (status == httplib::PayloadTooLarge_413) return too_large();
  return {static_cast<Status>(status),
          status == httplib::NotFound_404
              ? "there is no such route; there are GET /v1/models and /health, and POST "
                "/v1/chat/completions, /v1/completions and /v1/embeddings"
              : fmt::format("the request is not valid HTTP: {}", httplib::status_message(status))};
}

/// Any content type will do, since `curl -d` calls its JSON a form.
std::string read_body(const httplib::Request& request, const httplib::Response& response,
                      const httplib::ContentReader& read) {
  if (request.is_multipart_form_data()) throw Refusal(Status::BadRequest, "the body must be JSON");
  std::string body;
  const bool is_whole = read([&](const char* bytes, size_t count) {
    body.append(bytes, count);
    return true;
  });
  if (!is_whole) throw refusal_for(std::max<int>(response.status, httplib::BadRequest_400));
  return body;
}

}  // namespace

class HttpServer::Routes {
 public:
  explicit Routes(HttpOptions options) : options_(std::move(options)) {
    server_.new_task_queue = [most = options_.capacity + kSpareConnections] {
      return new ConnectionThreads(most);
    };
    // The library's SO_REUSEPORT would let a second server take half of this one's requests.
    server_.set_socket_options(
        [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
    server_.set_tcp_nodelay(true);
    server_.set_payload_max_length(kMostBodyBytes);
    server_.set_keep_alive_timeout(kTimeoutSeconds);
    server_.set_read_timeout(kTimeoutSeconds);
    server_.set_write_timeout(kTimeoutSeconds);
    bind();
  }

  std::string address() const {
    const std::string& host = options_.host;
    const bool is_version6 = host.find(':') != std::string::npos;
    return fmt::format("http://{}:{}", is_version6 ? '[' + host + ']' : host, options_.port);
  }

  void run(Service& service, const std::function<bool()>& should_stop) {
    add_guards();
    add_descriptions(service);
    add_endpoint("/v1/chat/completions", Endpoint::Chat, service);
    add_endpoint("/v1/completions", Endpoint::Completions, service);
    add_endpoint("/v1/embeddings", Endpoint::Embeddings, service);

    std::future<void> listening =
        std::async(std::launch::async, [&] { server_.listen_after_bind(); });
    server_.wait_until_ready();
    std::exception_ptr failure;
    try {
      while (!should_stop()) {
        if (!server_.is_running()) throw Error("the server can no longer accept connections");
        service.work();
      }
    } catch (...) {
      failure = std::current_exception();
    }
    service.close();
    server_.stop();
    listening.get();
    if (failure) std::rethrow_exception(failure);
  }

 private:
  void bind() {
    // The system is not asked what localhost means, as it could name another address.
    if (strcasecmp(options_.host.c_str(), "localhost") == 0) options_.host = "127.0.0.1";
    const std::string wanted = address();
    errno = 0;
    if (options_.port == 0) {
      options_.port = server_.bind_to_any_port(options_.host);
      if (options_.port > 0) return;
    } else if (server_.bind_to_port(options_.host, options_.port)) {
      return;
    }
    throw Error(fmt::format("cannot listen on {}: {}", wanted,
                            errno == EADDRINUSE ? "the port is in use; give another --port"
                            : errno == EACCES   ? "the port needs privileges"
                                                : "this machine has no such address"));
  }

  /// Call it while an exception is being handled.
  Refusal current_refusal() const {
    try {
      throw;
    } catch (const Refusal& refusal) {
      return refusal;
    } catch (const std::exception& error) {
      options_.on_failure(error.what());
    }
    return {Status::ServerError, "the request failed; the server's standard error has the reason"};
  }

  void admit(const httplib::Request& request) const {
    const Caller caller{request.get_header_value("Host"), request.get_header_value("Origin"),
                        request.get_header_value("Sec-Fetch-Site"),
                        request.get_header_value("Authorization")};
    check_origin(caller, !options_.api_key.empty());
    if (!options_.api_key.empty() && request.path != "/health") check_key(caller, options_.api_key);
    if (request.get_header_value_u64("Content-Length") > kMostBodyBytes) throw too_large();
  }

  void add_guards() {
    using Outcome = httplib::Server::HandlerResponse;
    server_.set_pre_routing_handler([this](const auto& request, auto& response) {
      try {
        admit(request);
        return Outcome::Unhandled;
      } catch (const Refusal& refusal) {
        refuse(response, refusal);
        return Outcome::Handled;
      }
    });
    server_.set_exception_handler([this](const auto&, auto& response, std::exception_ptr thrown) {
      try {
        std::rethrow_exception(std::move(thrown));
      } catch (...) {
        refuse(response, current_refusal());
      }
    });
    server_.set_error_handler([](const httplib::Request&, httplib::Response& response) {
      if (response.body.empty()) refuse(response, refusal_for(response.status));
      return Outcome::Handled;
    });
  }

  void add_descriptions(const Service& service) {
    server_.Get("/health", [&service](const auto&, httplib::Response& response) {
      response.set_content(dump({{"status", "ok"}, {"unfinished", service.unfinished()}}),
                           kJsonType);
    });
    const std::string model = dump({{"id", options_.model_name},
                                    {"object", "model"},
                                    {"created", std::time(nullptr)},
                                    {"owned_by", "logosc"},
                                    {"max_model_len", service.context()}});
    server_.Get("/v1/models", [=](const auto&, httplib::Response& response) {
      response.set_content(R"({"object":"list","data":[)" + model + "]}", kJsonType);
    });
    // std::regex recurses for each character that it matches, so the name's length is bounded.
    server_.Get("/v1/models/(.{1,256})", [this, model](const auto& request, auto& response) {
      if (request.matches[1] != options_.model_name) {
        throw Refusal(Status::NotFound, "the only model here is " + options_.model_name,
                      "model_not_found", "model");
      }
      response.set_content(model, kJsonType);
    });
  }

  void add_endpoint(const char* path, Endpoint endpoint, Service& service) {
    server_.Post(path, [this, endpoint, &service](const httplib::Request& request,
                                                  httplib::Response& response,
                                                  const httplib::ContentReader& read) {
      Reply reply = service.answer(endpoint, read_body(request, response, read),
                                   request.is_connection_closed);
      if (!reply.next_events) return response.set_content(std::move(reply.json), kJsonType);
      response.set_header("Cache-Control", "no-cache");
      response.set_chunked_content_provider(
          "text/event-stream",
          [this, reply](size_t, httplib::DataSink& sink) { return stream(reply, sink); });
    });
  }

  /// Says whether the client has taken it all.
  bool stream(const Reply& reply, httplib::DataSink& sink) const {
    const auto send = [&](const std::vector<std::string>& events) {
      std::string text;
      for (const std::string& event : events) text += "data: " + event + "\n\n";
      return sink.write(text.data(), text.size());
    };
    std::string last = "[DONE]";
    try {
      for (auto events = reply.next_events(); !events.empty(); events = reply.next_events()) {
        if (!send(events)) return false;
      }
    } catch (...) {
      last = current_refusal().json();
    }
    if (!send({last})) return false;
    sink.done();
    return true;
  }

  HttpOptions options_;
  httplib::Server server_;
};

HttpServer::HttpServer(HttpOptions options)
    : routes_(std::make_unique<Routes>(std::move(options))) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::address() const { return routes_->address(); }

void HttpServer::run(Service& service, const std::function<bool()>& should_stop) {
  routes_->run(service, should_stop);
}

}  // namespace logos::serve
